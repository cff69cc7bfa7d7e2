//! The types of elements, as each format spells them.

use std::fmt;
use std::str::FromStr;

use anyhow::Context;
use py_literal::Value;
use restride::{Error, Scalar, Selection, Strided};
use safetensors::Dtype as Tag;

use crate::npy::{descr, literal};

/// The type of a stored array's elements.
///
/// It parses from and prints as NumPy's or PyTorch's name, such as `float32`, `bfloat16` or
/// `float8_e4m3fn`. What only `.npy` files can hold goes by its `descr`, such as `>f4`, `<U8` or
/// `[('x', '<f4'), ('id', '<i8')]`. Numbers of less than a byte come in packs: `float4_e2m1fn_x2`,
/// `float6_e2m3fn_x4` and `float6_e3m2fn_x4`.
///
/// ```
/// let dtype: restride_formats::Dtype = "<f2".parse()?;
/// assert_eq!((dtype.to_string().as_str(), dtype.size()), ("float16", 2));
/// # Ok::<(), restride::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Dtype {
    size: usize,
    /// None for records, strings and the like.
    number: Option<&'static Number>,
    is_swapped: bool,
    /// As a `.npy` header gave it, so that it can be written unchanged.
    descr: Option<Value>,
    /// The shape in a checkpoint of packed numbers whose rows are not whole packs.
    pub(crate) unpacked_shape: Option<Vec<usize>>,
}

/// Its name, its size, NumPy's codes, the library's scalar, and its name in a checkpoint.
#[derive(Debug)]
struct Number(
    &'static str,
    usize,
    &'static [&'static str],
    Option<Scalar>,
    Option<Tag>,
);

#[rustfmt::skip]
static NUMBERS: [Number; 23] = {
    use Scalar::*;
    [
        Number("bool", 1, &["b1", "?"], Some(Bool), Some(Tag::BOOL)),
        Number("uint8", 1, &["u1", "B"], Some(U8), Some(Tag::U8)),
        Number("uint16", 2, &["u2", "H"], Some(U16), Some(Tag::U16)),
        Number("uint32", 4, &["u4", "I"], Some(U32), Some(Tag::U32)),
        Number("uint64", 8, &["u8", "Q"], Some(U64), Some(Tag::U64)),
        Number("int8", 1, &["i1", "b"], Some(I8), Some(Tag::I8)),
        Number("int16", 2, &["i2", "h"], Some(I16), Some(Tag::I16)),
        Number("int32", 4, &["i4", "i"], Some(I32), Some(Tag::I32)),
        Number("int64", 8, &["i8", "q"], Some(I64), Some(Tag::I64)),
        Number("float16", 2, &["f2", "e"], Some(F16), Some(Tag::F16)),
        Number("bfloat16", 2, &[], Some(BF16), Some(Tag::BF16)),
        Number("float32", 4, &["f4", "f"], Some(F32), Some(Tag::F32)),
        Number("float64", 8, &["f8", "d"], Some(F64), Some(Tag::F64)),
        Number("complex64", 8, &["c8", "F"], Some(C64), Some(Tag::C64)),
        Number("complex128", 16, &["c16", "D"], Some(C128), None),
        Number("float8_e4m3fn", 1, &[], Some(F8E4M3FN), Some(Tag::F8_E4M3)),
        Number("float8_e4m3fnuz", 1, &[], None, Some(Tag::F8_E4M3FNUZ)),
        Number("float8_e5m2", 1, &[], Some(F8E5M2), Some(Tag::F8_E5M2)),
        Number("float8_e5m2fnuz", 1, &[], None, Some(Tag::F8_E5M2FNUZ)),
        Number("float8_e8m0fnu", 1, &[], None, Some(Tag::F8_E8M0)),
        Number("float4_e2m1fn_x2", 1, &[], None, Some(Tag::F4)),
        Number("float6_e2m3fn_x4", 3, &[], None, Some(Tag::F6_E2M3)),
        Number("float6_e3m2fn_x4", 3, &[], None, Some(Tag::F6_E3M2)),
    ]
};

impl Dtype {
    /// The bytes in one element.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The number that it is, if copies can convert it. It may be in the other byte order.
    pub fn scalar(&self) -> Option<Scalar> {
        self.number?.3
    }

