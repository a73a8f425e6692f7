//! Routing SRIO round links, switches and nodes that fail, while jobs run.
//!
//! Each node's owner has a [`Rerouter`], and they talk over SRIO itself, from neighbour to
//! neighbour. In a healthy fabric each only reads a register of its neighbours now and then
//! (`gossip.rs`, `switches.rs`), which their hardware answers.
//!
//! Once a link has failed, the owners spread what they know (`state.rs`) until all that are still
//! joined have the same view (`view.rs`). The lowest of them, the *leader*, asks a [`Planner`] for
//! routes and starts an *epoch*. All then take these steps (`change.rs`), each of which begins only
//! when every owner has taken the last:
//!
//! 1. Pause the routes that change, withdraw the table entries that do, and let the packets drain.
//! 2. Give the switches their new tables.
//! 3. Install the new entries.
//! 4. Resume the routes.
//!
//! So the entries that are live together always come from one plan, and cannot loop or deadlock.
//! That still holds if a further failure starts another epoch meanwhile. Ranks see it all in the
//! status area, and send again what a paused route may have lost.

mod change;
mod gossip;
mod state;
mod switches;
mod tree;
mod view;

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::cell::Cell;
use core::time::Duration;

use k2mpi_bus::Bus;
use k2mpi_srio::Forwarding;

use self::gossip::{ALERT, BEACON, Beacon, Peer};
use self::state::{Link, Role, State, Step, digest};
pub use self::tree::{TreePlanner, along_tree};
use self::view::View;
use crate::bring_up::srio::is_running;
use crate::plan::{NodeId, Request, Routing, SrioMap};
use crate::status::routes::{ROUTING, SHARED_STATE, SHARED_STATE_ROOM, decode};
use crate::{Board, LinkState, Node, Port, Reach, Status, map};

/// The time between probes.
const PROBE_PERIOD: Duration = Duration::from_millis(500);

/// How long the leader's view must stay the same before it plans.
const STEADY: Duration = Duration::from_millis(20);

/// How long a route stays paused at least, so that no packet is left on its old way.
const DRAIN: Duration = Duration::from_millis(50);

/// How long after a repair a node that has no route is said to be out of reach. A link that only
/// stumbled is back by then.
const FINAL: Duration = Duration::from_millis(300);

/// How long after the view's last change that is said even if the repair has not ended.
const LONGEST_REPAIR: Duration = Duration::from_secs(5);

/// How long a repair waits for an owner that has stopped, before it goes round that node.
const STALL: Duration = Duration::from_secs(3);

/// A link that has come back is trusted after 2 s. Each further failure doubles that, this often.
const DOUBLINGS: u32 = 5;

/// Finds routes for the leader.
pub trait Planner {
    /// The routes for `request`, or `None` while they are being sought. It is then asked again.
    /// Requests with the same `digest` are the same.
    fn plan(&mut self, digest: u32, request: &Request<'_>) -> Option<Routing>;
}

/// One owner's part in routing round failures.
pub struct Rerouter<B: Bus> {
    bus: B,
    board: Board,
    map: SrioMap,
    /// Of each device of the map.
    names: Vec<String>,
    planner: Box<dyn Planner + Send>,
    me: u16,
    /// The node's ID, and its table as it is now.
    own: Forwarding,
    /// The time at the start of this poll.
    now: Duration,

    state: State,
    /// Whether anything has ever failed. Until then, no state is shared.
    is_active: bool,
    links: Vec<LinkWatch>,
    peers: Vec<Peer>,
    next_probe: Duration,
    /// When to poll again though no peer has raised an alert.
    next_poll: Duration,
    must_survey: bool,
    must_alert: bool,
    /// When the peers were last read.
    last_read: Duration,
    /// The last link of a path on which a switch is locked, the ID that holds it, and since when.
    locked_out: Option<(usize, u16, Duration)>,

    view: View,
    /// The [facts](State::facts) that the view was made of, and when its inputs last changed.
    facts: Vec<u32>,
    view_changed: Duration,

