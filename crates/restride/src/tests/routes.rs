//! Random cases on every route.

mod on_gpu {
    use std::cell::RefCell;
    use std::collections::BTreeSet;

    use crate::engine::{Crossing, Machine};
    use crate::exec::blocking;
    use crate::plan::{Drive, Route};
    use crate::tests::case::{Case, Family, Half};
    use crate::tests::running::{check, in_parts, on_stream};
    use crate::tests::{assert_reached, for_random_cases, sized};
    use crate::{Device, Memory, Plan, Stream, Strided};

    /// The route's name and those of its kernels.
    fn names(plan: &Plan) -> Vec<String> {
        let mut names = vec![plan.explain().route];
        for (subplan, _) in plan.subplans() {
            subplan
                .route(Drive::Blocking)
                .distinct_steps()
                .for_each(|step| {
                    let kinds = step.classes().map(|class| format!("{:?}", class.kind));
                    names.extend(kinds.map(|kind| kind.split(' ').next().unwrap().to_owned()));
                });
        }
        names
    }

    /// Runs a case in each way that has a route of its own, and returns the names of the first.
    fn check_every_drive(case: &Case, stream: &Stream) -> Vec<String> {
        let mut seen = Vec::new();
        check(case, |plan, transfer| {
            seen = names(plan);
            blocking(plan, transfer)
        });
        let memories = case.halves.each_ref().map(|half| half.memory);
        if memories[0].gpu() == memories[1].gpu() {
            return seen;
        }
        check(case, |plan, transfer| on_stream(stream, plan, transfer));
        if seen[0] == "pipeline" {
            check(case, |plan, transfer| {
                in_parts(plan, transfer, &case.machine)
            });
        }
        // A graph gets one direct step, where other drives may stage.
        if memories.contains(&Memory::Pinned) {
            let captured = |request: &_| Route::new(request, Drive::Captured, &case.machine);
            check(case, |plan, transfer| {
                blocking(&plan.rerouted(Drive::Blocking, captured), transfer)
            });
        }
        seen
    }

    /// Also makes sure that the cases reach what they are meant to.
    fn check_family(family: Family, must_reach: &[&str]) {
        let stream = Stream::new(&Device::gpu(0).unwrap()).unwrap();
        let seen = RefCell::new(BTreeSet::new());
        for_random_cases(family, 500, |case| {
            seen.borrow_mut().extend(check_every_drive(case, &stream));
        });
        assert_reached(must_reach, |name| seen.borrow().contains(name));
    }

    macro_rules! families {
        ($($name:ident: $family:ident $must_reach:expr,)*) => {$(
            #[test]
            #[ignore = "needs a GPU"]
            fn $name() {
                check_family(Family::$family, &$must_reach);
            }
        )*};
    }

    families! {
        any_layouts: Anything [
            "nothing", "host", "driver copy", "device kernel", "link kernel", "device scratch",
            "pipeline", "General",
        ],
        rows: Rows ["Rows", "ShiftedRows", "PulledRows"],
        transposes: Transposes ["VectorTile", "SectorTile", "WordTile"],
        boxes: Boxes ["BoxTile"],
        channels: Channels ["Shuffle"],
        lists: Lists ["host", "device kernel", "link kernel", "pipeline"],
        one_buffer: OneBuffer ["snapshot", "host", "device kernel"],
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn on_streams() {
        let streams =
            [Device::gpu(0).unwrap(), Device::host()].map(|device| Stream::new(&device).unwrap());
        for family in [
            Family::Anything,
            Family::Transposes,
            Family::Lists,
            Family::OneBuffer,
        ] {
            for_random_cases(family, sized(250, 100), |case| {
                for stream in &streams {
                    check(case, |plan, transfer| on_stream(stream, plan, transfer));
                }
            });
        }
    }

    /// Random cases have too few threads for the leader of an upload to stand by, or for helpers to leave.
    #[test]
    #[ignore = "needs a GPU"]
    fn pipelines_get_through_on_any_number_of_threads() {
        const SHAPE: [usize; 2] = [701, 500];
        let half = |memory, strides: [isize; 2]| Half {
            memory,
            layout: Strided::new(4, &SHAPE, &strides, 0).unwrap(),
            list: None,
        };
        let mut machine = Machine::here().unwrap();
        machine.sizes.blocking_chunk = 16 << 10;
        for threads in [1, 2, 9, 16] {
            for strides in [[2000, 4], [4, 2804]] {
                let mut case = Case {
                    shape: SHAPE.to_vec(),
                    halves: [
                        half(Memory::Device(0), strides),
                        half(Memory::Pageable, [2000, 4]),
                    ],
                    in_one_buffer: false,
                    machine: Machine { threads, ..machine },
                };
                for _direction in 0..2 {
                    check(&case, blocking);
                    case.halves.reverse();
                }
            }
        }
    }

    /// With one GPU, that one plays both parts.
    #[test]
    #[ignore = "needs a GPU"]
    fn the_routes_between_gpus() {
        let last = crate::devices().unwrap().len() as u32 - 1;
        let stream = Stream::new(&Device::gpu(0).unwrap()).unwrap();
        for_random_cases(Family::Anything, sized(300, 100), |case| {
            let mut case = case.clone();
            (case.halves[0].memory, case.halves[1].memory) =
                (Memory::Device(last), Memory::Device(0));
            let crossings = [
                Crossing::ThroughHost,
                Crossing::ThroughSlots,
                Crossing::Direct,
            ];
            let drives = [Drive::Blocking, Drive::Queued];
            for (crossing, drive) in crossings.into_iter().flat_map(|it| drives.map(|d| (it, d))) {
                let machine = Machine {
                    crossing,
                    ..case.machine
                };
                check(&case, |plan, transfer| {
                    let plan = plan.rerouted(drive, |request| match request.bytes() {
                        0 => Route::Empty,
                        _ => Route::between_gpus(request, last, 0, drive, &machine),
                    });
                    if drive == Drive::Blocking {
                        blocking(&plan, transfer)
                    } else {
                        on_stream(&stream, &plan, transfer)
                    }
                });
            }
        });
    }

    mod on_simulator {
        use super::*;
        use crate::Memory::{Managed, Pageable, Pinned};
        use crate::tests::crossing_for;

        /// Index lists stay on the first GPU, and the stream is on either.
        #[test]
        #[ignore = "needs the simulator"]
        fn a_second_gpu_reaches_every_kind_of_memory() {
            let streams = [0, 1].map(|gpu| Stream::new(&Device::gpu(gpu).unwrap()).unwrap());
            let [first, second] = [0, 1].map(Memory::Device);
            let others = [first, first, Managed(0), second, Pinned, Pageable];
            let seen = RefCell::new(Vec::new());
            for family in [
                Family::Anything,
                Family::Rows,
                Family::Transposes,
                Family::Lists,
            ] {
                for_random_cases(family, 96, |case| {
                    let (mut case, number) = (case.clone(), seen.borrow().len());
                    case.halves[number % 2].memory = second;
                    case.halves[1 - number % 2].memory = others[number / 4 % others.len()];
                    case.machine.crossing = crossing_for(number as u64);
                    let mut names = check_every_drive(&case, &streams[number / 2 % 2]);
                    seen.borrow_mut().push(names.swap_remove(0));
                });
            }
            let routes = [
                "between GPUs",
                "peer copy",
                "peer pipeline",
                "device kernel",
                "link kernel",
                "pipeline",
            ];
            assert_reached(&routes, |route| seen.borrow().contains(&route.to_owned()));
        }
    }
}
