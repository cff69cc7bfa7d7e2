//! What a copy does to each scalar: replace it, accumulate into it, or convert it.
//!
//! The host and `engine/gpu/operations.cuh` give the same bits, by these rules:
//!
//! - A result is rounded once, to nearest even, and subnormals are kept. A complex product rounds
//!   each of its four products, then their difference and their sum.
//! - A NaN result has every bit set but the sign. Only a conversion of a type to itself, which is
//!   a plain copy or a swap of bytes, keeps a NaN's bits.
//! - An integer wraps into a narrower one. A float truncates to an integer and saturates at the ends
//!   of its range, and NaN gives 0. What is too large for `F8E4M3FN`, which has no infinity, gives NaN.
//! - Scaling rounds the product and then the sum to the [working type](Conversion::working), as two
//!   array operations would.
//! - A Boolean is 1 if its byte is anything but 0.
//! - [`Reduction`] has the rules for integers, minima and maxima.

mod arithmetic;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod cast;
mod combine;
mod dispatch;
#[cfg(target_arch = "x86_64")]
mod f16c;
mod number;
mod span;
#[cfg(test)]
pub(crate) mod tests;

use restride_layout::{Scalar, Side};

pub(crate) use self::arithmetic::{Arithmetic, Coefficients};
pub(crate) use self::dispatch::{accumulator, scatterer};
use crate::{Error, Result};

/// How a source scalar is folded into the destination's: `dst = dst OP src`.
///
/// Integers wrap. Floats round to nearest even and keep subnormals, and a NaN result has every bit
/// set but the sign, so the host and a GPU give the same bits.
///
/// ```
/// use restride::{Reduction, Transfer};
///
/// let mut peaks = [1.0_f32, 5.0];
/// Transfer::new(&mut peaks, &[3.0_f32, 2.0])?.accumulate(Reduction::Max)?.run()?;
/// assert_eq!(peaks, [3.0, 5.0]);
/// # Ok::<(), restride::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// For integers, floats and complex numbers.
    Sum,
    /// For integers, floats and complex numbers.
    Product,
    /// For integers and floats. It is NaN if either side is, and -0 is less than +0.
    Min,
    /// For integers and floats. It is NaN if either side is, and +0 is greater than -0.
    Max,
    /// For integers and Booleans: 1 if neither is 0, or else 0.
    LogicalAnd,
    /// For integers and Booleans: 0 if both are 0, or else 1.
    LogicalOr,
    /// For integers and Booleans: 1 if exactly one is 0, or else 0.
    LogicalXor,
    /// For integers and bytes.
    BitAnd,
    /// For integers and bytes.
    BitOr,
    /// For integers and bytes.
    BitXor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operation {
    Replace,
    Accumulate(Reduction),
    Convert(Conversion),
}

/// Makes each source scalar one of the destination's type, and stores or accumulates that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Conversion {
    pub to: Scalar,
    pub from: Scalar,
    /// Whether each [`Side`]'s bytes are in the other order than the machine's.
    pub swapped: [bool; 2],
    /// Whether the source is multiplied by a scale and has a bias added. Those two are the copy's
    /// *coefficients*, and arrays of two have the scale first.
    pub scales: bool,
    pub reduction: Option<Reduction>,
}

/// The scale and the bias that change no number. A bias of +0 would turn -0 into +0.
pub(crate) const NEUTRAL: [f64; 2] = [1.0, -0.0];

impl Conversion {
    /// One that only changes the type.
    pub fn new(to: Scalar, from: Scalar) -> Conversion {
        Conversion {
            to,
            from,
            swapped: [false; 2],
            scales: false,
            reduction: None,
        }
    }

    /// The type of the coefficients and of the arithmetic with them: `F32`, unless that cannot hold
    /// every number of a side.
    pub fn working(self) -> Scalar {
        use Scalar::*;
        let needs_more = |scalar| matches!(scalar, U32 | U64 | I32 | I64 | F64 | C128);
        if needs_more(self.to) || needs_more(self.from) {
            F64
        } else {
            F32
        }
    }

    /// The simplest operation that does the same.
    pub fn simplest(self) -> Operation {
        let keeps_values = self.to == self.from && !self.scales;
        match (self.reduction, self.swapped) {
            (None, [dst, src]) if keeps_values && dst == src => Operation::Replace,
            (Some(reduction), [false, false]) if keeps_values => Operation::Accumulate(reduction),
            _ => Operation::Convert(self),
        }
    }
}

impl Operation {
    pub fn reduction(self) -> Option<Reduction> {
        match self {
            Operation::Replace => None,
            Operation::Accumulate(reduction) => Some(reduction),
            Operation::Convert(conversion) => conversion.reduction,
        }
    }

