//! The section that times copies of strided and indexed views against dense ones.

use std::time::Duration;

use anyhow::{Context, Result};
use restride::{
    Buffer, IndexList, Memory, Plan, Selection, Stream, Strided, Transfer, View, ViewMut,
};

use super::arena::{Arena, GUARD_BYTES, POISON, Sizes};
use super::measurement::Measurement;
use super::report::Report;
use super::route::Route;
use super::timing::{median, microseconds, timed};
use super::workloads::Case;
use super::{Direction, oracle};

pub fn run(cases: &[Case], direction: Direction, report: &mut Report) -> Result<()> {
    report.start_section::<Measurement>(cases.iter().map(|case| case.routes.len()).sum())?;
    report.working_on("filling memory");
    let mut sizes = Sizes::default();
    let mut largest_destination = 0;
    for case in cases {
        let (source_bytes, destination_bytes) = case.array_bytes(direction);
        largest_destination = largest_destination.max(destination_bytes + GUARD_BYTES);
        for &route in &case.routes {
            sizes.require(route, source_bytes, destination_bytes + GUARD_BYTES);
            sizes.require(route.reference(), case.bytes(), case.bytes());
        }
    }
    let mut arena = Arena::new(&sizes)?;
    let mut expected = Buffer::<u8>::zeroed(Memory::Pageable, largest_destination)?;

    for case in cases {
        report.working_on(&case.name);
        let (_, destination_bytes) = case.array_bytes(direction);
        let expected = &mut expected.as_mut_slice()?[..destination_bytes + GUARD_BYTES];
        let (array, guard) = expected.split_at_mut(destination_bytes);
        oracle::expect(case, direction, arena.source_bytes()?, array);
        guard.fill(POISON);
        for &route in &case.routes {
            let row = measure(case, route, direction, &mut arena, expected)
                .with_context(|| format!("case {} on route {route}", case.name))?;
            report.add(&row)?;
        }
    }
    Ok(())
}

fn measure(
    case: &Case,
    route: Route,
    direction: Direction,
    arena: &mut Arena,
    expected: &[u8],
) -> Result<Measurement> {
    let dense = Strided::dense(case.base.element_size(), &case.dense_shape())?;
    let ends = |view| Ends {
        view,
        dense: dense.clone().into(),
        direction,
    };
    let prepared = ends(prepared_view(case, route)?);
    let (plan, time) = prepared.plan_and_time(arena, route)?;
    // Checked after timing, so that the run that is checked is as warm as those that were timed.
    arena.check(route, expected, |to, from| {
        Ok(plan.run(prepared.transfer(to, from)?)?)
    })?;

    let async_time = prepared
        .time_on_stream(&plan, arena, route, expected)
        .context("on a stream")?;

    let mut fresh_list_time = None;
    if let Some(index) = case.index() {
        let rows = case.strided()?;
        let copy = |to: &mut Buffer<u8>, from: &Buffer<u8>| {
            let fresh = ends(Selection::indexed(rows.clone(), 0, index)?);
            Ok(plan.run(fresh.transfer(to, from)?)?)
        };
        let (to, from) = arena.buffers(route);
        fresh_list_time = Some(median(|| timed(|| copy(to, from)))?);
        arena
            .check(route, expected, copy)
            .context("with a fresh index list")?;
    }

    let (_, dense_time) = ends(dense.clone().into()).plan_and_time(arena, route.reference())?;
    let explanation = plan.explain();
    Ok(Measurement {
        route: route.to_string(),
        case: case.name.clone(),
        job: case.job.clone(),
        bytes: case.bytes(),
        time_us: microseconds(time),
        async_us: microseconds(async_time),
        dense_bytes: case.bytes(),
        dense_us: microseconds(dense_time),
        fresh_list_us: fresh_list_time.map(microseconds),
        gb_per_s: case.bytes() as f64 / time.as_secs_f64() / 1e9,
        efficiency: dense_time.div_duration_f64(time),
        plan: explanation.route.clone(),
        kernel: explanation.kernel,
    })
}

fn prepared_view(case: &Case, route: Route) -> Result<Selection<'static>> {
    let Some(index) = case.index() else {
        return Ok(case.strided()?.into());
    };
    let list = IndexList::new(index);
    for place in [route.from, route.to] {
        list.prepare(place.memory())?;
    }
    Ok(Selection::indexed(case.strided()?, 0, list)?)
}

/// The two layouts of a copy.
struct Ends<'a> {
    view: Selection<'a>,
    dense: Selection<'a>,
    direction: Direction,
}

impl Ends<'_> {
    fn transfer<'a>(
        &'a self,
        to: &'a mut Buffer<u8>,
        from: &'a Buffer<u8>,
    ) -> Result<Transfer<'a>> {
        let (written, read) = match self.direction {
            Direction::ViewToDense => (&self.dense, &self.view),
            Direction::DenseToView => (&self.view, &self.dense),
        };
        Ok(Transfer::new(
            ViewMut::new(to, written.clone())?,
            View::new(from, read.clone())?,
        )?)
    }

    fn plan_and_time(&self, arena: &mut Arena, route: Route) -> Result<(Plan, Duration)> {
        let (to, from) = arena.buffers(route);
        let plan = Plan::new(&self.transfer(to, from)?)?;
        let time = median(|| {
            let transfer = self.transfer(to, from)?;
            timed(|| Ok(plan.run(transfer)?))
        })?;
        Ok((plan, time))
    }

    /// Times `plan` from its submission to the end of a wait for it, then checks it.
    fn time_on_stream(
        &self,
        plan: &Plan,
        arena: &mut Arena,
        route: Route,
        expected: &[u8],
    ) -> Result<Duration> {
        let stream = Stream::new(&route.device()?)?;
        let run = |transfer: Transfer<'_>| {
            stream.enqueue(plan, transfer)?;
            Ok(stream.synchronize()?)
        };
        let (to, from) = arena.buffers(route);
        let time = median(|| {
            let transfer = self.transfer(to, from)?;
            timed(|| run(transfer))
        })?;
        arena.check(route, expected, |to, from| run(self.transfer(to, from)?))?;
        Ok(time)
    }
}
