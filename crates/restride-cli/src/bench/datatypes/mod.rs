//! The section that times MPI-style datatypes, batches, conversions and accumulation.

mod batches;
mod catalogue;
mod job;
mod measure;
mod numbers;
mod oracle;
mod row;
mod typed;

use anyhow::{Context, Result};
use rayon::prelude::*;
use restride::{Buffer, Memory};

use super::arena::{Arena, GUARD_BYTES, Sizes, fill_poison};
use super::report::Report;
pub use catalogue::{Case, cases};
use row::Measurement;

pub fn run(cases: &[Case], report: &mut Report) -> Result<()> {
    report.start_section::<Measurement>(cases.iter().map(|case| case.routes.len()).sum())?;
    report.working_on("building datatypes");
    let prepared = cases
        .par_iter()
        .map(|case| {
            let job = case.job().with_context(|| format!("case {}", case.name))?;
            let reference_bytes = |&route| oracle::reference_bytes(&job, route);
            let references: Vec<usize> = case.routes.iter().map(reference_bytes).collect();
            Ok((case, job, references))
        })
        .collect::<Result<Vec<_>>>()?;

    report.working_on("filling memory");
    let mut sizes = Sizes::default();
    let mut largest_destination = 0;
    for (case, job, references) in &prepared {
        let destination_bytes = job.destination.total_bytes() + GUARD_BYTES;
        largest_destination = largest_destination.max(destination_bytes);
        for (&route, &dense_bytes) in case.routes.iter().zip(references) {
            sizes.require(route, job.source.total_bytes(), destination_bytes);
            sizes.require(route.reference(), dense_bytes, dense_bytes);
        }
    }
    let mut arena = Arena::new(&sizes)?;
    let mut expected = Buffer::<u8>::zeroed(Memory::Pageable, largest_destination)?;

    for (case, job, references) in prepared {
        report.working_on(case.name);
        let expected = &mut expected.as_mut_slice()?[..job.destination.total_bytes() + GUARD_BYTES];
        fill_poison(expected);
        oracle::apply(&job, arena.source_bytes()?, expected);
        for (&route, dense_bytes) in case.routes.iter().zip(references) {
            let row = measure::measure(case, &job, route, dense_bytes, &mut arena, expected)
                .with_context(|| format!("{} of {} on route {route}", case.action, case.name))?;
            report.add(&row)?;
        }
    }
    Ok(())
}
