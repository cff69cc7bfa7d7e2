//! The section that times seeded random layouts, which nothing was tuned for.

mod awkward;
mod case;
mod check;
mod cut;
mod rows;
mod sectors;

use std::num::NonZero;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;
use rayon::prelude::*;
use restride::{Plan, Region, RegionMut, Strided, Transfer, View, ViewMut};

use super::arena::{Arena, Sizes};
use super::options::admits;
use super::report::Report;
use super::route::{Place, Route};
use super::timing::{microseconds, quick_median, timed};
pub use case::Name;
use case::{Case, Family, LARGEST_BYTES};
use check::Checker;
use rows::{Geometry, Measurement, Summary};

const DEFAULT_SEED: u64 = 1;
const DEFAULT_COUNT: usize = 100;

#[derive(clap::Args, Default, PartialEq)]
#[group(id = "sweep", conflicts_with = "cases")]
#[command(next_help_heading = "Options of the sweep section")]
pub struct Options {
    /// The seed of the random cases [default: 1]
    #[arg(long)]
    seed: Option<u64>,
    /// The number of cases of each family [default: 100]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    count: Option<u32>,
    /// Leave out copies of more megabytes, and arrays of more than twice as many [default: 1000]
    #[arg(long, value_name = "MB")]
    largest: Option<NonZero<usize>>,
    /// Run only these families
    #[arg(long = "family", value_name = "FAMILY,..", value_delimiter = ',')]
    families: Vec<Family>,
}

impl Options {
    /// The cases among `names`, or if no name is given, those that the options choose.
    pub fn cases(&self, names: &[String]) -> Vec<Case> {
        let families = Family::value_variants().iter();
        let families = families.filter(|family| admits(&self.families, family));
        let largest = self
            .largest
            .map_or(LARGEST_BYTES, |mb| mb.get().saturating_mul(1_000_000));
        let count = self.count.map_or(DEFAULT_COUNT, |count| count as usize);
        let cases = |&family: &Family| {
            if names.is_empty() {
                return family.cases(self.seed.unwrap_or(DEFAULT_SEED), count, largest);
            }
            let names = names.iter().filter_map(|name| name.parse().ok());
            let named = names.map(Case::named);
            named.filter(|case| case.name.family == family).collect()
        };
        families.flat_map(cases).collect()
    }
}

pub fn run(cases: &[Case], routes: &[Route], report: &mut Report) -> Result<()> {
    report.start_section::<Measurement>(cases.len() * routes.len())?;
    let trials = routes
        .iter()
        .flat_map(|&route| cases.iter().map(move |case| Trial::new(case, route)))
        .collect::<Result<Vec<_>>>()?;

    report.working_on("filling memory");
    let mut sizes = Sizes::default();
    for trial in &trials {
        let (case, dense_bytes) = (trial.case, trial.dense_bytes);
        let source_bytes = case.buffer_bytes(&case.source);
        sizes.require_buffers(trial.route, source_bytes, check::watched_bytes(case));
        sizes.require_buffers(trial.route.reference(), dense_bytes, dense_bytes);
    }
    let mut arena = Arena::new(&sizes)?;

    report.working_on("compiling kernels");
    let shared = Mutex::new(&mut arena);
    trials
        .par_iter()
        .with_max_len(1)
        .try_for_each(|trial| trial.load_kernels(&shared).with_context(|| trial.label()))?;

    let (mut checker, mut rows) = (Checker::default(), Vec::new());
    for trial in &trials {
        report.working_on(&trial.label());
        let row = trial.measure(&mut arena, &mut checker);
        let row = row.with_context(|| format!("{} ({})", trial.label(), trial.case))?;
        report.add(&row)?;
        rows.push(row);
    }
    let summaries = Summary::of(&rows);
    report.start_section::<Summary>(summaries.len())?;
    summaries.iter().try_for_each(|summary| report.add(summary))
}

/// A case on a route.
struct Trial<'a> {
    case: &'a Case,
    route: Route,
    written: Strided,
    read: Strided,
    /// The size of the dense copy that it is measured against.
    dense_bytes: usize,
}

impl Trial<'_> {
    fn new(case: &Case, route: Route) -> Result<Trial<'_>> {
        let written = case.destination.layout(case.element_size)?;
        let read = case.source.layout(case.element_size)?;
        let dense_bytes = match (route.from, route.to) {
            (Place::Device, Place::Device) => sectors::equivalent_bytes(&written, &read),
            _ => case.bytes(),
        };
        Ok(Trial {
            case,
            route,
            written,
            read,
            dense_bytes,
        })
    }

    fn label(&self) -> String {
        format!("case {} on route {}", self.case.name, self.route)
    }

    fn load_kernels(&self, arena: &Mutex<&mut Arena>) -> Result<()> {
        let mut arena = arena.lock().expect("no thread panics while it holds this");
        let (to, from) = arena.buffers(self.route);
        // SAFETY: The arena outlives the regions, and planning neither reads nor writes them.
        let (to, from) = unsafe {
            (
                RegionMut::from_raw_parts(to.as_mut_ptr(), to.len())?,
                Region::from_raw_parts(from.as_ptr(), from.len())?,
            )
        };
        drop(arena);
        let (to, from) = (
            ViewMut::new(to, &self.written)?,
            View::new(from, &self.read)?,
        );
        Plan::new(&Transfer::new(to, from)?)?;
        Ok(())
    }

    fn measure(&self, arena: &mut Arena, checker: &mut Checker) -> Result<Measurement> {
        let (case, route) = (self.case, self.route);
        // Nothing comes between the two timings, so that both find the machine in the same state.
        let (plan, time) = plan_and_time(arena, route, &self.written, &self.read)?;
        let dense = Strided::dense(1, &[self.dense_bytes])?;
        let (_, dense_time) = plan_and_time(arena, route.reference(), &dense, &dense)?;
        // One warm run is checked alone: the first could hide what later ones leave out.
        let (to, from) = arena.buffers(route);
        checker.poison(case, to)?;
        let (to, from) = (
            ViewMut::new(to, &self.written)?,
            View::new(from, &self.read)?,
        );
        plan.run(Transfer::new(to, from)?)?;
        check::verify(case, arena.source_bytes()?, arena.destination(route))?;
        let explanation = plan.explain();
        Ok(Measurement {
            route: route.to_string(),
            case: case.name.to_string(),
            family: case.name.family,
            description: case.to_string(),
            element_size: case.element_size,
            source: Geometry::of(case, &case.source)?,
            destination: Geometry::of(case, &case.destination)?,
            bytes: case.bytes(),
            time_us: microseconds(time),
            dense_bytes: self.dense_bytes,
            dense_us: microseconds(dense_time),
            efficiency: dense_time.div_duration_f64(time),
            plan: explanation.route.clone(),
            kernel: explanation.kernel,
            explanation: explanation.to_string(),
        })
    }
}

fn plan_and_time(
    arena: &mut Arena,
    route: Route,
    written: &Strided,
    read: &Strided,
) -> Result<(Plan, Duration)> {
    let (to, from) = arena.buffers(route);
    let mut transfer = Transfer::new(ViewMut::new(to, written)?, View::new(from, read)?)?;
    let plan = Plan::new(&transfer)?;
    let time = quick_median(|| timed(|| Ok(plan.run(&mut transfer)?)))?;
    Ok((plan, time))
}
