//! Plans that are ready to run: their routes, with what those have uploaded.

mod cache;
mod footprint;
mod subplan;

use std::borrow::{BorrowMut, Cow};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use restride_layout::Listed;

pub(crate) use self::subplan::Subplan;
use super::blocking::{blocking, load_kernels};
use crate::base::operation::Operation;
use crate::describe::Extent;
use crate::describe::coefficient::{Form, Values};
use crate::describe::selection::{Pattern, Typed};
use crate::describe::transfer::{Pair, Terms};
use crate::engine::Machine;
use crate::plan::{Drive, lowering};
use crate::sync::Tenure;
use crate::{Explanation, HostArray, Result, Strided, Transfer};

const NO_BATCH: u64 = u64::MAX;

/// How to run a copy, kept for running it again on other addresses and index lists. It holds no
/// memory of the copy's, and is cheap to clone.
///
/// ```
/// use restride::{Plan, Strided, Transfer, View};
///
/// let every_other = Strided::of::<u8>(&[6])?.slice(0, 1, 3, 2)?;
/// let (first, second, mut out) = ([0_u8, 1, 2, 3, 4, 5], [6_u8, 7, 8, 9, 10, 11], [0_u8; 3]);
/// let plan = Plan::new(&Transfer::new(&mut out, View::new(&first, &every_other)?)?)?;
/// plan.run(Transfer::new(&mut out, View::new(&second, &every_other)?)?)?;
/// assert_eq!(out, [7, 9, 11]);
/// # Ok::<(), restride::Error>(())
/// ```
#[derive(Clone)]
pub struct Plan(Arc<Planned>);

struct Planned {
    /// What it was made for, in order.
    keys: Vec<Key>,
    detours: bool,
    /// The stamp of the latest batch that it was seen to fit.
    fitted: AtomicU64,
    /// The bytes of a detour's temporaries.
    detour_bytes: usize,
    /// Each with the numbers of its pairs, which after a detour are those of the longer batch.
    subplans: Vec<(Subplan, Vec<usize>)>,
    /// A transfer that names a file has this and no subplans, since it is planned a portion at a time.
    with_files: Option<Box<Explanation>>,
}

/// What some pairs in a row have in common. Most batches are many pairs of a few kinds.
struct Key {
    shapes: [SelectionShape; 2],
    terms: Terms,
    /// Empty unless the operation scales.
    coefficients: Box<[CoefficientKey]>,
    /// The number of the pair after the last of them.
    end: usize,
}

impl Key {
    fn of_pairs(pairs: &[Pair<'_>]) -> Vec<Key> {
        let mut keys: Vec<Key> = Vec::with_capacity(1);
        for (pair, end) in pairs.iter().zip(1..) {
            match keys.last_mut() {
                Some(key) if key.fits(pair) => key.end = end,
                _ => keys.push(Key {
                    shapes: (pair.views.each_ref())
                        .map(|view| SelectionShape::of(&view.selection.pattern)),
                    terms: pair.terms,
                    coefficients: pair
                        .coefficients()
                        .map(|it| CoefficientKey::of(it, pairs.len()))
                        .collect(),
                    end,
                }),
            }
        }
        keys.shrink_to_fit();
        keys
    }

    fn fits(&self, pair: &Pair<'_>) -> bool {
        let mut sides = self.shapes.iter().zip(&pair.views);
        self.terms == pair.terms
            && sides.all(|(shape, view)| shape.fits(&view.selection.pattern))
            && (self.coefficients.iter().zip(pair.coefficients())).all(|(key, it)| key.fits(it))
    }
}

/// What a plan takes for granted about a scale or a bias.
enum CoefficientKey {
    AnyNumber,
    /// The pairs of a batch share a launch if their numbers are equal, so there the bits matter.
    Number(u64),
    Array(Form),
}

impl CoefficientKey {
    fn of(values: &Values, pairs: usize) -> CoefficientKey {
        match values {
            Values::Number(_) if pairs == 1 => CoefficientKey::AnyNumber,
            Values::Number(number) => CoefficientKey::Number(number.to_bits()),
            Values::Array(array) => CoefficientKey::Array(array.form.clone()),
        }
    }

