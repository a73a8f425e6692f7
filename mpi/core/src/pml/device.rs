//! The slot for an accelerator, whose work completes requests although it is no BTL: a rank's DSPs.

use alloc::boxed::Box;
use core::any::Any;
use core::time::Duration;

use super::request_table::Operation;
use super::{Engine, RequestId};
use crate::{Completion, Result, error};

/// An accelerator, which progress polls while it has work. It may use the engine as a task does.
pub trait Device: Any + Send {
    /// Does what can be done without waiting, and says whether there was anything.
    fn poll(&mut self, engine: &mut Engine) -> bool;

    /// How long it may go without a poll; `None` while it has no work.
    fn sleep_limit(&self) -> Option<Duration>;

    /// Stops for good, and touches no buffer again.
    fn stop(&mut self);
}

/// An engine's one device, if it has any.
#[derive(Default)]
pub(super) struct DeviceSlot {
    device: Option<Box<dyn Device>>,
    /// The device's latest answer, cached so that progress needs no call while it is idle.
    pub sleep_limit: Option<Duration>,
}

impl DeviceSlot {
    pub fn stop(&mut self) {
        self.device.iter_mut().for_each(|device| device.stop());
    }
}

impl Engine {
    /// Lends `work` the rank's device, which it may also supply or replace.
    pub fn with_device<T>(
        &mut self,
        work: impl FnOnce(&mut Option<Box<dyn Device>>, &mut Self) -> Result<T>,
    ) -> Result<T> {
        self.check_running()?;
        let mut device = self.device.device.take();
        let result = work(&mut device, self);
        self.device =
            DeviceSlot { sleep_limit: device.as_ref().and_then(|it| it.sleep_limit()), device };
        self.check_running().inspect_err(|_| self.device.stop()).and(result)
    }

    /// Starts a request for work that is done outside the engine, until [`Engine::end_work`].
    pub fn begin_work(&mut self) -> RequestId {
        self.protocol.requests.insert(|| Operation::External)
    }

    /// Completes a request from [`Engine::begin_work`].
    pub fn end_work(&mut self, id: RequestId, completion: Completion) {
        self.protocol.requests.complete(id, completion);
    }

    #[cold]
    pub(super) fn poll_device(&mut self) -> Result<bool> {
        self.with_device(|device, engine| {
            Ok(device.as_mut().ok_or_else(|| error!(Intern, "a device is gone"))?.poll(engine))
        })
    }
}
