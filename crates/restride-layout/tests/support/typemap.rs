//! Seeded random datatypes, each beside a naive type map that lists every scalar.
//!
//! Self-contained, so that other crates' tests can link to this file.
#![allow(dead_code, reason = "each test crate uses a part")]

use std::ops::Range;

use restride_layout::{Distribution, Layout, Order, Scalar};

/// A random tree of constructors, and what it means. It has at most a few thousand scalars.
/// Most name no byte twice; some are empty, unaligned, or lie partly below byte 0.
pub fn random(seed: u64) -> (Layout, TypeMap) {
    let mut rng = Rng(seed);
    let mut generator = Generator {
        wild: rng.below(3) == 0,
        only: (rng.below(2) == 0).then(|| rng.pick(&SCALARS)),
        rng,
    };
    let depth = 1 + generator.rng.below(4);
    generator.tree(depth)
}

/// Every scalar of one instance with its byte offset, in packed order, and the bounds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TypeMap {
    pub entries: Vec<(isize, Scalar)>,
    pub lb: isize,
    pub extent: isize,
    alignment: isize,
}

impl TypeMap {
    /// The scalars of `count` instances.
    pub fn repeated(&self, count: usize) -> Vec<(isize, Scalar)> {
        TypeMap::join((0..count as isize).map(|index| (index * self.extent, self))).entries
    }

    /// The offset of each packed byte of `count` instances.
    pub fn bytes(&self, count: usize) -> Vec<isize> {
        let entries = self.repeated(count).into_iter();
        entries
            .flat_map(|(at, scalar)| at..at + scalar.size() as isize)
            .collect()
    }

    /// From the lowest byte of `count` instances to just past the highest.
    pub fn span(&self, count: usize) -> Range<isize> {
        let bytes = self.bytes(count).into_iter();
        bytes.clone().min().unwrap_or(0)..bytes.max().map_or(0, |last| last + 1)
    }

    /// Whether `count` instances name some byte twice.
    pub fn repeats_bytes(&self, count: usize) -> bool {
        let mut bytes = self.bytes(count);
        bytes.sort_unstable();
        bytes.windows(2).any(|pair| pair[0] == pair[1])
    }

    fn join<'a>(parts: impl IntoIterator<Item = (isize, &'a TypeMap)>) -> TypeMap {
        let (mut all, mut lb, mut ub) = (TypeMap::default(), isize::MAX, isize::MIN);
        for (at, part) in parts {
            all.entries.extend(
                part.entries
                    .iter()
                    .map(|&(offset, scalar)| (at + offset, scalar)),
            );
            all.alignment = all.alignment.max(part.alignment);
            lb = lb.min(at + part.lb);
            ub = ub.max(at + part.lb + part.extent);
        }
        match all.entries.is_empty() {
            true => TypeMap::default(),
            false => all.resized(lb, ub - lb),
        }
    }

    /// Blocks, each a length and a byte offset.
    fn blocks(&self, blocks: impl IntoIterator<Item = (usize, isize)>) -> TypeMap {
        let starts = blocks
            .into_iter()
            .flat_map(|(len, at)| (0..len as isize).map(move |index| at + index * self.extent));
        TypeMap::join(starts.map(|at| (at, self)))
    }

    /// The elements of an array whose position along each axis passes `keep(axis, position)`.
    fn array(&self, sizes: &[usize], order: Order, keep: impl Fn(usize, usize) -> bool) -> TypeMap {
        let mut fastest_first: Vec<usize> = (0..sizes.len()).collect();
        if order == Order::C {
            fastest_first.reverse();
        }
        let elements: usize = sizes.iter().product();
        let kept = (0..elements).filter(|&element| {
            let mut rest = element;
            fastest_first.iter().all(|&axis| {
                let position = rest % sizes[axis];
                rest /= sizes[axis];
                keep(axis, position)
            })
        });
        let map = self.blocks(kept.map(|element| (1, element as isize * self.extent)));
        map.resized(0, elements as isize * self.extent)
    }

    fn resized(self, lb: isize, extent: isize) -> TypeMap {
        TypeMap { lb, extent, ..self }
    }
}

/// A small seeded generator of numbers.
pub struct Rng(pub u64);

impl Rng {
    /// A number in `0..end`.
    pub fn below(&mut self, end: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 31).wrapping_mul(0xd6e8_feb8_6659_fd93);
        let mixed = (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
        (mixed >> 24) as usize % end
    }

    /// A number in `range`.
    pub fn within(&mut self, range: Range<isize>) -> isize {
        range.start + self.below(range.len()) as isize
    }

