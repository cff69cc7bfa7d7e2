//! Every loop, at odd addresses and in spans of many lengths.

use restride_layout::Scalar;

use super::oracle;
use super::samples::{
    REDUCTIONS, accumulations, assert_same, conversions, operands, sources, to_bytes,
};
use crate::base::operation::{
    Arithmetic, Coefficients, Conversion, check_conversion, scalar_code, scalar_from_code,
};
use crate::engine::cpu::tests::{Edge, Guarded};
use crate::tests::Dice;
use crate::{Error, Reduction};

fn accumulating(reduction: Reduction, scalar: Scalar) -> Conversion {
    Conversion {
        reduction: Some(reduction),
        ..Conversion::new(scalar, scalar)
    }
}

/// Holds each set of loops against the oracle. A coefficient has one value, or one for each source.
///
/// It goes backwards, so that a span that writes past its end spoils a finished one.
fn check(conversion: Conversion, [old, new]: [&[u128]; 2], coefficients: [&[u128]; 2]) {
    let (Conversion { to, from, .. }, working) = (conversion, conversion.working());
    let exact = |at: usize| {
        oracle::apply(
            conversion,
            old[at],
            new[at],
            coefficients.map(|it| it[at % it.len()]),
        )
    };
    let expected = to_bytes(to, &Vec::from_iter((0..new.len()).map(exact)));
    let stored = coefficients.map(|values| {
        let values = Vec::from_iter(
            values
                .iter()
                .map(|&bits| oracle::convert(working, Scalar::F64, bits)),
        );
        bytemuck::pod_collect_to_vec::<u8, u64>(&to_bytes(working, &values))
    });
    let coefficients = Coefficients {
        values: stored.each_ref().map(|words| words.as_ptr().cast()),
        vary: coefficients.map(|values| values.len() > 1),
    };
    for arithmetic in Arithmetic::for_each_set(conversion) {
        let [mut dst, src] = [(to, old), (from, new)]
            .map(|(scalar, values)| [vec![0xee], to_bytes(scalar, values), vec![0xee]].concat());
        let (mut start, mut lens) = (new.len(), [1, 7, 8, 9, 33, 5000].into_iter().cycle());
        while let Some(len @ 1..) = lens.next().map(|len| start.min(len)) {
            start -= len;
            let (dst, src) = (
                &mut dst[1 + start * to.size()..],
                &src[1 + start * from.size()..],
            );
            // SAFETY: each vector has `len` scalars from there on.
            unsafe {
                arithmetic.apply(
                    dst.as_mut_ptr(),
                    src.as_ptr(),
                    len,
                    coefficients.skipping(start, working),
                )
            };
        }
        assert_eq!((dst.remove(0), dst.pop()), (0xee, Some(0xee)));
        assert_same(&dst, &expected, to, &[old, new], &format!("{conversion:?}"));
    }
}

#[test]
fn conversions_round_once() {
    for (to, from) in conversions() {
        let values = sources(from);
        check(
            Conversion::new(to, from),
            [&vec![0xee; values.len()], &values],
            [&[0]; 2],
        );
    }
}

#[test]
fn reductions_are_exact() {
    for (reduction, scalar) in accumulations() {
        let [dst, src] = operands(scalar);
        check(accumulating(reduction, scalar), [&dst, &src], [&[0]; 2]);
    }
}

#[test]
fn every_pair_scales_swaps_and_accumulates() {
    const COUNT: usize = 5200;
    let (mut dice, all) = (Dice(0), Scalar::ALL.map(sources));
    for (to, from) in conversions().repeat(2) {
        let mut some = |scalar: Scalar, count| {
            Vec::from_iter((0..count).map(|_| dice.pick(&all[scalar as usize])))
        };
        let (old, new, numbers) = (
            some(to, COUNT),
            some(from, COUNT),
            some(Scalar::F64, 2 * COUNT),
        );
        let coefficients = [0, COUNT].map(|start| &numbers[start..][..dice.pick(&[1, COUNT])]);
        let conversion = Conversion {
            swapped: [0; 2].map(|_| dice.below(3) == 0),
            scales: dice.below(3) > 0,
            reduction: Some(dice.pick(&REDUCTIONS[..5]))
                .filter(|it| it.check(to).is_ok() && dice.below(2) == 0),
            ..Conversion::new(to, from)
        };
        check(conversion, [&old, &new], coefficients);
    }
}

