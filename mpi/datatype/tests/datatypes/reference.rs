//! Random datatypes, compared with their type maps written out in full as the standard defines them.

use k2mpi_datatype::datatype::*;
use k2mpi_datatype::{Buffer, Datatype};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

#[derive(Clone, Copy, Debug)]
enum Entry {
    Data(i64),
    Lower,
    Upper,
}

/// Entries with their displacements, and the standard's epsilon folded into `end`.
#[derive(Clone, Debug, Default)]
struct Map {
    entries: Vec<(i64, Entry)>,
    end: Option<i64>,
}

impl Map {
    fn marks(&self, wanted: fn(Entry) -> bool) -> impl Iterator<Item = i64> {
        self.entries.iter().filter(move |(_, entry)| wanted(*entry)).map(|(at, _)| *at)
    }

    fn lower(&self) -> i64 {
        let marked = self.marks(|entry| matches!(entry, Entry::Lower)).min();
        marked.or(self.marks(|_| true).min()).unwrap_or(0)
    }

    fn marked_upper(&self) -> Option<i64> {
        self.marks(|entry| matches!(entry, Entry::Upper)).max()
    }

    fn extent(&self) -> i64 {
        self.marked_upper().or(self.end).unwrap_or(0) - self.lower()
    }

    fn data(&self) -> impl Iterator<Item = (i64, i64)> {
        self.entries.iter().filter_map(|&(at, entry)| match entry {
            Entry::Data(size) => Some((at, size)),
            _ => None,
        })
    }

    fn place(&mut self, old: &Self, at: i64, length: i64) {
        for at in (0..length).map(|i| at + i * old.extent()) {
            self.entries.extend(old.entries.iter().map(|&(offset, entry)| (at + offset, entry)));
            self.end = self.end.max(old.end.map(|end| at + end));
        }
    }

    fn resize(&mut self, lower: i64, extent: i64) {
        self.entries.retain(|(_, entry)| matches!(entry, Entry::Data(_)));
        self.entries.extend([(lower, Entry::Lower), (lower + extent, Entry::Upper)]);
    }

    /// Places `old` at each index of an array for which `wanted(axis, index)` holds on every axis.
    fn pick(
        &mut self,
        old: &Self,
        sizes: &[i64],
        order: Order,
        wanted: impl Fn(usize, i64) -> bool,
    ) {
        let mut axes: Vec<_> = (0..sizes.len()).collect();
        if order == Order::RowMajor {
            axes.reverse();
        }
        let total = sizes.iter().product();
        for linear in 0..total {
            let mut rest = linear;
            let mut index = |axis: usize| (rest % sizes[axis], rest /= sizes[axis]).0;
            if axes.iter().all(|&axis| wanted(axis, index(axis))) {
                self.place(old, linear * old.extent(), 1);
            }
        }
        self.resize(0, total * old.extent());
    }

    fn of(datatype: &Datatype) -> Self {
        use Constructor::*;
        let constructor = datatype.constructor();
        let old = constructor.old_types().first().map(Self::of).unwrap_or_default();
        let (mut map, extent) = (Self::default(), old.extent());
        let mut blocks = |unit: i64, blocks: &mut dyn Iterator<Item = (i64, i64)>| {
            blocks.for_each(|(at, length)| map.place(&old, at * unit, length));
        };
        let zip = |at: &[i64], lengths: &[i64]| std::iter::zip(at.to_vec(), lengths.to_vec());
        match constructor {
            Dup(_) => blocks(0, &mut [(0, 1)].into_iter()),
            Contiguous { count, .. } => blocks(0, &mut [(0, *count)].into_iter()),
            Vector { count, length, stride, .. } | Hvector { count, length, stride, .. } => {
                let unit = if matches!(constructor, Vector { .. }) { extent } else { 1 };
                blocks(stride * unit, &mut (0..*count).map(|i| (i, *length)));
            }
            Indexed { lengths, displacements, .. } => {
                blocks(extent, &mut zip(displacements, lengths))
            }
            Hindexed { lengths, displacements, .. } => blocks(1, &mut zip(displacements, lengths)),
            IndexedBlock { length, displacements, .. } => {
                blocks(extent, &mut zip(displacements, &vec![*length; displacements.len()]));
            }
            HindexedBlock { length, displacements, .. } => {
                blocks(1, &mut zip(displacements, &vec![*length; displacements.len()]));
            }
            Struct { lengths, displacements, types } => {
                for ((at, length), of) in zip(displacements, lengths).zip(types) {
                    map.place(&Self::of(of), at, length);
                }
                let alignment = map.data().map(|(_, size)| size).max().unwrap_or(1);
                while map.marked_upper().is_none() && map.extent() % alignment != 0 {
                    map.end = map.end.map(|end| end + 1);
                }
            }
            Subarray { shape, .. } => {
                let sizes: Vec<_> = shape.axes.iter().map(|axis| axis.size).collect();
                map.pick(&old, &sizes, shape.order, |axis, index| {
                    (0..shape.axes[axis].length).contains(&(index - shape.axes[axis].start))
                });
            }
            Darray { shape, .. } => {
                let sizes: Vec<_> = shape.axes.iter().map(|axis| axis.size).collect();
                map.pick(&old, &sizes, shape.order, |axis, index| {
                    let Deal { size, distribution, block, processes } = shape.axes[axis];
                    let inner: i64 = shape.axes[axis + 1..].iter().map(|a| a.processes).product();
                    let default = match distribution {
                        Distribution::Cyclic => 1,
                        _ => (size + processes - 1) / processes,
                    };
                    index / block.unwrap_or(default) % processes == shape.rank / inner % processes
                });
            }
            Resized { lower_bound, extent, .. } => {
                map = old;
                map.resize(*lower_bound, *extent);
            }
            _ => {
                map.end = Some(datatype.extent());
                map.entries = match datatype.predefined() {
                    Some(Predefined::ShortInt) => vec![(0, Entry::Data(2)), (4, Entry::Data(4))],
                    Some(Predefined::DoubleInt) => vec![(0, Entry::Data(8)), (8, Entry::Data(4))],
                    _ => vec![(0, Entry::Data(datatype.size() as i64))],
                };
            }
        }
        map
    }
}

