//! Who waits for whom.

use std::thread;

use restride::{Buffer, Mirrored, copy};

use crate::access::counting;
use crate::support::{Rig, on_host_and_gpu};

on_host_and_gpu!(
    device_access_does_not_wait_and_other_arrays_are_not_held_up,
    the_host_does_not_write_under_a_pending_upload,
    readers_on_many_threads_move_each_element_once,
);

fn device_access_does_not_wait_and_other_arrays_are_not_held_up(rig: &Rig) {
    let (held, free) = (rig.stream(), rig.stream());
    let run = |is_held: bool| {
        let (mut array, mut other) = (counting(rig, &[64]), counting(rig, &[64]));
        let mut seen = rig.filled(0, 64);
        other.update_on_device(&free, ..).unwrap();
        other.wait().unwrap();
        let hold = is_held.then(|| rig.hold(&held));
        let done = held
            .copy(&mut seen, &array.update_on_device(&held, ..).unwrap())
            .unwrap();
        assert_eq!(other.read_on_host(..).unwrap().get(&[63]), Some(&63));
        assert!(!is_held || !done.is_done());
        drop(hold);
        assert_eq!(array.take_vec().unwrap(), seen.to_vec().unwrap());
    };
    // A first use may block while kernels and staging are set up.
    run(false);
    run(true);
}

fn the_host_does_not_write_under_a_pending_upload(rig: &Rig) {
    let (mut array, stream) = (counting(rig, &[3]), rig.stream());
    let mut seen = Buffer::from(vec![0; 3]);
    rig.delay(&stream);
    stream
        .copy(&mut seen, &array.read_on_device(&stream, ..).unwrap())
        .unwrap();
    array
        .overwrite_on_host(..)
        .unwrap()
        .as_mut_slice()
        .unwrap()
        .fill(9);
    array.read_on_device(&rig.stream(), ..).unwrap();
    assert_eq!(seen.as_slice().unwrap(), [0, 1, 2]);
}

fn readers_on_many_threads_move_each_element_once(rig: &Rig) {
    const LEN: usize = 64;
    let mut array = counting(rig, &[LEN]);
    array.update_on_device(&rig.stream(), 0..LEN / 2).unwrap();
    let read_all = |array: &Mirrored<i32>, stream, first| {
        for at in (0..LEN).map(|step| (first + 5 * step) % LEN) {
            let (on_host, mut found) = (array.read_on_host(at..at + 1).unwrap(), vec![0]);
            copy(
                &mut found,
                &array.read_on_device(&stream, at..at + 1).unwrap(),
            )
            .unwrap();
            assert_eq!(
                (found[0], on_host.as_slice().unwrap()[0]),
                (at as i32, at as i32)
            );
        }
    };
    thread::scope(|scope| {
        for first in 0..4 {
            let (array, stream) = (&array, rig.stream());
            scope.spawn(move || read_all(array, stream, first));
        }
    });
    let traffic = array.traffic();
    assert_eq!(
        (traffic.uploaded_bytes, traffic.downloaded_bytes),
        (256, 128)
    );
}
