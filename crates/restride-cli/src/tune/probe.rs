//! A copy that is timed to judge a tuning size.

use std::time::{Duration, Instant};

use anyhow::Result;
use restride::{Batch, Buffer, Layout, Plan, Scalar, Selection, Stream, Strided, Transfer};

use crate::bench::arena::{Arena, Sizes};
use crate::bench::route::Route;
use crate::bench::timing::{middle, timed};

/// A sample of a short copy is the median of the runs that fit in this.
const SAMPLE_TIME: Duration = Duration::from_millis(1);

/// One side of a probe.
#[derive(Clone)]
pub enum Form {
    Array(Strided),
    Datatype(Layout),
}

impl From<Strided> for Form {
    fn from(view: Strided) -> Form {
        Form::Array(view)
    }
}

impl Form {
    fn packed(&self) -> Form {
        let dense = match self {
            Form::Array(view) => Strided::dense(view.element_size(), view.shape()),
            Form::Datatype(layout) => Strided::dense(1, &[layout.size()]),
        };
        dense.expect(SMALL).into()
    }

    /// The bytes from one copy of a batch to the next.
    fn spacing(&self) -> usize {
        let end = match self {
            Form::Array(view) => view.span().end,
            Form::Datatype(layout) => layout.true_lb() + layout.true_extent(),
        };
        (end as usize).next_multiple_of(256)
    }

    fn of_copy(&self, copy: usize) -> Result<Selection<'static>> {
        let shift = (copy * self.spacing()) as isize;
        Ok(match self {
            Form::Array(view) => {
                let offset = view.offset() + shift;
                Strided::new(view.element_size(), view.shape(), view.strides(), offset)?.into()
            }
            Form::Datatype(layout) => Selection::typed(layout.clone(), 1, shift)?,
        })
    }
}

pub struct Probe {
    pub route: Route,
    written: Form,
    read: Form,
    /// More than one make a batch, in which they lie one after another.
    copies: usize,
    is_queued: bool,
}

impl Probe {
    /// Copies `view` to a dense array.
    pub fn packing(route: &str, view: impl Into<Form>) -> Probe {
        let view = view.into();
        Probe {
            route: route.parse().expect("probes name real routes"),
            written: view.packed(),
            read: view,
            copies: 1,
            is_queued: false,
        }
    }

    /// Copies a dense array into `view`.
    pub fn unpacking(route: &str, view: impl Into<Form>) -> Probe {
        let mut probe = Probe::packing(route, view);
        std::mem::swap(&mut probe.written, &mut probe.read);
        probe
    }

    pub fn batched(self, copies: usize) -> Probe {
        Probe { copies, ..self }
    }

    /// Runs on a stream instead of blocking.
    pub fn queued(self) -> Probe {
        Probe {
            is_queued: true,
            ..self
        }
    }

    pub fn require(&self, sizes: &mut Sizes) {
        let bytes = |view: &Form| self.copies * view.spacing();
        sizes.require_buffers(self.route, bytes(&self.read), bytes(&self.written));
    }

    /// Its plan under the tuning in force, which the plan then keeps.
    pub fn plan(&self, arena: &mut Arena) -> Result<Plan> {
        let (to, from) = arena.buffers(self.route);
        Ok(Plan::new(&self.transfer(to, from)?)?)
    }

    /// Seconds for one run, after another that leaves the caches as this plan leaves them.
    pub fn sample(&self, plan: &Plan, arena: &mut Arena) -> Result<f64> {
        let (to, from) = arena.buffers(self.route);
        let stream = match self.is_queued {
            true => Some(Stream::new(&self.route.device()?)?),
            false => None,
        };
        let mut run = || {
            let transfer = self.transfer(to, from)?;
            timed(|| match &stream {
                Some(stream) => {
                    stream.enqueue(plan, transfer)?;
                    Ok(stream.synchronize()?)
                }
                None => Ok(plan.run(transfer)?),
            })
        };
        run()?;
        let (start, mut times) = (Instant::now(), Vec::new());
        while times.is_empty() || start.elapsed() < SAMPLE_TIME {
            times.push(run()?.as_secs_f64());
        }
        Ok(middle(times))
    }

    fn transfer<'a>(&self, to: &'a mut Buffer<u8>, from: &'a Buffer<u8>) -> Result<Transfer<'a>> {
        let mut batch = Batch::new();
        let (to, from) = (batch.writable(to), batch.readable(from));
        for copy in 0..self.copies {
            batch.add(
                to,
                self.written.of_copy(copy)?,
                from,
                self.read.of_copy(copy)?,
            )?;
        }
        Ok(batch.finish()?)
    }
}

const SMALL: &str = "a probe's layout is far too small to overflow";

/// At least `bytes` in runs of `run` bytes that start `pitch` apart.
pub fn rows(bytes: usize, run: usize, pitch: usize) -> Strided {
    let shape = [bytes.div_ceil(run), run];
    Strided::new(1, &shape, &[pitch as isize, 1], 0).expect(SMALL)
}

/// At least `bytes` as a transposed matrix that is nearly square.
pub fn transposed(bytes: usize, element_size: usize) -> Strided {
    let side = (bytes / element_size).isqrt().next_multiple_of(8);
    let matrix = Strided::dense(element_size, &[side, side + 8]);
    matrix
        .and_then(|matrix| matrix.permute(&[1, 0]))
        .expect(SMALL)
}

/// About `bytes` in runs of random lengths, `mean` words on average, with short random gaps.
pub fn ragged(bytes: usize, word: Scalar, mean: usize) -> Form {
    let (mut random, mut end) = (fastrand::Rng::with_seed(1), 0);
    let runs = (0..bytes / (mean * word.size())).map(|_| {
        let (start, len) = (
            end + random.usize(1..=16),
            random.usize(mean / 2..=mean * 3 / 2),
        );
        end = start + len;
        (len, start as isize)
    });
    let (lens, starts): (Vec<_>, Vec<_>) = runs.unzip();
    Form::Datatype(Layout::indexed(&lens, &starts, &word.into()).expect(SMALL))
}
