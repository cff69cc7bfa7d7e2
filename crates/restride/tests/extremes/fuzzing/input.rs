//! Reads choices and numbers from arbitrary bytes, which go on with zeros for ever.

pub struct Input<'a>(pub &'a [u8]);

impl Input<'_> {
    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    /// A number below `end`, which is at most 256.
    pub fn below(&mut self, end: usize) -> usize {
        usize::from(self.byte()) % end
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// Mostly small, and else near a power of two or the largest number.
    pub fn count(&mut self) -> usize {
        match self.byte() {
            tiny @ ..8 => usize::from(tiny % 2),
            small @ 8..200 => 1 + usize::from(small % 6),
            200..225 => self.byte().into(),
            225..250 => (1_usize << self.below(64))
                .wrapping_add(self.below(5))
                .wrapping_sub(2),
            250..254 => isize::MAX as usize / (1 + self.below(24)),
            _ => usize::MAX - self.below(3),
        }
    }

    /// The same, times a likely size and with either sign.
    pub fn distance(&mut self) -> isize {
        let scale = self.pick(&[1, 1, 1, 2, 4, 8, 16, 24, 100, 1024, -1, -1, -8, -100]);
        (self.count() as isize).wrapping_mul(scale)
    }

    pub fn list<T>(&mut self, len: usize, entry: impl Fn(&mut Self) -> T) -> Vec<T> {
        (0..len).map(|_| entry(self)).collect()
    }

    /// A position from 0 to `end`, often near one of them.
    pub fn position(&mut self, end: usize) -> usize {
        let near = self.count().min(end);
        self.pick(&[0, near, end - near, (end / 2).saturating_sub(near)])
    }
}
