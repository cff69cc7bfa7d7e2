//! A *routine* is a checked and planned copy between two layouts on the host. It holds no addresses,
//! so it serves all arrays with those layouts, at any alignment.

use std::cell::RefCell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::iter::once;
use std::ops::Range;
use std::ptr::with_exposed_provenance_mut as pointer;
use std::sync::Arc;

use restride_layout::{Nest, Side};

use crate::base::float_mode::DefaultFloatMode;
use crate::base::operation::{Arithmetic, Coefficients, Conversion, check_conversion};
use crate::base::team::Untouched;
use crate::base::tuning;
use crate::engine::cpu::{Place, Series};
use crate::engine::{Binding, Machine, Step};
use crate::plan::lowering;
use crate::{
    Memory, Reduction, Region, RegionMut, Scalar, Selection, Strided, Transfer, View, ViewMut,
};

/// A thread keeps its latest routines, since making one takes as long as several small copies.
const ROUTINES_PER_THREAD: usize = 16;

/// A copy of no more runs and bytes than this is two plain loops, which end before one of the
/// engine's kernels would have been set up.
const MOST_RUNS_IN_GRID: usize = 32;
const MOST_BYTES_IN_GRID: usize = 1 << 10;

thread_local! {
    /// The latest first, each with the generation of the tuning that it was made under.
    static RECENT: RefCell<Vec<(Arc<Routine>, u64)>> = const { RefCell::new(Vec::new()) };
}

/// A strided array as its framework describes it.
#[derive(Clone, Copy, Debug)]
pub struct HostArray<'a> {
    /// The address of its first element.
    pub address: usize,
    /// The bytes in one element.
    pub element_size: usize,
    /// The type of number that an element is, if it is one.
    pub scalar: Option<Scalar>,
    /// The number of positions along each axis.
    pub shape: &'a [usize],
    /// The bytes between neighbours along each axis.
    pub strides: &'a [isize],
}

impl HostArray<'_> {
    /// Its size, if it is empty or one run of bytes in C order.
    #[inline(always)]
    pub fn contiguous_bytes(&self) -> Option<usize> {
        let mut bytes = self.element_size;
        let mut is_contiguous = self.shape.len() == self.strides.len();
        for (&len, &stride) in self.shape.iter().zip(self.strides).rev() {
            is_contiguous &= len == 1 || stride == bytes as isize;
            bytes = bytes.checked_mul(len)?;
        }
        (is_contiguous || bytes == 0).then_some(bytes)
    }

    /// From its lowest byte to just past its highest. None if it is empty, or leaves the address space.
    #[inline(always)]
    pub(super) fn addresses(&self) -> Option<Range<usize>> {
        let mut span = self.address..self.address.checked_add(self.element_size)?;
        for (&len, &stride) in self.shape.iter().zip(self.strides) {
            let reach = stride.checked_mul(len.checked_sub(1)?.try_into().ok()?)?;
            let end = if reach < 0 {
                &mut span.start
            } else {
                &mut span.end
            };
            *end = end.checked_add_signed(reach)?;
        }
        Some(span)
    }

    /// Whether it has that layout, wherever their first elements are.
    #[inline(always)]
    pub(crate) fn has_layout(&self, layout: &Strided) -> bool {
        layout.element_size() == self.element_size
            && is_same(layout.shape(), self.shape)
            && is_same(layout.strides(), self.strides)
    }

    /// Its layout, with its first element at `offset`.
    pub(super) fn layout(&self, offset: isize) -> Option<Strided> {
        Strided::new(self.element_size, self.shape, self.strides, offset).ok()
    }
}

/// A copy that needs a routine.
pub(super) struct Wanted<'a> {
    /// The destination, then the source, as in all arrays of two here.
    pub sides: [&'a HostArray<'a>; 2],
    pub reduction: Option<Reduction>,
    /// Whether both sides are short runs, which share a routine whatever their lengths.
    pub is_short_run: bool,
}

impl Wanted<'_> {
    /// A hash that is the same for all copies that one routine suits.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.sides.map(|side| side.scalar), self.reduction).hash(&mut hasher);
        for side in self.sides.iter().filter(|_| !self.is_short_run) {
            (side.element_size, side.shape, side.strides).hash(&mut hasher);
        }
        hasher.finish()
    }
}

