//! The engine against [`Nest::walk`](restride_layout::Nest::walk), and the team under stress.

mod case;
mod copies;
mod guarded;
mod transfers;

pub(crate) use guarded::{Edge, Guarded};
