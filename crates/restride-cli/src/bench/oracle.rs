//! What a case's destination must hold, worked out element by element without the library.

use rayon::prelude::*;

use super::Direction;
use super::arena::POISON;
use super::workloads::Case;
use crate::indexing::Positions;

const ELEMENTS_PER_TASK: usize = 1 << 16;

/// An axis of the whole destination array.
struct Axis {
    extent: usize,
    /// Elements between neighbouring positions of the matching source axis.
    source_stride: usize,
    mapping: Mapping,
}

/// From a destination position to a source position.
enum Mapping {
    Slice(Positions),
    InverseSlice(Positions),
    Table(Vec<Option<usize>>),
}

impl Axis {
    /// `None` if the copy must not write this position.
    #[inline(always)]
    fn source_offset(&self, position: usize) -> Option<usize> {
        let source_position = match &self.mapping {
            Mapping::Slice(slice) => slice
                .start
                .wrapping_add_signed(position as isize * slice.step),
            Mapping::InverseSlice(slice) => {
                let distance = position as isize - slice.start as isize;
                let steps = match slice.step {
                    1 => distance,
                    step => (distance % step == 0).then(|| distance / step)?,
                };
                usize::try_from(steps)
                    .ok()
                    .filter(|&steps| steps < slice.len)?
            }
            Mapping::Table(table) => table[position]?,
        };
        Some(source_position * self.source_stride)
    }
}

/// Fills the whole `destination` array as the copy would leave it, had it held only poison.
pub fn expect(case: &Case, direction: Direction, source: &[u8], destination: &mut [u8]) {
    let axes = match direction {
        Direction::ViewToDense => dense_axes(case),
        Direction::DenseToView => base_axes(case),
    };
    match case.base.element_size() {
        1 => fill::<1>(&axes, source, destination),
        2 => fill::<2>(&axes, source, destination),
        4 => fill::<4>(&axes, source, destination),
        8 => fill::<8>(&axes, source, destination),
        16 => fill::<16>(&axes, source, destination),
        size => unreachable!("no `Element` has {size} bytes"),
    }
}

fn c_stride(shape: &[usize], axis: usize) -> usize {
    shape[axis + 1..].iter().product()
}

fn dense_axes(case: &Case) -> Vec<Axis> {
    let axis = |(&base_axis, extent): (&usize, usize)| Axis {
        extent,
        source_stride: c_stride(case.base.shape(), base_axis),
        mapping: match case.index() {
            Some(index) if base_axis == 0 => {
                Mapping::Table(index.iter().map(|&row| Some(row as usize)).collect())
            }
            _ => Mapping::Slice(case.slices[base_axis]),
        },
    };
    case.perm.iter().zip(case.dense_shape()).map(axis).collect()
}

fn base_axes(case: &Case) -> Vec<Axis> {
    let mut dense_axes: Vec<usize> = (0..case.perm.len()).collect();
    dense_axes.sort_by_key(|&dense_axis| case.perm[dense_axis]);
    let axis = |(base_axis, &extent): (usize, &usize)| Axis {
        extent,
        source_stride: c_stride(&case.dense_shape(), dense_axes[base_axis]),
        mapping: match case.index() {
            Some(index) if base_axis == 0 => {
                let mut table = vec![None; extent];
                for (position, &row) in index.iter().enumerate() {
                    table[row as usize] = Some(position);
                }
                Mapping::Table(table)
            }
            _ => Mapping::InverseSlice(case.slices[base_axis]),
        },
    };
    case.base.shape().iter().enumerate().map(axis).collect()
}

fn fill<const SIZE: usize>(axes: &[Axis], source: &[u8], destination: &mut [u8]) {
    let (source, _) = source.as_chunks::<SIZE>();
    let (destination, _) = destination.as_chunks_mut::<SIZE>();
    let (inner, outer) = axes.split_last().expect("a case has at least one axis");
    let tasks = destination.par_chunks_mut(ELEMENTS_PER_TASK).enumerate();
    tasks.for_each(|(task, elements)| {
        let first = task * ELEMENTS_PER_TASK;
        let (mut row, mut column) = (first / inner.extent, first % inner.extent);
        let mut row_start = row_offset(outer, row);
        for element in elements {
            if column == inner.extent {
                (row, column) = (row + 1, 0);
                row_start = row_offset(outer, row);
            }
            let offset = row_start.and_then(|start| Some(start + inner.source_offset(column)?));
            *element = offset.map_or([POISON; SIZE], |offset| source[offset]);
            column += 1;
        }
    });
}

fn row_offset(outer: &[Axis], mut row: usize) -> Option<usize> {
    let mut offset = 0;
    for axis in outer.iter().rev() {
        offset += axis.source_offset(row % axis.extent)?;
        row /= axis.extent;
    }
    Some(offset)
}

#[cfg(test)]
mod tests {
    use super::super::workloads;
    use super::*;

    fn case(fields: &str) -> Case {
        let text =
            format!(r#"{{"cases": [{{"name": "", "dtype": "u8", "routes": [], {fields}}}]}}"#);
        workloads::parse(&text).unwrap().remove(0)
    }

    fn expected(case: &Case, direction: Direction) -> Vec<u8> {
        let (source_bytes, destination_bytes) = case.array_bytes(direction);
        let source: Vec<u8> = (0..source_bytes as u8).collect();
        let mut destination = vec![0; destination_bytes];
        expect(case, direction, &source, &mut destination);
        destination
    }

    #[test]
    fn a_sliced_transpose_in_both_directions() {
        let case = case(r#""shape": [3, 4], "slices": [[1, 3, 1], [3, null, -2]], "perm": [1, 0]"#);
        assert_eq!(expected(&case, Direction::ViewToDense), [7, 11, 5, 9]);
        let x = POISON;
        assert_eq!(
            expected(&case, Direction::DenseToView),
            [x, x, x, x, x, 2, x, 0, x, 3, x, 1]
        );
    }

    #[test]
    fn chosen_rows_in_both_directions() {
        let mut case = case(r#""shape": [3, 2], "take": 2"#);
        case.index = vec![2, 0].into();
        assert_eq!(expected(&case, Direction::ViewToDense), [4, 5, 0, 1]);
        assert_eq!(
            expected(&case, Direction::DenseToView),
            [2, 3, POISON, POISON, 0, 1]
        );
    }
}