fn subarray() -> impl Strategy<Value = Subarray> {
    let axis = (0..3i64, 0..3i64, 0..2i64).prop_map(|(start, length, after)| Slice {
        size: start + length + after,
        start,
        length,
    });
    (vec(axis, 1..3), order()).prop_map(|(axes, order)| Subarray { axes, order })
}

fn darray() -> impl Strategy<Value = Darray> {
    let axis = (1..8i64, 1..4i64, 0..6i64).prop_map(|(size, processes, kind)| {
        let (distribution, block, processes) = match kind {
            0 => (Distribution::None, None, 1),
            1 => (Distribution::Block, None, processes),
            2 => (Distribution::Block, Some(size / processes + 1), processes),
            3 => (Distribution::Cyclic, None, processes),
            _ => (Distribution::Cyclic, Some(kind - 2), processes),
        };
        Deal { size, distribution, block, processes }
    });
    (vec(axis, 1..3), order(), 0..9i64).prop_map(|(axes, order, rank)| {
        let processes = axes.iter().map(|axis| axis.processes).product();
        Darray { processes, rank: rank % processes, axes, order }
    })
}

fn order() -> impl Strategy<Value = Order> {
    select(&[Order::RowMajor, Order::ColumnMajor])
}

/// Many blocks, in stretches that are evenly spaced, of any length that a copy treats apart.
fn long_indexed(of: impl Strategy<Value = Datatype>) -> impl Strategy<Value = Datatype> {
    let stretches = vec((1..12usize, 0..11i64, -2..14i64), 0..8);
    (of, stretches, any::<bool>()).prop_map(|(of, stretches, is_common)| {
        let blocks = stretches.into_iter().flat_map(|(count, length, step)| {
            std::iter::repeat_n((if is_common { 1 } else { length }, step), count)
        });
        let (lengths, steps): (Vec<_>, Vec<_>) = blocks.unzip();
        let displacements = (1..=steps.len()).map(|end| steps[..end].iter().sum()).collect();
        Datatype::new(Constructor::Indexed { lengths, displacements, of }).unwrap()
    })
}

/// Many blocks of one length, in no order.
fn scattered(of: impl Strategy<Value = Datatype>) -> impl Strategy<Value = Datatype> {
    (of, 1..3i64, vec(-40..40i64, 60..80)).prop_map(|(of, length, displacements)| {
        Datatype::new(Constructor::IndexedBlock { length, displacements, of }).unwrap()
    })
}

