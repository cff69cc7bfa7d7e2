//! The elements kernel: its plans, and the kernel itself on a GPU.

mod case;
mod on_gpu;

use restride_layout::{Axis, AxisStep, Nest};

use self::case::Case;
use super::case::Dice;
use crate::base::operation::Conversion;
use crate::engine::gpu::Launch;
use crate::engine::gpu::class::{Kind, Reading};
use crate::{Reduction, Scalar};

fn reading(launch: &Launch) -> Reading {
    match launch.class.kind {
        Kind::Elements(elements) => elements.reading,
        other => panic!("{other:?}"),
    }
}

/// Each axis is a length, and the destination's and the source's strides in scalars.
fn case_of(conversion: Conversion, axes: &[(usize, isize, isize)]) -> Case {
    let mut case = Case::random(conversion, &mut Dice(0));
    let [dst_size, src_size] = case.scalars.map(|scalar| scalar.size() as isize);
    let axes = axes.iter().map(|&(len, dst, src)| {
        Axis::new(
            len,
            AxisStep::even(dst * dst_size),
            AxisStep::even(src * src_size),
        )
    });
    case.request.nest = Nest {
        axes: axes.collect(),
        ..Nest::dense(1)
    };
    case
}

#[test]
fn common_layouts_get_the_fast_classes() {
    let convert = |to, from, axes: &[_]| case_of(Conversion::new(to, from), axes).launch();
    let weights = |axes: &[_]| reading(&convert(Scalar::BF16, Scalar::F32, axes));
    assert_eq!(
        weights(&[(1024, 1, 1), (99, 1024, 1024)]),
        Reading::Words { channels: 1 }
    );
    assert_eq!(
        weights(&[(99, 1001, 1024), (1001, 1, 1)]),
        Reading::Contiguous
    );
    assert_eq!(weights(&[(96, 64, 1), (64, 1, 96)]), Reading::Squares);
    assert_eq!(weights(&[(97, 64, 1), (64, 1, 97)]), Reading::Strided);
    for (side, expected) in [
        (224, Reading::Words { channels: 3 }),
        (223, Reading::Strided),
    ] {
        let (len, plane) = (side as usize, side * side);
        let axes = [
            (8, 3 * plane, 3 * plane),
            (3, plane, 1),
            (len, side, 3 * side),
            (len, 1, 3),
        ];
        let launch = convert(Scalar::F16, Scalar::U8, &axes);
        assert_eq!(reading(&launch), expected);
        assert_eq!(launch.shape.y_rank == 1, expected == Reading::Strided);
    }
}

#[test]
fn what_no_fast_class_can_do_is_done_in_turn() {
    let sum = Conversion {
        reduction: Some(Reduction::Sum),
        ..Conversion::new(Scalar::F32, Scalar::F32)
    };
    let is_in_turn = |axes: &[_], change: fn(&mut Nest)| {
        let mut case = case_of(sum, axes);
        change(&mut case.request.nest);
        reading(&case.launch()) == Reading::InTurn
    };
    assert!(!is_in_turn(&[(5, 1, 1)], |_| {}));
    assert!(is_in_turn(&[(5, 1, 1)], |nest| nest.src_offset = 2));
    assert!(is_in_turn(&[(5, 1, 1)], |nest| nest.axes[0].dst.stride = 6));
    let deep = Vec::from_iter((0..13).map(|axis| (2, 1 << axis, 1 << (12 - axis))));
    assert!(is_in_turn(&deep, |_| {}));
}
