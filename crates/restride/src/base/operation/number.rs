//! Conversions of one number to a float, written without branches so that loops over them vectorise.
//!
//! Going to a shorter float by way of the nearest `f32` would round twice. So that step rounds *to
//! odd*: it truncates, and sets the last bit if anything was lost, which keeps a number on its
//! side of every tie of the shorter type.

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct F16(u16);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct BF16(u16);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct F8E4M3FN(u8);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct F8E5M2(u8);

/// A byte that is true unless it is 0. Unlike a `bool`, it may hold any value.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Boolean(pub u8);

/// A source of conversions.
pub(super) trait Number: Copy {
    fn nearest_f64(self) -> f64;
    fn nearest_f32(self) -> f32;
    /// Rounded to odd, at no fewer than 13 significant bits.
    fn odd_f32(self) -> f32;
}

/// A target of conversions.
pub(super) trait Float: Copy {
    /// The nearest to `number`, or the one NaN that results have.
    fn nearest(number: impl Number) -> Self;
}

macro_rules! numbers {
    ($($($type:ty),+ => |$number:ident| $odd:expr;)*) => {$($(
        impl Number for $type {
            #[inline(always)]
            fn nearest_f64(self) -> f64 {
                self as f64
            }

            #[inline(always)]
            fn nearest_f32(self) -> f32 {
                self as f32
            }

            #[inline(always)]
            fn odd_f32(self) -> f32 {
                let $number = self;
                $odd
            }
        }
    )+)*};
}

numbers! {
    u8, u16, i8, i16, f32 => |number| number.nearest_f32();
    u32 => |number| {
        let lost = if number >> 24 == 0 { 0 } else { 0xff };
        ((number | ((number & lost) + lost)) & !lost) as f32
    };
    u64 => |number| {
        let lost = if number >> 53 == 0 { 0 } else { 0x7ff };
        (((number | ((number & lost) + lost)) & !lost) as f64).odd_f32()
    };
    i32, i64 => |number| {
        let magnitude = number.unsigned_abs().odd_f32();
        if number < 0 { -magnitude } else { magnitude }
    };
    f64 => |number| {
        let nearest = number as f32;
        let (exact, rounded) = (number.abs(), f64::from(nearest).abs());
        let truncated = nearest.to_bits() - u32::from(rounded > exact);
        f32::from_bits(truncated | u32::from(rounded != exact))
    };
}

/// For the types whose every value is an `f32`.
macro_rules! exact_in_f32 {
    ($($type:ty => |$bits:ident| $widened:expr;)*) => {$(
        impl Number for $type {
            #[inline(always)]
            fn nearest_f64(self) -> f64 {
                self.nearest_f32().into()
            }

            #[inline(always)]
            fn nearest_f32(self) -> f32 {
                let $bits = u32::from(self.0);
                f32::from_bits($widened)
            }

            #[inline(always)]
            fn odd_f32(self) -> f32 {
                self.nearest_f32()
            }
        }
    )*};
}

/// The difference between the exponent biases of `f32` and `f16`, in place in an `f32`.
const REBIAS: u32 = (127 - 15) << 23;

exact_in_f32! {
    Boolean => |bits| if bits == 0 { 0 } else { 1.0_f32.to_bits() };
    BF16 => |bits| bits << 16;
    F16 => |bits| {
        let magnitude = bits & 0x7fff;
        let subnormal = (magnitude as i32 as f32 / (1 << 24) as f32).to_bits();
        let rebias = if magnitude < 0x7c00 { REBIAS } else { 2 * REBIAS };
        let widened = if magnitude < 0x400 { subnormal } else { (magnitude << 13) + rebias };
        (bits & 0x8000) << 16 | widened
    };
    F8E5M2 => |bits| F16((bits << 8) as u16).nearest_f32().to_bits();
    F8E4M3FN => |bits| {
        let magnitude = bits & 0x7f;
        let subnormal = (magnitude as i32 as f32 / (1 << 9) as f32).to_bits();
        let normal = (magnitude << 20) + ((127 - 7) << 23);
        let widened = if magnitude < 8 { subnormal } else { normal };
        (bits & 0x80) << 24 | if magnitude == 0x7f { u32::MAX >> 1 } else { widened }
    };
}

impl Float for f64 {
    #[inline(always)]
    fn nearest(number: impl Number) -> f64 {
        let nearest = number.nearest_f64();
        f64::from_bits(if nearest.is_nan() {
            u64::MAX >> 1
        } else {
            nearest.to_bits()
        })
    }
}

impl Float for f32 {
    #[inline(always)]
    fn nearest(number: impl Number) -> f32 {
        let nearest = number.nearest_f32();
        f32::from_bits(if nearest.is_nan() {
            u32::MAX >> 1
        } else {
            nearest.to_bits()
        })
    }
}

/// `bits` without its last `dropped`, rounded to nearest even.
#[inline(always)]
fn round_off(bits: u32, dropped: u32) -> u32 {
    bits.wrapping_add((1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped
}

impl Float for BF16 {
    #[inline(always)]
    fn nearest(number: impl Number) -> BF16 {
        let odd = number.odd_f32();
        BF16(if odd.is_nan() {
            0x7fff
        } else {
            round_off(odd.to_bits(), 16)
        } as u16)
    }
}

/// The bits, but for the sign, of the float nearest to `number` that has so many `fraction` bits and
/// this exponent `bias`. The result grows past that type's range along with `number`.
#[inline(always)]
fn short_magnitude(number: f32, fraction: u32, bias: u32) -> u32 {
    let (magnitude, rebias) = (number.abs().to_bits(), (127 - bias) << 23);
    // The last bit of `step` is worth the least subnormal, so adding it does the rounding.
    let step = rebias + ((24 - fraction) << 23);
    let subnormal = (number.abs() + f32::from_bits(step))
        .to_bits()
        .wrapping_sub(step);
    let normal = round_off(magnitude.wrapping_sub(rebias), 23 - fraction);
    if magnitude < rebias + (1 << 23) {
        subnormal
    } else {
        normal
    }
}

impl Float for F16 {
    #[inline(always)]
    fn nearest(number: impl Number) -> F16 {
        let odd = number.odd_f32();
        let bits = odd.to_bits() >> 16 & 0x8000 | short_magnitude(odd, 10, 15).min(0x7c00);
        F16(if odd.is_nan() { 0x7fff } else { bits } as u16)
    }
}

impl Float for F8E5M2 {
    #[inline(always)]
    fn nearest(number: impl Number) -> F8E5M2 {
        let odd = number.odd_f32();
        let bits = odd.to_bits() >> 24 & 0x80 | short_magnitude(odd, 2, 15).min(0x7c);
        F8E5M2(if odd.is_nan() { 0x7f } else { bits } as u8)
    }
}

impl Float for F8E4M3FN {
    #[inline(always)]
    fn nearest(number: impl Number) -> F8E4M3FN {
        let odd = number.odd_f32();
        let magnitude = short_magnitude(odd, 3, 7);
        let bits = odd.to_bits() >> 24 & 0x80 | magnitude;
        F8E4M3FN(if magnitude >= 0x7f { 0x7f } else { bits } as u8)
    }
}
