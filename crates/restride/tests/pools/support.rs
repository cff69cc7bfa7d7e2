//! Taking turns, and what several tests do.

use std::sync::{Mutex, MutexGuard, PoisonError};

use restride::{Buffer, Memory, Pool, Strided, View, ViewMut, copy};

pub const MIB: usize = 1 << 20;
pub const GPU: Memory = Memory::Device(0);
pub const OUT_OF_MEMORY: i32 = 2;

/// Until the guard drops, the caller has the pools to itself. They start empty and uncapped.
pub fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    Pool::set_scratch_allocator(None);
    let kinds = [Memory::Pageable, Memory::Pinned, GPU, Memory::Managed(0)];
    for pool in kinds.into_iter().flat_map(Pool::of) {
        pool.set_cap(None);
        pool.trim();
    }
    turn
}

pub fn pool(memory: Memory) -> Pool {
    Pool::of(memory).unwrap()
}

pub fn bytes(memory: Memory, len: usize) -> Buffer<u8> {
    Buffer::zeroed(memory, len).unwrap()
}

/// Checks an upload of 4 MiB that goes through pinned slots and device scratch.
pub fn staged_upload(dst: &mut Buffer<u32>) -> restride::Result<()> {
    let values: Vec<u32> = (0..1 << 20).collect();
    let dense = Strided::of::<u32>(&[1024, 1024])?;
    let transposed = dense.clone().permute(&[1, 0])?;
    copy(
        ViewMut::new(&mut *dst, dense)?,
        View::new(&values, transposed)?,
    )?;
    let expected = (0..1 << 20).map(|at| at % 1024 * 1024 + at / 1024);
    assert!(dst.to_vec()?.into_iter().eq(expected));
    Ok(())
}
