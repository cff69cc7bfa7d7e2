//! The checks on seeded bytes.

use std::panic::catch_unwind;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use restride::{Layout, Scalar};

use super::{arrays, datatypes, stored};

/// Checks `cases` inputs that `shape` makes of random bytes, or as many as `RESTRIDE_TEST_CASES` says.
fn for_random_bytes(cases: usize, check: fn(&[u8]), shape: impl Fn(Vec<u8>) -> Vec<u8>) {
    let cases = std::env::var("RESTRIDE_TEST_CASES").map_or(cases, |cases| cases.parse().unwrap());
    let (mut runner, bytes) = (TestRunner::deterministic(), any::<[u8; 256]>());
    for _ in 0..cases {
        let input = shape(bytes.new_tree(&mut runner).unwrap().current().to_vec());
        assert!(catch_unwind(|| check(&input)).is_ok(), "{input:?}");
    }
}

#[test]
fn arrays_follow_their_model() {
    for_random_bytes(10_000, arrays::check, |bytes| bytes);
}

#[test]
fn datatypes_follow_their_model() {
    for_random_bytes(10_000, datatypes::check, |bytes| bytes);
}

#[test]
fn damaged_layouts_are_refused_or_follow_the_format() {
    let [short, double] = [Scalar::I16, Scalar::F64].map(Layout::scalar);
    let vector = Layout::vector(3, 2, -4, &double).unwrap();
    let gather = Layout::hindexed_block(1, &[0, 300, 100], &vector).unwrap();
    let ragged = Layout::indexed(&[2, 1], &[0, 5], &short).unwrap();
    let every_node = Layout::structure(&[1; 3], &[64, 500, 600], &[gather, ragged, vector]);
    let body = every_node.unwrap().to_bytes().split_off(Layout::HEADER_LEN);
    for_random_bytes(20_000, stored::check, |bytes| {
        let (choices, damage) = bytes.split_at(stored::CHOICES);
        let mut body = body.clone();
        for edit in damage.chunks(3).take(1 + usize::from(damage[200] % 3)) {
            let at = usize::from(edit[0]) % body.len();
            match edit[1] % 4 {
                0 => body[at] = edit[2],
                1 => body[at] = edit[2] % 8,
                2 => body[at] ^= 1 << (edit[2] % 8),
                _ => drop(body.splice(at..at, vec![0xff; usize::from(edit[2] % 10)])),
            }
        }
        [choices, &body].concat()
    });
}
