//! What it costs the calling thread to submit a cached plan.

use std::hint::black_box;

use anyhow::{Context, Result};
use restride::{Device, Stream};

use super::Figure;
use super::bare_driver::BareDriver;
use super::small_copy::SmallCopy;
use crate::bench::timing::{microseconds, middle, timed};

/// Calls between two waits: far fewer than would fill the driver's launch queue and block.
const BATCH: usize = 64;
const ROUNDS: usize = 101;
const TARGET_US: f64 = 1.0;

pub fn measure(device: &Device) -> Result<Vec<Figure>> {
    let stream = Stream::new(device)?;
    let bare = device.info().map(BareDriver::new).transpose()?;
    let mut figures = Vec::new();
    for mut copy in SmallCopy::dense_and_strided(device)? {
        let name = copy.name;
        if let Some(bare) = &bare {
            figures.extend(over_driver(bare, &stream, &copy)?);
        }
        let raw = median_of(|| enqueue_raw(&stream, &copy))?;
        let with_event = median_of(|| {
            batch(&stream, || {
                let (to, from) = copy.buffer_views()?;
                Ok(stream.copy(to, from).map(drop)?)
            })
        })?;
        figures.extend([
            Figure::new(format!("{name}: enqueue, raw regions"), raw, "us"),
            Figure::new(
                format!("{name}: copy, Buffers and an Event"),
                with_event,
                "us",
            )
            .note("with making the views and finding the plan"),
        ]);
        figures.extend(building(&stream, &copy)?);
    }
    Ok(figures)
}

/// The batches alternate and are compared in pairs, so that drift in the clocks cancels.
fn over_driver(bare: &BareDriver, stream: &Stream, copy: &SmallCopy) -> Result<[Figure; 2]> {
    let raw = restride_cuda::Stream::from_raw(stream.as_raw().context("not a GPU's stream")?);
    let as_kernel = copy.plan.explain().kernel.is_some();
    let (mut baselines, mut if_current, mut if_not_current) = (vec![], vec![], vec![]);
    for _ in 0..ROUNDS {
        let (baseline, ours) = bare.with_context_current(|| {
            // SAFETY: the stream is borrowed, and the batch waits for its work.
            let baseline = batch(stream, || unsafe { bare.submit(copy, as_kernel, raw) })?;
            Ok((baseline, enqueue_raw(stream, copy)?))
        })?;
        baselines.push(baseline);
        if_current.push(ours - baseline);
        if_not_current.push(enqueue_raw(stream, copy)? - baseline);
    }
    let call = if as_kernel {
        "cuLaunchKernel"
    } else {
        "cuMemcpyAsync"
    };
    let note = format!("over {:.2} us for {call}", middle(baselines));
    let cases = [
        ("context current", if_current),
        ("no context current", if_not_current),
    ];
    Ok(cases.map(|(state, extra)| {
        let name = format!("{}: enqueue overhead, {state}", copy.name);
        Figure::new(name, middle(extra), "us")
            .target(TARGET_US)
            .note(&note)
    }))
}

fn enqueue_raw(stream: &Stream, copy: &SmallCopy) -> Result<f64> {
    // SAFETY: all go to one stream, and the batch waits for them.
    let mut transfers = unsafe { copy.raw_transfers(BATCH) }?;
    batch(stream, || {
        let transfer = transfers.pop().expect("there is one for each call");
        Ok(stream.enqueue(&copy.plan, transfer)?)
    })
}

/// What `enqueue_raw` leaves outside its timer.
fn building(stream: &Stream, copy: &SmallCopy) -> Result<[Figure; 2]> {
    // SAFETY: nothing is copied.
    let make_regions = || unsafe { copy.raw_regions() };
    let regions = median_of(|| batch(stream, || black_box(make_regions()).map(drop)))?;
    let (mut to, from) = make_regions()?;
    let mut make_transfer = || black_box(copy.transfer((&mut to).into(), from.clone())).map(drop);
    let transfer = median_of(|| batch(stream, &mut make_transfer))?;
    Ok([
        Figure::new(
            format!("{}: making two raw regions", copy.name),
            regions,
            "us",
        ),
        Figure::new(
            format!("{}: making the views and Transfer", copy.name),
            transfer,
            "us",
        ),
    ])
}

/// Microseconds for each call. The wait that follows is not timed, and happens after an error too.
fn batch(stream: &Stream, mut call: impl FnMut() -> Result<()>) -> Result<f64> {
    let time = timed(|| (0..BATCH).try_for_each(|_| call()));
    stream.synchronize()?;
    Ok(microseconds(time?) / BATCH as f64)
}

fn median_of(mut sample: impl FnMut() -> Result<f64>) -> Result<f64> {
    (0..ROUNDS)
        .map(|_| sample())
        .collect::<Result<_>>()
        .map(middle)
}
