//! The random cases on a real GPU.

pub(super) mod properties {
    use crate::plan::{Drive, Route, Staged};
    use crate::run::blocking;
    use crate::tests::case::{Case, Family};
    use crate::tests::for_random_cases;
    use crate::{Buffer, Index, Memory, Plan, Region, Result, Side, Transfer, View, ViewMut};

    /// Gives `run` the case's transfer and plan, and checks what it does.
    pub fn check(case: &Case, run: impl FnOnce(&Plan, &Transfer<'_>) -> Result<()>) {
        let contents = case.buffers();
        let [mut dst, src] = [0, 1]
            .map(|side| Buffer::from_slice(case.halves[side].memory, &contents[side]).unwrap());
        let lists = case.halves.each_ref().map(|half| {
            half.list.as_ref().map(|list| {
                (
                    Buffer::from_slice(Memory::Device(0), &list.bytes()).unwrap(),
                    list.wide,
                )
            })
        });
        let [to, from] = Side::BOTH.map(|side| {
            case.selection(side, || {
                let (buffer, wide) = lists[side as usize].as_ref().unwrap();
                (if *wide {
                    Index::from_region::<i64>
                } else {
                    Index::from_region::<i32>
                })(Region::from(buffer))
                .unwrap()
            })
        });
        let transfer = if case.in_one_buffer {
            Transfer::within(&mut dst, to, from).unwrap()
        } else {
            Transfer::new(
                ViewMut::new(&mut dst, to).unwrap(),
                View::new(&src, from).unwrap(),
            )
            .unwrap()
        };
        let outcome = run(&case.plan(&transfer), &transfer);
        drop(transfer);
        case.check(outcome, &dst.to_vec().unwrap());
    }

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

    /// With one GPU, that one plays both parts.
    #[test]
    #[ignore = "needs a GPU"]
    fn the_route_between_gpus() {
        let last = crate::devices().unwrap().len() as u32 - 1;
        for_random_cases(Family::Anything, 300, |case| {
            let mut case = case.clone();
            (case.halves[0].memory, case.halves[1].memory) =
                (Memory::Device(last), Memory::Device(0));
            check(&case, |plan, transfer| {
                let request = plan.request();
                if request.nest.is_empty() {
                    return blocking(plan, transfer);
                }
                let staged = Staged::between_gpus(request, last, 0, Drive::Blocking, &case.machine);
                blocking(
                    &plan.with_route(Drive::Blocking, Route::Staged(staged)),
                    transfer,
                )
            });
        });
    }
}
