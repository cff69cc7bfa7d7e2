//! Our copies on cudarc's streams.

mod on_gpu {
    use cudarc::driver::CudaContext;
    use restride::{Buffer, Error, Stream};

    use crate::support::Rig;

    #[test]
    #[ignore = "needs a GPU"]
    fn copies_run_on_every_kind_of_stream_after_its_owner_drops_it() {
        let _rig = Rig::gpu();
        let context = CudaContext::new(0).unwrap();
        for theirs in [
            context.default_stream(),
            context.per_thread_stream(),
            context.new_stream().unwrap(),
        ] {
            let stream = Stream::from_cudarc(&theirs).unwrap();
            assert_eq!(stream.as_raw(), Some(theirs.cu_stream().cast()));
            drop(theirs);
            let mut there = stream.zeroed::<i32>(3).unwrap();
            stream
                .copy(&mut there, &Buffer::from(vec![1, 2, 3]))
                .unwrap();
            drop(stream);
            assert_eq!(there.to_vec().unwrap(), [1, 2, 3]);
        }
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn streams_of_another_context_are_refused() {
        let _rig = Rig::gpu();
        let context = CudaContext::new_non_primary(0, 0).unwrap();
        for theirs in [context.default_stream(), context.new_stream().unwrap()] {
            let refused = Stream::from_cudarc(&theirs);
            assert!(matches!(refused, Err(Error::ForeignStream { .. })));
        }
    }
}
