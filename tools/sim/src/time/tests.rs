//! Replays of traces that are written here, against published figures and arithmetic.

use k2mpi_core::pml::Envelope;
use k2mpi_core::pml::trace::{End, Event, PeerRoute, SendKind, Thread, Transfer};
use k2mpi_params::costs::{CoreRates, Fit, PairTimes, SHORT_MESSAGE, Transport};
use k2mpi_runtime::control::{self, TraceBatch};
use k2mpi_topology::{PlanOptions, Rates};

use super::*;

/// The costs with no MPI, and with cores that copy at once.
const HARDWARE: Costs = Costs {
    send_ns: 0,
    receive_ns: 0,
    header_bytes: 0,
    copy_rate: u32::MAX,
    checksum_rate: u32::MAX,
    ..Costs::DEFAULT
};

/// What 1x SRIO carries at 3.125 Gbaud, in bytes a second.
const SRIO_RATE: f64 = 312.5e6 * 256.0 / 272.0;

const MIB: u64 = 1 << 20;

fn plan(name: &str) -> Plan {
    Plan::new(&Topology::load(name).unwrap(), &PlanOptions::default()).unwrap()
}

/// Rank `i` is on node `i`.
fn spool(plan: &Plan, transport: &str, traces: &[Vec<Event>]) -> Spool {
    let mut spool = Spool::new();
    for ((rank, events), node) in (0..).zip(traces).zip(plan.topology().nodes()) {
        let (eager_limit, max_fragment) = (16 << 10, 32 << 10);
        let routes =
            vec![PeerRoute { first: 0, transport: transport.into(), eager_limit, max_fragment }];
        let end = Some(End { ranks: traces.len() as u32, node: node.name.clone(), routes });
        let batches = events.chunks(2048).map(|it| (it, None));
        for (events, end) in batches.chain([(&[][..], end)]) {
            let events = control::encode(&events).into();
            spool.add(rank, TraceBatch { events, amendments: Vec::new(), end });
        }
    }
    spool
}

fn replay(plan: &Plan, transport: &str, costs: Costs, traces: &[Vec<Event>]) -> ModelledTime {
    let model = Model { costs, compute_scale: 2.0, stripes: true, full_rings: 32, repaired: None };
    model.replay(spool(plan, transport, traces), plan, &mut || Ok(())).unwrap().unwrap().summary()
}

fn envelope(source: u32) -> Envelope {
    Envelope { context: 8, source: source as i32, tag: 0 }
}

fn send(from: u32, to: u32, size: u64) -> Event {
    Event::Send {
        to,
        envelope: envelope(from),
        size,
        kind: SendKind::Standard,
        transfer: Transfer::Copied,
    }
}

fn receive(from: u32) -> Event {
    Event::Receive { envelope: envelope(from), wildcard: None }
}

/// Each request is waited for before the next starts.
fn blocking(requests: impl IntoIterator<Item = Event>) -> Vec<Event> {
    (0..).step_by(2).zip(requests).flat_map(|(name, it)| [it, Event::Wait(name)]).collect()
}

fn stream(size: u64, count: usize) -> [Vec<Event>; 2] {
    [blocking(vec![send(0, 1, size); count]), blocking(vec![receive(0); count])]
}

#[track_caller]
fn assert_near(modelled: f64, expected: f64, tolerance: f64) {
    assert!((modelled / expected - 1.0).abs() <= tolerance, "{modelled} is not near {expected}");
}

/// From TI's "SRIO Benchmarking Example Code User's Guide" 1.2: the bytes of an NWRITE over one 4x
/// link at 5 Gbaud, its latency in ns, and the Mbit/s of a stream.
const NWRITE: [(u64, f64, f64); 11] = [
    (8, 695.0, 157.0),
    (16, 697.0, 314.0),
    (32, 740.0, 627.0),
    (64, 799.0, 1255.0),
    (128, 922.0, 2510.0),
    (256, 1161.0, 5020.0),
    (512, 1325.0, 10039.0),
    (1024, 1625.0, 12942.0),
    (2048, 2235.0, 13160.0),
    (4096, 3455.0, 13272.0),
    (8192, 5885.0, 13283.0),
];

