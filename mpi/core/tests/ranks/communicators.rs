//! Making communicators, and that each keeps its messages to itself.

use k2mpi_core::Mode::Standard;
use k2mpi_core::{ANY_SOURCE, ANY_TAG, Class, Comm, Group, Likeness, Peer};

use crate::job::{into, out, run};

fn peers(group: &Group) -> Vec<u32> {
    group.members().iter().map(|peer| peer.0).collect()
}

/// Checks that every rank receives from each rank that it can address, with the right source.
fn check_traffic(comm: &Comm) {
    let (me, targets) = (comm.mpi().me().0, comm.remote_group().unwrap_or(comm.group()));
    (0..targets.size()).for_each(|to| comm.send(&out(&me), to, 0, Standard).unwrap());
    for _ in 0..targets.size() {
        let mut sender = u32::MAX;
        let status = comm.receive(&into(&mut sender), ANY_SOURCE, ANY_TAG).into_result().unwrap();
        assert_eq!(targets.member(status.source), Ok(Peer(sender)));
    }
}

/// Makes each rank allocate a different context ID next, for as long as the result is held.
fn skew_context_ids(world: &Comm) -> Vec<Comm> {
    (0..world.rank()).map(|_| world.mpi().self_comm().duplicate().unwrap()).collect()
}

/// Joins ranks 0 and 3 to the other three.
fn intercomm_of_two_and_three(world: &Comm) -> Comm {
    let few = world.rank() % 3 == 0;
    let side = world.split(Some(few.into()), 0).unwrap().unwrap();
    side.join(1, Some((world, if few { 2 } else { 3 }, 8))).unwrap()
}

#[test]
fn a_duplicate_does_not_see_its_parents_messages() {
    for ranks in [1, 2, 3, 5, 8] {
        run(ranks, |world| {
            let _held = skew_context_ids(&world);
            world.send(&out(&7u8), world.rank(), 0, Standard).unwrap();
            let copies = [(); 2].map(|()| world.start_duplicate());
            for (copy, request) in copies.into_iter().rev() {
                request.wait().into_result().unwrap();
                check_traffic(&copy);
                assert_eq!(world.compare(&copy), Likeness::Congruent);
            }
            assert_eq!(world.receive(&into(&mut 0u8), ANY_SOURCE, 0).status.size, 1);
        });
    }
}

#[test]
fn a_split_orders_by_key_then_by_rank() {
    run(7, |world| {
        let (_held, rank) = (skew_context_ids(&world), world.rank());
        let part = world.split((rank != 6).then_some(rank % 2), -(rank / 4)).unwrap();
        let expected = (rank != 6).then(|| [[4, 0, 2], [5, 1, 3]][rank as usize % 2].to_vec());
        assert_eq!(part.as_ref().map(|it| peers(it.group())), expected);
        part.iter().for_each(check_traffic);
        assert_eq!(world.split(Some(-2), 0).unwrap_err().class(), Class::Arg);

        let node = world.split_by_node(true, 0).unwrap().unwrap();
        let on_node: Vec<_> = (0..7).filter(|peer| peer / 2 == rank as u32 / 2).collect();
        assert_eq!(peers(node.group()), on_node);
    });
}

#[test]
fn groups_become_communicators_with_or_without_a_parent() {
    run(5, |world| {
        let (_held, mpi) = (skew_context_ids(&world), world.mpi());
        let group = world.group().include(&[4, 1, 2]).unwrap();
        let made = [
            world.create(&group),
            world.create_among(&group, 3),
            Comm::from_group(mpi, &group, b"a"),
        ];
        for comm in made.map(Result::unwrap) {
            assert_eq!(comm.as_ref().map(Comm::rank), group.rank_of(mpi.me()));
            comm.iter().for_each(check_traffic);
        }
        assert_eq!(mpi.self_comm().create(&group).unwrap_err().class(), Class::Group);
    });
}

#[test]
fn an_intercommunicator_can_be_duplicated_split_and_merged() {
    run(5, |world| {
        let (_held, few) = (skew_context_ids(&world), world.rank() % 3 == 0);
        let inter = intercomm_of_two_and_three(&world);
        let remote = peers(inter.remote_group().unwrap());
        assert_eq!(remote, if few { &[1, 2, 4][..] } else { &[0, 3] });
        check_traffic(&inter);
        check_traffic(&inter.duplicate().unwrap());

        let part = inter.split(Some(inter.rank()), 0).unwrap();
        assert_eq!(part.is_some(), world.rank() != 4);
        part.iter().for_each(check_traffic);

        let merged = inter.merge(few).unwrap();
        assert_eq!(peers(merged.group()), [1, 2, 4, 0, 3]);
        check_traffic(&merged);
        check_traffic(&inter.merge(true).unwrap());
    });
}

#[test]
fn two_groups_are_joined_without_a_parent() {
    run(5, |world| {
        let joined = intercomm_of_two_and_three(&world);
        let sides = ((joined.group(), 0), (joined.remote_group().unwrap(), 0));
        let inter = Comm::from_groups(world.mpi(), sides.0, sides.1, b"b").unwrap().unwrap();
        assert_eq!(inter.compare(&joined), Likeness::Congruent);
        check_traffic(&inter);
    });
}
