//! The collectives that combine data.

use std::sync::Arc;

use k2mpi_core::coll::Collective::*;
use k2mpi_core::op::UserOp;
use k2mpi_core::{Op, Reduction};

use super::*;

/// Composes maps x -> ax + b, held as [a, b]. That is associative, but does not commute.
struct Compose;

fn compose([a, b]: [u32; 2], [c, d]: [u32; 2]) -> [u32; 2] {
    [a.wrapping_mul(c), a.wrapping_mul(d).wrapping_add(b)]
}

impl UserOp for Compose {
    fn is_commutative(&self) -> bool {
        false
    }

    unsafe fn combine(&self, left: *const u8, right: *mut u8, count: usize, _: &Datatype) {
        let (left, right) = (left.cast::<[u32; 4]>(), right.cast::<[u32; 4]>());
        for i in 0..count {
            // SAFETY: the items are `gapped(2)`.
            let (left, right) = unsafe { (&*left.add(i), &mut *right.add(i)) };
            [right[1], right[3]] = compose([left[1], left[3]], [right[1], right[3]]);
        }
    }
}

/// A sum of the user's.
struct Add;

impl UserOp for Add {
    fn is_commutative(&self) -> bool {
        true
    }

    unsafe fn combine(&self, left: *const u8, right: *mut u8, count: usize, _: &Datatype) {
        for word in (1..4 * count).step_by(2) {
            // SAFETY: the items are `gapped(2)`.
            let (left, right) =
                unsafe { (*left.cast::<u32>().add(word), &mut *right.cast::<u32>().add(word)) };
            *right = right.wrapping_add(left);
        }
    }
}

/// An operation on items of two words, or of none.
#[derive(Clone, Debug)]
struct Rule(Op, Datatype);

fn rules() -> impl Strategy<Value = Rule> {
    let array = |count| Datatype::new(Constructor::Contiguous { count, of: Datatype::UINT32_T });
    let (user, pair, empty) = (Op::User(Arc::new(Compose)), array(2).unwrap(), array(0).unwrap());
    prop_oneof![
        3 => Just(Rule(Op::SUM, pair)),
        2 => Just(Rule(Op::SUM, gapped(2))),
        4 => Just(Rule(user.clone(), gapped(2))),
        2 => Just(Rule(Op::User(Arc::new(Add)), gapped(2))),
        1 => Just(Rule(user, empty)),
    ]
}

impl Rule {
    fn reduction(&self) -> Reduction {
        Reduction::new(&self.0, &self.1).unwrap()
    }

    fn width(&self) -> usize {
        self.1.size() as usize / 4
    }

    /// The operands of `ranks`, combined from left to right.
    fn fold(&self, ranks: impl IntoIterator<Item = Id>, count: usize) -> Vec<u32> {
        let combine = |(&[a, b], &[c, d]): (&[u32; 2], &[u32; 2])| match &self.0 {
            Op::User(user) if !user.is_commutative() => compose([a, b], [c, d]),
            _ => [a.wrapping_add(c), b.wrapping_add(d)],
        };
        let operands = ranks.into_iter().map(|id| words(id, 0, count * self.width()));
        let pairwise = |left: Vec<u32>, right: Vec<u32>| {
            left.as_chunks().0.iter().zip(right.as_chunks().0).flat_map(combine).collect()
        };
        operands.reduce(pairwise).unwrap_or_default()
    }

    /// The send and receive buffers of `me`, who gives `count` items and is to get `result`.
    fn buffers(
        &self,
        (me, memory): (Id, &Memory),
        in_place: bool,
        count: usize,
        result: Vec<u32>,
    ) -> (Option<Buffer>, Buffer) {
        let mine = self.fold([me], count);
        if in_place {
            return (None, memory.typed(&self.1, mine, result));
        }
        let send = memory.typed(&self.1, mine.clone(), mine);
        (Some(send), memory.typed(&self.1, vec![BLANK; result.len()], result))
    }
}

