//! Runs any route slowly, with host memory standing in for every kind. It checks on the way that
//! each engine only touches memory that it can reach, and stays inside it.

use std::ops::Range;
use std::ptr;

use super::kernel_model;
use crate::cpu::Part;
use crate::memory::Extent;
use crate::packed::Member;
use crate::plan::{Drive, Engine, Readers, Route, Step};
use crate::run::{Berth, Binding, BoundList, Jobs};
use crate::{Buffer, IndexList, Memory, Plan, Result, Side, Transfer};

pub fn posing_as(memory: Memory, buffer: &Buffer<u8>) -> Extent {
    Extent {
        memory: Some(memory),
        ..buffer.extent()
    }
}

#[derive(Clone, Default)]
pub struct World {
    buffers: Vec<(Range<usize>, Memory)>,
}

impl World {
    /// `bytes`, aligned as the library's allocations are, posing as `memory`. The caller keeps the
    /// buffer for as long as the world.
    pub fn add(&mut self, memory: Memory, bytes: &[u8]) -> Buffer<u8> {
        let mut buffer = Buffer::zeroed(Memory::Pageable, bytes.len()).unwrap();
        buffer.as_mut_slice().unwrap().copy_from_slice(bytes);
        let start = buffer.as_ptr().addr();
        self.buffers.push((start..start + bytes.len(), memory));
        buffer
    }

    fn memory_of(&self, address: usize, len: usize) -> Memory {
        let holds = |range: &Range<usize>| range.start <= address && address + len <= range.end;
        self.buffers
            .iter()
            .find(|(range, _)| holds(range))
            .expect("an access is in bounds")
            .1
    }

    pub fn check_access(&self, gpu: Option<u32>, address: usize, len: usize) {
        let memory = self.memory_of(address, len);
        assert!(
            memory == Memory::Pinned || memory.gpu() == gpu,
            "{gpu:?} cannot reach {memory}"
        );
    }

    pub fn move_bytes(&self, gpu: Option<u32>, dst: usize, src: usize, len: usize) {
        self.check_access(gpu, dst, len);
        self.check_access(gpu, src, len);
        assert!(dst.abs_diff(src) >= len);
        // SAFETY: both ranges lie in live buffers, and are apart.
        unsafe {
            ptr::copy_nonoverlapping::<u8>(
                ptr::with_exposed_provenance(src),
                ptr::with_exposed_provenance_mut(dst),
                len,
            )
        };
    }

    pub fn run(&self, route: &Route, binding: &Binding) {
        let mut world = self.clone();
        match route {
            Route::Empty => {}
            Route::Direct(step) => self.step(step, binding, None),
            Route::Staged(staged) => {
                let mut place = |memory, count: usize| {
                    world.add(memory, &vec![0xee; count.min(1) * staged.chunk_bytes])
                };
                let (slot, scratch) = (
                    place(Memory::Pinned, staged.slots),
                    place(Memory::Device(staged.gpu), staged.scratches),
                );
                let berth = Berth {
                    slot: slot.as_ptr().addr(),
                    scratch: scratch.as_ptr().addr(),
                };
                // Cases are too small to be planned in several parts.
                let parts = (staged.parts > 0).then_some(staged.parts + 2);
                // Backwards, since chunks may run in any order.
                for chunk in (0..staged.chunks.count())
                    .rev()
                    .map(|number| staged.chunks.get(number))
                {
                    for (leg, first) in staged.legs(chunk.shape).into_iter().zip(staged.legs(0)) {
                        for hop in leg {
                            assert_eq!(hop.step.gpu(), first[0].step.gpu(), "a leg has one actor");
                            world.step(&hop.step, &binding.for_hop(hop, &chunk, berth), parts);
                        }
                    }
                }
            }
            Route::Snapshot {
                memory,
                bytes,
                halves,
            } => {
                let temporary = world.add(*memory, &vec![0xee; *bytes]);
                for (half, binding) in halves
                    .iter()
                    .zip(binding.through(temporary.as_ptr().addr()))
                {
                    world.step(half, &binding, None);
                }
            }
        }
    }

