//! Plans the elements kernel, which accumulates, converts or scales over a nest of scalars.

use restride_layout::{Axis, AxisStep, Nest, Scalar, Side};

use super::arguments::{CoefficientShape, Divisor, SPECIALISED_AXES, Shape};
use super::class::{Class, CoefficientArray, Elements, Kind, Reading};
use super::{LARGEST_BLOCK, Launch, Reach};
use crate::Reduction;
use crate::base::VECTOR;
use crate::base::operation::Conversion;
use crate::engine::{Elementwise, Machine, Request};

/// Interleaved channels beyond these are read scalar by scalar, without a class for each count.
const MOST_CHANNELS: usize = 4;
/// A y this short is taken in one step.
const SHORT_Y: usize = 16;
/// Groups along x that items cover before they go on along a long y.
const TILE_GROUPS: usize = 32;
/// Groups with the same coefficients are a period apart. Beyond this one, a copy may have too few such
/// groups to keep its threads busy.
const LONGEST_SHARED_PERIOD: usize = 1 << 16;

/// An axis that stands in for a missing x.
const STILL: Axis = Axis::new(1, AxisStep::even(0), AxisStep::even(0));

impl Launch {
    /// `request` is not empty. Its run is 1, and stands for one scalar of each side's own size. Its
    /// axes may come in any order.
    pub fn for_elements(
        request: &Request,
        each: Elementwise,
        reach: Reach,
        machine: &Machine,
    ) -> Launch {
        let mut request = Request {
            nest: request.nest.clone().ordered(Side::Destination),
            ..request.clone()
        };
        if request.nest.axes.is_empty() {
            request.nest.axes.push(STILL);
        }
        let sizes = each.sizes();
        let is_aligned = |side| request.word(side, |_| true) >= sizes[side as usize];
        // The link has no atomic instructions.
        let is_on_device = request.end(Side::Destination).memory.gpu().is_some();
        let is_regular = request.nest.axes.len() <= SPECIALISED_AXES
            && Side::BOTH.into_iter().all(is_aligned)
            && (!each.repeats || is_on_device);
        let (elements, order) = (is_regular
            .then(|| in_groups(request.clone(), each))
            .flatten())
        .unwrap_or_else(|| in_turn(request.nest.clone(), each));

        let nest = &order.nest;
        let [dst_span, src_span] = Side::BOTH.map(|side| {
            let starts = nest.span(side, &request.bounds);
            starts.start..starts.end - 1 + sizes[side as usize] as isize
        });
        let coefficient_span = |which: usize| {
            let reach = |axis: &Axis| {
                axis.coefficients[which]
                    .unsigned_abs()
                    .saturating_mul(axis.len)
            };
            request
                .nest
                .axes
                .iter()
                .map(reach)
                .fold(0, usize::saturating_add)
        };
        let largest = [
            order.items,
            dst_span.len(),
            src_span.len(),
            coefficient_span(0),
            coefficient_span(1),
        ];
        // The kernel of last resort comes in one form only.
        let is_last_resort = elements.reading == Reading::InTurn;
        let wide = is_last_resort
            || largest
                .into_iter()
                .any(|count| count >= machine.narrow_limit);
        let block = match reach {
            Reach::Link => LARGEST_BLOCK,
            Reach::Device => machine.sizes.rows_block.min(LARGEST_BLOCK),
        };
        let class = Class {
            kind: Kind::Elements(elements),
            wide,
            listed: is_last_resort || nest.axes.iter().any(Axis::is_listed),
            batched: false,
        };
        let spacing = order.spacing(elements, block);
        let stretches = (order.items_at_once).div_ceil(spacing * elements.unroll(wide));
        let blocks = (stretches * spacing).div_ceil(block);
        let (shape, coefficients) = order.shapes(spacing, wide);
        Launch {
            class,
            grid: reach.grid(blocks, class, 1, &machine.sizes),
            boxed: None,
            coefficients: Some(coefficients),
            block: block as u32,
            shape,
            origins: Side::BOTH.map(|side| nest.offset(side)),
            src_span,
        }
    }
}

/// The class that takes single scalars along `x`.
fn single(each: Elementwise, x: &Axis) -> Elements {
    let array = |which: usize| {
        let varies_along_x = x.coefficients[which] != 0;
        each.coefficients[which].map(|scalar| CoefficientArray {
            scalar,
            varies_along_x,
        })
    };
    Elements {
        conversion: each.conversion,
        reading: Reading::Single,
        arrays: [0, 1].map(array),
        has_same_coefficients: false,
        is_atomic: each.repeats,
    }
}

