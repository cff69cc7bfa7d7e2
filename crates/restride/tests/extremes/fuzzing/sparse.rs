//! Checks copies in memory that can be gigabytes long, of which they touch a little.

use std::collections::HashSet;

use memmap2::{MmapMut, MmapOptions};
use restride::{Error, Memory, Selection, View, ViewMut, copy, explain};

/// The longest span that gets memory.
pub const MOST_SPAN: usize = 1 << 33;
/// The most bytes that are copied.
pub const MOST_BYTES: usize = 2048;
/// Up to this span, every byte of a destination is looked at.
const MOST_SCANNED: usize = 1 << 16;

/// Never 0, which untouched memory is.
pub fn byte_at(place: usize) -> u8 {
    (place.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8 | 1
}

/// `len` zeros, but for [`byte_at`] each of `places`.
pub fn memory(len: usize, places: &[usize]) -> MmapMut {
    let mut options = MmapOptions::new();
    let mut memory = options.len(len).no_reserve_swap().map_anon().unwrap();
    memory.advise(memmap2::Advice::NoHugePage).ok();
    places.iter().for_each(|&at| memory[at] = byte_at(at));
    memory
}

pub fn repeats(places: &[usize]) -> bool {
    places.iter().collect::<HashSet<_>>().len() < places.len()
}

/// One side of a copy in `len` bytes, with the place of each byte that it names.
pub struct End<'a> {
    pub selection: Selection<'a>,
    pub len: usize,
    pub places: Vec<usize>,
}

/// Copies `src` to `dst`. Returns false if the destination is refused for repeating bytes.
pub fn check_copy(dst: &End<'_>, src: &End<'_>) -> bool {
    let (mut to, from) = (memory(dst.len, &[]), memory(src.len, &src.places));
    let source = View::new(&from[..], src.selection.clone()).unwrap();
    match ViewMut::new(&mut to[..], dst.selection.clone()) {
        Ok(destination) => copy(destination, source).unwrap(),
        Err(error) => {
            assert!(is_repetition(&error), "{error}");
            return false;
        }
    }
    assert!(!repeats(&dst.places));
    for (&place, &origin) in dst.places.iter().zip(&src.places) {
        assert_eq!(to[place], byte_at(origin));
    }
    if dst.len <= MOST_SCANNED {
        let written = to.iter().filter(|&&byte| byte != 0);
        assert_eq!(written.count(), dst.places.len());
    }
    true
}

fn is_repetition(error: &Error) -> bool {
    matches!(
        error,
        Error::RepeatedBytes { .. }
            | Error::RepeatedBytesInDatatype { .. }
            | Error::RepeatedIndex { .. }
    )
}

/// Plans the copy between the two kinds of memory that `choice` picks.
pub fn check_plan(dst: &Selection<'_>, src: &Selection<'_>, choice: u8) {
    let kinds = [
        Memory::Pageable,
        Memory::Device(0),
        Memory::Pinned,
        Memory::Device(1),
    ];
    let [to, from] = [choice % 4, choice / 4 % 4].map(|at| kinds[usize::from(at)]);
    match explain(to, dst.clone(), from, src.clone()) {
        Ok(explanation) => assert_eq!(explanation.bytes, dst.bytes()),
        Err(error) => assert!(is_repetition(&error), "{error}"),
    }
}
