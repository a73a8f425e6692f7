//! Every collective algorithm against a plain reference, and process topologies.

mod fabric;
mod machine;
mod movement;
mod reductions;
mod topologies;
mod wiring;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use k2mpi_core::coll::{
    Blocks, Collective, Family, Hierarchy, Locality, Priorities, Root, Schedule, Team, Tuning,
};
use k2mpi_core::costs::Costs;
use k2mpi_core::datatype::Constructor;
use k2mpi_core::topology::Topology;
use k2mpi_core::{Buffer, Datatype};
use k2mpi_fabric::Config;
use k2mpi_topology::{NodeId, Plan, PlanOptions};
use machine::{Id, contents};
use proptest::prelude::*;
use wiring::Job;
use zerocopy::IntoBytes;

/// What fills the gaps of scattered buffers, and buffers that await data.
const BLANK: u32 = 0xb1a2_b1a2;

/// The arguments and the placement of one call.
#[derive(Clone, Debug)]
struct Case {
    /// The size of each group: one, or two for an intercommunicator.
    groups: Vec<usize>,
    /// The root is in group 0.
    root: usize,
    count: usize,
    in_place: bool,
    varied: bool,
    seed: u32,
    /// The module and node of each rank of an intracommunicator, if they are known.
    places: Vec<(u32, &'static str)>,
}

fn cases() -> impl Strategy<Value = Case> {
    let groups = prop_oneof![
        4 => (1..14usize).prop_map(|size| vec![size]),
        1 => Just(vec![35]),
        2 => proptest::collection::vec(1..7usize, 2),
    ];
    let count = prop_oneof![0..3usize, 0..20usize];
    let place = (0..3u32, proptest::sample::select(&["a", "b", "c"][..]));
    let places = (proptest::collection::vec(place, 35), any::<bool>());
    (groups, 0..35usize, count, any::<(bool, bool, u32)>(), places).prop_map(
        |(groups, root, count, (in_place, varied, seed), (mut places, in_order))| {
            places.truncate(if groups.len() == 1 { groups[0] } else { 0 });
            if in_order {
                places.sort_unstable();
            }
            let (root, in_place) = (root % groups[0], in_place && groups.len() == 1);
            Case { groups, root, count, in_place, varied, seed, places }
        },
    )
}

fn plan(fabric: &str) -> Plan {
    Plan::new(&k2mpi_topology::Topology::load(fabric).unwrap(), &PlanOptions::default()).unwrap()
}

fn config() -> ProptestConfig {
    ProptestConfig { cases: 100, failure_persistence: None, ..Default::default() }
}

impl Case {
    fn intra(size: usize, count: usize) -> Self {
        let (groups, root, places) = (vec![size], size / 2, Vec::new());
        Self { groups, root, count, in_place: false, varied: false, seed: 1, places }
    }

    /// Enough data for trees to cut into many segments, on nodes with one to four ranks.
    fn long(in_place: bool) -> Self {
        let places =
            [(1, "a"), (0, "c"), (1, "a"), (2, "b"), (1, "a"), (0, "a"), (1, "a"), (0, "c")];
        let seed = if in_place { 0x5555_5555 } else { 0x3333_3333 };
        Self { places: places.into(), in_place, seed, ..Self::intra(places.len(), 40_001) }
    }

    /// The job that the places make on a fabric whose cartridges are the modules.
    fn job(&self) -> Option<Job> {
        static PLAN: LazyLock<Plan> = LazyLock::new(|| plan("moonshot-12"));
        let node = |&(module, name): &(u32, &str)| {
            NodeId(4 * module as u16 + u16::from(name.as_bytes()[0] - b'a'))
        };
        Job::new(
            &PLAN,
            &Vec::from_iter(self.places.iter().map(node)),
            &Config::default(),
            Costs::DEFAULT,
        )
    }

    fn everyone(&self) -> impl Iterator<Item = Id> {
        let groups = self.groups.iter().enumerate();
        groups.flat_map(|(group, &size)| (0..size).map(move |rank| (group, rank)))
    }

    /// The ranks that `me` exchanges blocks with.
    fn partners(&self, me: Id) -> impl Iterator<Item = Id> + use<> {
        let group = (me.0 + 1) % self.groups.len();
        (0..self.groups[group]).map(move |rank| (group, rank))
    }

    fn root(&self, me: Id) -> Root {
        match me {
            (0, rank) if self.groups.len() == 2 && rank == self.root => Root::Caller,
            (0, _) if self.groups.len() == 2 => Root::Sibling,
            _ => Root::Rank(self.root),
        }
    }

