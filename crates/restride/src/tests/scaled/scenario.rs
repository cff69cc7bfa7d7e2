//! Random copies between arrays that combine a conversion, coefficients and every form of index list.

use crate::base::operation::tests::oracle::{self, from_bytes};
use crate::base::operation::{Conversion, NEUTRAL};
use crate::describe::Extent;
use crate::describe::view::Checked;
use crate::engine::Machine;
use crate::tests::Dice;
use crate::tests::case::random_machine;
use crate::{
    Batch, Coefficient, Indices, Memory, Negative, Reduction, Scalar, Selection, Side, Strided,
    Transfer, View, ViewMut,
};

#[derive(Debug)]
struct List {
    axis: usize,
    entries: Vec<i64>,
    negative: Negative,
    /// Where the entries are, if they are not on the host.
    buffer: Option<usize>,
}

#[derive(Debug)]
struct Array {
    buffer: usize,
    layout: Strided,
    scalar: Scalar,
    list: Option<List>,
}

#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "there are only a few")]
enum Value {
    Number(f64),
    Array(Array),
}

#[derive(Debug)]
struct Copy {
    shape: Vec<usize>,
    sides: [Array; 2],
    coefficients: [Value; 2],
}

pub struct Scenario {
    pub buffers: Vec<(Memory, Vec<u8>)>,
    pub machine: Machine,
    conversion: Conversion,
    copies: Vec<Copy>,
}

struct Builder<'a> {
    dice: &'a mut Dice,
    memories: &'a [Memory],
    buffers: Vec<(Memory, Vec<u8>)>,
    /// Whether all numbers are so small that the order of a sum does not matter.
    is_exact: bool,
    /// Whether each kind of untidiness is rare, so that the fast kernels get their turn.
    is_tidy: bool,
}

impl Builder<'_> {
    fn chance(&mut self, odds: usize) -> bool {
        self.dice.below(if self.is_tidy { 10 * odds } else { odds }) == 0
    }

    /// An array in a buffer of its own, with its axes in any order and direction.
    fn array(&mut self, scalar: Scalar, shape: &[usize], is_swapped: bool) -> Array {
        let mut order = Vec::from_iter((0..shape.len()).rev());
        if self.dice.below(3) == 0 && shape.len() > 1 {
            order.swap(0, 1 + self.dice.below(shape.len() - 1));
        }
        let skew = usize::from(self.chance(12));
        let (mut strides, mut offset, mut size) = (vec![0; shape.len()], skew, scalar.size());
        for at in order {
            size += usize::from(self.chance(5)) * scalar.size();
            strides[at] = size as isize;
            if self.chance(6) {
                strides[at] *= -1;
                offset += size * (shape[at] - 1);
            }
            size *= shape[at];
        }
        let mut bytes = vec![0; skew];
        while bytes.len() < skew + size {
            let number = match self.is_exact {
                true => self.dice.below(3) as f64,
                false => self.dice.below(4000) as f64 / 8.0 - 100.0,
            };
            let bits = oracle::convert(scalar, Scalar::F64, number.to_bits().into());
            let bits = if is_swapped {
                oracle::swap(scalar, bits)
            } else {
                bits
            };
            bytes.extend(&bits.to_le_bytes()[..scalar.size()]);
        }
        self.buffers.push((self.dice.pick(self.memories), bytes));
        let layout = Strided::new(scalar.size(), shape, &strides, offset as isize).unwrap();
        Array {
            buffer: self.buffers.len() - 1,
            layout,
            scalar,
            list: None,
        }
    }

    fn side(
        &mut self,
        side: Side,
        conversion: Conversion,
        shape: &[usize],
        is_listed: bool,
    ) -> Array {
        let (scalar, is_swapped) = (
            [conversion.to, conversion.from][side as usize],
            conversion.swapped[side as usize],
        );
        let axis = self.dice.below(shape.len());
        // A sum of more rows might no longer be exact in a short float.
        if !is_listed || shape[axis] > 40 {
            return self.array(scalar, shape, is_swapped);
        }
        let (mut whole, count) = (shape.to_vec(), shape[axis]);
        whole[axis] += self.dice.below(3);
        let mut entries = Vec::from_iter(0..whole[axis] as i64);
        (1..entries.len()).for_each(|at| entries.swap(at, self.dice.below(at + 1)));
        entries.truncate(count);
        let negative = self
            .dice
            .pick(&[Negative::Error, Negative::Wrap, Negative::Skip]);
        for entry in &mut entries {
            if side == Side::Source || self.is_exact {
                *entry = self.dice.below(whole[axis]) as i64;
            }
            if negative != Negative::Error && self.dice.below(3) == 0 {
                *entry -= whole[axis] as i64;
            }
        }
        let memory = self.dice.pick(self.memories);
        let buffer = memory.gpu().map(|_| {
            self.buffers
                .push((memory, bytemuck::cast_slice(&entries).to_vec()));
            self.buffers.len() - 1
        });
        Array {
            list: Some(List {
                axis,
                entries,
                negative,
                buffer,
            }),
            ..self.array(scalar, &whole, is_swapped)
        }
    }

    fn coefficient(&mut self, shape: &[usize], has_arrays: bool) -> Value {
        if !has_arrays || self.dice.below(4) == 0 {
            return Value::Number(if self.is_exact {
                1.0
            } else {
                self.dice.pick(&[0.1, -3.0])
            });
        }
        let kept = &shape[self.dice.below(shape.len() + 1) * self.dice.below(2)..];
        let shape = Vec::from_iter(kept.iter().map(|&len| self.dice.pick(&[1, len])));
        let scalar = self
            .dice
            .pick(&[Scalar::F32, Scalar::F32, Scalar::F32, Scalar::BF16]);
        Value::Array(self.array(scalar, &shape, false))
    }
}