    fn fits(&self, values: &Values) -> bool {
        match self {
            CoefficientKey::AnyNumber => values.array().is_none(),
            CoefficientKey::Number(bits) => values.number_bits() == Some(*bits),
            CoefficientKey::Array(form) => values.array().is_some_and(|it| it.form == *form),
        }
    }
}

/// A selection without its offset and the contents of its list.
enum SelectionShape {
    Array(Strided, Option<Listed>),
    Typed(Typed<'static>),
}

impl SelectionShape {
    fn of(pattern: &Pattern<'_>) -> SelectionShape {
        match pattern {
            Pattern::Array(array) => {
                SelectionShape::Array(array.layout.clone(), array.listed_axis())
            }
            Pattern::Typed(typed) => SelectionShape::Typed(typed.owned()),
        }
    }

    fn fits(&self, pattern: &Pattern<'_>) -> bool {
        match (self, pattern) {
            (SelectionShape::Array(layout, listed), Pattern::Array(array)) => {
                *listed == array.listed_axis() && layout.same_but_for_offset(&array.layout)
            }
            (SelectionShape::Typed(planned), Pattern::Typed(typed)) => {
                planned.same_but_for_offset(typed)
            }
            _ => false,
        }
    }
}

impl Plan {
    /// Plans `transfer`, and compiles and loads the kernels that it needs. Nothing is copied.
    ///
    /// # Errors
    /// [`Error::Cuda`](crate::Error::Cuda) if a kernel cannot be compiled or loaded,
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory) if there is no room for the plan, and
    /// [`Error::File`](crate::Error::File) if the [tuning file](crate::Tuning::current) is bad.
    pub fn new(transfer: &Transfer<'_>) -> Result<Plan> {
        let plan = Plan::recent(transfer)?;
        for (subplan, _) in plan.subplans() {
            subplan.connect()?;
            load_kernels(subplan.route(Drive::Blocking))?;
            subplan.insist_on_kernels(Drive::Blocking);
            subplan.insist_on_kernels(Drive::Queued);
        }
        Ok(plan)
    }

    /// For front ends: a plan for a copy that the user gave none for. Like [`copy`](crate::copy), it
    /// runs on a shipped kernel until its own is compiled. Casts and reductions have none, so their
    /// kernels are loaded here, and a missing compiler shows before any byte has moved.
    ///
    /// # Errors
    /// Those of [`Plan::new`].
    #[doc(hidden)]
    pub fn for_one_run(transfer: &Transfer<'_>) -> Result<Plan> {
        let plan = Plan::recent(transfer)?;
        for (subplan, _) in plan.subplans() {
            if subplan.request().operation() != Operation::Replace {
                subplan.connect()?;
                load_kernels(subplan.route(Drive::Blocking))?;
            }
        }
        Ok(plan)
    }

    /// Runs `transfer`, given by value or by `&mut`, and returns when that is done. If its layouts,
    /// alignment, overlap or kinds of memory are not those planned for, it is planned afresh.
    ///
    /// # Errors
    /// Those of [`Transfer::run`].
    pub fn run<'a>(&self, mut transfer: impl BorrowMut<Transfer<'a>>) -> Result<()> {
        let transfer = transfer.borrow_mut();
        blocking(&*self.fitted_to(transfer)?, transfer)
    }

