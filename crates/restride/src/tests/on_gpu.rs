//! The random cases on a real GPU.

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
                        _ => Route::Staged(Staged::between_gpus(
                            request,
                            last,
                            0,
                            drive,
                            &case.machine,
                        )),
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
