//! Polling, awaiting and joining events, and the profile.

use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use restride::{Buffer, Event, Profile, Region, RegionMut};

use crate::support::{Rig, all_are, on_host_and_gpu};

on_host_and_gpu!(
    a_future_is_woken_with_nobody_polling,
    a_join_ends_with_its_last_part,
    a_stream_waits_for_an_event,
    a_stream_is_idle_once_its_work_and_what_it_awaits_have_ended,
    a_profile_records_routes_and_bytes,
);

struct Bell(mpsc::Sender<()>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.send(()).unwrap();
    }
}

fn a_stream_is_idle_once_its_work_and_what_it_awaits_have_ended(rig: &Rig) {
    let (held, waiting) = (rig.stream(), rig.stream());
    assert_eq!(held.is_idle(), Ok(true));
    let hold = rig.hold(&held);
    waiting.after(&held.record().unwrap()).unwrap();
    assert_eq!((held.is_idle(), waiting.is_idle()), (Ok(false), Ok(false)));
    drop(hold);
    waiting.synchronize().unwrap();
    assert_eq!((held.is_idle(), waiting.is_idle()), (Ok(true), Ok(true)));
}

fn a_future_is_woken_with_nobody_polling(rig: &Rig) {
    let (stream, src, mut dst) = (rig.stream(), rig.filled(3, 100), rig.filled(0, 100));
    let (ring, rung) = mpsc::channel();
    let waker = Waker::from(Arc::new(Bell(ring)));
    let hold = rig.hold(&stream);
    let event = stream.copy(&mut dst, &src).unwrap();
    let mut task = pin!(async { event.await.map(|()| "copied") });
    // A task that moved between executors is woken through its latest waker.
    assert!(
        task.as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
            .is_pending()
    );
    assert!(
        task.as_mut()
            .poll(&mut Context::from_waker(&waker))
            .is_pending()
    );
    drop(hold);
    rung.recv_timeout(Duration::from_secs(10)).unwrap();
    assert_eq!(
        task.poll(&mut Context::from_waker(&waker)),
        Poll::Ready(Ok("copied"))
    );
    assert!(all_are(&dst, 3));
}

fn a_join_ends_with_its_last_part(rig: &Rig) {
    let (slow, fast) = (rig.stream(), rig.stream());
    let hold = rig.hold(&slow);
    let parts = [slow.record().unwrap(), fast.record().unwrap()];
    let joined = Event::join(parts.clone());
    parts[1].wait().unwrap();
    assert!(!joined.is_done() && Event::join([]).is_done());
    drop(hold);
    joined.wait().unwrap();
    assert!(parts[0].is_done());
}

/// With raw memory, which orders nothing by itself.
fn a_stream_waits_for_an_event(rig: &Rig) {
    for second in [
        rig.stream(),
        restride::Stream::new(&restride::Device::host()).unwrap(),
    ] {
        let first = rig.stream();
        let mut buffers = [6, 0, 0].map(|value| rig.filled(value, 100));
        let [a, b, c] = buffers
            .each_mut()
            .map(|buffer| buffer.as_mut_ptr().cast::<u8>());
        // SAFETY: the buffers outlive the last wait, and the event orders the two copies.
        let copy = |stream: &restride::Stream, to, from| unsafe {
            stream.copy(
                RegionMut::from_raw_parts(to, 400)?,
                Region::from_raw_parts(from, 400)?,
            )
        };
        rig.delay(&first);
        let written = copy(&first, b, a).unwrap();
        copy(second.after(&written).unwrap(), c, b)
            .unwrap()
            .wait()
            .unwrap();
        assert!(all_are(&buffers[2], 6));
    }
}

fn a_profile_records_routes_and_bytes(rig: &Rig) {
    let (stream, src, mut dst) = (
        rig.stream(),
        rig.filled(1, 1234),
        Buffer::from(vec![0; 1234]),
    );
    let profile = Profile::start();
    restride::copy(&mut dst, &src).unwrap();
    stream.copy(&mut dst, &src).unwrap().wait().unwrap();
    let records: Vec<_> = profile
        .take()
        .into_iter()
        .map(|record| {
            (
                record.explanation.route,
                record.explanation.bytes,
                record.time.is_zero(),
            )
        })
        .collect();
    let route = if rig.device.index().is_some() {
        "pipeline"
    } else {
        "host"
    };
    assert_eq!(records, vec![(route.to_owned(), 4936, false); 2]);
    assert!(profile.take().is_empty());
}
