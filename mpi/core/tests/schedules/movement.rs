//! The collectives that only move data.

use k2mpi_core::coll::Collective::*;
use k2mpi_core::{Class, Error};

use super::*;

/// The block between two ranks. When varied, its length is often 0, and is the same both ways.
fn block(case: &Case, from: Id, to: usize) -> Vec<u32> {
    words(from, to, if case.varied { (from.1 + to + case.count) % 3 } else { case.count })
}

/// A block's contents before and after a call that must not change it.
fn kept(data: Vec<u32>) -> (Vec<u32>, Vec<u32>) {
    (data.clone(), data)
}

/// A block's contents before and after a call that must fill it.
fn filled(data: Vec<u32>) -> (Vec<u32>, Vec<u32>) {
    (vec![BLANK; data.len()], data)
}

/// A block from each partner. In place, the caller's own is there already.
fn gathered(case: &Case, me: Id, memory: &Memory, wanted: bool) -> Blocks {
    let blocks = case.partners(me).filter(|_| wanted).map(|from| {
        (if case.in_place && from == me { kept } else { filled })(block(case, from, 0))
    });
    memory.blocks(case.varied, blocks)
}

fn check_bcast(case: &Case) {
    case.check(Family::Bcast, |me, memory| {
        let (data, root) = (words((0, 0), 0, case.count), case.root(me));
        let idle = me == (0, case.root) || root == Root::Sibling;
        Bcast {
            data: if idle { memory.input(data) } else { memory.output(data) },
            root,
            is_exact: true,
        }
    });
}

fn check_allgather(case: &Case) {
    case.check(Family::Allgather, |me, memory| Allgather {
        send: (!case.in_place).then(|| memory.input(block(case, me, 0))),
        recv: gathered(case, me, memory, true),
    });
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn no_rank_leaves_a_barrier_before_all_have_entered(case in cases()) {
        for tuning in tunings(Family::Barrier) {
            let schedules = case.schedules(&tuning, None, |_| Barrier);
            prop_assert_eq!(machine::run(&schedules, None, case.seed).len(), schedules.len());
            prop_assert_eq!(machine::run(&schedules, Some((0, case.root)), case.seed), []);
        }
    }

    #[test]
    fn bcast(case in cases()) {
        check_bcast(&case);
    }

    #[test]
    fn gather(case in cases()) {
        case.check(Family::Gather, |me, memory| {
            let is_root = me == (0, case.root);
            let send = (!(is_root && case.in_place)).then(|| memory.input(block(&case, me, 0)));
            Gather { send, recv: gathered(&case, me, memory, is_root), root: case.root(me) }
        });
    }

    #[test]
    fn scatter(case in cases()) {
        case.check(Family::Scatter, |me, memory| {
            let (is_root, root) = (me == (0, case.root), case.root(me));
            let blocks = case.partners(me).filter(|_| is_root).map(|to| kept(block(&case, to, 0)));
            let receives = matches!(root, Root::Rank(_)) && !(is_root && case.in_place);
            let recv = receives.then(|| memory.output(block(&case, me, 0)));
            Scatter { send: memory.blocks(case.varied, blocks), recv, root }
        });
    }

    #[test]
    fn allgather(case in cases()) {
        check_allgather(&case);
    }

    #[test]
    fn alltoall(case in cases()) {
        case.check(Family::Alltoall, |me, memory| {
            let outgoing = |to: Id| block(&case, me, to.1);
            let send = case.partners(me).map(outgoing).map(kept);
            let recv = case.partners(me).map(|from| match block(&case, from, me.1) {
                incoming if case.in_place => (outgoing(from), incoming),
                incoming => filled(incoming),
            });
            let send = (!case.in_place).then(|| memory.blocks(case.varied, send));
            Alltoall { send, recv: memory.blocks(case.varied, recv) }
        });
    }
}

#[test]
fn a_broadcast_of_several_segments() {
    check_bcast(&Case::intra(5, 70_001));
}

#[test]
fn long_data_moves_over_trees() {
    for case in [true, false].map(Case::long) {
        check_bcast(&Case { count: 100_001, ..case.clone() });
        check_allgather(&case);
    }
}

#[test]
fn in_place_alltoallv_with_nothing_for_oneself_still_swaps() {
    let case = Case::intra(3, 0);
    case.check(Family::Alltoall, |me, memory| {
        let count = |peer| if peer == me { 0 } else { 2 };
        let swap = |peer: Id| (words(me, peer.1, count(peer)), words(peer, me.1, count(peer)));
        Alltoall { send: None, recv: memory.blocks(true, case.partners(me).map(swap)) }
    });
}

#[test]
fn bad_arguments_are_refused() {
    let refusal = |call, remote_size| -> Error {
        let (locality, tuning) = (Locality::Flat, &Tuning::default());
        let team = Team {
            rank: 1,
            size: 4,
            remote_size,
            topology: None,
            locality,
            wiring: None,
            expects_shm: false,
            tuning,
        };
        // SAFETY: the buffers are empty.
        unsafe { Schedule::new(&call, &team) }.err().unwrap()
    };
    let (bcast, none) = (
        |root| Bcast { data: Buffer::EMPTY, root, is_exact: true },
        || Blocks::Even(Buffer::EMPTY),
    );
    let error = refusal(bcast(Root::Rank(4)), None);
    assert_eq!(error.to_string(), "the root is 4, but must be a rank from 0 to 3");
    for (call, remote_size, class) in [
        (bcast(Root::Caller), None, Class::Root),
        (bcast(Root::Rank(2)), Some(2), Class::Root),
        (Gather { send: None, recv: none(), root: 0.into() }, None, Class::Buffer),
        (Alltoall { send: None, recv: none() }, Some(2), Class::Buffer),
        (Allgather { send: None, recv: Blocks::Varied(vec![]) }, None, Class::Count),
        (NeighborAlltoall { send: none(), recv: none() }, None, Class::Topology),
    ] {
        assert_eq!(refusal(call, remote_size).class(), class);
    }
    assert_eq!(
        Family::Scan.algorithm("ring").unwrap_err().to_string(),
        "there is no algorithm 'ring'; the choices are: linear recursive_doubling"
    );
}
