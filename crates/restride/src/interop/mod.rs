//! Other crates' types, each behind a feature that is named with the crate's version.

#[cfg(feature = "cudarc-0-19")]
mod cudarc_stream;
