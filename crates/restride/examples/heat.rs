//! Heat spreads through a cube on the GPU, and the host draws its middle plane every 100 steps.
//! The counters show that nothing else comes back.
//!
//! `cargo run --release --example heat [FOLDER [SIDE [STEPS]]]`

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs, mem};

use restride::{Argument, Device, Grid, Mirrored, Program, Stream, Strided, View};

const STEPS_PER_PICTURE: usize = 100;
const THREADS: u32 = 256;

/// The faces of the cube stay cold.
const KERNEL: &str = r#"
extern "C" __global__ void diffuse(float* next, const float* now, int side) {
    int at = blockIdx.x * blockDim.x + threadIdx.x, plane = side * side;
    if (at >= plane * side) return;
    int x = at % side, y = at / side % side, z = at / plane, last = side - 1;
    if (x == 0 || y == 0 || z == 0 || x == last || y == last || z == last) {
        next[at] = 0;
        return;
    }
    float around = now[at - 1] + now[at + 1] + now[at - side] + now[at + side]
        + now[at - plane] + now[at + plane];
    next[at] = now[at] + 0.125f * (around - 6 * now[at]);
}
"#;

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = env::args().skip(1);
    let folder = (arguments.next()).map_or(env::temp_dir().join("restride-heat"), PathBuf::from);
    let side: usize = arguments.next().map_or(Ok(256), |text| text.parse())?;
    let steps: usize = arguments.next().map_or(Ok(1000), |text| text.parse())?;
    if !(8..=1024).contains(&side) {
        return Err("SIDE must be from 8 to 1024".into());
    }
    let device = Device::best()?;
    if device.index().is_none() {
        println!("This example runs a CUDA kernel, and there is no GPU here.");
        return Ok(());
    }
    let program = Program::builder("heat").source(KERNEL).build(&device)?;
    let (diffuse, stream) = (program.kernel("diffuse")?, Stream::new(&device)?);
    let grid = Grid::linear((side.pow(3) as u32).div_ceil(THREADS), THREADS);
    fs::create_dir_all(&folder)?;

    let mut now = Mirrored::<f32>::zeroed(&device, &[side; 3])?;
    let mut next = Mirrored::<f32>::zeroed(&device, &[side; 3])?;
    let core = 3 * side / 8..5 * side / 8;
    let (hot, core_shape) = (vec![1.0_f32; core.len().pow(3)], [core.len(); 3]);
    restride::copy(
        &mut now.overwrite_on_host([core.clone(), core.clone(), core])?,
        View::new(&hot, Strided::of::<f32>(&core_shape)?)?,
    )?;

    for step in 1..=steps {
        let mut output = next.overwrite_on_device(&stream, ..)?;
        let input = now.read_on_device(&stream, ..)?;
        let arguments = [
            (&mut output).into(),
            (&input).into(),
            Argument::value(side as i32),
        ];
        // SAFETY: the arguments match. The kernel stays within the cubes and writes only `output`.
        unsafe { diffuse.launch(&stream, grid, &arguments) }?;
        mem::swap(&mut now, &mut next);
        if step % STEPS_PER_PICTURE == 0 {
            let plane = now.read_on_host([side / 2..side / 2 + 1, 0..side, 0..side])?;
            draw(
                plane.as_slice()?,
                side,
                &folder.join(format!("step-{step:05}.ppm")),
            )?;
        }
    }
    stream.synchronize()?;

    let (pictures, plane_bytes) = (steps / STEPS_PER_PICTURE, side * side * size_of::<f32>());
    let (a, b) = (now.traffic(), next.traffic());
    let up = (a.uploads + b.uploads, a.uploaded_bytes + b.uploaded_bytes);
    let down = (
        a.downloads + b.downloads,
        a.downloaded_bytes + b.downloaded_bytes,
    );
    println!(
        "{steps} steps on {device}; each cube has {} bytes",
        side * plane_bytes
    );
    println!(
        "uploads:   {}, of {} bytes in all (the hot core)",
        up.0, up.1
    );
    println!(
        "downloads: {}, of {} bytes in all (a plane has {plane_bytes})",
        down.0, down.1
    );
    println!("{pictures} pictures are in {}", folder.display());
    assert_eq!(down, (pictures as u64, (pictures * plane_bytes) as u64));
    assert!(up.1 <= size_of_val(&hot[..]) as u64);
    Ok(())
}

/// Writes a binary PPM in which heat goes from black through red and yellow to white.
fn draw(plane: &[f32], side: usize, path: &Path) -> std::io::Result<()> {
    let mut picture = format!("P6\n{side} {side}\n255\n").into_bytes();
    // The casts saturate, so each channel takes a third of the range.
    let colour = |heat: &f32| [0.0, 1.0, 2.0].map(|start| ((3.0 * heat - start) * 255.0) as u8);
    picture.extend(plane.iter().flat_map(colour));
    fs::write(path, picture)
}
