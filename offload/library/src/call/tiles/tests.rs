//! Checks plans against the definitions of the level 3 routines, in exact arithmetic on small integers.

use super::*;
use crate::call::Triangle;
use blas_shared::routines::Routine;

const ELEMENT: usize = 16;
const STRIDE: usize = 9;
const ARRAY: usize = STRIDE * STRIDE;

fn times([a, b]: Scalar, [c, d]: Scalar) -> Scalar {
    [a * c - b * d, a * d + b * c]
}

fn sum(terms: impl IntoIterator<Item = Scalar>) -> Scalar {
    (terms.into_iter()).fold([0.0; 2], |[a, b], [c, d]| [a + c, b + d])
}

/// Runs a double complex call as BLAS defines it. Addresses count bytes from the start of `memory`.
fn compute(call: &Call, memory: &mut [Scalar]) {
    let before = memory.to_vec();
    let place = |slot: usize, i, j| call.arrays[slot].address / ELEMENT + i + j * STRIDE;
    let get = |slot, trans, i, j| match trans {
        Trans::N => before[place(slot, i, j)],
        Trans::T => before[place(slot, j, i)],
        Trans::C => conjugate(before[place(slot, j, i)]),
    };
    let (operation, trans) = (call.operation(), call.trans[0]);
    // An element of the symmetric, Hermitian or triangular A, which is stored as one triangle.
    let a = |i: usize, j: usize| match operation {
        Operation::Symm if i == j && call.routine.conjugates() => [get(0, Trans::N, i, j)[0], 0.0],
        Operation::Symm if i == j || (i < j) == call.is_upper => get(0, Trans::N, i, j),
        Operation::Symm => get(0, call.mirror(), i, j),
        _ if i == j && call.is_unit => ONE,
        _ if i == j || (i < j) == (call.is_upper == (trans == Trans::N)) => get(0, trans, i, j),
        _ => [0.0; 2],
    };
    let other = if trans == Trans::N {
        call.mirror()
    } else {
        Trans::N
    };
    let [m, n, k] = call.dimensions();
    let cells = || (0..m).flat_map(|i| (0..n).map(move |j| (i, j)));
    // A term of A times the matrix in B's place, or of that matrix times A.
    let sided = |memory: &[Scalar], i, j, l| match call.is_left {
        true => times(a(i, l), memory[place(1, l, j)]),
        false => times(memory[place(1, i, l)], a(l, j)),
    };
    if operation == Operation::Trsm {
        // With a unit diagonal, k rounds of Jacobi's method reach the exact solution.
        for (i, j) in (0..k).flat_map(|_| cells()) {
            let diagonal = if call.is_left { i } else { j };
            let rest = sum((0..k)
                .filter(|l| *l != diagonal)
                .map(|l| sided(memory, i, j, l)));
            let scaled = times(call.alpha, before[place(1, i, j)]);
            memory[place(1, i, j)] = sum([scaled, times([-1.0, 0.0], rest)]);
        }
        return;
    }
    for (i, j) in cells() {
        let result = call.output();
        match result.triangle {
            Some(Triangle::Upper) if i > j => continue,
            Some(Triangle::Lower) if i < j => continue,
            _ => {}
        }
        let pair = |alpha, x, y, l| times(alpha, times(get(x, trans, i, l), get(y, other, l, j)));
        let second = if call.routine.conjugates() {
            conjugate(call.alpha)
        } else {
            call.alpha
        };
        let product = sum((0..k).map(|l| match operation {
            Operation::Gemm => times(
                call.alpha,
                times(get(0, trans, i, l), get(1, call.trans[1], l, j)),
            ),
            Operation::Syrk => pair(call.alpha, 0, 0, l),
            Operation::Syr2k => sum([pair(call.alpha, 0, 1, l), pair(second, 1, 0, l)]),
            _ => times(call.alpha, sided(&before, i, j, l)),
        }));
        let at = place(result.slot, i, j);
        memory[at] = match operation {
            Operation::Trmm => product,
            _ => sum([product, times(call.beta, before[at])]),
        };
    }
}

