//! Plans the shuffle kernel: a plane with one tiny edge, such as the channels of a pixel.

use restride_layout::Side;

use super::arguments::Divisor;
use super::class::{Kind, TILE_THREADS};
use super::plane::Plane;
use super::{Choice, WARP};
use crate::base::VECTOR;

/// Tiles serve more channels of large elements as well, without a class for each count.
fn most_channels(element: usize) -> usize {
    if element < 4 { 8 } else { 4 }
}

/// `plane` has one axis in each edge.
pub(super) fn choose(plane: &Plane, wide: bool) -> Option<Choice> {
    let element = plane.element();
    let interleaved = Side::BOTH.into_iter().find(|&side| {
        let (channels, pixels) = (plane.inner(side), plane.inner(side.other()));
        plane.suits_vectors()
            && channels.len <= most_channels(element)
            && pixels.step(side).is_even(channels.len * element)
            && pixels.len * element >= WARP * VECTOR / 2
    })?;
    let planar = interleaved.other();
    let (channels, pixels) = (plane.inner(interleaved), plane.len(planar));
    let shifted =
        !plane.is_aligned(planar, &[planar]) || !plane.is_aligned(interleaved, &Side::BOTH);
    let overlap = usize::from(shifted);
    let stretches = ((pixels * element).div_ceil(VECTOR) + overlap).div_ceil(WARP - overlap);

    let mut shape = plane.outer_shape(wide);
    shape.items = (stretches * plane.count()) as u64;
    shape.x_items = Divisor::new(stretches, wide);
    shape.x_len = pixels as u64;
    shape.plane_stride = channels.step(planar).stride as i64;
    Some(Choice {
        kind: Kind::Shuffle {
            element,
            channels: channels.len,
            to_planes: interleaved == Side::Source,
            shifted,
        },
        shape,
        boxed: None,
        block: TILE_THREADS,
        items_per_block: TILE_THREADS / WARP,
        origins: plane.origins(),
    })
}

/// Every kind that [`choose`] can give.
#[cfg(test)]
pub(super) fn all_kinds() -> impl Iterator<Item = Kind> {
    [1, 2, 4, 8].into_iter().flat_map(|element| {
        (2..=most_channels(element)).flat_map(move |channels| {
            [(false, false), (false, true), (true, false), (true, true)].map(
                |(to_planes, shifted)| Kind::Shuffle {
                    element,
                    channels,
                    to_planes,
                    shifted,
                },
            )
        })
    })
}
