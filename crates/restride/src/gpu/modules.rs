//! The library's kernels, compiled and loaded on first use.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;
use restride_cuda::{self as cuda, Compiler, Target};

use super::Context;
use super::source::{ENTRY, source};
use crate::plan::kernel::class::Class;
use crate::{DeviceInfo, Result};

pub(super) fn compiler_for(info: &DeviceInfo) -> Result<(&'static Compiler, Target)> {
    let (major, minor) = info.compute_capability;
    let compiler = cuda::compiler()?;
    Ok((
        compiler,
        compiler.target(10 * major + minor, cuda::driver()?.version())?,
    ))
}

struct Module {
    raw: cuda::Module,
    context: Arc<Context>,
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the module is ours, and its GPU is closing with no copy left under way.
        self.context
            .release(|driver| unsafe { driver.unload_module(self.raw) });
    }
}

pub(super) struct Modules {
    context: Arc<Context>,
    loaded: RwLock<HashMap<Class, (cuda::Function, Module)>>,
}

impl Modules {
    pub fn new(context: Arc<Context>) -> Modules {
        Modules {
            context,
            loaded: RwLock::default(),
        }
    }

    /// The kernel of `class`, which lives as long as `self`.
    pub fn function(&self, class: Class) -> Result<cuda::Function> {
        if let Some(&(function, _)) = self.loaded.read().get(&class) {
            return Ok(function);
        }
        let _span = tracing::debug_span!("load_kernel", %class).entered();
        let (compiler, target) = compiler_for(&self.context.info)?;
        let compiled = compiler.compile(&source(class), class.family(), &[target.option()])?;
        let _current = self.context.enter()?;
        // SAFETY: the image is what NVRTC made.
        let raw = unsafe {
            self.context
                .driver
                .load_module(compiled.cubin.as_ref().unwrap_or(&compiled.ptx))
        }?;
        let module = Module {
            raw,
            context: self.context.clone(),
        };
        // SAFETY: the module is live.
        let function = unsafe { self.context.driver.function(raw, ENTRY) }?;
        Ok(self
            .loaded
            .write()
            .entry(class)
            .or_insert((function, module))
            .0)
    }
}
