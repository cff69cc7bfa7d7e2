//! Executors: they bind a plan to addresses and run it.

mod binding;
mod blocking;
mod job;
mod lanes;
mod staging;

pub(crate) use binding::{Binding, BoundList};
pub(crate) use blocking::blocking;
#[cfg(test)]
pub(crate) use {binding::Berth, job::Job};
