//! Events as futures, with no executor.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use parking_lot::{Condvar, Mutex};
use restride::{Event, Result};

/// Not `thread::park`, which may return by chance and so hide a lost wake.
#[derive(Default)]
pub struct Alarm {
    has_rung: Mutex<bool>,
    rings: Condvar,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        *self.has_rung.lock() = true;
        self.rings.notify_all();
    }
}

/// Polls with a waker of its own. Dropping the event afterwards cancels the future.
pub fn poll(event: &mut Event) -> (Poll<Result<()>>, Arc<Alarm>) {
    let alarm = Arc::<Alarm>::default();
    let waker = Waker::from(alarm.clone());
    (
        Pin::new(event).poll(&mut Context::from_waker(&waker)),
        alarm,
    )
}

/// Polls again only when woken.
pub fn block_on(mut event: Event) -> Result<()> {
    loop {
        match poll(&mut event) {
            (Poll::Ready(outcome), _) => return outcome,
            (Poll::Pending, alarm) => {
                (alarm.rings).wait_while(&mut alarm.has_rung.lock(), |has_rung| !*has_rung)
            }
        }
    }
}
