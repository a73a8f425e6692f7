//! The agent: starts a machine's ranks and the agents below it, carries their traffic, and leaves
//! nothing behind.

mod node_monitor;
mod orphans;
mod program;
mod rank;
mod spawn;

use std::io;
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use k2mpi_runtime::control::{self, Reply};
use nix::sys::signal::Signal;

use crate::SimPlugin;
use crate::tree::{
    ChildAgents, Connection, HEARTBEAT, Job, Machine, NodeSetup, Order, Report, greeting,
};
use crate::unix::{PollSet, Signals, reap};
use node_monitor::NodeMonitor;
use program::Unrunnable;
use rank::{Port, Rank};
use spawn::Spawner;

/// With this much waiting to go up the tree, the agent stops reading, and so writers stop writing.
const BACKLOG_LIMIT: usize = 256 << 10;

/// How long after the ranks' grace an agent waits to learn that the job has ended, here and
/// everywhere. If it does not, its node holds the job's shares back.
const END_TIMEOUT: Duration = Duration::from_secs(5);

/// How far the news of the job's end has got.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Unreported,
    /// The board holds leases until every machine has reported.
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
    node_monitor: Option<NodeMonitor>,
    /// Whether the ranks are held back until the links are up.
    awaits_links: bool,
    /// Set once the job is ending: when whatever still runs is killed.
    kill_time: Option<Instant>,
    ending: Ending,
    /// Whether it may be a board that the agent could not take charge of.
    has_lost_board: bool,
}

#[derive(Clone, Copy)]
enum Source {
    Parent,
    Signals,
    Interrupt(usize),
    ChildAgent(usize),
    Rank(usize, Port),
}

/// `k2mpi agent`: serves the job that its parent sends on standard input, until the job ends.
pub fn main<S: SimPlugin>() -> Result<ExitCode> {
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
        node_monitor: None,
        awaits_links: false,
        kill_time: None,
        ending: if machine.ranks.is_empty() { Ending::Over } else { Ending::Unreported },
        has_lost_board: false,
    };
    match machine.setup.as_ref().map_or(Ok(()), |setup| agent.take_up::<S>(setup)) {
        Ok(()) if agent.node_monitor.is_some() => agent.awaits_links = true,
        Ok(()) => agent.start_ranks(),
        Err(error) => agent.fail(format!("{error:#}"), 1),
    }
    let served = agent.serve();
    orphans::kill_all();
    served.and_then(|()| agent.sign_off()).map(|()| ExitCode::SUCCESS)
}

fn await_start(parent: &mut Connection) -> Result<Option<(Box<Job>, Vec<Machine>)>> {
    while !parent.is_closed() {
        let mut watch = PollSet::default();
        parent.watch(&mut watch, true, ());
        watch.wait(Instant::now() + HEARTBEAT)?;
        parent.fill();
        match parent.receive()? {
            Some(Order::Start(job, machines)) => return Ok(Some((job, machines))),
            Some(_) => bail!("the first order was not to start"),
            // A preloaded program may take a while to arrive.
            None => parent.send(&Report::Heartbeat),
        }
    }
    Ok(None)
}