#[test]
fn srio_writes_take_what_ti_measured() {
    let plan = plan("evm-pair");
    for (size, latency, rate) in NWRITE {
        let time = |count| replay(&plan, "srio", HARDWARE, &stream(size, count)).seconds;
        let modelled = (time(1) * 1e9, size as f64 * 8.0 * 1000.0 / time(1000) / 1e6);
        assert_near(modelled.0, latency, 0.016);
        assert_near(modelled.1, rate, 0.04);
    }
}

#[test]
fn the_slower_of_the_link_and_the_cores_sets_the_rate() {
    let (plan, traces) = (plan("cartridge"), stream(16 * MIB, 1));
    let over_srio = replay(&plan, "srio", Costs::DEFAULT, &traces);
    assert_near(over_srio.seconds, 16.0 * MIB as f64 / SRIO_RATE, 0.01);
    assert!(over_srio.to_string().contains("bound by the srio link from c1n1:"), "{over_srio}");

    // One pass over the bytes, and the start of each of 512 fragments.
    let over_hlink = replay(&plan, "hlink", Costs::DEFAULT, &traces);
    assert_near(over_hlink.seconds, 16.0 * MIB as f64 / 1244e6 + 512.0 * (370e-9 + 408e-9), 0.01);
    assert!(over_hlink.to_string().contains("bound by rank 0's copying"), "{over_hlink}");

    let hyperlink_rate = 4.0 * 6250e6 / 9.0 * 64.0 / 72.0;
    let striped = replay(&plan, "hlink+srio", HARDWARE, &traces);
    assert_near(striped.seconds, 16.0 * MIB as f64 / (hyperlink_rate + SRIO_RATE), 0.02);
}

#[test]
fn flows_share_a_link_equally_and_the_last_gets_all_of_it() {
    let plan = plan("star-8");
    let Rates { srio_lanes, srio_megabaud, .. } = plan.topology().rates();
    let rate = f64::from(HARDWARE.srio(srio_lanes, srio_megabaud).rate()) * 1e6;
    let time = |then: u64| {
        let both = vec![receive(1), receive(2), Event::Wait(0), Event::Wait(1)];
        let mut short = blocking([send(1, 0, 4 * MIB)]);
        short.push(Event::Compute(then));
        replay(&plan, "srio", HARDWARE, &[both, short, blocking([send(2, 0, 12 * MIB)])]).seconds
    };
    assert_near(time(0), 16.0 * MIB as f64 / rate, 0.01);
    // The computing, at twice its time on the host, starts when the shorter message has left.
    assert_near(time(500_000_000) - 1.0, 8.0 * MIB as f64 / rate, 0.04);
}

#[test]
fn the_order_in_which_wildcards_matched_on_the_host_makes_no_difference() {
    let plan = plan("star-8");
    let time = |order: [u32; 3]| {
        let any = |from| Event::Receive { envelope: envelope(from), wildcard: Some(0) };
        let late = |from: u32| {
            vec![Event::Compute(u64::from(from) * 100_000), send(from, 0, MIB), Event::Wait(1)]
        };
        let traces = [blocking(order.map(any)), late(1), late(2), late(3)];
        replay(&plan, "srio", Costs::DEFAULT, &traces).seconds
    };
    assert_eq!(time([1, 2, 3]), time([3, 2, 1]));
}

#[test]
fn a_wait_for_what_no_rank_sent_is_cut_short_and_counted() {
    let traces = [blocking([receive(1), send(0, 1, 8)]), blocking([receive(0)])];
    let modelled = replay(&plan("cartridge"), "srio", Costs::DEFAULT, &traces);
    assert_eq!(modelled.unmatched_waits, 1);
    assert!(modelled.seconds > 0.0);
}

