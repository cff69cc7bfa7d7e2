//! Many small copies between strided arrays, each kept in a few words.
//!
//! A [`Batch`](crate::Batch) keeps every copy's layouts, and writes them all into a table. For
//! copies of a few kilobytes that takes far longer than moving the bytes. Here a copy is only its
//! addresses and the number of a *routine*, which all copies with the same layouts share. Copies that
//! reach a GPU have no routine, and go as one transfer (`runs`).
//!
//! Nothing here reports an error. Whatever is invalid, overlaps or would run better as a batch is
//! *declined* before any byte moves, and the caller then makes a batch of the same copies.

use std::collections::HashMap;
use std::ops::Range;
use std::ptr::with_exposed_provenance_mut as pointer;
use std::sync::Arc;

use restride_cuda::running_driver;
use restride_layout::{check_room, may_repeat_bytes};
use smallvec::SmallVec;

use super::meet;
use super::routine::{HostArray, Routine, Wanted, addresses, is_same};
use crate::base::team::{piece_count, share, thread_limit};
use crate::base::tuning;
use crate::describe::transfer::spans_lie_apart;
use crate::engine::Machine;
use crate::engine::cpu::{LINE, Place, TRAFFIC_PER_THREAD, copy_long};
use crate::exec::profile;
use crate::{Memory, Reduction, Strided};

/// Several copies of a larger mean size are declined. Making a batch of them costs little beside
/// the copying, and a batch shares the bytes among threads more evenly.
const MOST_MEAN_BYTES: usize = 64 << 10;

/// Fewer copies that reach a GPU, or those of a larger mean size, gain little over a batch of them.
const FEWEST_WITH_GPU: usize = 16;
const MOST_MEAN_BYTES_WITH_GPU: usize = 256 << 10;

/// A contiguous copy of this size is planned, so that several threads can share it.
const SMALLEST_PLANNED: usize = TRAFFIC_PER_THREAD;

/// Copies are declined if they need more routines than `FREE_ROUTINES` and one for every
/// `COPIES_PER_ROUTINE` copies, since making those would take longer than making a batch.
const COPIES_PER_ROUTINE: usize = 16;
const FREE_ROUTINES: usize = 16;

/// More memory than a routine takes.
const BYTES_PER_ROUTINE: usize = 64 << 10;

/// For front ends: copies that give the bytes that a batch of them would, unless they are declined.
pub struct SmallCopies {
    copies: SmallVec<[SmallCopy; 1]>,
    routines: SmallVec<[Arc<Routine>; 2]>,
    /// The number of the latest copy's routine.
    latest: usize,
    /// The numbers of all routines but the first.
    by_fingerprint: Option<HashMap<u64, usize>>,
    /// The most copies that may be added.
    count: usize,
    /// The bytes that they write.
    bytes: usize,
    /// With no driver running, all memory is pageable.
    has_driver: bool,
    /// The GPU of all destinations, and that of all sources.
    pub(super) gpus: [Option<u32>; 2],
}

struct SmallCopy {
    /// The destination's and the source's, each from its lowest byte to just past its highest.
    spans: [Range<usize>; 2],
    /// None for a plain move of contiguous bytes.
    routine: Option<u32>,
}

impl SmallCopies {
    /// Room for `count` copies. None declines them all.
    #[inline]
    pub fn new(count: usize) -> Option<SmallCopies> {
        // Only a transfer can be recorded in a profile, or report a bad tuning file.
        if profile::is_watched() || !(tuning::is_known() || Machine::here().is_ok()) {
            return None;
        }
        let mut copies = SmallVec::new();
        copies.try_reserve_exact(count).ok()?;
        Some(SmallCopies {
            copies,
            routines: SmallVec::new(),
            latest: 0,
            by_fingerprint: None,
            count,
            bytes: 0,
            has_driver: running_driver().is_some(),
            gpus: [None; 2],
        })
    }

