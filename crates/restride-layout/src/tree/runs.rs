//! A fixed-size summary of a tree's runs of bytes, built from the summaries of its parts.

use std::ops::Range;

/// The widest word that an engine moves. Addresses matter to the grain only modulo this.
const WIDEST_WORD: usize = 16;

/// Describes a stream of bytes that starts at address 0. Runs that follow on count as one.
#[derive(Clone, Copy)]
pub(super) struct Runs {
    pub size: usize,
    pub count: usize,
    low: isize,
    high: isize,
    /// The address just past the last packed byte.
    tail: isize,
    /// Bit `r` is set if the stream jumps from or to an address of `r` modulo the widest word.
    jumps: u16,
}

fn shift_jumps(jumps: u16, by: isize) -> u16 {
    jumps.rotate_left(by.rem_euclid(WIDEST_WORD as isize) as u32)
}

fn jump(from: isize, to: isize) -> u16 {
    shift_jumps(1, from) | shift_jumps(1, to)
}

impl Runs {
    /// `size` bytes in order.
    pub fn dense(size: usize) -> Option<Runs> {
        let end = isize::try_from(size).ok()?;
        Some(Runs {
            size,
            count: size.min(1),
            low: 0,
            high: end,
            tail: end,
            jumps: 0,
        })
    }

    /// This stream `count` times, `stride` apart. Nothing for a count of 0 or on overflow.
    pub fn repeated(self, count: usize, stride: isize) -> Option<Runs> {
        let steps = count.checked_sub(1)?;
        let last = stride.checked_mul(steps.try_into().ok()?)?;
        let mut all = Runs {
            size: self.size.checked_mul(count)?,
            count: self.count.checked_mul(count)?,
            low: self.low.checked_add(last.min(0))?,
            high: self.high.checked_add(last.max(0))?,
            tail: self.tail.checked_add(last)?,
            jumps: self.jumps,
        };
        let mut between = jump(self.tail, stride);
        if stride == self.tail {
            all.count = all.count.checked_sub(steps)?;
            between = 0;
        }
        let each_step = between | shift_jumps(self.jumps, stride);
        if each_step != 0 {
            for step in 0..steps.min(WIDEST_WORD) {
                all.jumps |= shift_jumps(each_step, step as isize * stride);
            }
        }
        all.checked()
    }

    /// This stream, then `next` from the address `offset`. Nothing on overflow.
    pub fn then(self, offset: isize, next: Runs) -> Option<Runs> {
        let follows_on = offset == self.tail;
        let between = if follows_on {
            0
        } else {
            jump(self.tail, offset)
        };
        let both = Runs {
            size: self.size + next.size,
            count: (self.count + next.count).checked_sub(follows_on.into())?,
            low: self.low.min(offset.checked_add(next.low)?),
            high: self.high.max(offset.checked_add(next.high)?),
            tail: offset.checked_add(next.tail)?,
            jumps: self.jumps | between | shift_jumps(next.jumps, offset),
        };
        both.checked()
    }

    fn checked(self) -> Option<Runs> {
        isize::try_from(self.size).ok()?;
        self.high.checked_sub(self.low)?;
        Some(self)
    }

    pub fn span(&self) -> Range<isize> {
        self.low..self.high
    }

    /// The widest word that divides the address at which any run starts or ends.
    pub fn grain(&self) -> usize {
        let edges = self.jumps | shift_jumps(1, self.tail);
        let multiples = [(16, 0x0001_u16), (8, 0x0101), (4, 0x1111), (2, 0x5555)];
        let widest = multiples.iter().find(|(_, allowed)| edges & !allowed == 0);
        widest.map_or(1, |&(word, _)| word)
    }
}
