//! Choosing what to compile for, given a GPU, a driver and an NVRTC of differing ages.

use super::Compiler;
use crate::driver::major_and_minor;
use crate::{Error, Result};

/// System-on-chip architectures. Their machine code is not interchangeable with that of their
/// numerical neighbours.
const SYSTEMS_ON_CHIP: &[u32] = &[53, 62, 72, 87, 88, 101, 110];

/// What to ask of NVRTC. The number is an architecture: 90 means compute capability 9.0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// Machine code, which the driver loads as it is.
    Cubin(u32),
    /// PTX, which the driver compiles further as it loads it.
    Ptx(u32),
}

impl Target {
    /// The NVRTC option that selects this target.
    pub fn option(self) -> String {
        match self {
            Self::Cubin(architecture) => format!("--gpu-architecture=sm_{architecture}"),
            Self::Ptx(architecture) => format!("--gpu-architecture=compute_{architecture}"),
        }
    }
}

impl Compiler {
    /// The best target for a GPU (such as 90) under a driver (such as 13000).
    ///
    /// Machine code is preferred. It loads faster, and a driver accepts it from any NVRTC of its
    /// own major version, but refuses PTX from even a later minor one.
    ///
    /// # Errors
    /// [`Error::NoTarget`] if nothing that this NVRTC produces would run.
    pub fn target(&self, gpu_architecture: u32, driver_version: u32) -> Result<Target> {
        choose(
            self.version,
            &self.architectures,
            gpu_architecture,
            major_and_minor(driver_version),
        )
    }
}

fn choose(compiler: (u32, u32), known: &[u32], gpu: u32, driver: (u32, u32)) -> Result<Target> {
    let refuse = |reason| {
        Err(Error::NoTarget {
            compiler,
            driver,
            architecture: gpu,
            reason,
        })
    };
    if compiler.0 > driver.0 {
        return refuse("the driver is too old for it; update the driver or use an earlier NVRTC");
    }
    let not_newer = || {
        known
            .iter()
            .copied()
            .filter(|&architecture| architecture <= gpu)
    };
    if let Some(architecture) = not_newer().filter(|&code| cubin_runs_on(code, gpu)).max() {
        return Ok(Target::Cubin(architecture));
    }
    match not_newer().max() {
        None => refuse("it no longer supports this GPU; use an earlier NVRTC"),
        Some(architecture) if compiler <= driver => Ok(Target::Ptx(architecture)),
        Some(_) => refuse("it does not know this GPU, and its PTX is too new for the driver"),
    }
}

fn cubin_runs_on(code: u32, gpu: u32) -> bool {
    let are_discrete = !SYSTEMS_ON_CHIP.contains(&code) && !SYSTEMS_ON_CHIP.contains(&gpu);
    code == gpu || (are_discrete && code / 10 == gpu / 10 && code < gpu)
}

#[cfg(test)]
mod tests {
    use super::Target::{Cubin, Ptx};
    use super::*;

    const CUDA_12_1: &[u32] = &[50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90];
    const CUDA_12_8: &[u32] = &[50, 70, 75, 80, 86, 87, 89, 90, 100, 101, 120];
    const CUDA_13: &[u32] = &[75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121];

    #[test]
    fn a_known_gpu_gets_a_cubin_even_from_a_later_minor_version() {
        assert_eq!(choose((13, 5), CUDA_13, 90, (13, 0)), Ok(Cubin(90)));
        assert_eq!(choose((12, 1), CUDA_12_1, 87, (13, 0)), Ok(Cubin(87)));
    }

    #[test]
    fn an_unknown_gpu_gets_the_cubin_of_an_earlier_discrete_sibling() {
        assert_eq!(choose((12, 8), CUDA_12_8, 103, (13, 0)), Ok(Cubin(100)));
        assert_eq!(choose((12, 8), CUDA_12_8, 121, (13, 0)), Ok(Cubin(120)));
    }

    #[test]
    fn a_gpu_with_no_known_sibling_gets_ptx_that_is_not_newer_than_itself() {
        assert_eq!(choose((12, 1), CUDA_12_1, 100, (12, 8)), Ok(Ptx(90)));
        assert_eq!(choose((12, 8), CUDA_12_8, 110, (13, 0)), Ok(Ptx(101)));
        assert_eq!(choose((12, 8), CUDA_12_8, 88, (13, 0)), Ok(Ptx(87)));
    }

    #[test]
    fn a_hopeless_pairing_names_all_three_parties() {
        for (compiler, gpu, driver, start, cause) in [
            (
                (13, 0),
                90,
                (12, 8),
                "NVRTC 13.0 cannot compile for an sm_90 GPU under a CUDA 12.8",
                "too old",
            ),
            (
                (13, 0),
                70,
                (13, 0),
                "NVRTC 13.0 cannot compile for an sm_70 GPU under a CUDA 13.0",
                "no longer",
            ),
            (
                (13, 5),
                130,
                (13, 2),
                "NVRTC 13.5 cannot compile for an sm_130 GPU under a CUDA 13.2",
                "too new",
            ),
        ] {
            let message = choose(compiler, CUDA_13, gpu, driver)
                .unwrap_err()
                .to_string();
            assert!(
                message.starts_with(start) && message.contains(cause),
                "{message}"
            );
        }
    }

    #[test]
    fn options_name_real_and_virtual_architectures() {
        assert_eq!(Cubin(90).option(), "--gpu-architecture=sm_90");
        assert_eq!(Ptx(75).option(), "--gpu-architecture=compute_75");
    }
}
