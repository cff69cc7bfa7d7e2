//! Host copies that a plan would only slow down: those for one thread, between contiguous bytes
//! and datatypes. They take no lock, and write nothing that threads share.
//!
//! [`SmallCopies`] does the same for front ends that have many strided arrays and no views of them,
//! and [`LoneCopy`] spares them the views of a copy that reaches a GPU.

mod lone;
mod routine;
mod runs;
mod small_copies;

use std::ops::Range;
use std::ptr::with_exposed_provenance_mut as pointer;

use restride_layout::Scalar;

pub use self::lone::LoneCopy;
pub use self::routine::HostArray;
pub use self::small_copies::SmallCopies;
use crate::base::float_mode::DefaultFloatMode;
use crate::base::operation::Operation;
use crate::base::team::thread_limit;
use crate::base::tuning;
use crate::describe::selection::Pattern;
use crate::describe::transfer::{Pair, check_agreement};
use crate::describe::view::Checked;
use crate::engine::cpu::{Place, TRAFFIC_PER_THREAD, copy_long};
use crate::engine::packed::{PackedSide, Table};
use crate::exec::profile;
use crate::sync::{Access, Tenure};
use crate::{Memory, Result};

/// From this size on planning is lost in the noise, and a plan may find a better loop order or
/// write past the cache.
const MOST_BYTES: usize = 4 << 20;

/// Copies `src` to `dst` and returns true, or else does nothing.
pub(crate) fn copy(dst: &Checked<'_>, src: &Checked<'_>) -> Result<bool> {
    if !(is_on_host(dst) && is_on_host(src)) {
        return Ok(false);
    }
    check_agreement([dst, src], [1, 1])?;
    let overlaps = || meet(&dst.addresses(), &src.addresses()) && dst.may_overlap(src);
    try_run([dst, src], Operation::Replace, None, overlaps)
}

/// Runs `pair` and returns true, or else does nothing.
pub(crate) fn run(pair: &Pair<'_>) -> Result<bool> {
    let (views, terms) = (pair.views.each_ref(), &pair.terms);
    if !views.into_iter().all(is_on_host) || pair.coefficients.is_some() {
        return Ok(false);
    }
    try_run(views, terms.operation, terms.scalar, || terms.overlaps)
}

#[inline(always)]
fn meet(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}

#[inline(always)]
fn is_on_host(view: &Checked<'_>) -> bool {
    view.extent.memory.is_none_or(Memory::is_on_host)
}

/// The views are on the host, and agree for the operation.
#[inline(always)]
fn try_run(
    [dst, src]: [&Checked<'_>; 2],
    operation: Operation,
    scalar: Option<Scalar>,
    overlaps: impl FnOnce() -> bool,
) -> Result<bool> {
    let bytes = dst.selection.bytes();
    if bytes >= MOST_BYTES || profile::is_watched() || !tuning::is_known() {
        return Ok(false);
    }
    let accumulates = matches!(operation, Operation::Accumulate(_));
    // Mixed types are read from the destination's table.
    let needs_table = accumulates && scalar.is_none();
    let (Some(to), Some(from)) = (
        stream(dst, accumulates, needs_table),
        stream(src, false, false),
    ) else {
        return Ok(false);
    };
    let is_shared = to.traffic(bytes) + from.traffic(bytes) >= 2 * TRAFFIC_PER_THREAD;
    if is_shared && thread_limit() > 1 {
        return Ok(false);
    }
    let is_move = to.is_dense() && from.is_dense() && operation == Operation::Replace;
    if !is_move && bytes > 0 && overlaps() {
        return Ok(false);
    }
    for (view, access) in [(dst, Access::Write), (src, Access::Read)] {
        if let Tenure::Kept(tracker) = &view.extent.tenure {
            tracker.wait(access)?;
        }
    }
    // SAFETY: the views were checked and borrow their memory, on which queued work has ended. Only
    // a move may overlap.
    unsafe {
        match operation {
            _ if bytes == 0 => {}
            _ if is_move => {
                let (dst, src) = (pointer(to.start), pointer::<u8>(from.start).cast_const());
                match to.start.abs_diff(from.start) < bytes {
                    true => std::ptr::copy(src, dst, bytes),
                    false => copy_long(Place { dst, src }, bytes),
                }
            }
            Operation::Replace => to.replace(&from, bytes),
            _ => {
                let _mode = DefaultFloatMode::enter();
                to.combine(&from, bytes, operation, scalar);
            }
        }
    }
    Ok(true)
}

/// Nothing for an array with gaps, which takes a plan.
#[inline(always)]
fn stream<'v>(
    view: &'v Checked<'_>,
    keep_scalars: bool,
    needs_table: bool,
) -> Option<PackedSide<'v>> {
    match (view.selection.contiguous_start(), &view.selection.pattern) {
        (Some(start), _) if !needs_table => Some(PackedSide::dense(
            view.extent.address.wrapping_add_signed(start),
        )),
        (_, Pattern::Typed(typed)) => {
            let table = Table::kept_with(&typed.layout, keep_scalars).ok()?;
            Some(PackedSide::tabled(table, view.origin(), typed.range.start))
        }
        (_, Pattern::Array(_)) => None,
    }
}
