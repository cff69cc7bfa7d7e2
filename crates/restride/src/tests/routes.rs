//! Every route's plan, run by the interpreter.

use std::cell::RefCell;
use std::collections::BTreeSet;

use super::case::{Case, Family};
use super::for_random_cases;
use super::interpreter::{World, posing_as};
use crate::plan::{Drive, Route};
use crate::transfer::Pair;
use crate::view::Checked;
use crate::{Indices, Memory, Side, Transfer};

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
                Indices::on_device::<i64>
            } else {
                Indices::on_device::<i32>
            })(posing_as(Memory::Device(0), buffer))
        });
        let at = if case.in_one_buffer { 0 } else { side as usize };
        Checked::new(side, posing_as(memories[at], &buffers[at]), None, selection).unwrap()
    });
    let transfer = Transfer::of(Pair::new(views).unwrap());
    let plan = case.plan(&transfer);
    case.check(
        world.run_transfer(&plan, &transfer, drive),
        buffers[0].as_slice().unwrap(),
    );
    plan.tasks()
        .for_each(|(task, _)| note(task.route(drive), seen));
    seen.insert(plan.explain().route);
}

fn note(route: &Route, seen: &mut BTreeSet<String>) {
    route.for_each_step(&mut |step| {
        if let Some(class) = step.class() {
            let kind = format!("{:?}", class.kind);
            let shifted = if class.to_string().contains("shifted") && kind.contains('{') {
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
        } else if memory == Memory::Device(0) && !case.in_one_buffer && family != Family::Boxes {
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
    check_family(Family::Rows, &["Rows", "ShiftedRows", "PulledRows"]);
}

#[test]
fn transposes() {
    check_family(
        Family::Transposes,
        &["VectorTile", "VectorTile shifted", "WordTile"],
    );
}

#[test]
fn boxes() {
    check_family(Family::Boxes, &["BoxTile"]);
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
