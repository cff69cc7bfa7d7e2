//! Adopting managed and device pointers.

mod on_gpu {
    use std::fmt::Debug;

    use bytemuck::Pod;
    use restride::{Buffer, Error, Memory, Mirrored, Stream, copy};

    use crate::support::Rig;

    const LEN: usize = 100;

    /// Bytes below 64 make no NaN.
    fn pattern<T: Pod>(seed: usize, len: usize) -> Vec<T> {
        let bytes = Vec::from_iter((0..len * size_of::<T>()).map(|at| ((at + seed) % 61) as u8));
        bytemuck::pod_collect_to_vec(&bytes)
    }

    fn on_device<T: Pod + Send + Sync>(array: &Mirrored<T>, stream: &Stream) -> (*const T, Vec<T>) {
        let access = array.read_on_device(stream, ..).unwrap();
        let mut values = vec![T::zeroed(); array.shape()[0]];
        copy(&mut values, &access).unwrap();
        (access.with_ptr(|start| start).unwrap(), values)
    }

    fn write<T: Pod + Send>(
        stream: &Stream,
        mut access: restride::DeviceWrite<'_, T>,
        seed: usize,
    ) -> *const T {
        let values = Buffer::from(pattern::<T>(seed, access.layout().shape()[0]));
        stream.copy(&mut access, &values).unwrap();
        access.with_mut_ptr(|start| start.cast_const()).unwrap()
    }

    fn adopts<T: Pod + Send + Sync + PartialEq + Debug>(memory: Memory) {
        let rig = Rig::gpu();
        let stream = rig.stream();
        let mut users = Buffer::from_slice(memory, &pattern::<T>(0, LEN)).unwrap();
        let address = users.as_ptr();
        let adopt = |users: &mut Buffer<T>| {
            // SAFETY: each array is waited for before the user's buffer is used again.
            let buffer = unsafe { Buffer::from_raw_parts(users.as_mut_ptr(), LEN) }.unwrap();
            assert_eq!(buffer.memory(), memory);
            Mirrored::adopt(&rig.device, buffer, &[LEN]).unwrap()
        };

        let mut array = adopt(&mut users);
        assert_eq!(on_device(&array, &stream), (address, pattern(0, LEN)));
        assert_eq!(
            write(&stream, array.update_on_device(&stream, ..).unwrap(), 1),
            address
        );
        assert_eq!(
            write(&stream, array.overwrite_on_device(&stream, ..).unwrap(), 2),
            address
        );
        assert_eq!(
            write(
                &stream,
                array.replace_on_device(&stream, &[LEN / 2]).unwrap(),
                3
            ),
            address
        );
        rig.delay(&stream);
        assert_eq!(
            write(
                &stream,
                array.replace_on_device(&stream, &[LEN]).unwrap(),
                4
            ),
            address
        );
        array.release_device().unwrap();
        if memory == Memory::Managed(0) {
            let on_host = array.read_on_host(..).unwrap();
            let values = on_host.as_slice().unwrap();
            assert_eq!((values.as_ptr(), values), (address, &pattern(4, LEN)[..]));
            assert_eq!(array.traffic().prefetches, 2);
            let mut on_host = array.overwrite_on_host(..).unwrap();
            on_host
                .as_mut_slice()
                .unwrap()
                .copy_from_slice(&pattern(4, LEN));
        } else {
            assert_error!(array.read_on_host(..), NoHostSide { memory: memory });
            assert_error!(array.update_on_host(..), NoHostSide { memory: memory });
            assert_error!(array.replace_on_host(&[1]), NoHostSide { memory: memory });
            assert_eq!(array.traffic().prefetches, 0);
        }
        assert_eq!(on_device(&array, &stream), (address, pattern(4, LEN)));
        assert_eq!((array.traffic().uploads, array.traffic().downloads), (0, 0));
        array.wait().unwrap();
        drop(array);
        assert_eq!(users.to_vec().unwrap(), pattern(4, LEN));

        let mut array = adopt(&mut users);
        rig.delay(&stream);
        write(&stream, array.update_on_device(&stream, ..).unwrap(), 5);
        let elsewhere = rig.stream();
        let private = write(
            &elsewhere,
            array.replace_on_device(&elsewhere, &[LEN + 1]).unwrap(),
            6,
        );
        assert_ne!(private, address);
        assert_eq!(Memory::of(private.cast(), 1).unwrap(), Memory::Device(0));
        assert_eq!(
            array.read_on_host(..).unwrap().to_vec().unwrap(),
            pattern(6, LEN + 1)
        );
        array.wait().unwrap();
        assert_eq!(users.to_vec().unwrap(), pattern(5, LEN));
    }

    fn adopts_every_type(memory: Memory) {
        adopts::<u8>(memory);
        adopts::<[u8; 3]>(memory);
        adopts::<f32>(memory);
        adopts::<[f32; 4]>(memory);
        adopts::<f64>(memory);
        adopts::<[f64; 4]>(memory);
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn managed_pointers_are_used_in_place_on_both_sides() {
        adopts_every_type(Memory::Managed(0));
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn device_pointers_are_used_in_place_and_refused_to_the_host() {
        adopts_every_type(Memory::Device(0));
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn a_single_copy_has_a_single_layout() {
        let rig = Rig::gpu();
        let mut array = Mirrored::adopt(&rig.device, rig.filled(1, 6), &[2, 3]).unwrap();
        assert!(matches!(
            array.set_device_order(&[1, 0]),
            Err(Error::SingleLayout { .. })
        ));
    }
}
