//! Adopting host memory, and taking it back.

use restride::{Buffer, Device, Error, Memory, Mirrored, PinnedVec, copy};

use crate::support::{Rig, on_host_and_gpu};

on_host_and_gpu!(
    a_vec_comes_back_with_the_latest_values,
    a_vec_grows_into_its_spare_capacity,
    host_buffers_are_used_in_place,
    a_host_pointer_is_used_in_place_and_never_freed,
);

fn a_vec_comes_back_with_the_latest_values(rig: &Rig) {
    let values = vec![1, 2, 3];
    let (address, stream) = (values.as_ptr(), rig.stream());
    let mut array = Mirrored::adopt(&rig.device, values, &[3]).unwrap();
    copy(
        &mut array.replace_on_device(&stream, &[2]).unwrap(),
        &vec![8, 9],
    )
    .unwrap();
    let values = array.take_vec().unwrap();
    assert_eq!((values.as_ptr(), &values[..]), (address, &[8, 9][..]));
    assert_eq!(array.shape(), [0]);
}

fn a_vec_grows_into_its_spare_capacity(rig: &Rig) {
    let values = Vec::<u8>::with_capacity(100);
    let address = values.as_ptr();
    let mut array = Mirrored::adopt(&rig.device, values, &[0]).unwrap();
    array
        .replace_on_host(&[100])
        .unwrap()
        .as_mut_slice()
        .unwrap()
        .fill(4);
    let values = array.take_vec().unwrap();
    assert_eq!((values.as_ptr(), values), (address, vec![4; 100]));
}

fn host_buffers_are_used_in_place(rig: &Rig) {
    let mut buffers = vec![Buffer::zeroed(Memory::Pageable, 2).unwrap()];
    if rig.device.index().is_some() {
        buffers.push(Buffer::zeroed(Memory::Pinned, 2).unwrap());
        buffers.push(PinnedVec::take(&mut vec![0; 2]).unwrap().into());
    }
    let stream = rig.stream();
    for buffer in buffers {
        let (address, memory) = (buffer.as_ptr(), buffer.memory());
        let mut array = Mirrored::adopt(&rig.device, buffer, &[2]).unwrap();
        copy(
            &mut array.update_on_device(&stream, 1..2).unwrap(),
            &vec![6],
        )
        .unwrap();
        let buffer = array.take_buffer().unwrap();
        assert_eq!((buffer.as_ptr(), buffer.memory()), (address, memory));
        assert_eq!(buffer.as_slice().unwrap(), [0, 6]);
    }
}

fn a_host_pointer_is_used_in_place_and_never_freed(rig: &Rig) {
    let (mut values, stream) = ([1, 2], rig.stream());
    // SAFETY: the pointer is refused.
    let misaligned = unsafe { Buffer::from_raw_parts(values.as_mut_ptr().wrapping_byte_add(1), 1) };
    assert!(matches!(misaligned, Err(Error::Misaligned { .. })));
    // SAFETY: the values are left alone until the array has been waited for and dropped.
    let buffer = unsafe { Buffer::from_raw_parts(values.as_mut_ptr(), 2) }.unwrap();
    let mut array = Mirrored::adopt(&rig.device, buffer, &[2]).unwrap();
    copy(
        &mut array.update_on_device(&stream, 0..1).unwrap(),
        &vec![7],
    )
    .unwrap();
    array.release_device().unwrap();
    array.wait().unwrap();
    drop(array);
    assert_eq!(values, [7, 2]);
}

#[test]
fn a_refused_adoption_can_leave_the_elements() {
    let (host, mut buffer) = (Device::host(), Buffer::from(vec![1, 2, 3]));
    assert!(Mirrored::adopt_from(&host, &mut buffer, &[4], &[0]).is_err());
    let mut array = Mirrored::adopt_from(&host, &mut buffer, &[3], &[0]).unwrap();
    assert_eq!(
        (buffer.len(), array.take_vec().unwrap()),
        (0, vec![1, 2, 3])
    );
}

#[test]
fn a_window_keeps_the_type_of_its_numbers() {
    let array = Mirrored::adopt(&Device::host(), vec![1_u8, 200], &[2]).unwrap();
    let (window, mut floats) = (array.read_on_host(..).unwrap(), vec![0.0_f32; 2]);
    restride::Transfer::converting(&mut floats, &window)
        .unwrap()
        .run()
        .unwrap();
    assert_eq!(floats, [1.0, 200.0]);
}
