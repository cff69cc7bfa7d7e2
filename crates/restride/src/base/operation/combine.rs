//! Each reduction of two scalars.

use super::number::{BF16, F8E4M3FN, F8E5M2, F16, Float, Number};

/// A reduction, for one type that it fits. A complex number is its two parts.
pub(super) trait Combine<T> {
    fn combine(dst: T, src: T) -> T;
}

pub(super) struct Sum;
pub(super) struct Product;
pub(super) struct Min;
pub(super) struct Max;
pub(super) struct LogicalAnd;
pub(super) struct LogicalOr;
pub(super) struct LogicalXor;
pub(super) struct BitAnd;
pub(super) struct BitOr;
pub(super) struct BitXor;

macro_rules! rules {
    ([$($type:ty),+] $rules:tt) => {
        $(rules!($type, $rules);)+
    };
    ($type:ty, {$($reduction:ty => |$dst:pat_param, $src:pat_param| $result:expr;)*}) => {$(
        impl Combine<$type> for $reduction {
            #[inline(always)]
            fn combine($dst: $type, $src: $type) -> $type {
                $result
            }
        }
    )*};
}

// Signed integers have the same bits for these.
rules!([u8, u16, u32, u64] {
    Sum => |a, b| a.wrapping_add(b);
    Product => |a, b| a.wrapping_mul(b);
    LogicalAnd => |a, b| ((a != 0) & (b != 0)).into();
    LogicalOr => |a, b| (a | b != 0).into();
    LogicalXor => |a, b| ((a != 0) ^ (b != 0)).into();
    BitAnd => |a, b| a & b;
    BitOr => |a, b| a | b;
    BitXor => |a, b| a ^ b;
});

rules!([u8, u16, u32, u64, i8, i16, i32, i64] {
    Min => |a, b| a.min(b);
    Max => |a, b| a.max(b);
});

rules!([f32, f64] {
    Sum => |a, b| Float::nearest(a + b);
    Product => |a, b| Float::nearest(a * b);
    Min => |a, b| {
        let takes_a = a.is_nan() | (a < b) | ((a == b) & a.is_sign_negative());
        Float::nearest(if takes_a { a } else { b })
    };
    Max => |a, b| {
        let takes_a = a.is_nan() | (a > b) | ((a == b) & a.is_sign_positive());
        Float::nearest(if takes_a { a } else { b })
    };
});

rules!([[f32; 2], [f64; 2]] {
    Sum => |[a, b], [c, d]| [Float::nearest(a + c), Float::nearest(b + d)];
    Product => |[a, b], [c, d]| [Float::nearest(a * c - b * d), Float::nearest(a * d + b * c)];
});

/// An `f32` has more than twice their precision, so rounding to it first changes no result.
macro_rules! by_way_of_f32 {
    ($($type:ty),*) => {$(
        impl<R: Combine<f32>> Combine<$type> for R {
            #[inline(always)]
            fn combine(dst: $type, src: $type) -> $type {
                Float::nearest(R::combine(dst.nearest_f32(), src.nearest_f32()))
            }
        }
    )*};
}

by_way_of_f32!(F16, BF16, F8E4M3FN, F8E5M2);
