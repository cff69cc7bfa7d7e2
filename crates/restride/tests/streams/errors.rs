//! Where the failure of an asynchronous copy goes.

use restride::{Buffer, Event, Selection, Side, Stream, View};

use crate::support::{Rig, ints, on_host_and_gpu};

on_host_and_gpu!(
    an_error_reaches_the_wait_and_every_dependent_event,
    an_error_that_nobody_waited_for_is_told_once,
    an_error_that_was_told_does_not_hide_a_later_one
);

#[track_caller]
fn assert_bad(outcome: restride::Result<()>) {
    assert_error!(
        outcome,
        BadIndex {
            side: Side::Source,
            index: 9,
            axis_len: 2
        }
    );
}

/// Fills `dst` but for one row, whose bad index is only found when the copy runs.
fn submit_failure(rig: &Rig, stream: &Stream, dst: &mut Buffer<i32>) -> Event {
    let mut list = rig.filled(0, 2);
    let (entries, src) = (Buffer::from(vec![1, 9]), rig.filled(4, 2));
    let hold = rig.device.index().is_none().then(|| rig.hold(stream));
    stream.copy(&mut list, &entries).unwrap();
    let chosen = View::new(&src, Selection::indexed(ints(&[2]), 0, &list).unwrap()).unwrap();
    let event = stream.copy(dst, chosen).unwrap();
    drop(hold);
    event
}

fn an_error_reaches_the_wait_and_every_dependent_event(rig: &Rig) {
    let [stream, waiter, reader, bystander, latecomer] = [0; 5].map(|_| rig.stream());
    let (mut dst, mut further) = (rig.filled(0, 2), rig.filled(0, 2));
    let failed = submit_failure(rig, &stream, &mut dst);
    let unrelated = bystander.record().unwrap();
    let dependents = [
        stream.record().unwrap(),
        waiter.after(&failed).unwrap().record().unwrap(),
        waiter.record().unwrap(),
        reader.copy(&mut further, &dst).unwrap(),
        Event::join([unrelated.clone(), failed.clone()]),
    ];
    assert_bad(failed.wait());
    assert_bad(failed.wait());
    assert_eq!(unrelated.wait(), Ok(()));
    dependents.iter().for_each(|event| assert_bad(event.wait()));
    assert_bad(latecomer.after(&failed).unwrap().synchronize());
    // Now that it has been told, streams and buffers work again.
    assert_eq!(
        [stream, waiter, reader, latecomer].map(|stream| stream.synchronize()),
        [const { Ok(()) }; 4]
    );
    assert_eq!(further.to_vec().unwrap(), [4, 0]);
}

fn an_error_that_nobody_waited_for_is_told_once(rig: &Rig) {
    let (stream, mut dst) = (rig.stream(), rig.filled(0, 2));
    submit_failure(rig, &stream, &mut dst);
    assert_bad(stream.synchronize());
    assert_eq!(stream.synchronize(), Ok(()));
    submit_failure(rig, &stream, &mut dst);
    assert_bad(dst.to_vec().map(drop));
    assert_eq!(dst.to_vec(), Ok(vec![4, 0]));
}

fn an_error_that_was_told_does_not_hide_a_later_one(rig: &Rig) {
    let [stream, other] = [0; 2].map(|_| rig.stream());
    let mut dst = [0; 2].map(|_| rig.filled(0, 2));
    let told = submit_failure(rig, &other, &mut dst[0]);
    assert_bad(told.wait());
    submit_failure(rig, &stream, &mut dst[1]);
    stream.after(&told).unwrap().record().unwrap();
    assert_bad(stream.synchronize());
    assert_eq!(stream.synchronize(), Ok(()));
}
