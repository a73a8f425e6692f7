//! The messages of a collective call on a file, such as the exchange phase of two-phase I/O.
//!
//! Such a call is written once, as an `async` function that waits only in [`Exchange::sendrecv`].
//! That method lists its sends and receives and suspends the call. A [`Driver`] then starts them,
//! and resumes the call when all have completed. [`run_blocking`] drives a call on the caller's
//! stack, and [`start`] drives it as a task of the engine.

use alloc::boxed::Box;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::future::poll_fn;
use core::pin::{Pin, pin};
use core::task::{Context, Poll, Waker};
use core::{iter, mem};

use k2mpi_core::coll::{CollChannel, Member};
use k2mpi_core::pml::{Engine, RequestId};
use k2mpi_core::{Buffer, Class, Comm, Completion, Error, Lock, Request, Result, error};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The error classes that one rank can report to the others. Any other class is reported as the
/// first.
const PROPAGATED: [Class; 15] = {
    use Class::*;
    [
        Io,
        Access,
        Amode,
        Arg,
        BadFile,
        Conversion,
        FileExists,
        FileInUse,
        NoMem,
        NoSpace,
        NoSuchFile,
        Quota,
        ReadOnly,
        Type,
        UnsupportedOperation,
    ]
};

/// A collective call's handle for communicating with the file's other ranks.
#[derive(Clone)]
pub struct Exchange(Arc<Inner>);

struct Inner {
    comm: Comm,
    channel: CollChannel,
    /// The operations that the call has asked for and the driver has not yet started.
    pending: Lock<Vec<Operation>>,
}

/// A send to a rank, or a receive from one.
struct Operation {
    is_receive: bool,
    rank: usize,
    buffer: Buffer,
}

impl Exchange {
    fn new(comm: &Comm) -> Self {
        let pending = comm.mpi().new_lock(Vec::new());
        Self(Arc::new(Inner { comm: comm.clone(), channel: comm.channel(), pending }))
    }

    pub fn rank(&self) -> usize {
        self.0.comm.rank() as usize
    }

    pub fn size(&self) -> usize {
        self.0.comm.size() as usize
    }

    /// Runs sends and receives, each given with its partner's rank. Both ends know every length, so
    /// empty messages are left out.
    pub async fn sendrecv(&self, sends: Vec<(usize, &[u8])>, receives: Vec<(usize, &mut [u8])>) {
        let me = self.rank();
        let mut own = sends.iter().filter(|(to, _)| *to == me);
        let mut pending = Vec::new();
        for (from, room) in receives {
            if from == me {
                room.copy_from_slice(own.next().expect("a rank sends itself what it expects").1);
            } else if !room.is_empty() {
                // SAFETY: the call is neither resumed nor dropped while an operation is in flight.
                let buffer = unsafe { Buffer::bytes(room.as_mut_ptr(), room.len()) };
                pending.push(Operation { is_receive: true, rank: from, buffer });
            }
        }
        for &(to, bytes) in sends.iter().filter(|(to, bytes)| *to != me && !bytes.is_empty()) {
            // SAFETY: likewise, and a send only reads.
            let buffer = unsafe { Buffer::bytes(bytes.as_ptr().cast_mut(), bytes.len()) };
            pending.push(Operation { is_receive: false, rank: to, buffer });
        }
        *self.0.pending.lock() = pending;
        let mut polls = iter::once(Poll::Pending);
        poll_fn(|_| polls.next().unwrap_or(Poll::Ready(()))).await
    }

    /// Every rank's value, in rank order, by Bruck's algorithm.
    pub async fn allgather<T: FromBytes + IntoBytes + Immutable + Copy>(&self, mine: T) -> Vec<T> {
        let (me, size) = (self.rank(), self.size());
        let (mut all, mut have) = (alloc::vec![mine; size], 1);
        while have < size {
            let more = have.min(size - have);
            let (known, unknown) = all.split_at_mut(have);
            let send = ((me + size - have) % size, known[..more].as_bytes());
            let receive = ((me + have) % size, unknown[..more].as_mut_bytes());
            self.sendrecv([send].into(), [receive].into()).await;
            have += more;
        }
        all.rotate_right(me);
        all
    }

    /// If `result` is an error on any rank, returns an error on every rank. It is also a barrier.
    pub async fn agree<T>(&self, result: Result<T>) -> Result<T> {
        let code = |error: &Error| PROPAGATED.iter().position(|&class| class == error.class());
        let mine = result.as_ref().err().map_or(u8::MAX, |error| code(error).unwrap_or(0) as u8);
        let classes = self.allgather(mine).await;
        let failed = |(rank, code): (_, &u8)| Some((rank, *PROPAGATED.get(usize::from(*code))?));
        let Some((rank, class)) = classes.iter().enumerate().find_map(failed) else {
            return result;
        };
        let mut text = [b' '; 256];
        let message = result.as_ref().err().map(Error::to_string).unwrap_or_default();
        text.iter_mut().zip(message.bytes()).for_each(|(place, byte)| *place = byte);
        let texts = self.allgather(text).await;
        let text = String::from_utf8_lossy(texts[rank].trim_ascii_end());
        result.and(Err(Error::new(class, format_args!("at rank {rank}: {text}"))))
    }

