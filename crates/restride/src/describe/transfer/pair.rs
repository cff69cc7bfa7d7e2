//! One destination and one source that fit together.

use std::any::TypeId;

use restride_layout::tree::ScalarSet;
use restride_layout::{Axis, AxisStep, Levels, Nest};

use crate::base::operation::{Conversion, Operation, check_conversion};
use crate::base::{Alignment, End};
use crate::describe::Extent;
use crate::describe::coefficient::{NAMES, Values};
use crate::describe::selection::{Array, Entries, Pattern, Typed};
use crate::describe::view::Checked;
use crate::sync::Access;
use crate::{Error, Indices, Reduction, Result, Scalar, Selection, Side};

#[derive(Clone, Debug)]
pub(crate) struct Pair<'a> {
    /// Indexed by [`Side`].
    pub views: [Checked<'a>; 2],
    pub terms: Terms,
    /// The scale and the bias, if the operation scales.
    pub coefficients: Option<Box<[Values; 2]>>,
}

/// What a pair's plan depends on, beside its layouts and its coefficients.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Terms {
    pub ends: [End; 2],
    pub overlaps: bool,
    /// Whether the destination's list has a row twice, or may have and the copy accumulates.
    pub repeats: bool,
    /// Whether a list may have rows to skip, and no one kernel that could do that sees the whole copy.
    /// Such rows are taken out of a nest before each run, so the pair cannot join a table.
    pub drops_rows: bool,
    pub operation: Operation,
    /// The type of all numbers written, if the operation looks at them and there is just one.
    pub scalar: Option<Scalar>,
    /// Its group in a batch.
    pub group: usize,
}

impl Terms {
    /// Those of a lone copy that only moves bytes, between sides that lie apart and have no lists.
    #[inline(always)]
    pub fn plain(ends: [End; 2]) -> Terms {
        Terms {
            ends,
            overlaps: false,
            repeats: false,
            drops_rows: false,
            operation: Operation::Replace,
            scalar: None,
            group: 0,
        }
    }

    /// The bytes of `side` that the operation takes at a time.
    pub fn unit(&self, side: Side) -> usize {
        match (self.operation, side) {
            (Operation::Convert(conversion), Side::Source) => conversion.from.size(),
            _ => self.scalar.map_or(1, Scalar::size),
        }
    }
}