impl Scenario {
    /// `conversions` are those to choose from. Each takes several kernels to be compiled.
    pub fn random(dice: &mut Dice, memories: &[Memory], conversions: &[Conversion]) -> Scenario {
        let (machine, conversion) = (random_machine(dice), dice.pick(conversions));
        let (is_tidy, has_arrays) = (dice.below(2) == 0, dice.below(3) > 0);
        let is_listed = [0; 2].map(|_| dice.below(2) == 0);
        let mut builder = Builder {
            is_exact: is_listed[0] && conversion.reduction.is_some(),
            is_tidy,
            dice,
            memories,
            buffers: Vec::new(),
        };
        let mut copies = Vec::new();
        for _ in 0..builder.dice.pick(&[1, 1, 1, 3]) {
            let long = if is_tidy {
                16 * (1 + builder.dice.below(12))
            } else {
                1 + builder.dice.below(200)
            };
            let mut shape = Vec::from_iter(
                (0..builder.dice.below(4)).map(|_| builder.dice.pick(&[1, 2, 3, 3, 5, 8])),
            );
            shape.insert(shape.len().saturating_sub(builder.dice.below(2)), long);
            let sides = Side::BOTH
                .map(|side| builder.side(side, conversion, &shape, is_listed[side as usize]));
            let coefficients = match conversion.scales {
                true => [0; 2].map(|_| builder.coefficient(&shape, has_arrays)),
                false => NEUTRAL.map(Value::Number),
            };
            copies.push(Copy {
                shape,
                sides,
                coefficients,
            });
        }
        let Builder { buffers, dice, .. } = builder;
        let machine = Machine {
            has_compiler: true,
            ..machine
        };
        let mut scenario = Scenario {
            buffers,
            machine,
            conversion,
            copies,
        };
        if dice.below(4) == 0 && !is_listed[0] {
            scenario.read_what_is_written();
        }
        scenario
    }

    /// Moves the first source over the last destination, which takes a snapshot or a detour.
    fn read_what_is_written(&mut self) {
        let (written, read) = (
            self.copies.last().unwrap().sides[0].buffer,
            self.copies[0].sides[1].buffer,
        );
        let len = self.buffers[read]
            .1
            .len()
            .max(self.buffers[written].1.len());
        self.buffers[written].1.resize(len, 1);
        self.copies[0].sides[1].buffer = written;
    }

