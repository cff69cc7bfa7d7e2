//! How many threads a copy may use.

use std::num::{IntErrorKind, NonZero};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The most threads that any copy uses.
pub(crate) const MAX_THREADS: usize = 64;

/// Memory bandwidth seldom grows beyond this many threads.
const MAX_DEFAULT_THREADS: usize = 16;

/// Zero until it is first used. A forked child could inherit a `OnceLock` half initialised.
static LIMIT: AtomicUsize = AtomicUsize::new(0);

/// Lets each later copy use this many threads, or 64 if that is fewer, whatever `RESTRIDE_THREADS`
/// says. A [`Plan`](crate::Plan) keeps the number that it was made with.
///
/// ```
/// use std::num::NonZero;
///
/// restride::set_threads(NonZero::new(4).unwrap());
/// assert_eq!(restride::host_info().threads, 4);
/// ```
pub fn set_threads(threads: NonZero<usize>) {
    LIMIT.store(threads.get().min(MAX_THREADS), Relaxed);
    crate::tuning::outdate_plans();
}

/// What was set, or else `RESTRIDE_THREADS`, or else the number of cores, each within its cap.
pub(crate) fn thread_limit() -> usize {
    if LIMIT.load(Relaxed) == 0 {
        let limit = configured().unwrap_or_else(default_limit);
        // One that was set meanwhile wins.
        let _ = LIMIT.compare_exchange(0, limit, Relaxed, Relaxed);
    }
    LIMIT.load(Relaxed)
}

fn configured() -> Option<usize> {
    let value = std::env::var_os("RESTRIDE_THREADS")?;
    let limit = value.to_str().and_then(parse);
    if limit.is_none() {
        tracing::warn!(?value, "ignoring RESTRIDE_THREADS: not a positive integer");
    }
    limit
}

fn parse(text: &str) -> Option<usize> {
    match text.trim().parse::<NonZero<usize>>() {
        Ok(threads) => Some(threads.get().min(MAX_THREADS)),
        Err(error) => (*error.kind() == IntErrorKind::PosOverflow).then_some(MAX_THREADS),
    }
}

fn default_limit() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_DEFAULT_THREADS))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_positive_integers_are_limits() {
        assert_eq!(parse(" 3 "), Some(3));
        for large in ["65", "99999999999999999999999"] {
            assert_eq!(parse(large), Some(MAX_THREADS));
        }
        for invalid in ["", "0", "-1", "2.5", "many"] {
            assert_eq!(parse(invalid), None);
        }
    }
}
