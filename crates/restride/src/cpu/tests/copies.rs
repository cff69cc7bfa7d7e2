//! Copies of random and of chosen layouts.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::case::{Case, Storage};

fn storage() -> impl Strategy<Value = Storage> {
    let rarely = || prop::bool::weighted(0.1);
    let padding = prop_oneof![6 => Just(0), 1 => 1..9usize, 1 => 60..70usize];
    (any::<u8>(), padding, rarely(), rarely(), rarely()).prop_map(
        |(rank, padding, reversed, listed, broadcast)| Storage {
            rank,
            padding,
            reversed,
            listed,
            broadcast,
        },
    )
}

/// Cases whose axes have the lengths in `shape`, shortened if need be to keep the test quick.
fn cases(
    run: impl Strategy<Value = usize>,
    shape: impl Strategy<Value = Vec<usize>>,
) -> impl Strategy<Value = Case> {
    let storages = vec([storage(), storage()], 8);
    (run, shape, storages, [0..64usize, 0..64]).prop_map(|(run, mut shape, storages, shifts)| {
        while shape.iter().product::<usize>() * run.max(4) > 400_000 {
            *shape.iter_mut().max().unwrap() /= 2;
        }
        let axes = shape.into_iter().zip(storages).collect();
        Case { run, axes, shifts }
    })
}

fn element() -> impl Strategy<Value = usize> {
    select(&[1, 2, 4, 8, 16][..])
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn short_runs(case in cases(1..70usize, vec(1..50usize, 0..5))) {
        case.check();
    }

    #[test]
    fn long_runs(case in cases(prop_oneof![60..600usize, 600..70_000usize], vec(1..40usize, 0..4))) {
        case.check();
    }

    #[test]
    fn many_short_axes(case in cases(element(), vec(1..9usize, 3..=8))) {
        case.check();
    }

    #[test]
    fn matrices(case in cases(element(), vec(1..1200usize, 2))) {
        case.check();
    }

    #[test]
    fn channels(case in cases(element(), (1..4usize, 1..5000usize, 2..17usize).prop_map(|s| vec![s.0, s.1, s.2]))) {
        case.check();
    }
}