    fn schedules(
        &self,
        tuning: &Tuning,
        topology: Option<&Topology>,
        call: impl Fn(Id) -> Collective,
    ) -> BTreeMap<Id, Schedule> {
        let (level, job) = (Hierarchy::of(&self.places), self.job());
        let hierarchical = |level| Locality::Hierarchical { level, has_shm: false };
        let locality = level.as_ref().map_or(Locality::Flat, hierarchical);
        let schedule = |me: Id| {
            let remote_size = (self.groups.len() == 2).then(|| self.groups[1 - me.0]);
            let team = Team {
                rank: me.1,
                size: self.groups[me.0],
                remote_size,
                topology,
                locality,
                wiring: job.as_ref().map(|job| &job.wiring),
                expects_shm: false,
                tuning,
            };
            // SAFETY: each buffer has memory of its own, of the reduction's type.
            (me, unsafe { Schedule::new(&call(me), &team) }.unwrap())
        };
        self.everyone().map(schedule).collect()
    }

    /// Runs the call with each of `family`'s algorithms, twice, and checks every buffer.
    fn check(&self, family: Family, call: impl Fn(Id, &Memory) -> Collective) {
        for tuning in tunings(family) {
            self.check_with(&tuning, None, &call);
        }
    }

    fn check_with(
        &self,
        tuning: &Tuning,
        topology: Option<&Topology>,
        call: impl Fn(Id, &Memory) -> Collective,
    ) {
        let memory = Memory { seed: self.seed, arrays: RefCell::default() };
        let schedules = self.schedules(tuning, topology, |me| call(me, &memory));
        for seed in [self.seed, !self.seed] {
            for array in memory.arrays.borrow().iter() {
                array.buffer.write(0, array.before.as_bytes());
            }
            assert_eq!(machine::run(&schedules, None, seed).len(), schedules.len(), "{tuning:?}");
            for Array { buffer, after, storage, .. } in memory.arrays.borrow().iter() {
                assert!(contents(buffer).starts_with(after.as_bytes()), "{tuning:?}");
                let used = storage.iter().filter(|&&word| word != BLANK).count();
                assert!(used <= buffer.size() / 4, "{tuning:?}: a gap was written");
            }
        }
    }
}

fn tunings(family: Family) -> impl Iterator<Item = Tuning> {
    let forced = move |algorithm| Tuning::from_iter([(family, algorithm)]);
    let flat = Tuning::default().with_priorities(Priorities { flat: 100, ..Default::default() });
    family.algorithms().map(forced).chain([flat, Tuning::default()])
}

/// Items of `words` words with a gap before each, so that the data starts past the address.
fn gapped(words: i64) -> Datatype {
    let (displacements, of) = ((0..words).map(|i| 2 * i + 1).collect(), Datatype::UINT32_T);
    let of = Datatype::new(Constructor::IndexedBlock { length: 1, displacements, of }).unwrap();
    Datatype::new(Constructor::Resized { lower_bound: 0, extent: 8 * words, of }).unwrap()
}

struct Array {
    storage: Vec<u32>,
    buffer: Buffer,
    before: Vec<u32>,
    after: Vec<u32>,
}

/// The buffers of all ranks, each with what it holds before the call and must start with after.
struct Memory {
    seed: u32,
    arrays: RefCell<Vec<Array>>,
}

impl Memory {
    fn typed(&self, datatype: &Datatype, before: Vec<u32>, after: Vec<u32>) -> Buffer {
        let mut storage = vec![BLANK; 2 * before.len() + 1];
        let count = datatype.count_in(4 * before.len() as u64).unwrap() as usize;
        // SAFETY: no type here is more than half gaps, and the storage outlives the schedules.
        let buffer =
            unsafe { Buffer::typed(storage.as_mut_ptr().cast(), count, datatype) }.unwrap();
        self.arrays.borrow_mut().push(Array { storage, buffer: buffer.clone(), before, after });
        buffer
    }

    /// A buffer that is contiguous or not, depending on the seed.
    fn changing(&self, before: Vec<u32>, after: Vec<u32>) -> Buffer {
        let scattered = self.seed >> (self.arrays.borrow().len() % 31) & 1 == 1;
        self.typed(&if scattered { gapped(1) } else { Datatype::UINT32_T }, before, after)
    }

    fn input(&self, data: Vec<u32>) -> Buffer {
        self.changing(data.clone(), data)
    }

    fn output(&self, data: Vec<u32>) -> Buffer {
        self.changing(vec![BLANK; data.len()], data)
    }

    /// Blocks, from what each holds before and after.
    fn blocks(&self, varied: bool, blocks: impl Iterator<Item = (Vec<u32>, Vec<u32>)>) -> Blocks {
        if varied {
            return Blocks::Varied(blocks.map(|(old, new)| self.changing(old, new)).collect());
        }
        let (before, after): (Vec<_>, Vec<_>) = blocks.unzip();
        Blocks::Even(self.changing(before.concat(), after.concat()))
    }
}

/// `count` words that encode their source and destination.
fn words(from: Id, to: usize, count: usize) -> Vec<u32> {
    let label = (from.0 << 30 | from.1 << 24 | to << 18) as u32;
    (0..count as u32).map(|i| label | i << 1 | 1).collect()
}
