//! The `restride` program.

fn main() {}
