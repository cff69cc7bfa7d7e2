//! What each kernel does with its arguments, item by item, and what it assumes of them.

mod boxes;
mod elements;

use std::ops::Range;

use super::interpreter::{World, entry};
use crate::plan::kernel::Launch;
use crate::plan::kernel::arguments::{Divisor, SPECIALISED_AXES};
use crate::plan::kernel::class::{EDGE_WORDS, Kind, LINK_LINE, tile_words};
use crate::run::Binding;

/// Destination and source.
type Offsets = [i64; 2];

struct Model<'a> {
    world: &'a World,
    gpu: u32,
    launch: &'a Launch,
    binding: &'a Binding,
}

pub fn run(world: &World, gpu: u32, launch: &Launch, binding: &Binding) {
    let model = Model {
        world,
        gpu,
        launch,
        binding,
    };
    assert!(launch.grid > 0 && launch.block <= 512);
    assert!(launch.class.kind == Kind::General || launch.shape.rank as usize <= SPECIALISED_AXES);
    let readable = binding.addresses[1].wrapping_add_signed(launch.src_span.start);
    world.check_access(Some(gpu), readable, launch.src_span.len());
    for item in 0..launch.shape.items {
        match launch.class.kind {
            Kind::Rows { word } => model.word(item, word as i64),
            Kind::General => model.word(item, launch.shape.word.into()),
            Kind::ShiftedRows => model.shifted_vector(item),
            Kind::PulledRows { word } => model.pulled_vector(item, word as i64),
            Kind::VectorTile {
                element,
                x_vectors,
                y_vectors,
                overlap,
            } => model.vector_tile(
                item,
                element as i64,
                [x_vectors, y_vectors, overlap].map(|n| n as i64),
            ),
            Kind::Elements(elements) => model.group(item, elements),
            Kind::BoxTile { word } => model.box_tile(item, word as i64),
            Kind::WordTile { word } => model.word_tile(item, word),
            Kind::Shuffle {
                element,
                channels,
                to_planes,
                shifted,
            } => model.shuffle(item, element as i64, channels as i64, to_planes, shifted),
            Kind::Packed { .. } | Kind::Records { .. } | Kind::Runs => {
                unreachable!("a nest has no table")
            }
        };
    }
}

fn sum(parts: &[Offsets]) -> Offsets {
    [0, 1].map(|side| parts.iter().map(|part| part[side]).sum())
}

