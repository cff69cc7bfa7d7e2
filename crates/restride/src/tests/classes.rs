//! Cases that are made to reach each kernel class, since random ones would miss most.

use std::collections::HashMap;

use rayon::prelude::*;

use crate::engine::gpu::class::Class;

/// Runs the first few `cases` that are planned to each of `classes`. Fails if a class has none.
pub fn run_every_class<Case: Sync>(
    classes: impl IntoIterator<Item = Class>,
    cases: impl IntoIterator<Item = Case>,
    class_of: impl Fn(&Case) -> Option<Class>,
    run: impl Fn(&Case) + Sync,
) {
    const CASES_PER_CLASS: usize = 2;
    let mut counts: HashMap<_, _> = classes.into_iter().map(|class| (class, 0)).collect();
    let wanted = CASES_PER_CLASS * counts.len();
    let is_wanted = |case: &Case| match class_of(case).and_then(|class| counts.get_mut(&class)) {
        Some(count @ ..CASES_PER_CLASS) => {
            *count += 1;
            true
        }
        _ => false,
    };
    let chosen: Vec<_> = cases.into_iter().filter(is_wanted).take(wanted).collect();
    counts.retain(|_, count| *count == 0);
    assert!(counts.is_empty(), "no case reaches {:?}", counts.keys());
    chosen.par_iter().for_each(&run);
}

mod on_gpu {
    use super::*;
    use crate::describe::Extent;
    use crate::describe::transfer::Pair;
    use crate::describe::view::Checked;
    use crate::engine::Machine;
    use crate::engine::gpu::all_classes;
    use crate::engine::gpu::class::Kind;
    use crate::exec::blocking;
    use crate::plan::Drive;
    use crate::tests::case::{Case, Half, List};
    use crate::tests::running::check;
    use crate::tests::{Dice, sized};
    use crate::{Batch, Buffer, Memory, Plan, Scalar, Side, Strided, Transfer, View, ViewMut};

    const GPU: Memory = Memory::Device(0);

