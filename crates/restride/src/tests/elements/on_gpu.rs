//! A GPU gives the host's bits.

use std::collections::HashSet;

use rayon::prelude::*;

use super::case::Case;
use super::reading;
use crate::base::operation::tests::samples::{
    REDUCTIONS, accumulations, assert_same, conversions, operands, sources, to_bytes,
};
use crate::base::operation::{Arithmetic, Coefficients, Conversion, accumulator, scalar_code};
use crate::device::Gpu;
use crate::engine::gpu::all_classes;
use crate::engine::gpu::class::Kind;
use crate::engine::{Engine, Step};
use crate::tests::case::Dice;
use crate::tests::classes::run_every_class;
use crate::{Argument, Buffer, Device, Grid, Memory, Program, Reduction, Scalar, Stream};

fn on_device<T: bytemuck::Pod>(values: &[T]) -> Buffer<T> {
    Buffer::from_slice(Memory::Device(0), values).unwrap()
}

/// One kernel for many operations. Thread `i` runs the statement whose number is `choice`.
struct Switch(Program);

impl Switch {
    fn new(statements: impl Iterator<Item = String>) -> Switch {
        let cases: String = (statements.enumerate())
            .map(|(choice, statement)| format!("case {choice}: {statement}; break;\n"))
            .collect();
        let program = Program::builder("operations")
            .source("#define WIDE 0\n#define LISTED 0\n#define MAX_AXES 1\n")
            .source(include_str!("../../engine/gpu/arguments.cuh"))
            .source(include_str!("../../engine/gpu/vectors.cuh"))
            .source(include_str!("../../engine/gpu/operations.cuh"))
            .source(&format!(
                r#"extern "C" __global__ void apply(u8* to, const u8* from, uint4 task, uint2 sizes) {{
                    const u32 choice = task.x, code = task.y, count = task.z, shift = task.w;
                    const u32 i = blockIdx.x * blockDim.x + threadIdx.x;
                    u8* dst = to + shift + i * sizes.x;
                    const u8* src = from + shift + i * sizes.y;
                    if (i < count) switch (choice) {{ {cases} }}
                }}"#
            ));
        Switch(program.build(&Device::gpu(0).unwrap()).unwrap())
    }

    /// The destination afterwards, with both sides `shift` bytes off their alignment.
    fn run(&self, choice: usize, scalars: [Scalar; 2], sides: [&[u8]; 2], shift: usize) -> Vec<u8> {
        let [mut dst, src] = sides.map(|bytes| on_device(&[&vec![0; shift], bytes].concat()));
        let count = sides[0].len() / scalars[0].size();
        let task = [choice, scalar_code(scalars[0]).into(), count, shift];
        let arguments = [
            (&mut dst).into(),
            (&src).into(),
            Argument::value(task.map(|value| value as u32)),
            Argument::value(scalars.map(|scalar| scalar.size() as u32)),
        ];
        let stream = Stream::new(&Device::gpu(0).unwrap()).unwrap();
        let (kernel, grid) = (
            self.0.kernel("apply").unwrap(),
            Grid::linear(count.div_ceil(256) as u32, 256),
        );
        // SAFETY: the arguments are the kernel's, and each buffer has `count` scalars after `shift`.
        let event = unsafe { kernel.launch(&stream, grid, &arguments) };
        event.unwrap().wait().unwrap();
        drop(arguments);
        dst.to_vec().unwrap().split_off(shift)
    }
}

