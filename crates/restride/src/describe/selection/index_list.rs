//! A snapshot of an index list, with what has been worked out about it.

use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};
use std::{fmt, iter};

use parking_lot::Mutex;

use super::index::widened;
use super::{IndexType, Negative};
use crate::device::memory::Uploads;
use crate::{Error, Result, Side};

/// An index list that is checked once, and uploaded once to each GPU that reads it, however many
/// copies use it. Clones share all of that.
///
/// ```
/// use restride::{IndexList, Selection, Strided, View};
///
/// let list = IndexList::new(&[2, 0]);
/// for (row, expected) in [([1, 2, 3], [3, 1]), ([4, 5, 6], [6, 4])] {
///     let chosen = Selection::indexed(Strided::of::<i32>(&[3])?, 0, &list)?;
///     let mut values = [0; 2];
///     restride::copy(&mut values, View::new(&row, chosen)?)?;
///     assert_eq!(values, expected);
/// }
/// # Ok::<(), restride::Error>(())
/// ```
#[derive(Clone)]
pub struct IndexList(Arc<ListContents>);

struct ListContents {
    values: Entries,
    range: RangeInclusive<i64>,
    repeated: OnceLock<Option<i64>>,
    uploads: Uploads,
    /// The same with negative entries counted from the end, and the length of the axis for that.
    wrapped: Mutex<Option<(usize, IndexList)>>,
}

/// Narrow where they fit, which halves what engines read.
enum Entries {
    Narrow(Box<[i32]>),
    Wide(Box<[i64]>),
    /// There was no memory for a snapshot of `len` entries. No selection takes such a list.
    Lost {
        len: usize,
        error: Error,
    },
}

impl IndexList {
    /// A snapshot of `entries`. If there is no memory for it, [`IndexList::prepare`] and
    /// [`Selection::indexed`](crate::Selection::indexed) give [`Error::OutOfMemory`].
    pub fn new<I: IndexType>(entries: &[I]) -> IndexList {
        let values = entries.iter().map(|&entry| widened(entry));
        let (least, most) = extremes(entries);
        let values = if least >= i32::MIN.into() && most <= i32::MAX.into() {
            collected(values.map(|entry| entry as i32)).map(|values| Entries::Narrow(values.into()))
        } else {
            collected(values).map(|values| Entries::Wide(values.into()))
        };
        let len = entries.len();
        let values = values.unwrap_or_else(|error| Entries::Lost { len, error });
        IndexList(Arc::new(ListContents {
            values,
            range: least..=most,
            repeated: OnceLock::new(),
            uploads: Uploads::default(),
            wrapped: Mutex::default(),
        }))
    }