impl Agent<'_> {
    fn start_ranks(&mut self) {
        let Self { spawner, job, machine, ranks, parent, .. } = self;
        if let Err(error) = spawner.start(job, machine, ranks, parent) {
            self.fail(format!("{error:#}"), error.downcast_ref().map_or(1, Unrunnable::status));
        }
    }

    fn take_up<S: SimPlugin>(&mut self, setup: &NodeSetup) -> Result<()> {
        let begun = NodeMonitor::begin::<S>(setup, &self.machine.host, self.job);
        self.has_lost_board = begun.is_err();
        match begun.context("cannot use Hyperlink or SRIO") {
            Ok(node_monitor) => self.node_monitor = node_monitor,
            Err(error) if setup.is_vital => return Err(error),
            Err(error) => self
                .parent
                .send(&Report::Notice(format!("mpirun: on {}: {error:#}", self.machine.host))),
        }
        if self.node_monitor.is_none() {
            self.parent.send(&Report::Ports(self.machine.host.clone(), None));
        }
        Ok(())
    }

    fn tend_board(&mut self) {
        match self.node_monitor.as_mut().map_or(Ok(None), NodeMonitor::poll) {
            Ok(None) => {}
            Ok(ports) => self.parent.send(&Report::Ports(self.machine.host.clone(), ports)),
            Err(error) => {
                (self.node_monitor, self.has_lost_board) = (None, true);
                self.fail(format!("{error:#}"), 1);
            }
        }
    }

    fn serve(&mut self) -> Result<()> {
        self.obey_orders()?;
        self.report_end();
        while !self.is_finished() {
            for source in self.wait()? {
                match source {
                    Source::Parent => {
                        self.parent.fill();
                        self.obey_orders()?;
                    }
                    Source::Signals => self.handle_signals(),
                    Source::Interrupt(index) => {
                        self.ranks.iter().for_each(Rank::wake);
                        self.node_monitor.iter_mut().try_for_each(|it| it.acknowledge(index))?;
                    }
                    Source::ChildAgent(index) => self.children.attend(index),
                    Source::Rank(index, port) => self.ranks[index].attend(port, &mut self.parent),
                }
            }
            self.tend_board();
            if self.children.tick() {
                self.parent.send(&Report::Heartbeat);
            }
            for report in self.children.take_reports() {
                self.parent.send(&report);
            }
            if self.is_past_grace() {
                self.signal_ranks(Signal::SIGKILL as i32);
            }
            self.report_end();
        }
        Ok(())
    }

    fn wait(&mut self) -> io::Result<Vec<Source>> {
        let mut watch = PollSet::default();
        self.parent.watch(&mut watch, true, Source::Parent);
        let listen = self.parent.backlog() < BACKLOG_LIMIT;
        let tick = self.children.watch(&mut watch, listen, Source::ChildAgent);
        for (index, rank) in self.ranks.iter_mut().enumerate() {
            rank.watch(&mut watch, listen, |port| Source::Rank(index, port));
        }
        watch.readable(&self.signals, Source::Signals);
        let kill_time = self.kill_time.filter(|_| !self.is_past_grace());
        let next_poll =
            self.node_monitor.as_ref().map(|it| it.watch(&mut watch, Source::Interrupt));
        watch.wait(kill_time.into_iter().chain(next_poll).fold(tick, Instant::min))
    }

    fn obey_orders(&mut self) -> Result<()> {
        while let Some(order) = self.parent.receive()? {
            match &order {
                Order::Start(..) => bail!("ordered to start twice"),
                Order::PollPorts => self.node_monitor.iter_mut().for_each(NodeMonitor::report_soon),
                Order::StartRanks => {
                    // The agents below need not wait for our ranks to start.
                    self.children.send(&order);
                    if std::mem::take(&mut self.awaits_links) && self.kill_time.is_none() {
                        self.start_ranks();
                    }
                    continue;
                }
                Order::Modex(cards) => self.tell_ranks(&Reply::Modex(cards.clone())),
                Order::AllFinalizing => self.tell_ranks(&Reply::AllFinalizing),
                Order::Input { rank, bytes } => {
                    if let Some(reader) = self.ranks.iter_mut().find(|it| it.number() == *rank) {
                        reader.feed(bytes);
                        continue;
                    }
                }
                Order::Answer { rank, ticket, answer } => {
                    if let Some(asker) = self.ranks.iter_mut().find(|it| it.number() == *rank) {
                        asker.tell(&control::encode(&Reply::RpcResult(*ticket, answer.clone())));
                        continue;
                    }
                }
                Order::Routes(route_status) => {
                    self.node_monitor.iter().for_each(|it| it.publish(route_status));
                    self.ranks.iter().for_each(Rank::wake);
                }
                Order::AllEnded(is_sure) => {
                    self.node_monitor
                        .iter()
                        .filter(|_| *is_sure)
                        .for_each(NodeMonitor::release_leases);
                    self.ending = Ending::Over;
                }
                Order::Ask => self.ranks.iter().for_each(Rank::ask),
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
            match self.ranks.iter_mut().find(|rank| rank.process() == Some(process)) {
                Some(rank) => rank.note_exit(exit, usage, &mut self.parent),
                None => self.children.note_exit(process, exit),
            }
        }
    }

    fn tell_ranks(&mut self, reply: &Reply) {
        let frame = control::encode(reply);
        self.ranks.iter_mut().for_each(|rank| rank.tell(&frame));
    }

    fn signal_ranks(&self, signal: i32) {
        self.ranks.iter().for_each(|rank| rank.signal(signal));
    }

    fn fail(&mut self, cause: String, status: u8) {
        self.parent.send(&Report::Failure { host: self.machine.host.clone(), cause, status });
    }

    fn end(&mut self, signal: i32) {
        self.children.send(&Order::End(signal));
        // A link that failed in the job's last moments may be why it ends.
        self.node_monitor.iter_mut().for_each(NodeMonitor::report_soon);
        self.signal_ranks(signal);
        self.signal_ranks(Signal::SIGCONT as i32);
        self.kill_time.get_or_insert(Instant::now() + self.job.grace);
    }

    fn is_past_grace(&self) -> bool {
        self.kill_time.is_some_and(|time| time <= Instant::now())
    }

    /// A rank's children, such as a `tee`, have until the end of the grace to finish writing.
    fn ranks_are_over(&self) -> bool {
        let is_over =
            |rank: &Rank| rank.process().is_none() && (rank.is_silent() || self.is_past_grace());
        self.kill_time.is_some() && self.ranks.iter().all(is_over)
    }

    /// Says when the ranks have gone and the board's engines and DSPs have stopped.
    fn report_end(&mut self) {
        let is_late = self.kill_time.is_some_and(|time| time + END_TIMEOUT <= Instant::now());
        if self.ending == Ending::Unreported && self.ranks_are_over() {
            let has_ended = self.node_monitor.as_ref().is_none_or(NodeMonitor::job_has_ended);
            if has_ended || is_late {
                let (ranks, is_sure) =
                    (self.machine.ranks.len() as u32, has_ended && !self.has_lost_board);
                self.parent.send(&Report::Ended { ranks, is_sure });
                let waits = self.node_monitor.as_ref().is_some_and(NodeMonitor::holds_leases);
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

    fn sign_off(&mut self) -> Result<()> {
        self.ranks.iter_mut().for_each(|rank| rank.drain(&mut self.parent));
        // Whoever waits for the job's end may count on the node being free.
        self.node_monitor = None;
        self.parent.send(&Report::Done);
        loop {
            let mut watch = PollSet::default();
            self.parent.watch(&mut watch, false, ());
            if self.parent.backlog() == 0 {
                return Ok(());
            }
            watch.wait(Instant::now() + HEARTBEAT)?;
        }
    }
}
