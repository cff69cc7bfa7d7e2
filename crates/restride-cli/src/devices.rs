//! `restride devices`, whose description of the machine also heads the benchmark's report.

use std::fmt;
use std::io::Write;

use anyhow::Result;
use serde::Serialize;
use sysinfo::{CpuRefreshKind, RefreshKind, System};

pub fn run(out: &mut impl Write) -> Result<()> {
    let machine = Machine::detect();
    writeln!(out, "{machine}")?;
    // This lists every place searched, which is too long for the head of a benchmark.
    if let Some(reason) = &machine.no_nvrtc {
        writeln!(out, "\n{reason}")?;
    }
    Ok(())
}

#[derive(Serialize)]
pub struct Machine {
    cpu: String,
    threads: usize,
    simd: &'static str,
    gpus: Vec<Gpu>,
    /// Why `gpus` is empty, if it is.
    pub no_gpu: Option<String>,
    nvrtc: Option<String>,
    no_nvrtc: Option<String>,
}

#[derive(Serialize)]
struct Gpu {
    index: u32,
    name: String,
    compute_capability: String,
    multiprocessors: u32,
    memory_bytes: usize,
}

impl Machine {
    pub fn can_compile_kernels(&self) -> bool {
        self.no_gpu.is_none() && self.no_nvrtc.is_none()
    }

    pub fn detect() -> Machine {
        let host = restride::host_info();
        let system =
            System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
        let (devices, no_gpu) = match restride::devices() {
            Ok(devices) if devices.is_empty() => (devices, Some("the driver lists none".into())),
            Ok(devices) => (devices, None),
            Err(error) => (Vec::new(), Some(error.to_string())),
        };
        let gpus = devices.into_iter().map(|device| Gpu {
            index: device.index,
            name: device.name,
            compute_capability: dotted(device.compute_capability),
            multiprocessors: device.multiprocessors,
            memory_bytes: device.memory_bytes,
        });
        let nvrtc = restride::compiler_version();
        Machine {
            cpu: system
                .cpus()
                .first()
                .map_or("unknown CPU", |cpu| cpu.brand())
                .into(),
            threads: host.threads,
            simd: host.simd,
            gpus: gpus.collect(),
            no_gpu,
            no_nvrtc: nvrtc.as_ref().err().map(ToString::to_string),
            nvrtc: nvrtc.ok().map(dotted),
        }
    }
}

fn dotted((major, minor): (u32, u32)) -> String {
    format!("{major}.{minor}")
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "host:  {}, {} threads, {}",
            self.cpu, self.threads, self.simd
        )?;
        for gpu in &self.gpus {
            writeln!(
                f,
                "gpu {}: {}, compute capability {}, {} multiprocessors, {:.1} GiB",
                gpu.index,
                gpu.name,
                gpu.compute_capability,
                gpu.multiprocessors,
                gpu.memory_bytes as f64 / f64::from(1 << 30),
            )?;
        }
        if let Some(reason) = &self.no_gpu {
            writeln!(f, "gpu:   none ({reason})")?;
        }
        write!(f, "nvrtc: {}", self.nvrtc.as_deref().unwrap_or("none"))
    }
}
