//! The operations in exact integer arithmetic, which shares nothing with the library's.

use std::cmp::Ordering;

use restride_layout::Scalar;

use crate::Reduction;
use crate::base::operation::Conversion;

#[derive(Clone, Copy)]
enum Value {
    Nan,
    Infinite {
        negative: bool,
    },
    /// `mantissa * 2^exponent`.
    Finite {
        negative: bool,
        mantissa: u128,
        exponent: i32,
    },
}

/// The bits of a float type's exponent and of its fraction.
pub fn format(scalar: Scalar) -> Option<(u32, u32)> {
    match scalar {
        Scalar::F8E4M3FN => Some((4, 3)),
        Scalar::F8E5M2 => Some((5, 2)),
        Scalar::F16 => Some((5, 10)),
        Scalar::BF16 => Some((8, 7)),
        Scalar::F32 => Some((8, 23)),
        Scalar::F64 => Some((11, 52)),
        _ => None,
    }
}

/// The type of each half of a complex number.
pub fn part(scalar: Scalar) -> Option<Scalar> {
    match scalar {
        Scalar::C64 => Some(Scalar::F32),
        Scalar::C128 => Some(Scalar::F64),
        _ => None,
    }
}

pub fn all_ones(scalar: Scalar) -> u128 {
    u128::MAX >> (128 - 8 * scalar.size())
}

fn sign_bit(scalar: Scalar) -> u128 {
    1 << (8 * scalar.size() - 1)
}

fn integer(scalar: Scalar, bits: u128) -> i128 {
    if scalar == Scalar::Bool {
        return (bits != 0).into();
    }
    let is_signed = matches!(scalar, Scalar::I8 | Scalar::I16 | Scalar::I32 | Scalar::I64);
    bits as i128
        - if is_signed {
            2 * (bits & sign_bit(scalar)) as i128
        } else {
            0
        }
}

/// The exponent of the least subnormal.
fn least_exponent((exponent_bits, fraction_bits): (u32, u32)) -> i32 {
    2 - (1 << (exponent_bits - 1)) - fraction_bits as i32
}

fn decode(scalar: Scalar, bits: u128) -> Value {
    let Some(format @ (exponent_bits, fraction_bits)) = format(scalar) else {
        let value = integer(scalar, bits);
        return Value::Finite {
            negative: value < 0,
            mantissa: value.unsigned_abs(),
            exponent: 0,
        };
    };
    let negative = bits & sign_bit(scalar) != 0;
    let (field, fraction) = (
        (bits & !sign_bit(scalar)) >> fraction_bits,
        bits % (1 << fraction_bits),
    );
    // `F8E4M3FN` keeps only its very last pattern for NaN.
    let is_special =
        field + 1 == 1 << exponent_bits && (scalar != Scalar::F8E4M3FN || fraction == 7);
    match (is_special, fraction) {
        (true, 0) => Value::Infinite { negative },
        (true, _) => Value::Nan,
        (false, _) => Value::Finite {
            negative,
            mantissa: fraction + (field.min(1) << fraction_bits),
            exponent: least_exponent(format) + field.max(1) as i32 - 1,
        },
    }
}

fn round(scalar: Scalar, value: Value) -> u128 {
    let format @ (exponent_bits, fraction_bits) = format(scalar).unwrap();
    let infinity = match scalar {
        Scalar::F8E4M3FN => 0x7f,
        _ => ((1 << exponent_bits) - 1) << fraction_bits,
    };
    let (negative, magnitude) = match value {
        Value::Nan => return all_ones(scalar) >> 1,
        Value::Infinite { negative } => (negative, infinity),
        Value::Finite {
            negative,
            mantissa: 0,
            ..
        } => (negative, 0),
        Value::Finite {
            negative,
            mantissa,
            exponent,
        } => {
            let least = least_exponent(format);
            let unit = (exponent + mantissa.ilog2() as i32 - fraction_bits as i32).max(least);
            let units = if unit <= exponent {
                mantissa << (exponent - unit)
            } else {
                let divisor = 1 << (unit - exponent).min(127);
                let (whole, rest) = (mantissa / divisor, mantissa % divisor);
                whole
                    + match (2 * rest).cmp(&divisor) {
                        Ordering::Less => 0,
                        Ordering::Equal => whole % 2,
                        Ordering::Greater => 1,
                    }
            };
            (
                negative,
                ((((unit - least) as u128) << fraction_bits) + units).min(infinity),
            )
        }
    };
    let is_nan = (scalar, magnitude) == (Scalar::F8E4M3FN, infinity);
    magnitude | (u128::from(negative && !is_nan) * sign_bit(scalar))
}