    /// Adds a copy between arrays of one shape on the host. It converts if their scalars differ, and otherwise
    /// their elements must be of one type. `None` declines it and all the others.
    #[inline(always)]
    pub fn push(
        &mut self,
        dst: &HostArray<'_>,
        src: &HostArray<'_>,
        reduction: Option<Reduction>,
    ) -> Option<()> {
        if !is_same(dst.shape, src.shape) || self.copies.len() == self.count {
            return None;
        }
        self.gpu().is_none().then_some(())?;
        // The bytes of each side, if both are short contiguous runs. Those need no layouts.
        let lens = dst.contiguous_bytes().zip(src.contiguous_bytes());
        let lens = lens.filter(|&(to, from)| to.max(from) < SMALLEST_PLANNED);
        let wanted = Wanted {
            sides: [dst, src],
            reduction,
            is_short_run: lens.is_some(),
        };
        let (spans, routine) = match lens {
            Some((to, from)) => {
                self.count_bytes(to)?;
                let is_number = |side: &HostArray<'_>| {
                    (side.scalar).is_some_and(|scalar| scalar.size() == side.element_size)
                };
                let routine = match dst.scalar == src.scalar && reduction.is_none() {
                    true if to == from => None,
                    false if is_number(dst) && is_number(src) => Some(self.routine_for(&wanted)?),
                    _ => return None,
                };
                let span = |start: usize, len| Some(start..start.checked_add(len)?);
                ([span(dst.address, to)?, span(src.address, from)?], routine)
            }
            None => {
                let mut lens = dst.shape.iter();
                self.count_bytes(lens.try_fold(dst.element_size, |all, &it| all.checked_mul(it))?)?;
                let routine = self.routine_for(&wanted)?;
                let [to, from] = self.routines[routine].layouts.as_ref()?;
                let spans = [addresses(to, dst.address)?, addresses(from, src.address)?];
                (spans, Some(routine))
            }
        };
        if !spans[0].is_empty() {
            if self.has_driver && !spans.iter().all(is_pageable) {
                return None;
            }
            let routine = routine.map(u32::try_from).transpose().ok()?;
            self.copies.push(SmallCopy { spans, routine });
        }
        Some(())
    }

    /// Whether that many copies might be taken if they reach a GPU.
    pub fn suit_gpu(count: usize) -> bool {
        count >= FEWEST_WITH_GPU
    }

    /// Adds a move of contiguous bytes. `gpus` has those of the destination and the source, and at least
    /// one. `None` declines it and all the others, as it does if some other copy takes another route.
    #[inline(always)]
    pub fn push_with_gpu(
        &mut self,
        [dst, src]: [&HostArray<'_>; 2],
        gpus: [Option<u32>; 2],
    ) -> Option<()> {
        if self.copies.is_empty() && self.gpu().is_none() {
            self.gpus = gpus;
        }
        let bytes = dst.contiguous_bytes()?;
        self.bytes = self.bytes.checked_add(bytes)?;
        let suits = gpus == self.gpus
            && gpus.iter().flatten().all(|&gpu| Some(gpu) == self.gpu())
            && is_same(dst.shape, src.shape)
            && src.contiguous_bytes() == Some(bytes)
            && self.copies.len() < self.count
            && self.bytes <= self.count.saturating_mul(MOST_MEAN_BYTES_WITH_GPU);
        let span = |start: usize| Some(start..start.checked_add(bytes)?);
        let spans = suits.then_some([span(dst.address)?, span(src.address)?])?;
        if bytes > 0 {
            let routine = None;
            self.copies.push(SmallCopy { spans, routine });
        }
        Some(())
    }

    /// The GPU that the copies reach. They are then made by their [transfer](SmallCopies::transfer).
    #[inline(always)]
    pub fn gpu(&self) -> Option<u32> {
        self.gpus[0].or(self.gpus[1])
    }

    #[inline(always)]
    fn count_bytes(&mut self, bytes: usize) -> Option<()> {
        self.bytes = self.bytes.checked_add(bytes)?;
        let most = self.count.saturating_mul(MOST_MEAN_BYTES);
        (self.count == 1 || self.bytes <= most.max(SMALLEST_PLANNED)).then_some(())
    }

    /// The number of a routine that suits the copy.
    #[inline(always)]
    fn routine_for(&mut self, wanted: &Wanted<'_>) -> Option<usize> {
        if !(self.routines.get(self.latest)).is_some_and(|latest| latest.suits(wanted)) {
            self.latest = self.find_or_add(wanted)?;
        }
        Some(self.latest)
    }

    /// Most calls have one routine, which is kept out of the map so that none need be allocated.
    fn find_or_add(&mut self, wanted: &Wanted<'_>) -> Option<usize> {
        let number = self.routines.len();
        if let Some(first) = self.routines.first() {
            if first.suits(wanted) {
                return Some(0);
            }
            let (numbers, key) = (
                self.by_fingerprint.get_or_insert_default(),
                wanted.fingerprint(),
            );
            if let Some(&known) = numbers.get(&key) {
                return self.routines[known].suits(wanted).then_some(known);
            } else if number >= FREE_ROUTINES + self.count / COPIES_PER_ROUTINE {
                return None;
            } else if number.is_multiple_of(FREE_ROUTINES) {
                check_room(FREE_ROUTINES, BYTES_PER_ROUTINE).ok()?;
            }
            numbers.try_reserve(1).ok()?;
            numbers.insert(key, number);
        }
        self.routines.try_reserve(1).ok()?;
        self.routines.push(Routine::recent(wanted)?);
        Some(number)
    }

    /// The bytes that the copies write.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The addresses between which each copy that is not empty writes, and those where it reads.
    pub fn spans(&self) -> impl ExactSizeIterator<Item = &[Range<usize>; 2]> + Clone {
        self.copies.iter().map(|copy| &copy.spans)
    }

    /// Whether a quick test shows that no destination shares a byte with a source or another
    /// destination. False only means that it could not.
    #[inline]
    pub fn lie_apart(&self) -> bool {
        match &self.copies[..] {
            [] => true,
            [only] => !meet(&only.spans[0], &only.spans[1]),
            _ => {
                let whole = self.destinations_as_one();
                whole.is_some_and(|(layout, span)| self.lie_apart_in(&layout, span))
                    || spans_lie_apart(self.spans())
            }
        }
    }

    /// The same, for a caller who knows that the destinations are separate parts of `whole`.
    pub fn lie_apart_as_parts_of(&self, whole: &HostArray<'_>) -> bool {
        whole.layout(0).is_some_and(|layout| {
            addresses(&layout, whole.address).is_some_and(|span| self.lie_apart_in(&layout, span))
        })
    }

    fn lie_apart_in(&self, whole: &Strided, span: Range<usize>) -> bool {
        !may_repeat_bytes(whole) && !self.spans().any(|[_, read]| meet(read, &span))
    }

    /// The destinations as one array with its span, if they are strided alike and evenly spaced.
    /// The spans of such parts may all meet, as those of a matrix's columns do.
    fn destinations_as_one(&self) -> Option<(Strided, Range<usize>)> {
        let (first, last) = (self.copies.first()?, self.copies.last()?);
        let [part, _] = self.routines[first.routine? as usize].layouts.as_ref()?;
        let step_of = |two: &[SmallCopy]| two[1].spans[0].start.wrapping_sub(two[0].spans[0].start);
        let step = step_of(self.copies.get(..2)?);
        let mut neighbours = self.copies.windows(2);
        if !neighbours.all(|two| two[1].routine == first.routine && step_of(two) == step) {
            return None;
        }
        let shape = [&[self.copies.len()], part.shape()].concat();
        let strides = [&[step as isize], part.strides()].concat();
        let layout = Strided::new(part.element_size(), &shape, &strides, 0).ok()?;
        let (first, last) = (&first.spans[0], &last.spans[0]);
        Some((layout, first.start.min(last.start)..first.end.max(last.end)))
    }

    /// Makes the copies, which reach no GPU, and returns when they are done.
    ///
    /// # Safety
    /// The copies lie apart. Their arrays are allocated, the destinations may be written, and nothing
    /// else writes either or reads the destinations meanwhile.
    #[inline]
    pub unsafe fn run(&self) {
        let traffic = (self.bytes.saturating_add(self.copies.len() * LINE)).saturating_mul(2);
        let wanted = (traffic / TRAFFIC_PER_THREAD).min(self.copies.len());
        let threads = if wanted > 1 {
            wanted.min(thread_limit())
        } else {
            1
        };
        if threads == 1 {
            // SAFETY: the function's contract.
            return (self.copies.iter()).for_each(|copy| unsafe { self.run_one(copy) });
        }
        // Threads share out the copies that take one thread each. The others follow, one at a time.
        let takes_threads = Vec::from_iter(self.routines.iter().map(|it| it.takes_threads()));
        let run_those = |numbers: Range<usize>, with_threads: bool| {
            for copy in &self.copies[numbers] {
                if copy.routine.is_some_and(|at| takes_threads[at as usize]) == with_threads {
                    // SAFETY: the function's contract, and each copy is made once.
                    unsafe { self.run_one(copy) };
                }
            }
        };
        let count = self.copies.len();
        let piece = count.div_ceil(piece_count(traffic, threads));
        share(threads, count, piece, &|numbers| run_those(numbers, false));
        if takes_threads.contains(&true) {
            run_those(0..count, true);
        }
    }

    /// # Safety
    /// As for [`SmallCopies::run`].
    #[inline(always)]
    unsafe fn run_one(&self, copy: &SmallCopy) {
        let [to, from] = &copy.spans;
        let (dst, src) = (pointer(to.start), pointer::<u8>(from.start).cast_const());
        // SAFETY: the function's contract, and the routine suits the copy.
        unsafe {
            match copy.routine {
                None => copy_long(Place { dst, src }, to.len()),
                Some(number) => self.routines[number as usize].run(&copy.spans),
            }
        }
    }
}

pub(super) fn is_pageable(span: &Range<usize>) -> bool {
    Memory::of(pointer(span.start), span.len()) == Ok(Memory::Pageable)
}