impl<'a> Pair<'a> {
    pub fn new(views: [Checked<'a>; 2]) -> Result<Pair<'a>> {
        check_agreement(views.each_ref(), [1, 1])?;
        Pair::unchecked(views)
    }

    pub fn converting(views: [Checked<'a>; 2]) -> Result<Pair<'a>> {
        let conversion = conversion_between(&views)?;
        check_agreement(
            views.each_ref(),
            [conversion.to.size(), conversion.from.size()],
        )?;
        let mut pair = Pair::unchecked(views)?;
        pair.set_conversion(conversion);
        Ok(pair)
    }

    /// A plain copy. The views must agree for that, or for the operation that the caller goes on to set.
    pub fn unchecked(views: [Checked<'a>; 2]) -> Result<Pair<'a>> {
        let overlaps = views[0].may_overlap(&views[1]);
        let mut pair = Pair::known_apart(views)?;
        pair.terms.overlaps = overlaps;
        Ok(pair)
    }

    /// The same for views that share no byte, which spares the search for one.
    #[inline(always)]
    pub fn known_apart(views: [Checked<'a>; 2]) -> Result<Pair<'a>> {
        let [dst, src] = &views;
        let end = |view: &Checked<'_>, other| {
            view.memory(other).map(|memory| End {
                memory,
                alignment: Alignment::of(view.origin()),
            })
        };
        let terms = Terms::plain([end(dst, src)?, end(src, dst)?]);
        let mut pair = Pair {
            views,
            terms,
            coefficients: None,
        };
        if pair.has_list() {
            pair.note_lists()?;
        }
        Ok(pair)
    }

    fn lists(&self) -> impl Iterator<Item = &Indices<'a>> {
        self.views
            .iter()
            .filter_map(|view| view.selection.indices())
    }

    pub fn has_list(&self) -> bool {
        self.lists().next().is_some()
    }

    pub fn skips(&self) -> bool {
        self.lists().any(Indices::skips)
    }

    fn note_lists(&mut self) -> Result<()> {
        let [dst, src] = self.terms.ends.map(|end| end.memory.gpu());
        let is_at_hand = |index: &Indices<'_>| match &index.entries {
            Entries::Host(_) => true,
            Entries::Device(list) => list.gpu() == dst,
        };
        let is_within_gpu = dst.is_some() && dst == src && self.lists().all(is_at_hand);
        self.terms.drops_rows = self.skips() && !is_within_gpu;
        let unchecked = self.views[0]
            .selection
            .indices()
            .filter(|index| index.allows_repeats);
        if let Some(list) = unchecked.and_then(|index| index.entries.on_host()) {
            self.terms.repeats = list.repeated()?.is_some();
        }
        Ok(())
    }

    /// `scalar` is as in [`Terms`].
    pub fn set_operation(&mut self, operation: Operation, scalar: Option<Scalar>) {
        (self.terms.operation, self.terms.scalar) = (operation, scalar);
        let is_unchecked = matches!(self.views[0].selection.entries(), Some(Entries::Device(_)));
        self.terms.repeats |= is_unchecked && operation.reduction().is_some();
    }

    fn set_conversion(&mut self, conversion: Conversion) {
        let operation = conversion.simplest();
        self.set_operation(
            operation,
            (operation != Operation::Replace).then_some(conversion.to),
        );
    }

    /// The operation so far as a conversion, to which more can be added.
    fn conversion(&self) -> Result<Conversion> {
        if let Operation::Convert(conversion) = self.terms.operation {
            return Ok(conversion);
        }
        let conversion = conversion_between(&self.views)?;
        if conversion.to != conversion.from {
            let (dst, src) = (vec![conversion.to], vec![conversion.from]);
            return Err(Error::ScalarMismatch { dst, src });
        }
        Ok(Conversion {
            reduction: self.terms.operation.reduction(),
            ..conversion
        })
    }

    /// Sets the scale if `which` is 0, and the bias if it is 1.
    pub fn set_coefficient(&mut self, which: usize, values: Values) -> Result<()> {
        let conversion = Conversion {
            scales: true,
            ..self.conversion()?
        };
        self.set_conversion(conversion);
        if let Some(array) = values.array() {
            let name = NAMES[which];
            let [dst, _] = self.arrays_of_scalars().ok_or(Error::BadCoefficient {
                name: ["the scale", "the bias"][which],
                reason: "an array of them needs both sides to be arrays of numbers, and no datatypes",
            })?;
            let dst = Vec::from_iter(dst.shape());
            if array.form.broadcast(&dst).is_none() {
                let shape = array.form.shape.clone();
                return Err(Error::CoefficientShape { name, shape, dst });
            }
        }
        self.coefficients
            .get_or_insert_with(|| Box::new(Values::neutral()))[which] = values;
        Ok(())
    }

    pub fn coefficients(&self) -> impl Iterator<Item = &Values> {
        self.coefficients.iter().flat_map(|both| both.iter())
    }

    /// Both sides, if they are arrays of one shape with whole units of the operation in an element.
    pub fn arrays_of_scalars(&self) -> Option<[&Array<'a>; 2]> {
        let [dst, src] = Side::BOTH.map(|side| {
            let array = self.views[side as usize].selection.as_array();
            array.filter(|it| {
                it.layout
                    .element_size()
                    .is_multiple_of(self.terms.unit(side))
            })
        });
        Some([dst?, src?]).filter(|[dst, src]| dst.shape().eq(src.shape()))
    }

    /// The loops that walk both sides. The run is in bytes for a plain copy, and otherwise one scalar.
    /// The pair is not empty.
    pub fn joint_nest(&self) -> Option<Nest> {
        let (operation, units) = (
            self.terms.operation,
            Side::BOTH.map(|side| self.terms.unit(side)),
        );
        if operation != Operation::Replace && self.terms.scalar.is_none() {
            return None;
        }
        let Some(arrays) = self.arrays_of_scalars() else {
            let levels = |side: Side| {
                self.views[side as usize]
                    .selection
                    .levels(side, units[side as usize])
            };
            return Levels::join([levels(Side::Destination)?, levels(Side::Source)?]);
        };
        let mut nest = Nest::join(arrays.map(|array| (&array.layout, array.listed_axis())));
        if operation == Operation::Replace {
            return Some(nest);
        }
        for (which, (values, scalar)) in self
            .coefficients()
            .zip(self.coefficient_types())
            .enumerate()
        {
            if let Some((array, scalar)) = values.array().zip(scalar) {
                let strides = array.form.broadcast(&Vec::from_iter(arrays[0].shape()))?;
                for (axis, stride) in nest.axes.iter_mut().zip(strides) {
                    axis.coefficients[which] = stride * scalar.size() as isize;
                }
            }
        }
        let [dst, src] = units.map(|unit| AxisStep::even(unit as isize));
        let in_element = std::mem::replace(&mut nest.run, 1) / units[0];
        nest.axes.push(Axis::new(in_element, dst, src));
        Some(nest)
    }

    /// The type in which each array of coefficients is read; none for a number.
    pub fn coefficient_types(&self) -> [Option<Scalar>; 2] {
        let (Some(both), Operation::Convert(conversion)) =
            (&self.coefficients, self.terms.operation)
        else {
            return [None; 2];
        };
        let in_place = |on_gpu: Option<(u32, Scalar)>| {
            on_gpu.map_or(conversion.working(), |(_, scalar)| scalar)
        };
        both.each_ref()
            .map(|values| Some(in_place(values.array()?.form.on_gpu)))
    }

    /// Whether the source must first go to a temporary, because only a nest can add up or drop the
    /// destination's rows, and none walks both sides as they are.
    pub fn needs_detour(&self) -> bool {
        let dst = &self.views[0].selection;
        let needs_nest = self.terms.repeats || dst.indices().is_some_and(Indices::skips);
        needs_nest
            && dst.bytes() > 0
            && self.arrays_of_scalars().is_none()
            && self.joint_nest().is_none()
    }

    /// The memory that it touches, index lists and coefficients included.
    pub fn extents(&self) -> impl Iterator<Item = (Side, &Extent, Access)> {
        let coefficients = self.coefficients().filter_map(Values::on_device);
        let views = Side::BOTH.into_iter().zip(&self.views);
        views
            .flat_map(|(side, view)| {
                let access = if side == Side::Destination {
                    Access::Write
                } else {
                    Access::Read
                };
                let list = match view.selection.entries() {
                    Some(Entries::Device(list)) => Some((side, &list.extent, Access::Read)),
                    _ => None,
                };
                [(side, &view.extent, access)].into_iter().chain(list)
            })
            .chain(coefficients.map(|view| (Side::Source, &view.extent, Access::Read)))
    }

    pub fn accumulate(&mut self, reduction: Reduction) -> Result<()> {
        let [dst, src] = self.views.each_ref().map(|view| &view.selection);
        if dst.bytes() == 0 {
            return Ok(());
        }
        if matches!(self.terms.operation, Operation::Convert(_)) || dst.is_swapped || src.is_swapped
        {
            let conversion = self.conversion()?;
            reduction.check(conversion.to)?;
            self.set_conversion(Conversion {
                reduction: Some(reduction),
                ..conversion
            });
            return Ok(());
        }
        // An array of bytes opposite a datatype is that datatype, packed.
        let is_packed = |array: &Selection<'_>, other: &Selection<'_>| {
            matches!(array.scalar, None | Some(Scalar::U8 | Scalar::Byte))
                && array.as_array().is_some()
                && other.as_array().is_none()
        };
        let types = match (scalars(dst), scalars(src)) {
            (types, _) if is_packed(src, dst) => types,
            (_, types) if is_packed(dst, src) && types.only().is_some() => types,
            (types, _) if types.is_empty() => {
                return Err(Error::NoSingleScalar {
                    side: Side::Destination,
                });
            }
            (types, same) if types == same => types,
            (dst, src) => {
                let (dst, src) = (dst.iter().collect(), src.iter().collect());
                return Err(Error::ScalarMismatch { dst, src });
            }
        };
        for scalar in types.iter() {
            reduction.check(scalar)?;
            check_whole_scalars(dst, Side::Destination, scalar)?;
        }
        // Engines read each number of the source in one piece.
        match (types.only(), &dst.pattern) {
            (None, Pattern::Typed(typed)) if !lines_up(typed, src) => {
                return Err(Error::ScalarsOutOfStep);
            }
            (Some(scalar), _) => check_whole_scalars(src, Side::Source, scalar)?,
            _ => {}
        }
        self.set_operation(Operation::Accumulate(reduction), types.only());
        Ok(())
    }
}

/// What makes the source's numbers the destination's.
fn conversion_between(views: &[Checked<'_>; 2]) -> Result<Conversion> {
    let [to, from] = Side::BOTH.map(|side| {
        let selection = &views[side as usize].selection;
        match scalars(selection).only() {
            Some(scalar) => check_whole_scalars(selection, side, scalar).map(|()| scalar),
            // An empty datatype has no numbers to convert.
            None if selection.as_array().is_none() && scalars(selection).is_empty() => {
                Ok(Scalar::F64)
            }
            _ => Err(Error::NoSingleScalar { side }),
        }
    });
    let (to, from) = (to?, from?);
    check_conversion(to, from)?;
    let is_swapped =
        |side: usize, scalar: Scalar| views[side].selection.is_swapped && scalar.size() > 1;
    Ok(Conversion {
        swapped: [is_swapped(0, to), is_swapped(1, from)],
        ..Conversion::new(to, from)
    })
}

/// The kinds of number in it, as far as they are known.
fn scalars(selection: &Selection<'_>) -> ScalarSet {
    match &selection.pattern {
        Pattern::Array(_) => selection.scalar.map(ScalarSet::of).unwrap_or_default(),
        Pattern::Typed(typed) if typed.span.is_empty() => ScalarSet::default(),
        Pattern::Typed(typed) => typed.layout.root().node.scalars(),
    }
}

fn check_whole_scalars(selection: &Selection<'_>, side: Side, scalar: Scalar) -> Result<()> {
    let is_whole = match &selection.pattern {
        // A flat buffer of bytes holds whole numbers, though its elements do not.
        Pattern::Array(array) => array.run().is_multiple_of(scalar.size()),
        Pattern::Typed(typed) => typed.has_whole_scalars(),
    };
    is_whole
        .then_some(())
        .ok_or(Error::SplitScalar { side, scalar })
}

/// Whether no number of `dst`, which has several types, is split across runs of `src`.
fn lines_up(dst: &Typed<'_>, src: &Selection<'_>) -> bool {
    match &src.pattern {
        Pattern::Array(array) => array.run() == array.bytes(),
        Pattern::Typed(src) => src.layout.is_contiguous(src.count) || dst.has_boundaries_of(src),
    }
}

/// Two arrays agree in shape and element; anything else, in size. Sizes count `units` bytes.
#[inline(always)]
pub(crate) fn check_agreement([dst, src]: [&Checked<'_>; 2], units: [usize; 2]) -> Result<()> {
    let (dst, src) = (&dst.selection, &src.selection);
    let differ = |dst: usize, src: usize| dst / units[0] != src / units[1];
    let has_shape = !(dst.takes_any_shape || src.takes_any_shape);
    match (dst.as_array().filter(|_| has_shape), src.as_array()) {
        (Some(dst), Some(src)) if !dst.shape().eq(src.shape()) => Err(Error::ShapeMismatch {
            dst: dst.shape().collect(),
            src: src.shape().collect(),
        }),
        (Some(dst), Some(src)) if differ(dst.layout.element_size(), src.layout.element_size()) => {
            Err(Error::ElementMismatch {
                dst: dst.layout.element_size(),
                src: src.layout.element_size(),
            })
        }
        _ if differ(dst.bytes(), src.bytes()) => Err(Error::SizeMismatch {
            dst: dst.bytes(),
            src: src.bytes(),
        }),
        _ => Ok(()),
    }
}

/// The scalar that `T` is, if it is one.
pub(crate) fn scalar_of<T: 'static>() -> Option<Scalar> {
    macro_rules! known {
        ($($type:ty => $scalar:ident),*) => { [$((TypeId::of::<$type>(), Scalar::$scalar)),*] };
    }
    let known = known!(
        u8 => U8, u16 => U16, u32 => U32, u64 => U64, usize => U64, i8 => I8, i16 => I16, i32 => I32, i64 => I64, isize => I64,
        half::f16 => F16, half::bf16 => BF16, f32 => F32, f64 => F64
    );
    let known = known.into_iter();
    #[cfg(feature = "num-complex-0-4")]
    let known = known.chain(known!(num_complex::Complex32 => C64, num_complex::Complex64 => C128));
    known
        .into_iter()
        .find(|(id, _)| *id == TypeId::of::<T>())
        .map(|(_, scalar)| scalar)
}
