//! `k2mpi agent`: the daemon that runs a job's share on one machine (Open MPI's `orted`).
//!
//! The agent has one thread and one event loop. It starts the agents below it, sets up the K2H if
//! the machine is one (`node_monitor.rs`), and starts the machine's ranks (`spawn.rs`). It then
//! relays orders down and reports up. When the job ends or its parent goes, it kills every process
//! that the ranks have left (`orphans.rs`).

mod ancestry;
mod control_socket;
mod detached;
mod input;
mod node_monitor;
mod orphans;
mod program;
mod rank;
mod spawn;
mod staging;

use std::io;
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use k2mpi_runtime::control::{self, Reply, Secret};
use nix::sys::signal::Signal;

use crate::tree::{
    ChildAgents, Connection, Event, HEARTBEAT, Job, Machine, NodeSetup, Order, Report, greeting,
};
use crate::unix::{PollSet, Signals, reap};
use detached::HeldExits;
use input::Input;
use node_monitor::NodeMonitor;
use program::ExecError;
use rank::{Pipe, Rank};
use spawn::Spawner;

/// With this many bytes queued for the parent, the agent stops reading from its ranks and children.
/// Their writes then block.
const BACKLOG_LIMIT: usize = 256 << 10;

/// How long after the grace period the agent waits to learn that the job has ended on every node.
/// After that it exits, and the job's DMA memory stays reserved.
const END_TIMEOUT: Duration = Duration::from_secs(5);

/// The agent's state in the handshake that ends a job. A peer may write to this node's DMA memory
/// until the job has ended everywhere, so the leases are freed only at [`Order::AllEnded`].
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    /// [`Report::Ended`] has not been sent.
    Unreported,
    /// The report has been sent, and the node holds the job's leases until [`Order::AllEnded`].
    AwaitingOthers,
    Over,
}

struct Agent<'a> {
    job: &'a Job,
    machine: &'a Machine,
    spawner: Spawner,
    parent: Connection,
    signals: Signals,
    children: ChildAgents,
    ranks: Vec<Rank>,
    held_exits: HeldExits,
    /// `None` unless the machine is a K2H that the job uses.
    node: Option<NodeMonitor>,
    /// Whether the ranks are held back until the links are up.
    awaits_links: bool,
    /// The secret of a round that has been ordered, and until when it waits for the last round's
    /// DMA to stop.
    next_round: Option<(Secret, Instant)>,
    /// Set once the job is ending: the time at which the remaining ranks get SIGKILL.
    kill_time: Option<Instant>,
    ending: Ending,
    /// Whether the node monitor failed, so that the agent cannot be sure that DMA has stopped.
    has_node_failed: bool,
}

/// What a poll found ready.
#[derive(Clone, Copy)]
enum Ready {
    Parent,
    Signals,
    ChildAgent(usize),
    Rank(usize, Pipe),
}

/// `k2mpi agent`: serves the job that its parent sends on standard input, until the job ends.
pub fn main() -> Result<ExitCode> {
    let signals = Signals::catch(&[])?;
    let [input, output] =
        [io::stdin().as_fd(), io::stdout().as_fd()].map(|it| it.try_clone_to_owned());
    let mut parent = Connection::new(input?, Some(output?))?;
    parent.send_bytes(greeting().as_bytes());
    let Some((job, machines)) = await_start(&mut parent)? else { return Ok(ExitCode::FAILURE) };
    let Some((machine, below)) = machines.split_first() else { bail!("no machine was named") };

    orphans::adopt()?;
    let mut agent = Agent {
        job: &job,
        machine,
        parent,
        signals,
        // Logins are slow, so they go first.
        children: ChildAgents::start(&job, below),
        spawner: Spawner::new()?,
        ranks: Vec::new(),
        held_exits: HeldExits::default(),
        node: None,
        awaits_links: false,
        next_round: None,
        kill_time: None,
        ending: if machine.ranks.is_empty() { Ending::Over } else { Ending::Unreported },
        has_node_failed: false,
    };
    match machine.setup.as_ref().map_or(Ok(()), |setup| agent.attach_node(setup)) {
        Ok(()) if agent.node.is_some() => agent.awaits_links = true,
        Ok(()) => agent.start_ranks(),
        Err(error) => agent.fail(format!("{error:#}"), 1),
    }
    let served = agent.serve();
    orphans::kill_all();
    served.and_then(|()| agent.finish()).map(|()| ExitCode::SUCCESS)
}

