//! The section that measures the runtime's own costs: submitting, allocating and compiling.

mod allocations;
mod bare_driver;
mod child;
mod first_use;
mod held_stream;
mod random_copies;
mod small_copy;
mod submit;

use anyhow::{Context, Result};
use restride::Device;
use serde::Serialize;

pub use self::child::Probe;
use super::report::{Report, Row};
use crate::devices::Machine;

type Group = (&'static str, fn(&Device) -> Result<Vec<Figure>>);

const ON_ANY_DEVICE: [Group; 3] = [
    ("submitting", submit::measure),
    ("heap allocations", allocations::measure),
    ("a held stream", held_stream::measure),
];
const ON_GPU: [Group; 2] = [
    ("first use", first_use::measure),
    ("random copies", random_copies::measure),
];

pub fn run(machine: &Machine, report: &mut Report) -> Result<()> {
    let (device, on_gpu) = if machine.can_compile_kernels() {
        (Device::gpu(0)?, &ON_GPU[..])
    } else {
        (Device::host(), &[][..])
    };
    report.start_section::<Figure>(0)?;
    for (name, measure) in ON_ANY_DEVICE.iter().chain(on_gpu) {
        report.working_on(name);
        let figures = measure(&device).with_context(|| format!("measuring {name}"))?;
        report.expect_rows(figures.len());
        figures.iter().try_for_each(|figure| report.add(figure))?;
    }
    Ok(())
}

#[derive(Serialize)]
struct Figure {
    name: String,
    value: f64,
    unit: &'static str,
    /// The most that the value should be.
    target: Option<f64>,
    note: String,
}

impl Figure {
    fn new(name: impl Into<String>, value: f64, unit: &'static str) -> Figure {
        Figure {
            name: name.into(),
            value,
            unit,
            target: None,
            note: String::new(),
        }
    }

    fn target(mut self, target: impl Into<Option<f64>>) -> Figure {
        self.target = target.into();
        self
    }

    fn note(mut self, note: impl Into<String>) -> Figure {
        self.note = note.into();
        self
    }
}

impl Row for Figure {
    const SECTION: &str = "runtime";

    fn heading() -> String {
        columns(["runtime", "value", "unit", "target", "note"])
    }

    fn line(&self) -> String {
        let target = match self.target {
            Some(target) if self.value > target => format!("{target} MISSED"),
            Some(target) => format!("{target} met"),
            None => "-".into(),
        };
        let value = format!("{:.2}", self.value);
        columns([&self.name, &value, self.unit, &target, &self.note])
    }
}

fn columns([name, value, unit, target, note]: [&str; 5]) -> String {
    let line = format!("{name:<52} {value:>9} {unit:<8} {target:<10} {note}");
    line.trim_end().to_owned()
}
