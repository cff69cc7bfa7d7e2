//! Copies of random and of chosen layouts.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use restride_layout::{Axis, AxisStep, LIST_SLOTS, Nest};

use super::case::{Case, Storage, every_option};
use crate::engine::cpu::{CpuNest, List, Options, Simd};

fn storage() -> impl Strategy<Value = Storage> {
    let rarely = || prop::bool::weighted(0.1);
    let padding = prop_oneof![6 => Just(0), 1 => 1..9usize, 1 => 60..70usize];
    let overlap = prop::option::weighted(0.1, prop_oneof![Just(0), 1..40usize]);
    (any::<u8>(), padding, rarely(), rarely(), overlap).prop_map(
        |(rank, padding, reversed, listed, overlap)| Storage {
            rank,
            padding,
            reversed,
            listed,
            overlap,
        },
    )
}

/// Cases whose axes have the lengths in `shape`, shortened if need be to keep the test quick.
fn cases(
    run: impl Strategy<Value = usize>,
    shape: impl Strategy<Value = Vec<usize>>,
) -> impl Strategy<Value = Case> {
    let storages = vec([storage(), storage()], 8);
    (run, shape, storages, 0..64usize).prop_map(|(run, mut shape, storages, shift)| {
        while shape.iter().product::<usize>() * run.max(4) > 400_000 {
            *shape.iter_mut().max().unwrap() /= 2;
        }
        let axes = shape.into_iter().zip(storages).collect();
        Case { run, axes, shift }
    })
}

fn element() -> impl Strategy<Value = usize> {
    select(&[1, 2, 4, 8, 16][..])
}

fn long_run() -> impl Strategy<Value = usize> {
    prop_oneof![60..600usize, 600..70_000usize]
}

fn images() -> impl Strategy<Value = Vec<usize>> {
    (1..4usize, 1..5000usize, 2..17usize).prop_map(|shape| <[usize; 3]>::from(shape).to_vec())
}

fn patterned() -> impl Strategy<Value = Vec<usize>> {
    (1..400usize, 1..4usize, 1..5usize).prop_map(|shape| <[usize; 3]>::from(shape).to_vec())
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
    fn long_runs(case in cases(long_run(), vec(1..40usize, 0..4))) {
        case.check();
    }

    #[test]
    fn many_short_axes(case in cases(element(), vec(1..9usize, 3..=8))) {
        case.check();
    }

    #[test]
    fn several_narrow_axes(case in cases(select(&[1, 2, 4, 8][..]), vec(2..36usize, 3..=5))) {
        case.check();
    }

    #[test]
    fn matrices(case in cases(element(), vec(1..1200usize, 2))) {
        case.check();
    }

    #[test]
    fn matrices_of_odd_elements(case in cases(1..140usize, vec(1..400usize, 2))) {
        case.check();
    }

    #[test]
    fn patterns(case in cases(1..10usize, patterned())) {
        case.check();
    }

    #[test]
    fn channels(case in cases(element(), images())) {
        case.check();
    }
}

#[test]
fn contiguous_arrays_are_dense() {
    for len in [1, 9, 20_000, 50_001] {
        assert_eq!(
            Case::permuted(1, &[7, len], &[0, 1]).check().class(),
            "dense"
        );
    }
}

#[test]
fn transposes_are_tiled() {
    for size in [1, 2, 3, 4, 8, 16, 24] {
        for shape in [[192, 512], [513, 201], [641, 401]] {
            assert_eq!(
                Case::permuted(size, &shape, &[1, 0]).check().class(),
                "tile"
            );
        }
    }
    let short_axes = Case::permuted(4, &[8, 5, 5, 5, 5, 8], &[5, 4, 3, 2, 1, 0]);
    assert_eq!(short_axes.check().class(), "tile");
}

