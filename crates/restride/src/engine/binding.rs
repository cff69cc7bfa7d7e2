//! The addresses that one run gives a route.

use std::ptr;

use bytemuck::{Pod, Zeroable};
use restride_layout::{Chunk, LIST_SLOTS, Side};

use crate::base::float_mode::DefaultFloatMode;
use crate::base::team::Part;
use crate::engine::cpu::List;
use crate::engine::packed::Map;
use crate::engine::{Engine, Step};

/// An index list where its reader finds it. Mirrors `List` in `engine/gpu/arguments.cuh`.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct BoundList {
    pub entries: usize,
    pub bound: usize,
    /// Where a kernel reports a bad entry; 0 for a list that the host has checked.
    pub report: usize,
    pub wide: u32,
    /// The discriminant of a [`Negative`](crate::Negative). Only kernels look at it: the CPU gets lists
    /// with no negative entries.
    pub negative: u32,
}

/// A scale or a bias where its reader finds it. Mirrors `Coefficient` in `engine/gpu/operations.cuh`.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct BoundCoefficient {
    /// The address of an array, if the plan has one.
    pub values: usize,
    /// Otherwise, the bits of the number in the working type.
    pub number: u64,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Binding {
    /// Indexed by side.
    pub addresses: [usize; 2],
    pub lists: [BoundList; LIST_SLOTS],
    pub coefficients: [BoundCoefficient; 2],
    /// For a side with a table, the address only says how far along its stream a chunk is: that
    /// far past the map's base.
    pub maps: [Map; 2],
    /// The table of a step that launches batched kernels.
    pub launches: usize,
}

impl Binding {
    /// The bindings of a snapshot's two halves.
    pub fn through(&self, temporary: usize) -> [Binding; 2] {
        let [dst, src] = self.addresses;
        [[temporary, src], [dst, temporary]].map(|addresses| Binding { addresses, ..*self })
    }

    /// The same, with the lists and the coefficients starting where `chunk` does.
    pub fn skipping_to(mut self, chunk: &Chunk) -> Binding {
        for (list, start) in self.lists.iter_mut().zip(chunk.list_starts) {
            list.entries += start * (4 << list.wide);
        }
        for (coefficient, shift) in self.coefficients.iter_mut().zip(chunk.coefficient_shifts) {
            coefficient.values = coefficient.values.wrapping_add_signed(shift);
        }
        self
    }

    /// Where a pass starts on each side: a position in the stream, or the address of dense bytes.
    pub fn starts(&self, step: &Step) -> [usize; 2] {
        Side::BOTH.map(|side| {
            let at = side as usize;
            let base = if step.tabled[at] {
                self.maps[at].base
            } else {
                0
            };
            self.addresses[at]
                .wrapping_sub(base)
                .wrapping_add_signed(step.nest.offset(side))
        })
    }

    /// # Safety
    /// `step` is the CPU's, this binding holds what it was planned for, and nothing else writes
    /// those bytes or reads the destination's.
    pub unsafe fn run_on_cpu(&self, step: &Step) {
        // SAFETY: as the caller promises.
        unsafe { self.run_part_on_cpu(step, None) }
    }

    /// Runs `part` of the step on this thread, or else all of it on the step's own threads.
    ///
    /// # Safety
    /// As for [`Binding::run_on_cpu`], for the bytes of the part.
    #[inline]
    pub unsafe fn run_part_on_cpu(&self, step: &Step, part: Option<Part>) {
        let _mode = DefaultFloatMode::enter();
        let [dst, src] = self.addresses.map(ptr::with_exposed_provenance_mut::<u8>);
        let lists = self.lists.map(|list| List {
            entries: ptr::with_exposed_provenance(list.entries),
            wide: list.wide != 0,
        });
        // SAFETY: views were validated, and lists that the CPU reads were checked on the host.
        unsafe {
            match &step.engine {
                Engine::Cpu(program) => program.run_part(dst, src, &lists, part),
                Engine::CpuOperation(operation) => {
                    operation.run_part(self.addresses, &lists, &self.coefficients, part)
                }
                Engine::CpuPass(pass) => {
                    let numbers = self.coefficients.map(|coefficient| coefficient.number);
                    pass.run_part(self.starts(step), &self.maps, numbers, part)
                }
                Engine::Driver { .. }
                | Engine::Peer { .. }
                | Engine::Kernel { .. }
                | Engine::Kernels { .. }
                | Engine::GpuPass { .. } => {}
            }
        }
    }
}
