//! MPI's constructors for parts of N-dimensional arrays.

use std::slice::from_ref;

use super::bounds::Bounds;
use super::{Layout, Placed, normalise};
use crate::LayoutError;
use crate::error::expect_len;
use crate::strided::check_rank;

/// Which axis has its neighbours side by side, in the array of a [`Layout::subarray`] or a
/// [`Layout::darray`].
///
/// ```
/// # use restride_layout::{Layout, Order, Scalar};
/// let row = |order| Layout::subarray(&[4, 6], &[1, 6], &[0, 0], order, &Scalar::U8.into());
/// assert_eq!((row(Order::C)?.true_extent(), row(Order::Fortran)?.true_extent()), (6, 21));
/// # Ok::<(), restride_layout::LayoutError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    /// The last.
    C,
    /// The first.
    Fortran,
}

/// How one axis of a [`Layout::darray`] is shared among the processes along that axis of its grid.
///
/// ```
/// # use restride_layout::{Distribution, Layout, Order, Scalar};
/// // Where the second of two processes starts, in ten bytes.
/// let second = |way| Layout::darray(2, 1, &[10], &[way], &[2], Order::C, &Scalar::U8.into());
/// assert_eq!(second(Distribution::Block(None))?.true_lb(), 5);
/// assert_eq!(second(Distribution::Cyclic(None))?.true_lb(), 1);
/// # Ok::<(), restride_layout::LayoutError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Distribution {
    /// It is not shared, and the grid has one process along it.
    None,
    /// Each process has one block of this length; by default, the shortest that covers the axis.
    Block(Option<usize>),
    /// Blocks of this length, by default 1, are dealt to the processes in turn.
    Cyclic(Option<usize>),
}

/// The positions chosen along one axis: `blocks` blocks of `len`, which begin at `start` and
/// every `period` after it, and then a shorter block of `rest`.
#[derive(Default)]
struct Choice {
    start: usize,
    period: usize,
    blocks: usize,
    len: usize,
    rest: usize,
    cyclic: bool,
}

impl Layout {
    /// The box of `subsizes` from `starts` in an array of `old` with the shape `sizes`. Its
    /// bounds are those of the whole array.
    ///
    /// ```
    /// # use restride_layout::{Layout, Order, Scalar};
    /// // The interior of an 8 x 8 grid.
    /// let cell = Layout::scalar(Scalar::F64);
    /// let interior = Layout::subarray(&[8, 8], &[6, 6], &[1, 1], Order::C, &cell)?;
    /// assert_eq!((interior.size(), interior.true_lb(), interior.extent()), (288, 72, 512));
    /// # Ok::<(), restride_layout::LayoutError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`ListLength`](LayoutError::ListLength) if the lists differ in length,
    /// [`TooManyAxes`](LayoutError::TooManyAxes),
    /// [`SliceOutOfRange`](LayoutError::SliceOutOfRange) if the box leaves the array, and
    /// [those of any constructor](Layout#errors).
    pub fn subarray(
        sizes: &[usize],
        subsizes: &[usize],
        starts: &[usize],
        order: Order,
        old: &Layout,
    ) -> Result<Layout, LayoutError> {
        check_rank(sizes.len())?;
        expect_len("subsizes", subsizes, sizes.len())?;
        expect_len("starts", starts, sizes.len())?;
        let choices = (0..sizes.len()).map(|axis| {
            let (axis_len, start, len) = (sizes[axis], starts[axis], subsizes[axis]);
            if start > axis_len || len > axis_len - start {
                return Err(LayoutError::SliceOutOfRange {
                    axis,
                    axis_len,
                    start,
                    len,
                    step: 1,
                });
            }
            Ok(Choice {
                start,
                len,
                blocks: 1,
                ..Choice::default()
            })
        });
        let choices = choices.collect::<Result<Vec<_>, _>>()?;
        Layout::derive("subarray", from_ref(old), || {
            choose(sizes, &choices, order, old)
        })
    }

