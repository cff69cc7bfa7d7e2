//! A layout, with or without an index list along one axis.

use std::borrow::Cow;

use restride_layout::{Listed, may_overlap, may_repeat_bytes};

use super::{Entries, Index, IndexList};
use crate::{Error, LayoutError, Result, Side, Strided};

/// What a view names within its memory: a whole [`Strided`] layout, which converts into this, or
/// the rows of one that an index list chooses.
#[derive(Clone, Debug)]
pub struct Selection<'a> {
    pub(crate) layout: Strided,
    pub(crate) list: Option<(usize, Index<'a>)>,
}

impl From<Strided> for Selection<'_> {
    fn from(layout: Strided) -> Self {
        Selection { layout, list: None }
    }
}

impl From<&Strided> for Selection<'_> {
    fn from(layout: &Strided) -> Self {
        layout.clone().into()
    }
}

impl<'a> Selection<'a> {
    /// The positions `index` along `axis` of `layout`, in the list's order, like NumPy's `take`.
    ///
    /// ```
    /// # use restride::{Selection, Strided, View, ViewMut};
    /// let table = vec![0, 1, 10, 11, 20, 21];
    /// let rows = Selection::new(Strided::of::<i32>(&[3, 2])?, 0, &[2, 0])?;
    /// let mut out = vec![0; 4];
    /// restride::copy(ViewMut::new(&mut out, Strided::of::<i32>(&[2, 2])?)?, View::new(&table, rows)?)?;
    /// assert_eq!(out, [20, 21, 0, 1]);
    /// # Ok::<(), restride::Error>(())
    /// ```
    pub fn new(layout: Strided, axis: usize, index: impl Into<Index<'a>>) -> Result<Selection<'a>> {
        let index = index.into();
        let row_bytes = layout.bytes() / layout.axis_len(axis)?.max(1);
        let fits = row_bytes
            .checked_mul(index.entries.len())
            .is_some_and(|bytes| bytes <= isize::MAX as usize);
        let selection = Selection {
            layout,
            list: Some((axis, index)),
        };
        if !fits {
            let (element_size, offset) =
                (selection.layout.element_size(), selection.layout.offset());
            return Err(LayoutError::TooLarge {
                element_size,
                shape: selection.shape().collect(),
                offset,
            }
            .into());
        }
        Ok(selection)
    }

    pub(crate) fn entries(&self) -> Option<&Entries> {
        self.list.as_ref().map(|(_, index)| &index.entries)
    }

    pub(crate) fn listed(&self) -> Option<Listed> {
        self.list.as_ref().map(|(axis, index)| Listed {
            axis: *axis,
            len: index.entries.len(),
        })
    }

    fn host_list(&self) -> Option<(usize, &IndexList)> {
        Some((self.listed()?.axis, self.entries()?.on_host()?))
    }

    pub(crate) fn shape(&self) -> impl Iterator<Item = usize> {
        let listed = self.listed();
        let lens = self.layout.shape().iter().enumerate();
        lens.map(move |(axis, &len)| {
            listed
                .filter(|listed| listed.axis == axis)
                .map_or(len, |listed| listed.len)
        })
    }

    /// Refuses indices out of range and, for a destination, bytes that are named twice.
    pub(crate) fn check(&self, side: Side) -> Result<()> {
        if let Some(Listed { axis, len: 1.. }) = self.listed() {
            let axis_len = self.layout.shape()[axis];
            let extremes = self
                .host_list()
                .map(|(_, list)| [*list.range().start(), *list.range().end()]);
            let is_bad =
                |&index: &i64| usize::try_from(index).map_or(true, |index| index >= axis_len);
            if let Some(index) = extremes.into_iter().flatten().find(is_bad) {
                return Err(Error::BadIndex {
                    side,
                    index,
                    axis_len,
                });
            }
            if axis_len == 0 {
                return Err(Error::NothingToChoose { side, axis });
            }
        }
        if side == Side::Source || self.shape().any(|len| len == 0) {
            return Ok(());
        }
        if let Some(index) = self.host_list().and_then(|(_, list)| list.repeated()) {
            return Err(Error::RepeatedIndex { index });
        }
        if may_repeat_bytes(&self.layout) && !self.has_separate_rows() {
            return Err(Error::RepeatedBytes {
                element_size: self.layout.element_size(),
                shape: self.layout.shape().to_vec(),
                strides: self.layout.strides().to_vec(),
            });
        }
        Ok(())
    }

    /// Whether the list keeps far enough apart, in a layout whose neighbouring rows overlap.
    fn has_separate_rows(&self) -> bool {
        self.host_list().is_some_and(|(axis, list)| {
            let stride = self.layout.strides()[axis].unsigned_abs();
            self.layout.range(axis, 0..1).is_ok_and(|row| {
                let is_apart =
                    |pair: &[i64]| (pair[1] - pair[0]) as usize * stride >= row.span().len();
                !may_repeat_bytes(&row) && list.sorted().windows(2).all(is_apart)
            })
        })
    }

    /// Whether this at `base` and `other` at `other_base`, both checked, may share a byte.
    pub(crate) fn may_overlap(
        &self,
        base: usize,
        other: &Selection<'_>,
        other_base: usize,
    ) -> bool {
        if !may_overlap(&self.layout, base, &other.layout, other_base) {
            return false;
        }
        let origin = |selection: &Selection<'_>, base: usize| {
            base.wrapping_add_signed(selection.layout.offset())
        };
        if let (Some((axis, list)), Some((other_axis, other_list))) =
            (self.host_list(), other.host_list())
            && (axis, origin(self, base)) == (other_axis, origin(other, other_base))
            && self.layout.same_but_for_offset(&other.layout)
            && !may_repeat_bytes(&self.layout)
        {
            let sorted = list.sorted();
            return other_list
                .iter()
                .any(|index| sorted.binary_search(&index).is_ok());
        }
        may_overlap(&self.hull(), base, &other.hull(), other_base)
    }

    /// The rows from the least index to the greatest.
    fn hull(&self) -> Cow<'_, Strided> {
        let narrowed = self
            .host_list()
            .filter(|(_, list)| !list.is_empty())
            .and_then(|(axis, list)| {
                self.layout
                    .range(
                        axis,
                        *list.range().start() as usize..*list.range().end() as usize + 1,
                    )
                    .ok()
            });
        narrowed.map_or(Cow::Borrowed(&self.layout), Cow::Owned)
    }
}