    /// One of `choices`.
    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Puts `items` in a random order.
    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        (1..items.len()).for_each(|last| items.swap(last, self.below(last + 1)));
    }
}

const SCALARS: [Scalar; 16] = {
    use Scalar::*;
    [
        Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64, C64, C128, Byte,
    ]
};

const MOST_SCALARS: usize = 3000;

type Pair = (Layout, TypeMap);

struct Generator {
    rng: Rng,
    /// Whether parts may be empty, unaligned or on top of one another.
    wild: bool,
    only: Option<Scalar>,
}

impl Generator {
    fn tree(&mut self, depth: usize) -> Pair {
        if depth == 0 {
            let scalar = self.only.unwrap_or_else(|| self.rng.pick(&SCALARS));
            let map = TypeMap {
                entries: vec![(0, scalar)],
                lb: 0,
                extent: scalar.size() as isize,
                alignment: scalar.alignment() as isize,
            };
            return (Layout::scalar(scalar), map);
        }
        let old = self.tree(depth - 1);
        let new = match self.rng.below(14) {
            0..=2 => self.vector(&old),
            3..=6 => self.list(&old),
            7..=9 => self.structure(&old, depth),
            10 => self.subarray(&old),
            11 => self.darray(&old),
            _ => self.resized(&old),
        };
        if new.1.entries.len() > MOST_SCALARS {
            (old.0.dup(), old.1)
        } else {
            new
        }
    }

    fn count(&mut self) -> usize {
        let empty = self.wild && self.rng.below(12) == 0;
        if empty {
            0
        } else {
            self.rng.pick(&[1, 1, 2, 2, 3, 4, 7])
        }
    }

    /// Places for parts of the given widths, in units that keep them apart unless they are wild.
    fn places(&mut self, widths: &[isize]) -> Vec<isize> {
        if self.wild && self.rng.below(2) == 0 {
            return widths.iter().map(|_| self.rng.within(-20..60)).collect();
        }
        let mut order: Vec<usize> = (0..widths.len()).collect();
        if self.rng.below(2) == 0 {
            self.rng.shuffle(&mut order);
        }
        let gaps = self.rng.pick(&[0..1, 1..2, 0..2, 0..5].each_ref()).clone();
        let (mut places, mut next) = (vec![0; widths.len()], self.rng.within(-2..4));
        for part in order {
            places[part] = next;
            next += widths[part] + self.rng.within(gaps.clone());
        }
        places
    }

    /// The bytes in a unit of displacement, for the constructors that count bytes.
    fn byte_unit(&mut self, map: &TypeMap) -> isize {
        if self.wild {
            self.rng.pick(&[1, map.extent, map.extent + 1])
        } else {
            map.extent
        }
    }

    fn vector(&mut self, (old, map): &Pair) -> Pair {
        let (count, len) = (self.count(), self.count().max(1));
        let places = self.places(&[len as isize; 2]);
        let (stride, unit) = (places[1] - places[0], self.byte_unit(map));
        let (layout, len, bytes) = match self.rng.below(4) {
            0 => (Layout::contiguous(count, old), 1, map.extent),
            1 => (
                Layout::hvector(count, len, stride * unit, old),
                len,
                stride * unit,
            ),
            _ => (
                Layout::vector(count, len, stride, old),
                len,
                stride * map.extent,
            ),
        };
        (
            layout.unwrap(),
            map.blocks((0..count as isize).map(|index| (len, index * bytes))),
        )
    }

    fn list(&mut self, (old, map): &Pair) -> Pair {
        let (kind, len) = (self.rng.below(4), self.count().max(1));
        let count = self.count() * self.rng.pick(&[1, 2, 3, 9]);
        let lens: Vec<usize> = (0..count)
            .map(|_| if kind < 2 { self.count() } else { len })
            .collect();
        let places = self.places(&lens.iter().map(|&len| len as isize).collect::<Vec<_>>());
        let unit = if kind % 2 == 0 {
            map.extent
        } else {
            self.byte_unit(map)
        };
        let bytes: Vec<isize> = places.iter().map(|place| place * unit).collect();
        let layout = match kind {
            0 => Layout::indexed(&lens, &places, old),
            1 => Layout::hindexed(&lens, &bytes, old),
            2 => Layout::indexed_block(len, &places, old),
            _ => Layout::hindexed_block(len, &bytes, old),
        };
        (layout.unwrap(), map.blocks(lens.into_iter().zip(bytes)))
    }

