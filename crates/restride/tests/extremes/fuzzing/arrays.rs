//! Strided layouts with any numbers, sliced, permuted and indexed.

use restride::{Error, Selection, Strided, copy_within};

use super::input::Input;
use super::model::Model;
use super::sparse::{End, MOST_BYTES, MOST_SPAN, byte_at, check_copy, check_plan, memory};

/// A layout, beside its offset and strides in numbers that do not overflow.
struct Array {
    layout: Strided,
    offset: i128,
    strides: Vec<i128>,
    list: Option<(usize, Vec<i64>)>,
}

pub fn check(bytes: &[u8]) {
    let input = &mut Input(bytes);
    let rank = input.pick(&[0, 1, 1, 2, 2, 2, 3, 3, 4, 5, 9]);
    let (element_size, shape) = (input.count(), input.list(rank, Input::count));
    let Some(mut first) = Array::new(element_size, &shape, input) else {
        return;
    };
    for _ in 0..input.below(4) {
        first.change(input);
    }
    let mut shape = first.layout.shape().to_vec();
    let (axis, entries) = (input.below(16), input.pick(&[0, 1, 2, 5, 20]));
    if let Some(len @ 1..) = shape.get_mut(axis) {
        let last = (*len - 1).min(i64::MAX as usize);
        first.list = Some((
            axis,
            input.list(entries, |input| input.position(last) as i64),
        ));
        *len = entries;
    }
    let Some(second) = Array::new(element_size, &shape, input) else {
        return;
    };
    let [dst, src] = input.pick(&[[&first, &second], [&second, &first]]);
    let [Some(to), Some(from)] = [dst, src].map(|array| array.selection(array.layout.clone()))
    else {
        return;
    };
    check_plan(&to, &from, input.byte());
    if let (Some(to), Some(from)) = (dst.end(input.below(3)), src.end(input.below(9)))
        && check_copy(&to, &from)
    {
        check_copy_within(to, from);
    }
}

fn check_copy_within(dst: End<'_>, src: End<'_>) {
    let mut both = memory(dst.len.max(src.len), &src.places);
    copy_within(&mut both[..], dst.selection, src.selection).unwrap();
    for (&place, &origin) in dst.places.iter().zip(&src.places) {
        assert_eq!(both[place], byte_at(origin));
    }
}

impl Array {
    /// Dense in some order of its axes, or with any strides.
    fn new(element_size: usize, shape: &[usize], input: &mut Input<'_>) -> Option<Array> {
        let layout = if input.below(2) == 0 {
            let (mut turned, by) = (shape.to_vec(), input.below(shape.len() + 1));
            turned.rotate_left(by);
            let mut axes = Vec::from_iter(0..shape.len());
            axes.rotate_right(by);
            Strided::dense(element_size, &turned)
                .ok()?
                .permute(&axes)
                .unwrap()
        } else {
            let strides = input.list(shape.len(), Input::distance);
            Strided::new(element_size, shape, &strides, input.distance()).ok()?
        };
        Some(Array {
            offset: layout.offset() as i128,
            strides: layout
                .strides()
                .iter()
                .map(|&stride| stride as i128)
                .collect(),
            layout,
            list: None,
        })
    }

    /// Slices or permutes it, unless that is refused.
    fn change(&mut self, input: &mut Input<'_>) -> Option<()> {
        let (rank, kind) = (self.strides.len(), input.below(3));
        if kind == 0 {
            let axes = input.list(rank, |input| input.below(rank + 1));
            self.layout = self.layout.permute(&axes).ok()?;
            self.strides = axes.iter().map(|&axis| self.strides[axis]).collect();
            return Some(());
        }
        let (axis, start, len) = (
            input.below(rank + 1),
            input.count().wrapping_sub(1),
            input.count(),
        );
        let step = if kind == 1 { 1 } else { input.distance() };
        let sliced = match kind {
            1 => self.layout.range(axis, start..start.wrapping_add(len)),
            _ => self.layout.slice(axis, start, len, step),
        };
        self.layout = sliced.ok()?;
        assert_eq!(self.layout.shape()[axis], len);
        // These saturate only where no byte lies.
        let stride = self.strides[axis];
        self.offset = self
            .offset
            .saturating_add(stride.saturating_mul(start as i128));
        self.strides[axis] = stride.saturating_mul(step as i128);
        Some(())
    }

    fn selection(&self, layout: Strided) -> Option<Selection<'static>> {
        let Some((axis, list)) = &self.list else {
            return Some(layout.into());
        };
        let selection = Selection::indexed(layout, *axis, list);
        assert!(matches!(selection, Ok(_) | Err(Error::Layout(_))));
        selection.ok()
    }

    /// It, moved to start at byte `low`, if it is small enough to copy.
    fn end(&self, low: usize) -> Option<End<'static>> {
        let (layout, span) = (&self.layout, self.layout.span());
        let shift = low as i128 - span.start as i128;
        let offset = (layout.offset() as i128 + shift).try_into().ok()?;
        let moved = Strided::new(
            layout.element_size(),
            layout.shape(),
            layout.strides(),
            offset,
        );
        let selection = self.selection(moved.ok()?)?;
        let mut model = Model::run(layout.element_size() as i128);
        for (axis, &stride) in self.strides.iter().enumerate().rev() {
            model = match self.list.clone().filter(|(listed, _)| *listed == axis) {
                Some((_, list)) => {
                    model.spread(list.len(), move |at| list[at as usize] as i128 * stride)
                }
                None => model.repeated(layout.shape()[axis], stride),
            };
        }
        let bytes = selection.bytes();
        assert_eq!(bytes as i128, model.size);
        (bytes <= MOST_BYTES && span.len() <= MOST_SPAN).then(|| End {
            selection,
            len: low + span.len(),
            places: model.places(0, bytes, shift.saturating_add(self.offset).saturating_neg()),
        })
    }
}
