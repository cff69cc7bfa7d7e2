//! Memory outlives the copies that use it, whatever the caller does.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::time::Duration;

use restride::{Buffer, Memory, Pool, Side};

use crate::support::{Rig, all_are, in_own_process, on_drop, on_host_and_gpu};

on_host_and_gpu!(
    a_dropped_source_is_not_reused_early,
    forgetting_the_event_frees_nothing,
    a_scope_waits_even_in_a_panic,
    borrowed_memory_is_refused,
    an_attached_value_lives_until_the_work_ends,
    a_vec_comes_back_where_it_was,
    exiting_with_a_copy_in_flight_is_clean,
);

const LEN: usize = 1 << 20;

fn a_dropped_source_is_not_reused_early(rig: &Rig) {
    let (a, b) = (rig.stream(), rig.stream());
    let (x, others) = (rig.filled(1, LEN), rig.filled(2, LEN));
    let mut arrived = Buffer::<i32>::zeroed(rig.host_memories()[0], LEN).unwrap();
    rig.delay(&a);
    a.copy(&mut arrived, &x).unwrap();
    drop((x, a));
    let mut newcomer = b.zeroed::<i32>(LEN).unwrap();
    b.copy(&mut newcomer, &others).unwrap();
    assert!(all_are(&arrived, 1) && all_are(&newcomer, 2));
}

fn forgetting_the_event_frees_nothing(rig: &Rig) {
    let (stream, src) = (rig.stream(), rig.filled(1, LEN));
    for &memory in rig.host_memories() {
        let live = || {
            Pool::of(memory)
                .unwrap()
                .statistics_by_tag()
                .get("forgotten")
                .map_or(0, |counts| counts.live)
        };
        let mut dst = Pool::tagged("forgotten", || Buffer::<i32>::zeroed(memory, LEN)).unwrap();
        stream.copy(&mut dst, &src).unwrap().wait().unwrap();
        let hold = rig.hold(&stream);
        std::mem::forget(stream.copy(&mut dst, &src).unwrap());
        drop(dst);
        assert_eq!(live(), 4 * LEN);
        drop(hold);
        stream.synchronize().unwrap();
        assert_eq!(live(), 0);
    }
}

fn a_scope_waits_even_in_a_panic(rig: &Rig) {
    let (stream, src) = (rig.stream(), rig.filled(5, LEN));
    for panics in [false, true] {
        let mut values = vec![0; LEN];
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            restride::scope(|scope| {
                rig.delay(&stream);
                std::mem::forget(stream.copy(scope.lend_mut(&mut values), &src)?);
                assert!(!panics, "on purpose");
                Ok(())
            })
        }));
        assert_eq!(outcome.ok(), (!panics).then_some(Ok(())));
        assert!(values.iter().all(|&value| value == 5));
    }
}

fn borrowed_memory_is_refused(rig: &Rig) {
    let (stream, mut buffer, mut values) = (rig.stream(), rig.filled(1, 3), vec![2; 3]);
    assert_error!(
        stream.copy(&mut values, &buffer),
        BorrowedMemory {
            side: Side::Destination
        }
    );
    assert_error!(
        stream.copy(&mut buffer, &values),
        BorrowedMemory { side: Side::Source }
    );
    assert_error!(
        stream.upload(&mut values, 0..3),
        BorrowedMemory {
            side: Side::Destination
        }
    );
    assert!(all_are(&buffer, 1) && values == [2; 3]);
}

fn an_attached_value_lives_until_the_work_ends(rig: &Rig) {
    let stream = rig.stream();
    let (report, reported) = mpsc::channel();
    let hold = rig.hold(&stream);
    stream
        .keep_alive(on_drop(|| {
            panic!("on purpose: this must not stop later values from dropping")
        }))
        .unwrap();
    stream
        .keep_alive(on_drop(move || report.send(()).unwrap()))
        .unwrap();
    assert!(reported.recv_timeout(Duration::from_millis(20)).is_err());
    // Nobody waits or polls, and the stream is gone.
    drop((stream, hold));
    reported.recv_timeout(Duration::from_secs(10)).unwrap();
}

fn a_vec_comes_back_where_it_was(rig: &Rig) {
    let (stream, values) = (rig.stream(), vec![0; LEN]);
    let address = values.as_ptr();
    let mut buffer = Buffer::from(values);
    rig.delay(&stream);
    stream.copy(&mut buffer, &rig.filled(4, LEN)).unwrap();
    let values = buffer.take_vec().unwrap();
    assert!(values.as_ptr() == address && values == vec![4; LEN] && buffer.is_empty());
}

fn exiting_with_a_copy_in_flight_is_clean(rig: &Rig) {
    static GLOBAL: std::sync::OnceLock<Buffer<i32>> = std::sync::OnceLock::new();
    in_own_process(|| {
        let (stream, src) = (rig.stream(), GLOBAL.get_or_init(|| rig.filled(1, 32 * LEN)));
        let mut dst = Buffer::<i32>::zeroed(Memory::Pageable, 32 * LEN).unwrap();
        stream.copy(&mut dst, src).unwrap().wait().unwrap();
        for _ in 0..3 {
            stream.copy(&mut dst, src).unwrap();
        }
        rig.delay(&stream);
        stream.copy(&mut dst, src).unwrap();
        std::process::exit(0);
    });
}

#[test]
fn an_emptied_buffer_stays_aligned() {
    #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C, align(4096))]
    struct Page([u8; 4096]);
    let mut buffer = Buffer::from(vec![Page([0; 4096])]);
    buffer.take_vec().unwrap();
    assert!(buffer.as_ptr().is_aligned());
}

#[test]
fn a_scope_waits_for_a_lent_buffer() {
    let rig = Rig::host();
    let (stream, input) = (rig.stream(), rig.filled(1, 4));
    let mut output = rig.filled(0, 4);
    rig.delay(&stream);
    let event = restride::scope(|scope| stream.copy(scope.lend_mut(&mut output), &input));
    assert!(event.unwrap().is_done());
}
