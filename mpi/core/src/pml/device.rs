//! The slot for an accelerator, whose work completes requests although it is no BTL: a rank's DSPs.

use alloc::boxed::Box;
use core::any::Any;
use core::time::Duration;

use super::request_table::Operation;
use super::task::Tasks;
use super::{Engine, RequestId};
use crate::{Completion, Result, Runtime};

/// An accelerator, which progress polls while it has work. It may use the engine as a
/// [background task](super::TaskKind::Background) does, and the progress thread polls it too.
pub trait Device: Any + Send {
    /// Does what can be done without waiting, and says whether there was anything.
    fn poll(&mut self, engine: &mut Engine) -> bool;

    /// How long it may go without a poll; `None` while it has no work.
    fn sleep_limit(&self) -> Option<Duration>;

    /// Notes for the next poll that a request is to be cancelled, which may not be the device's.
    fn cancel(&mut self, _request: RequestId) {}

    /// Stops for good, and touches no buffer again.
    fn stop(&mut self);
}

/// An engine's one device, if it has any.
#[derive(Default)]
pub(super) struct DeviceSlot {
    device: Option<Box<dyn Device>>,
    /// The device's latest answer.
    pub sleep_limit: Option<Duration>,
    /// Present while the device has work. Firmware that has no device does not link the function.
    pub poll: Option<fn(&mut Engine, Tasks) -> bool>,
}

impl DeviceSlot {
    pub fn stop(&mut self) {
        self.device.iter_mut().for_each(|device| device.stop());
    }

    pub fn cancel(&mut self, request: RequestId) {
        self.device.iter_mut().for_each(|device| device.cancel(request));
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
        let sleep_limit = device.as_ref().and_then(|it| it.sleep_limit());
        self.device =
            DeviceSlot { device, sleep_limit, poll: sleep_limit.map(|_| Self::poll_device as _) };
        self.check_running().inspect_err(|_| self.device.stop()).and(result)
    }

    /// The rank's platform, through which a device warns or aborts.
    pub fn runtime(&self) -> &'static dyn Runtime {
        self.runtime
    }

    /// Starts a request for work that is done outside the engine, until [`Engine::end_work`].
    pub fn begin_work(&mut self) -> RequestId {
        self.protocol.requests.insert(|| Operation::External)
    }

    /// Completes a request from [`Engine::begin_work`].
    pub fn end_work(&mut self, id: RequestId, completion: Completion) {
        self.protocol.requests.complete(id, completion);
    }

    /// Like [`Engine::begin_work`], and has the progress thread poll the device until
    /// [`Engine::end_device_work`].
    pub fn begin_device_work(&mut self) -> RequestId {
        self.protocol.requests.scheduler.background += 1;
        self.begin_work()
    }

    /// Completes a request from [`Engine::begin_device_work`].
    pub fn end_device_work(&mut self, id: RequestId, completion: Completion) {
        self.protocol.requests.scheduler.background -= 1;
        self.end_work(id, completion);
    }

    /// A failure counts as work, so that the caller polls again and meets it.
    fn poll_device(&mut self, which: Tasks) -> bool {
        self.protocol.requests.scheduler.is_in_background = which == Tasks::Background;
        let busy = self
            .with_device(|device, engine| Ok(device.as_mut().is_some_and(|it| it.poll(engine))));
        self.protocol.requests.scheduler.is_in_background = false;
        busy.unwrap_or(true)
    }
}
