//! The memory pools. They belong to the whole process, so these tests take turns.

mod conformance;
mod forking;
mod pinning;
mod reuse;
mod scratch;
mod support;