#[test]
fn short_axes_go_by_boxes() {
    let cases: [(&[usize], &[usize]); 4] = [
        // Small matrices, thin ones, and axes that a box cuts with and without a remainder.
        (&[301, 9, 11], &[0, 2, 1]),
        (&[16, 1001, 3, 4], &[1, 0, 3, 2]),
        (&[5, 7, 3, 5, 7, 3], &[1, 0, 4, 5, 3, 2]),
        (&[64, 6, 8, 8], &[0, 2, 3, 1]),
    ];
    for size in [1, 3, 8, 24] {
        for (shape, order) in cases {
            let class = Case::permuted(size, shape, order).check().class();
            assert!(class == "box" || size != 8, "{shape:?}: {class}");
        }
    }
}

#[test]
fn a_narrow_matrix_with_backward_rows_has_no_squares_and_stays_a_tile() {
    let mut case = Case::permuted(1, &[33, 3001], &[1, 0]);
    case.axes[0].1[1].reversed = true;
    assert_eq!(case.check().class(), "tile");
}

#[test]
fn a_few_columns_of_crowded_rows_are_right() {
    for (size, columns) in [(8, 16), (16, 32), (24, 20)] {
        let mut case = Case::permuted(size, &[333, columns], &[1, 0]);
        case.axes[1].1[1].overlap = Some(1024);
        case.check();
    }
}

#[test]
fn narrow_matrices_go_by_squares() {
    for size in [1, 2, 4, 8] {
        // A side that just fills a lane, and one that has squares step back.
        for narrow in [16 / size, 16 / size + 3].map(|len| len.max(5)) {
            let cases: [(&[usize], &[usize]); 5] = [
                // Narrow rows, narrow columns, and both.
                (&[3001, narrow], &[1, 0]),
                (&[narrow, 3001], &[1, 0]),
                (&[201, narrow, narrow + 9], &[0, 2, 1]),
                // Each side's next axis is the other's first, and a box cuts two more.
                (&[21, 19, narrow + 2, narrow], &[1, 3, 0, 2]),
                (&[3, 5, 23, 7, narrow], &[2, 0, 4, 1, 3]),
            ];
            for ((shape, order), shift) in cases.into_iter().zip([0, 7, 32, 61, 1]) {
                let case = Case::permuted(size, shape, order);
                let class = Case { shift, ..case }.check().class();
                assert_eq!(class, "box", "{size} bytes, {shape:?}");
            }
        }
    }
}

#[test]
fn few_channels_are_shuffled() {
    for (size, most) in [(1, 15), (2, 7), (4, 4), (8, 4)] {
        for channels in 2..=most {
            for shape in [[2, 1111, channels], [2, channels, 1111]] {
                let mut case = Case::permuted(size, &shape, &[0, 2, 1]);
                assert_eq!(case.check().class(), "shuffle");
                // As from BGR to planes of RGB.
                let channel_axis = case.axes.iter_mut().rfind(|axis| axis.0 == channels);
                channel_axis.unwrap().1[1].reversed = true;
                assert_eq!(case.check().class(), "shuffle");
            }
        }
    }
}

#[test]
fn fills_and_reversals_of_every_run_size() {
    for run in 1..=260 {
        for overlap in [None, Some(0)] {
            let mut case = Case::permuted(run, &[300], &[0]);
            case.axes[0].1[1] = Storage {
                reversed: true,
                overlap,
                ..Storage::default()
            };
            assert_eq!(case.check().class(), "rows");
        }
    }
}

#[test]
fn many_short_rows_with_gaps() {
    for (run, len) in [(1, 13), (1, 70), (2, 33), (8, 50)] {
        for (side, reversed) in [(0, false), (1, false), (1, true)] {
            let mut case = Case::permuted(run, &[3, 150, len], &[0, 1, 2]);
            case.axes[1].1[side].padding = 2 * len * run;
            case.axes[2].1[side].padding = if reversed { 0 } else { run };
            case.axes[2].1[side].reversed = reversed;
            assert_eq!(case.check().class(), "rows");
        }
    }
}

#[test]
fn long_gathers_and_scatters() {
    for run in [1, 4, 24, 100, 300] {
        for listed in [[true, false], [false, true], [true, true]] {
            for shift in [0, 35] {
                let mut case = Case {
                    shift,
                    ..Case::permuted(run, &[2, 2000], &[0, 1])
                };
                case.axes[1].1 = listed.map(|listed| Storage {
                    listed,
                    ..Storage::dense(1)
                });
                assert_eq!(case.check().class(), "rows");
            }
        }
    }
}

