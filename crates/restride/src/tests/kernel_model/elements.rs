//! The elements kernel.

use std::ptr;

use super::{Model, sum};
use crate::Scalar;
use crate::operation::{Operation, accumulator, converter};
use crate::plan::kernel::class::{Elements, Reading};

impl Model<'_> {
    pub(super) fn group(&self, mut item: u64, elements: Elements) -> Option<()> {
        let shape = &self.launch.shape;
        let takes_y = matches!(elements.reading, Reading::Single | Reading::Strided);
        assert!(shape.y_rank <= takes_y.into());
        let (mut x, mut y) = (0, 0);
        let (mut x_unit, mut y_unit) = (1, 1);
        if shape.y_rank == 1 {
            for (along_x, along_y) in [
                (shape.run_words, shape.tile_y_words),
                (shape.tile_x_words, shape.y_items),
            ] {
                x += x_unit * self.split(&mut item, &along_x);
                y += y_unit * self.split(&mut item, &along_y);
                x_unit *= along_x.value as i64;
                y_unit *= along_y.value as i64;
            }
        }
        x += x_unit * self.split(&mut item, &shape.x_items);
        let along = |axis: u32, position: i64| {
            (position < shape.axes[axis as usize].len.value as i64).then_some(())?;
            self.locate(position as u64, axis..axis + 1)
        };
        let mut row = self.locate(item, 1 + shape.y_rank..shape.rank)?;
        if shape.y_rank == 1 {
            row = sum(&[row, along(1, y)?]);
        }
        if elements.group() == 1 {
            self.apply(elements, sum(&[row, along(0, x)?]));
            return Some(());
        }

        let [dst_size, src_size] = elements.scalars().map(|scalar| scalar.size() as i64);
        let (group, x_len) = (elements.group() as i64, shape.axes[0].len.value as i64);
        let (planes, stride) = match elements.reading {
            Reading::Words { channels } => {
                assert_eq!(
                    (self.address(0, row) | shape.plane_stride) % (group * dst_size),
                    0
                );
                assert_eq!(
                    (self.address(1, row) % (group * src_size), x_len % group),
                    (0, 0)
                );
                assert!(x * group < x_len);
                (channels as i64, channels as i64 * src_size)
            }
            Reading::Contiguous => (1, src_size),
            _ => (1, shape.axes[0].src_stride),
        };
        let first = x * group - self.address(0, row) / dst_size % group;
        for at in first.max(0)..x_len.min(first + group) {
            for plane in 0..planes {
                let to = plane * shape.plane_stride + at * dst_size;
                self.apply(elements, sum(&[row, [to, at * stride + plane * src_size]]));
            }
        }
        Some(())
    }

    fn apply(&self, elements: Elements, offsets: [i64; 2]) {
        let sizes = elements.scalars().map(Scalar::size);
        let [dst, src] = [0, 1].map(|side| {
            let address = self.address(side, offsets) as usize;
            assert_eq!(address % sizes[side], 0);
            self.world
                .check_access(Some(self.gpu), address, sizes[side]);
            ptr::with_exposed_provenance_mut(address)
        });
        let apply = match elements.operation {
            Operation::Replace => return self.copy(offsets, sizes[0] as i64, 1),
            Operation::Accumulate(reduction) => accumulator(reduction, elements.scalar),
            Operation::Convert { to, from } => converter(to, from),
        };
        // SAFETY: each scalar was just seen to lie in a live buffer, and the sides share no bytes.
        unsafe { apply(dst, src, 1) }
    }
}
