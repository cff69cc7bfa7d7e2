//! The part of a plan that takes one route.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::{Drive, Explanation, Machine, Request, Route};
use crate::gpu;
use crate::run::Members;
use crate::tuning::Sizes;

#[derive(Clone)]
pub(crate) struct Task(Arc<Planned>);

struct Planned {
    request: Request,
    machine: Machine,
    /// Indexed by [`Drive`].
    routes: [OnceLock<Route>; 3],
    /// Those of its latest run, for each side. A run with the same addresses uploads nothing.
    members: Mutex<[Option<Arc<Members>>; 2]>,
}

impl Task {
    pub fn new(request: Request, machine: Machine) -> Task {
        Task(Arc::new(Planned {
            request,
            machine,
            routes: Default::default(),
            members: Mutex::default(),
        }))
    }

    /// Another request on the same machine.
    pub fn with_request(&self, request: Request) -> Task {
        Task::new(request, self.0.machine)
    }

    #[cfg(test)]
    pub fn with_route(&self, drive: Drive, route: Route) -> Task {
        let task = self.with_request(self.request().clone());
        task.0.routes[drive as usize].get_or_init(|| route);
        task
    }

    pub fn request(&self) -> &Request {
        &self.0.request
    }

    pub fn sizes(&self) -> &Sizes {
        &self.0.machine.sizes
    }

    pub fn latest_members(&self) -> &Mutex<[Option<Arc<Members>>; 2]> {
        &self.0.members
    }

    pub fn explain(&self, drive: Drive) -> Explanation {
        Explanation::of_tasks([self], drive)
    }

    pub fn route(&self, drive: Drive) -> &Route {
        self.0.routes[drive as usize].get_or_init(|| {
            let Planned {
                request, machine, ..
            } = &*self.0;
            // Looking for the compiler is slow, so only a route with kernels asks.
            let route = Route::new(request, drive, machine);
            let mut lacks_compiler = false;
            route.for_each_step(&mut |step| {
                lacks_compiler |=
                    step.class().is_some() && step.gpu().is_some_and(gpu::lacks_compiler);
            });
            if lacks_compiler {
                Route::new(
                    request,
                    drive,
                    &Machine {
                        has_compiler: false,
                        ..*machine
                    },
                )
            } else {
                route
            }
        })
    }
}