#[test]
fn every_loop_stays_between_guard_pages() {
    const MOST: usize = 300;
    let converting = conversions()
        .into_iter()
        .map(|(to, from)| Conversion::new(to, from));
    let accumulating = accumulations()
        .into_iter()
        .map(|(reduction, scalar)| accumulating(reduction, scalar));
    let noise = Vec::from_iter((0..16 * MOST).map(|at| (at % 251) as u8));
    for conversion in converting.chain(accumulating) {
        let loops = Arithmetic::for_each_set(conversion);
        for edge in Edge::BOTH {
            let src = Guarded::new(&noise, edge);
            let mut results = loops.each_ref().map(|_| Guarded::new(&noise, edge));
            for len in (1..40).chain((40..MOST).step_by(13)) {
                let [to, from] = [conversion.to, conversion.from].map(|scalar| match edge {
                    Edge::Low => 0,
                    Edge::High => noise.len() - len * scalar.size(),
                });
                for (arithmetic, dst) in loops.iter().zip(&mut results) {
                    let none = Coefficients::uniform([&0; 2]);
                    // SAFETY: each buffer has `len` scalars from there on.
                    unsafe {
                        arithmetic.apply(dst[to..].as_mut_ptr(), src[from..].as_ptr(), len, none)
                    };
                }
                assert!(results.iter().all(|it| it[..] == results[0][..]));
            }
        }
    }
}

#[test]
fn the_oracle_knows_the_hard_cases() {
    use Scalar::*;
    let just_past_a_tie = (1.0 + 2_f64.powi(-11) + 2_f64.powi(-40)).to_bits().into();
    for (to, from, bits, expected) in [
        (F16, F64, just_past_a_tie, 0x3c01),
        (F16, Bool, 255, 0x3c00),
        (F16, U16, 65519, 0x7bff),
        (F16, U16, 65520, 0x7c00),
        (F16, F32, 0x3300_0000, 0),
        (F16, F32, 0x3300_0001, 1),
        (BF16, U32, 0x8080_0001, 0x4f01),
        (BF16, I64, 1 << 63, 0xdf00),
        (F32, F16, 0xfc01, 0x7fff_ffff),
        (U8, F32, 200.7_f32.to_bits().into(), 200),
        (U8, F32, 300_f32.to_bits().into(), 255),
        (I8, F32, f32::NEG_INFINITY.to_bits().into(), 0x80),
        (I8, I16, 0x1ff, 0xff),
        (F8E4M3FN, U16, 464, 0x7e),
        (F8E4M3FN, I16, -465_i16 as u16 as u128, 0x7f),
        (F8E5M2, U16, 61440, 0x7c),
        (F32, F8E4M3FN, 0x3c, 1.5_f32.to_bits().into()),
    ] {
        assert_eq!(oracle::convert(to, from, bits), expected);
    }
}

#[test]
fn what_does_not_fit_is_refused() {
    assert_eq!(
        (accumulations().len(), conversions().len()),
        (8 * 10 + 6 * 4 + 2 * 2 + 3 + 3, 17 * 15 + 2 * 2)
    );
    for (reduction, scalar) in [
        (Reduction::Sum, Scalar::Byte),
        (Reduction::BitOr, Scalar::Bool),
        (Reduction::LogicalAnd, Scalar::F32),
        (Reduction::Min, Scalar::C64),
    ] {
        assert_eq!(
            reduction.check(scalar),
            Err(Error::BadReduction { reduction, scalar })
        );
    }
    for (to, from) in [
        (Scalar::Bool, Scalar::C128),
        (Scalar::F32, Scalar::Byte),
        (Scalar::F64, Scalar::C64),
    ] {
        assert_eq!(
            check_conversion(to, from),
            Err(Error::BadConversion { dst: to, src: from })
        );
    }
}

#[test]
fn codes_name_their_scalars() {
    assert_eq!(
        Scalar::ALL.map(scalar_code).map(scalar_from_code),
        Scalar::ALL
    );
    assert_eq!(scalar_from_code(u8::MAX), Scalar::Byte);
}
