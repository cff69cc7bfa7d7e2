//! Element types named on the command line and in workload files.

/// The number in a name counts bits: `u8` is one byte, where NumPy's `u8` is eight.
#[derive(Clone, Copy, Debug, clap::ValueEnum, serde::Deserialize)]
#[serde(try_from = "String")]
pub enum Element {
    Bool,
    #[value(alias = "uint8")]
    U8,
    #[value(alias = "int8")]
    I8,
    #[value(alias = "uint16")]
    U16,
    #[value(alias = "int16")]
    I16,
    #[value(alias = "float16")]
    F16,
    #[value(alias = "bfloat16")]
    Bf16,
    #[value(alias = "uint32")]
    U32,
    #[value(alias = "int32")]
    I32,
    #[value(alias = "float32")]
    F32,
    #[value(alias = "uint64")]
    U64,
    #[value(alias = "int64")]
    I64,
    #[value(alias = "float64")]
    F64,
    #[value(alias = "complex64")]
    C64,
    #[value(alias = "complex128")]
    C128,
}

impl TryFrom<String> for Element {
    type Error = String;

    fn try_from(name: String) -> Result<Element, String> {
        clap::ValueEnum::from_str(&name, false)
            .map_err(|_| format!("`{name}` is not a dtype such as u8, f32 or float32"))
    }
}

impl Element {
    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::Bf16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 | Self::C64 => 8,
            Self::C128 => 16,
        }
    }
}