/// Every level 3 routine with every combination of options, at sizes that no tile divides.
fn small_calls() -> Vec<Call> {
    let mut calls = Vec::new();
    for routine in Routine::all().filter(|it| it.level() == 3 && it.precision() == 3) {
        for options in 0..36 {
            let trans = [options % 3, options / 3 % 3].map(|it| [Trans::N, Trans::T, Trans::C][it]);
            let is_real = routine.name() == "zherk";
            let mut call = Call::new(routine);
            (call.m, call.n, call.k, call.trans) = (7, 5, 8, trans);
            (call.is_upper, call.is_left) = (options / 9 % 2 == 0, options < 18);
            call.is_unit = call.operation() == Operation::Trsm || options % 2 == 0;
            call.alpha = [2.0, if is_real { 0.0 } else { -1.0 }];
            call.beta = if call.is_triangular() {
                ONE
            } else {
                [3.0, 0.0]
            };
            for (slot, array) in call.arrays.iter_mut().enumerate() {
                (array.address, array.stride) = (slot * ARRAY * ELEMENT, STRIDE as i64);
            }
            let is_update = matches!(call.operation(), Operation::Syrk | Operation::Syr2k);
            if !is_update || [Trans::N, call.mirror()].contains(&trans[0]) {
                calls.push(call);
            }
        }
    }
    calls
}

fn all_steps(plan: &Plan) -> impl Iterator<Item = Call> {
    (0..plan.tiles()).flat_map(|tile| plan.steps(tile))
}

#[test]
fn the_steps_in_order_give_the_whole_result_and_write_nothing_else() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut number = || f64::from(random.i8(-3..=3));
    let start: Vec<Scalar> = (0..3 * ARRAY).map(|_| [number(), number()]).collect();
    for call in small_calls() {
        let mut expected = start.clone();
        compute(&call, &mut expected);
        assert_ne!(expected, start, "{call}");
        // Tiles of one, two and four elements a side, and the whole call at once.
        for (budget, is_one_step) in [(128, false), (512, false), (2048, false), (1 << 20, true)] {
            let (plan, mut tiled) = (Plan::new(&call, budget).unwrap(), start.clone());
            assert_eq!(plan.is_one_step(), is_one_step, "{call} in {budget} bytes");
            all_steps(&plan).for_each(|step| compute(&step, &mut tiled));
            assert!(tiled == expected, "{call} in {budget} bytes");
        }
    }
}

#[test]
fn blocks_fit_their_slots_and_the_slots_fit_the_budget() {
    let mut random = fastrand::Rng::with_seed(2);
    for mut call in small_calls() {
        let mut length = || [1, 100, 3000][random.usize(..3)] + random.usize(..200);
        (call.m, call.n, call.k) = (length(), length(), length());
        call.arrays.iter_mut().for_each(|it| it.stride = 4000);
        let budget = random.usize(8 << 20..1 << 30);
        let plan = Plan::new(&call, budget).unwrap();
        assert!(
            plan.block * plan.blocks <= budget && plan.block <= LARGEST_BLOCK,
            "{call}"
        );
        for step in all_steps(&plan) {
            assert!(step.operands().count() <= plan.blocks, "{call}");
            assert!(
                step.operands().all(|it| it.region.bytes() <= plan.block),
                "{call}"
            );
        }
    }
}

#[test]
fn a_smaller_budget_copies_more_and_one_below_eight_elements_has_no_plan() {
    let call = Call::square(Routine::named("dgemm").unwrap(), 8192, [0; 3]);
    let passes = |budget| Plan::new(&call, budget).map(|plan| plan.passes());
    // A and B take 512 MiB each.
    assert_eq!(passes(2 << 30), Some(1.0));
    assert!(passes(768 << 20) > Some(1.0));
    assert!(passes(16 << 20) > passes(768 << 20));
    assert!(passes(64).is_some() && passes(63).is_none());
}
