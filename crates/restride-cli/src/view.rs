//! `--slice` and `--permute`, applied to a layout.

use std::iter::repeat_n;

use anyhow::{Context, Result, ensure};
use restride::Strided;

use crate::indexing::{List, Slice, Term, permutation, position};

/// Describes `array[slice].transpose(permute)`.
#[derive(clap::Args)]
pub struct ViewOptions {
    /// NumPy basic indexing, such as '1:-1,...,::2' or '0,None,::-1'
    #[arg(long, value_name = "SUBSCRIPT", allow_hyphen_values = true)]
    slice: Option<List<Term>>,
    /// The new order of the axes left by --slice, such as 2,0,1; -1 is the last
    #[arg(long, value_name = "AXES", allow_hyphen_values = true)]
    permute: Option<List<i64>>,
}

impl ViewOptions {
    pub fn apply(&self, mut layout: Strided) -> Result<Strided> {
        if let Some(List(terms)) = &self.slice {
            layout = subscript(layout, terms).context("--slice")?;
        }
        if let Some(List(axes)) = &self.permute {
            let axes = permutation(axes, layout.shape().len()).context("--permute")?;
            layout = layout.permute(&axes)?;
        }
        Ok(layout)
    }
}

/// The C-order layout that holds the elements of `view`.
pub fn packed(view: &Strided) -> Result<Strided> {
    Ok(Strided::dense(view.element_size(), view.shape())?)
}

fn subscript(mut layout: Strided, terms: &[Term]) -> Result<Strided> {
    let (mut shape, mut strides) = (Vec::new(), Vec::new());
    let mut axis = 0;
    for term in expand_ellipsis(terms, layout.shape().len())? {
        match term {
            Term::Slice(slice) => {
                let picked = slice.resolve(layout.shape()[axis])?;
                layout = layout.slice(axis, picked.start, picked.len, picked.step)?;
                shape.push(picked.len);
                strides.push(layout.strides()[axis]);
                axis += 1;
            }
            Term::Integer(index) => {
                let extent = layout.shape()[axis];
                let index = position(index, extent).with_context(|| {
                    format!("index {index} is out of bounds for axis {axis} of size {extent}")
                })?;
                layout = layout.slice(axis, index, 1, 1)?;
                axis += 1;
            }
            Term::NewAxis => {
                shape.push(1);
                strides.push(0);
            }
            Term::Ellipsis => {}
        }
    }
    Ok(Strided::new(
        layout.element_size(),
        &shape,
        &strides,
        layout.offset(),
    )?)
}

/// Adds a whole slice for each axis that `terms` leaves out: at the `...`, or else at the end.
fn expand_ellipsis(terms: &[Term], rank: usize) -> Result<Vec<Term>> {
    let count = |wanted: Term| terms.iter().filter(|&&term| term == wanted).count();
    ensure!(count(Term::Ellipsis) <= 1, "`...` can appear only once");
    let indexed = terms.len() - count(Term::Ellipsis) - count(Term::NewAxis);
    ensure!(
        indexed <= rank,
        "too many indices: {indexed} for an array of {rank} axes"
    );
    let ellipsis = terms.iter().position(|&term| term == Term::Ellipsis);
    let (before, after) = terms.split_at(ellipsis.unwrap_or(terms.len()));
    let whole = repeat_n(&Term::Slice(Slice::WHOLE), rank - indexed);
    Ok(before.iter().chain(whole).chain(after).copied().collect())
}
