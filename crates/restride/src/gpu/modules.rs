//! The library's kernels, compiled and loaded on first use.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use restride_cuda as cuda;

use super::Context;
use super::source::{ENTRY, SHIPPED, source};
use crate::Result;
pub(super) use crate::compile::compiler_for;
use crate::compile::{Image, Module, compile};
use crate::plan::kernel::class::Class;

pub(super) struct Modules {
    context: Arc<Context>,
    loaded: RwLock<HashMap<Class, (cuda::Function, Module)>>,
    /// A class's own lock is held while it loads, so it loads once and delays no other.
    turns: Mutex<HashMap<Class, Arc<Mutex<()>>>>,
}

impl Modules {
    pub fn new(context: Arc<Context>) -> Modules {
        Modules {
            context,
            loaded: RwLock::default(),
            turns: Mutex::default(),
        }
    }

    /// The kernel of `class`, which lives as long as `self`.
    pub fn function(&self, class: Class) -> Result<cuda::Function> {
        self.find(class).map_or_else(|| self.load(class), Ok)
    }

    fn find(&self, class: Class) -> Option<cuda::Function> {
        self.loaded
            .read()
            .get(&class)
            .map(|&(function, _)| function)
    }

    #[cold]
    fn load(&self, class: Class) -> Result<cuda::Function> {
        let turn = self.turns.lock().entry(class).or_default().clone();
        let _turn = turn.lock();
        if let Some(function) = self.find(class) {
            return Ok(function);
        }
        let _span = tracing::debug_span!("load_kernel", %class).entered();
        let module = Module::load(self.context.clone(), &self.image(class)?)?;
        let function = module.function(ENTRY)?;
        self.loaded.write().insert(class, (function, module));
        Ok(function)
    }

    fn image(&self, class: Class) -> Result<Image> {
        let gpu = &self.context.info;
        if let Some((_, ptx)) = SHIPPED.iter().find(|shipped| shipped.0 == class)
            && let Err(reason) = compiler_for(gpu)
            && let Some(shipped) = Image::from_ptx(ptx)
        {
            tracing::warn!(%reason, "copies use the general kernel, which is slow");
            return Ok(shipped);
        }
        compile(&source(class), class.family(), &[], gpu)
    }
}
