//! The size of the element that a header's `descr` describes.

use anyhow::{Context, Result, bail};
use py_literal::Value;

use super::literal::as_size;

const TOO_LARGE: &str = "the dtype is too large";

pub fn element_size(descr: &Value) -> Result<usize> {
    match descr {
        Value::String(type_string) => scalar_size(type_string),
        // NumPy writes padding as unnamed fields, so a record is the sum of its fields.
        Value::List(fields) => fields.iter().try_fold(0_usize, |sum, field| {
            sum.checked_add(field_size(field)?).context(TOO_LARGE)
        }),
        Value::Tuple(parts) => match &parts[..] {
            [element, shape] => subarray_size(element, shape),
            _ => bail!("unknown dtype {descr}"),
        },
        _ => bail!("unknown dtype {descr}"),
    }
}

fn field_size(field: &Value) -> Result<usize> {
    match field.as_tuple().map(Vec::as_slice) {
        Some([_name, element]) => element_size(element),
        Some([_name, element, shape]) => subarray_size(element, shape),
        _ => bail!("unknown dtype field {field}"),
    }
}

fn subarray_size(element: &Value, shape: &Value) -> Result<usize> {
    let extents = shape
        .as_tuple()
        .map_or(std::slice::from_ref(shape), Vec::as_slice);
    extents
        .iter()
        .try_fold(element_size(element)?, |size, extent| {
            let extent = as_size(extent).with_context(|| format!("bad sub-array shape {shape}"))?;
            size.checked_mul(extent).context(TOO_LARGE)
        })
}

/// Reads a byte order, a kind and a count, as in `<f4`, `|S12` or `>M8[ns]`.
fn scalar_size(type_string: &str) -> Result<usize> {
    let unknown = || format!("unknown dtype '{type_string}'");
    let unordered = type_string.trim_start_matches(['<', '>', '|', '=']);
    let (kind, rest) = unordered.split_at_checked(1).with_context(unknown)?;
    let (count, bytes_per_count) = match kind {
        "b" | "i" | "u" | "f" | "c" | "S" | "V" => (rest, 1),
        "U" => (rest, 4),
        "m" | "M" => (rest.split_once('[').map_or(rest, |(count, _unit)| count), 1),
        "O" => bail!("it holds pickled Python objects; only fixed-size dtypes can be copied"),
        _ => bail!(unknown()),
    };
    let count: usize = count.parse().ok().with_context(unknown)?;
    count.checked_mul(bytes_per_count).context(TOO_LARGE)
}
