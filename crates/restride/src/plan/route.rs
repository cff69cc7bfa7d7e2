//! Routes, and the choice between them.

use restride_layout::{Axis, LIST_SLOTS, Nest, Side};

use super::kernel::{Launch, Reach};
use super::request::{Drive, End, Machine, Request};
use super::staged::{CACHE_LINE, Staged};
use crate::Memory;
use crate::cpu::{Options, Program};

/// What a copy does, as plain data.
#[derive(Debug, PartialEq)]
pub(crate) enum Route {
    Empty,
    Direct(Step),
    Staged(Staged),
    /// The source is read whole into a temporary, which is then copied to the destination.
    Snapshot {
        memory: Memory,
        bytes: usize,
        halves: Box<[Step; 2]>,
    },
}

/// One pass over some bytes, by one engine.
#[derive(Debug, PartialEq)]
pub(crate) struct Step {
    pub nest: Nest,
    pub engine: Engine,
    pub crosses_link: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Engine {
    Cpu(Program),
    /// One driver copy per run.
    Driver {
        gpu: u32,
    },
    Kernel {
        gpu: u32,
        launch: Launch,
    },
}

impl Step {
    pub fn on_cpu(nest: Nest, options: Options) -> Step {
        Step {
            engine: Engine::Cpu(Program::new(&nest, options)),
            nest,
            crosses_link: false,
        }
    }

    /// A driver copy or a kernel, between memories that `gpu` can address.
    pub fn on_gpu(gpu: u32, request: &Request, machine: &Machine) -> Step {
        let host = Side::BOTH
            .into_iter()
            .find(|&side| request.end(side).memory == Memory::Pinned);
        let request = request.normalised(host.unwrap_or(Side::Destination));
        let nest = &request.nest;
        let has_huge_runs = host.is_some()
            && nest.run >= machine.sizes.driver_copy_run
            && !nest.axes.iter().any(Axis::is_listed);
        let engine = if nest.axes.is_empty() || has_huge_runs {
            Engine::Driver { gpu }
        } else {
            let reach = if host.is_some() {
                Reach::Link
            } else {
                Reach::Device
            };
            Engine::Kernel {
                gpu,
                launch: Launch::new(&request, reach, machine),
            }
        };
        Step {
            nest: request.nest,
            engine,
            crosses_link: host.is_some(),
        }
    }

    /// Within the host, or within one GPU.
    fn in_one_place(request: &Request, machine: &Machine) -> Step {
        if let Some(gpu) = request.end(Side::Source).memory.gpu() {
            return Step::on_gpu(gpu, request, machine);
        }
        let options = Options {
            threads: machine.threads,
            simd: machine.simd,
            streaming: request.nest.bytes() >= machine.sizes.streaming_bytes,
        };
        Step::on_cpu(request.nest.clone(), options)
    }

    /// The GPU that runs it; none for the CPU.
    pub fn gpu(&self) -> Option<u32> {
        match self.engine {
            Engine::Cpu(_) => None,
            Engine::Driver { gpu } | Engine::Kernel { gpu, .. } => Some(gpu),
        }
    }

    pub fn launch(&self) -> Option<&Launch> {
        match &self.engine {
            Engine::Kernel { launch, .. } => Some(launch),
            _ => None,
        }
    }
}

impl Route {
    pub fn new(request: &Request, drive: Drive, machine: &Machine) -> Route {
        if request.nest.is_empty() {
            return Route::Empty;
        }
        let [dst, src] = request.ends.map(|end| end.memory);
        match (dst.gpu(), src.gpu()) {
            (Some(gpu), None) => Route::across_link(request, gpu, Side::Source, drive, machine),
            (None, Some(gpu)) => {
                Route::across_link(request, gpu, Side::Destination, drive, machine)
            }
            (Some(to), Some(from)) if to != from => {
                Route::Staged(Staged::between_gpus(request, to, from, drive, machine))
            }
            _ if request.overlaps => Route::snapshot(request, machine),
            _ => Route::Direct(Step::in_one_place(request, machine)),
        }
    }

    fn across_link(
        request: &Request,
        gpu: u32,
        host: Side,
        drive: Drive,
        machine: &Machine,
    ) -> Route {
        let request = request.normalised(host);
        let (nest, sizes) = (&request.nest, &machine.sizes);
        let through_cpu =
            || Route::Staged(Staged::through_cpu(&request, gpu, host, drive, machine));
        if request.end(host).memory == Memory::Pageable {
            return through_cpu();
        }
        let direct = Step::on_gpu(gpu, &request, machine);
        let Some(launch) = direct.launch().filter(|_| drive != Drive::Captured) else {
            return Route::Direct(direct);
        };
        // Each piece that a kernel writes is a transaction of its own on the link, where the CPU
        // pays by the cache line. A kernel's reads merge, so it always wins those.
        let piece = nest.piece(host);
        let pieces = nest.bytes() / piece;
        let share_lines = nest.span(host, &request.bounds).len() / pieces < CACHE_LINE;
        if host == Side::Destination
            && share_lines
            && piece < sizes.link_piece
            && pieces >= sizes.link_short_pieces
        {
            return through_cpu();
        }
        let repeats_reads = host == Side::Source && nest.axes.iter().any(Axis::is_broadcast);
        let wastes_link = piece >= CACHE_LINE && !launch.fills_link();
        if nest.bytes() >= sizes.link_staging_bytes && (repeats_reads || wastes_link) {
            return Route::Staged(Staged::through_scratch(&request, gpu, host, machine));
        }
        Route::Direct(direct)
    }

    fn snapshot(request: &Request, machine: &Machine) -> Route {
        let [dst, src] = request.ends;
        let memory = src.memory.gpu().map_or(Memory::Pageable, Memory::Device);
        let temporary = End::scratch(memory);
        let nest = request.nest.clone().normalised(Side::Destination);
        let [pack, unpack] = nest.through_buffer(Axis::is_broadcast);
        let bytes = pack.bytes();
        let halves = [
            request.part(pack, temporary, src),
            request.part(unpack, dst, temporary),
        ];
        let halves = Box::new(halves.map(|half| Step::in_one_place(&half, machine)));
        Route::Snapshot {
            memory,
            bytes,
            halves,
        }
    }

    /// Calls `visit` with every distinct step.
    pub fn for_each_step<'a>(&'a self, visit: &mut impl FnMut(&'a Step)) {
        match self {
            Route::Empty => {}
            Route::Direct(step) => visit(step),
            Route::Staged(staged) => staged
                .hops
                .iter()
                .flatten()
                .for_each(|hop| visit(&hop.step)),
            Route::Snapshot { halves, .. } => halves.iter().for_each(visit),
        }
    }

    /// The GPU on which each list is read; none for the CPU.
    pub fn list_readers(&self) -> [Option<u32>; LIST_SLOTS] {
        let mut readers = [None; LIST_SLOTS];
        self.for_each_step(&mut |step| {
            let slots = step
                .nest
                .axes
                .iter()
                .flat_map(|axis| [axis.dst.list, axis.src.list]);
            slots
                .flatten()
                .for_each(|slot| readers[usize::from(slot)] = step.gpu());
        });
        readers
    }
}
