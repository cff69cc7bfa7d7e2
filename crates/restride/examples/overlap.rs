//! Streams batches through an upload, a kernel and a download, with all three under way at once.
//!
//! Each stage has a stream, and the batches take turns in a small ring of device buffers. No events
//! appear below: a [`Buffer`] knows the work that uses it, so a kernel waits for its upload, and an
//! upload waits until the kernel has read the batch that was there before.
//!
//! The whole should take at most 1.25 times its slowest stage. PCIe carries somewhat less each way
//! when both directions are busy, so with a trivial kernel the ratio would measure the link rather
//! than the overlap. The kernel is therefore given a little more work than a transfer takes, and
//! the time of the two transfers together is printed as well.
//!
//! `cargo run --release --example overlap [ELEMENTS_PER_BATCH]`

use std::time::Instant;

use restride::{Argument, Buffer, Device, Grid, Kernel, Memory, Program, Result, Stream};

const BATCHES: usize = 64;
const RING_SLOTS: usize = 4;
const BLOCK: u32 = 256;
/// The kernel's time, as a multiple of the slower transfer's.
const KERNEL_LOAD: f64 = 1.2;

const MULTIPLIER: u32 = 1_664_525;
const SOURCE: &str = r#"
// Advances each element by some steps of a random number generator.
extern "C" __global__ void advance(unsigned* out, const unsigned* in, unsigned len,
                                   unsigned multiplier, unsigned steps) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= len) return;
    unsigned x = in[i];
    for (unsigned step = 0; step < steps; step++) x = x * multiplier + 1;
    out[i] = x;
}"#;

type Stage = fn(&mut Pipeline, usize) -> Result<()>;

struct Pipeline {
    uploads: Stream,
    kernels: Stream,
    downloads: Stream,
    advance: Kernel,
    steps: u32,
    /// Pinned, one for each batch.
    inputs: Vec<Buffer<u32>>,
    outputs: Vec<Buffer<u32>>,
    /// On the device, one for each slot.
    ring_in: Vec<Buffer<u32>>,
    ring_out: Vec<Buffer<u32>>,
}

impl Pipeline {
    fn new(device: &Device, len: usize) -> Result<Pipeline> {
        let buffers = |memory, count| -> Result<Vec<_>> {
            (0..count).map(|_| Buffer::zeroed(memory, len)).collect()
        };
        let program = Program::builder("overlap").source(SOURCE).build(device)?;
        let mut inputs = buffers(Memory::Pinned, BATCHES)?;
        for (batch, input) in inputs.iter_mut().enumerate() {
            for (at, value) in input.as_mut_slice()?.iter_mut().enumerate() {
                *value = (batch * len + at) as u32;
            }
        }
        Ok(Pipeline {
            uploads: Stream::new(device)?,
            kernels: Stream::new(device)?,
            downloads: Stream::new(device)?,
            advance: program.kernel("advance")?,
            steps: 256,
            inputs,
            outputs: buffers(Memory::Pinned, BATCHES)?,
            ring_in: buffers(device.memory(), RING_SLOTS)?,
            ring_out: buffers(device.memory(), RING_SLOTS)?,
        })
    }

    fn upload(&mut self, batch: usize) -> Result<()> {
        let slot = &mut self.ring_in[batch % RING_SLOTS];
        self.uploads.copy(slot, &self.inputs[batch]).map(drop)
    }

    fn compute(&mut self, batch: usize) -> Result<()> {
        let slot = batch % RING_SLOTS;
        let len = self.ring_in[slot].len() as u32;
        let arguments = [
            Argument::from(&mut self.ring_out[slot]),
            Argument::from(&self.ring_in[slot]),
            Argument::value(len),
            Argument::value(MULTIPLIER),
            Argument::value(self.steps),
        ];
        let grid = Grid::linear(len.div_ceil(BLOCK), BLOCK);
        // SAFETY: the arguments match, and the kernel stays within `len` and writes only `out`.
        unsafe { self.advance.launch(&self.kernels, grid, &arguments) }.map(drop)
    }

    fn download(&mut self, batch: usize) -> Result<()> {
        let slot = &self.ring_out[batch % RING_SLOTS];
        self.downloads
            .copy(&mut self.outputs[batch], slot)
            .map(drop)
    }

    /// Milliseconds to put every batch through `stages`: the median of five runs.
    fn time(&mut self, stages: &[Stage]) -> Result<f64> {
        let mut times = [0.0; 5];
        for time in &mut times {
            let start = Instant::now();
            for batch in 0..BATCHES {
                stages.iter().try_for_each(|stage| stage(self, batch))?;
            }
            for stream in [&self.uploads, &self.kernels, &self.downloads] {
                stream.synchronize()?;
            }
            *time = start.elapsed().as_secs_f64() * 1e3;
        }
        times.sort_by(f64::total_cmp);
        Ok(times[times.len() / 2])
    }

    /// Scales the kernel's work until it takes about `milliseconds`, on whatever GPU this is.
    fn calibrate(&mut self, milliseconds: f64) -> Result<()> {
        for _ in 0..4 {
            let scale = milliseconds / self.time(&[Pipeline::compute])?;
            self.steps = (f64::from(self.steps) * scale).ceil() as u32;
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        // Any number of steps amounts to one multiplication and one addition.
        let step = |x: u32, _| x.wrapping_mul(MULTIPLIER).wrapping_add(1);
        let (factor, offset) = (
            MULTIPLIER.wrapping_pow(self.steps),
            (0..self.steps).fold(0, step),
        );
        for (batch, (input, output)) in self.inputs.iter().zip(&self.outputs).enumerate() {
            let expected = input
                .as_slice()?
                .iter()
                .map(|x| x.wrapping_mul(factor).wrapping_add(offset));
            assert!(
                expected.eq(output.as_slice()?.iter().copied()),
                "batch {batch} is wrong"
            );
        }
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let len: u32 = std::env::args()
        .nth(1)
        .map_or(Ok(2 << 20), |text| text.parse())?;
    let device = Device::best()?;
    let Some(gpu) = device.info() else {
        println!("There is no GPU, so there is nothing to overlap.");
        return Ok(());
    };
    let mut pipeline = Pipeline::new(&device, len as usize)?;

    let upload = pipeline.time(&[Pipeline::upload])?;
    let download = pipeline.time(&[Pipeline::download])?;
    let both_ways = pipeline.time(&[Pipeline::upload, Pipeline::download])?;
    pipeline.calibrate(KERNEL_LOAD * upload.max(download))?;
    let kernel = pipeline.time(&[Pipeline::compute])?;
    // Until now the outputs have received only zeros, so the check sees this run's work.
    let whole = pipeline.time(&[Pipeline::upload, Pipeline::compute, Pipeline::download])?;
    pipeline.check()?;

    println!(
        "{BATCHES} batches of {:.1} MB on {}",
        f64::from(len) * 4e-6,
        gpu.name
    );
    println!("upload alone    {upload:7.2} ms");
    println!("download alone  {download:7.2} ms");
    println!("both transfers  {both_ways:7.2} ms");
    println!("kernel alone    {kernel:7.2} ms (sized to take about {KERNEL_LOAD} transfers)");
    println!("all overlapped  {whole:7.2} ms, and the result is right");
    let ratio = whole / upload.max(kernel).max(download);
    println!("That is {ratio:.2} times the slowest stage; the target is at most 1.25.");
    Ok(())
}