pub(super) struct Routine {
    scalars: [Option<Scalar>; 2],
    reduction: Option<Reduction>,
    /// Each has its first element at offset 0. None for short runs.
    pub layouts: Option<[Strided; 2]>,
    way: Way,
}

#[allow(
    clippy::large_enum_variant,
    reason = "routines are few, and never move"
)]
enum Way {
    /// Converts or accumulates one run of numbers, which have this size in the destination.
    Span(Arithmetic, usize),
    Grid(Grid),
    /// What a plan would run. Unlike a GPU's, a step on the CPU suits any alignment.
    Step(Step),
}

/// A few runs along two axes.
struct Grid {
    offsets: [isize; 2],
    row: Series,
    runs_per_row: usize,
    pitches: [isize; 2],
    rows: usize,
}

impl Routine {
    /// One of this thread's latest, or else a new one. None if the copy is invalid or may overlap.
    #[inline]
    pub fn recent(wanted: &Wanted<'_>) -> Option<Arc<Routine>> {
        let tuning = tuning::generation();
        let find_or_make = |recent: &mut Vec<(Arc<Routine>, u64)>| {
            let mut routines = recent.iter();
            match routines.position(|(it, made_under)| *made_under == tuning && it.suits(wanted)) {
                Some(0) => {}
                Some(at) => recent[..=at].rotate_right(1),
                None => {
                    let routine = Routine::new(wanted)?;
                    recent.truncate(ROUTINES_PER_THREAD - 1);
                    recent.insert(0, (routine, tuning));
                }
            }
            Some(recent[0].0.clone())
        };
        // The list is gone while the thread ends, and the copy is then declined.
        (RECENT.try_with(|recent| find_or_make(&mut *recent.try_borrow_mut().ok()?))).ok()?
    }

    #[inline(never)]
    fn new(wanted: &Wanted<'_>) -> Option<Arc<Routine>> {
        let (layouts, way) = match wanted.sides {
            _ if wanted.is_short_run => (None, Way::for_runs(wanted)?),
            [dst, src] => {
                let layouts = [dst.layout(0)?, src.layout(0)?];
                let way = Way::for_layouts(wanted, &layouts)?;
                (Some(layouts), way)
            }
        };
        Some(Arc::new(Routine {
            scalars: wanted.sides.map(|side| side.scalar),
            reduction: wanted.reduction,
            layouts,
            way,
        }))
    }

    #[inline(always)]
    pub fn suits(&self, wanted: &Wanted<'_>) -> bool {
        let [dst, src] = wanted.sides;
        (self.scalars, self.reduction) == ([dst.scalar, src.scalar], wanted.reduction)
            && match &self.layouts {
                Some([to, from]) => dst.has_layout(to) && src.has_layout(from),
                None => wanted.is_short_run,
            }
    }

    /// Whether it shares each copy among threads.
    pub fn takes_threads(&self) -> bool {
        matches!(&self.way, Way::Step(step) if step.threads() > 1)
    }

    /// # Safety
    /// `spans` are those of a copy that it suits, and that is not empty. The sides share no byte,
    /// and nothing else writes either or reads the destination meanwhile.
    #[inline(always)]
    pub unsafe fn run(&self, spans: &[Range<usize>; 2]) {
        let addresses = [0, 1].map(|side| match &self.layouts {
            Some(layouts) => spans[side].start + layouts[side].span().start.unsigned_abs(),
            None => spans[side].start,
        });
        let (dst, src) = (
            pointer(addresses[0]),
            pointer::<u8>(addresses[1]).cast_const(),
        );
        // SAFETY: the function's contract.
        unsafe {
            match &self.way {
                Way::Span(arithmetic, size) => {
                    let _mode = DefaultFloatMode::enter();
                    let unused = Coefficients::uniform([&0; 2]);
                    arithmetic.apply(dst, src, spans[0].len() >> size.ilog2(), unused);
                }
                Way::Grid(grid) => {
                    let start = Place { dst, src }.offset(grid.offsets[0], grid.offsets[1]);
                    (grid.row).copy_grid(start, grid.runs_per_row, grid.pitches, grid.rows);
                }
                Way::Step(step) => {
                    if spans[0].len() >= Untouched::LEAST_HOST_COPY
                        && (self.layouts.iter()).any(|[dst, _]| dst.bytes() == spans[0].len())
                    {
                        Untouched::among(once(spans[0].clone())).prepare();
                    }
                    let unbound = Binding::default();
                    Binding {
                        addresses,
                        ..unbound
                    }
                    .run_on_cpu(step);
                }
            }
        }
    }
}

