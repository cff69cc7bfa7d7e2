//! `restride bench`.
//!
//! `arena`, `timing` and `route` serve any kind of measurement. A section, such as `layouts`,
//! uses them to make rows, and has its own table and its own key in the JSON report.

pub mod arena;
mod datatypes;
mod layouts;
mod measurement;
mod options;
mod oracle;
mod report;
pub mod route;
mod runtime;
mod sweep;
pub mod timing;
mod workloads;

use std::io::Write;

use anyhow::{Result, ensure};

use crate::devices::Machine;
pub use options::Options;
use options::Section;
use report::Report;
use route::Route;

/// Which side of the copy a case's view is on.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
enum Direction {
    ViewToDense,
    DenseToView,
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    if let Some(probe) = options.probe {
        return probe.answer(out);
    }
    options.check_sections()?;
    let (mut views, mut datatypes) = (Vec::new(), Vec::new());
    if options.runs(Section::Layouts) {
        views = workloads::load(options.workloads.as_deref())?;
    }
    if options.runs(Section::Datatypes) {
        datatypes = datatypes::cases();
    }
    let machine = Machine::detect();
    let (mut random, mut random_routes) = (Vec::new(), options.distinct_routes());
    if options.runs(Section::Sweep) {
        random = options.sweep.cases(&options.cases);
        if random_routes.is_empty() {
            random_routes = Route::usual();
            random_routes.retain(|route| machine.no_gpu.is_none() || !route.needs_gpu());
        }
    }
    if options.sections != [Section::Runtime] {
        let names = views.iter().map(|case| case.name.as_str());
        let names = names.chain(datatypes.iter().map(|case| case.name));
        options.check_filters(names.collect(), &machine)?;
        views.retain_mut(|case| options.narrow(&case.name, &mut case.routes, &machine));
        datatypes.retain_mut(|case| options.narrow(case.name, &mut case.routes, &machine));
        ensure!(
            !options.runs(Section::Sweep) || !random.is_empty() || !options.cases.is_empty(),
            "--largest leaves no case: those of the permuted and awkward families are above 40 MB"
        );
        ensure!(
            !views.is_empty() || !datatypes.is_empty() || !random.is_empty(),
            "no chosen case lists a chosen route that this machine has"
        );
    }
    let direction = if options.reverse {
        Direction::DenseToView
    } else {
        Direction::ViewToDense
    };
    let shown_direction = (!views.is_empty()).then_some(direction);
    let mut report = Report::start(out, options.json, &machine, shown_direction)?;
    if !views.is_empty() {
        layouts::run(&views, direction, &mut report)?;
    }
    if !datatypes.is_empty() {
        datatypes::run(&datatypes, &mut report)?;
    }
    if options.runs(Section::Runtime) {
        runtime::run(&machine, &mut report)?;
    }
    if !random.is_empty() {
        sweep::run(&random, &random_routes, &mut report)?;
    }
    report.finish()
}
