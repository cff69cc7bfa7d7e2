//! The type of an array's elements, whichever framework named it.

use std::sync::{Arc, LazyLock};

use dlpark::ffi::{DLDataType, DLDataTypeCode as Code};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyString;
use restride::{Layout, LayoutError, Scalar};

/// More than a field of a record takes in any one form: in a dtype, a layout or a list of parts.
pub const BYTES_PER_FIELD: usize = 1024;

#[derive(Default)]
pub struct Element {
    /// NumPy's, in native byte order. A record's has its fields' names and types, but no offsets.
    pub name: String,
    pub size: usize,
    /// None unless it is a number that the library can compute with, as it stands.
    pub scalar: Option<Scalar>,
    pub dlpack: Option<DLDataType>,
    /// The length of each part whose bytes are in foreign order.
    pub swapped: Option<usize>,
    /// A record's named fields. Those of a nested record stand in its place, unless it has a shape.
    pub fields: Option<Vec<Field>>,
    /// The NumPy dtype, unless the name says it all.
    pub dtype: Option<Py<PyAny>>,
}

pub struct Field {
    pub offset: usize,
    /// Empty unless it is a subarray.
    pub shape: Vec<usize>,
    pub element: Arc<Element>,
}

impl Field {
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }
}

/// The types that DLPack has.
static NAMED: LazyLock<Vec<Arc<Element>>> = LazyLock::new(|| {
    use Scalar::*;
    let table = [
        ("float32", Code::FLOAT, 32, 1, Some(F32)),
        ("float64", Code::FLOAT, 64, 1, Some(F64)),
        ("float16", Code::FLOAT, 16, 1, Some(F16)),
        ("bfloat16", Code::BFLOAT, 16, 1, Some(BF16)),
        ("uint8", Code::UINT, 8, 1, Some(U8)),
        ("uint16", Code::UINT, 16, 1, Some(U16)),
        ("uint32", Code::UINT, 32, 1, Some(U32)),
        ("uint64", Code::UINT, 64, 1, Some(U64)),
        ("int8", Code::INT, 8, 1, Some(I8)),
        ("int16", Code::INT, 16, 1, Some(I16)),
        ("int32", Code::INT, 32, 1, Some(I32)),
        ("int64", Code::INT, 64, 1, Some(I64)),
        ("bool", Code::BOOL, 8, 1, Some(Bool)),
        ("complex32", Code::COMPLEX, 32, 1, None),
        ("complex64", Code::COMPLEX, 64, 1, Some(C64)),
        ("complex128", Code::COMPLEX, 128, 1, Some(C128)),
        ("float8_e3m4", Code::FLOAT8_E3M4, 8, 1, None),
        ("float8_e4m3", Code::FLOAT8_E4M3, 8, 1, None),
        ("float8_e4m3b11fnuz", Code::FLOAT8_E4M3B11FNUZ, 8, 1, None),
        ("float8_e4m3fn", Code::FLOAT8_E4M3FN, 8, 1, Some(F8E4M3FN)),
        ("float8_e4m3fnuz", Code::FLOAT8_E4M3FNUZ, 8, 1, None),
        ("float8_e5m2", Code::FLOAT8_E5M2, 8, 1, Some(F8E5M2)),
        ("float8_e5m2fnuz", Code::FLOAT8_E5M2FNUZ, 8, 1, None),
        ("float8_e8m0fnu", Code::FLOAT8_E8M0FNU, 8, 1, None),
        ("float4_e2m1fn_x2", Code::FLOAT4_E2M1FN, 4, 2, None),
        ("float6_e2m3fn_x4", Code::FLOAT6_E2M3FN, 6, 4, None),
        ("float6_e3m2fn_x4", Code::FLOAT6_E3M2FN, 6, 4, None),
    ];
    let element = |(name, code, bits, lanes, scalar): (&str, _, u8, u16, _)| Element {
        name: name.to_owned(),
        size: usize::from(bits) * usize::from(lanes) / 8,
        scalar,
        dlpack: Some(DLDataType { code, bits, lanes }),
        ..Element::default()
    };
    table.map(element).map(Arc::new).into()
});

impl Element {
    pub fn named(name: &str) -> Option<Arc<Element>> {
        NAMED.iter().find(|known| known.name == name).cloned()
    }

    /// All that [`Element::named`] finds.
    pub fn all_named() -> &'static [Arc<Element>] {
        &NAMED
    }

    /// NumPy's name for it.
    pub fn name_of(scalar: Scalar) -> &'static str {
        let known = NAMED.iter().find(|known| known.scalar == Some(scalar));
        known.map_or("plain bytes", |known| &known.name)
    }

    pub fn of_dlpack(dtype: DLDataType) -> PyResult<Arc<Element>> {
        let known = NAMED.iter().find(|known| known.dlpack == Some(dtype));
        known.cloned().ok_or_else(|| {
            let DLDataType { code, bits, lanes } = dtype;
            PyTypeError::new_err(format!(
                "cannot copy DLPack's type {} of {bits} bits in {lanes} lanes",
                code.0
            ))
        })
    }

    pub fn dtype_or_name<'py>(&self, py: Python<'py>) -> Bound<'py, PyAny> {
        match &self.dtype {
            Some(dtype) => dtype.bind(py).clone(),
            None => PyString::new(py, &self.name).into_any(),
        }
    }

    /// The type of number that it is, in either byte order.
    pub fn number(&self) -> Option<Scalar> {
        let in_other_order = || self.swapped.and(Element::named(&self.name)?.scalar);
        self.scalar.or_else(in_other_order)
    }

    /// Whether its named fields lie side by side and fill it, so that a copy may move all its bytes.
    #[inline(always)]
    pub fn has_no_gaps(&self) -> bool {
        (self.fields.as_ref()).is_none_or(|fields| self.is_filled_by(fields))
    }

    fn is_filled_by(&self, fields: &[Field]) -> bool {
        let extend = |end: usize, field: &Field| {
            (field.offset == end && field.element.has_no_gaps())
                .then(|| end + field.count() * field.element.size)
        };
        fields.iter().try_fold(0, extend) == Some(self.size)
    }

    pub fn is_same_type(&self, other: &Element) -> bool {
        self.name == other.name && self.swapped == other.swapped
    }

    /// The name, with a byte order that is not the machine's.
    pub fn label(&self) -> String {
        let order = self.swapped.map_or("", |_| "big-endian ");
        format!("{order}{}", self.name)
    }

    /// One of it as a datatype: a record's named fields, in their order.
    pub fn layout(&self) -> Result<Layout, LayoutError> {
        let Some(fields) = &self.fields else {
            let bytes = || Layout::contiguous(self.size, &Scalar::Byte.into());
            return self.scalar.map_or_else(bytes, |scalar| Ok(scalar.into()));
        };
        restride::check_room(fields.len(), BYTES_PER_FIELD)?;
        let counts: Vec<_> = fields.iter().map(Field::count).collect();
        let offsets: Vec<_> = fields.iter().map(|field| field.offset as isize).collect();
        let members = fields.iter().map(|field| field.element.layout());
        let members = members.collect::<Result<Vec<_>, _>>()?;
        let record = Layout::structure(&counts, &offsets, &members)?;
        Layout::resized(&record, 0, self.size as isize)
    }
}