#[test]
#[ignore = "needs a GPU"]
fn every_conversion_gives_the_hosts_bits() {
    let switch = Switch::new(conversions().into_iter().map(|(to, from)| {
        let [to, from] = [to, from].map(scalar_code);
        format!("store_scalar(dst, convert<{to}, {from}>(load_scalar<BitsOf<{from}>>(src)))")
    }));
    for (choice, (to, from)) in conversions().into_iter().enumerate() {
        let values = sources(from);
        let (mut expected, src) = (vec![0; values.len() * to.size()], to_bytes(from, &values));
        let got = switch.run(choice, [to, from], [&expected, &src], 0);
        let (host, none) = (
            Arithmetic::new(Conversion::new(to, from)),
            Coefficients::uniform([&0; 2]),
        );
        // SAFETY: each vector has a scalar for each value.
        unsafe { host.apply(expected.as_mut_ptr(), src.as_ptr(), values.len(), none) };
        assert_same(
            &got,
            &expected,
            to,
            &[&values],
            &format!("{to:?} from {from:?}"),
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn every_reduction_gives_the_hosts_bits() {
    let switch = Switch::new(
        (0..REDUCTIONS.len()).map(|rule| format!("accumulate_at<{rule}, 0x3ffff>(code, dst, src)")),
    );
    for (reduction, scalar) in accumulations() {
        let [dst, src] = operands(scalar);
        let [old, new] = [&dst, &src].map(|values| to_bytes(scalar, values));
        let mut expected = old.clone();
        // SAFETY: each vector has a scalar for each operand.
        unsafe { accumulator(reduction, scalar)(expected.as_mut_ptr(), new.as_ptr(), dst.len()) };
        for shift in [0, 1] {
            let got = switch.run(reduction as usize, [scalar; 2], [&old, &new], shift);
            assert_same(
                &got,
                &expected,
                scalar,
                &[&dst, &src],
                &format!("{reduction:?} {scalar:?}"),
            );
        }
    }
}

fn check(gpu: &Gpu, case: &Case) {
    let buffers = case.buffers().map(|bytes| on_device(&bytes));
    let (lists, report) = (
        case.lists.each_ref().map(|list| on_device(list)),
        on_device(&[0_i64]),
    );
    let binding = case.binding(
        buffers.each_ref().map(|buffer| buffer.as_ptr().addr()),
        lists.each_ref().map(|list| list.as_ptr().addr()),
        report.as_ptr().addr(),
    );
    let step = Step {
        nest: case.request.nest.clone(),
        engine: Engine::Kernel {
            gpu: 0,
            launch: case.launch(),
        },
        tabled: [false; 2],
        pinned_side: None,
        link_bytes: 0,
        scales: false,
    };
    // SAFETY: the context is entered, and the buffers that the step was planned for outlive the wait.
    let enqueue = |_: &_, stream| unsafe { gpu.enqueue(&step, &binding, stream) };
    gpu.context.run_and_wait(enqueue).unwrap();
    case.check(&buffers[0].to_vec().unwrap(), report.to_vec().unwrap()[0]);
}

#[test]
#[ignore = "needs a GPU"]
fn random_nests_are_right() {
    use Scalar::*;
    let convert = Conversion::new;
    let accumulate = |reduction, scalar| Conversion {
        reduction: Some(reduction),
        ..convert(scalar, scalar)
    };
    let operations = [
        convert(BF16, F32),
        convert(F16, U8),
        convert(F64, I8),
        convert(F16, I64),
        convert(F32, I16),
        convert(F32, F64),
        convert(F64, F32),
        convert(I16, U16),
        accumulate(Reduction::Sum, U8),
        accumulate(Reduction::Max, F16),
        accumulate(Reduction::Sum, F32),
        accumulate(Reduction::Product, C128),
    ];
    let gpu = Gpu::open(0).unwrap();
    let check_seed = |seed| {
        let case = Case::random(operations[seed % operations.len()], &mut Dice(seed as u64));
        check(&gpu, &case);
        let launch = case.launch();
        (reading(&launch), launch.shape.y_rank)
    };
    let seeds = (0..operations.len() * 150).into_par_iter();
    let seen: HashSet<_> = seeds.map(check_seed).collect();
    // Words of 1 to 4 channels, 2 to 4 planes, squares, contiguous scalars, and the other two with and
    // without y.
    assert_eq!(seen.len(), 13, "{seen:?}");
}

/// The batched class among the samples runs with the other batches.
#[test]
#[ignore = "needs a GPU"]
fn every_sampled_class_is_exact() {
    let gpu = Gpu::open(0).unwrap();
    for class in all_classes().into_iter().filter(|class| !class.batched) {
        let Kind::Elements(elements) = class.kind else {
            continue;
        };
        let cases = (0..100_000).map(|seed| {
            let mut case = Case::random(elements.conversion, &mut Dice(seed));
            case.machine.narrow_limit = if class.wide { 0 } else { 1 << 30 };
            case
        });
        let class_of = |case: &Case| Some(case.launch().class);
        run_every_class([class], cases, class_of, |case| check(&gpu, case));
    }
}
