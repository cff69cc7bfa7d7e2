//! The random cases on a real GPU.

/// Compilers can get one class wrong at one length, which random cases would rarely meet.
mod every_edge {
    use rayon::prelude::*;

    use crate::plan::Machine;
    use crate::run::blocking;
    use crate::tests::case::{Case, Half};
    use crate::tests::on_hardware::check;
    use crate::{Memory, Strided};

    /// A `rows` by `columns` transpose, with both sides `offset` bytes into buffers that they end.
    fn transpose(
        element: usize,
        [rows, columns]: [usize; 2],
        offset: isize,
        machine: Machine,
    ) -> Case {
        let halves = [[element, rows * element], [columns * element, element]].map(|strides| {
            let layout = Strided::new(
                element,
                &[rows, columns],
                &strides.map(|stride| stride as isize),
                offset,
            );
            Half {
                memory: Memory::Device(0),
                layout: layout.unwrap(),
                list: None,
            }
        });
        Case {
            shape: vec![rows, columns],
            halves,
            in_one_buffer: false,
            machine,
        }
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn of_every_shuffle_and_tile_is_exact() {
        let mut here = Machine::here().unwrap();
        here.sizes.tile_bytes = 1;
        let mut with_boxes = here;
        with_boxes.sizes.box_bytes = 1;
        let wide = |machine| Machine {
            narrow_limit: 0,
            ..machine
        };
        let machines = [here, wide(here), with_boxes, wide(with_boxes)];
        let widths = [2, 3, 4, 5, 6, 7, 8, 29, 125];
        let classes = [1, 2, 3, 4, 8]
            .into_iter()
            .flat_map(|element| widths.map(|width| (element, width)));
        let classes: Vec<_> = classes
            .flat_map(|class| machines.map(|machine| (class, machine)))
            .collect();
        classes
            .into_par_iter()
            .for_each(|((element, width), machine)| {
                for (len, offset) in
                    (352..368).flat_map(|len| [(len, 0), (len, 3 * element as isize)])
                {
                    for shape in [[len, width], [width, len]] {
                        check(&transpose(element, shape, offset, machine), blocking);
                    }
                }
            });
    }
}

mod properties {
    use crate::Memory;
    use crate::plan::{Drive, Route, Staged};
    use crate::run::blocking;
    use crate::tests::case::Family;
    use crate::tests::for_random_cases;
    use crate::tests::on_hardware::{check, on_stream};
    use crate::{Device, Stream};

    macro_rules! families {
        ($($name:ident: $family:ident,)*) => {$(
            #[test]
            #[ignore = "needs a GPU"]
            fn $name() {
                for_random_cases(Family::$family, 500, |case| check(case, blocking));
            }
        )*};
    }

    families! {
        any_layouts: Anything,
        rows: Rows,
        transposes: Transposes,
        boxes: Boxes,
        channels: Channels,
        lists: Lists,
        one_buffer: OneBuffer,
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
            for_random_cases(family, 250, |case| {
                for stream in &streams {
                    check(case, |plan, transfer| on_stream(stream, plan, transfer));
                }
            });
        }
    }

    /// With one GPU, that one plays both parts.
    #[test]
    #[ignore = "needs a GPU"]
    fn the_route_between_gpus() {
        let last = crate::devices().unwrap().len() as u32 - 1;
        let stream = Stream::new(&Device::gpu(0).unwrap()).unwrap();
        for_random_cases(Family::Anything, 300, |case| {
            let mut case = case.clone();
            (case.halves[0].memory, case.halves[1].memory) =
                (Memory::Device(last), Memory::Device(0));
            for drive in [Drive::Blocking, Drive::Queued] {
                check(&case, |plan, transfer| {
                    let (task, _) = plan.tasks().next().unwrap();
                    let request = task.request();
                    let route = match request.bytes() {
                        0 => Route::Empty,
                        _ => Route::Staged(Staged::between_gpus(request, last, 0, &case.machine)),
                    };
                    let plan = crate::Plan::with_task(task.with_route(drive, route));
                    if drive == Drive::Blocking {
                        blocking(&plan, transfer)
                    } else {
                        on_stream(&stream, &plan, transfer)
                    }
                });
            }
        });
    }
}
