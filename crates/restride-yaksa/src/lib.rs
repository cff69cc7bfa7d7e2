//! `libyaksa.so.0`: Yaksa 0.4's C interface, on restride. `include/yaksa.h` documents it.
//!
//! `exports` turns C arguments into Rust ones. `datatype` pairs a [`restride::Layout`] with what
//! Yaksa adds to it, and `transfer` finds the memory of a pack or an unpack and hands it on.

mod datatype;
mod error;
mod exports;
mod handles;
mod heap;
mod info;
mod lifetime;
mod transfer;
