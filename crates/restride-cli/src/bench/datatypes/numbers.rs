//! The cases that convert or accumulate while they copy.

use std::ops::Range;

use anyhow::Result;
use restride::{Reduction, Scalar, Selection, Strided, Transfer, View, ViewMut};

use super::job::{Arithmetic, Arrays, Build, Job, Run};

/// The side of an `f32` matrix of 256 MB.
pub const MATRIX_SIDE: usize = 8000;

fn converting(to: Strided, to_scalar: Scalar, from: Strided, from_scalar: Scalar) -> Build {
    let to = Selection::from(to).with_scalar(to_scalar);
    let from = Selection::from(from).with_scalar(from_scalar);
    Box::new(move |destinations, sources| {
        let written = ViewMut::new(&mut destinations[0], to.clone())?;
        Ok(Transfer::converting(
            written,
            View::new(&sources[0], from.clone())?,
        )?)
    })
}

/// Converts the same `window` of the matrix's rows and columns.
pub fn f32_to_bf16(window: Range<usize>) -> Result<Job> {
    let matrix = Strided::dense(4, &[MATRIX_SIDE; 2])?;
    let from = matrix.range(0, window.clone())?.range(1, window.clone())?;
    let to = Strided::dense(2, &[window.len(); 2])?;
    Ok(Job {
        source: Arrays::one(matrix.bytes()),
        destination: Arrays::one(to.bytes()),
        packed_bytes: to.bytes(),
        arithmetic: Arithmetic::F32ToBf16,
        build: converting(to, Scalar::BF16, from, Scalar::F32),
        is_rebuilt: false,
        runs: Box::new(move |visit| {
            for (position, row) in window.clone().enumerate() {
                visit(Run {
                    from: row * MATRIX_SIDE + window.start,
                    to: position * window.len(),
                    len: window.len(),
                });
            }
        }),
    })
}

pub fn u8_to_planar_f16() -> Result<Job> {
    const IMAGES: usize = 512;
    const PIXELS: usize = 224 * 224;
    let from = Strided::dense(1, &[IMAGES, 224, 224, 3])?.permute(&[0, 3, 1, 2])?;
    let to = Strided::dense(2, &[IMAGES, 3, 224, 224])?;
    Ok(Job {
        source: Arrays::one(from.bytes()),
        destination: Arrays::one(to.bytes()),
        packed_bytes: to.bytes(),
        arithmetic: Arithmetic::U8ToF16,
        build: converting(to, Scalar::F16, from, Scalar::U8),
        is_rebuilt: false,
        runs: Box::new(|visit| {
            for plane in 0..IMAGES * 3 {
                let (image, channel) = (plane / 3, plane % 3);
                for pixel in 0..PIXELS {
                    visit(Run {
                        from: (image * PIXELS + pixel) * 3 + channel,
                        to: plane * PIXELS + pixel,
                        len: 1,
                    });
                }
            }
        }),
    })
}

/// Adds a dense array to the interior of a cube.
pub fn sum_interior() -> Result<Job> {
    const SIDE: usize = 400;
    const INNER: usize = SIDE - 2;
    let cube = Strided::dense(4, &[SIDE; 3])?;
    let interior = (0..3).try_fold(cube.clone(), |view, axis| view.range(axis, 1..SIDE - 1))?;
    let addends = Strided::dense(4, &[INNER; 3])?;
    let packed_bytes = addends.bytes();
    let [to, from] = [interior, addends].map(|view| Selection::from(view).with_scalar(Scalar::F32));
    Ok(Job {
        source: Arrays::one(packed_bytes),
        destination: Arrays::one(cube.bytes()),
        packed_bytes,
        arithmetic: Arithmetic::SumF32,
        build: Box::new(move |destinations, sources| {
            let written = ViewMut::new(&mut destinations[0], to.clone())?;
            let copy = Transfer::new(written, View::new(&sources[0], from.clone())?)?;
            Ok(copy.accumulate(Reduction::Sum)?)
        }),
        is_rebuilt: false,
        runs: Box::new(|visit| {
            for row in 0..INNER * INNER {
                visit(Run {
                    from: row * INNER,
                    to: ((row / INNER + 1) * SIDE + row % INNER + 1) * SIDE + 1,
                    len: INNER,
                });
            }
        }),
    })
}
