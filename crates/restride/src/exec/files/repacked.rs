//! Copies with a file whose sides agree only in their packed stream, as when one is a datatype.
//!
//! The stream goes through a buffer, a stretch at a time. Each side then has that buffer as its other
//! side, in whatever shape suits it.

use std::ops::Range;

use super::{carry, extent_at, run_apart};
use crate::base::operation::Operation;
use crate::describe::Extent;
use crate::describe::selection::{Pattern, Typed};
use crate::describe::transfer::Pair;
use crate::describe::view::Checked;
use crate::device::memory::Allocation;
use crate::engine::Machine;
use crate::plan::files::{Walk, merged, portions_of_datatype};
use crate::{Memory, Result, Side, Strided};

/// A stretch fills this many slots, so that several threads can share it.
const SLOTS_PER_STRETCH: usize = 8;

/// # Safety
/// As for [`run_apart`], and the pair's lists are on the host.
pub(super) unsafe fn run(pair: &Pair<'static>, machine: Machine, slot_bytes: usize) -> Result<()> {
    let (unit, bytes) = (
        pair.terms.unit(Side::Source),
        pair.views[1].selection.bytes(),
    );
    let len = bytes.min(SLOTS_PER_STRETCH * slot_bytes);
    let buffer = Allocation::scratch(Memory::Pageable, len)?;
    let buffer_extent = extent_at(Memory::Pageable, buffer.address(), len);
    let mut start = 0;
    while start < bytes / unit {
        let mut end = (start + len / unit).min(bytes / unit);
        // Of numbers of several types, a unit is a byte, and a stretch must not end inside one.
        if let (Pattern::Typed(dst), Operation::Accumulate(_), None) = (
            &pair.views[0].selection.pattern,
            pair.terms.operation,
            pair.terms.scalar,
        ) {
            end = dst.scalar_floor(dst.range.start + end) - dst.range.start;
        }
        for side in [Side::Source, Side::Destination] {
            for half in halves(pair, side, start..end, &buffer_extent)? {
                let selection = &half.views[side as usize].selection;
                // SAFETY: as the caller promises, and the buffer is this call's.
                unsafe {
                    match &selection.pattern {
                        Pattern::Typed(typed) if half.has_file() => {
                            let portions = portions_of_datatype(&half, side, typed, slot_bytes)?;
                            carry(
                                merged(portions, slot_bytes),
                                1,
                                machine,
                                slot_bytes,
                                Vec::new(),
                            )
                        }
                        _ => run_apart(vec![half]),
                    }
                }?;
            }
        }
        start = end;
    }
    Ok(())
}

/// The copies between the `units` of one side's stream and the buffer, which holds them as the source
/// does. The destination's copies have the operation.
fn halves(
    pair: &Pair<'static>,
    side: Side,
    units: Range<usize>,
    buffer: &Extent,
) -> Result<Vec<Pair<'static>>> {
    let (view, unit) = (&pair.views[side as usize], pair.terms.unit(side));
    let half = |mut pattern: Pattern<'static>, first: usize, shape: &[usize]| {
        if let Pattern::Array(array) = &mut pattern
            && let Some((_, list)) = &mut array.list
        {
            list.allows_repeats = side == Side::Destination && pair.terms.repeats;
        }
        let dense = Strided::dense(pair.terms.unit(Side::Source), shape)?;
        let offset = ((first - units.start) * dense.element_size()) as isize;
        let packed = Strided::new(dense.element_size(), shape, dense.strides(), offset)?;
        let mut views = [
            Checked {
                extent: view.extent.clone(),
                selection: view.selection.with_pattern(pattern),
            },
            Checked {
                extent: buffer.clone(),
                selection: packed.into(),
            },
        ];
        views.rotate_left(side as usize);
        let mut half = Pair::unchecked(views)?;
        if side == Side::Destination {
            half.set_operation(pair.terms.operation, pair.terms.scalar);
            half.coefficients = pair.coefficients.clone();
        }
        Ok(half)
    };
    match &view.selection.pattern {
        Pattern::Typed(typed) => {
            let at = |units| typed.range.start + units * unit;
            let stretch = Typed {
                range: at(units.start)..at(units.end),
                ..typed.clone()
            };
            Ok(vec![half(
                Pattern::Typed(stretch),
                units.start,
                &[units.len()],
            )?])
        }
        Pattern::Array(array) => {
            let walk = Walk::of(array, unit);
            let boxes = walk.boxes_of(units.clone()).into_iter();
            let halves = boxes.map(|(first, ranges)| {
                let shape = Vec::from_iter(ranges.iter().map(Range::len).filter(|&len| len > 1));
                half(walk.part(&ranges)?, first, &shape)
            });
            halves.collect()
        }
    }
}
