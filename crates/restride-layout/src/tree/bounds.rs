//! MPI's bounds, by MPICH's rules. Every function here returns nothing on overflow.

use crate::Scalar;

/// Where a layout is said to begin and end. Both extents fit an `isize`.
///
/// The true bounds are kept apart from the tree's span because MPICH lets empty parts move them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Bounds {
    pub lb: isize,
    pub ub: isize,
    pub true_lb: isize,
    pub true_ub: isize,
    /// What a struct with this as a member is padded to.
    pub alignment: usize,
}

impl Bounds {
    /// Of a layout that is made of nothing.
    pub const NONE: Bounds = Bounds {
        lb: 0,
        ub: 0,
        true_lb: 0,
        true_ub: 0,
        alignment: 1,
    };

    pub fn of(scalar: Scalar) -> Bounds {
        Bounds {
            ub: scalar.size() as isize,
            true_ub: scalar.size() as isize,
            alignment: scalar.alignment(),
            ..Bounds::NONE
        }
    }

    fn checked(self) -> Option<Bounds> {
        self.ub.checked_sub(self.lb)?;
        self.true_ub.checked_sub(self.true_lb)?;
        Some(self)
    }

    pub fn extent(self) -> isize {
        self.ub - self.lb
    }

    fn moved(self, lower: isize, upper: isize) -> Option<Bounds> {
        let moved = Bounds {
            lb: self.lb.checked_add(lower)?,
            ub: self.ub.checked_add(upper)?,
            true_lb: self.true_lb.checked_add(lower)?,
            true_ub: self.true_ub.checked_add(upper)?,
            ..self
        };
        moved.checked()
    }

    pub fn shifted(self, by: isize) -> Option<Bounds> {
        self.moved(by, by)
    }

    /// Of `count` instances, `stride` apart. A count of 0 takes one stride away.
    pub fn repeated(self, count: usize, stride: isize) -> Option<Bounds> {
        let last = stride.checked_mul(isize::try_from(count).ok()? - 1)?;
        if stride > 0 {
            self.moved(0, last)
        } else {
            self.moved(last, 0)
        }
    }

    /// Of `len` instances, an extent apart.
    pub fn block(self, len: usize) -> Option<Bounds> {
        self.repeated(len, self.extent())
    }

    /// Of all the parts together; all 0 if there are none.
    pub fn around(parts: impl Iterator<Item = Option<Bounds>>) -> Option<Bounds> {
        let all = parts.reduce(|a, b| {
            let (a, b) = (a?, b?);
            Some(Bounds {
                lb: a.lb.min(b.lb),
                ub: a.ub.max(b.ub),
                true_lb: a.true_lb.min(b.true_lb),
                true_ub: a.true_ub.max(b.true_ub),
                alignment: a.alignment.max(b.alignment),
            })
        });
        all.unwrap_or(Some(Bounds::NONE))?.checked()
    }

    pub fn resized(self, lb: isize, extent: isize) -> Option<Bounds> {
        let ub = lb.checked_add(extent)?;
        Some(Bounds { lb, ub, ..self })
    }

    /// With the extent rounded up to a multiple of the alignment. MPICH takes a negative one a
    /// whole step further.
    pub fn padded(self) -> Option<Bounds> {
        let padding = match self.extent() % self.alignment as isize {
            0 => 0,
            over => self.alignment as isize - over,
        };
        self.resized(self.lb, self.extent().checked_add(padding)?)
    }
}
