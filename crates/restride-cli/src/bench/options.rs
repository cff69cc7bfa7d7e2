//! The command line of `restride bench`, and what it chooses.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::error::ErrorKind;

use super::route::Route;
use super::{runtime, sweep};
use crate::devices::Machine;

const LAYOUTS_HEADING: &str = "Options of the layouts section";

#[derive(clap::Args)]
pub struct Options {
    /// Print one JSON document instead of a table
    #[arg(long)]
    pub(super) json: bool,
    /// Run only these sections [default: all but sweep, or those that other options imply]
    #[arg(long = "section", value_name = "SECTION,..", value_delimiter = ',')]
    pub(super) sections: Vec<Section>,
    /// Run only these cases, of any section; an unknown name lists them
    #[arg(long = "case", value_name = "NAME,..", value_delimiter = ',')]
    pub(super) cases: Vec<String>,
    /// Run only these routes, such as hd: source then destination, d = device, p = pinned, h = pageable
    #[arg(long = "route", value_name = "ROUTE,..", value_delimiter = ',')]
    pub(super) routes: Vec<Route>,
    /// Copy from a dense source into each view, instead of out of it
    #[arg(long, help_heading = LAYOUTS_HEADING)]
    pub(super) reverse: bool,
    /// Read the cases from this JSON file instead of using the built-in ones
    #[arg(long, value_name = "FILE", help_heading = LAYOUTS_HEADING)]
    pub(super) workloads: Option<PathBuf>,
    /// Act as a child process of the runtime section
    #[arg(long, hide = true, exclusive = true)]
    pub(super) probe: Option<runtime::Probe>,
    #[command(flatten)]
    pub(super) sweep: sweep::Options,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Section {
    Layouts,
    Datatypes,
    Runtime,
    Sweep,
}

impl Options {
    /// Whether this process is a child, whose parent has chosen its environment.
    pub fn is_probe(&self) -> bool {
        self.probe.is_some()
    }

    pub(super) fn runs(&self, section: Section) -> bool {
        if !self.sections.is_empty() {
            return self.sections.contains(&section);
        }
        if self.chooses_layouts() {
            section == Section::Layouts
        } else if self.chooses_sweep() {
            section == Section::Sweep
        } else if !self.cases.is_empty() {
            section != Section::Runtime
        } else if !self.routes.is_empty() {
            section == Section::Layouts
        } else {
            section != Section::Sweep
        }
    }

    fn chooses_layouts(&self) -> bool {
        self.reverse || self.workloads.is_some()
    }

    fn chooses_sweep(&self) -> bool {
        self.sweep != sweep::Options::default()
    }

    /// Refuses an option that would have no effect, since the figures would not be those asked for.
    pub(super) fn check_sections(&self) -> Result<(), clap::Error> {
        let has_filter = !self.cases.is_empty() || !self.routes.is_empty();
        let message = if self.chooses_layouts() && !self.runs(Section::Layouts) {
            "--reverse and --workloads need the layouts section\n"
        } else if self.chooses_sweep() && !self.runs(Section::Sweep) {
            "--family, --seed, --count and --largest need the sweep section\n"
        } else if has_filter && self.sections == [Section::Runtime] {
            "--case and --route do not apply to the runtime section\n"
        } else {
            return Ok(());
        };
        Err(clap::Error::raw(ErrorKind::ArgumentConflict, message))
    }

    pub(super) fn distinct_routes(&self) -> Vec<Route> {
        let is_new = |&at: &usize| !self.routes[..at].contains(&self.routes[at]);
        let positions = (0..self.routes.len()).filter(is_new);
        positions.map(|at| self.routes[at]).collect()
    }

    /// Refuses a case that is not among `names`, and a route that the machine lacks.
    pub(super) fn check_filters(&self, mut names: Vec<&str>, machine: &Machine) -> Result<()> {
        names.dedup();
        let is_known = |name: &str| {
            names.contains(&name)
                || (self.runs(Section::Sweep) && name.parse::<sweep::Name>().is_ok())
        };
        if let Some(unknown) = self.cases.iter().find(|name| !is_known(name)) {
            if self.runs(Section::Sweep) {
                names.push("mixed-SEED-NUMBER, permuted-SEED-NUMBER, awkward-SEED-NUMBER");
            }
            bail!(
                "there is no case {unknown}; the cases are {}",
                names.join(", ")
            );
        }
        let gpu_route = self.routes.iter().find(|route| route.needs_gpu());
        if let (Some(route), Some(reason)) = (gpu_route, &machine.no_gpu) {
            bail!("route {route} needs a GPU: {reason}");
        }
        Ok(())
    }

    /// Keeps the routes that were asked for and that the machine has, and says if the case runs.
    pub(super) fn narrow(&self, name: &str, routes: &mut Vec<Route>, machine: &Machine) -> bool {
        routes.retain(|route| {
            admits(&self.routes, route) && (machine.no_gpu.is_none() || !route.needs_gpu())
        });
        admits(&self.cases, &name.to_owned()) && !routes.is_empty()
    }
}

pub(super) fn admits<T: PartialEq>(filter: &[T], item: &T) -> bool {
    filter.is_empty() || filter.contains(item)
}
