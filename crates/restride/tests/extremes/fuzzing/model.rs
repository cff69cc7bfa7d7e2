//! What a layout means, in numbers that do not overflow, and the checks of a datatype against it.

use std::rc::Rc;

use restride::{Layout, Selection, Strided};

use super::input::Input;
use super::sparse::{End, MOST_BYTES, MOST_SPAN, check_copy, check_plan, repeats};

/// A packed stream: its size, and the address of each of its bytes.
#[derive(Clone)]
pub struct Model {
    pub size: i128,
    pub address: Rc<dyn Fn(i128) -> i128>,
}

impl Model {
    pub fn run(size: i128) -> Model {
        let address = Rc::new(|at| at);
        Model { size, address }
    }

    /// `count` of this, where `place` puts each.
    pub fn spread(&self, count: usize, place: impl Fn(i128) -> i128 + 'static) -> Model {
        let Model { size, address } = self.clone();
        Model {
            size: size.saturating_mul(count as i128),
            address: Rc::new(move |at| place(at / size) + address(at % size)),
        }
    }

    pub fn repeated(&self, count: usize, stride: i128) -> Model {
        self.spread(count, move |number| number * stride)
    }

    /// Each part at its offset, in turn.
    pub fn joined(parts: Vec<(i128, Model)>) -> Model {
        Model {
            size: (parts.iter()).fold(0, |size, (_, part)| part.size.saturating_add(size)),
            address: Rc::new(move |mut at| {
                for (offset, part) in &parts {
                    if at < part.size {
                        return offset + (part.address)(at);
                    }
                    at -= part.size;
                }
                unreachable!("the position is in the stream")
            }),
        }
    }

    /// The addresses of `len` bytes from `start`, counted from `origin`.
    pub fn places(&self, start: usize, len: usize, origin: i128) -> Vec<usize> {
        let place = |at| usize::try_from((self.address)(at as i128) - origin).unwrap();
        (start..start + len).map(place).collect()
    }
}

/// Stores, walks, plans, packs and unpacks `layout`.
pub fn check_layout(layout: &Layout, model: &Model, input: &mut Input<'_>) {
    assert_eq!(layout.size() as i128, model.size);
    assert_eq!(Layout::from_bytes(&layout.to_bytes()).as_ref(), Ok(layout));

    let count = input
        .pick(&[Some(1), None])
        .unwrap_or_else(|| input.count());
    let Ok(whole) = Selection::typed(layout, count, 0) else {
        assert!(layout.segments(count, 0).is_err());
        return;
    };
    let model = model.repeated(count, layout.extent() as i128);
    let size = whole.bytes();
    assert_eq!(size as i128, model.size);
    let start = input.position(size);
    let len = input.pick(&[MOST_BYTES, 100, 7]).min(size - start);

    // The true bounds of the first and the last instance hold every byte.
    let last = (count.max(1) - 1) as i128 * layout.extent() as i128;
    let low = layout.true_lb() as i128 + last.min(0);
    let span = layout.true_extent() as i128 + last.abs();
    let places = model.places(start, len, low);
    assert!(places.iter().all(|&place| (place as i128) < span));
    let segments = layout.segments(count, start).unwrap();
    let walked = segments.flat_map(|run| run.offset..run.offset + run.len as isize);
    let walked = walked.take(len).map(|at| (at as i128 - low) as usize);
    assert_eq!(Vec::from_iter(walked), places);

    let flat = |len| Selection::from(Strided::dense(1, &[len]).unwrap());
    let rest = Selection::typed_range(layout, count, 0, start..size).unwrap();
    let typed = input.pick(&[&whole, &rest]);
    // Such a destination may have its millions of runs listed, which is slow.
    let is_written = !(1 << 17..1 << 28).contains(&size);
    match input.below(if is_written { 3 } else { 1 }) {
        0 => check_plan(&flat(typed.bytes()), typed, input.byte()),
        1 => check_plan(typed, &flat(typed.bytes()), input.byte()),
        _ => check_plan(typed, typed, input.byte()),
    }

    let (Ok(offset), Ok(span @ ..=MOST_SPAN)) = (isize::try_from(-low), usize::try_from(span))
    else {
        return;
    };
    let typed = End {
        selection: Selection::typed_range(layout, count, offset, start..start + len).unwrap(),
        len: span,
        places,
    };
    let packed = End {
        selection: flat(len),
        len,
        places: (0..len).collect(),
    };
    assert!(check_copy(&packed, &typed));
    let is_accepted = is_written && check_copy(&typed, input.pick(&[&packed, &typed]));
    if size <= MOST_BYTES {
        assert_eq!(is_accepted, !repeats(&model.places(0, size, low)));
    }
}
