//! Runs a copy in the order in which PyTorch would, and on the threads that it would take.

use std::collections::BTreeMap;
use std::ptr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use restride::{
    Device, Error, Memory, Plan, Region, RegionMut, Scalar, Selection, Stream, Transfer, View,
    ViewMut,
};

use super::libtorch::Libtorch;
use super::statistics::{Reason, Route};
use super::tensor::Side;
use super::threads;

/// The driver takes a smaller upload from pageable memory into a buffer of its own, and so lets the
/// program run ahead of a busy stream. For a larger one it waits, as restride does.
const BUFFERED_UPLOAD: usize = 4 << 20;

impl From<Error> for Reason {
    fn from(error: Error) -> Reason {
        match error {
            Error::StreamIsCapturing => Reason::Capture,
            _ => Reason::Failed,
        }
    }
}

pub fn route([dst, src]: &[Side; 2]) -> Result<Route, Reason> {
    // PyTorch goes by the first byte too.
    let is_pinned = |side: &Side| {
        Memory::of(ptr::with_exposed_provenance(side.address), 1).map(|it| it != Memory::Pageable)
    };
    Ok(match (dst.gpu, src.gpu) {
        (None, None) => Route::WithinHost,
        (Some(_), None) if is_pinned(src)? => Route::PinnedUpload,
        (Some(_), None) => Route::Upload,
        (None, Some(_)) if is_pinned(dst)? => Route::PinnedDownload,
        (None, Some(_)) => Route::Download,
        (to, from) if to == from => Route::WithinGpu,
        _ => return Err(Reason::TwoGpus),
    })
}

/// Gives the time that the copy took this thread, not counting a wait for earlier work. After a
/// failure nothing of it is under way, and the source is as it was.
///
/// # Safety
/// The sides are those of live tensors, and share no byte.
pub unsafe fn run(
    sides: &[Side; 2],
    route: Route,
    conversion: Option<[Scalar; 2]>,
    non_blocking: bool,
) -> Result<Duration, Reason> {
    let [dst, src] = sides;
    let stream = dst.gpu.or(src.gpu).map(current_stream).transpose()?;
    if let Some(stream) = stream.filter(|_| route != Route::WithinGpu) {
        let sent = src.layout.bytes();
        let may_overtake = non_blocking && route == Route::Upload && sent < BUFFERED_UPLOAD;
        match is_clear(stream)? {
            true => {}
            false if may_overtake => return Err(Reason::Asynchronous),
            false => stream.synchronize()?,
        }
    }
    let started = Instant::now();
    // SAFETY: the caller's tensors outlive a blocking copy. PyTorch's allocator reuses a GPU's memory
    // only in the order of its stream, as any of its own kernels needs too.
    let mut transfer = unsafe { transfer(sides, route, conversion) }?;
    transfer.ask_for_huge_pages();
    Libtorch::get().recorded(route.name_in_profile(), || match (route, stream) {
        (Route::WithinGpu, Some(stream)) => {
            stream.enqueue(&Plan::for_one_run(&transfer)?, &mut transfer)
        }
        _ => threads::on_best(sides, route, || transfer.run()),
    })?;
    Ok(started.elapsed())
}

/// # Safety
/// The sides' memory outlives the result and its copy, which nothing else races with.
unsafe fn transfer(
    [dst, src]: &[Side; 2],
    route: Route,
    conversion: Option<[Scalar; 2]>,
) -> restride::Result<Transfer<'static>> {
    let (to, to_len) = (
        ptr::with_exposed_provenance_mut(dst.address),
        dst.addresses().len(),
    );
    let (from, from_len) = (
        ptr::with_exposed_provenance(src.address),
        src.addresses().len(),
    );
    // SAFETY: as the caller promises.
    let (to, from) = unsafe {
        match route {
            // The CPU reaches whatever a tensor on the host holds, so the driver need not be asked.
            Route::WithinHost => (
                RegionMut::from_raw_parts_in(Memory::Pageable, to, to_len),
                Region::from_raw_parts_in(Memory::Pageable, from, from_len),
            ),
            _ => (
                RegionMut::from_raw_parts(to, to_len)?,
                Region::from_raw_parts(from, from_len)?,
            ),
        }
    };
    let [written, read] = [dst, src].map(|side| Selection::from(&side.layout));
    match conversion {
        None => Transfer::new(ViewMut::new(to, written)?, View::new(from, read)?),
        Some([to_scalar, from_scalar]) => Transfer::converting(
            ViewMut::new(to, written.with_scalar(to_scalar))?,
            View::new(from, read.with_scalar(from_scalar))?,
        ),
    }
}

/// The library's stream for PyTorch's current one. The package's own are out of reach, since only
/// the holder of the interpreter lock may look them up.
fn current_stream(gpu: u32) -> Result<&'static Stream, Reason> {
    /// They are never dropped, which would use a handle that its owner may have destroyed.
    static STREAMS: Mutex<BTreeMap<(u32, usize), &'static Stream>> = Mutex::new(BTreeMap::new());
    let raw = Libtorch::get().current_stream(gpu).ok_or(Reason::Failed)?;
    if let Some(known) = STREAMS.lock().get(&(gpu, raw.addr())) {
        return Ok(known);
    }
    // SAFETY: the stream is only used by a thread whose current one it is, and so is live.
    let opened = Box::leak(Box::new(unsafe {
        Stream::from_raw(&Device::gpu(gpu)?, raw)
    }?));
    Ok(STREAMS.lock().entry((gpu, raw.addr())).or_insert(opened))
}

/// Whether work put on `stream` now would start at once.
fn is_clear(stream: &Stream) -> restride::Result<bool> {
    let is_default = stream.as_raw().is_some_and(|raw| raw.is_null());
    // The driver calls a blocking stream idle even while it must wait for the default one.
    Ok(stream.is_idle()? && (is_default || !stream.is_blocking()?))
}
