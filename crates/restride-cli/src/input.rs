//! The input of `restride copy`, and the options that say what it is.

use std::path::Path;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use restride_formats::{Checkpoint, Contents, Dtype, StoredArray};
use wildmatch::WildMatch;

use crate::element::Element;
use crate::indexing::List;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Order {
    /// The last axis varies fastest
    #[value(name = "C", alias = "c")]
    C,
    /// The first axis varies fastest, as in Fortran
    #[value(name = "F", alias = "f")]
    Fortran,
}

impl From<Order> for restride::Order {
    fn from(order: Order) -> restride::Order {
        match order {
            Order::C => restride::Order::C,
            Order::Fortran => restride::Order::Fortran,
        }
    }
}

/// The program's short names count bits, and NumPy's codes count bytes. So a code such as `f8` needs
/// its byte order, which no name has.
pub fn parse_dtype(name: &str) -> Result<Dtype> {
    if let Ok(element) = <Element as ValueEnum>::from_str(name, false) {
        return Ok(element.scalar().into());
    }
    let dtype: Dtype = name.parse()?;
    let is_code = name.get(1..).is_some_and(|it| it.parse::<u8>().is_ok());
    anyhow::ensure!(
        !is_code || dtype.scalar().is_none(),
        "that could count bits or bytes; write {dtype} or '<{name}' for NumPy's type"
    );
    Ok(dtype)
}

/// Describes an input that has no header.
#[derive(clap::Args)]
#[command(next_help_heading = "Raw binary input")]
pub struct RawOptions {
    /// The type of its elements, such as uint16, bfloat16 or '>f4'
    #[arg(long, value_name = "DTYPE", value_parser = parse_dtype, requires = "raw_shape")]
    raw_dtype: Option<Dtype>,
    /// Its shape, such as 480,640,3
    #[arg(long, value_name = "SHAPE", requires = "raw_dtype")]
    raw_shape: Option<List<usize>>,
    /// The order of its elements [default: C]
    #[arg(long, value_name = "ORDER", value_enum, requires = "raw_dtype")]
    raw_order: Option<Order>,
    /// The byte at which it starts [default: 0]
    #[arg(long, value_name = "BYTES", requires = "raw_dtype")]
    raw_offset: Option<usize>,
}

impl RawOptions {
    pub fn is_given(&self) -> bool {
        self.raw_dtype.is_some()
    }

    pub fn offset(&self) -> usize {
        self.raw_offset.unwrap_or(0)
    }

    pub fn open(&self, path: &Path) -> Result<Contents> {
        let Some((dtype, List(shape))) = self.raw_dtype.clone().zip(self.raw_shape.as_ref()) else {
            return Ok(Contents::open(path)?);
        };
        let order = self.raw_order.unwrap_or(Order::C).into();
        let array = StoredArray::open_raw(path, dtype, shape, order, self.offset())?;
        Ok(Contents::Array(array))
    }
}

/// The tensors whose names match any of `patterns`, or all if there are none.
pub fn matching(
    checkpoint: &Checkpoint,
    patterns: &[String],
) -> Result<Vec<(String, StoredArray)>> {
    let patterns = Vec::from_iter(patterns.iter().map(|pattern| WildMatch::new(pattern)));
    for pattern in &patterns {
        ensure!(
            checkpoint.iter().any(|(name, _)| pattern.matches(name)),
            "--tensor: no tensor matches '{pattern}'; `restride info` lists them"
        );
    }
    let is_chosen = |name| patterns.is_empty() || patterns.iter().any(|it| it.matches(name));
    let chosen = checkpoint.iter().filter(|(name, _)| is_chosen(name));
    Ok(chosen.map(|(name, it)| (name.into(), it.clone())).collect())
}
