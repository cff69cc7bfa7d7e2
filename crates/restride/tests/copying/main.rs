//! Inputs that have broken other libraries, through the public API. Each runs on the host, and
//! again with a GPU.

#[macro_use]
#[path = "../common/errors.rs"]
mod assertions;
#[path = "../common/own_process.rs"]
mod own_process;

mod batches;
mod beyond_4_gib;
mod classes;
mod datatypes;
mod files;
mod index_lists;
mod kept_batches;
mod large;
mod lone_copies;
mod memory;
mod operations;
mod plans;
mod reordered_operations;
mod small;
mod small_runs;
mod support;
mod twins;