    /// The routes of the present epoch, and as much of them as ranks may use yet.
    target: Routing,
    live: Routing,
    step: Step,
    paused: Duration,
    /// Whether the routes suit the view and are in use, and since when that has been so or not.
    is_settled: bool,
    settled: Duration,
    /// Since when ranks may have been waiting to hear whether a route will come back.
    troubled: Option<Duration>,
    /// Whether more owners were on their way at the last poll.
    awaits_help: bool,
    /// Whether this poll has told the ranks anything.
    has_published: Cell<bool>,
}

/// What one owner has seen of a link.
#[derive(Clone, Default)]
struct LinkWatch {
    has_worked: bool,
    /// Whether it has failed since the routes were last published.
    has_lost: bool,
    /// When its shared word last changed.
    changed: Duration,
    /// For a link of this node, the port's state at the last poll.
    port: u32,
}

impl<B: Bus + Clone + Send + Sync + 'static> Rerouter<B> {
    /// Goes on from where the node's last owner stopped. `names` has each device of the
    /// map. `None` if the node has no SRIO, or the fabric is too large for its status area.
    pub fn new(
        node: &Node<B>,
        map: SrioMap,
        names: Vec<String>,
        planner: Box<dyn Planner + Send>,
    ) -> Option<Self> {
        let (bus, board, own) = node.srio_parts()?;
        let (state, now) = (State::new(&map, node.plan().fabric), bus.now());
        if state.words.len() as u32 > SHARED_STATE_ROOM || map.links.is_empty() {
            return None;
        }
        let mut this = Self {
            bus: bus.clone(),
            board: board.clone(),
            names,
            planner,
            me: node.plan().node.0,
            own,
            now,
            state,
            is_active: false,
            links: vec![LinkWatch::default(); map.links.len()],
            peers: Vec::new(),
            next_probe: now,
            next_poll: now,
            must_survey: true,
            must_alert: false,
            last_read: now,
            locked_out: None,
            view: View::default(),
            facts: Vec::new(),
            view_changed: now,
            target: map.routing.clone(),
            live: map.routing.clone(),
            step: Step::Resumed,
            paused: now,
            is_settled: false,
            settled: now,
            troubled: None,
            awaits_help: false,
            has_published: Cell::new(false),
            map,
        };
        this.restore();
        this.view = View::new(&this.map, &this.state, this.me, this.names.len());
        Some(this)
    }

    /// Whether [`Self::poll`] has anything to do. This only reads.
    pub fn is_due(&self) -> bool {
        let has_changed = |link: usize| self.port(link).0 != self.links[link].port;
        is_running(&self.bus)
            && (self.bus.now() >= self.next_poll
                || self.map.links_from(self.me).any(has_changed)
                || self.status().has_request()
                || map::srio(&self.bus).spare(ALERT) != 0)
    }

    /// Takes the node's part in the work, if that [is due](Self::is_due). Ask after each poll of
    /// `node`, and every few milliseconds while it [is busy](Self::is_busy). It uses the owner's LSU,
    /// and waits for each command.
    pub fn poll(&mut self, node: &Node<B>) {
        if !node.is_lsu_free() {
            return;
        }
        self.now = self.bus.now();
        let srio = map::srio(&self.bus);
        let is_alerted = srio.spare(ALERT) != 0;
        if is_alerted {
            srio.set_spare(ALERT, 0);
        }
        let is_asked = self.status().take_request();
        let is_probe_due = self.watch_ports() | is_asked | (self.now >= self.next_probe);
        if is_probe_due {
            self.next_probe = self.now + PROBE_PERIOD;
            self.probe_links(self.must_survey || is_asked || self.watches_switches());
        }
        if is_probe_due || is_alerted {
            self.read_peers();
        }
        if self.is_active {
            self.update_view();
            self.decide();
            self.advance();
            self.conclude();
        }
        if self.must_survey {
            self.next_probe = self.next_probe.min(self.now + STEADY);
        }
        self.share();
        let waits = match self.step {
            // Nothing but a peer's alert lets these go on.
            Step::SwitchesSet | Step::Installed if self.view.leader != self.me => false,
            Step::Resumed if self.view.leader != self.me => false,
            _ => self.is_busy(),
        };
        self.next_poll = self.next_probe.min(self.now + if waits { STEADY } else { PROBE_PERIOD });
    }
}

impl<B: Bus> Rerouter<B> {
    /// Whether it should be polled every few milliseconds.
    pub fn is_busy(&self) -> bool {
        self.is_active && !self.is_settled || self.troubled.is_some()
    }

