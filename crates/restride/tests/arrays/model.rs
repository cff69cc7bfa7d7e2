//! Random accesses, against a plain array with one flag for each element and side.

use std::ops::Range;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use restride::{Buffer, Mirrored, Stream, View, ViewMut, copy};

use crate::support::{Rig, ints, on_host_and_gpu};

on_host_and_gpu!(random_accesses_find_the_right_values_and_move_only_stale_ones);

const HOST: usize = 0;
const DEVICE: usize = 1;
type Shape = [usize; 3];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Read,
    Update,
    Overwrite,
    Replace(Shape),
    Release,
    Reorder(Shape),
}

#[derive(Clone, Debug)]
struct Step {
    kind: Kind,
    side: usize,
    stream: usize,
    /// Two numbers for each axis, which choose a window of whatever shape the array has by then.
    corners: [(usize, usize); 3],
}

fn any_shape() -> impl Strategy<Value = Shape> {
    [1..5_usize, 1..6, 0..8]
}

fn any_order() -> impl Strategy<Value = Shape> {
    Just([0, 1, 2]).prop_shuffle()
}

fn any_step() -> impl Strategy<Value = Step> {
    let kind = prop_oneof![
        8 => Just(Kind::Read),
        6 => Just(Kind::Update),
        6 => Just(Kind::Overwrite),
        1 => any_shape().prop_map(Kind::Replace),
        1 => Just(Kind::Release),
        1 => any_order().prop_map(Kind::Reorder),
    ];
    (kind, 0..2_usize, 0..2_usize, any::<[(usize, usize); 3]>()).prop_map(
        |(kind, side, stream, corners)| Step {
            kind,
            side,
            stream,
            corners,
        },
    )
}

#[derive(Default)]
struct Model {
    shape: Shape,
    device_order: Shape,
    /// Row-major, as the flags are.
    values: Vec<i32>,
    is_stale: [Vec<bool>; 2],
    /// Towards each side.
    moved_bytes: [u64; 2],
    last_written: i32,
}

impl Model {
    fn reset(&mut self, shape: Shape, stale_side: Option<usize>) {
        let len = shape.iter().product();
        (self.shape, self.values) = (shape, vec![0; len]);
        self.is_stale = [HOST, DEVICE].map(|side| vec![stale_side == Some(side); len]);
    }

    fn cells(&self, [planes, rows, columns]: &[Range<usize>; 3]) -> Vec<usize> {
        let [_, height, width] = self.shape;
        let is_inside = |cell: &usize| {
            planes.contains(&(cell / width / height))
                && rows.contains(&(cell / width % height))
                && columns.contains(&(cell % width))
        };
        (0..self.values.len()).filter(is_inside).collect()
    }

    fn read(&mut self, side: usize, cells: &[usize]) -> Vec<i32> {
        for &cell in cells {
            self.moved_bytes[side] += 4 * u64::from(std::mem::take(&mut self.is_stale[side][cell]));
        }
        cells.iter().map(|&cell| self.values[cell]).collect()
    }

    fn write(&mut self, side: usize, cells: &[usize]) -> Vec<i32> {
        for &cell in cells {
            self.last_written += 1;
            self.values[cell] = self.last_written;
            (self.is_stale[side][cell], self.is_stale[1 - side][cell]) = (false, true);
        }
        cells.iter().map(|&cell| self.values[cell]).collect()
    }

    fn release(&mut self, is_allocated: &mut bool) {
        if std::mem::take(is_allocated) {
            self.read(HOST, &Vec::from_iter(0..self.values.len()));
            self.is_stale[DEVICE].fill(true);
        }
    }
}

struct Trial<'a> {
    array: Mirrored<i32>,
    model: Model,
    streams: &'a [Stream; 2],
    device_is_allocated: bool,
    /// What was read and what it should be. Checking only at the end leaves the streams running.
    readings: Vec<(Buffer<i32>, Vec<i32>)>,
}