    /// The transfer over buffers that are at `extents`.
    pub fn transfer(&self, extents: &[Extent]) -> Transfer<'static> {
        let view = |side: Side, array: &Array, is_swapped: bool| {
            let mut selection = Selection::from(&array.layout);
            if let Some(List {
                axis,
                entries,
                negative,
                buffer,
            }) = &array.list
            {
                let on_device = buffer.map(|at| Indices::on_device::<i64>(extents[at].clone()));
                let indices = on_device
                    .unwrap_or_else(|| entries.into())
                    .negative(*negative)
                    .with_repeats();
                selection = Selection::indexed(array.layout.clone(), *axis, indices).unwrap();
            }
            selection.is_swapped = is_swapped;
            Checked::new(
                side,
                extents[array.buffer].clone(),
                Some(array.scalar),
                selection,
            )
            .unwrap()
        };
        let coefficient = |value: &Value| match value {
            Value::Number(number) => Coefficient::from(*number),
            Value::Array(array) => {
                Coefficient::array(View(view(Side::Source, array, false))).unwrap()
            }
        };
        let mut batch = Batch::new();
        for Copy {
            sides,
            coefficients: [scale, bias],
            ..
        } in &self.copies
        {
            let [dst, src] = Side::BOTH.map(|side| {
                view(
                    side,
                    &sides[side as usize],
                    self.conversion.swapped[side as usize],
                )
            });
            let mut transfer = Transfer::converting(ViewMut(dst), View(src)).unwrap();
            if self.conversion.scales {
                transfer = transfer
                    .scale(coefficient(scale))
                    .unwrap()
                    .bias(coefficient(bias))
                    .unwrap();
            }
            let accumulated = |transfer: Transfer<'static>, reduction: &Reduction| {
                transfer.accumulate(*reduction).unwrap()
            };
            batch.push(self.conversion.reduction.iter().fold(transfer, accumulated));
        }
        batch.finish().unwrap()
    }

    /// Every byte of every buffer afterwards, by the oracle, which reads all sources first.
    pub fn expected(&self) -> Vec<Vec<u8>> {
        let mut expected = Vec::from_iter(self.buffers.iter().map(|(_, bytes)| bytes.clone()));
        for Copy {
            shape,
            sides: [dst, src],
            coefficients,
        } in &self.copies
        {
            for mut number in 0..shape.iter().product() {
                let mut position = vec![0; shape.len()];
                for (at, len) in shape.iter().enumerate().rev() {
                    (position[at], number) = (number % len, number / len);
                }
                let (Some(to), Some(from)) = (dst.bytes_at(&position), src.bytes_at(&position))
                else {
                    continue;
                };
                let coefficients = coefficients.each_ref().map(|value| match value {
                    Value::Number(number) => number.to_bits().into(),
                    Value::Array(array) => {
                        let bytes =
                            &self.buffers[array.buffer].1[array.bytes_at(&position).unwrap()];
                        oracle::convert(Scalar::F64, array.scalar, from_bytes(bytes))
                    }
                });
                let (old, given) = (
                    &mut expected[dst.buffer][to],
                    &self.buffers[src.buffer].1[from],
                );
                let new = oracle::apply(
                    self.conversion,
                    from_bytes(old),
                    from_bytes(given),
                    coefficients,
                );
                old.copy_from_slice(&new.to_le_bytes()[..dst.scalar.size()]);
            }
        }
        expected
    }

    pub fn describe(&self) -> String {
        let memories = Vec::from_iter(self.buffers.iter().map(|(memory, _)| memory));
        format!("{:?} in {memories:?} of {:?}", self.conversion, self.copies)
    }
}

impl Array {
    /// The scalar that broadcasts to `position`; none in a row that is skipped.
    fn bytes_at(&self, position: &[usize]) -> Option<std::ops::Range<usize>> {
        let (shape, mut start) = (self.layout.shape(), self.layout.offset());
        for (axis, &at) in position[position.len() - shape.len()..].iter().enumerate() {
            let row = match self.list.as_ref().filter(|list| list.axis == axis) {
                Some(list) if list.entries[at] < 0 && list.negative == Negative::Skip => {
                    return None;
                }
                Some(list) => list.entries[at].rem_euclid(shape[axis] as i64) as usize,
                None => at % shape[axis],
            };
            start += row as isize * self.layout.strides()[axis];
        }
        Some(start as usize..start as usize + self.scalar.size())
    }
}