    fn status(&self) -> Status<'_, B> {
        Status::new(&self.bus)
    }

    /// The state of the port by which `link` leaves this node.
    fn port(&self, link: usize) -> LinkState {
        self.status().port(Port::Srio(self.map.links[link].port))
    }

    /// Takes up the state in the status area, or else starts from the first plan.
    fn restore(&mut self) {
        let status = Status::new(&self.bus);
        status.forget_requests();
        let words = status.load_words(SHARED_STATE, self.state.words.len() as u32);
        if let Some(decision) = self.state.check(&words) {
            self.state.words = words;
            self.is_active = self.state.version() != 0;
            if decision.epoch != 0 {
                let routing = status.load_words(ROUTING, decision.routing_words);
                if digest(&routing) == decision.routing_digest {
                    self.target = decode(&routing);
                } else {
                    // The last owner died as it took up another epoch, so a peer has that.
                    self.state.decide(Default::default());
                }
            }
        }
        let has_resumed = status.generation() == self.state.decision().epoch;
        if has_resumed {
            self.live = self.target.clone();
        } else {
            (self.live, self.step, self.is_active) = (Routing::default(), Step::Paused, true);
        }
        status.set_repairing(self.is_active);
        self.state.is_dirty = true;
    }

    /// Notes the ports that have gone down, however briefly. Returns whether any has changed.
    fn watch_ports(&mut self) -> bool {
        let mut has_changed = false;
        for link in self.map.links_from(self.me) {
            let port = self.port(link).0;
            let before = core::mem::replace(&mut self.links[link].port, port);
            if before != port {
                if LinkState(before).is_up() {
                    self.observe(link, false);
                }
                has_changed = true;
                self.must_survey |= self.leads_to_switch(link);
            }
        }
        has_changed
    }

    /// Records the outcome of a probe.
    fn observe(&mut self, link: usize, works: bool) {
        let (watch, far) = (&self.links[link], self.map.links[link].to);
        let is_expected = || match self.state.role(far) {
            Some(_) => self.status().expects(NodeId(far)),
            // Only a link from a node has to wait for an owner to start it.
            None => self.map.links[link].from != self.me || self.status().expects(NodeId(self.me)),
        };
        // A failure takes the word through three changes.
        let failures = (self.state.link_word(link) / 12).saturating_sub(1);
        let hold = Duration::from_secs(2 << failures.min(DOUBLINGS));
        let state = match (self.state.link(link), works) {
            (Link::Dead, false) => Link::Dead,
            (_, false) if watch.has_worked || is_expected() => Link::Dead,
            (_, false) => Link::Idle,
            (Link::Dead, true) if watch.has_worked => Link::Held,
            (Link::Held, true) if self.now - watch.changed < hold => Link::Held,
            (_, true) => Link::Up,
        };
        if state != self.state.link(link) {
            self.state.set_link(link, state);
            self.links[link].changed = self.now;
        }
        self.links[link].has_worked |= works;
        self.is_active |= state == Link::Dead;
    }

    /// States this node's role, and follows any change in the links and the roles.
    fn update_view(&mut self) {
        let role = if self.status().is_member() { Role::Member } else { Role::Helper };
        self.state.set_role(self.me, role);
        if self.facts == self.state.facts() {
            return;
        }
        let is_first = self.facts.is_empty();
        let mut has_lost = false;
        for link in 0..self.map.links.len() {
            if self.facts.get(link) != Some(&self.state.link_word(link)) {
                let is_loss = matches!(self.state.link(link), Link::Held | Link::Dead);
                (self.links[link].has_lost, self.links[link].changed) = (is_loss, self.now);
                has_lost |= is_loss;
                // Another owner's word for one of this node's links is from before this owner.
                if self.map.links[link].from == self.me {
                    self.next_probe = self.next_probe.min(self.now + STEADY);
                }
                // The switches' routes to this node may have crossed it.
                self.must_survey |=
                    self.leads_to_switch(link) || self.leads_to_switch(self.map.reverse(link));
            }
        }
        if is_first {
            // Only now is a neighbour without an owner worth a word.
            self.next_probe = self.now;
            self.status().set_repairing(true);
        }
        self.facts = self.state.facts().to_vec();
        let view = View::new(&self.map, &self.state, self.me, self.names.len());
        let old = core::mem::replace(&mut self.view, view);
        if is_first || old.inputs != self.view.inputs {
            self.view_changed = self.now;
            self.troubled.get_or_insert(self.now);
            // A node that has joined again is worth waiting for.
            let status = self.status();
            for &to in self.view.members.iter().filter(|&&to| status.reach(to) == Reach::NoPath) {
                status.set_reach(to, Reach::Repairing);
                self.has_published.set(true);
            }
        }
        if old.failures != self.view.failures {
            self.publish_outages();
        }
        if is_first || has_lost || old.cables != self.view.cables {
            self.publish_routes();
        }
    }

    /// Lets the peers see what has changed, and that this owner runs.
    fn share(&mut self) {
        let is_news = self.state.is_dirty;
        if is_news {
            self.state.seal(self.is_active);
            self.status().store_words(SHARED_STATE, &self.state.words);
        }
        // The node's other processes look at the count, and then at the state too.
        if self.has_published.take() {
            self.status().count_change();
        }
        let beacon = Beacon::new(&self.bus, self.state.version(), self.now);
        map::srio(&self.bus).set_spare(BEACON, beacon.0);
        if self.is_active && (is_news | core::mem::take(&mut self.must_alert)) {
            self.alert_peers();
        }
    }
}

impl<B: Bus> Drop for Rerouter<B> {
    fn drop(&mut self) {
        if is_running(&self.bus) {
            map::srio(&self.bus).set_spare(BEACON, 0);
        }
    }
}

/// The links of `map` that the owner of the node has last known to be dead.
pub fn dead_links(status: &Status<'_, impl Bus>, map: &SrioMap) -> Vec<usize> {
    let word = |place: usize| status.load(SHARED_STATE + 4 * place as u32);
    state::dead_links(word, map.links.len().min(SHARED_STATE_ROOM as usize / 2)).collect()
}