fn datatype() -> impl Strategy<Value = Datatype> {
    use Predefined::*;
    let named =
        || select(&[Byte, Short, Int, Double, ShortInt, DoubleInt]).prop_map(Predefined::datatype);
    let leaf = prop_oneof![8 => named(), 2 => long_indexed(named()), 1 => scattered(named())];
    leaf.prop_recursive(3, 12, 2, |old| {
        let blocks = vec((0..4i64, -6..12i64, old.clone()), 0..5);
        let arguments = (0..11, old, 0..5i64, 0..4i64, -5..9i64, blocks, subarray(), darray());
        arguments.prop_map(|(kind, of, count, length, stride, blocks, subarray, darray)| {
            let (lengths, displacements, types): (Vec<_>, Vec<_>, _) = blocks.into_iter().collect();
            let bytes = displacements.iter().map(|at| at * 4).collect();
            Datatype::new(match kind {
                0 => Constructor::Dup(of),
                1 => Constructor::Contiguous { count, of },
                2 => Constructor::Vector { count, length, stride, of },
                3 => Constructor::Hvector { count, length, stride: stride * 3, of },
                4 => Constructor::Indexed { lengths, displacements, of },
                5 => Constructor::Hindexed { lengths, displacements: bytes, of },
                6 if count % 2 == 0 => Constructor::IndexedBlock { length, displacements, of },
                6 => Constructor::HindexedBlock { length, displacements: bytes, of },
                7 => Constructor::Struct { lengths, displacements: bytes, types },
                8 => Constructor::Subarray { shape: subarray, of },
                9 => Constructor::Darray { shape: darray, of },
                _ => Constructor::Resized { lower_bound: count - 2, extent: stride * 4, of },
            })
            .unwrap()
        })
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn measures_match_the_type_map(datatype in datatype()) {
        let map = Map::of(&datatype);
        let first = map.data().map(|(at, _)| at).min().unwrap_or(0);
        let end = map.data().map(|(at, size)| at + size).max().unwrap_or(0);
        prop_assert_eq!((datatype.lower_bound(), datatype.extent()), (map.lower(), map.extent()));
        prop_assert_eq!((datatype.true_lower_bound(), datatype.true_extent()), (first, end - first));
        prop_assert_eq!(datatype.size(), map.data().map(|(_, size)| size as u64).sum::<u64>());

        let mut bytes = 0;
        for ((_, size), elements) in map.data().chain(map.data()).zip(1..).take(200) {
            prop_assert!(size == 1 || datatype.elements_in(bytes + 1).is_none());
            bytes += size as u64;
            prop_assert_eq!(datatype.elements_in(bytes), Some(elements));
            prop_assert_eq!(datatype.bytes_in(elements), Some(bytes));
        }
    }

    #[test]
    fn copies_match_the_type_map(datatype in datatype(), count in 0..4usize, piece in prop_oneof![1..70usize, 70..3000usize]) {
        let mut array = Map::default();
        array.place(&Map::of(&datatype), 0, count as i64);
        let places: Vec<i64> = array.data().flat_map(|(at, size)| at..at + size).collect();
        let lowest = places.iter().copied().min().unwrap_or(0);
        let places: Vec<usize> = places.iter().map(|at| (at - lowest) as usize).collect();
        let span = places.iter().max().map_or(0, |last| last + 1);
        let mut memory: Vec<u8> = (0..span).map(|i| (i % 251) as u8).collect();
        let mut expected = memory.clone();
        let base = memory.as_mut_ptr().wrapping_offset(-lowest as isize);
        // SAFETY: `memory` covers every place.
        let buffer = unsafe { Buffer::typed(base, count, &datatype) }.unwrap();

        let mut packed = vec![0; buffer.size()];
        packed.chunks_mut(piece).enumerate().for_each(|(i, chunk)| buffer.read(i * piece, chunk));
        prop_assert_eq!(&packed, &places.iter().map(|&at| expected[at]).collect::<Vec<_>>());

        packed.iter_mut().enumerate().for_each(|(i, byte)| *byte = !(i % 241) as u8);
        packed.chunks(piece).enumerate().for_each(|(i, chunk)| buffer.write(i * piece, chunk));
        places.iter().zip(&packed).for_each(|(&at, &byte)| expected[at] = byte);
        prop_assert_eq!(memory, expected);

        let mut walked = Vec::new();
        datatype.walk(0, packed.len(), |Runs { offset, len, count, stride }| {
            let starts = (0..count as isize).map(|run| (offset + run * stride) as i64 - lowest);
            walked.extend(starts.flat_map(|start| start as usize..start as usize + len));
        });
        prop_assert_eq!(walked, places);
    }
}

#[test]
fn irregular_blocks_may_lie_further_apart_than_32_bits_reach() {
    let displacements: Vec<i64> = (0..40).map(|i| ((i / 7) << 29) * (i / 7) + 24 * i * i).collect();
    let lengths: Vec<i64> = (0..40).map(|i| if i == 34 { 1 << 32 } else { 1 + i % 2 }).collect();
    let expected = std::iter::zip(displacements.clone(), lengths.clone());
    let of = Datatype::BYTE;
    let datatype = Datatype::new(Constructor::Indexed { lengths, displacements, of }).unwrap();
    let tiling = Tiling::new(&datatype, 0);
    let stripes = tiling.stripes(0..datatype.size()).map(|it| (it.offset as i64, it.len as i64));
    assert!(stripes.eq(expected));
}
