//! The threads that share a copy's work on the CPU, and how many of them it may take.

mod cores;
mod crew;
mod lent;
mod pages;
mod share;
#[cfg(test)]
mod tests;
mod thread_limit;

pub(crate) use crew::{Load, TEAM, spin_briefly};
pub use lent::with_lent_threads;
pub(crate) use pages::{HUGE_PAGE, Untouched, ask_for_huge_pages};
pub(crate) use share::{Part, piece_count, share};
pub(crate) use thread_limit::{MAX_THREADS, has_sibling_ranks, thread_limit};
pub use thread_limit::{prefer_one_thread, set_threads};
