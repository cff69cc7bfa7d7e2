//! Random copies on every route against a byte-by-byte oracle: interpreted here, and for real on
//! a GPU. They reach inside the crate to shrink the tuning sizes, so that small copies take the
//! paths of large ones.

pub(crate) mod case;
mod compiling;
mod elements;
mod interpreter;
mod kernel_model;
mod mixed;
mod on_gpu;
mod on_hardware;
mod routes;
mod runtime;
// A link to the layout crate's file, which `cargo package` replaces with a copy.
pub(crate) mod typemap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

pub(crate) use self::case::Dice;
use self::case::{Case, Family};

/// Checks `cases` seeded cases, or as many as `RESTRIDE_TEST_CASES` says.
fn for_random_cases(family: Family, cases: u32, check: impl Fn(&Case)) {
    let cases = std::env::var("RESTRIDE_TEST_CASES").map_or(cases, |cases| cases.parse().unwrap());
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(family as u64),
        failure_persistence: None,
        ..Config::default()
    };
    let strategy = any::<u64>()
        .no_shrink()
        .prop_map(|seed| Case::random(family, &mut Dice(seed)));
    let outcome = TestRunner::new(config).run(&strategy, |case| {
        check(&case);
        Ok(())
    });
    if let Err(failure) = outcome {
        panic!("{failure}");
    }
}
