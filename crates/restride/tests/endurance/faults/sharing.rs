//! A call's event has its own failure, whoever else has been told of it.

use std::sync::Arc;

use restride::{Buffer, Device, Error, Event, Memory, Plan, Pool, Stream, Strided, Transfer};
use tracing::span::{Attributes, Id, Record};

use crate::process::alone;

/// Waits on a stream as soon as a copy has been submitted, as another thread might.
struct Eavesdropper(Arc<Stream>);

impl tracing::Subscriber for Eavesdropper {
    fn exit(&self, _: &Id) {
        self.0.synchronize().unwrap_err();
    }

    fn enabled(&self, metadata: &tracing::Metadata<'_>) -> bool {
        metadata.name() == "copy"
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn event(&self, _: &tracing::Event<'_>) {}
    fn enter(&self, _: &Id) {}
}

#[test]
fn a_group_fails_though_a_wait_reported_its_copy() {
    alone(|| {
        let stream = Arc::new(Stream::new(&Device::host()).unwrap());
        let (mut values, square) = (
            Buffer::from(vec![0_u8; 16]),
            Strided::of::<u8>(&[4, 4]).unwrap(),
        );
        let transposed = square.permute(&[1, 0]).unwrap();
        let transfer = Transfer::within(&mut values, square, transposed).unwrap();
        let plan = Plan::new(&transfer).unwrap();
        // There is no room for the temporary, which the stream's thread finds out.
        Pool::of(Memory::Pageable).unwrap().set_cap(Some(0));
        let submit = || stream.enqueue_groups(&plan, transfer).unwrap();
        let events = tracing::subscriber::with_default(Eavesdropper(stream.clone()), submit);
        assert_eq!(stream.synchronize(), Ok(()));
        assert!(matches!(
            Event::join(events).wait(),
            Err(Error::OutOfMemory { .. })
        ));
    });
}

mod on_gpu {
    use super::*;

    #[test]
    #[ignore = "needs a GPU"]
    fn an_upload_fails_though_a_wait_reported_its_first_part() {
        alone(|| {
            let stream = Stream::new(&Device::host()).unwrap();
            let mut on_gpu = Buffer::<u64>::zeroed(Memory::Device(0), 1 << 20).unwrap();
            let watch = restride_cuda::faults::Watch::all_threads();
            watch.fail_nth("cuMemcpyAsync", 1, 999);
            let len = on_gpu.len();
            let values = (0..len).map(|at| {
                if at + 1 == len {
                    stream.synchronize().unwrap_err();
                }
                at as u64
            });
            let uploaded = stream.upload(&mut on_gpu, values).unwrap();
            assert!(matches!(uploaded.wait(), Err(Error::Cuda(_))));
        });
    }
}
