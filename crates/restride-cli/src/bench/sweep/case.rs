//! The random cases. Each follows from its name alone: a family, a seed and a number.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use anyhow::Result;
use clap::ValueEnum;
use fastrand::Rng;

use super::awkward;
use super::cut::Cut;
use crate::indexing::Positions;

pub const LARGEST_BYTES: usize = 1_000_000_000;

/// How many times the largest copy an array may be.
const ARRAY_ROOM: usize = 2;

/// How many times its view an array may be.
const SPARSEST: usize = 64;

const ELEMENT_SIZES: [usize; 20] = [1, 1, 1, 1, 2, 2, 2, 2, 4, 4, 4, 4, 4, 8, 8, 8, 16, 16, 0, 0];
/// What a 0 above stands for.
const ODD_ELEMENT_SIZES: [usize; 10] = [3, 3, 3, 5, 6, 6, 7, 10, 12, 12];
const SHORT_EXTENTS: [usize; 10] = [2, 2, 3, 3, 3, 4, 5, 5, 7, 8];

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Family {
    /// Sliced, stepped, flipped and permuted views on either side or both, from 4 KB
    Mixed,
    /// Permutations of dense arrays above 40 MB
    Permuted,
    /// Many short axes, odd transposes and short pitched rows, above 40 MB
    Awkward,
}

impl Family {
    fn bytes(self) -> RangeInclusive<usize> {
        match self {
            Family::Mixed => 4_000..=LARGEST_BYTES,
            Family::Permuted => 40_000_001..=LARGEST_BYTES,
            Family::Awkward => 40_000_001..=400_000_000,
        }
    }

    /// Its first `count` cases of at most `largest` bytes. There are none if that leaves out
    /// nearly all of the family.
    pub fn cases(self, seed: u64, count: usize, largest: usize) -> Vec<Case> {
        let smallest = *self.bytes().start();
        if largest < smallest + smallest / 16 {
            return Vec::new();
        }
        let family = self;
        let name = |number| Name {
            family,
            seed,
            number,
        };
        (0..)
            .map(|number| Case::named(name(number)))
            .filter(|case| case.fits(largest))
            .take(count)
            .collect()
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Family::Mixed => "mixed",
            Family::Permuted => "permuted",
            Family::Awkward => "awkward",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Name {
    pub family: Family,
    seed: u64,
    number: u64,
}

impl Name {
    pub fn random(self) -> Rng {
        let stream = Rng::with_seed(self.seed).u64(..) ^ self.family as u64;
        Rng::with_seed(Rng::with_seed(stream).u64(..) ^ self.number).fork()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.family, self.seed, self.number)
    }
}

impl FromStr for Name {
    type Err = ();

