//! Conversions, coefficients, negative and repeated indices, in combination and on every route.

mod scenario;

use rayon::prelude::*;

use self::scenario::Scenario;
use super::Dice;
use super::running::{in_parts, on_stream};
use crate::Reduction::{Max, Product, Sum};
use crate::base::operation::Conversion;
use crate::base::operation::tests::samples::conversions;
use crate::exec::blocking;
use crate::{Buffer, Device, Memory, Plan, Result, Stream, Transfer};

/// Runs each scenario blocking, on a stream and in parts, and makes sure that they reach what they
/// are meant to.
fn check(
    count: u64,
    device: &Device,
    memories: &[Memory],
    conversions: &[Conversion],
    must_reach: &[&str],
) {
    let count = std::env::var("RESTRIDE_TEST_CASES").map_or(count, |cases| cases.parse().unwrap());
    let check_seed = |seed| {
        let mut scenario = Scenario::random(&mut Dice(seed), memories, conversions);
        scenario.machine.crossing = super::crossing_for(seed);
        let (stream, expected) = (Stream::new(device).unwrap(), scenario.expected());
        let run = |how: &dyn Fn(&Plan, &Transfer<'_>) -> Result<()>| {
            let filled =
                |(memory, bytes): &(Memory, Vec<u8>)| Buffer::from_slice(*memory, bytes).unwrap();
            let buffers = Vec::from_iter(scenario.buffers.iter().map(filled));
            let transfer = scenario.transfer(&Vec::from_iter(buffers.iter().map(Buffer::extent)));
            let plan = Plan::on_machine(&transfer, scenario.machine).unwrap();
            let outcome = how(&plan, &transfer);
            let got = Vec::from_iter(buffers.iter().map(|buffer| buffer.to_vec().unwrap()));
            assert!(
                outcome.is_ok() && got == expected,
                "seed {seed}: {outcome:?}, {}\n{plan}",
                scenario.describe()
            );
            plan.to_string()
        };
        run(&|plan, transfer| on_stream(&stream, plan, transfer));
        run(&|plan, transfer| in_parts(plan, transfer, &scenario.machine));
        run(&|plan, transfer| blocking(plan, transfer))
    };
    let routes: String = (0..count).into_par_iter().map(check_seed).collect();
    super::assert_reached(must_reach, |route| routes.contains(route));
}

#[test]
fn the_host_is_right() {
    let mut dice = Dice(0);
    let varied = |(to, from)| Conversion {
        swapped: [0; 2].map(|_| dice.below(5) == 0),
        scales: dice.below(2) == 0,
        reduction: Some(dice.pick(&[Sum, Max]))
            .filter(|it| it.check(to).is_ok() && dice.below(2) == 0),
        ..Conversion::new(to, from)
    };
    let all = Vec::from_iter(conversions().repeat(4).into_iter().map(varied));
    check(
        3000,
        &Device::host(),
        &[Memory::Pageable],
        &all,
        &["with the operation", "all sources", "packed stream"],
    );
}

mod on_gpu {
    use super::*;
    use crate::Memory::{Pageable, Pinned};
    use crate::Scalar::*;

    const GPU: Memory = Memory::Device(0);

    /// Wider and narrower, with every kind of atomic operation.
    fn some_conversions() -> [Conversion; 11] {
        let scaled = |to, from| Conversion {
            scales: true,
            ..Conversion::new(to, from)
        };
        let reducing = |reduction, conversion| Conversion {
            reduction: Some(reduction),
            ..conversion
        };
        [
            scaled(F16, U8),
            scaled(F8E4M3FN, F32),
            Conversion {
                swapped: [true; 2],
                ..scaled(I16, F64)
            },
            Conversion::new(I64, U16),
            Conversion::new(U16, U16),
            reducing(Sum, Conversion::new(F32, F32)),
            reducing(Sum, scaled(BF16, F16)),
            reducing(Sum, Conversion::new(C128, I32)),
            reducing(Max, Conversion::new(U8, F32)),
            reducing(
                Sum,
                Conversion {
                    swapped: [true, false],
                    ..Conversion::new(C128, C64)
                },
            ),
            reducing(
                Product,
                Conversion {
                    swapped: [true, false],
                    ..Conversion::new(I32, I64)
                },
            ),
        ]
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn every_route_is_right() {
        let routes = [
            "device kernel",
            "link kernel",
            "pipeline",
            "atomic",
            "in turn",
        ];
        check(
            100,
            &Device::gpu(0).unwrap(),
            &[Pageable, Pinned, GPU, GPU, GPU],
            &some_conversions(),
            &routes,
        );
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn coefficients_that_rows_share_are_right() {
        check(
            1000,
            &Device::gpu(0).unwrap(),
            &[GPU],
            &some_conversions()[..1],
            &["groups of 8 that share", "squares of 8 that share"],
        );
    }

    /// No instruction swaps 16 bytes, so each entry takes the row's lock, whole warps of them at once.
    #[test]
    #[ignore = "needs a GPU"]
    fn a_warp_takes_turns_at_one_lock() {
        use crate::{Indices, Selection, Strided, View, ViewMut};

        const ENTRIES: usize = 101;
        let mut product = Buffer::from_slice(GPU, &[2.0_f64, 0.0]).unwrap();
        let quarter_turns = Buffer::from_slice(GPU, &[0.0_f64, 1.0].repeat(ENTRIES)).unwrap();
        let [one, all] = [1, ENTRIES].map(|len| Strided::dense(C128.size(), &[len]).unwrap());
        let rows = vec![0_i64; ENTRIES];
        let listed = Selection::indexed(one, 0, Indices::from(&rows).with_repeats()).unwrap();
        let dst = ViewMut::new(&mut product, listed.with_scalar(C128)).unwrap();
        let src = View::new(&quarter_turns, Selection::from(all).with_scalar(C128)).unwrap();
        let transfer = Transfer::new(dst, src).unwrap();
        transfer.accumulate(Product).unwrap().run().unwrap();
        assert_eq!(product.to_vec().unwrap(), [0.0, 2.0]);
    }

    mod on_simulator {
        use super::*;

        #[test]
        #[ignore = "needs the simulator"]
        fn two_gpus_are_right() {
            let memories = [GPU, Memory::Device(1)];
            check(
                40,
                &Device::gpu(1).unwrap(),
                &memories,
                &some_conversions()[..2],
                &["between GPUs", "peer pipeline"],
            );
        }
    }
}
