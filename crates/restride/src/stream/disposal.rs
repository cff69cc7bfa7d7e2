//! Keeps users' destructors away from the threads that retire work.
//!
//! Any thread that waits may retire, under any lock of the user's, and one thread retires for all
//! futures. So attached values drop on a thread that does nothing else.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::mpsc::{Sender, channel};
use std::{mem, thread};

use crate::{Error, Result};

static DISPOSAL: OnceLock<Sender<Box<dyn Send>>> = OnceLock::new();

/// Must succeed before a value is attached to a GPU's stream.
pub(super) fn start() -> Result<()> {
    if DISPOSAL.get().is_none() {
        let (sender, values) = channel();
        let serve = move || {
            values
                .into_iter()
                .for_each(|value| contain_panic(|| drop(value)))
        };
        thread::Builder::new()
            .name("restride-drop".into())
            .spawn(serve)
            .map_err(Error::no_thread)?;
        // If another thread was first, this one's sender drops and its thread ends.
        let _ = DISPOSAL.set(sender);
    }
    Ok(())
}

pub(super) fn dispose_of(value: Box<dyn Send>) {
    // The thread never ends, since its sender is never dropped.
    let _ = DISPOSAL.get().map(|disposal| disposal.send(value));
}

/// Runs the user's code where unwinding would skip a wait. The panic hook has reported any panic,
/// and its payload is leaked, because dropping that could panic again.
pub(super) fn contain_panic(action: impl FnOnce()) {
    mem::forget(catch_unwind(AssertUnwindSafe(action)));
}
