//! The reader-writer lock on one rank's part of a window: who gets it, and when. This is only the
//! policy. `shm_lock` runs it in shared memory, and `target` runs it for active messages.
//!
//! Requests are granted in order of arrival, so nobody starves, and locks that all ranks nest in one
//! order cannot deadlock. But strict order stops a program whose readers wait for each other while
//! they hold the lock: the second is queued behind a writer, which waits for the first. So readers
//! *overtake* the queued writers once the lock has been held shared, with no grant, for a time-out.
//! Each overtaking lengthens the time-out until a writer has had its turn, so writers still get in.
//!
//! The ranks have no common clock. Time passes only as the waiters [report](LockQueue::tick) it.

/// The time-out, in microseconds, of a lock that has never needed overtaking.
const FIRST_TIMEOUT: u32 = 1_000_000;

/// The least that an overtaking adds to the time-out.
const TIMEOUT_STEP: u32 = 500;

/// The lock type of `MPI_Win_lock`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKind {
    /// `MPI_LOCK_SHARED`: excludes only exclusive locks.
    Shared,
    /// `MPI_LOCK_EXCLUSIVE`: excludes every other lock.
    Exclusive,
}

/// Whether one origin holds the lock or waits for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u32)]
pub enum State {
    #[default]
    Free = 0,
    WaitsShared,
    WaitsExclusive,
    Holds,
    /// The origin has held the lock since before readers overtook.
    HoldsOverdue,
}

/// What a lock keeps for each origin. All zero at first.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Slot {
    state: State,
    /// The origin's place in the order of arrival, while it waits.
    ticket: u32,
}

/// The state of a lock, apart from its [`Slot`]s. All zero at first. Times are in microseconds.
#[derive(Default)]
#[repr(C)]
pub struct Counters {
    holders: u32,
    /// Whether the one holder keeps readers out too.
    is_exclusive: bool,
    /// How many holders are [`State::HoldsOverdue`].
    overdue: u32,
    waiters: u32,
    next_ticket: u32,
    /// How long readers have waited since the last grant.
    stalled: u32,
    /// How long readers wait before they overtake; 0 means [`FIRST_TIMEOUT`].
    timeout: u32,
    /// What the time-out will be once no holder is overdue. A writer's turn resets it.
    next_timeout: u32,
}

/// A lock's state, borrowed for one change. `on_grant` is called with each waiter that gets the
/// lock.
pub struct LockQueue<'a> {
    pub counters: &'a mut Counters,
    /// Indexed by the origin's rank.
    pub slots: &'a mut [Slot],
    pub on_grant: &'a mut dyn FnMut(usize),
}

impl State {
    pub fn waits(self) -> bool {
        matches!(self, Self::WaitsShared | Self::WaitsExclusive)
    }
}