/// The usual way. None if the items would be too many to count.
fn in_groups(mut request: Request, each: Elementwise) -> Option<(Elements, ItemNumbering)> {
    let period = join_repeating_rows(&mut request.nest);
    let y = bring_y_beside_x(&mut request.nest);
    if let Some((swapped, elements)) = y.and_then(|_| from_planes(&request, each)) {
        let [.., planes, x] = swapped.nest.axes[..] else {
            return None;
        };
        return Some((
            elements,
            ItemNumbering::of_groups(swapped, Some(planes), elements, x.len)?,
        ));
    }
    let mut elements = single(each, request.nest.axes.last()?);
    let mut outer = request.nest.axes.iter().rev().skip(1);
    let rows_share_coefficients = elements.varies_along_x()
        && outer.all(|axis| axis.coefficients == [0; 2])
        && period <= LONGEST_SHARED_PERIOD;
    elements.reading = match choose_reading(&request, y, elements) {
        // Coefficients for each scalar of a square would not fit a thread's registers.
        Reading::Squares if elements.varies_along_x() && !rows_share_coefficients => {
            Reading::Strided
        }
        reading => reading,
    };
    elements.has_same_coefficients = rows_share_coefficients
        && matches!(
            elements.reading,
            Reading::Words { channels: 1 } | Reading::Squares
        );
    Some((
        elements,
        ItemNumbering::of_groups(request, y, elements, period)?,
    ))
}

/// The request with x and y swapped, if x is a few channels that the source has as planes along y.
fn from_planes(request: &Request, each: Elementwise) -> Option<(Request, Elements)> {
    let (mut swapped, [dst_size, src_size]) = (request.clone(), each.sizes());
    let [.., planes, x] = &mut swapped.nest.axes[..] else {
        return None;
    };
    std::mem::swap(planes, x);
    let (planes, x) = (*planes, *x);
    let elements = Elements {
        reading: Reading::Planes {
            channels: planes.len,
        },
        ..single(each, &x)
    };
    let (group, last) = (elements.group(), swapped.nest.axes.len() - 1);
    let fits = each.conversion.reduction.is_none()
        && planes.len <= MOST_CHANNELS
        && !planes.is_listed()
        && planes.dst.is_even(dst_size)
        && x.dst.is_even(planes.len * dst_size)
        && x.src.is_even(src_size)
        && x.len.is_multiple_of(group)
        && swapped.word(Side::Destination, |at| at + 1 < last) >= group * dst_size
        && swapped.word(Side::Source, |at| at < last) >= group * src_size;
    fits.then_some((swapped, elements))
}

/// One scalar at a time. An axis that may repeat rows goes outermost, for each thread to walk alone.
fn in_turn(mut nest: Nest, each: Elementwise) -> (Elements, ItemNumbering) {
    let listed = nest
        .axes
        .iter()
        .position(|axis| each.repeats && axis.dst.list.is_some());
    let turns = listed.map_or(1, |at| {
        nest.axes[..=at].rotate_right(1);
        nest.axes[0].len
    });
    // With an x that goes nowhere, no coefficient varies along x, which makes for fewer classes.
    nest.axes.push(STILL);
    let elements = Elements {
        reading: Reading::InTurn,
        is_atomic: false,
        ..single(each, &STILL)
    };
    let items = nest.runs();
    let order = ItemNumbering {
        nest,
        has_y: false,
        planes: None,
        plane_stride: 0,
        period: 1,
        digits: [1; 5],
        items,
        items_at_once: items / turns,
    };
    (elements, order)
}

/// Makes one long x of short rows that only their coefficients keep apart, such as the channels of
/// pixels. Gives the number of scalars along x after which the coefficients start again.
fn join_repeating_rows(nest: &mut Nest) -> usize {
    let period = nest.axes.last().map_or(1, |x| x.len);
    if let [.., outer, x] = &mut nest.axes[..]
        && !period.is_multiple_of(VECTOR)
        && outer.continues(&Axis {
            coefficients: [0; 2],
            ..*x
        })
    {
        *outer = Axis {
            len: outer.len * x.len,
            ..*x
        };
        nest.axes.pop();
    }
    period
}

/// Finds the axis along which the source lies closest, and unless that is x, puts it just outside
/// x, walking the source forwards.
fn bring_y_beside_x(nest: &mut Nest) -> Option<Axis> {
    let (x, outer) = nest.axes.split_last()?;
    let distance = |axis: &Axis| axis.src.stride.unsigned_abs();
    let (at, y) = (outer.iter().copied().enumerate())
        .filter(|(_, axis)| axis.src.list.is_none() && (1..distance(x)).contains(&distance(axis)))
        .min_by_key(|(_, axis)| distance(axis))?;
    let beside = outer.len() - 1;
    nest.axes[at..=beside].rotate_left(1);
    if y.src.stride < 0 && y.is_reversible() {
        nest.reverse(beside);
    }
    Some(nest.axes[beside])
}