/// Waits for [`Order::Start`]. Returns `None` if the parent goes first.
fn await_start(parent: &mut Connection) -> Result<Option<(Box<Job>, Vec<Machine>)>> {
    while !parent.is_closed() {
        let mut polls = PollSet::default();
        parent.register(&mut polls, true, ());
        polls.wait(Instant::now() + HEARTBEAT)?;
        parent.fill();
        match parent.receive()? {
            Some(Order::Start(job, machines)) => return Ok(Some((job, machines))),
            Some(_) => bail!("the first order was not to start"),
            // A preloaded program may take long enough to arrive that the parent needs heartbeats.
            None => parent.send(&Report::Heartbeat),
        }
    }
    Ok(None)
}

impl Agent<'_> {
    fn start_ranks(&mut self) {
        let Self { spawner, job, machine, ranks, parent, .. } = self;
        if let Err(error) = spawner.start(job, machine, ranks, parent) {
            let status = error.downcast_ref().map_or(1, |it: &ExecError| it.status);
            self.fail(format!("{error:#}"), status);
        }
    }

    /// Begins the round that has been ordered, once the last one's leases can be freed. If they
    /// cannot, the new ranks take other shares or say why there are none.
    fn begin_next_round(&mut self) {
        let Self { spawner, job, machine, ranks, node, .. } = self;
        let is_due = |(_, deadline): &mut (Secret, Instant)| {
            // A process that joins again keeps its lease.
            ranks.iter().any(|rank| rank.control.has_rejoined())
                || node.as_ref().is_none_or(NodeMonitor::job_has_ended)
                || *deadline <= Instant::now()
        };
        let Some((secret, _)) = self.next_round.take_if(is_due) else { return };
        node.iter_mut().for_each(|it| it.begin_round(&secret));
        if let Err(error) = spawner.begin_round(job, machine, secret, ranks) {
            self.fail(format!("{error:#}"), 1);
        }
    }

    /// Starts the node monitor, if the machine is a K2H.
    fn attach_node(&mut self, setup: &NodeSetup) -> Result<()> {
        let host = &self.machine.host;
        let begun = NodeMonitor::begin(setup, host, self.job);
        self.has_node_failed = begun.is_err();
        match begun.context("cannot use Hyperlink or SRIO") {
            Ok(node) => self.node = node,
            Err(error) if setup.is_required => return Err(error),
            Err(error) => {
                self.parent.send(&Report::Notice(format!("mpirun: on {host}: {error:#}")))
            }
        }
        if self.node.is_none() {
            self.parent.send(&Report::Ports(host.clone(), None));
        }
        Ok(())
    }

    /// Lets the node monitor work, and reports any change of the ports.
    fn poll_node(&mut self) {
        match self.node.as_mut().map_or(Ok(None), NodeMonitor::poll) {
            Ok(None) => {}
            Ok(ports) => {
                self.parent.send(&Report::Ports(self.machine.host.clone(), ports));
                // A rank that sleeps may be waiting for a link or a route.
                self.ranks.iter().for_each(Rank::wake);
            }
            Err(error) => {
                (self.node, self.has_node_failed) = (None, true);
                self.fail(format!("{error:#}"), 1);
            }
        }
    }

    /// The event loop.
    fn serve(&mut self) -> Result<()> {
        self.handle_orders()?;
        self.report_end();
        while !self.is_finished() {
            for source in self.wait()? {
                match source {
                    Ready::Parent => {
                        self.parent.fill();
                        self.handle_orders()?;
                    }
                    Ready::Signals => self.handle_signals(),
                    Ready::ChildAgent(index) => self.children.handle_ready(index),
                    Ready::Rank(index, pipe) => {
                        self.ranks[index].handle_ready(pipe, &mut self.parent)
                    }
                }
            }
            self.held_exits.release(&mut self.ranks, self.kill_time.is_some(), &mut self.parent);
            self.poll_node();
            if self.kill_time.is_none() {
                self.begin_next_round();
            }
            if self.children.tick() {
                self.parent.send(&Report::Heartbeat);
                // No poll shows the end of a client whose forked child holds its connection open.
                self.ranks.iter_mut().for_each(|rank| rank.serve(&mut self.parent));
            }
            for report in self.children.take_reports() {
                self.parent.send(&report);
            }
            if self.is_past_grace() {
                self.ranks.iter_mut().for_each(Rank::kill);
            }
            self.report_end();
        }
        Ok(())
    }

    fn wait(&mut self) -> io::Result<Vec<Ready>> {
        let kill_time = self.kill_time.filter(|_| !self.is_past_grace());
        let mut polls = PollSet::default();
        let listen = self.parent.register(&mut polls, true, Ready::Parent) < BACKLOG_LIMIT;
        let tick = self.children.register(&mut polls, listen, Ready::ChildAgent);
        for (index, rank) in self.ranks.iter_mut().enumerate() {
            rank.register(&mut polls, listen, |pipe| Ready::Rank(index, pipe));
        }
        polls.readable(&self.signals, Ready::Signals);
        let next_poll = self.node.as_ref().map(NodeMonitor::next_poll);
        let deadlines = [kill_time, next_poll, self.held_exits.next_scan];
        polls.wait(deadlines.into_iter().flatten().fold(tick, Instant::min))
    }

    fn handle_orders(&mut self) -> Result<()> {
        while let Some(order) = self.parent.receive()? {
            match &order {
                Order::Start(..) => bail!("ordered to start twice"),
                Order::PollPorts => self.node.iter_mut().for_each(NodeMonitor::report_soon),
                Order::StartRanks => {
                    // The agents below need not wait for our ranks to start.
                    self.children.send(&order);
                    if std::mem::take(&mut self.awaits_links) && self.kill_time.is_none() {
                        self.start_ranks();
                    }
                    continue;
                }
                Order::Modex(blobs) => self.send_to_ranks(&Reply::Modex(blobs.clone())),
                Order::AllFinalizing => self.send_to_ranks(&Reply::AllFinalizing),
                Order::NextRound(secret) => {
                    self.next_round = Some((*secret, Instant::now() + END_TIMEOUT))
                }
                Order::Input { rank: None, bytes } => self.queue_input_for_all(bytes),
                Order::Input { rank: Some(rank), bytes } => {
                    if let Some(reader) = self.ranks.iter_mut().find(|it| it.number == *rank) {
                        reader.input.queue(bytes);
                        continue;
                    }
                }
                Order::RpcResult { rank, ticket, answer } => {
                    if let Some(caller) = self.ranks.iter_mut().find(|it| it.number == *rank) {
                        caller.send(&control::encode(&Reply::RpcResult(*ticket, answer.clone())));
                        continue;
                    }
                }
                Order::Expect(nodes) => self.node.iter_mut().for_each(|it| it.expect(nodes)),
                Order::Repair(help) => self.node.iter_mut().for_each(|it| it.hurry(*help)),
                Order::AllEnded(is_sure) => {
                    self.node.iter().filter(|_| *is_sure).for_each(NodeMonitor::release_leases);
                    self.ending = Ending::Over;
                }
                Order::HangReport => self.ranks.iter().for_each(Rank::request_hang_report),
                Order::Signal(signal) => self.signal_ranks(*signal),
                Order::End(signal) => {
                    self.end(*signal);
                    continue;
                }
            }
            self.children.send(&order);
        }
        if self.parent.is_closed() && self.kill_time.is_none() {
            self.end(Signal::SIGTERM as i32);
        }
        Ok(())
    }

    fn handle_signals(&mut self) {
        for signal in self.signals.take() {
            if signal != Signal::SIGCHLD {
                self.fail(format!("the agent was sent {signal}"), 128 + signal as u8);
                self.end(signal as i32);
            }
        }
        while let Ok(Some((process, exit, usage))) = reap(None) {
            match self.ranks.iter_mut().find(|rank| rank.process == Some(process)) {
                Some(rank) => rank.note_exit(exit, usage, &mut self.parent),
                None => self.children.note_exit(process, exit),
            }
        }
    }

    fn queue_input_for_all(&mut self, bytes: &[u8]) {
        match Input::queue_for_all(self.ranks.iter_mut().map(|rank| &mut rank.input), bytes) {
            Ok(()) => {
                self.ranks.iter().for_each(|it| it.report(Event::InputQueued, &mut self.parent))
            }
            Err(error) => {
                let folder = std::env::temp_dir();
                let what = "cannot keep standard input for the ranks that have not read it";
                self.fail(format!("--stdin all: {what}, in {}: {error}", folder.display()), 1)
            }
        }
    }

    fn send_to_ranks(&mut self, reply: &Reply) {
        let frame = control::encode(reply);
        self.ranks.iter_mut().for_each(|rank| rank.send(&frame));
    }

    fn signal_ranks(&self, signal: i32) {
        self.ranks.iter().for_each(|rank| _ = rank.signal(signal));
    }

    fn fail(&mut self, cause: String, status: u8) {
        self.parent.send(&Report::Failure { host: self.machine.host.clone(), cause, status });
    }

    fn end(&mut self, signal: i32) {
        self.children.send(&Order::End(signal));
        // A link failure may be why the job is ending, so `mpirun` should hear of it.
        self.node.iter_mut().for_each(NodeMonitor::report_soon);
        self.signal_ranks(signal);
        self.signal_ranks(Signal::SIGCONT as i32);
        self.kill_time.get_or_insert(Instant::now() + self.job.grace);
    }

    fn is_past_grace(&self) -> bool {
        self.kill_time.is_some_and(|time| time <= Instant::now())
    }

    /// Whether the job is ending and every rank has exited. A rank's children, such as a `tee`,
    /// have until the end of the grace period to close its output.
    fn ranks_are_over(&self) -> bool {
        let is_over = |rank: &Rank| {
            rank.process.is_none() && (rank.has_closed_output() || self.is_past_grace())
        };
        self.kill_time.is_some() && self.ranks.iter().all(is_over)
    }

    /// Sends [`Report::Ended`] once the ranks have exited and the node's DMA engines and DSPs have
    /// stopped.
    fn report_end(&mut self) {
        let is_late = self.kill_time.is_some_and(|time| time + END_TIMEOUT <= Instant::now());
        if self.ending == Ending::Unreported && self.ranks_are_over() {
            let has_ended = self.node.as_ref().is_none_or(NodeMonitor::job_has_ended);
            if has_ended || is_late {
                let (ranks, is_sure) =
                    (self.machine.ranks.len() as u32, has_ended && !self.has_node_failed);
                self.parent.send(&Report::Ended { ranks, is_sure });
                let waits = self.node.as_ref().is_some_and(NodeMonitor::holds_leases);
                self.ending = if waits { Ending::AwaitingOthers } else { Ending::Over };
            }
        }
        if self.ending == Ending::AwaitingOthers && (is_late || self.parent.is_closed()) {
            self.ending = Ending::Over;
        }
    }

    fn is_finished(&self) -> bool {
        self.ending == Ending::Over && self.children.are_over() && self.ranks_are_over()
    }

    /// Sends the last output and [`Report::Done`].
    fn finish(&mut self) -> Result<()> {
        self.ranks.iter_mut().for_each(|rank| rank.drain(&mut self.parent));
        // The node is released first, because the user's next command may need it.
        self.node = None;
        self.parent.send(&Report::Done);
        loop {
            let mut polls = PollSet::default();
            if self.parent.register(&mut polls, false, ()) == 0 {
                return Ok(());
            }
            polls.wait(Instant::now() + HEARTBEAT)?;
        }
    }
}
