//! Every route's plan, run by the interpreter.

use std::cell::RefCell;
use std::collections::BTreeSet;

use super::case::{Case, Family};
use super::for_random_cases;
use super::interpreter::{World, entry};
use crate::index::{DeviceList, Entries};
use crate::memory::Extent;
use crate::plan::{Drive, Engine, Route};
use crate::run::{Binding, BoundList, Job};
use crate::view::Checked;
use crate::{Buffer, Error, Index, IndexList, Memory, Side, Transfer};

fn posing_as(memory: Memory, buffer: &Buffer<u8>) -> Extent {
    Extent {
        memory: Some(memory),
        ..buffer.extent()
    }
}

fn bound(entries: usize, wide: bool) -> BoundList {
    BoundList {
        entries,
        wide: wide.into(),
        ..BoundList::default()
    }
}

/// Runs `case`, with the destination in `dst_memory`, and notes what its route was made of.
fn interpret(case: &Case, dst_memory: Memory, drive: Drive, seen: &mut BTreeSet<String>) {
    let mut world = World::default();
    let memories = [dst_memory, case.halves[1].memory];
    let contents = case.buffers();
    let buffers = [0, 1].map(|side| world.add(memories[side], &contents[side]));
    let lists = case.halves.each_ref().map(|half| {
        half.list
            .as_ref()
            .map(|list| (world.add(Memory::Device(0), &list.bytes()), list.wide))
    });
    let views = Side::BOTH.map(|side| {
        let selection = case.selection(side, || {
            let (buffer, wide) = lists[side as usize].as_ref().unwrap();
            (if *wide {
                Index::on_device::<i64>
            } else {
                Index::on_device::<i32>
            })(posing_as(Memory::Device(0), buffer))
        });
        let at = if case.in_one_buffer { 0 } else { side as usize };
        Checked::new(side, posing_as(memories[at], &buffers[at]), selection).unwrap()
    });
    let transfer = Transfer::between(views).unwrap();
    let mut job = Job::new(&case.plan(&transfer), &transfer);
    if job.must_download_lists(drive) {
        let download = |list: &DeviceList| {
            let entries: Vec<_> = (0..list.len())
                .map(|at| entry(&bound(list.extent.address, list.wide), at))
                .collect();
            Ok(IndexList::new(&entries))
        };
        job.download_lists(download).unwrap();
    }

    let mut reports = [0_i64; 2];
    let bounds = job.plan.request().bounds;
    let mut binding = Binding {
        addresses: job.addresses,
        lists: Default::default(),
    };
    for (slot, entries) in job.lists.iter().enumerate() {
        let list = match entries {
            None => continue,
            Some(Entries::Host(list)) => bound(list.address(None).unwrap(), list.is_wide()),
            Some(Entries::Device(list)) => BoundList {
                report: (&raw mut reports[slot]).expose_provenance(),
                ..bound(list.extent.address, list.wide)
            },
        };
        binding.lists[slot] = BoundList {
            bound: bounds[slot],
            ..list
        };
    }
    let route = job.plan.route(drive);
    world.run(route, &binding);

    let reported = Side::BOTH
        .into_iter()
        .zip(reports)
        .find(|(_, index)| *index != 0);
    let reported = reported.map(|(side, index)| Error::BadIndex {
        side,
        index,
        axis_len: bounds[side as usize],
    });
    case.check(
        reported.map_or(job.outcome(), Err),
        buffers[0].as_slice().unwrap(),
    );
    note(route, seen);
    seen.insert(job.plan.explain().route);
}

fn note(route: &Route, seen: &mut BTreeSet<String>) {
    route.for_each_step(&mut |step| {
        if let Engine::Kernel { launch, .. } = &step.engine {
            let kind = format!("{:?}", launch.class.kind);
            let shifted = if kind.contains("shifted: true") {
                " shifted"
            } else {
                ""
            };
            seen.insert(format!("{}{shifted}", kind.split(' ').next().unwrap()));
        }
    });
}

/// Also makes sure that the cases reach what they are meant to.
fn check_family(family: Family, must_reach: &[&str]) {
    let seen = RefCell::new(BTreeSet::new());
    for_random_cases(family, 500, |case| {
        let seen = &mut seen.borrow_mut();
        let memory = case.halves[0].memory;
        interpret(case, memory, Drive::Blocking, seen);
        if memory.gpu() != case.halves[1].memory.gpu() {
            interpret(case, memory, Drive::Queued, seen);
            interpret(case, memory, Drive::Captured, seen);
        } else if memory == Memory::Device(0) && !case.in_one_buffer {
            interpret(case, Memory::Device(1), Drive::Blocking, seen);
        }
    });
    let seen = seen.into_inner();
    assert!(
        must_reach.iter().all(|name| seen.contains(*name)),
        "reached only {seen:?}"
    );
}

#[test]
fn any_layouts() {
    let routes = [
        "nothing",
        "host",
        "driver copy",
        "device kernel",
        "link kernel",
        "device scratch",
        "pipeline",
        "between GPUs",
        "General",
    ];
    check_family(Family::Anything, &routes);
}

#[test]
fn rows() {
    check_family(Family::Rows, &["Rows", "ShiftedRows"]);
}

#[test]
fn transposes() {
    check_family(
        Family::Transposes,
        &["VectorTile", "VectorTile shifted", "WordTile"],
    );
}

#[test]
fn channels() {
    check_family(Family::Channels, &["Shuffle", "Shuffle shifted"]);
}

#[test]
fn lists() {
    check_family(
        Family::Lists,
        &["host", "device kernel", "link kernel", "pipeline"],
    );
}

#[test]
fn one_buffer() {
    check_family(Family::OneBuffer, &["snapshot", "host", "device kernel"]);
}
