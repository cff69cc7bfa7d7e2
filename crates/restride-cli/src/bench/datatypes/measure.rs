//! Times and checks one job on one route.

use std::time::Duration;

use anyhow::Result;
use restride::{Buffer, Plan, Region, RegionMut, Strided, Transfer, View, ViewMut};

use super::Case;
use super::job::{Arrays, Job};
use super::row::Measurement;
use crate::bench::arena::Arena;
use crate::bench::route::Route;
use crate::bench::timing::{median, microseconds, timed};

pub fn measure(
    case: &Case,
    job: &Job,
    route: Route,
    dense_bytes: usize,
    arena: &mut Arena,
    expected: &[u8],
) -> Result<Measurement> {
    let (to, from) = arena.buffers(route);
    let (plan, time) = plan_and_time(
        job,
        &mut writable(to, job.destination)?,
        &readable(from, job.source)?,
    )?;
    arena.check(route, expected, |to, from| {
        let (mut to, from) = (writable(to, job.destination)?, readable(from, job.source)?);
        Ok(plan.run((job.build)(&mut to, &from)?)?)
    })?;
    let dense_time = time_dense_copy(arena, route.reference(), dense_bytes)?;
    let explanation = plan.explain();
    Ok(Measurement {
        route: route.to_string(),
        case: case.name,
        direction: case.action,
        bytes: job.packed_bytes,
        time_us: microseconds(time),
        dense_bytes,
        dense_us: microseconds(dense_time),
        efficiency: dense_time.div_duration_f64(time),
        plan: explanation.route.clone(),
        kernel: explanation.kernel,
    })
}

fn plan_and_time(
    job: &Job,
    to: &mut [RegionMut<'_>],
    from: &[Region<'_>],
) -> Result<(Plan, Duration)> {
    let mut transfer = (job.build)(to, from)?;
    let plan = Plan::new(&transfer)?;
    let time = if job.is_rebuilt {
        drop(transfer);
        median(|| timed(|| Ok(plan.run((job.build)(to, from)?)?)))?
    } else {
        median(|| timed(|| Ok(plan.run(&mut transfer)?)))?
    };
    Ok((plan, time))
}

fn time_dense_copy(arena: &mut Arena, route: Route, bytes: usize) -> Result<Duration> {
    let (to, from) = arena.buffers(route);
    let dense = Strided::dense(1, &[bytes])?;
    let mut transfer = Transfer::new(ViewMut::new(to, &dense)?, View::new(from, &dense)?)?;
    let plan = Plan::new(&transfer)?;
    median(|| timed(|| Ok(plan.run(&mut transfer)?)))
}

fn readable(buffer: &Buffer<u8>, arrays: Arrays) -> Result<Vec<Region<'_>>> {
    if arrays.count == 1 {
        return Ok(vec![buffer.into()]);
    }
    assert!(arrays.total_bytes() <= buffer.len());
    let region = |array| {
        let start = buffer.as_ptr().wrapping_add(array * arrays.bytes_each);
        // SAFETY: The bytes are within `buffer`, which stays borrowed while the regions exist,
        // and every copy here blocks.
        Ok(unsafe { Region::from_raw_parts(start, arrays.bytes_each) }?)
    };
    (0..arrays.count).map(region).collect()
}

fn writable(buffer: &mut Buffer<u8>, arrays: Arrays) -> Result<Vec<RegionMut<'_>>> {
    if arrays.count == 1 {
        return Ok(vec![buffer.into()]);
    }
    assert!(arrays.total_bytes() <= buffer.len());
    let first = buffer.as_mut_ptr();
    let region = |array| {
        let start = first.wrapping_add(array * arrays.bytes_each);
        // SAFETY: As in `readable`; also, the borrow is exclusive and the regions are disjoint.
        Ok(unsafe { RegionMut::from_raw_parts(start, arrays.bytes_each) }?)
    };
    (0..arrays.count).map(region).collect()
}
