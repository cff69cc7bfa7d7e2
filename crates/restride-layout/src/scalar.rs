//! The types of the numbers that a layout holds.

/// What some bytes mean. Plain copies ignore it; accumulating, converting and partial packs do not.
///
/// Numbers are in the machine's byte order. A discriminant is also the scalar's code in a
/// serialised layout, and never changes.
///
/// ```
/// # use restride_layout::Scalar;
/// assert_eq!((Scalar::C128.size(), Scalar::C128.alignment()), (16, 8));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scalar {
    /// One byte that is 0 for false.
    Bool = 0,
    /// `u8`.
    U8 = 1,
    /// `u16`.
    U16 = 2,
    /// `u32`.
    U32 = 3,
    /// `u64`.
    U64 = 4,
    /// `i8`.
    I8 = 5,
    /// `i16`.
    I16 = 6,
    /// `i32`.
    I32 = 7,
    /// `i64`.
    I64 = 8,
    /// An IEEE 754 float of 16 bits.
    F16 = 9,
    /// The upper half of an `f32`.
    BF16 = 10,
    /// `f32`.
    F32 = 11,
    /// `f64`.
    F64 = 12,
    /// Two `f32`: the real part, then the imaginary.
    C64 = 13,
    /// Two `f64`: the real part, then the imaginary.
    C128 = 14,
    /// A byte with no arithmetic meaning.
    Byte = 15,
    /// A float of 8 bits, 3 of them fraction, that reaches 448 and has no infinity: `float8_e4m3fn`.
    F8E4M3FN = 16,
    /// The upper half of an [`F16`](Scalar::F16): `float8_e5m2`.
    F8E5M2 = 17,
}

impl Scalar {
    /// Every scalar, at the place of its discriminant.
    #[doc(hidden)]
    pub const ALL: [Scalar; 18] = {
        use Scalar::*;
        [
            Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64, C64, C128, Byte,
            F8E4M3FN, F8E5M2,
        ]
    };

    /// The alignment that a C struct gives it. A complex number is aligned like its parts.
    pub const fn alignment(self) -> usize {
        match self {
            Scalar::C64 | Scalar::C128 => self.size() / 2,
            _ => self.size(),
        }
    }

    /// Its size in bytes.
    pub const fn size(self) -> usize {
        match self {
            Scalar::Bool | Scalar::U8 | Scalar::I8 | Scalar::Byte => 1,
            Scalar::F8E4M3FN | Scalar::F8E5M2 => 1,
            Scalar::U16 | Scalar::I16 | Scalar::F16 | Scalar::BF16 => 2,
            Scalar::U32 | Scalar::I32 | Scalar::F32 => 4,
            Scalar::U64 | Scalar::I64 | Scalar::F64 | Scalar::C64 => 8,
            Scalar::C128 => 16,
        }
    }
}
