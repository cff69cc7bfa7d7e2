//! Plans: how a copy is done, as plain data.
//!
//! A [`Route`] is a pure function of a [`Request`], a [`Drive`] and a [`Machine`].

mod explain;
pub(crate) mod kernel;
mod request;
mod route;
mod staged;

use crate::tuning::Sizes;
use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::fmt;
use std::sync::{Arc, OnceLock};

use restride_layout::{LIST_SLOTS, Listed, Nest};

pub use self::explain::{Explanation, explain};
pub(crate) use self::request::{Alignment, Drive, End, Machine, Request};
pub(crate) use self::route::{Engine, Route, Step};
pub(crate) use self::staged::{Hop, LARGEST_CHUNK, Staged, Station};
use crate::cpu::{Simd, thread_limit};
use crate::{Result, Selection, Strided, Transfer, gpu, run, tuning};

/// Plans that each thread remembers.
const RECENT_PLANS: usize = 32;

thread_local! {
    /// The latest first.
    static RECENT: RefCell<Vec<Plan>> = const { RefCell::new(Vec::new()) };
    /// The generation of the tuning that they were made under.
    static RECENT_TUNING: Cell<u64> = const { Cell::new(0) };
}

/// How to run a copy, kept for running it again on other addresses and index lists.
///
/// ```
/// # use restride::{Plan, Strided, Transfer, View};
/// let column = Strided::of::<u8>(&[3, 2])?.range(1, 1..2)?;
/// let (first, second) = (vec![0_u8, 1, 2, 3, 4, 5], vec![6_u8, 7, 8, 9, 10, 11]);
/// let mut out = vec![0_u8; 3];
/// # use restride::ViewMut;
/// let dense = Strided::of::<u8>(&[3, 1])?;
/// let plan = Plan::new(&Transfer::new(ViewMut::new(&mut out, &dense)?, View::new(&first, &column)?)?)?;
/// plan.run(Transfer::new(ViewMut::new(&mut out, &dense)?, View::new(&second, &column)?)?)?;
/// assert_eq!(out, [7, 9, 11]);
/// # Ok::<(), restride::Error>(())
/// ```
#[derive(Clone)]
pub struct Plan(Arc<Planned>);

struct Planned {
    /// Indexed by side. Empty in a plan that is made for one run.
    layouts: Vec<(Strided, Option<Listed>)>,
    request: Request,
    machine: Machine,
    /// Indexed by [`Drive`].
    routes: [OnceLock<Route>; 3],
}

impl Plan {
    /// Plans `transfer`, and compiles and loads the kernels that it needs. Nothing is copied.
    pub fn new(transfer: &Transfer<'_>) -> Result<Plan> {
        let plan = Plan::recent(transfer)?;
        gpu::load_kernels(plan.route(Drive::Blocking))?;
        Ok(plan)
    }

    /// Runs `transfer`, and returns when that is done. If its layouts, alignment, overlap or kinds
    /// of memory are not those planned for, it is planned afresh.
    pub fn run(&self, transfer: Transfer<'_>) -> Result<()> {
        run::blocking(&*self.fitted_to(&transfer)?, &transfer)
    }

