//! Copies data of any layout between any kinds of memory.