    fn structure(&mut self, first: &Pair, depth: usize) -> Pair {
        let mut members = vec![first.clone()];
        for _ in 0..1 + self.rng.below(3) {
            let depth = self.rng.below(depth + 1);
            members.push(
                depth
                    .checked_sub(1)
                    .map_or_else(|| first.clone(), |depth| self.tree(depth)),
            );
        }
        // Only identity tells equal members apart, and a type map has none.
        let one_type = members.iter().all(|member| member.1 == first.1);
        if one_type {
            members.fill(first.clone());
        }
        let lens: Vec<usize> = members.iter().map(|_| self.count().min(3)).collect();
        let spans: Vec<_> = members
            .iter()
            .zip(&lens)
            .map(|(member, &len)| member.1.span(len))
            .collect();
        let widest = members
            .iter()
            .map(|member| member.1.alignment)
            .fold(1, isize::max);
        let unit = if self.wild { 1 } else { widest };
        let widths: Vec<isize> = spans
            .iter()
            .map(|span| (span.len() as isize + unit - 1) / unit)
            .collect();
        let places = self.places(&widths).into_iter().zip(spans);
        let places: Vec<isize> = places
            .map(|(place, span)| place * unit - span.start)
            .collect();
        let mut map = TypeMap::join((0..members.len()).flat_map(|index| {
            let (at, map) = (places[index], &members[index].1);
            (0..lens[index] as isize).map(move |instance| (at + instance * map.extent, map))
        }));
        if !one_type && map.extent % map.alignment.max(1) != 0 {
            map.extent += map.alignment - map.extent % map.alignment;
        }
        let layouts: Vec<Layout> = members.into_iter().map(|member| member.0).collect();
        (Layout::structure(&lens, &places, &layouts).unwrap(), map)
    }

    fn resized(&mut self, (old, map): &Pair) -> Pair {
        let (span, word) = (map.span(1), map.alignment);
        let (lb, extent) = match self.rng.below(4) {
            0 | 1 if self.wild => (self.rng.within(-9..9), self.rng.within(-12..30)),
            // Instances interleave, as the columns of a matrix do.
            0 => (
                span.start,
                map.entries
                    .first()
                    .map_or(0, |entry| entry.1.size() as isize),
            ),
            _ => (
                span.start,
                span.len() as isize + word * self.rng.within(0..4),
            ),
        };
        (
            Layout::resized(old, lb, extent).unwrap(),
            map.clone().resized(lb, extent),
        )
    }

    fn array(&mut self) -> (Vec<usize>, Order) {
        let sizes = (0..1 + self.rng.below(3))
            .map(|_| 1 + self.rng.below(9))
            .collect();
        (sizes, self.rng.pick(&[Order::C, Order::Fortran]))
    }

    fn subarray(&mut self, (old, map): &Pair) -> Pair {
        let (sizes, order) = self.array();
        let lens: Vec<usize> = sizes.iter().map(|&size| self.count().min(size)).collect();
        let starts: Vec<usize> = sizes
            .iter()
            .zip(&lens)
            .map(|(size, len)| self.rng.below(size - len + 1))
            .collect();
        let inside =
            |axis: usize, position| (starts[axis]..starts[axis] + lens[axis]).contains(&position);
        (
            Layout::subarray(&sizes, &lens, &starts, order, old).unwrap(),
            map.array(&sizes, order, inside),
        )
    }

    fn darray(&mut self, (old, map): &Pair) -> Pair {
        let (sizes, order) = self.array();
        let (mut distributions, mut lens, mut grid, mut places) = (vec![], vec![], vec![], vec![]);
        let mut rank = 0;
        for &size in &sizes {
            let (processes, extra) = (1 + self.rng.below(size.min(3)), self.rng.below(3));
            let shortest = size.div_ceil(processes);
            let (distribution, len, processes) = self.rng.pick(&[
                (Distribution::None, size, 1),
                (Distribution::Block(None), shortest, processes),
                (
                    Distribution::Block(Some(shortest + extra)),
                    shortest + extra,
                    processes,
                ),
                (Distribution::Cyclic(None), 1, processes),
                (Distribution::Cyclic(Some(1 + extra)), 1 + extra, processes),
            ]);
            let place = self.rng.below(processes);
            rank = rank * processes + place;
            distributions.push(distribution);
            lens.push(len);
            grid.push(processes);
            places.push(place);
        }
        let owned = |axis: usize, position| position / lens[axis] % grid[axis] == places[axis];
        let layout = Layout::darray(
            grid.iter().product(),
            rank,
            &sizes,
            &distributions,
            &grid,
            order,
            old,
        );
        (layout.unwrap(), map.array(&sizes, order, owned))
    }
}
