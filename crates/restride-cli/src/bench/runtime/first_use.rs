//! The first copy with each of several kernel classes, cold and from the disk cache.

use anyhow::{Result, ensure};
use restride::{Buffer, Device, Memory, Plan, Program, Strided, Transfer, View, ViewMut};
use serde::{Deserialize, Serialize};

use super::Figure;
use super::child::{FreshCache, Probe};
use crate::bench::timing::{milliseconds, timed};

const COLD_TARGET_MS: f64 = 20.0;
const CACHED_TARGET_MS: f64 = 3.0;
const BUFFER_BYTES: usize = 8 << 20;
const EMPTY_KERNEL: &str = r#"extern "C" __global__ void empty() {}"#;

/// Named times in milliseconds.
#[derive(Deserialize, Serialize)]
pub struct Times {
    once_per_process: Vec<(String, f64)>,
    classes: Vec<(String, f64)>,
}

pub fn measure(_: &Device) -> Result<Vec<Figure>> {
    let cache = FreshCache::new()?;
    let mut figures = Vec::new();
    for (state, target) in [("cold", COLD_TARGET_MS), ("cached", CACHED_TARGET_MS)] {
        let times: Times = cache.run_child(Probe::FirstUse)?;
        // A tuning file could send two layouts to one class, which would then seem free.
        let (entries, programs) = (cache.entries()?, times.classes.len() + 1);
        ensure!(
            entries == programs,
            "{entries} kernels were cached, not {programs}"
        );
        let figure =
            |kind, (name, time)| Figure::new(format!("{kind}, {state}: {name}"), time, "ms");
        let (once, classes) = (
            times.once_per_process.into_iter(),
            times.classes.into_iter(),
        );
        figures.extend(once.map(|time| figure("once per process", time)));
        figures.extend(classes.map(|time| figure("first use", time).target(target)));
    }
    Ok(figures)
}

/// The child's part.
pub fn probe() -> Result<Times> {
    let time = |name: &str, work: &mut dyn FnMut() -> Result<()>| -> Result<(String, f64)> {
        Ok((name.to_owned(), milliseconds(timed(work)?)))
    };
    let zeros = |len| Buffer::<u8>::zeroed(Memory::Device(0), len);
    let once_per_process = vec![
        time("driver and context", &mut || {
            Ok(restride::copy(&mut zeros(1)?, &zeros(1)?)?)
        })?,
        time("loading NVRTC", &mut || {
            Ok(restride::compiler_version().map(drop)?)
        })?,
        time("a first, empty program", &mut || {
            let program = Program::builder("empty").source(EMPTY_KERNEL);
            Ok(program.build(&Device::gpu(0)?)?.kernel("empty").map(drop)?)
        })?,
    ];
    let (mut to, from) = (zeros(BUFFER_BYTES)?, zeros(BUFFER_BYTES)?);
    let mut classes = Vec::new();
    for (name, view) in views()? {
        let dense = Strided::dense(view.element_size(), view.shape())?;
        classes.push(time(name, &mut || {
            Ok(restride::copy(
                ViewMut::new(&mut to, &dense)?,
                View::new(&from, &view)?,
            )?)
        })?);
        // This waits for the class's own kernel, so that it is cached and slows no later figure.
        let (to, from) = (ViewMut::new(&mut to, &dense)?, View::new(&from, &view)?);
        Plan::new(&Transfer::new(to, from)?)?;
    }
    Ok(Times {
        once_per_process,
        classes,
    })
}

/// A source for each class. Odd lengths put rows off their 16-byte words, so they are shifted.
fn views() -> Result<[(&'static str, Strided); 6]> {
    let bytes = |shape: [usize; 2]| Strided::of::<u8>(&shape);
    Ok([
        ("rows", bytes([1024, 2048])?.range(1, 0..1024)?),
        ("shifted rows", bytes([1024, 2047])?.range(1, 1..1024)?),
        ("tile", Strided::of::<f32>(&[512, 512])?.permute(&[1, 0])?),
        ("shifted tile", bytes([1023, 1025])?.permute(&[1, 0])?),
        ("shuffle", bytes([1 << 19, 3])?.permute(&[1, 0])?),
        (
            "shifted shuffle",
            bytes([(1 << 19) + 1, 3])?.permute(&[1, 0])?,
        ),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_view_is_planned_as_the_class_that_it_is_named_for() -> Result<()> {
        for (name, view) in views()? {
            let (dense, gpu) = (
                Strided::dense(view.element_size(), view.shape())?,
                Memory::Device(0),
            );
            let plan = restride::explain(gpu, dense, gpu, view)?;
            assert_eq!(plan.kernel, name.split(' ').next_back(), "{plan}");
            assert_eq!(
                plan.to_string().contains("shifted"),
                name.contains("shifted"),
                "{plan}"
            );
        }
        Ok(())
    }
}
