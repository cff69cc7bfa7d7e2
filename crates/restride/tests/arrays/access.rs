//! Windows, layouts, resizing and bad requests.

use restride::{Buffer, Device, Error, Mirrored, Stream, View, copy};

use crate::support::{Rig, ints, on_host_and_gpu};

on_host_and_gpu!(
    a_window_moves_once_and_alone,
    records_on_the_host_are_columns_on_the_device,
    replacing_reuses_memory_that_is_large_enough,
    a_failed_allocation_names_its_size_and_keeps_the_values,
    scattered_writes_beyond_the_bound_keep_their_values,
    forgotten_guards_leave_the_array_usable,
    bad_requests_are_errors,
);

pub fn counting(rig: &Rig, shape: &[usize]) -> Mirrored<i32> {
    let values = Vec::from_iter(0..shape.iter().product::<usize>() as i32);
    Mirrored::adopt(&rig.device, values, shape).unwrap()
}

fn a_window_moves_once_and_alone(rig: &Rig) {
    let (mut array, stream) = (counting(rig, &[3, 4]), rig.stream());
    array.update_on_device(&stream, ..).unwrap();
    let column = array.read_on_host([0..3, 1..2]).unwrap();
    let again = array.read_on_host([1..3, 1..2]).unwrap();
    assert_eq!(column.to_vec().unwrap(), [1, 5, 9]);
    assert_eq!(
        (again.get(&[1, 0]), again.get(&[0, 1]), again.get(&[0])),
        (Some(&9), None, None)
    );
    assert!(matches!(
        column.as_slice(),
        Err(Error::NotContiguous { .. })
    ));
    let traffic = array.traffic();
    assert_eq!((traffic.uploads, traffic.uploaded_bytes), (1, 48));
    assert_eq!((traffic.downloads, traffic.downloaded_bytes), (1, 12));
}

fn records_on_the_host_are_columns_on_the_device(rig: &Rig) {
    let (mut array, stream) = (counting(rig, &[4, 3]), rig.stream());
    array.set_device_order(&[1, 0]).unwrap();
    let columns = array.read_on_device(&stream, ..).unwrap();
    assert_eq!(columns.layout().strides(), [4, 16]);
    let start = columns.with_ptr(|start| start.cast_mut()).unwrap();
    stream.synchronize().unwrap();
    // SAFETY: the upload has ended, and the array outlives this reader.
    let stored = unsafe { Buffer::from_raw_parts(start, 12) }.unwrap();
    assert_eq!(
        stored.to_vec().unwrap(),
        [0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11]
    );
    assert_ne!(
        array.read_on_host(..).unwrap().as_slice().unwrap().as_ptr(),
        start
    );
}

fn replacing_reuses_memory_that_is_large_enough(rig: &Rig) {
    let (mut array, stream) = (counting(rig, &[4, 3]), rig.stream());
    let mut addresses = |shape: &[usize]| {
        let on_host = array
            .replace_on_host(shape)
            .unwrap()
            .as_slice()
            .unwrap()
            .as_ptr();
        let on_device = array.replace_on_device(&stream, shape).unwrap();
        assert_eq!(on_device.layout().shape(), shape);
        (on_host, on_device.with_ptr(|start| start).unwrap())
    };
    let first = addresses(&[4, 3]);
    assert_eq!(addresses(&[1, 5]), first);
    assert_eq!(addresses(&[2, 6]), first);
    assert_ne!(addresses(&[100, 6]).1, first.1);
    assert_eq!(array.traffic(), Default::default());
}

fn a_failed_allocation_names_its_size_and_keeps_the_values(rig: &Rig) {
    const HUGE: usize = 1 << 55;
    let (mut array, stream) = (counting(rig, &[4]), rig.stream());
    let mut tail = array.overwrite_on_device(&stream, 3..4).unwrap();
    copy(&mut tail, &vec![7]).unwrap();
    let on_device = array.replace_on_device(&stream, &[HUGE]).map(drop);
    for refused in [on_device, array.replace_on_host(&[HUGE]).map(drop)] {
        assert!(
            matches!(refused, Err(Error::OutOfMemory { bytes, .. }) if bytes == 4 * HUGE as u128),
            "{refused:?}"
        );
    }
    assert_eq!(array.take_vec().unwrap(), [0, 1, 2, 7]);
}

