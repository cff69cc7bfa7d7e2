//! Layouts, nests and chunks against byte-by-byte enumeration.

use std::collections::BTreeSet;
use std::ops::Range;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use restride_layout::{
    Axis, Chunks, LayoutError, Listed, Nest, Side, Strided, may_overlap, may_repeat_bytes,
};

fn layout_of(element: usize, shape: Vec<usize>) -> impl Strategy<Value = Strided> {
    (
        prop::collection::vec(-40..40_isize, shape.len()),
        -30..30_isize,
    )
        .prop_map(move |(strides, offset)| Strided::new(element, &shape, &strides, offset).unwrap())
}

fn element_and_shape() -> impl Strategy<Value = (usize, Vec<usize>)> {
    (1..5_usize, prop::collection::vec(1..5_usize, 0..4))
}

fn layout() -> impl Strategy<Value = Strided> {
    element_and_shape().prop_flat_map(|(element, shape)| layout_of(element, shape))
}

fn nest() -> impl Strategy<Value = Nest> {
    element_and_shape().prop_flat_map(|(element, shape)| {
        let dense = Strided::dense(element, &shape).unwrap();
        let side = prop_oneof![Just(dense), layout_of(element, shape.clone()).boxed()];
        (side.clone(), side, 0..8_usize, 0..8_usize).prop_map(move |(dst, src, a, b)| {
            let listed = |axis: usize| shape.get(axis).map(|&len| Listed { axis, len });
            Nest::join([(&dst, listed(a)), (&src, listed(b))])
        })
    })
}

fn bytes_named(layout: &Strided) -> Vec<isize> {
    let mut bytes: Vec<_> = (0..layout.element_size() as isize)
        .map(|b| b + layout.offset())
        .collect();
    for (&len, &stride) in layout.shape().iter().zip(layout.strides()) {
        bytes = (0..len as isize)
            .flat_map(|i| bytes.iter().map(move |b| b + i * stride))
            .collect();
    }
    bytes
}

/// Every (destination, source) pair of bytes, sorted, with made-up lists.
fn moves(nest: &Nest, list_starts: [usize; 4]) -> Vec<(isize, isize)> {
    let mut pairs = Vec::new();
    nest.walk(
        |slot, i| ((i + list_starts[usize::from(slot)]) * 7 + usize::from(slot)) as isize % 5,
        |dst, src| pairs.extend((0..nest.run as isize).map(|b| (dst + b, src + b))),
    );
    pairs.sort_unstable();
    pairs
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn span_and_size_are_exact(layout in layout()) {
        let bytes = bytes_named(&layout);
        prop_assert_eq!(layout.bytes(), bytes.len());
        prop_assert_eq!(layout.span(), *bytes.iter().min().unwrap()..bytes.iter().max().unwrap() + 1);
    }

    #[test]
    fn overlap_is_exact_for_small_layouts(a in layout(), b in layout(), shift in 0..20_usize) {
        let in_a: BTreeSet<_> = bytes_named(&a).into_iter().collect();
        let shared = bytes_named(&b).iter().any(|byte| in_a.contains(&(byte + shift as isize)));
        prop_assert_eq!(may_overlap(&a, 1000, &b, 1000 + shift), shared);
        prop_assert_eq!(may_repeat_bytes(&a), in_a.len() < a.bytes());
    }

    #[test]
    fn normalising_keeps_the_copy(nest in nest()) {
        for lead in Side::BOTH {
            prop_assert_eq!(moves(&nest.clone().normalised(lead), [0; 4]), moves(&nest, [0; 4]));
        }
    }

    #[test]
    fn chunks_are_bounded_and_cover_the_copy_once(nest in nest(), limit in 1..90_usize) {
        let chunks = Chunks::new(&nest, limit, Axis::is_broadcast);
        let mut covered = Vec::new();
        for chunk in (0..chunks.count()).map(|number| chunks.get(number)) {
            let shape = &chunks.shapes()[chunk.shape];
            prop_assert!(shape.through_buffer(Axis::is_broadcast)[0].bytes() <= limit);
            let pairs = moves(shape, chunk.list_starts).into_iter();
            covered.extend(pairs.map(|(dst, src)| (dst + chunk.dst_shift, src + chunk.src_shift)));
        }
        covered.sort_unstable();
        prop_assert_eq!(covered, moves(&nest, [0; 4]));
    }

    #[test]
    fn extreme_numbers_never_panic(
        element in extreme(),
        axes in prop::collection::vec((extreme(), extreme()), 1..4),
        (offset, start, len, step) in (extreme(), extreme(), extreme(), extreme()),
    ) {
        let (shape, strides): (Vec<_>, Vec<_>) = axes.iter().map(|&(n, s)| (n, s as isize)).unzip();
        let built = [Strided::new(element, &shape, &strides, offset as isize), Strided::dense(element, &shape)];
        for layout in built.into_iter().flatten() {
            prop_assert_eq!(may_overlap(&layout, usize::MAX, &layout, usize::MAX), layout.bytes() > 0);
            prop_assert!(!may_repeat_bytes(&layout) || layout.bytes() > 1);
            if let Ok(part) = layout.slice(0, start, len, step as isize) {
                prop_assert!(part.span().len() <= layout.span().len());
            }
        }
    }
}

fn extreme() -> impl Strategy<Value = usize> {
    let half = 1 << 63;
    prop::sample::select(vec![
        0,
        1,
        1,
        2,
        2,
        3,
        1 << 32,
        1 << 62,
        half - 1,
        half,
        usize::MAX,
    ])
}

#[test]
fn sizes_past_the_address_space_are_refused() {
    let too_large = |layout| matches!(layout, Err(LayoutError::TooLarge { .. }));
    assert!(too_large(Strided::dense(1, &[1 << 32, 1 << 32])));
    assert!(too_large(Strided::new(4, &[1], &[4], isize::MAX)));
    assert!(too_large(Strided::new(1, &[1 << 32, 1 << 32], &[0, 0], 0)));
    assert_eq!(
        Strided::dense(1, &[1 << 32, 0, 1 << 32]).unwrap().bytes(),
        0
    );
}

#[test]
fn bad_slices_and_permutations_are_refused() {
    let layout = Strided::of::<f32>(&[4, 5]).unwrap();
    assert!(layout.range(1, 2..6).is_err());
    assert!(layout.range(1, Range { start: 3, end: 2 }).is_err());
    assert!(layout.slice(0, 2, 4, -1).is_err());
    assert!(layout.range(2, 0..1).is_err());
    assert!(layout.permute(&[0, 0]).is_err());
    assert!(layout.permute(&[0]).is_err());
}

#[test]
fn periodic_halos_of_a_large_grid_share_no_byte() {
    let grid = Strided::of::<f64>(&[1030, 1030, 1030]).unwrap();
    for axis in 0..3 {
        let ghost = grid.range(axis, 0..3).unwrap();
        assert!(!may_overlap(
            &ghost,
            0,
            &grid.range(axis, 1024..1027).unwrap(),
            0
        ));
        assert!(may_overlap(&ghost, 0, &grid.range(axis, 2..5).unwrap(), 0));
    }
}

#[test]
fn a_dense_copy_normalises_to_one_run_whatever_its_order() {
    let layout = Strided::of::<u16>(&[3, 1, 5, 7]).unwrap();
    let layout = layout
        .slice(2, 4, 5, -1)
        .unwrap()
        .permute(&[3, 1, 0, 2])
        .unwrap();
    let nest = Nest::join([(&layout, None); 2]).normalised(Side::Source);
    assert_eq!((nest.run, nest.axes.len()), (210, 0));
}
