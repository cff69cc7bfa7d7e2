//! A snapshot of an index list, with what has been worked out about it.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::IndexType;
use crate::{Buffer, Memory, Result, View, copy};

/// An index list that is checked once, and uploaded once to each GPU that reads it, however many
/// copies use it. Clones share all of that.
#[derive(Clone)]
pub struct IndexList(Arc<Snapshot>);

struct Snapshot {
    values: Values,
    range: RangeInclusive<i64>,
    repeated: OnceLock<Option<i64>>,
    uploads: Mutex<Vec<Buffer<u8>>>,
}

/// Narrow where they fit, which halves what engines read.
enum Values {
    Narrow(Box<[i32]>),
    Wide(Box<[i64]>),
}

impl IndexList {
    /// A snapshot of `entries`.
    pub fn new<I: IndexType>(entries: &[I]) -> IndexList {
        let values = entries.iter().map(|&entry| entry.into());
        let (least, most) = values
            .clone()
            .fold((i64::MAX, i64::MIN), |(least, most), entry: i64| {
                (least.min(entry), most.max(entry))
            });
        let values = if least >= i32::MIN.into() && most <= i32::MAX.into() {
            Values::Narrow(values.map(|entry| entry as i32).collect())
        } else {
            Values::Wide(values.collect())
        };
        IndexList(Arc::new(Snapshot {
            values,
            range: least..=most,
            repeated: OnceLock::new(),
            uploads: Mutex::default(),
        }))
    }

    pub(super) fn read<I: IndexType>(view: View<'_>, len: usize) -> Result<IndexList> {
        let mut entries = Buffer::<I>::zeroed(Memory::Pageable, len)?;
        copy(&mut entries, view)?;
        Ok(IndexList::new(entries.as_slice()?))
    }

    /// Does now what the first copy to or from `memory` would do with the list.
    pub fn prepare(&self, memory: Memory) -> Result<()> {
        self.repeated();
        self.address(memory.gpu()).map(drop)
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.bytes().len() / if self.is_wide() { 8 } else { 4 }
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.bytes().is_empty()
    }

    pub(crate) fn is_wide(&self) -> bool {
        matches!(self.0.values, Values::Wide(_))
    }

    fn bytes(&self) -> &[u8] {
        match &self.0.values {
            Values::Narrow(values) => bytemuck::cast_slice(values),
            Values::Wide(values) => bytemuck::cast_slice(values),
        }
    }

    pub(crate) fn get(&self, position: usize) -> i64 {
        match &self.0.values {
            Values::Narrow(values) => values[position].into(),
            Values::Wide(values) => values[position],
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = i64> {
        (0..self.len()).map(|position| self.get(position))
    }

    pub(crate) fn sorted(&self) -> Vec<i64> {
        let mut sorted: Vec<_> = self.iter().collect();
        sorted.sort_unstable();
        sorted
    }

    /// From the least entry to the greatest.
    pub(crate) fn range(&self) -> &RangeInclusive<i64> {
        &self.0.range
    }

    /// An entry that occurs twice, if any does.
    pub(crate) fn repeated(&self) -> Option<i64> {
        *self.0.repeated.get_or_init(|| {
            let least = *self.range().start();
            let words = self.range().end().abs_diff(least) as usize / 64 + 1;
            if words > 4 * self.len() {
                return self
                    .sorted()
                    .windows(2)
                    .find(|pair| pair[0] == pair[1])
                    .map(|pair| pair[0]);
            }
            let mut seen = vec![0_u64; words];
            self.iter().find(|entry| {
                let place = entry.abs_diff(least) as usize;
                let (word, bit) = (&mut seen[place / 64], 1 << (place % 64));
                std::mem::replace(word, *word | bit) & bit != 0
            })
        })
    }

    /// Where `reader`, a GPU or the CPU, finds the entries for as long as this list lives.
    pub(crate) fn address(&self, reader: Option<u32>) -> Result<usize> {
        let Some(memory) = reader.map(Memory::Device) else {
            return Ok(self.bytes().as_ptr().expose_provenance());
        };
        if let Some(upload) = self
            .0
            .uploads
            .lock()
            .iter()
            .find(|upload| upload.memory() == memory)
        {
            return Ok(upload.as_ptr().addr());
        }
        let upload = Buffer::from_slice(memory, self.bytes())?;
        let address = upload.as_ptr().addr();
        self.0.uploads.lock().push(upload);
        Ok(address)
    }
}

impl fmt::Debug for IndexList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IndexList")
            .field("len", &self.len())
            .field("range", self.range())
            .finish()
    }
}
