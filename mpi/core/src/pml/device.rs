//! Hardware that is no transport, but whose work ends in requests: a rank's DSPs.

use alloc::boxed::Box;
use core::any::Any;
use core::time::Duration;

use super::request_table::Operation;
use super::{Engine, RequestId};
use crate::{Completion, Mpi, Request, Result, error};

/// Something that progress looks at while it is at work. It is lent the engine as a task is.
pub trait Device: Any + Send {
    /// Does what can be done without waiting, and says whether there was anything.
    fn poll(&mut self, engine: &mut Engine) -> bool;

    /// How long it may go without a poll; `None` while it has no work.
    fn sleep_limit(&self) -> Option<Duration>;

    /// Stops for good, and touches no buffer again.
    fn stop(&mut self);
}

/// The place for an engine's one device.
#[derive(Default)]
pub(super) struct DeviceSlot {
    device: Option<Box<dyn Device>>,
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

    /// Opens a request for a device's work, which lasts until [`Engine::end_work`].
    pub fn begin_work(&mut self) -> RequestId {
        self.protocol.requests.insert(|| Operation::External)
    }

    /// Completes such a request.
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

impl Mpi {
    /// The handle of the request that `start` opens.
    pub fn request(self, start: impl FnOnce(&mut Engine) -> Result<RequestId>) -> Result<Request> {
        Ok(Request::running(self, self.with_engine(start)?))
    }
}