    /// The part of an array of `old`, with the shape `sizes`, that belongs to process `rank` when
    /// the array is shared over a `grid` of `processes`. Ranks fill the grid in C order, whatever
    /// the array's `order`. The bounds are those of the whole array.
    ///
    /// ```
    /// # use restride_layout::{Distribution, Layout, Order, Scalar};
    /// // Ten bytes, dealt in pairs to two processes: the second gets 2, 3, 6 and 7.
    /// let (pairs, byte) = ([Distribution::Cyclic(Some(2))], Layout::scalar(Scalar::U8));
    /// let part = Layout::darray(2, 1, &[10], &pairs, &[2], Order::C, &byte)?;
    /// let offsets: Vec<isize> = part.segments(1, 0)?.map(|segment| segment.offset).collect();
    /// assert_eq!(offsets, [2, 6]);
    /// # Ok::<(), restride_layout::LayoutError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`ListLength`](LayoutError::ListLength) if the lists differ in length,
    /// [`TooManyAxes`](LayoutError::TooManyAxes),
    /// [`NotInGrid`](LayoutError::NotInGrid), [`BadDistribution`](LayoutError::BadDistribution), and
    /// [those of any constructor](Layout#errors).
    pub fn darray(
        processes: usize,
        rank: usize,
        sizes: &[usize],
        distributions: &[Distribution],
        grid: &[usize],
        order: Order,
        old: &Layout,
    ) -> Result<Layout, LayoutError> {
        check_rank(sizes.len())?;
        expect_len("distributions", distributions, sizes.len())?;
        expect_len("grid", grid, sizes.len())?;
        let places = grid
            .iter()
            .try_fold(1usize, |places, &len| places.checked_mul(len));
        if rank >= processes || places != Some(processes) {
            return Err(LayoutError::NotInGrid {
                rank,
                processes,
                grid: grid.to_vec(),
            });
        }
        let mut ranks_per_step = processes;
        let choices = (0..grid.len()).map(|axis| {
            let (axis_len, processes, distribution) =
                (sizes[axis], grid[axis], distributions[axis]);
            ranks_per_step /= processes;
            let len = distribution.block_len(axis_len, processes);
            let len = len.ok_or(LayoutError::BadDistribution {
                axis,
                axis_len,
                processes,
                distribution,
            })?;
            let place = rank / ranks_per_step % processes;
            Ok(Choice {
                cyclic: matches!(distribution, Distribution::Cyclic(_)),
                ..Choice::dealt(axis_len, len, processes, place)
            })
        });
        let choices = choices.collect::<Result<Vec<_>, _>>()?;
        Layout::derive("darray", from_ref(old), || {
            choose(sizes, &choices, order, old)
        })
    }
}

impl Distribution {
    /// The length of the blocks that are dealt out, if this distribution can share the axis.
    fn block_len(self, axis_len: usize, processes: usize) -> Option<usize> {
        let shortest = axis_len.div_ceil(processes).max(1);
        match self {
            Distribution::None => (processes == 1).then_some(shortest),
            Distribution::Block(len) => {
                Some(len.unwrap_or(shortest)).filter(|&len| len >= shortest)
            }
            Distribution::Cyclic(len) => Some(len.unwrap_or(1)).filter(|&len| len > 0),
        }
    }
}

impl Choice {
    /// What the process at `place` gets when blocks of `len` are dealt to `processes` in turn.
    fn dealt(axis_len: usize, len: usize, processes: usize, place: usize) -> Choice {
        let start = place.saturating_mul(len).min(axis_len);
        let period = processes.saturating_mul(len);
        let (rounds, left) = ((axis_len - start) / period, (axis_len - start) % period);
        Choice {
            start,
            period,
            blocks: rounds + usize::from(left >= len),
            len,
            rest: if left < len { left } else { 0 },
            cyclic: false,
        }
    }

    fn is_empty(&self) -> bool {
        (self.blocks == 0 || self.len == 0) && self.rest == 0
    }

    /// Puts `inner` at each chosen position, of which there are some, `stride` bytes apart.
    fn spread(&self, stride: isize, inner: &Placed, bounds: Bounds) -> Option<(Placed, Bounds)> {
        let bytes = |positions: usize| stride.checked_mul(positions.try_into().ok()?);
        let mut parts = Vec::new();
        let mut reach = 0;
        if self.blocks > 0 {
            let period = if self.blocks > 1 {
                bytes(self.period)?
            } else {
                0
            };
            let block = normalise::repeat(self.len, stride, inner)?;
            parts.push(normalise::repeat(self.blocks, period, &block)?);
            reach = (self.blocks - 1) * self.period + self.len;
        }
        if self.rest > 0 {
            let from = self.blocks * self.period;
            parts.push(normalise::repeat(self.rest, stride, inner)?.shifted(bytes(from)?)?);
            reach = from + self.rest;
        }
        let start = bytes(self.start)?;
        let tree = normalise::sequence(parts)?.shifted(start)?;
        Some((tree, bounds.repeated(reach, stride)?.shifted(start)?))
    }
}

/// The chosen elements of an array of `old`. Nothing on overflow.
fn choose(
    sizes: &[usize],
    choices: &[Choice],
    order: Order,
    old: &Layout,
) -> Option<(Placed, Bounds)> {
    let empty = old.size() == 0 || choices.iter().any(Choice::is_empty);
    let (mut tree, mut bounds) = match empty {
        true => (Placed::empty(), Bounds::NONE),
        false => (old.root().clone(), old.bounds()),
    };
    let mut stride = old.extent();
    let mut corner = 0isize;
    for level in 0..sizes.len() {
        let axis = match order {
            Order::C => sizes.len() - 1 - level,
            Order::Fortran => level,
        };
        if !empty {
            let choice = &choices[axis];
            (tree, bounds) = choice.spread(stride, &tree, bounds)?;
            // Where a cyclic axis has only its shorter block, MPICH counts the absent whole blocks
            // as an empty member at the corner of the part, which may widen the true bounds. That
            // corner leaves out the start of the innermost axis if it is cyclic.
            corner = corner.checked_add(stride.checked_mul(choice.start as isize)?)?;
            if choice.cyclic && choice.blocks == 0 {
                bounds = Bounds::around([Some(bounds), Bounds::NONE.shifted(corner)].into_iter())?;
            }
            if choice.cyclic && level == 0 {
                corner = 0;
            }
        }
        stride = stride.checked_mul(sizes[axis].try_into().ok()?)?;
    }
    Some((tree, bounds.resized(0, stride)?))
}