impl Trial<'_> {
    fn take(&mut self, step: &Step) -> restride::Result<()> {
        let before = (self.array.traffic(), self.model.moved_bytes);
        match step.kind {
            Kind::Release => {
                self.array.release_device()?;
                self.model.release(&mut self.device_is_allocated);
            }
            Kind::Reorder(order) => {
                self.array.set_device_order(&order)?;
                if std::mem::replace(&mut self.model.device_order, order) != order {
                    self.model.release(&mut self.device_is_allocated);
                }
            }
            _ => self.access(step)?,
        }
        let (traffic, moved) = (self.array.traffic(), self.model.moved_bytes);
        assert_eq!([traffic.downloaded_bytes, traffic.uploaded_bytes], moved);
        assert_eq!(
            traffic.downloads > before.0.downloads,
            moved[HOST] > before.1[HOST]
        );
        assert_eq!(
            traffic.uploads > before.0.uploads,
            moved[DEVICE] > before.1[DEVICE]
        );
        Ok(())
    }

    fn access(
        &mut self,
        &Step {
            kind,
            side,
            stream,
            corners,
        }: &Step,
    ) -> restride::Result<()> {
        let (array, model, stream) = (&mut self.array, &mut self.model, &self.streams[stream]);
        self.device_is_allocated |= side == DEVICE;
        let mut window = [0, 1, 2].map(|axis| {
            let (len, (a, b)) = (model.shape[axis], corners[axis]);
            let start = a % len.max(1);
            start..len.min(start + 1 + b % len.max(1))
        });
        if let Kind::Replace(shape) = kind {
            model.reset(shape, Some(1 - side));
            window = shape.map(|len| 0..len);
        }
        let (cells, dense) = (
            model.cells(&window),
            ints(&window.clone().map(|range| range.len())),
        );
        let (reads, writes) = (
            matches!(kind, Kind::Read | Kind::Update),
            kind != Kind::Read,
        );
        let expected = reads.then(|| model.read(side, &cells));
        let written = Buffer::from(model.write(side, if writes { &cells } else { &[] }));
        let mut found = Buffer::from(vec![-1; cells.len()]);
        let transfer = |dst: ViewMut<'_>, src: View<'_>| match side {
            HOST => copy(dst, src),
            _ => stream.copy(dst, src).map(drop),
        };
        let into_found = ViewMut::new(&mut found, &dense)?;
        macro_rules! write_through {
            ($guard:expr) => {{
                let mut guard = $guard?;
                transfer(into_found, (&guard).into())?;
                transfer((&mut guard).into(), View::new(&written, &dense)?)?
            }};
        }
        match (side, kind) {
            (HOST, Kind::Read) => transfer(into_found, (&array.read_on_host(window)?).into())?,
            (HOST, Kind::Update) => write_through!(array.update_on_host(window)),
            (HOST, Kind::Replace(shape)) => write_through!(array.replace_on_host(&shape)),
            (HOST, _) => write_through!(array.overwrite_on_host(window)),
            (_, Kind::Read) => {
                transfer(into_found, (&array.read_on_device(stream, window)?).into())?
            }
            (_, Kind::Update) => write_through!(array.update_on_device(stream, window)),
            (_, Kind::Replace(shape)) => write_through!(array.replace_on_device(stream, &shape)),
            (_, _) => write_through!(array.overwrite_on_device(stream, window)),
        }
        self.readings
            .extend(expected.map(|expected| (found, expected)));
        Ok(())
    }
}

fn random_accesses_find_the_right_values_and_move_only_stale_ones(rig: &Rig) {
    let streams = [rig.stream(), rig.stream()];
    let mut runner = TestRunner::new(Config {
        cases: if rig.device.index().is_some() {
            40
        } else {
            200
        },
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..Config::default()
    });
    let adopted = prop::option::of((prop::sample::select(rig.host_memories()), any_order()));
    let trials = (
        any_shape(),
        adopted,
        prop::collection::vec(any_step(), 0..60),
    );
    let outcome = runner.run(&trials, |(shape, adopted, steps)| {
        let mut model = Model::default();
        model.reset(shape, adopted.map(|_| DEVICE));
        model.device_order = adopted.map_or([0, 1, 2], |(_, order)| order);
        let array = match adopted {
            Some((memory, order)) => {
                let zeros = Buffer::zeroed(memory, model.values.len())?;
                Mirrored::adopt_in_order(&rig.device, zeros, &shape, &order)?
            }
            None => Mirrored::zeroed(&rig.device, &shape)?,
        };
        let mut trial = Trial {
            array,
            model,
            streams: &streams,
            device_is_allocated: false,
            readings: Vec::new(),
        };
        steps.iter().try_for_each(|step| trial.take(step))?;
        prop_assert_eq!(trial.array.read_on_host(..)?.to_vec()?, trial.model.values);
        for (found, expected) in trial.readings {
            prop_assert_eq!(found.to_vec()?, expected);
        }
        Ok(())
    });
    outcome.unwrap();
}
