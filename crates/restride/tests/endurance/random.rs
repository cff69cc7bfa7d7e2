//! Seeded choices.

use std::ops::RangeInclusive;

pub struct Random(u64);

impl Random {
    pub fn new(seeds: &[u64]) -> Random {
        let mix = |state: u64, seed: &u64| Random(state ^ seed).word();
        Random(seeds.iter().fold(0, mix))
    }

    /// SplitMix64.
    pub fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let word = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        word ^ word >> 31
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.word() as usize % bound
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    /// Every order of magnitude in the range is as likely as any other.
    pub fn size(&mut self, range: RangeInclusive<usize>) -> usize {
        let (least, most) = range.into_inner();
        let ratio = (most + 1) as f64 / least as f64;
        let size = least as f64 * ratio.powf(self.word() as f64 / u64::MAX as f64);
        (size as usize).min(most)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// The numbers below `len`, in any order.
    pub fn permutation(&mut self, len: usize) -> Vec<usize> {
        let mut numbers: Vec<_> = (0..len).collect();
        (1..len).for_each(|at| numbers.swap(at, self.below(at + 1)));
        numbers
    }

    pub fn bytes(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len.next_multiple_of(8)];
        for word in bytes.chunks_exact_mut(8) {
            word.copy_from_slice(&self.word().to_le_bytes());
        }
        bytes.truncate(len);
        bytes
    }
}
