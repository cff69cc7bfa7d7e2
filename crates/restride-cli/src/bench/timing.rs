//! Median wall times, with as many repetitions as fit in a short budget.

use std::time::{Duration, Instant};

use anyhow::Result;

const MIN_SAMPLES: usize = 5;
const BUDGET: Duration = Duration::from_millis(60);

/// The median of what `sample` returns, after one call that compiles, pins and warms caches.
pub fn median(mut sample: impl FnMut() -> Result<Duration>) -> Result<Duration> {
    sample()?;
    let start = Instant::now();
    let mut samples = Vec::new();
    while samples.len() < MIN_SAMPLES || start.elapsed() < BUDGET {
        samples.push(sample()?);
    }
    samples.sort_unstable();
    Ok(samples[samples.len() / 2])
}

/// The median of `samples`, of which there is at least one.
pub fn middle(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

pub fn timed(work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed())
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}

pub fn microseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}