#[test]
fn a_long_replay_can_be_interrupted() {
    let plan = plan("evm-pair");
    let model = Model {
        costs: Costs::DEFAULT,
        compute_scale: 0.0,
        stripes: true,
        full_rings: 32,
        repaired: None,
    };
    let spool = spool(&plan, "srio", &stream(1 << 40, 1));
    let outcome = model.replay(spool, &plan, &mut || anyhow::bail!("interrupted"));
    assert_eq!(outcome.err().unwrap().to_string(), "interrupted");
}

#[test]
fn a_program_reads_past_an_epoch_of_any_length() {
    let handler = Thread::Handler { context: 8, origin: 1 };
    let mut events = vec![Event::Switch(handler)];
    events.extend(vec![Event::Reduce(8); 5 << 20]);
    events.extend([Event::Switch(Thread::Program), Event::Copy(1)]);
    let spool = spool(&plan("evm-pair"), "srio", &[events]);
    let traces = &mut spool.into_programs().unwrap().unwrap()[0];
    assert_eq!(traces.take(0, Thread::Program).unwrap().unwrap().1, Event::Copy(1));
    assert_eq!(traces.take(0, handler).unwrap(), Some((1, Event::Reduce(8))));
}

/// What `k2mpi bench --costs` would measure between the first node and the node `last`, on boards that
/// have the `costs`.
fn bench(plan: &Plan, name: &str, transport: Transport, last: u32, costs: &Costs) -> PairTimes {
    let nanos = |sent: Event, receives: Vec<Event>| {
        let mut traces = vec![Vec::new(); last as usize + 1];
        (traces[0], traces[last as usize]) = (blocking([sent]), receives);
        replay(plan, name, costs.clone(), &traces).seconds * 1e9
    };
    let (short, size) = (send(0, last, SHORT_MESSAGE as u64), 2 * MIB);
    let (envelope, kind) = (envelope(0), SendKind::Standard);
    let transfer = if name == "tcp" { Transfer::Copied } else { Transfer::Direct };
    let long = Event::Send { to: last, envelope, size, kind, transfer };
    PairTimes {
        transport,
        send_ns: nanos(short, Vec::new()),
        receive_ns: f64::from(costs.receive_ns) + 8000.0 / f64::from(costs.summed_copy_rate()),
        one_way_ns: nanos(short, blocking([receive(0)])),
        rate: Some(size as f64 * 1000.0 / nanos(long, blocking([receive(0)]))),
    }
}

#[test]
fn the_costs_of_boards_are_found_again_from_their_times() {
    let mut real = Costs {
        receive_ns: 500,
        copy_rate: 900,
        checksum_rate: 1800,
        reduce_rate: 600,
        srio_setup_ns: 900,
        srio_latency_ns: 1200,
        srio_hop_ns: 400,
        hyperlink_setup_ns: 300,
        hyperlink_latency_ns: 500,
        hyperlink_packet_ns: 60,
        tcp_latency_ns: 80_000,
        tcp_rate: 90,
        ..Costs::DEFAULT
    };
    let core = CoreRates { copy_rate: 900.0, checksum_rate: 1800.0, reduce_rate: 600.0 };
    let (plan, srio) = (plan("cartridge"), |links| Transport::Srio { line_rate: 312, links });
    let pairs = [
        bench(&plan, "hlink", Transport::Hyperlink { line_rate: 2777 }, 1, &real),
        bench(&plan, "srio", srio(1), 1, &real),
        bench(&plan, "srio", srio(2), 2, &real),
        bench(&plan, "tcp", Transport::Tcp, 1, &real),
    ];
    let Fit { mut costs, measured } = Fit::new(Costs::DEFAULT, core, &pairs);
    for ((name, _, found), (.., real)) in costs.entries().zip(real.entries()) {
        assert!(found.abs_diff(*real) <= *real / 40, "{name} is {found}, not {real}");
    }
    // At 3.125 Gbaud the line hides what the chips could do.
    assert!(!measured.contains(&"srio_packet_ns"));
}
