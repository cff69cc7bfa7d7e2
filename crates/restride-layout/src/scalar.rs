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
