//! One copy that reaches a GPU and is like a recent one, as the Python package hands it over.

use restride::{
    Buffer, Device, HostArray, LoneCopy, Memory, Scalar, Stream, Strided, Transfer, View, ViewMut,
    copy,
};

use crate::support::{BACKGROUND, GPU, byte_at};

const BUFFER_BYTES: usize = 1 << 14;

/// Rows of three bytes, which are 8 apart in the destination and run backwards in the source.
const SHAPE: [usize; 2] = [100, 3];
const STRIDES: [[isize; 2]; 2] = [[8, 1], [-5, 1]];

fn lone(buffers: [&Buffer<u8>; 2], offsets: [usize; 2]) -> Option<LoneCopy> {
    let [dst, src] = [0, 1].map(|side| HostArray {
        address: buffers[side].as_ptr().expose_provenance() + offsets[side],
        element_size: 1,
        scalar: None,
        shape: &SHAPE,
        strides: &STRIDES[side],
    });
    LoneCopy::new([&dst, &src], buffers.map(|it| it.memory().gpu()))
}

fn copy_by_views(dst: &mut Buffer<u8>, src: &Buffer<u8>, offsets: [usize; 2]) {
    let [to, from] = [0, 1].map(|at| Strided::new(1, &SHAPE, &STRIDES[at], offsets[at] as isize));
    let dst = ViewMut::new(dst, to.unwrap()).unwrap();
    copy(dst, View::new(src, from.unwrap()).unwrap()).unwrap();
}

mod on_gpu {
    use super::*;

    #[test]
    #[ignore = "needs a GPU"]
    fn it_is_taken_at_other_addresses_of_the_same_alignment() {
        let stream = Stream::new(&Device::gpu(0).unwrap()).unwrap();
        let values = Vec::from_iter((0..BUFFER_BYTES).map(byte_at));
        let hosts = [Memory::Pinned, Memory::Pageable];
        let routes = hosts.into_iter().flat_map(|it| [(GPU, it), (it, GPU)]);
        for (to, from) in routes.chain([(GPU, GPU)]) {
            let mut expected = vec![BACKGROUND; BUFFER_BYTES];
            let mut dst = Buffer::from_slice(to, &expected).unwrap();
            let src = Buffer::from_slice(from, &values).unwrap();
            let places = [[1, 1002], [1601, 3002], [3201, 618]];
            assert!(lone([&dst, &src], places[0]).is_none());
            copy_by_views(&mut dst, &src, places[0]);
            assert!(lone([&dst, &src], [1602, 3002]).is_none());
            let [blocking, queued] = [1, 2].map(|at| lone([&dst, &src], places[at]).unwrap());
            // SAFETY: the arrays lie in those buffers, which nothing else uses.
            unsafe {
                blocking.run().unwrap();
                queued.submit(&stream).unwrap().wait().unwrap();
            }
            for [to, from] in places {
                for row in 0..SHAPE[0] {
                    expected[to + 8 * row..][..3].copy_from_slice(&values[from - 5 * row..][..3]);
                }
            }
            assert_eq!(dst.to_vec().unwrap(), expected, "{from} to {to}");
        }
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn a_cast_is_taken_only_after_one_between_the_same_types() {
        let src = Buffer::from_slice(GPU, &[-3_i32, 5, 70_000]).unwrap();
        let [mut first, second] = [(); 2].map(|()| Buffer::<f32>::zeroed(GPU, 3).unwrap());
        let cast_from = |scalar| {
            let array = |address, scalar| HostArray {
                address,
                element_size: 4,
                scalar: Some(scalar),
                shape: &[3],
                strides: &[4],
            };
            let to = array(second.as_ptr().expose_provenance(), Scalar::F32);
            let from = array(src.as_ptr().expose_provenance(), scalar);
            LoneCopy::new([&to, &from], [Some(0); 2])
        };
        assert!(cast_from(Scalar::I32).is_none());
        Transfer::converting(&mut first, &src)
            .unwrap()
            .run()
            .unwrap();
        assert!(cast_from(Scalar::U32).is_none() && cast_from(Scalar::F32).is_none());
        // SAFETY: the arrays are those buffers, which nothing else uses.
        unsafe { cast_from(Scalar::I32).unwrap().run() }.unwrap();
        assert_eq!(second.to_vec().unwrap(), [-3.0, 5.0, 70_000.0]);
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn sides_that_meet_are_declined() {
        let new = || Buffer::from_slice(GPU, &[BACKGROUND; BUFFER_BYTES]).unwrap();
        let (mut dst, src) = (new(), new());
        copy_by_views(&mut dst, &src, [0, 1600]);
        assert!(lone([&dst, &dst], [0, 1600]).is_some());
        assert!(lone([&dst, &dst], [0, 1280]).is_none());
    }
}