fn scattered_writes_beyond_the_bound_keep_their_values(rig: &Rig) {
    const LEN: usize = 900;
    let (mut array, stream) = (counting(rig, &[LEN]), rig.stream());
    let negatives = Buffer::from(Vec::from_iter((0..LEN as i32).map(|at| -at)));
    array.read_on_device(&stream, ..).unwrap();
    for at in (0..LEN).step_by(3) {
        let value = View::new(&negatives, ints(&[LEN]).range(0, at..at + 1).unwrap()).unwrap();
        let mut on_device = array.overwrite_on_device(&stream, at..at + 1).unwrap();
        stream.copy(&mut on_device, value).unwrap();
        *array
            .update_on_host(at + 1..at + 2)
            .unwrap()
            .get_mut(&[0])
            .unwrap() *= -1;
    }
    let expected = Vec::from_iter((0..LEN as i32).map(|at| if at % 3 == 2 { at } else { -at }));
    let mut on_device = vec![0; LEN];
    copy(&mut on_device, &array.read_on_device(&stream, ..).unwrap()).unwrap();
    assert_eq!(
        (&on_device, &array.take_vec().unwrap()),
        (&expected, &expected)
    );
}

#[allow(
    clippy::forget_non_drop,
    reason = "this must hold however the guards change"
)]
fn forgotten_guards_leave_the_array_usable(rig: &Rig) {
    let (mut array, stream) = (counting(rig, &[2]), rig.stream());
    rig.delay(&stream);
    let mut on_device = array.update_on_device(&stream, 0..1).unwrap();
    stream.copy(&mut on_device, &Buffer::from(vec![5])).unwrap();
    std::mem::forget(on_device);
    std::mem::forget(array.update_on_host(..).unwrap());
    assert_eq!(array.take_vec().unwrap(), [5, 1]);
}

fn bad_requests_are_errors(rig: &Rig) {
    let (mut array, stream) = (counting(rig, &[2, 3]), rig.stream());
    let backwards = std::ops::Range { start: 2, end: 1 };
    for window in [
        &[0..2, 0..4][..],
        &[0..2, backwards],
        &[0..1, 0..1, 0..1],
        &[],
    ] {
        assert!(matches!(
            array.read_on_host(window),
            Err(Error::BadWindow { .. })
        ));
        assert!(matches!(
            array.update_on_device(&stream, window),
            Err(Error::BadWindow { .. })
        ));
    }
    assert!(matches!(
        array.replace_on_host(&[6]),
        Err(Error::RankMismatch { .. })
    ));
    assert!(matches!(
        array.replace_on_host(&[usize::MAX, 2]),
        Err(Error::Layout(_))
    ));
    assert!(matches!(
        array.set_device_order(&[0, 0]),
        Err(Error::Layout(_))
    ));
    let short = Mirrored::adopt(&rig.device, vec![0; 5], &[2, 3]);
    assert!(matches!(short, Err(Error::AdoptedLength { .. })));
    let (mut target, on_host) = (rig.filled(0, 6), counting(rig, &[6]));
    let borrowed = stream.copy(&mut target, &on_host.read_on_host(..).unwrap());
    assert!(matches!(borrowed, Err(Error::BorrowedMemory { .. })));
    if rig.device.index().is_some() {
        let foreign = Stream::new(&Device::host()).unwrap();
        assert!(matches!(
            array.replace_on_device(&foreign, &[1, 1]),
            Err(Error::ForeignStream { .. })
        ));
        let elsewhere = Mirrored::adopt(&Device::host(), target, &[6]);
        assert!(matches!(elsewhere, Err(Error::AdoptedElsewhere { .. })));
    }
    assert_eq!(array.take_vec().unwrap(), [0, 1, 2, 3, 4, 5]);
}