    /// This plan if it fits `transfer`, or else one that does.
    pub(crate) fn fitted_to(&self, transfer: &Transfer<'_>) -> Result<Cow<'_, Plan>> {
        if self.fits(transfer) {
            Ok(Cow::Borrowed(self))
        } else {
            Plan::recent(transfer).map(Cow::Owned)
        }
    }

    /// What [`Plan::run`] does. Printing a plan prints this.
    pub fn explain(&self) -> Explanation {
        self.explain_as(Drive::Blocking)
    }

    pub(crate) fn explain_as(&self, drive: Drive) -> Explanation {
        Explanation::new(self.request(), self.route(drive))
    }

    pub(crate) fn sizes(&self) -> &Sizes {
        &self.0.machine.sizes
    }

    /// One of this thread's latest plans, or else a new one.
    pub(crate) fn recent(transfer: &Transfer<'_>) -> Result<Plan> {
        let make = || {
            let [dst, src] = &transfer.views;
            Ok(Plan::for_selections(
                [&dst.selection, &src.selection],
                transfer.ends,
                transfer.overlaps,
                Machine::here()?,
            ))
        };
        let found = RECENT.try_with(|recent| {
            let mut recent = recent.borrow_mut();
            let generation = tuning::generation();
            if RECENT_TUNING.replace(generation) != generation {
                recent.clear();
            }
            let at = match recent.iter().position(|plan| plan.fits(transfer)) {
                Some(at) => at,
                None => {
                    recent.truncate(RECENT_PLANS - 1);
                    recent.push(make()?);
                    recent.len() - 1
                }
            };
            recent[..=at].rotate_right(1);
            Ok(recent[0].clone())
        });
        // The list is gone while the thread ends.
        found.unwrap_or_else(|_| make())
    }

    pub(crate) fn for_selections(
        sides: [&Selection<'_>; 2],
        ends: [End; 2],
        overlaps: bool,
        machine: Machine,
    ) -> Plan {
        let layouts = sides.map(|side| (&side.layout, side.listed()));
        let mut bounds = [0; LIST_SLOTS];
        for (bound, (layout, listed)) in bounds.iter_mut().zip(layouts) {
            *bound = listed.map_or(0, |listed| layout.shape()[listed.axis]);
        }
        Plan(Arc::new(Planned {
            layouts: layouts
                .map(|(layout, listed)| (layout.clone(), listed))
                .into(),
            request: Request {
                nest: Nest::join(layouts),
                ends,
                bounds,
                overlaps,
            },
            machine,
            routes: Default::default(),
        }))
    }

    /// A plan for another request on the same machine, which fits no transfer.
    pub(crate) fn with_request(&self, request: Request) -> Plan {
        Plan(Arc::new(Planned {
            layouts: Vec::new(),
            request,
            machine: self.0.machine,
            routes: Default::default(),
        }))
    }

    #[cfg(test)]
    pub(crate) fn with_route(&self, drive: Drive, route: Route) -> Plan {
        let plan = self.with_request(self.request().clone());
        plan.0.routes[drive as usize].get_or_init(|| route);
        plan
    }

    fn fits(&self, transfer: &Transfer<'_>) -> bool {
        let request = self.request();
        (request.ends, request.overlaps) == (transfer.ends, transfer.overlaps)
            && !self.0.layouts.is_empty()
            && self
                .0
                .layouts
                .iter()
                .zip(&transfer.views)
                .all(|((layout, listed), view)| {
                    *listed == view.selection.listed()
                        && layout.same_but_for_offset(&view.selection.layout)
                })
    }

    pub(crate) fn request(&self) -> &Request {
        &self.0.request
    }

    pub(crate) fn route(&self, drive: Drive) -> &Route {
        self.0.routes[drive as usize].get_or_init(|| {
            let Planned { request, machine, .. } = &*self.0;
            // Looking for the compiler is slow, so only a route with kernels asks.
            let route = Route::new(request, drive, machine);
            let mut lacks_compiler = false;
            route.for_each_step(&mut |step| {
                lacks_compiler |= matches!(step.engine, Engine::Kernel { gpu, .. } if gpu::lacks_compiler(gpu));
            });
            if lacks_compiler { Route::new(request, drive, &Machine { has_compiler: false, ..*machine }) } else { route }
        })
    }
}

impl Machine {
    pub(crate) fn here() -> Result<Machine> {
        Ok(Machine {
            threads: thread_limit(),
            simd: Simd::detect(),
            has_compiler: true,
            // This leaves room in 31 bits for the padding of tiles and rows.
            narrow_limit: (1 << 31) - (1 << 24),
            sizes: tuning::current()?.sizes,
        })
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.explain().fmt(f)
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Plan").field(&self.explain()).finish()
    }
}
