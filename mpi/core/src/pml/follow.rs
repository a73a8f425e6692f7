//! Followers: requests that complete when another does. They let a [device](super::Device) queue
//! work behind a request that the program may wait for, and so free, at any time.

use super::request_table::{Operation, Requests};
use super::task::WaitList;
use super::{Engine, RequestId};
use crate::Completion;

/// The followers of each request.
#[derive(Default)]
pub(super) struct Followers {
    list: WaitList,
    /// Set with the first follower, so that firmware which has none does not link the function.
    complete: Option<fn(&mut Requests, RequestId)>,
}

impl Requests {
    /// Completes the followers of `id`, if its outcome is known.
    #[inline(always)]
    pub fn complete_followers(&mut self, id: RequestId) {
        if let Some(complete) = self.followers.complete {
            complete(self, id);
        }
    }

    /// A task that the progress thread has finished has an outcome before it completes.
    fn outcome(&self, id: RequestId) -> Option<&Completion> {
        match self.operation(id) {
            Operation::Done(completion) => Some(completion),
            Operation::Task(task) => task.outcome.as_deref(),
            _ => None,
        }
    }
}

impl Engine {
    /// A new request that completes when and as `leader` does.
    pub(super) fn follow(&mut self, leader: RequestId) -> RequestId {
        let follower = self.begin_work();
        let requests = &mut self.protocol.requests;
        requests.followers.complete = Some(|requests, leader| {
            while let Some(follower) = requests.followers.list.first(leader.0, 0)
                && let Some(outcome) = requests.outcome(leader).cloned()
            {
                requests.followers.list.remove(leader.0, follower);
                requests.complete(follower, outcome);
            }
        });
        requests.followers.list.insert(leader.0, follower);
        requests.notify_on_completion(leader);
        requests.complete_followers(leader);
        follower
    }
}