fn add(a: Value, b: Value) -> Value {
    use Value::*;
    match (a, b) {
        (Nan, _) | (_, Nan) => Nan,
        (Infinite { negative: x }, Infinite { negative: y }) if x != y => Nan,
        (infinite @ Infinite { .. }, _) | (_, infinite @ Infinite { .. }) => infinite,
        (Finite { exponent: x, .. }, Finite { exponent: y, .. }) if x < y => add(b, a),
        (
            Finite {
                negative: x,
                mantissa: high,
                exponent: above,
            },
            Finite {
                negative: y,
                mantissa: low,
                exponent,
            },
        ) => {
            // A normal number does not notice one that is this much smaller.
            if above - exponent > 64 {
                return a;
            }
            let signed = |negative, mantissa| mantissa as i128 * if negative { -1 } else { 1 };
            let sum = signed(x, high << (above - exponent)) + signed(y, low);
            Finite {
                negative: sum < 0 || (x && y),
                mantissa: sum.unsigned_abs(),
                exponent,
            }
        }
    }
}

fn multiply(a: Value, b: Value) -> Value {
    use Value::*;
    match (a, b) {
        (Nan, _) | (_, Nan) | (Infinite { .. }, Finite { mantissa: 0, .. }) => Nan,
        (Infinite { negative: x }, Infinite { negative: y } | Finite { negative: y, .. }) => {
            Infinite { negative: x != y }
        }
        (_, Infinite { .. }) => multiply(b, a),
        (
            Finite {
                negative: x,
                mantissa: m,
                exponent: e,
            },
            Finite {
                negative: y,
                mantissa: n,
                exponent: f,
            },
        ) => Finite {
            negative: x != y,
            mantissa: m * n,
            exponent: e + f,
        },
    }
}

/// The integer that a float truncates and saturates to.
fn truncate(scalar: Scalar, value: Value) -> u128 {
    let (negative, magnitude) = match value {
        Value::Nan | Value::Finite { mantissa: 0, .. } => (false, 0),
        Value::Infinite { negative }
        | Value::Finite {
            negative,
            exponent: 65..,
            ..
        } => (negative, 1 << 65),
        Value::Finite {
            negative,
            mantissa,
            exponent,
        } if exponent >= 0 => (negative, mantissa << exponent),
        Value::Finite {
            negative,
            mantissa,
            exponent,
        } => (negative, mantissa >> (-exponent).min(127)),
    };
    let least = integer(scalar, sign_bit(scalar)).min(0);
    let whole = magnitude as i128 * if negative { -1 } else { 1 };
    whole.clamp(least, least + all_ones(scalar) as i128) as u128 & all_ones(scalar)
}

/// The real and the imaginary part, and their type.
fn parts(scalar: Scalar, bits: u128) -> ([u128; 2], Scalar) {
    match part(scalar) {
        Some(part) => ([bits & all_ones(part), bits >> (8 * part.size())], part),
        None => ([bits, 0], scalar),
    }
}

pub fn convert(to: Scalar, from: Scalar, bits: u128) -> u128 {
    if to == from {
        bits
    } else if let Some(half) = part(to) {
        let (halves, from) = parts(from, bits);
        let [real, imaginary] = halves.map(|bits| round(half, decode(from, bits)));
        real | imaginary << (8 * half.size())
    } else if format(to).is_some() {
        round(to, decode(from, bits))
    } else if to == Scalar::Bool {
        (!matches!(decode(from, bits), Value::Finite { mantissa: 0, .. })).into()
    } else if format(from).is_some() {
        truncate(to, decode(from, bits))
    } else {
        integer(from, bits) as u128 & all_ones(to)
    }
}

