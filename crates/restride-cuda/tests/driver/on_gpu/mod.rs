//! The tests, and the context that they share.

mod contexts;
mod memory;
mod work;

use std::sync::{Mutex, MutexGuard, PoisonError};

use restride_cuda::{Driver, Entered, driver};

/// Enters the first GPU's primary context, which stays retained for the life of the process.
///
/// Tests take turns, because some calls wait for the whole GPU and one test stalls a stream.
fn enter_gpu() -> (&'static Driver, (Entered, MutexGuard<'static, ()>)) {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let driver = driver().unwrap();
    let context = driver.retain_primary(0).unwrap();
    // SAFETY: the context is never released.
    (driver, (unsafe { driver.enter(context) }.unwrap(), turn))
}
