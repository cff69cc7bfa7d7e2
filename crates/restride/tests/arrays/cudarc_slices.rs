//! cudarc's slices in copies and in mirrored arrays.

mod on_gpu {
    use std::sync::Arc;

    use cudarc::driver::{CudaContext, CudaStream};
    use restride::{Buffer, Error, Mirrored, Region, RegionMut, Stream, View, ViewMut, copy};

    use crate::support::{Rig, ints};

    #[test]
    #[ignore = "needs a GPU"]
    fn a_flat_slice_is_shaped_sliced_and_permuted() {
        let _rig = Rig::gpu();
        let stream = CudaContext::new(0).unwrap().default_stream();
        let flat = stream.clone_htod(&Vec::from_iter(0..14)).unwrap();
        let mut result = stream.alloc_zeros::<i32>(8).unwrap();
        let columns = ints(&[3, 4])
            .range(1, 1..3)
            .unwrap()
            .permute(&[1, 0])
            .unwrap();
        let (src, mut dst) = (flat.slice(2..), result.slice_mut(1..7));
        copy(
            ViewMut::new(RegionMut::try_from(&mut dst).unwrap(), ints(&[2, 3])).unwrap(),
            View::new(Region::try_from(&src).unwrap(), columns).unwrap(),
        )
        .unwrap();
        assert_eq!(
            stream.clone_dtoh(&result).unwrap(),
            [0, 3, 7, 11, 4, 8, 12, 0]
        );
        let empty = stream.null::<i32>().unwrap();
        copy(&mut Vec::<i32>::new(), Region::try_from(&empty).unwrap()).unwrap();
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn copies_come_after_cudarcs_uses_on_any_stream() {
        let rig = Rig::gpu();
        let context = CudaContext::new(0).unwrap();
        let check = |home: &Arc<CudaStream>, other: &Arc<CudaStream>| {
            let (delayed, ours) = (Stream::from_cudarc(other).unwrap(), rig.stream());
            let mut slice = home.clone_htod(&[1, 1]).unwrap();
            home.synchronize().unwrap();
            rig.delay(&delayed);
            other.memset_zeros(&mut slice).unwrap();
            let mut found = vec![9, 9];
            copy(&mut found, Region::try_from(&slice).unwrap()).unwrap();
            assert_eq!(found, [0, 0]);

            rig.delay(&delayed);
            other.memset_zeros(&mut slice).unwrap();
            restride::scope(|scope| {
                let lent = scope.lend_mut(RegionMut::try_from(&mut slice)?);
                ours.copy(lent, &Buffer::from(vec![2, 3]))
            })
            .unwrap();
            assert_eq!(other.clone_dtoh(&slice).unwrap(), [2, 3]);
            other.synchronize().unwrap();

            rig.delay(&delayed);
            other.memset_zeros(&mut slice).unwrap();
            let buffer = Buffer::try_from(slice).unwrap();
            let mut array = Mirrored::adopt(&rig.device, buffer, &[2]).unwrap();
            let mut last = array.update_on_device(&ours, 1..2).unwrap();
            ours.copy(&mut last, &Buffer::from(vec![4])).unwrap();
            let slice = array.take_buffer().unwrap().take_cudarc().unwrap().unwrap();
            assert_eq!(other.clone_dtoh(&slice).unwrap(), [0, 4]);
        };
        // While there is one stream, cudarc records no events.
        check(&context.default_stream(), &context.default_stream());
        check(
            &context.new_stream().unwrap(),
            &context.new_stream().unwrap(),
        );
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn slices_of_another_context_are_refused() {
        let _rig = Rig::gpu();
        let stream = CudaContext::new_non_primary(0, 0).unwrap().default_stream();
        let mut slice = stream.alloc_zeros::<i32>(4).unwrap();
        assert!(matches!(
            Region::try_from(&slice),
            Err(Error::ForeignContext { .. })
        ));
        assert!(matches!(
            RegionMut::try_from(&mut slice),
            Err(Error::ForeignContext { .. })
        ));
        assert!(matches!(
            Buffer::try_from(slice),
            Err(Error::ForeignContext { .. })
        ));
    }
}