fn choose_reading(request: &Request, y: Option<Axis>, elements: Elements) -> Reading {
    let [dst_size, src_size] = elements.scalars().map(Scalar::size);
    let group = |reading| {
        Elements {
            reading,
            ..elements
        }
        .group()
    };
    let last = request.nest.axes.len() - 1;
    let x = request.nest.axes[last];
    if !x.dst.is_even(dst_size) || x.src.list.is_some() {
        return Reading::Single;
    }
    let Conversion {
        to,
        reduction,
        swapped,
        ..
    } = elements.conversion;
    // Without an instruction for a whole vector, atomics are fastest if a warp's lie side by side.
    let has_vector_atomics = reduction == Some(Reduction::Sum)
        && matches!(to, Scalar::F16 | Scalar::BF16 | Scalar::F32)
        && !swapped[0]
        && group(Reading::Contiguous) * dst_size == VECTOR;
    if elements.is_atomic && !has_vector_atomics {
        return Reading::Single;
    }
    let converts = reduction.is_none();
    let is_channels =
        |y: &Axis| converts && y.len <= MOST_CHANNELS && !y.is_listed() && y.src.is_even(src_size);
    let channels = y.filter(is_channels).map_or(1, |y| y.len);
    let words = Reading::Words { channels };
    let side = group(Reading::Squares);
    let is_squares = |y: Axis| {
        !y.is_listed()
            && y.src.is_even(src_size)
            && [x.len, y.len].iter().all(|len| len.is_multiple_of(side))
            && request.word(Side::Destination, |at| at < last) >= side * dst_size
            && request.word(Side::Source, |at| at + 1 != last) >= side * src_size
    };
    let first_within_row = last - usize::from(channels > 1);
    if x.src.is_even(channels * src_size)
        && x.len.is_multiple_of(group(words))
        && request.word(Side::Destination, |at| at < last) >= group(words) * dst_size
        && request.word(Side::Source, |at| at < first_within_row) >= group(words) * src_size
    {
        words
    } else if converts && side > 1 && y.is_some_and(is_squares) {
        Reading::Squares
    } else if x.len <= group(Reading::Strided) || group(Reading::Strided) == 1 {
        Reading::Single
    } else if x.src.is_even(src_size) {
        Reading::Contiguous
    } else {
        Reading::Strided
    }
}

/// How the items of a launch are numbered, as `elements.cu` describes.
struct ItemNumbering {
    /// Its last axis is x, before which come the planes and before those y, if there are such.
    nest: Nest,
    has_y: bool,
    planes: Option<Axis>,
    /// From one plane to the next, on the side that has them apart.
    plane_stride: isize,
    /// The scalars along x after which the coefficients start again.
    period: usize,
    /// Counts along x and y in turn, innermost first.
    digits: [usize; 5],
    items: usize,
    /// Fewer than `items` if each thread must take several, one after the other.
    items_at_once: usize,
}

impl ItemNumbering {
    /// Some items lie past the end of x or y, so there can be more than the kernel can count.
    fn of_groups(
        mut request: Request,
        y: Option<Axis>,
        elements: Elements,
        period: usize,
    ) -> Option<ItemNumbering> {
        let (group, last) = (elements.group(), request.nest.axes.len() - 1);
        let row_word = request.word(Side::Destination, |at| at < last);
        let axes = &mut request.nest.axes;
        let (y, planes) = match elements.reading {
            Reading::Single | Reading::Strided | Reading::InTurn => (y, None),
            Reading::Words { channels: 2.. } | Reading::Planes { .. } => (None, y),
            Reading::Words { .. } | Reading::Contiguous => (None, None),
            Reading::Squares => {
                let [squares, planes] = cut(y?, group);
                axes[last - 1] = squares;
                axes.insert(last, planes);
                (Some(squares), Some(planes))
            }
        };
        let (x, outer) = axes.split_last()?;
        // Only a row that is read scalar by scalar may start within a group.
        let most_head = match planes {
            Some(_) => 0,
            None => group.saturating_sub(row_word / elements.conversion.to.size()),
        };
        let groups = (most_head + x.len).div_ceil(group);
        let digits = y.map_or([1, 1, 1, 1, groups], |y| taking_turns(groups, y.len));
        let outer = outer[..outer.len() - y.iter().chain(&planes).count()].iter();
        let items = (outer.map(|axis| axis.len).chain(digits)).try_fold(1, usize::checked_mul)?;
        isize::try_from(items).ok()?;
        let apart = match elements.reading {
            Reading::Planes { .. } => Side::Source,
            _ => Side::Destination,
        };
        Some(ItemNumbering {
            plane_stride: planes.map_or(0, |planes| planes.step(apart).stride),
            nest: request.nest,
            has_y: y.is_some(),
            planes,
            period,
            digits,
            items,
            items_at_once: items,
        })
    }

