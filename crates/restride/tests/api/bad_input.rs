//! Arguments at the ends of their types give a result or an error, and never a panic.

use restride::{
    Batch, Buffer, Device, IndexList, Indices, Layout, Memory, Mirrored, Plan, Reduction, Region,
    Result, Scalar, Selection, Stream, Strided, Transfer, View, ViewMut, copy, explain,
};

const HUGE: usize = isize::MAX as usize;
const LENGTHS: [usize; 7] = [0, 1, 3, 1 << 32, HUGE / 2, HUGE, usize::MAX];
const OFFSETS: [isize; 6] = [0, 1, -1, -(1 << 40), isize::MAX - 4, isize::MIN];

/// Those that can be made from the extremes.
fn selections() -> Vec<Selection<'static>> {
    let gappy = Layout::hindexed(&[1, 2], &[0, 3], &Layout::scalar(Scalar::U8)).unwrap();
    let mut all = Vec::new();
    for (len, offset) in LENGTHS
        .into_iter()
        .flat_map(|len| OFFSETS.map(|at| (len, at)))
    {
        all.extend(Selection::typed(gappy.clone(), len, offset));
        all.extend(Selection::typed_range(
            gappy.clone(),
            len,
            offset,
            len / 2..len,
        ));
        for (size, stride) in [(0, 1), (1, 0), (1, 1), (1, -2), (len, 1)] {
            let Ok(layout) = Strided::new(size, &[len], &[stride], offset) else {
                continue;
            };
            all.push(Selection::from(&layout));
            for list in [&[][..], &[0], &[len.wrapping_sub(1), 0]] {
                all.extend(Selection::indexed(layout.clone(), 0, list));
            }
        }
    }
    all
}

#[test]
fn any_selection_is_explained_or_refused() {
    let (gpu, other) = (Memory::Device(0), Memory::Device(u32::MAX));
    let (host, mut explained) = (Memory::Pageable, 0);
    for selection in selections() {
        let packed = Selection::typed(Layout::scalar(Scalar::U8), selection.bytes(), 0).unwrap();
        for (to, from) in [
            (host, host),
            (gpu, gpu),
            (gpu, host),
            (Memory::Pinned, gpu),
            (other, gpu),
        ] {
            for (dst, src) in [(&packed, &selection), (&selection, &packed)] {
                if let Ok(said) = explain(to, dst.clone(), from, src.clone()) {
                    assert_eq!(said.bytes, selection.bytes());
                    explained += usize::from(said.bytes > 1 << 31);
                }
            }
        }
    }
    assert!(
        explained > 100,
        "only {explained} large copies were planned"
    );
}

#[test]
fn any_selection_is_copied_or_refused() {
    for selection in selections().into_iter().filter(|it| it.bytes() <= 32) {
        let (mut dst, mut packed) = ([0_u8; 32], [0_u8; 32]);
        let dense = Selection::typed(Layout::scalar(Scalar::U8), selection.bytes(), 0).unwrap();
        let mut there_and_back = || -> Result<()> {
            let from = View::new(&[1_u8; 32], selection.clone())?;
            copy(ViewMut::new(&mut packed, dense.clone())?, from)?;
            let to = ViewMut::new(&mut dst, selection.clone())?;
            let mut batch = Batch::new();
            batch.push(Transfer::new(to, View::new(&packed, dense.clone())?)?);
            let transfer = batch.finish()?.accumulate(Reduction::Sum)?;
            Plan::new(&transfer)?.run(transfer)
        };
        let expected = there_and_back().map_or(0, |()| selection.bytes());
        let written: usize = dst.into_iter().map(usize::from).sum();
        assert_eq!(written, expected, "{selection:?}");
    }
}

#[test]
fn elements_may_have_no_size() {
    let stream = Stream::new(&Device::host()).unwrap();
    for len in LENGTHS {
        let mut dst = stream.zeroed::<()>(len).unwrap();
        let src = Buffer::<()>::zeroed(Memory::Pageable, len).unwrap();
        copy(&mut dst, &src).unwrap();
        stream.copy(&mut dst, &src).unwrap().wait().unwrap();
        assert_eq!(dst.as_slice().unwrap().len(), len);
        assert_eq!(dst.take_vec().unwrap().len(), len);
    }
}

#[test]
fn a_mirrored_array_of_any_shape_is_used_or_refused() {
    let stream = Stream::new(&Device::host()).unwrap();
    let lengths = [0, 3, HUGE / 2, HUGE, usize::MAX];
    for shape in lengths.into_iter().flat_map(|a| lengths.map(|b| [a, b])) {
        let round_trip = || {
            let mut array = Mirrored::<u16>::zeroed(stream.device(), &[1, 1])?;
            array.replace_on_device(&stream, &shape)?;
            array.set_device_order(&[1, 0])?;
            array.update_on_device(&stream, shape.map(|len| len / 2..len))?;
            assert_eq!(array.read_on_host(..)?.get(&shape), None);
            array.take_vec().map(|values| values.len())
        };
        let fits = shape[0].checked_mul(shape[1]).filter(|&len| len <= 9);
        match round_trip() {
            Ok(len) => assert_eq!(Some(len), fits),
            Err(error) => assert!(shape.iter().any(|&len| len > 3), "{error}"),
        }
    }
}

#[test]
fn a_list_is_whole_entries_for_a_gpu_that_exists() {
    let ragged = Indices::from_region::<i64>(Region::from(&[0_u8; 12]));
    assert_error!(
        ragged,
        OutOfBounds {
            span: 0..16,
            len: 12
        }
    );
    let list = IndexList::new(&[i64::MIN, i64::MAX]);
    assert_eq!(list.prepare(Memory::Pageable), Ok(()));
    assert!(list.prepare(Memory::Device(u32::MAX)).is_err());
}
