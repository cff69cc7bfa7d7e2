//! What this process holds of the driver's and NVRTC's, whoever else shares the GPU.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

/// Each resource's name, the functions that take one, and the function that gives one back.
const RESOURCES: [(&str, &[&str], &str); 10] = [
    (
        "contexts",
        &["cuDevicePrimaryCtxRetain"],
        "cuDevicePrimaryCtxRelease",
    ),
    (
        "plain allocations",
        &["cuMemAlloc", "cuMemAllocManaged"],
        "cuMemFree",
    ),
    (
        "pooled allocations",
        &["cuMemAllocFromPoolAsync"],
        "cuMemFreeAsync",
    ),
    ("pinned allocations", &["cuMemHostAlloc"], "cuMemFreeHost"),
    (
        "registrations",
        &["cuMemHostRegister"],
        "cuMemHostUnregister",
    ),
    ("pools", &["cuMemPoolCreate"], "cuMemPoolDestroy"),
    ("streams", &["cuStreamCreate"], "cuStreamDestroy"),
    ("events", &["cuEventCreate"], "cuEventDestroy"),
    ("modules", &["cuModuleLoadDataEx"], "cuModuleUnload"),
    (
        "compilations",
        &["nvrtcCreateProgram"],
        "nvrtcDestroyProgram",
    ),
];

static LIVE: [AtomicI64; RESOURCES.len()] = [const { AtomicI64::new(0) }; RESOURCES.len()];

/// How many of each resource have been taken through this crate and not given back.
pub fn live_resources() -> BTreeMap<&'static str, i64> {
    let counts = LIVE.iter().map(|count| count.load(Relaxed));
    RESOURCES.iter().map(|row| row.0).zip(counts).collect()
}

/// Notes a call that succeeded. Inlined, the search for its name is done by the compiler.
#[inline(always)]
pub(super) fn count(function: &'static str) {
    for ((_, taking, giving), live) in RESOURCES.iter().zip(&LIVE) {
        if taking.contains(&function) {
            live.fetch_add(1, Relaxed);
        } else if function == *giving {
            live.fetch_sub(1, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::faults::{around, known};

    #[test]
    fn only_calls_that_succeed_count() {
        for (_, taking, giving) in RESOURCES {
            taking
                .iter()
                .chain([&giving])
                .for_each(|name| _ = known(name));
        }
        let after = |function, code| {
            around(function, || code);
            live_resources()["registrations"]
        };
        assert_eq!(after("cuMemHostRegister", 0), 1);
        assert_eq!(after("cuMemHostRegister", 2), 1);
        assert_eq!(after("cuMemHostUnregister", 0), 0);
    }
}
