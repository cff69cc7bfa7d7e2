//! Mirrored arrays, and other crates' arrays and streams.

#[cfg(feature = "cudarc-0-19")]
mod cudarc_streams;
