//! Scenarios that make and use buffers, streams, mirrored arrays and programs.

use std::sync::Arc;

use restride::{
    Argument, Buffer, Grid, Memory, Mirrored, PinnedVec, Program, Stream, Strided, View, copy,
};

use super::trial::Trial;
use crate::census;

const SIDE: usize = 128;
const LEN: usize = SIDE * SIDE;

fn counting() -> Vec<u32> {
    (0..LEN as u32).collect()
}

/// Opens the device too.
pub fn buffers(trial: &mut Trial<'_>) {
    for memory in census::kinds(trial.device) {
        let zeros = trial.step(|| Buffer::<u32>::zeroed(memory, LEN));
        let filled = trial.step(|| Buffer::from_slice(memory, &counting()));
        assert!(trial.step(|| zeros.to_vec()) == [0; LEN]);
        assert!(filled.to_vec().unwrap() == counting());
    }
    // Large enough to be a mapping.
    trial.step(|| Buffer::<u8>::zeroed(Memory::Pageable, 4 << 20));
}

pub fn pinning(trial: &mut Trial<'_>) {
    let mut values = counting();
    let pinned = trial.step(|| PinnedVec::take(&mut values));
    assert!(pinned.into_vec() == counting());
}

/// Two streams hand a buffer over, within a scope.
pub fn streams(trial: &mut Trial<'_>) {
    let device = trial.device;
    let [first, second] = [(); 2].map(|()| trial.step(|| Stream::new(device)));
    let mut there = trial.step(|| first.zeroed::<u32>(LEN));
    let (mut back, kept) = (vec![0_u32; LEN], Arc::new(()));
    trial.step(|| {
        restride::scope(|scope| {
            let uploaded = first.upload(&mut there, counting())?;
            first.keep_alive(kept.clone())?;
            second
                .after(&uploaded)?
                .copy(scope.lend_mut(&mut back), &there)?;
            second.synchronize()
        })
    });
    assert!(back == counting());
    first.synchronize().unwrap();
    census::assert_none_left(|| {
        let left = Arc::strong_count(&kept) as i64 - 1;
        (left > 0)
            .then(|| ("attached values".to_owned(), left))
            .into_iter()
            .collect()
    });
}

/// Each access is repeated if it fails, and no value may be lost on the way.
pub fn mirrored(trial: &mut Trial<'_>, memory: Memory) {
    let (device, mut model) = (trial.device, counting());
    let stream = Stream::new(device).unwrap();
    let mut array = Mirrored::adopt(
        device,
        Buffer::from_slice(memory, &model).unwrap(),
        &[SIDE, SIDE],
    )
    .unwrap();
    trial.prefetches = matches!(memory, Memory::Managed(_));
    if !trial.prefetches {
        array.set_device_order(&[1, 0]).unwrap();
    }
    let sevens = Buffer::from(vec![7_u32; LEN]);
    let band = Strided::of::<u32>(&[8, SIDE]).unwrap();
    for rows in [8..16, 64..72] {
        trial.step(|| {
            let mut guard = array.overwrite_on_device(&stream, [rows.clone(), 0..SIDE])?;
            stream.copy(&mut guard, View::new(&sevens, &band)?)?.wait()
        });
        model[rows.start * SIDE..rows.end * SIDE].fill(7);
    }
    trial.step(|| {
        array.update_on_device(&stream, ..)?.with_mut_ptr(|_| ())?;
        array.wait()
    });
    trial.step(|| {
        copy(
            &mut array.update_on_host([0..8, 0..SIDE])?,
            View::new(&sevens, &band)?,
        )
    });
    model[..8 * SIDE].fill(7);
    trial.step(|| array.release_device());
    assert!(trial.step(|| array.read_on_host(..)?.to_vec()) == model);
}

pub fn program(trial: &mut Trial<'_>) {
    const SOURCE: &str = r#"extern "C" __global__ void fill(unsigned* values, unsigned value) {
        values[blockIdx.x * blockDim.x + threadIdx.x] = value;
    }"#;
    let device = trial.device;
    let program = trial.step(|| Program::builder("faults").source(SOURCE).build(device));
    let kernel = trial.step(|| program.kernel("fill"));
    let stream = Stream::new(device).unwrap();
    let mut values = Buffer::<u32>::zeroed(device.memory(), LEN).unwrap();
    let grid = Grid::linear(SIDE as u32, SIDE as u32);
    trial.step(|| {
        let arguments = [(&mut values).into(), Argument::value(3_u32)];
        // SAFETY: the grid has a thread for each element.
        unsafe { kernel.launch(&stream, grid, &arguments) }?.wait()
    });
    assert!(values.to_vec().unwrap() == [3; LEN]);
}
