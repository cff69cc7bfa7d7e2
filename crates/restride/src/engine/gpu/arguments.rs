//! The part of a kernel's arguments that a plan fixes. It mirrors `engine/gpu/arguments.cuh`,
//! and each kernel's header says how it reads the fields.

use bytemuck::{Pod, Zeroable};

use super::class::{MOST_STEPS, TILE_THREADS};

/// Axes that the specialised kernels take. Arguments cost launch time, so this is small.
pub(crate) const SPECIALISED_AXES: usize = 12;
/// Axes that the general kernel takes. A normalised nest has at most 62 of two or more
/// positions, and one more for each list.
pub(crate) const GENERAL_AXES: usize = 66;

/// Axes that the most general elements kernel takes, whose arguments must fit 4 KiB with those of
/// its coefficients. A nest with more would write 64 TiB.
pub(crate) const IN_TURN_AXES: usize = 48;

/// Division by multiplication, exact for dividends below half the range of the index type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Divisor {
    pub value: u64,
    magic: u64,
    shift: u64,
}

impl Divisor {
    pub fn new(value: usize, wide: bool) -> Divisor {
        let power = value.next_power_of_two();
        let excess = ((power - value) as u128) << index_bits(wide);
        Divisor {
            value: value as u64,
            magic: (excess / value as u128) as u64 + 1,
            shift: power.trailing_zeros().into(),
        }
    }

    /// As the kernels do it: returns the remainder and leaves the quotient.
    #[cfg(test)]
    pub fn split(&self, number: &mut u64, wide: bool) -> u64 {
        assert!(*number < 1 << (index_bits(wide) - 1));
        let high = (u128::from(*number) * u128::from(self.magic)) >> index_bits(wide);
        let quotient = (high as u64 + *number) >> self.shift;
        std::mem::replace(number, quotient) - quotient * self.value
    }
}

fn index_bits(wide: bool) -> u32 {
    if wide { 64 } else { 32 }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Axis {
    pub len: Divisor,
    pub dst_stride: i64,
    pub src_stride: i64,
    pub dst_list: i32,
    pub src_list: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Shape {
    pub items: u64,
    pub x_items: Divisor,
    pub y_items: Divisor,
    pub x_len: u64,
    pub y_len: u64,
    pub plane_stride: i64,
    pub run_words: Divisor,
    pub tile_x_words: Divisor,
    pub tile_y_words: Divisor,
    pub word: u8,
    pub warms_dst: u8,
    pub y_first: u16,
    pub x_rank: u32,
    pub y_rank: u32,
    pub rank: u32,
    /// Innermost first. The driver copies only as many as the kernel declares.
    pub axes: [Axis; GENERAL_AXES],
}

impl Shape {
    /// A shape with only its axes filled in, which come innermost first.
    pub fn with_axes(axes: impl Iterator<Item = restride_layout::Axis>, wide: bool) -> Box<Shape> {
        let mut shape: Box<Shape> = bytemuck::zeroed_box();
        for (entry, axis) in shape.axes.iter_mut().zip(axes) {
            *entry = Axis {
                len: Divisor::new(axis.len, wide),
                dst_stride: axis.dst.stride as i64,
                src_stride: axis.src.stride as i64,
                dst_list: axis.dst.list.map_or(-1, i32::from),
                src_list: axis.src.list.map_or(-1, i32::from),
            };
            shape.rank += 1;
        }
        shape
    }
}

/// Mirrors `CoefficientShape` in `engine/gpu/elements.cu`. Pairs have the scale first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct CoefficientShape {
    pub period: Divisor,
    pub spacing: Divisor,
    pub plane_strides: [isize; 2],
    pub strides: [[isize; 2]; IN_TURN_AXES],
}

/// Mirrors `Small` in `engine/gpu/box_tile.cu`: division of numbers below 2^15.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct SmallDivisor {
    pub value: u32,
    reciprocal: u32,
}

impl SmallDivisor {
    pub fn new(value: usize) -> SmallDivisor {
        SmallDivisor {
            value: value as u32,
            reciprocal: (1_u32 << 31).div_ceil(value as u32),
        }
    }
}

/// Mirrors `Edge` there. Arrays are indexed by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct BoxEdge {
    pub strides: [i64; 2],
    pub shared_strides: [i32; 2],
    pub len: SmallDivisor,
}

/// Mirrors `Rows` there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct BoxRows {
    pub vectors: SmallDivisor,
    pub count: u32,
    pub bytes: u32,
    pub edges: u32,
    pub unused: u32,
}

/// Mirrors an entry of `Reorder::edges` there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct ThreadEdge {
    pub strides: [i32; 2],
    pub len: SmallDivisor,
}

/// Mirrors `Reorder` there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct BoxReorder {
    pub threads: u32,
    pub step_count: u32,
    pub rank: u32,
    pub unused: u32,
    /// Each has at least two threads along it.
    pub edges: [ThreadEdge; TILE_THREADS.ilog2() as usize],
    pub steps: [[i32; 2]; MOST_STEPS],
}

/// Mirrors `Box` there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct BoxShape {
    pub rows: [BoxRows; 2],
    pub step_back: [[i64; 2]; 2],
    pub src_reach: [i64; 2],
    pub rank: u32,
    pub overlaps: u32,
    pub edges: [BoxEdge; SPECIALISED_AXES],
    pub reorder: BoxReorder,
}

#[cfg(test)]
mod tests {
    use super::Divisor;

    #[test]
    fn division_is_exact_up_to_half_the_index_range() {
        for (wide, top) in [(false, (1_u64 << 31) - 1), (true, (1 << 63) - 1)] {
            for value in [
                1,
                2,
                3,
                7,
                641,
                65535,
                65536,
                65537,
                top / 3,
                top / 2 + 2,
                top,
            ] {
                let divisor = Divisor::new(value as usize, wide);
                let multiple = top / value * value;
                for number in [0, value - 1, value, multiple - 1, multiple, top] {
                    let mut quotient = number;
                    let remainder = divisor.split(&mut quotient, wide);
                    assert_eq!((quotient, remainder), (number / value, number % value));
                }
            }
        }
    }
}