fn check_reduce(case: &Case, rule: &Rule) {
    case.check(Family::Reduce, |me, memory| {
        let is_root = me == (0, case.root);
        let result = rule.fold(case.partners(me).filter(|_| is_root), case.count);
        let (send, recv) = rule.buffers((me, memory), case.in_place && is_root, case.count, result);
        Reduce { send, recv, reduction: rule.reduction(), root: case.root(me) }
    });
}

fn check_allreduce(case: &Case, rule: &Rule) {
    case.check(Family::Allreduce, |me, memory| {
        let result = rule.fold(case.partners(me), case.count);
        let (send, recv) = rule.buffers((me, memory), case.in_place, case.count, result);
        Allreduce { send, recv, reduction: rule.reduction() }
    });
}

fn check_reduce_scatter(case: &Case, rule: &Rule, total: usize) {
    case.check(Family::ReduceScatter, |me, memory| {
        let size = case.groups[me.0];
        let start = |rank| {
            if case.varied { total * rank * rank / size / size } else { total * rank / size }
        };
        let result = rule.fold(case.partners(me), total);
        let result = result[start(me.1) * rule.width()..start(me.1 + 1) * rule.width()].to_vec();
        let (send, recv) = rule.buffers((me, memory), case.in_place, total, result);
        let counts = case.varied.then(|| (0..size).map(|i| start(i + 1) - start(i)).collect());
        ReduceScatter { send, recv, counts, reduction: rule.reduction() }
    });
}

#[test]
fn long_operands_are_combined_over_trees() {
    let rules = [Rule(Op::SUM, gapped(2)), Rule(Op::User(Arc::new(Add)), gapped(2))];
    for (case, rule) in [true, false].map(Case::long).iter().zip(&rules) {
        check_reduce(case, rule);
        check_allreduce(case, rule);
        check_reduce_scatter(&Case { varied: true, ..case.clone() }, rule, case.count);
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn reduce(case in cases(), rule in rules()) {
        check_reduce(&case, &rule);
    }

    #[test]
    fn allreduce(case in cases(), rule in rules()) {
        check_allreduce(&case, &rule);
    }

    #[test]
    fn reduce_scatter(case in cases(), rule in rules()) {
        check_reduce_scatter(&case, &rule, case.count % 3 * case.groups.iter().product::<usize>());
    }

    #[test]
    fn scans(mut case in cases(), rule in rules(), inclusive: bool) {
        case.groups.truncate(1);
        case.check(Family::Scan, |me, memory| {
            let result = rule.fold(case.everyone().take(me.1 + usize::from(inclusive)), case.count);
            let (send, recv) = rule.buffers((me, memory), case.in_place, case.count, result);
            let reduction = rule.reduction();
            if inclusive { Scan { send, recv, reduction } } else { Exscan { send, recv, reduction } }
        });
    }

    #[test]
    fn a_rounded_sum_has_the_same_bits_on_every_rank_and_run(size in 1..14usize, seed: u32) {
        let reduction = Reduction::new(&Op::SUM, &Datatype::FLOAT).unwrap();
        for tuning in tunings(Family::Allreduce) {
            let memory = Memory { seed, arrays: RefCell::default() };
            let schedules = Case::intra(size, 0).schedules(&tuning, None, |(_, rank)| {
                let operand = (0..9).map(|i| (1.0 / (rank + i + 3) as f32).to_bits()).collect();
                let recv = memory.typed(&Datatype::FLOAT, operand, vec![]);
                Allreduce { send: None, recv, reduction: reduction.clone() }
            });
            let (arrays, mut results) = (memory.arrays.borrow(), Vec::new());
            for seed in [seed, !seed] {
                arrays.iter().for_each(|array| array.buffer.write(0, array.before.as_bytes()));
                machine::run(&schedules, None, seed);
                results.extend(arrays.iter().map(|array| contents(&array.buffer)));
            }
            results.dedup();
            prop_assert_eq!(results.len(), 1);
        }
    }
}