    /// The same type of number in this machine's byte order.
    #[must_use]
    pub fn to_native(&self) -> Dtype {
        let swapped = self.number.filter(|_| self.is_swapped);
        swapped.map_or_else(|| self.clone(), Dtype::of)
    }

    /// A layout of such elements, with all that a copy needs to convert them.
    pub fn describe(&self, layout: Strided) -> Selection<'static> {
        match (self.scalar(), Selection::from(layout)) {
            (None, bytes) => bytes,
            (Some(scalar), numbers) if self.is_swapped => {
                numbers.with_scalar(scalar).byte_swapped()
            }
            (Some(scalar), numbers) => numbers.with_scalar(scalar),
        }
    }

    fn of(number: &'static Number) -> Dtype {
        Dtype {
            size: number.1,
            number: Some(number),
            is_swapped: false,
            descr: None,
            unpacked_shape: None,
        }
    }

    pub(crate) fn of_tag(tag: Tag) -> Option<Dtype> {
        NUMBERS.iter().find(|it| it.4 == Some(tag)).map(Dtype::of)
    }

    pub(crate) fn tag(&self) -> Option<Tag> {
        self.number.filter(|_| !self.is_swapped)?.4
    }

    /// How many numbers of a checkpoint make one element.
    pub(crate) fn lanes(&self) -> usize {
        self.tag().map_or(1, |tag| self.size * 8 / tag.bitsize())
    }

    pub(crate) fn of_descr(descr: Value) -> anyhow::Result<Dtype> {
        let size = descr::element_size(&descr)?;
        let text = descr.as_string().map_or("", String::as_str);
        let code = text.strip_prefix(['<', '>', '|', '=']).unwrap_or(text);
        let number = (NUMBERS.iter()).find(|it| it.0 == code || it.2.contains(&code));
        Ok(Dtype {
            size,
            number,
            is_swapped: number.is_some() && size > 1 && text.starts_with('>'),
            descr: Some(descr),
            unpacked_shape: None,
        })
    }

    /// NumPy reads the name of a type that it lacks, if ml_dtypes has been imported.
    pub(crate) fn descr(&self) -> anyhow::Result<Value> {
        let spelt = |&Number(name, size, codes, ..): &Number| match codes.first() {
            Some(code) => format!("{}{code}", if size == 1 { '|' } else { '<' }),
            None => name.to_owned(),
        };
        let own = self.number.filter(|_| self.lanes() == 1);
        (self.descr.clone().or(own.map(spelt).map(Value::String)))
            .with_context(|| format!("a .npy file cannot hold {self}"))
    }
}

impl From<Scalar> for Dtype {
    /// [`Scalar::Byte`] gives `uint8`.
    fn from(scalar: Scalar) -> Dtype {
        let number = NUMBERS.iter().find(|it| it.3 == Some(scalar));
        Dtype::of(number.unwrap_or(&NUMBERS[1]))
    }
}

impl FromStr for Dtype {
    type Err = Error;

    fn from_str(text: &str) -> Result<Dtype, Error> {
        if let Some(number) = NUMBERS.iter().find(|it| it.0 == text) {
            return Ok(Dtype::of(number));
        }
        let descr = match text.starts_with(['[', '(']) {
            true => literal::parse(text),
            false => Ok(Value::String(text.to_owned())),
        };
        (descr.and_then(Dtype::of_descr)).map_err(|error| Error::bad_dtype(format!("{error:#}")))
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.number.filter(|_| !self.is_swapped), &self.descr) {
            (Some(number), _) => f.pad(number.0),
            (None, Some(Value::String(text))) => f.pad(text),
            (None, descr) => {
                let text = descr.as_ref().and_then(|it| literal::format(it).ok());
                f.pad(&text.unwrap_or_default())
            }
        }
    }
}

/// Types are equal however their files spell them.
impl PartialEq for Dtype {
    fn eq(&self, other: &Dtype) -> bool {
        match self.number.zip(other.number) {
            Some((a, b)) => (a.0, self.is_swapped) == (b.0, other.is_swapped),
            None => self.descr.is_some() && self.descr == other.descr,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_number_of_the_library_has_its_own_dtype() {
        for &scalar in Scalar::ALL.iter().filter(|&&it| it != Scalar::Byte) {
            assert_eq!(Dtype::from(scalar).scalar(), Some(scalar));
        }
    }
}
