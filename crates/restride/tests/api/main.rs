//! What a release must keep: the traits of public types, stored files, and errors for bad input.

#[macro_use]
#[path = "../common/errors.rs"]
mod assertions;

mod bad_input;
mod stored_tuning;
mod traits;
