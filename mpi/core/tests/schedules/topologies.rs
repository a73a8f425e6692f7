//! Grids, graphs, their collectives, and placement.

use k2mpi_core::Class;
use k2mpi_core::topology::{Axis, Cartesian, Graph, balanced_dimensions, place};

use super::*;

fn grid(axes: &[(usize, bool)]) -> Cartesian {
    Cartesian::new(axes.iter().map(|&(length, periodic)| Axis { length, periodic }).collect())
        .unwrap()
}

#[test]
fn a_grid_numbers_its_points_in_row_major_order() {
    let grid = grid(&[(2, false), (3, true), (4, false)]);
    assert_eq!(grid.coordinates(17).unwrap(), [1, 1, 1]);
    assert_eq!(grid.rank_at(&[1, -2, 1]), Ok(17));
    assert_eq!(grid.rank_at(&[2, 0, 0]).unwrap_err().class(), Class::Arg);
    assert_eq!(grid.shift(17, 1, 2), Ok((Some(21), Some(13))));
    assert_eq!(grid.shift(17, 2, 2), Ok((None, Some(19))));
    let plane = |rank| grid.sub(rank, &[true, false, true]).unwrap();
    assert_eq!(plane(17).0, self::grid(&[(2, false), (4, false)]));
    assert!(plane(17).1 == plane(4).1 && plane(17).1 != plane(13).1);
}

#[test]
fn dimensions_are_as_even_as_any_factoring() {
    for processes in (1..400usize).chain([5040]) {
        let mut lengths = [0; 3];
        balanced_dimensions(processes, &mut lengths).unwrap();
        let pairs = (1..=processes).flat_map(|c| (c..=processes / c).map(move |b| (b, c)));
        let triples = pairs.map(|(b, c)| [processes / b / c, b, c]);
        let valid = triples.filter(|&[a, b, c]| a >= b && a * b * c == processes);
        let best = valid.min_by_key(|&[a, b, c]| (a - c, std::cmp::Reverse((c, b))));
        assert_eq!(Some(lengths), best);
    }
    let mut many = [0; 40];
    balanced_dimensions(2_095_133_040, &mut many).unwrap();
    assert_eq!(many[..15], [19, 17, 13, 11, 7, 5, 3, 3, 3, 3, 2, 2, 2, 2, 1]);
    assert_eq!(balanced_dimensions(7, &mut [0, 3]).unwrap_err().class(), Class::Dims);
}

#[test]
fn a_scattered_ring_is_laid_along_the_nodes() {
    // Process p is on node p % 4, so the given order crosses between nodes at every step.
    let ring = grid(&[(16, true)]);
    let order = place(16, ring.edges(), |a, b| u32::from(a % 4 != b % 4));
    assert_eq!((0..16).filter(|&rank| order[rank] % 4 != order[(rank + 1) % 16] % 4).count(), 4);
    assert_eq!(place(16, ring.edges(), |_, _| 1), (0..16).collect::<Vec<_>>());
}

#[test]
fn a_graph_may_have_loops_and_double_edges() {
    let lists = vec![vec![0, 1, 1], vec![2, 0, 0], vec![1], vec![]];
    let topology = Topology::Graph(Graph::new(lists.clone()).unwrap());
    Case::intra(4, 0).check_with(&Tuning::default(), Some(&topology), |me, memory| {
        let blocks = lists[me.1].iter().map(|&from| (vec![BLANK; 2], words((0, from), 0, 2)));
        let send = memory.input(words(me, 0, 2));
        Collective::NeighborAllgather { send, recv: memory.blocks(false, blocks) }
    });
    assert_eq!(Graph::new(vec![vec![1]]).unwrap_err().class(), Class::Arg);
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn what_goes_down_an_axis_arrives_from_above(
        axes in proptest::collection::vec((1..4usize, any::<bool>()), 0..4),
        varied: bool,
    ) {
        let grid = grid(&axes);
        let topology = Topology::Cartesian(grid.clone());
        Case::intra(grid.size(), 0).check_with(&Tuning::default(), Some(&topology), |me, memory| {
            let sides = 0..2 * axes.len();
            let send = sides.clone().map(|side| (words(me, side, 2), words(me, side, 2)));
            let recv = sides.map(|side| {
                let from = grid.shift(me.1, side / 2, [-1, 1][side % 2]).unwrap().1;
                (vec![BLANK; 2], from.map_or(vec![BLANK; 2], |from| words((0, from), side ^ 1, 2)))
            });
            let (send, recv) = (memory.blocks(varied, send), memory.blocks(varied, recv));
            Collective::NeighborAlltoall { send, recv }
        });
    }
}
