//! Which copies are faster in restride than in PyTorch, by route and kind of layout.
//!
//! The sizes come from sweeps like `benchmarks/torch_sweep.py --min-bytes 0`. Each lies where nearly
//! the slowest case of its kind has caught up with PyTorch, so a typical one gains well before it.

use std::sync::OnceLock;

use restride::Scalar::{BF16, F16, F32};
use smallvec::SmallVec;

use super::libtorch::Libtorch;
use super::statistics::Route;
use super::tensor::{Side, Tensor};

const KI: usize = 1 << 10;
const MI: usize = 1 << 20;

/// No kind of copy gains below this many bytes.
pub const SMALLEST: usize = 256 * KI;
/// PyTorch's loops on the host are slow for rows of fewer elements.
const LONG_ROW: usize = 8;

/// How the two sides of a copy lie to each other, along the destination's fastest axis.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Both are one run of bytes, in the same order.
    Dense,
    /// They share runs of this many elements.
    Rows(usize),
    /// The destination has runs of this many elements, and the source has its own along another axis.
    Transposed(usize),
    /// The destination has runs, and the source takes steps.
    Gathered,
    /// The destination takes steps.
    Scattered,
    /// The source repeats an element.
    Repeated,
}

impl Kind {
    pub fn of([dst, src]: &[Side; 2]) -> Kind {
        let [to, from] = [dst, src].map(|side| {
            let strides = side.layout.strides().iter();
            strides.map(|&stride| stride as usize / side.dtype.size)
        });
        let axes = to.zip(from).zip(dst.layout.shape().iter().copied());
        let mut axes: SmallVec<[_; 8]> = axes.filter(|&(_, len)| len > 1).collect();
        axes.sort_unstable();
        let mut run = 1;
        for &(steps, len) in &axes {
            run *= if steps == (run, run) { len } else { 1 };
        }
        match axes.first() {
            _ if run == dst.elements() => Kind::Dense,
            _ if run > 1 => Kind::Rows(run),
            Some(((_, 0), _)) => Kind::Repeated,
            Some(&((1, _), len)) if axes.iter().any(|&((_, from), _)| from == 1) => {
                Kind::Transposed(len)
            }
            Some(((1, _), _)) => Kind::Gathered,
            _ => Kind::Scattered,
        }
    }
}

/// Whether it turns a whole matrix into a dense one, for which PyTorch has one thread on the host.
pub fn transposes_matrix([dst, src]: &[Side; 2]) -> bool {
    dst.dtype == src.dtype
        && dst.layout.is_contiguous()
        && (src.layout.permute(&[1, 0])).is_ok_and(|turned| turned.is_contiguous())
}

/// Whether a glance shows a small copy that [`least_on_host`] would refuse. PyTorch is so quick at
/// those that a full look would add a tenth to its time.
pub fn is_plainly_no_faster(dst: &Tensor, src: &Tensor) -> bool {
    let is_half = |side: &Tensor| side.dtype().is_some_and(|it| it.scalar == Some(F16));
    dst.bytes() < 2 * MI
        && dst.has_host_rows(LONG_ROW)
        && src.has_host_rows(LONG_ROW)
        && (!is_half(dst) || is_half(src))
}

pub fn is_faster(sides: &[Side; 2], route: Route, kind: Kind) -> bool {
    let [dst, src] = sides;
    let is_cast = dst.dtype != src.dtype;
    // PyTorch's CPU converts, and reorders all but the host's side of a dense copy.
    let costs_host_pass =
        |host: &Side| is_cast || (kind != Kind::Dense && !host.layout.is_contiguous());
    let least = match route {
        Route::WithinHost => least_on_host(sides, kind),
        Route::WithinGpu => least_on_gpu(sides, kind),
        Route::Upload | Route::Download => Some(MI),
        Route::PinnedUpload => costs_host_pass(src).then_some(512 * KI),
        Route::PinnedDownload => costs_host_pass(dst).then_some(512 * KI),
    };
    let needs_kernel = route != Route::WithinHost && (is_cast || kind != Kind::Dense);
    least.is_some_and(|least| dst.layout.bytes() >= least) && (!needs_kernel || has_compiler())
}

/// PyTorch's plain loops are hard to beat while the data fits in the caches, unless they are short.
fn least_on_host(sides @ [dst, src]: &[Side; 2], kind: Kind) -> Option<usize> {
    let is_cast = dst.dtype != src.dtype;
    let is_broadcast = || src.layout.span().len() / src.dtype.size < src.elements();
    let least = match kind {
        Kind::Transposed(_) if transposes_matrix(sides) => return Some(SMALLEST),
        Kind::Transposed(..=4) | Kind::Rows(..LONG_ROW) if !is_cast => Some(512 * KI),
        Kind::Transposed(_) if dst.dtype.size == 1 => Some(2 * MI),
        Kind::Transposed(_) => Some(16 * MI),
        // PyTorch converts to this one number at a time.
        Kind::Dense | Kind::Rows(_) if is_cast && dst.dtype.scalar == Some(F16) => Some(512 * KI),
        Kind::Repeated => None,
        _ if is_cast || is_broadcast() => None,
        // From here on restride writes past the caches.
        _ => Some(32 * MI),
    };
    // These sizes hold with as many threads on both sides.
    let has_threads = || restride::host_info().threads >= Libtorch::get().threads();
    least.filter(|&least| dst.layout.bytes() >= least && has_threads())
}

/// PyTorch's strided kernel takes its time for each element, so the smallest ones gain most.
fn least_on_gpu([dst, src]: &[Side; 2], kind: Kind) -> Option<usize> {
    let (size, is_cast) = (dst.dtype.size, dst.dtype != src.dtype);
    let elements = match kind {
        _ if size.max(src.dtype.size) >= 8 => return None,
        // PyTorch has kernels of their own for dense casts between floats.
        Kind::Dense if is_cast && !matches!(src.dtype.scalar, Some(F16 | BF16 | F32)) => 8 * MI,
        Kind::Rows(_) if size == 1 => 4 * MI,
        Kind::Rows(_) => 12 * MI,
        Kind::Transposed(..8) if is_cast => return None,
        Kind::Transposed(_) if size == 2 => 6 * MI,
        Kind::Transposed(_) => 4 * MI,
        Kind::Gathered if size <= 2 && !is_cast => 12 * MI,
        _ => return None,
    };
    Some(elements * size)
}

/// Without one, restride's kernels are slower than PyTorch's.
fn has_compiler() -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    *ANSWER.get_or_init(|| restride::compiler_version().is_ok())
}
