//! The types of the numbers that a layout holds.

/// What some bytes mean. Plain copies ignore it; accumulating, converting and partial packs do not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "named as in Rust")]
pub enum Scalar {
    /// One byte that is 0 for false.
    Bool,
    U8,
    U16,
    U32,
    U64,
    I8,
    I16,
    I32,
    I64,
    F16,
    /// The upper half of an `f32`.
    BF16,
    F32,
    F64,
    /// Two `f32`: the real part, then the imaginary.
    C64,
    /// Two `f64`: the real part, then the imaginary.
    C128,
    /// A byte with no arithmetic meaning.
    Byte,
}

impl Scalar {
    /// Every scalar, in the order of declaration. A scalar's place here is its serialised code.
    pub(crate) const ALL: [Scalar; 16] = {
        use Scalar::*;
        [
            Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64, C64, C128, Byte,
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
            Scalar::U16 | Scalar::I16 | Scalar::F16 | Scalar::BF16 => 2,
            Scalar::U32 | Scalar::I32 | Scalar::F32 => 4,
            Scalar::U64 | Scalar::I64 | Scalar::F64 | Scalar::C64 => 8,
            Scalar::C128 => 16,
        }
    }
}