pub fn swap(scalar: Scalar, bits: u128) -> u128 {
    let (halves, half) = parts(scalar, bits);
    let [low, high] = halves.map(|bits| bits.swap_bytes() >> (128 - 8 * half.size()));
    low | high << (8 * half.size())
}

/// What a whole conversion leaves where `old` was. The coefficients are the bits of `f64`s.
pub fn apply(conversion: Conversion, old: u128, src: u128, coefficients: [u128; 2]) -> u128 {
    let (
        Conversion {
            to, from, swapped, ..
        },
        working,
    ) = (conversion, conversion.working());
    let in_order = |side: usize, scalar, bits| {
        if swapped[side] {
            swap(scalar, bits)
        } else {
            bits
        }
    };
    let src = in_order(1, from, src);
    let number = if conversion.scales {
        let [scale, bias] = coefficients.map(|bits| convert(working, Scalar::F64, bits));
        let (halves, half) = parts(from, src);
        let [real, imaginary] = halves.map(|bits| {
            reduce(
                Reduction::Product,
                working,
                convert(working, half, bits),
                scale,
            )
        });
        let real = reduce(Reduction::Sum, working, real, bias);
        match part(to).filter(|_| part(from).is_some()) {
            Some(to) => {
                convert(to, working, real) | convert(to, working, imaginary) << (8 * to.size())
            }
            None => convert(to, working, real),
        }
    } else {
        convert(to, from, src)
    };
    let total = |reduction| reduce(reduction, to, in_order(0, to, old), number);
    in_order(0, to, conversion.reduction.map_or(number, total))
}

/// The same on the bytes of one scalar of each side, for a conversion that does not scale.
pub fn apply_to_bytes(conversion: Conversion, dst: &mut [u8], src: &[u8]) {
    let result = apply(conversion, from_bytes(dst), from_bytes(src), [0; 2]);
    dst.copy_from_slice(&result.to_le_bytes()[..dst.len()]);
}

pub fn from_bytes(bytes: &[u8]) -> u128 {
    bytes
        .iter()
        .rfold(0, |bits, &byte| bits << 8 | u128::from(byte))
}

pub fn reduce(reduction: Reduction, scalar: Scalar, dst: u128, src: u128) -> u128 {
    use Reduction::*;
    if let Some(part) = part(scalar) {
        let width = 8 * part.size();
        let [[a, b], [c, d]] = [dst, src].map(|bits| [bits & all_ones(part), bits >> width]);
        let (plus, times) = (
            |x, y| reduce(Sum, part, x, y),
            |x, y| reduce(Product, part, x, y),
        );
        return match reduction {
            Sum => plus(a, c) | plus(b, d) << width,
            _ => {
                plus(times(a, c), times(b, d) ^ sign_bit(part))
                    | plus(times(a, d), times(b, c)) << width
            }
        };
    }
    if format(scalar).is_some() {
        let rank = |&bits: &u128| match bits.checked_sub(sign_bit(scalar)) {
            Some(magnitude) => -1 - magnitude as i128,
            None => bits as i128,
        };
        return match (reduction, decode(scalar, dst), decode(scalar, src)) {
            (_, Value::Nan, _) | (_, _, Value::Nan) => round(scalar, Value::Nan),
            (Sum, a, b) => round(scalar, add(a, b)),
            (Product, a, b) => round(scalar, multiply(a, b)),
            (Min, ..) => std::cmp::min_by_key(dst, src, rank),
            _ => std::cmp::max_by_key(dst, src, rank),
        };
    }
    let (a, b) = (integer(scalar, dst), integer(scalar, src));
    let result = match reduction {
        Sum => a + b,
        Product => a.wrapping_mul(b),
        Min => a.min(b),
        Max => a.max(b),
        LogicalAnd => (a != 0 && b != 0).into(),
        LogicalOr => (a != 0 || b != 0).into(),
        LogicalXor => ((a == 0) != (b == 0)).into(),
        BitAnd => a & b,
        BitOr => a | b,
        BitXor => a ^ b,
    };
    result as u128 & all_ones(scalar)
}
