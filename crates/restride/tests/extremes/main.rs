//! Layouts and batches at the stated limits and past them, and made from arbitrary bytes.

mod crowds;
mod fuzzing;
mod limits;
