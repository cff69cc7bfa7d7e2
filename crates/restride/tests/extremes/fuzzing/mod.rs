//! Layouts made from arbitrary bytes. Each is refused, or does what a naive model says.
//!
//! [`arrays::check`], [`datatypes::check`] and [`stored::check`] take any bytes, so a
//! coverage-guided fuzzer can call them too. Here they get seeded ones.

pub mod arrays;
pub mod datatypes;
pub mod input;
mod model;
mod sparse;
pub mod stored;

#[cfg(test)]
mod seeded;
