//! The kinds of layout that a GPU finds hardest to copy at full speed.

use fastrand::Rng;

use super::cut::Cut;
use crate::indexing::Positions;

/// An element size, and a source and a destination of about `bytes`. Numbers take the kinds in
/// turn, so that a short sweep has them all.
pub fn draw(random: &mut Rng, number: u64, bytes: f64) -> (usize, [Cut; 2]) {
    type Kind = fn(&mut Rng, usize, f64) -> [Cut; 2];
    let (element_sizes, kind): (&[usize], Kind) = match number % 6 {
        0 | 1 => (&[2, 4], short_axes),
        2 => (&[1, 3], short_axes),
        3 => (&[1, 1, 2, 4, 8], odd_transpose),
        4 => (&[1, 2, 4, 8], barely_pitched_rows),
        _ => (&[4], lone_sectors),
    };
    let element_size = element_sizes[random.usize(..element_sizes.len())];
    let elements = bytes / element_size as f64;
    (element_size, kind(random, element_size, elements))
}

/// A permutation of 6 or 7 axes that are all under 25 long. Elements of odd sizes get odd axes.
fn short_axes(random: &mut Rng, element_size: usize, elements: f64) -> [Cut; 2] {
    let shape = loop {
        let rank = random.usize(6..=7);
        let shape = Vec::from_iter((0..rank).map(|_| random.usize(4..24) | (element_size % 2)));
        let share = shape.iter().product::<usize>() as f64 / elements;
        if (0.8..1.25).contains(&share) {
            break shape;
        }
    };
    let mut order = Vec::from_iter(0..shape.len());
    random.shuffle(&mut order);
    [Cut::permuted(&shape, order), Cut::dense(&shape)]
}

/// One or more matrices with odd extents, each transposed.
fn odd_transpose(random: &mut Rng, _: usize, elements: f64) -> [Cut; 2] {
    let matrices = if random.bool() {
        1
    } else {
        random.usize(2..=200)
    };
    let area = elements / matrices as f64;
    let rows = area.sqrt() * (0.5 + 1.5 * random.f64());
    let shape = [matrices, rows as usize | 1, (area / rows) as usize | 1];
    [Cut::permuted(&shape, vec![0, 2, 1]), Cut::dense(&shape)]
}

/// Rows of about 250 bytes, with a gap of one element on both sides.
fn barely_pitched_rows(random: &mut Rng, element_size: usize, elements: f64) -> [Cut; 2] {
    let len = random.usize(200..=300) / element_size;
    [(); 2].map(|()| rows(elements, len, len + 1))
}

/// Rows of 32 bytes at a pitch of 64 or 128, packed or unpacked.
fn lone_sectors(random: &mut Rng, element_size: usize, elements: f64) -> [Cut; 2] {
    let len = 32 / element_size;
    let mut pitches = [len << random.u32(1..=2), len];
    random.shuffle(&mut pitches);
    pitches.map(|pitch| rows(elements, len, pitch))
}

fn rows(elements: f64, len: usize, pitch: usize) -> Cut {
    let mut cut = Cut::dense(&[elements as usize / len, pitch]);
    cut.axes[1].1 = Positions {
        start: 0,
        len,
        step: 1,
    };
    cut
}
