//! How many threads a copy may use.

use std::num::{IntErrorKind, NonZero};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::cores::Cores;

/// The most threads that any copy uses.
pub(crate) const MAX_THREADS: usize = 64;

/// Memory bandwidth seldom grows beyond this many threads.
const MAX_DEFAULT_THREADS: usize = 16;

/// Where launchers say how many ranks they started on this node: torchrun, Open MPI, MPICH and
/// Intel MPI, MVAPICH, Cray's PALS, and Slurm's `srun`. The innermost launcher comes first.
const LOCAL_RANK_COUNTS: [&str; 6] = [
    "LOCAL_WORLD_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "PALS_LOCAL_SIZE",
    "SLURM_STEP_TASKS_PER_NODE",
];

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
    crate::base::tuning::outdate_plans();
}

/// For front ends whose process has siblings on the other cores: one thread, unless
/// `RESTRIDE_THREADS` asks for more.
#[doc(hidden)]
pub fn prefer_one_thread() {
    set_threads(
        configured()
            .and_then(NonZero::new)
            .unwrap_or(NonZero::<usize>::MIN),
    );
}

/// What was set, or else `RESTRIDE_THREADS`, or else this process's share of the cores.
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
    let wanted = wanted_threads(
        |name| std::env::var(name).ok(),
        || Cores::of_launcher().parallelism(),
    );
    let cores = Cores::of_process().parallelism();
    wanted.unwrap_or(cores).min(cores).min(MAX_DEFAULT_THREADS)
}

/// A variable may hold a list: OpenMP's is "4,2", and Slurm's "8(x2),4".
fn first_number_in(value: String) -> Option<usize> {
    let first = value.split([',', '(']).next()?.trim();
    first.parse::<NonZero<usize>>().ok().map(NonZero::get)
}

/// The ranks that a launcher has started on this node, if they are several.
fn several_ranks(variable: impl Fn(&str) -> Option<String>) -> Option<usize> {
    let count = |name| first_number_in(variable(name)?);
    LOCAL_RANK_COUNTS
        .into_iter()
        .find_map(count)
        .filter(|&ranks| ranks > 1)
}

pub(crate) fn has_sibling_ranks() -> bool {
    several_ranks(|name| std::env::var(name).ok()).is_some()
}

/// What `OMP_NUM_THREADS` asks for, or else a rank's share of the node's cores, if either applies.
fn wanted_threads(
    variable: impl Fn(&str) -> Option<String>,
    cores_of_node: impl FnOnce() -> usize,
) -> Option<usize> {
    let first_number = |name: &str| first_number_in(variable(name)?);
    let ranks = several_ranks(&variable);
    // Unless the user has set it, torchrun sets it to 1 for its ranks. That is no wish of the user's.
    let may_be_torchruns = ranks.is_some() && variable("TORCHELASTIC_RUN_ID").is_some();
    let asked = first_number("OMP_NUM_THREADS").filter(|&threads| threads > 1 || !may_be_torchruns);
    asked.or_else(|| ranks.map(|ranks| (cores_of_node() / ranks).max(1)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_follows_openmp_and_the_launcher() {
        let torchrun = "TORCHELASTIC_RUN_ID=none LOCAL_WORLD_SIZE";
        for (variables, expected) in [
            ("", None),
            ("OMP_NUM_THREADS=1", Some(1)),
            ("OMP_NUM_THREADS=4,2", Some(4)),
            ("OMP_NUM_THREADS=0", None),
            ("OMP_NUM_THREADS=", None),
            ("OMPI_COMM_WORLD_LOCAL_SIZE=8", Some(6)),
            ("MPI_LOCALNRANKS=1", None),
            ("MPI_LOCALNRANKS=96", Some(1)),
            ("MPI_LOCALNRANKS=8 OMP_NUM_THREADS=1", Some(1)),
            ("SLURM_STEP_TASKS_PER_NODE=4(x2),3", Some(12)),
            (&format!("{torchrun}=8 OMP_NUM_THREADS=1"), Some(6)),
            (&format!("{torchrun}=8 OMP_NUM_THREADS=2"), Some(2)),
            (&format!("{torchrun}=1 OMP_NUM_THREADS=1"), Some(1)),
            (
                &format!("{torchrun}=8 SLURM_STEP_TASKS_PER_NODE=1"),
                Some(6),
            ),
        ] {
            let variable = |name: &str| {
                let mut settings = variables.split(' ').filter_map(|pair| pair.split_once('='));
                Some(settings.find(|(known, _)| *known == name)?.1.to_owned())
            };
            assert_eq!(wanted_threads(variable, || 48), expected, "{variables}");
        }
    }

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