#[test]
fn rank_63() {
    let shape = Vec::from_iter((0..63).map(|axis| 1 + usize::from(axis % 4 == 0)));
    let order = Vec::from_iter((0..63).map(|axis| axis * 20 % 63));
    Case::permuted(2, &shape, &order).check();
}

fn even(len: usize, dst: isize, src: isize) -> Axis {
    let (dst, src) = (AxisStep::even(dst), AxisStep::even(src));
    Axis::new(len, dst, src)
}

fn nest(run: usize, axes: &[Axis]) -> Nest {
    Nest {
        run,
        axes: axes.to_vec(),
        dst_offset: 0,
        src_offset: 0,
    }
}

#[test]
#[cfg(target_pointer_width = "64")]
fn offsets_past_four_gibibytes() {
    // Only the pages that are touched take memory.
    let mut buffer = vec![0u8; (1 << 32) + (1 << 24)];
    let far = |len: usize| (1 << 32) / (len as isize - 1) + 1024;
    let nests = [
        nest(64, &[even(3, far(3), far(3))]),
        nest(1, &[even(20, far(20), far(20))]),
        nest(1, &[even(3, far(3), 1), even(64, 1, 3)]),
        nest(1, &[even(3, 1, far(3)), even(64, 3, 1)]),
        nest(4, &[even(20, far(20), 4), even(20, 4, far(20))]),
    ];
    for (fill, options) in (0..).step_by(7).zip(every_option()) {
        for mut nest in nests.clone() {
            nest.dst_offset = 512;
            let mut pairs = Vec::new();
            let starts = |dst: isize, src: isize| pairs.push((dst as usize, src as usize));
            nest.walk(|_, _| 0, starts);
            for (number, &(_, src)) in pairs.iter().enumerate() {
                buffer[src..][..nest.run].fill((fill + number) as u8);
            }
            let start = buffer.as_mut_ptr();
            // SAFETY: both sides lie in the buffer, where they interleave but share no byte.
            unsafe { CpuNest::new(&nest, options).run(start, start, &[List::NONE; LIST_SLOTS]) };
            for (dst, src) in pairs {
                assert_eq!(buffer[dst..][..nest.run], buffer[src..][..nest.run]);
            }
        }
    }
}

#[test]
fn wide_elements_skip_the_stage_while_the_cache_holds_them() {
    let class = |size: usize, rows: usize, columns: usize, streaming| {
        let pitch = |len| (len * size) as isize;
        let axes = [
            even(columns, pitch(rows), pitch(1)),
            even(rows, pitch(1), pitch(columns)),
        ];
        let options = Options {
            threads: 1,
            simd: Simd::detect(),
            streaming,
        };
        CpuNest::new(&nest(size, &axes), options).class()
    };
    for (size, rows, columns, expected) in [
        (4, 49, 20_001, "tile"),
        (16, 9, 100_001, "rows"),
        (8, 401, 401, "tile"),
        (16, 401, 401, "rows"),
        (16, 401, 512, "tile"),
        (40, 401, 401, "rows"),
        (40, 701, 701, "tile"),
        (100, 501, 501, "rows"),
    ] {
        assert_eq!(class(size, rows, columns, false), expected, "{size} bytes");
        assert_eq!(class(size, rows, columns, true), "tile");
    }
}

#[test]
fn threads_follow_the_lines_touched() {
    let options = Options {
        threads: 16,
        simd: Simd::detect(),
        streaming: false,
    };
    let threads = |run, axes: &[Axis]| CpuNest::new(&nest(run, axes), options).threads();
    assert_eq!(threads(8, &[even(1024, 8, 256)]), 1);
    assert_eq!(threads(1 << 16, &[]), 1);
    // Few bytes, but each moves by itself.
    assert_eq!(
        threads(1, &[even(2048, 81, 81), even(9, 9, 1), even(9, 1, 9)]),
        10
    );
    assert_eq!(threads(1, &[even(1 << 16, 1, 4096)]), 16);
    assert_eq!(threads(1 << 24, &[even(2, 1 << 24, 1 << 25)]), 16);
}