    /// This plan if it fits `transfer`, or else one that does.
    pub(crate) fn fitted_to(&self, transfer: &Transfer<'_>) -> Result<Cow<'_, Plan>> {
        if self.fits(transfer) {
            Ok(Cow::Borrowed(self))
        } else {
            Plan::recent(transfer).map(Cow::Owned)
        }
    }

    /// What [`Plan::run`] does. Printing a plan prints this.
    pub fn explain(&self) -> Explanation {
        if let Some(explanation) = &self.0.with_files {
            return Explanation::clone(explanation).with_detour(self.0.detour_bytes);
        }
        Subplan::explain(self.subplans().map(|(subplan, _)| subplan), Drive::Blocking)
            .with_detour(self.0.detour_bytes)
    }

    pub(crate) fn has_file(&self) -> bool {
        self.0.with_files.is_some()
    }

    pub(crate) fn subplans(&self) -> impl ExactSizeIterator<Item = (&Subplan, &[usize])> {
        self.0
            .subplans
            .iter()
            .map(|(subplan, pairs)| (subplan, &pairs[..]))
    }

    pub(crate) fn on_machine(transfer: &Transfer<'_>, machine: Machine) -> Result<Plan> {
        let mut detour_bytes = 0;
        let imagine = |memory, len: usize| {
            detour_bytes += len;
            Ok(Extent {
                address: 0,
                len,
                memory: Some(memory),
                tenure: Tenure::Promised,
            })
        };
        let detour = transfer
            .detours
            .then(|| transfer.by_detour(imagine))
            .transpose()?;
        let pairs = &detour.as_ref().unwrap_or(transfer).pairs;
        footprint::check_room_to_plan(pairs)?;
        let with_files =
            (transfer.has_file()).then(|| Explanation::of_files(&transfer.pairs, &machine));
        let partition = match with_files {
            Some(_) => Vec::new(),
            None => lowering::partition(pairs, &machine),
        };
        footprint::check_room_for_subplans(pairs, partition.len())?;
        let subplans = partition.into_iter().map(|numbers| {
            let members: Vec<_> = numbers.iter().map(|&number| &pairs[number]).collect();
            Ok((Subplan::new(lowering::request(&members)?, machine), numbers))
        });
        Ok(Plan(Arc::new(Planned {
            keys: Key::of_pairs(&transfer.pairs),
            detours: transfer.detours,
            fitted: AtomicU64::new(NO_BATCH),
            detour_bytes,
            subplans: subplans.collect::<Result<_>>()?,
            with_files: with_files.map(Box::new),
        })))
    }

    /// The same subplans on other routes, in a plan that fits no transfer.
    #[cfg(test)]
    pub(crate) fn rerouted(
        &self,
        drive: Drive,
        route: impl Fn(&crate::engine::Request) -> crate::plan::Route,
    ) -> Plan {
        let subplans = self.subplans().map(|(subplan, pairs)| {
            let subplan = subplan.with_route(drive, route(subplan.request()));
            (subplan, pairs.to_vec())
        });
        Plan(Arc::new(Planned {
            keys: Vec::new(),
            detours: false,
            fitted: AtomicU64::new(NO_BATCH),
            detour_bytes: 0,
            subplans: subplans.collect(),
            with_files: None,
        }))
    }

    pub(super) fn fits(&self, transfer: &Transfer<'_>) -> bool {
        let Some(stamp) = transfer.stamp() else {
            return self.has_keys_of(transfer);
        };
        let fits = self.0.fitted.load(Relaxed) == stamp || self.has_keys_of(transfer);
        if fits {
            self.0.fitted.store(stamp, Relaxed);
        }
        fits
    }

    #[inline]
    fn is_one_copy_between(&self, sides: [&HostArray<'_>; 2], terms: &Terms) -> bool {
        let fits = |(shape, side): (&SelectionShape, &HostArray<'_>)| match shape {
            SelectionShape::Array(layout, None) => side.has_layout(layout),
            _ => false,
        };
        let ([key], [_]) = (&self.0.keys[..], &self.0.subplans[..]) else {
            return false;
        };
        (key.end, self.0.detours, &key.terms) == (1, false, terms)
            && key.shapes.iter().zip(sides).all(fits)
    }

    fn has_keys_of(&self, transfer: &Transfer<'_>) -> bool {
        let (keys, mut start) = (&self.0.keys, 0);
        let count = keys.last().map_or(0, |key| key.end);
        (count, self.0.detours) == (transfer.pairs.len(), transfer.detours)
            && keys.iter().all(|key| {
                let pairs = &transfer.pairs[std::mem::replace(&mut start, key.end)..key.end];
                pairs.iter().all(|pair| key.fits(pair))
            })
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.explain().fmt(f)
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Plan").field(&self.explain()).finish()
    }
}