    /// The items from one of a thread's to its next.
    fn spacing(&self, elements: Elements, block: usize) -> usize {
        // With a y, a thread that keeps its coefficients has just one item.
        if !elements.has_same_coefficients || self.has_y {
            return block;
        }
        // The fewest groups that are whole periods. A group has a power of two of scalars.
        let shared_twos = self.period.trailing_zeros().min(elements.group().ilog2());
        block.next_multiple_of(self.period >> shared_twos)
    }

    fn shapes(&self, spacing: usize, wide: bool) -> (Box<Shape>, Box<CoefficientShape>) {
        // A thread goes through the planes by itself, so they are no axis to the kernel.
        let axes = self.nest.axes.iter().rev().copied().enumerate();
        let axes = axes
            .filter(|&(at, _)| at != 1 || self.planes.is_none())
            .map(|(_, axis)| axis);
        let mut shape = Shape::with_axes(axes.clone(), wide);
        shape.items = self.items as u64;
        shape.x_len = self.items_at_once as u64;
        shape.y_rank = self.has_y.into();
        shape.plane_stride = self.plane_stride as i64;
        [
            shape.run_words,
            shape.tile_y_words,
            shape.tile_x_words,
            shape.y_items,
            shape.x_items,
        ] = self.digits.map(|count| Divisor::new(count, wide));

        let mut coefficients: Box<CoefficientShape> = bytemuck::zeroed_box();
        coefficients.period = Divisor::new(self.period, wide);
        coefficients.spacing = Divisor::new(spacing, wide);
        coefficients.plane_strides = self.planes.map_or([0; 2], |planes| planes.coefficients);
        (coefficients.strides.iter_mut().zip(axes))
            .for_each(|(strides, axis)| *strides = axis.coefficients);
        (shape, coefficients)
    }
}

/// An outer and an inner axis that together walk `axis`, whose length is a multiple of the inner one's.
fn cut(axis: Axis, inner: usize) -> [Axis; 2] {
    let times = |stride: isize| stride.wrapping_mul(inner as isize);
    let outer = Axis {
        len: axis.len / inner,
        dst: AxisStep::even(times(axis.dst.stride)),
        src: AxisStep::even(times(axis.src.stride)),
        coefficients: axis.coefficients.map(times),
    };
    [outer, Axis { len: inner, ..axis }]
}

/// A warp takes a few groups of several rows, and its neighbours finish the lines that it starts.
fn taking_turns(groups: usize, y_len: usize) -> [usize; 5] {
    let (along_x, along_y) = if y_len <= SHORT_Y { (8, y_len) } else { (4, 8) };
    let along_x = groups.min(along_x);
    let stretches = groups.div_ceil(along_x);
    let tiles = stretches.div_ceil(TILE_GROUPS / along_x);
    [
        along_x,
        along_y,
        stretches.div_ceil(tiles),
        y_len.div_ceil(along_y),
        tiles,
    ]
}

/// Every way of reading, for conversions and accumulations of each size.
#[cfg(test)]
pub(super) fn sample_classes() -> impl Iterator<Item = Class> {
    use crate::Reduction::*;
    use Reading::*;
    use Scalar::*;
    let convert = |to, from, reading| (Conversion::new(to, from), reading);
    let accumulate = |reduction, scalar, reading| {
        (
            Conversion {
                reduction: Some(reduction),
                ..Conversion::new(scalar, scalar)
            },
            reading,
        )
    };
    let samples = [
        convert(BF16, F32, Words { channels: 1 }),
        convert(F16, U8, Words { channels: 3 }),
        convert(U8, F32, Planes { channels: 3 }),
        convert(BF16, F32, Squares),
        convert(F64, I8, Contiguous),
        convert(F16, I64, Strided),
        convert(F32, F16, Single),
        accumulate(LogicalXor, Bool, Words { channels: 1 }),
        accumulate(Min, F16, Contiguous),
        accumulate(Sum, U32, Strided),
        accumulate(Product, C128, Single),
        convert(C64, F8E4M3FN, Contiguous),
    ];
    (0..)
        .zip(samples)
        .map(|(flags, (conversion, reading))| Class {
            batched: flags == 0,
            kind: Kind::Elements(Elements {
                conversion,
                reading,
                arrays: [None; 2],
                has_same_coefficients: false,
                is_atomic: false,
            }),
            wide: flags & 1 != 0,
            listed: flags & 2 != 0,
        })
}