    /// Runs every job of a transfer. The CPU reads all lists and tables where they are.
    pub fn run_transfer(&self, plan: &Plan, transfer: &Transfer<'_>, drive: Drive) -> Result<()> {
        let mut world = self.clone();
        let temporary =
            |memory, bytes| Ok(posing_as(memory, &world.add(memory, &vec![0xee; bytes])));
        let jobs = Jobs::with_temporaries(plan, transfer, temporary)?;
        let mut outcome = Ok(());
        for (mut job, _) in jobs.iter(transfer) {
            if job.must_download_lists(drive) {
                job.download_lists(|list| {
                    let bound = BoundList {
                        entries: list.extent.address,
                        wide: list.wide.into(),
                        ..BoundList::default()
                    };
                    Ok(IndexList::new(
                        &(0..list.len())
                            .map(|at| entry(&bound, at))
                            .collect::<Vec<_>>(),
                    ))
                })?;
            }
            let mut report = [0_i64; 2];
            let readers = Readers {
                tables: [Some(None); 2],
                ..Readers::default()
            };
            let binding = job.bind_for(&readers, (&raw mut report).expose_provenance())?;
            world.run(job.task.route(drive), &binding);
            outcome = outcome.and(job.outcome_given(report));
        }
        outcome
    }

    /// The CPU runs its steps whole, or in this many `parts`.
    fn step(&self, step: &Step, binding: &Binding, parts: Option<usize>) {
        let parts = (0..parts.unwrap_or(1))
            .rev()
            .map(|number| parts.map(|parts| Part { number, parts }));
        let index = |slot: u8, at| entry(&binding.lists[usize::from(slot)], at) as isize;
        let at = |side: Side, offset| binding.addresses[side as usize].wrapping_add_signed(offset);
        let run = step.nest.run;
        match &step.engine {
            Engine::Kernel { gpu, launch } => kernel_model::run(self, *gpu, launch, binding),
            Engine::Kernels { gpu, launches } => {
                for (pair, launch) in &launches.copies {
                    let origin = |side: usize| match binding.maps[side].members {
                        0 => binding.addresses[side],
                        // SAFETY: a member is bound for each pair.
                        members => unsafe {
                            (*ptr::with_exposed_provenance::<Member>(members).add(*pair)).base
                        },
                    };
                    let addresses = [0, 1].map(origin);
                    kernel_model::run(
                        self,
                        *gpu,
                        launch,
                        &Binding {
                            addresses,
                            ..*binding
                        },
                    );
                }
            }
            Engine::Driver { gpu } => step.nest.walk(index, |to, from| {
                self.move_bytes(
                    Some(*gpu),
                    at(Side::Destination, to),
                    at(Side::Source, from),
                    run,
                );
            }),
            Engine::CpuPass(_) => {
                // SAFETY: the tables name bytes of live buffers, and the tests check all of those.
                parts.for_each(|part| unsafe { binding.run_part_on_cpu(step, part) });
            }
            Engine::GpuPass { gpu, twin, .. } => {
                let starts = binding.starts(step);
                (0..2)
                    .filter(|&side| !step.tabled[side])
                    .for_each(|side| self.check_access(Some(*gpu), starts[side], 1));
                // SAFETY: the same.
                unsafe { twin.run(starts, &binding.maps) }
            }
            Engine::Cpu(_) => {
                step.nest.walk(index, |to, from| {
                    self.check_access(None, at(Side::Destination, to), run);
                    self.check_access(None, at(Side::Source, from), run);
                });
                // SAFETY: every run was just seen to lie in a live buffer.
                parts.for_each(|part| unsafe { binding.run_part_on_cpu(step, part) });
            }
        }
    }
}

pub fn entry(list: &BoundList, at: usize) -> i64 {
    // SAFETY: tests bind lists that are live, and long enough for their axes.
    unsafe {
        match list.wide {
            0 => ptr::with_exposed_provenance::<i32>(list.entries)
                .add(at)
                .read()
                .into(),
            _ => ptr::with_exposed_provenance::<i64>(list.entries)
                .add(at)
                .read(),
        }
    }
}