impl LockQueue<'_> {
    pub fn state(&self, origin: usize) -> State {
        self.slots[origin].state
    }

    /// Gives the lock to `origin` if no holder conflicts and nobody waits. `origin` must be
    /// [`State::Free`].
    pub fn try_lock(&mut self, origin: usize, kind: LockKind) -> bool {
        let is_free = self.counters.waiters == 0 && self.admits(kind);
        if is_free {
            self.hold(origin, kind);
        }
        is_free
    }

    /// Like [`LockQueue::try_lock`], but otherwise queues `origin`.
    pub fn lock(&mut self, origin: usize, kind: LockKind) -> bool {
        if self.try_lock(origin, kind) {
            return true;
        }
        let state = match kind {
            LockKind::Shared => State::WaitsShared,
            LockKind::Exclusive => State::WaitsExclusive,
        };
        self.slots[origin] = Slot { state, ticket: self.counters.next_ticket };
        self.counters.next_ticket = self.counters.next_ticket.wrapping_add(1);
        self.counters.waiters += 1;
        false
    }

    /// Releases the lock of `origin`, or cancels its queued request.
    pub fn unlock(&mut self, origin: usize) {
        self.remove(origin);
        self.grant_in_order();
    }

    /// Unlocks for all origins that are lost.
    pub fn evict(&mut self, is_lost: impl Fn(usize) -> bool) {
        for origin in 0..self.slots.len() {
            if self.state(origin) != State::Free && is_lost(origin) {
                self.remove(origin);
            }
        }
        self.grant_in_order();
    }

    /// Notes that `origin` has waited for another `micros`, and lets readers overtake if it is time.
    pub fn tick(&mut self, origin: usize, micros: u32) {
        // Only the first waiter of each kind counts, so that no time is counted twice.
        let state = self.state(origin);
        if !state.waits() || self.counters.is_exclusive || self.first(state) != Some(origin) {
            return;
        }
        let Counters { overdue, stalled, timeout, next_timeout, .. } = self.counters;
        if state == State::WaitsShared {
            *stalled = stalled.saturating_add(micros);
            if *stalled >= if *timeout == 0 { FIRST_TIMEOUT } else { *timeout } {
                self.overtake();
            }
        } else if *overdue > 0 {
            // A holder that stays on after the overtaking was not waiting for those readers. It is
            // just slow, so be more patient next time.
            *next_timeout = next_timeout.saturating_add(micros.saturating_mul(2));
        }
    }

    fn overtake(&mut self) {
        // While an overdue holder keeps the writers out anyway, more readers cost them nothing.
        if self.counters.overdue == 0 {
            let holders = self.slots.iter_mut().filter(|slot| slot.state == State::Holds);
            holders.for_each(|slot| slot.state = State::HoldsOverdue);
            self.counters.overdue = self.counters.holders;
            self.counters.next_timeout = self.counters.next_timeout.saturating_add(TIMEOUT_STEP);
            self.counters.timeout = TIMEOUT_STEP;
        }
        self.grant_readers(0);
    }

    fn grant_in_order(&mut self) {
        if self.counters.waiters == 0 || self.counters.is_exclusive {
            return;
        }
        let writer = self.first(State::WaitsExclusive);
        self.grant_readers(writer.map_or(0, |writer| self.age(writer)));
        if let Some(writer) = writer.filter(|_| self.counters.holders == 0) {
            // This writer was not starved, and the next may find quicker readers.
            self.counters.timeout = self.counters.timeout.min(FIRST_TIMEOUT);
            self.counters.next_timeout = 0;
            self.grant(writer, LockKind::Exclusive);
        }
    }

    /// Grants the waiting readers whose [age](LockQueue::age) is above `age`.
    fn grant_readers(&mut self, age: u32) {
        for origin in 0..self.slots.len() {
            if self.state(origin) == State::WaitsShared && self.age(origin) > age {
                self.grant(origin, LockKind::Shared);
            }
        }
    }

    fn grant(&mut self, waiter: usize, kind: LockKind) {
        self.counters.waiters -= 1;
        self.counters.stalled = 0;
        self.hold(waiter, kind);
        (self.on_grant)(waiter);
    }

    fn admits(&self, kind: LockKind) -> bool {
        match kind {
            LockKind::Shared => !self.counters.is_exclusive,
            LockKind::Exclusive => self.counters.holders == 0,
        }
    }

    fn hold(&mut self, origin: usize, kind: LockKind) {
        self.slots[origin].state = State::Holds;
        self.counters.holders += 1;
        self.counters.is_exclusive = kind == LockKind::Exclusive;
    }

    fn remove(&mut self, origin: usize) {
        let counters = &mut *self.counters;
        match core::mem::take(&mut self.slots[origin].state) {
            State::Free => {}
            State::WaitsShared | State::WaitsExclusive => counters.waiters -= 1,
            held => {
                counters.holders -= 1;
                counters.is_exclusive = false;
                if held == State::HoldsOverdue {
                    counters.overdue -= 1;
                    if counters.overdue == 0 {
                        counters.timeout = counters.next_timeout;
                    }
                }
            }
        }
    }

    /// Of the origins that wait in `state`, the one that came first.
    fn first(&self, state: State) -> Option<usize> {
        let waiters = (0..self.slots.len()).filter(|&origin| self.state(origin) == state);
        waiters.max_by_key(|&origin| self.age(origin))
    }

    /// How many requests have been queued since that of `waiter`, counting its own.
    fn age(&self, waiter: usize) -> u32 {
        self.counters.next_ticket.wrapping_sub(self.slots[waiter].ticket)
    }
}