    /// A `rows` by `columns` transpose, with both sides `offset` bytes into buffers that they end.
    fn transpose(
        element: usize,
        [rows, columns]: [usize; 2],
        offset: isize,
        machine: Machine,
    ) -> Case {
        let halves = [[element, rows * element], [columns * element, element]].map(|strides| {
            let strides = strides.map(|stride| stride as isize);
            Half {
                memory: GPU,
                layout: Strided::new(element, &[rows, columns], &strides, offset).unwrap(),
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

    /// The same twice over, along a new axis on which the source goes through a list.
    fn with_list(mut case: Case) -> Case {
        case.shape.insert(0, 2);
        for Half { layout, .. } in &mut case.halves {
            let apart = (layout.span().end as usize).next_multiple_of(16) as isize;
            let strides = [&[apart], layout.strides()].concat();
            let (element, offset) = (layout.element_size(), layout.offset());
            *layout = Strided::new(element, &case.shape, &strides, offset).unwrap();
        }
        case.halves[1].list = Some(List {
            axis: 0,
            entries: vec![1, 0],
            on_device: false,
            wide: false,
        });
        case
    }

    /// Transposes of the sizes and alignments that decide between classes. Large elements are rows.
    fn candidate(dice: &mut Dice) -> Case {
        let mut machine = Machine::here().unwrap();
        machine.has_compiler = !dice.one_in(200);
        machine.narrow_limit = dice.pick(&[0, machine.narrow_limit]);
        machine.sizes.tile_bytes = if dice.one_in(16) { usize::MAX } else { 1 };
        machine.sizes.box_bytes = dice.pick(&[1, usize::MAX]);
        machine.sizes.batch_alone_bytes = usize::MAX;
        machine.sizes.batch_class_bytes = 0;
        let element = dice.pick(&[1, 1, 2, 2, 4, 4, 8, 8, 16, 48, 528]);
        let few = 2 + dice.below(7);
        let mut shape = match element {
            528 => [few, 9],
            _ => [
                dice.pick(&[few, few, few, 16, 32, 64, 112, 128, 240]),
                dice.pick(&[256, 512, 1024, 1600, 496, 592]) / element.min(8) + 16 * dice.below(2),
            ],
        };
        shape[1] += usize::from(dice.one_in(4));
        shape.rotate_left(dice.below(2));
        let offset = dice.pick(&[0, 0, 0, 0, 1, 2, 4, 8]);
        let mut case = transpose(element, shape, offset, machine);
        if element == 528 && dice.one_in(2) {
            case.halves[1].memory = Memory::Pinned;
        } else if dice.one_in(50) {
            // Sectors that are scattered, one to each line.
            case.shape = vec![shape[1]];
            for (half, pitch) in case.halves.iter_mut().zip([128, 32]) {
                half.layout = Strided::new(32, &case.shape, &[pitch], offset).unwrap();
            }
        }
        case
    }

    /// A batch that copies the case's source into each of `dsts`.
    fn transfer_over(case: &Case, dsts: &[Extent], src: &Extent) -> Transfer<'static> {
        let mut batch = Batch::new();
        for dst in dsts {
            let views = Side::BOTH.map(|side| {
                let selection = case.selection(side, || unreachable!("its list is on the host"));
                Checked::new(side, [dst, src][side as usize].clone(), None, selection).unwrap()
            });
            batch.push(Transfer::of(Pair::new(views).unwrap()));
        }
        batch.finish().unwrap()
    }

    fn only_class(plan: &Plan) -> Option<Class> {
        let mut classes = Vec::new();
        for (subplan, _) in plan.subplans() {
            let route = subplan.route(Drive::Blocking);
            route
                .distinct_steps()
                .for_each(|step| classes.extend(step.classes()));
        }
        classes.pop().filter(|_| classes.is_empty())
    }

    /// Plans with addresses that are made up, since allocating would take far longer.
    fn class_of(case: &Case, copies: usize) -> Option<Class> {
        let extent = |number: usize, half: &Half| Extent {
            memory: Some(half.memory),
            ..Extent::on_host((number + 1) << 32, half.layout.span().end as usize)
        };
        let dsts = Vec::from_iter((0..copies).map(|copy| extent(copy, &case.halves[0])));
        only_class(&case.plan(&transfer_over(
            case,
            &dsts,
            &extent(copies, &case.halves[1]),
        )))
    }

    fn check_copies(case: &Case, copies: usize) {
        let contents = case.buffers();
        let buffer = |side: usize| Buffer::from_slice(case.halves[side].memory, &contents[side]);
        let dsts = Vec::from_iter((0..copies).map(|_| buffer(0).unwrap()));
        let src = buffer(1).unwrap();
        let extents = Vec::from_iter(dsts.iter().map(Buffer::extent));
        let transfer = transfer_over(case, &extents, &src.extent());
        let plan = case.plan(&transfer);
        assert_eq!(only_class(&plan), class_of(case, copies));
        blocking(&plan, &transfer).unwrap();
        for dst in dsts {
            case.check(Ok(()), &dst.to_vec().unwrap());
        }
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn every_class_of_plain_copy_is_exact() {
        let mut classes = all_classes();
        classes.retain(|class| !matches!(class.kind, Kind::Elements(_)));
        let mut dice = Dice(0);
        let cases = (0..200_000).map(|number| match (number % 3, candidate(&mut dice)) {
            (0, case) => (case, 1),
            (1, case) => (with_list(case), 1),
            (_, case) => (case, 2),
        });
        run_every_class(
            classes,
            cases,
            |(case, copies)| class_of(case, *copies),
            |(case, copies)| check_copies(case, *copies),
        );
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn a_batched_conversion_is_exact() {
        // These floats have so few bits that their upper halves are their `bf16`s.
        let values = Vec::from_iter((0..5000).map(|at| (at % 251) as f32));
        let src = Buffer::from_slice(GPU, &values).unwrap();
        let mut dsts = [(); 2].map(|()| Buffer::<u16>::zeroed(GPU, values.len()).unwrap());
        let mut batch = Batch::new();
        for dst in &mut dsts {
            let to = crate::Selection::from(Strided::of::<u16>(&[values.len()]).unwrap());
            let to = ViewMut::new(dst, to.with_scalar(Scalar::BF16)).unwrap();
            batch.push(Transfer::converting(to, View::from(&src)).unwrap());
        }
        let (transfer, mut machine) = (batch.finish().unwrap(), Machine::here().unwrap());
        machine.sizes.batch_class_bytes = 0;
        let plan = Plan::on_machine(&transfer, machine).unwrap();
        let class = only_class(&plan).unwrap();
        assert!(class.batched && all_classes().contains(&class), "{class}");
        blocking(&plan, &transfer).unwrap();
        drop(transfer);
        let expected = Vec::from_iter(values.iter().map(|value| (value.to_bits() >> 16) as u16));
        assert!(dsts.iter().all(|dst| dst.to_vec().unwrap() == expected));
    }

    /// Over the link a kernel has few blocks, so each loops. One of the box kernel takes more boxes
    /// here than it locates at a time.
    #[test]
    #[ignore = "needs a GPU"]
    fn blocks_that_take_many_tiles_are_exact() {
        let mut machine = Machine::here().unwrap();
        machine.sizes.link_blocks = 1;
        machine.sizes.link_staging_bytes = usize::MAX;
        machine.sizes.box_bytes = 1;
        for (element, kind) in [(1, "VectorTile"), (3, "BoxTile"), (4, "SectorTile")] {
            let mut case = transpose(element, [1101, 1001], 0, machine);
            case.halves[1].memory = Memory::Pinned;
            let class = class_of(&case, 1).unwrap();
            assert!(format!("{:?}", class.kind).starts_with(kind), "{class}");
            check(&case, blocking);
        }
    }

    /// Compilers can get one class wrong at one length, which random cases would rarely meet.
    #[test]
    #[ignore = "needs a GPU"]
    fn every_edge_of_every_shuffle_and_tile_is_exact() {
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
                let lens = (352..368).step_by(sized(1, 5));
                for (len, offset) in lens.flat_map(|len| [(len, 0), (len, 3 * element as isize)]) {
                    for shape in [[len, width], [width, len]] {
                        check(&transpose(element, shape, offset, machine), blocking);
                    }
                }
            });
    }
}
