//! A route in words and numbers.

use std::fmt;

use super::kernel::class::Class;
use super::{Alignment, End, Engine, Machine, Plan, Request, Route, Station, Step};
use crate::transfer::check_agreement;
use crate::{Memory, Result, Selection, Side};

/// What a copy between these layouts and kinds of memory would do, if the two buffers are apart
/// and aligned. No memory and no GPU are needed.
pub fn explain<'a>(
    dst: impl Into<Selection<'a>>,
    dst_memory: Memory,
    src: impl Into<Selection<'a>>,
    src_memory: Memory,
) -> Result<Explanation> {
    let (dst, src) = (dst.into(), src.into());
    dst.check(Side::Destination)?;
    src.check(Side::Source)?;
    check_agreement(&dst, &src)?;
    let ends = [(&dst, dst_memory), (&src, src_memory)].map(|(side, memory)| End {
        memory,
        alignment: Alignment::of(side.layout.offset() as usize),
    });
    Ok(Plan::for_selections([&dst, &src], ends, false, Machine::here()?).explain())
}

/// What a plan does. Its text is for people, and may change.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// The route's name, such as "driver copy" or "pipeline".
    pub route: String,
    /// The class of the kernel that does the reordering, on a GPU or else on the CPU.
    pub kernel: Option<&'static str>,
    /// The bytes that are written.
    pub bytes: usize,
    /// The bytes that cross between the host and a GPU.
    pub link_bytes: usize,
    /// The host and device memory that is needed on the way.
    pub scratch_bytes: usize,
    /// The CPU threads that move bytes.
    pub threads: usize,
    memories: String,
    steps: Vec<String>,
}

impl Explanation {
    pub(super) fn new(request: &Request, route: &Route) -> Explanation {
        let [dst, src] = request.ends;
        let mut explanation = Explanation {
            route: name(route).to_owned(),
            bytes: request.bytes(),
            memories: format!("{} to {}", src.memory, dst.memory),
            ..Explanation::default()
        };
        explanation.add_route(route);
        explanation
    }

    fn add_route(&mut self, route: &Route) {
        match route {
            Route::Empty => {}
            Route::Direct(step) => {
                self.link_bytes += link_bytes(step);
                self.add_step("", step);
            }
            Route::Staged(staged) => {
                let count = staged.chunks.count();
                self.steps.push(format!(
                    "{count} chunks of up to {} bytes, each by:",
                    staged.chunk_bytes
                ));
                for hop in &staged.hops[0] {
                    self.add_step(
                        &format!("  {} to {}: ", station(hop.from), station(hop.to)),
                        &hop.step,
                    );
                }
                for (hops, count) in staged.hops.iter().zip(staged.chunks.count_by_shape()) {
                    self.link_bytes +=
                        count * hops.iter().map(|hop| link_bytes(&hop.step)).sum::<usize>();
                }
                self.scratch_bytes += (staged.slots + staged.scratches) * staged.chunk_bytes;
                self.threads *= staged.lanes;
            }
            Route::Snapshot {
                memory,
                bytes,
                halves,
            } => {
                self.scratch_bytes += bytes;
                self.steps.push(format!(
                    "the sides may overlap, so all of the source goes to {memory} scratch first"
                ));
                halves.iter().for_each(|half| self.add_step("", half));
            }
        }
    }

    fn add_step(&mut self, label: &str, step: &Step) {
        let engine = match &step.engine {
            Engine::Cpu(program) => {
                self.kernel.get_or_insert(program.class());
                self.threads = self.threads.max(program.threads());
                format!("CPU, {}", program.class())
            }
            Engine::Driver { .. } if step.nest.axes.is_empty() => "one driver copy".to_owned(),
            Engine::Driver { .. } => format!("{} driver copies", step.nest.runs()),
            Engine::Kernel { gpu, launch } => {
                self.kernel = Some(launch.class.family());
                let is_fallback =
                    launch.class == Class::GENERAL && crate::gpu::lacks_compiler(*gpu);
                let note = if is_fallback {
                    "; slow, because there is no usable NVRTC"
                } else {
                    ""
                };
                format!(
                    "{}, {} blocks of {} threads{note}",
                    launch.class, launch.grid, launch.block
                )
            }
        };
        self.steps.push(format!("{label}{engine}"));
    }
}

fn link_bytes(step: &Step) -> usize {
    if step.crosses_link {
        step.nest.bytes()
    } else {
        0
    }
}

fn name(route: &Route) -> &'static str {
    match route {
        Route::Empty => "nothing",
        Route::Direct(step) => match step.engine {
            Engine::Cpu(_) => "host",
            Engine::Driver { .. } => "driver copy",
            Engine::Kernel { .. } if step.crosses_link => "link kernel",
            Engine::Kernel { .. } => "device kernel",
        },
        Route::Staged(staged) if staged.slots == 0 => "device scratch",
        Route::Staged(staged) if staged.hops[0].iter().all(|hop| hop.step.gpu().is_some()) => {
            "between GPUs"
        }
        Route::Staged(_) => "pipeline",
        Route::Snapshot { .. } => "snapshot",
    }
}

fn station(station: Station) -> &'static str {
    match station {
        Station::Source => "source",
        Station::Slot => "pinned slot",
        Station::Scratch => "device scratch",
        Station::Destination => "destination",
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "copy:     {} bytes, {}", self.bytes, self.memories)?;
        writeln!(f, "route:    {}", self.route)?;
        for step in &self.steps {
            writeln!(f, "          {step}")?;
        }
        writeln!(f, "kernel:   {}", self.kernel.unwrap_or("none"))?;
        writeln!(f, "link:     {} bytes", self.link_bytes)?;
        writeln!(f, "scratch:  {} bytes", self.scratch_bytes)?;
        write!(f, "threads:  {}", self.threads)
    }
}