    pub fn scales(self) -> bool {
        matches!(self, Operation::Convert(Conversion { scales: true, .. }))
    }

    /// The same in its most general form, for a destination of `scalar`s.
    pub fn as_conversion(self, scalar: Scalar) -> Conversion {
        match self {
            Operation::Convert(conversion) => conversion,
            _ => Conversion {
                reduction: self.reduction(),
                ..Conversion::new(scalar, scalar)
            },
        }
    }

    /// What is done on the way into a buffer, and on the way out of it. The half that touches
    /// `converter` converts. Only the second can accumulate.
    pub fn split(self, converter: Side) -> [Operation; 2] {
        let (Operation::Convert(whole), Side::Source) = (self, converter) else {
            return [Operation::Replace, self];
        };
        // A reduction reads the destination, so it must know that side's byte order.
        let swaps_late = whole.swapped[0] && whole.reduction.is_some();
        let first = Conversion {
            swapped: [whole.swapped[0] && !swaps_late, whole.swapped[1]],
            reduction: None,
            ..whole
        };
        let second = Conversion {
            swapped: [swaps_late, false],
            reduction: whole.reduction,
            ..Conversion::new(whole.to, whole.to)
        };
        [first.simplest(), second.simplest()]
    }
}

/// Applies an operation to `scalars` contiguous scalars on each side.
///
/// # Safety
/// Both spans are valid, at any alignment, and do not overlap.
pub(crate) type SpanFn = unsafe fn(dst: *mut u8, src: *const u8, scalars: usize);

/// Accumulates contiguous scalars, one after the other, into those at `addresses`, which may repeat.
///
/// # Safety
/// `src` has a scalar for each address. All are valid, at any alignment, and the sides do not overlap.
pub(crate) type ScatterFn = unsafe fn(addresses: &[usize], src: *const u8);

fn is_integer(scalar: Scalar) -> bool {
    use Scalar::*;
    matches!(scalar, U8 | U16 | U32 | U64 | I8 | I16 | I32 | I64)
}

fn is_float(scalar: Scalar) -> bool {
    use Scalar::*;
    matches!(scalar, F8E4M3FN | F8E5M2 | F16 | BF16 | F32 | F64)
}

pub(crate) fn is_complex(scalar: Scalar) -> bool {
    matches!(scalar, Scalar::C64 | Scalar::C128)
}

impl Reduction {
    /// Whether it applies to `scalar`, by MPI's rules.
    pub(crate) fn check(self, scalar: Scalar) -> Result<()> {
        use Reduction::*;
        let fits = is_integer(scalar)
            || match self {
                Sum | Product => is_float(scalar) || is_complex(scalar),
                Min | Max => is_float(scalar),
                LogicalAnd | LogicalOr | LogicalXor => scalar == Scalar::Bool,
                BitAnd | BitOr | BitXor => scalar == Scalar::Byte,
            };
        fits.then_some(()).ok_or(Error::BadReduction {
            reduction: self,
            scalar,
        })
    }
}

pub(crate) fn check_conversion(to: Scalar, from: Scalar) -> Result<()> {
    let fits = to != Scalar::Byte && from != Scalar::Byte && (is_complex(to) || !is_complex(from));
    fits.then_some(())
        .ok_or(Error::BadConversion { dst: to, src: from })
}

/// The number by which kernels know a scalar type. It is below 32, so a `u32` holds a set of them.
pub(crate) fn scalar_code(scalar: Scalar) -> u8 {
    scalar as u8
}

/// The inverse of [`scalar_code`]. Any other number stands for plain bytes.
pub(crate) fn scalar_from_code(code: u8) -> Scalar {
    *Scalar::ALL.get(usize::from(code)).unwrap_or(&Scalar::Byte)
}

/// The macros that tell a kernel its operation, which `operations.cuh` describes. `scalar` is the
/// destination's type, if it has just one.
pub(crate) fn macros(operation: Operation, scalar: Scalar) -> Vec<(&'static str, usize)> {
    let conversion = operation.as_conversion(scalar);
    let kind = match operation {
        Operation::Replace => 0,
        Operation::Accumulate(_) => 1,
        Operation::Convert(_) => 2,
    };
    vec![
        ("OPERATION", kind),
        ("REDUCES", conversion.reduction.is_some().into()),
        (
            "REDUCTION",
            conversion.reduction.map_or(0, |it| it as usize),
        ),
        ("TO", scalar_code(conversion.to).into()),
        ("FROM", scalar_code(conversion.from).into()),
        ("SWAPS_DST", conversion.swapped[0].into()),
        ("SWAPS_SRC", conversion.swapped[1].into()),
        ("SCALES", conversion.scales.into()),
        ("WORKING", scalar_code(conversion.working()).into()),
    ]
}
