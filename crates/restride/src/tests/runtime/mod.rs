//! Devices, programs, tuning and the disk cache.

mod caching;
mod process;
mod programs;
mod shipped_ptx;
mod tuned;

use crate::{Buffer, Memory, Strided, View, ViewMut, copy};

/// Transposes a matrix between two buffers in `memory`, and checks the result.
fn check_transpose(memory: Memory) {
    let src = Buffer::from_slice(memory, &Vec::from_iter(0..300 * 200_u32)).unwrap();
    let mut dst = Buffer::<u32>::zeroed(memory, src.len()).unwrap();
    let (to, from) = transpose();
    copy(
        ViewMut::new(&mut dst, to).unwrap(),
        View::new(&src, from).unwrap(),
    )
    .unwrap();
    let expected = (0..300 * 200).map(|at| at % 300 * 200 + at / 300);
    assert!(expected.eq(dst.to_vec().unwrap()));
}

/// The destination's layout and the source's.
fn transpose() -> (Strided, Strided) {
    let [to, from] = [[200, 300], [300, 200]].map(|shape| Strided::of::<u32>(&shape).unwrap());
    (to, from.permute(&[1, 0]).unwrap())
}