impl Way {
    fn for_runs(wanted: &Wanted<'_>) -> Option<Way> {
        let [to, from] = wanted.sides.map(|side| side.scalar);
        let conversion = Conversion {
            reduction: wanted.reduction,
            ..Conversion::new(to?, from?)
        };
        check_conversion(conversion.to, conversion.from).ok()?;
        (wanted.reduction.iter()).try_for_each(|it| it.check(conversion.to).ok())?;
        Some(Way::Span(Arithmetic::new(conversion), conversion.to.size()))
    }

    /// Checks and plans the copy as any other is.
    fn for_layouts(wanted: &Wanted<'_>, layouts: &[Strided; 2]) -> Option<Way> {
        let [to, from] = [0, 1].map(|at| {
            let side = wanted.sides[at];
            let mut selection = Selection::from(side.layout(-layouts[at].span().start)?);
            selection.scalar = side.scalar;
            Some((addresses(&layouts[at], side.address)?, selection))
        });
        let ((written, to), (read, from)) = (to?, from?);
        // SAFETY: the transfer over these regions is never run, so their bytes are not touched.
        let (dst, src) = unsafe {
            let (dst, src) = (pointer(written.start), pointer::<u8>(read.start));
            (
                RegionMut::from_raw_parts_in(Memory::Pageable, dst, written.len()),
                Region::from_raw_parts_in(Memory::Pageable, src, read.len()),
            )
        };
        let (dst, src) = (ViewMut::new(dst, to).ok()?, View::new(src, from).ok()?);
        let mut transfer = match wanted.sides[0].scalar == wanted.sides[1].scalar {
            true => Transfer::new(dst, src).ok()?,
            false => Transfer::converting(dst, src).ok()?,
        };
        if let Some(reduction) = wanted.reduction {
            transfer = transfer.accumulate(reduction).ok()?;
        }
        let request = lowering::request(&[&transfer.pairs[0]]).ok()?;
        if request.overlaps || request.packed.is_some() || request.nest.is_empty() {
            return None;
        }
        let grid = request
            .elementwise
            .is_none()
            .then(|| Grid::of(&request.nest));
        Some(match grid.flatten() {
            Some(grid) => Way::Grid(grid),
            None => Way::Step(Step::in_one_place(&request, &Machine::here().ok()?)),
        })
    }
}

impl Grid {
    fn of(nest: &Nest) -> Option<Grid> {
        let nest = nest.clone().normalised(Side::Destination);
        let (inner, outer) = nest.axes.split_last()?;
        let is_few = nest.runs() <= MOST_RUNS_IN_GRID && nest.bytes() <= MOST_BYTES_IN_GRID;
        let (pitches, rows) = match outer {
            [] if is_few => ([0; 2], 1),
            [outer] if is_few => ([outer.dst.stride, outer.src.stride], outer.len),
            _ => return None,
        };
        Some(Grid {
            offsets: Side::BOTH.map(|side| nest.offset(side)),
            row: Series::along(inner, nest.run),
            runs_per_row: inner.len,
            pitches,
            rows,
        })
    }
}

/// The span of `layout` when its first element is at `address`.
#[inline(always)]
pub(super) fn addresses(layout: &Strided, address: usize) -> Option<Range<usize>> {
    let span = layout.span();
    Some(address.checked_add_signed(span.start)?..address.checked_add_signed(span.end)?)
}

/// For the few numbers of a shape, this is quicker than the call of `memcmp` that `==` makes.
#[inline(always)]
pub(super) fn is_same<T: PartialEq>(a: &[T], b: &[T]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a == b)
}
