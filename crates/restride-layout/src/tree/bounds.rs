//! MPI's bounds, by MPICH's rules. Every function here returns nothing on overflow.

/// Where a layout is said to begin and end. Both extents fit an `isize`.
///
/// The true bounds are kept apart from the tree's span because MPICH lets empty parts move them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Bounds {
    pub lb: isize,
    pub ub: isize,
    pub true_lb: isize,
    pub true_ub: isize,
}

impl Bounds {
    pub fn dense(size: usize) -> Bounds {
        Bounds {
            ub: size as isize,
            true_ub: size as isize,
            ..Bounds::default()
        }
    }

    pub fn checked(self) -> Option<Bounds> {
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
            })
        });
        all.unwrap_or(Some(Bounds::default()))?.checked()
    }

    pub fn resized(self, lb: isize, extent: isize) -> Option<Bounds> {
        let ub = lb.checked_add(extent)?;
        Some(Bounds { lb, ub, ..self })
    }

    /// With the extent rounded up to a multiple of `alignment`.
    pub fn padded(self, alignment: usize) -> Option<Bounds> {
        let padding = self.extent().wrapping_neg().rem_euclid(alignment as isize);
        self.resized(self.lb, self.extent().checked_add(padding)?)
    }
}
