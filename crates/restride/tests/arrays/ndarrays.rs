//! ndarray's arrays in copies and in mirrored arrays.

use ndarray::{Array, Array2, Array3, ArrayRef2, ShapeBuilder, arr0, arr1, s};
use restride::{Buffer, Error, Mirrored, View, ViewMut, copy};

use crate::support::{Rig, ints, on_host_and_gpu};

on_host_and_gpu!(
    views_of_any_strides_go_there_and_back,
    owned_arrays_are_adopted_in_their_own_order,
    windows_are_views,
);

fn cube() -> Array3<i32> {
    Array::from_shape_vec((3, 4, 5), Vec::from_iter(0..60)).unwrap()
}

fn views_of_any_strides_go_there_and_back(rig: &Rig) {
    let cube = cube();
    for part in [
        s![.., .., ..],
        s![..;-1, 1..;2, ..;-2],
        s![1..1, .., ..],
        s![2..3, 1..2, ..;3],
    ] {
        let source = cube.slice(part).permuted_axes([2, 0, 1]);
        let (mut there, dense) = (rig.filled(0, source.len()), ints(source.shape()));
        copy(ViewMut::new(&mut there, &dense).unwrap(), source).unwrap();
        assert!(there.to_vec().unwrap().iter().eq(source));
        let mut back = Array3::from_elem((3, 4, 5), -1);
        let mut expected = back.clone();
        expected.slice_mut(part).assign(&cube.slice(part));
        let target = back.slice_mut(part).permuted_axes([2, 0, 1]);
        copy(target, View::new(&there, dense).unwrap()).unwrap();
        assert_eq!(back, expected);
    }
}

#[test]
fn interleaved_parts_of_one_array_are_separate() {
    let mut values = arr1(&[0, 1, 2, 3]);
    let (even, odd) = values.multi_slice_mut((s![..;2], s![1..;2]));
    copy(even, &odd).unwrap();
    assert_eq!(values, arr1(&[1, 1, 3, 3]));
}

#[test]
fn broadcast_shared_and_referenced_arrays_convert() {
    let original = Array2::<i32>::zeros((2, 2)).into_shared();
    let mut shared = original.clone();
    copy(&mut shared, arr1(&[1, 2]).broadcast((2, 2)).unwrap()).unwrap();
    assert_eq!((original.sum(), shared.sum()), (0, 6));
    let (dst, src): (&mut ArrayRef2<i32>, &ArrayRef2<i32>) = (&mut shared, &original);
    copy(dst, src).unwrap();
    assert_eq!(shared.sum(), 0);
    assert!(copy(&mut vec![0_i32], arr0(1_i32).broadcast(1 << 62).unwrap()).is_err());
}

fn owned_arrays_are_adopted_in_their_own_order(rig: &Rig) {
    let stream = rig.stream();
    let whole = [
        cube(),
        cube().reversed_axes(),
        cube().permuted_axes([1, 2, 0]),
    ];
    let parts = [s![1..2, .., ..], s![..;-1, .., 1..;2], s![.., 2..2, ..]];
    let parts = parts.map(|part| (cube().slice_move(part), false));
    for (owned, stays) in whole.map(|owned| (owned, true)).into_iter().chain(parts) {
        let (expected, address) = (owned.clone(), owned.as_ptr());
        let array = Mirrored::from_ndarray(&rig.device, owned).unwrap();
        let on_host = array.read_on_host(..).unwrap();
        assert_eq!(on_host.as_ndarray().unwrap(), expected.view().into_dyn());
        assert!(!stays || on_host.as_slice().unwrap().as_ptr() == address);
        let mut back = Array3::<i32>::zeros(expected.raw_dim());
        copy(&mut back, &array.read_on_device(&stream, ..).unwrap()).unwrap();
        assert_eq!(back, expected);
    }
}

fn windows_are_views(rig: &Rig) {
    let stream = rig.stream();
    let mut array = Mirrored::from_ndarray(&rig.device, Array2::<i32>::zeros((2, 3).f())).unwrap();
    array
        .update_on_host([1..2, 1..3])
        .unwrap()
        .as_ndarray_mut()
        .unwrap()
        .fill(4);
    let ones = Array2::<i32>::ones((2, 1));
    let mut column = array.overwrite_on_device(&stream, [0..2, 0..1]).unwrap();
    assert!(matches!(
        stream.copy(&mut column, &ones),
        Err(Error::BorrowedMemory { .. })
    ));
    copy(&mut column, &ones).unwrap();
    let stored: Buffer<i32> = array.take_buffer().unwrap();
    assert_eq!(stored.as_slice().unwrap(), [1, 1, 0, 4, 0, 4]);
}