    /// Fails unless every rank gives the same `value`.
    pub async fn check_same(&self, name: &str, value: i64) -> Result<()> {
        let all = self.allgather(value).await;
        let Some(rank) = all.iter().position(|&other| other != all[0]) else { return Ok(()) };
        let (first, other) = (all[0], all[rank]);
        Err(error!(NotSame, "{name} is {first} at rank 0, but {other} at rank {rank}"))
    }
}

/// Runs the sends and receives of a suspended call.
struct Driver {
    exchange: Exchange,
    /// The requests in flight. A receive comes with the number of bytes that it should get.
    requests: Vec<(RequestId, Option<usize>)>,
    error: Option<Error>,
}

impl Driver {
    fn new(comm: &Comm) -> Self {
        Self { exchange: Exchange::new(comm), requests: Vec::new(), error: None }
    }

    /// Starts the pending operations. Returns their outcome once all have completed.
    fn advance(&mut self, engine: &mut Engine) -> Option<Result<()>> {
        let Inner { comm, channel, pending } = &*self.exchange.0.clone();
        for Operation { is_receive, rank, buffer } in mem::take(&mut *pending.lock()) {
            let started = match is_receive {
                true => channel.receive(engine, comm, Member::Local(rank), &buffer).map(Some),
                false => channel.send(engine, comm, Member::Local(rank), &buffer),
            };
            let due = is_receive.then_some(buffer.size());
            match started {
                Ok(request) => self.requests.extend(request.map(|id| (id, due))),
                Err(error) => {
                    self.fail(engine, error);
                    break;
                }
            }
        }
        while let Some(&(request, due)) = self.requests.last() {
            let Completion { status, error } = engine.take(request)?;
            self.requests.pop();
            let short = due.filter(|&due| status.size < due as u64).map(|_| {
                error!(Other, "the call has failed at another rank, or is not the same there")
            });
            error.or(short).into_iter().for_each(|error| self.fail(engine, error));
        }
        Some(self.error.take().map_or(Ok(()), Err))
    }

    /// Abandons the call, at its first error. Any rank may be about to wait for this one. So every
    /// rank is sent an empty message, which fails its call too, and the next message from every
    /// rank is discarded.
    #[cold]
    fn fail(&mut self, engine: &mut Engine, error: Error) {
        if self.error.is_some() {
            return;
        }
        self.error = Some(error);
        // Cancelling fails only if the engine has stopped, and so touches no memory.
        self.requests.retain(|&(request, due)| due.is_none() || engine.cancel(request).is_ok());
        let Inner { comm, channel, .. } = &*self.exchange.0;
        for rank in (0..self.exchange.size()).filter(|&rank| rank != self.exchange.rank()) {
            let notice =
                channel.send(engine, comm, Member::Local(rank), &Buffer::EMPTY).ok().flatten();
            let discard = channel.receive(engine, comm, Member::Local(rank), &Buffer::EMPTY).ok();
            notice.into_iter().chain(discard).for_each(|request| engine.detach(request));
        }
    }
}

fn resume<F: Future>(call: Pin<&mut F>) -> Poll<F::Output> {
    call.poll(&mut Context::from_waker(Waker::noop()))
}

/// Takes part in a collective call, and returns when this rank's part is done.
pub fn run_blocking<T>(comm: &Comm, call: impl AsyncFnOnce(Exchange) -> Result<T>) -> Result<T> {
    let mut driver = Driver::new(comm);
    let mut call = pin!(call(driver.exchange.clone()));
    loop {
        if let Poll::Ready(result) = resume(call.as_mut()) {
            return result;
        }
        match comm.mpi().with_engine(|engine| driver.advance(engine)) {
            Some(outcome) => outcome?,
            None => comm.mpi().wait_on_engine(|engine| driver.advance(engine))??,
        }
    }
}

/// Starts a collective call, which goes on whenever the rank makes progress.
pub fn start<F>(comm: &Comm, call: impl FnOnce(Exchange) -> F) -> Request
where
    F: Future<Output = Completion> + Send + 'static,
{
    let mut driver = Driver::new(comm);
    let mut call = Box::pin(call(driver.exchange.clone()));
    comm.mpi().spawn(move |engine: &mut Engine| {
        loop {
            if let Err(error) = driver.advance(engine)? {
                return Some(error.into());
            }
            if let Poll::Ready(completion) = resume(call.as_mut()) {
                return Some(completion);
            }
        }
    })
}