impl Model<'_> {
    fn split(&self, number: &mut u64, divisor: &Divisor) -> i64 {
        divisor.split(number, self.launch.class.wide) as i64
    }

    fn locate(&self, mut number: u64, axes: Range<u32>) -> Option<Offsets> {
        let mut offsets = [0; 2];
        for axis in &self.launch.shape.axes[axes.start as usize..axes.end as usize] {
            let position = self.split(&mut number, &axis.len);
            let steps = [
                (axis.dst_stride, axis.dst_list),
                (axis.src_stride, axis.src_list),
            ];
            for (offset, (stride, slot)) in offsets.iter_mut().zip(steps) {
                let list = usize::try_from(slot)
                    .ok()
                    .map(|slot| &self.binding.lists[slot]);
                assert!(list.is_none() || self.launch.class.listed);
                let index = list.map_or(position, |list| entry(list, position as usize));
                if let Some(list) = list.filter(|list| index as usize >= list.bound) {
                    assert_ne!(list.report, 0);
                    // SAFETY: the test binds a live record.
                    unsafe {
                        std::ptr::with_exposed_provenance_mut::<i64>(list.report).write(index)
                    };
                    return None;
                }
                *offset += index * stride;
            }
        }
        Some(offsets)
    }

    fn address(&self, side: usize, offsets: Offsets) -> i64 {
        assert!(self.launch.class.wide || i32::try_from(offsets[side]).is_ok());
        self.binding.addresses[side] as i64 + self.launch.origins[side] as i64 + offsets[side]
    }

    fn copy(&self, offsets: Offsets, len: i64, alignment: i64) {
        let [dst, src] = [0, 1].map(|side| self.address(side, offsets));
        assert_eq!((dst | src | len) % alignment, 0);
        self.world
            .move_bytes(Some(self.gpu), dst as usize, src as usize, len as usize);
    }

    /// The bytes of a destination row that fall to the aligned vectors starting in `window`.
    fn written(
        &self,
        row: Offsets,
        row_bytes: i64,
        window: Range<i64>,
        shifted: bool,
    ) -> Range<i64> {
        let shift = -self.address(0, row) & 15;
        assert!(shifted || (shift | row_bytes) % 16 == 0);
        (window.start + shift).max(0)..(window.end + shift).min(row_bytes)
    }

    fn check_read(&self, row: Offsets, row_bytes: i64, shifted: bool) {
        assert!(shifted || (self.address(1, row) | row_bytes) % 16 == 0);
    }

    fn word(&self, mut item: u64, word: i64) -> Option<()> {
        let at = self.split(&mut item, &self.launch.shape.x_items) * word;
        self.copy(
            sum(&[self.locate(item, 0..self.launch.shape.rank)?, [at; 2]]),
            word,
            word,
        );
        Some(())
    }

    fn shifted_vector(&self, item: u64) -> Option<()> {
        self.vector(item, |row| self.address(0, row) % 16, 1)
    }

    fn pulled_vector(&self, item: u64, word: i64) -> Option<()> {
        self.vector(item, |row| self.address(1, row) % LINK_LINE as i64, word)
    }

    /// One of a row's vectors, which start `lead` bytes before it.
    fn vector(&self, mut item: u64, lead: impl Fn(Offsets) -> i64, word: i64) -> Option<()> {
        let shape = &self.launch.shape;
        let at = self.split(&mut item, &shape.x_items) * 16;
        let row = self.locate(item, 0..shape.rank)?;
        let at = at - lead(row);
        let (from, to) = (at.max(0), (at + 16).min(shape.x_len as i64));
        (from < to).then(|| self.copy(sum(&[row, [from; 2]]), to - from, word))
    }

    /// A tile's column, its row and its plane.
    fn tile(&self, mut item: u64) -> Option<(i64, i64, Offsets)> {
        let shape = &self.launch.shape;
        let mut y = (shape.y_first != 0).then(|| self.split(&mut item, &shape.y_items));
        let x = self.split(&mut item, &shape.x_items);
        let y = *y.get_or_insert_with(|| self.split(&mut item, &shape.y_items));
        Some((
            x,
            y,
            self.locate(item, shape.x_rank + shape.y_rank..shape.rank)?,
        ))
    }

    fn along_x(&self, x: i64) -> Offsets {
        self.locate(x as u64, 0..self.launch.shape.x_rank).unwrap()
    }

    fn along_y(&self, y: i64) -> Offsets {
        let shape = &self.launch.shape;
        self.locate(y as u64, shape.x_rank..shape.x_rank + shape.y_rank)
            .unwrap()
    }

    fn vector_tile(
        &self,
        item: u64,
        element: i64,
        [x_vectors, y_vectors, overlap]: [i64; 3],
    ) -> Option<()> {
        let (x_len, y_len) = (
            self.launch.shape.x_len as i64,
            self.launch.shape.y_len as i64,
        );
        let (column, row, plane) = self.tile(item)?;
        let (x_edge, shifted) = (x_vectors * 16 / element, overlap > 0);
        let start = (row * (y_vectors - overlap) - overlap) * 16;
        for x in column * x_edge..x_len.min((column + 1) * x_edge) {
            let dst_row = [plane[0] + self.along_x(x)[0], 0];
            let is_mid_sector = overlap == 2 && (self.address(0, dst_row) + start + 15) & 16 != 0;
            let start = start + 16 * i64::from(is_mid_sector);
            for byte in self.written(
                dst_row,
                y_len * element,
                start..start + (y_vectors - overlap) * 16,
                shifted,
            ) {
                let src_row = [0, plane[1] + self.along_y(byte / element)[1]];
                self.check_read(src_row, x_len * element, shifted);
                self.copy(
                    sum(&[dst_row, src_row, [byte, x * element + byte % element]]),
                    1,
                    1,
                );
            }
        }
        Some(())
    }

    fn word_tile(&self, item: u64, word: usize) -> Option<()> {
        let shape = &self.launch.shape;
        let [run, x_words, y_words] = [shape.run_words, shape.tile_x_words, shape.tile_y_words]
            .map(|words| words.value as usize);
        assert!(x_words.max(y_words) <= EDGE_WORDS);
        assert!((x_words | 1) * (y_words / run) <= tile_words(word) + EDGE_WORDS);
        let (column, row, plane) = self.tile(item)?;
        let edge = |tile: i64, words: usize, len: u64| {
            tile * (words / run) as i64..((tile + 1) * (words / run) as i64).min(len as i64)
        };
        for x in edge(column, x_words, shape.x_len) {
            for y in edge(row, y_words, shape.y_len) {
                self.copy(
                    sum(&[plane, self.along_x(x), self.along_y(y)]),
                    (run * word) as i64,
                    word as i64,
                );
            }
        }
        Some(())
    }

    fn shuffle(
        &self,
        mut item: u64,
        element: i64,
        channels: i64,
        to_planes: bool,
        shifted: bool,
    ) -> Option<()> {
        let shape = &self.launch.shape;
        let overlap = i64::from(shifted);
        let start = (self.split(&mut item, &shape.x_items) * (32 - overlap) - overlap) * 16;
        let end = start + (32 - overlap) * 16;
        let line = self.locate(item, 0..shape.rank)?;
        let plane_bytes = shape.x_len as i64 * element;
        if to_planes {
            self.check_read(line, plane_bytes * channels, shifted);
            for channel in 0..channels {
                let plane = sum(&[line, [channel * shape.plane_stride, 0]]);
                for byte in self.written(plane, plane_bytes, start..end, shifted) {
                    let interleaved =
                        (byte / element * channels + channel) * element + byte % element;
                    self.copy(sum(&[plane, [byte, interleaved]]), 1, 1);
                }
            }
        } else {
            for byte in self.written(
                line,
                plane_bytes * channels,
                start * channels..end * channels,
                shifted,
            ) {
                let plane = sum(&[line, [0, byte / element % channels * shape.plane_stride]]);
                self.check_read(plane, plane_bytes, shifted);
                self.copy(
                    sum(&[
                        plane,
                        [byte, byte / element / channels * element + byte % element],
                    ]),
                    1,
                    1,
                );
            }
        }
        Some(())
    }
}
