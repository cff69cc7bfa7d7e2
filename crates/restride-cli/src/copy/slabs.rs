//! Sends a view through a bounded buffer, so that a file may be larger than the GPU's memory.

use anyhow::Result;
use restride::{Buffer, Memory, Strided, View, ViewMut};

use crate::view::packed;

/// Packs `view` of `input` into `output`, by way of at most `slab_bytes` (or one element, if
/// that is larger) of `memory`.
pub fn copy_through(
    memory: Memory,
    slab_bytes: usize,
    output: &mut [u8],
    input: &[u8],
    view: &Strided,
) -> Result<()> {
    // Never empty, so that a missing GPU is an error for an empty array too.
    let capacity = view.bytes().min(slab_bytes).max(view.element_size()).max(1);
    let mut staging = Buffer::<u8>::zeroed(memory, capacity)?;
    let mut written = 0;
    for_each_slab(view, capacity, &mut |slab| {
        let dense = packed(slab)?;
        restride::copy(
            ViewMut::new(&mut staging, dense.clone())?,
            View::new(input, slab.clone())?,
        )?;
        restride::copy(
            ViewMut::new(&mut output[written..], dense.clone())?,
            View::new(&staging, dense)?,
        )?;
        written += slab.bytes();
        Ok(())
    })
}

/// Visits boxes of `view` that follow one another in C order.
fn for_each_slab(
    view: &Strided,
    limit: usize,
    visit: &mut impl FnMut(&Strided) -> Result<()>,
) -> Result<()> {
    let outermost = view.shape().iter().position(|&extent| extent > 1);
    let Some(axis) = outermost.filter(|_| view.bytes() > limit) else {
        return visit(view);
    };
    let extent = view.shape()[axis];
    let rows = (limit / (view.bytes() / extent)).max(1);
    for start in (0..extent).step_by(rows) {
        let part = view
            .clone()
            .slice(axis, start, rows.min(extent - start), 1)?;
        for_each_slab(&part, limit, visit)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_slab_size_gives_the_same_bytes() -> Result<()> {
        let input: Vec<u8> = (0..120).collect();
        let view = Strided::dense(2, &[3, 4, 5])?.permute(&[2, 0, 1])?;
        let expected: Vec<u8> = (0..5)
            .flat_map(|column| (0..12).map(move |row| 2 * (row * 5 + column)))
            .flat_map(|first| [first, first + 1])
            .collect();
        for slab_bytes in 1..=121 {
            let mut output = [0xff; 120];
            copy_through(Memory::Pageable, slab_bytes, &mut output, &input, &view)?;
            assert_eq!(output[..], expected, "slabs of {slab_bytes} bytes");
        }
        Ok(())
    }
}
