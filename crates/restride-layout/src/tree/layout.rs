//! The public handle on a tree and its bounds.

use std::sync::{Arc, LazyLock};

use super::bounds::Bounds;
use super::{Placed, Segments, normalise};
use crate::{LayoutError, Scalar};

/// Which scalars lie where, and in which order they pack: an MPI datatype.
///
/// The constructors are MPI's, and give the sizes and bounds that MPICH does. A layout's cost
/// follows its description, never its element count, and cloning one copies a pointer. Two
/// layouts are equal if their bounds and their normalised trees are.
///
/// ```
/// # use restride_layout::{Layout, Scalar};
/// // One column of a 4 x 6 matrix, resized so that the next instance is the next column.
/// let column = Layout::vector(4, 1, 6, &Layout::scalar(Scalar::F32))?;
/// let column = Layout::resized(&column, 0, 4)?;
/// assert_eq!((column.size(), column.extent(), column.true_extent()), (16, 4, 76));
/// let offsets: Vec<isize> = column.segments(2, 0)?.map(|segment| segment.offset).collect();
/// assert_eq!(offsets, [0, 24, 48, 72, 4, 28, 52, 76]);
/// # Ok::<(), restride_layout::LayoutError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Layout(pub(super) Arc<Description>);

#[derive(Debug)]
pub(super) struct Description {
    pub root: Placed,
    pub bounds: Bounds,

    /// The number of constructors on the longest way down to a scalar.
    pub nesting: usize,
    /// Shared by the layouts that are one type to a struct, which does not pad them.
    pub identity: Arc<()>,
}

impl Layout {
    /// The most constructors that may be nested inside one another.
    pub const MAX_NESTING: usize = 128;

    /// One scalar, at byte 0.
    pub fn scalar(scalar: Scalar) -> Layout {
        // One layout per scalar, because a struct's padding depends on its members' identity.
        static PREDEFINED: LazyLock<[Layout; Scalar::ALL.len()]> = LazyLock::new(|| {
            Scalar::ALL.map(|scalar| {
                Layout(Arc::new(Description {
                    root: normalise::run(scalar, 1).expect("one scalar cannot overflow"),
                    bounds: Bounds::of(scalar),
                    nesting: 0,
                    identity: Arc::default(),
                }))
            })
        });
        PREDEFINED[scalar as usize].clone()
    }

    /// Makes a layout one level above `olds` from the tree and the bounds that `build` gives,
    /// or reports that they overflowed.
    pub(super) fn derive(
        constructor: &'static str,
        olds: &[Layout],
        build: impl FnOnce() -> Option<(Placed, Bounds)>,
    ) -> Result<Layout, LayoutError> {
        let nesting = 1 + olds.iter().map(|old| old.0.nesting).max().unwrap_or(0);
        if nesting > Layout::MAX_NESTING {
            return Err(LayoutError::TooDeep {
                limit: Layout::MAX_NESTING,
            });
        }
        let (root, bounds) = build().ok_or(LayoutError::Overflow { constructor })?;
        let identity = match olds.first() {
            Some(old) if old.is_unchanged(&root, bounds) => old.0.identity.clone(),
            _ => Arc::default(),
        };
        Ok(Layout(Arc::new(Description {
            root,
            bounds,
            nesting,
            identity,
        })))
    }

    fn is_unchanged(&self, root: &Placed, bounds: Bounds) -> bool {
        Arc::ptr_eq(&root.node, &self.root().node)
            && root.offset == self.root().offset
            && bounds == self.bounds()
    }

    /// The number of bytes in one instance when it is packed.
    pub fn size(&self) -> usize {
        self.0.root.size()
    }

    /// The lower bound: the byte at which an instance is said to begin.
    pub fn lb(&self) -> isize {
        self.0.bounds.lb
    }

    /// The bytes from one instance to the next. It may be zero or negative.
    pub fn extent(&self) -> isize {
        self.0.bounds.extent()
    }

    /// The lowest byte named, whatever the bounds were resized to. As in MPICH, an empty part
    /// of a struct may lower it.
    pub fn true_lb(&self) -> isize {
        self.0.bounds.true_lb
    }

    /// The bytes from [`true_lb`](Self::true_lb) to just past the highest byte named. As in
    /// MPICH, an empty part of a struct may widen it.
    pub fn true_extent(&self) -> isize {
        self.0.bounds.true_ub - self.0.bounds.true_lb
    }

    /// The contiguous pieces of `count` instances in packed order, from any byte of the packed
    /// stream. Pieces that follow on are merged. Finding the start takes O(depth x log n).
    pub fn segments(&self, count: usize, from_packed_byte: usize) -> Result<Segments, LayoutError> {
        self.repeated(count)?.segments(from_packed_byte)
    }

    /// The tree of one instance.
    #[doc(hidden)]
    pub fn root(&self) -> &Placed {
        &self.0.root
    }

    /// The tree of `count` instances, an extent apart. Takes constant time.
    #[doc(hidden)]
    pub fn repeated(&self, count: usize) -> Result<Placed, LayoutError> {
        let constructor = "count of a layout";
        normalise::repeat(count, self.extent(), self.root())
            .ok_or(LayoutError::Overflow { constructor })
    }

    pub(super) fn bounds(&self) -> Bounds {
        self.0.bounds
    }
}

impl From<Scalar> for Layout {
    fn from(scalar: Scalar) -> Layout {
        Layout::scalar(scalar)
    }
}

impl PartialEq for Layout {
    fn eq(&self, other: &Layout) -> bool {
        self.bounds() == other.bounds() && self.root() == other.root()
    }
}

impl Eq for Layout {}