    fn from_str(text: &str) -> Result<Name, ()> {
        let [family, seed, number] = text.split('-').collect::<Vec<_>>()[..] else {
            return Err(());
        };
        Ok(Name {
            family: Family::from_str(family, false).map_err(drop)?,
            seed: seed.parse().map_err(drop)?,
            number: number.parse().map_err(drop)?,
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Case {
    pub name: Name,
    pub element_size: usize,
    pub source: Cut,
    pub destination: Cut,
}

impl Case {
    pub fn named(name: Name) -> Case {
        let random = &mut name.random();
        let range = name.family.bytes();
        let (low, high) = (*range.start() as f64, *range.end() as f64);
        // Drawn once, so that drawing the rest again does not favour small cases.
        let bytes = low * (high / low).powf(random.f64());
        let any_size = match pick(random, &ELEMENT_SIZES) {
            0 => pick(random, &ODD_ELEMENT_SIZES),
            size => size,
        };
        let elements = bytes / any_size as f64;
        let rank = match name.family {
            Family::Mixed => random.usize(1..=8),
            Family::Permuted | Family::Awkward => random.usize(2..=8),
        };
        loop {
            let (element_size, [source, destination]) = match name.family {
                Family::Mixed => (any_size, mixed(random, rank, elements)),
                Family::Permuted => (any_size, permuted(random, rank, elements)),
                // Its kinds have element sizes and ranks of their own.
                Family::Awkward => awkward::draw(random, name.number, bytes),
            };
            let case = Case {
                name,
                element_size,
                source,
                destination,
            };
            if range.contains(&case.bytes())
                && case.fits(LARGEST_BYTES.min(case.bytes() * SPARSEST / ARRAY_ROOM))
                && !case.is_one_run()
            {
                return case;
            }
        }
    }

    pub fn bytes(&self) -> usize {
        let lens = self.source.axes.iter().map(|(_, taken)| taken.len);
        self.element_size * lens.product::<usize>()
    }

    pub fn buffer_bytes(&self, side: &Cut) -> usize {
        side.buffer_len() * self.element_size
    }

    /// Whether it is a dense copy in disguise, which would flatter the mean: cropped on the
    /// outermost axis alone, or flipped and permuted alike on both sides.
    fn is_one_run(&self) -> bool {
        let [from, to] = [&self.source, &self.destination].map(|side| {
            side.layout(1)
                .expect("a case that fits is far from overflow")
        });
        from.strides() == to.strides() && from.span().len() == from.bytes()
    }

    fn fits(&self, largest: usize) -> bool {
        let has_room = |side| self.buffer_bytes(side).div_ceil(ARRAY_ROOM) <= largest;
        self.bytes() <= largest && has_room(&self.source) && has_room(&self.destination)
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let side = |cut: &Cut| match (cut.is_dense(), cut.lead) {
            (true, 0) => "dense".to_owned(),
            (true, lead) => format!("dense@{lead}"),
            (false, _) => cut.to_string(),
        };
        let (from, to) = (side(&self.source), side(&self.destination));
        write!(f, "{}B {from} -> {to}", self.element_size)
    }
}

fn pick(random: &mut Rng, choices: &[usize]) -> usize {
    choices[random.usize(..choices.len())]
}

fn one_in(random: &mut Rng, times: u32) -> bool {
    random.u32(..times) == 0
}

/// A source and a destination, of which one or both are strided.
fn mixed(random: &mut Rng, rank: usize, elements: f64) -> [Cut; 2] {
    let is_short = (0..rank).map(|_| one_in(random, 4)).collect();
    let shape = shape(random, is_short, elements);
    let strided_sides = random.u32(1..=3);
    [1, 2].map(|side| {
        let mut cut = Cut::dense(&shape);
        if strided_sides & side != 0 {
            if random.bool() {
                cut = Cut::permuted(&shape, order(random, rank));
            }
            for axis in &mut cut.axes {
                // About two axes are sliced, whatever the rank.
                if random.usize(..rank + 2) < 2 {
                    *axis = sliced_axis(random, axis.0);
                }
            }
        }
        cut.lead = lead(random, 3);
        cut
    })
}

fn permuted(random: &mut Rng, rank: usize, elements: f64) -> [Cut; 2] {
    let order = order(random, rank);
    let is_short = |axis| {
        let is_innermost = axis == rank - 1 || order[axis] == rank - 1;
        one_in(random, if is_innermost { 4 } else { 8 })
    };
    let is_short = (0..rank).map(is_short).collect();
    let shape = shape(random, is_short, elements);
    [Cut::permuted(&shape, order), Cut::dense(&shape)].map(|cut| Cut {
        lead: lead(random, 8),
        ..cut
    })
}

fn order(random: &mut Rng, rank: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..rank).collect();
    random.shuffle(&mut order);
    order
}

fn lead(random: &mut Rng, rarity: u32) -> usize {
    usize::from(one_in(random, rarity)) * random.usize(1..16)
}

/// About `elements` in all. A long extent is a power of two, a multiple of 8, odd, or any number.
fn shape(random: &mut Rng, mut is_short: Vec<bool>, mut elements: f64) -> Vec<usize> {
    let rank = is_short.len();
    if !is_short.contains(&false) {
        is_short[random.usize(..rank)] = false;
    }
    let (mut shape, mut long) = (vec![0; rank], Vec::new());
    for axis in order(random, rank) {
        if is_short[axis] {
            shape[axis] = pick(random, &SHORT_EXTENTS);
            elements /= shape[axis] as f64;
        } else {
            long.push((axis, 0.3 + random.f64()));
        }
    }
    while let Some((axis, share)) = long.pop() {
        let others: f64 = long.iter().map(|(_, share)| share).sum();
        let ideal = elements.powf(share / (share + others)).max(2.0);
        shape[axis] = match random.u32(..4) {
            0 => ideal.log2().round().exp2() as usize,
            1 if ideal > 16.0 => (ideal / 8.0).round() as usize * 8,
            2 => ideal as usize | 1,
            _ => ideal.round() as usize,
        };
        elements /= shape[axis] as f64;
    }
    shape
}

/// An extent, and `len` positions of it: cropped, a small part, stepped, flipped, or those two.
fn sliced_axis(random: &mut Rng, len: usize) -> (usize, Positions) {
    let (step, spare) = match random.u32(..10) {
        0..4 => (1, random.usize(1..=8)),
        4 => (1, random.usize(len..=len * 20)),
        5..7 => (pick(random, &[2, 2, 3, 4]) as isize, random.usize(..3)),
        7..9 => (-1, 0),
        _ => (-random.isize(1..=3), random.usize(..3)),
    };
    let (lowest, reach) = (random.usize(..=spare), (len - 1) * step.unsigned_abs());
    let start = if step > 0 { lowest } else { lowest + reach };
    (reach + 1 + spare, Positions { start, len, step })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::super::check::address;
    use super::*;

    #[test]
    fn a_name_gives_the_same_case_whatever_the_limit() {
        for case in Family::Mixed.cases(7, 20, 100_000) {
            assert!(case.bytes() <= 100_000);
            assert_eq!(Case::named(case.name.to_string().parse().unwrap()), case);
        }
        assert_eq!(Family::Permuted.cases(7, 20, 40_000_000), []);
    }

    #[test]
    fn mixed_cases_cover_every_rank_and_size() -> Result<()> {
        let cases = Family::Mixed.cases(1, 2000, LARGEST_BYTES);
        let all =
            |of: fn(&Case) -> usize| Vec::from_iter(BTreeSet::from_iter(cases.iter().map(of)));
        assert_eq!(all(|case| case.source.axes.len()), [1, 2, 3, 4, 5, 6, 7, 8]);
        assert_eq!(
            all(|case| case.bytes().ilog10() as usize)[..6],
            [3, 4, 5, 6, 7, 8]
        );
        assert_eq!(
            all(|case| case.element_size),
            [1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16]
        );
        for case in &cases {
            let [from, to] = [&case.source, &case.destination].map(|side| {
                let layout = side.layout(case.element_size).unwrap();
                assert!(layout.span().end as usize <= case.buffer_bytes(side));
                layout
            });
            assert_eq!(from.shape(), to.shape());
        }
        Ok(())
    }

    #[test]
    fn no_case_is_a_dense_copy() {
        for case in Family::Mixed.cases(1, 500, 30_000) {
            let [from, to] = [&case.source, &case.destination].map(|side| side.layout(1).unwrap());
            let mut moves = Vec::from_iter(
                (0..from.bytes()).map(|element| (address(&from, element), address(&to, element))),
            );
            moves.sort_unstable();
            let follows = |pair: &[(usize, usize)]| pair[1] == (pair[0].0 + 1, pair[0].1 + 1);
            assert!(!moves.windows(2).all(follows), "{case}");
        }
    }

    #[test]
    fn awkward_cases_take_their_kinds_in_turn() {
        let cases = Family::Awkward.cases(1, 120, LARGEST_BYTES);
        for (case, ranks) in
            (cases.iter()).zip([6..=7, 6..=7, 6..=7, 3..=3, 2..=2, 2..=2].iter().cycle())
        {
            assert!(case.bytes() > 40_000_000, "{case}");
            assert!(ranks.contains(&case.source.axes.len()), "{case}");
            let [from, to] = [&case.source, &case.destination].map(|side| side.layout(1).unwrap());
            assert_eq!(from.shape(), to.shape());
        }
    }

    #[test]
    fn permuted_cases_are_large_and_dense() {
        for case in Family::Permuted.cases(1, 500, LARGEST_BYTES) {
            assert!(case.bytes() > 40_000_000 && case.destination.is_dense());
            let lead_bytes = case.source.lead * case.element_size;
            assert_eq!(case.buffer_bytes(&case.source), lead_bytes + case.bytes());
        }
    }
}