    /// Refuses a list for whose snapshot there was no memory.
    pub(crate) fn check_snapshot(&self) -> Result<()> {
        match &self.0.values {
            Entries::Lost { error, .. } => Err(error.clone()),
            Entries::Narrow(_) | Entries::Wide(_) => Ok(()),
        }
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        match &self.0.values {
            Entries::Narrow(values) => values.len(),
            Entries::Wide(values) => values.len(),
            Entries::Lost { len, .. } => *len,
        }
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn is_wide(&self) -> bool {
        matches!(self.0.values, Entries::Wide(_))
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        match &self.0.values {
            Entries::Narrow(values) => bytemuck::cast_slice(values),
            Entries::Wide(values) => bytemuck::cast_slice(values),
            Entries::Lost { .. } => &[],
        }
    }

    pub(crate) fn get(&self, position: usize) -> i64 {
        match &self.0.values {
            Entries::Narrow(values) => values[position].into(),
            Entries::Wide(values) => values[position],
            Entries::Lost { .. } => *self.range().start(),
        }
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = i64> {
        (0..self.len()).map(|position| self.get(position))
    }

    /// The entries that name a row, which negative ones do not.
    pub(crate) fn rows(&self) -> impl Iterator<Item = i64> {
        self.iter().filter(|&entry| entry >= 0)
    }

    /// Its [rows](IndexList::rows) in rising order.
    pub(crate) fn sorted(&self) -> Result<Vec<i64>> {
        let mut sorted = collected(self.iter())?;
        sorted.retain(|&entry| entry >= 0);
        sorted.sort_unstable();
        Ok(sorted)
    }

    pub(crate) fn has_negative(&self) -> bool {
        *self.range().start() < 0
    }

    /// The list with negative entries counted from the end of an axis. One that reaches past its
    /// start stays as it is, for an error to name.
    pub(crate) fn wrapped(&self, axis_len: usize) -> Result<IndexList> {
        if !self.has_negative() {
            return Ok(self.clone());
        }
        let known = self.0.wrapped.try_lock().and_then(|known| known.clone());
        if let Some((_, list)) = known.filter(|(len, _)| *len == axis_len) {
            return Ok(list);
        }
        let len = axis_len as i64;
        let wrap = |entry| {
            if (-len..0).contains(&entry) {
                entry + len
            } else {
                entry
            }
        };
        let list = IndexList::new(&collected(self.iter().map(wrap))?);
        list.check_snapshot()?;
        if let Some(mut known) = self.0.wrapped.try_lock() {
            *known = Some((axis_len, list.clone()));
        }
        Ok(list)
    }

    /// From the least entry to the greatest.
    pub(crate) fn range(&self) -> &RangeInclusive<i64> {
        &self.0.range
    }

    /// A row that it names twice, if there is one.
    pub(crate) fn repeated(&self) -> Result<Option<i64>> {
        if let Some(&known) = self.0.repeated.get() {
            return Ok(known);
        }
        let least = *self.range().start().max(&0);
        let words = self.range().end().abs_diff(least) as usize / 64 + 1;
        let found = if words > 4 * self.len() {
            let sorted = self.sorted()?;
            let twins = sorted.windows(2).find(|pair| pair[0] == pair[1]);
            twins.map(|pair| pair[0])
        } else {
            let mut seen = collected(iter::repeat_n(0_u64, words))?;
            self.rows().find(|entry| {
                let place = entry.abs_diff(least) as usize;
                let (word, bit) = (&mut seen[place / 64], 1 << (place % 64));
                std::mem::replace(word, *word | bit) & bit != 0
            })
        };
        Ok(*self.0.repeated.get_or_init(|| found))
    }

    /// The copies of [`IndexList::bytes`] on the GPUs that have read it.
    pub(crate) fn uploads(&self) -> &Uploads {
        &self.0.uploads
    }

    /// Refuses an entry outside the axis, unless it is one to skip. Wrapping has been done.
    pub(crate) fn check_range(
        &self,
        side: Side,
        axis_len: usize,
        negative: Negative,
    ) -> Result<()> {
        let is_bad = |&index: &i64| match usize::try_from(index) {
            Ok(row) => row >= axis_len,
            Err(_) => negative != Negative::Skip,
        };
        let extremes = [*self.range().start(), *self.range().end()];
        let bad = extremes
            .into_iter()
            .find(is_bad)
            .filter(|_| !self.is_empty());
        bad.map_or(Ok(()), |index| {
            Err(Error::BadIndex {
                side,
                index,
                axis_len,
            })
        })
    }

    pub(crate) fn refuse_repeats(&self) -> Result<()> {
        (self.repeated()?).map_or(Ok(()), |index| Err(Error::RepeatedIndex { index }))
    }
}

/// The least entry and the greatest. With none, the first is above the second.
fn extremes<I: IndexType>(entries: &[I]) -> (i64, i64) {
    #[inline(always)]
    fn find<I: IndexType>(entries: &[I]) -> (i64, i64) {
        let values = entries.iter().map(|&entry| widened(entry));
        values.fold((i64::MAX, i64::MIN), |(least, most), entry| {
            (least.min(entry), most.max(entry))
        })
    }
    // Older vectors cannot compare 64 bits, and this would be most of a snapshot's time.
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        /// # Safety
        /// The CPU has AVX2.
        #[target_feature(enable = "avx2")]
        fn with_avx2<I: IndexType>(entries: &[I]) -> (i64, i64) {
            find(entries)
        }
        // SAFETY: the CPU has AVX2.
        return unsafe { with_avx2(entries) };
    }
    find(entries)
}

/// `values` in a vector, or an error where `collect` would abort the process.
fn collected<T>(values: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let (mut all, len) = (Vec::new(), values.len());
    all.try_reserve_exact(len)
        .map_err(|_| Error::out_of_heap((len * size_of::<T>()) as u128))?;
    all.extend(values);
    Ok(all)
}

impl fmt::Debug for IndexList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IndexList")
            .field("len", &self.len())
            .field("range", self.range())
            .finish()
    }
}
