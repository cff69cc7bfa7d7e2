//! `restride tune`: searches one size at a time, each with the changes so far in force.

mod choice;
mod file;
mod probe;
mod searches;

use std::fmt;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use clap::builder::PossibleValuesParser;
use restride::{Plan, Tuning};

use crate::bench::arena::{Arena, Sizes};
use crate::devices::Machine;
use choice::{Contest, Finding};
use searches::{Search, search_for};

/// No value is tried that makes a copy take more memory than this on the way.
const MOST_SCRATCH_BYTES: usize = 256 << 20;

#[derive(clap::Args)]
pub struct Options {
    /// The tuning file to start from and update [default: the one that the library reads]
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// Print the findings and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Stop searching after this long, and keep what was found
    #[arg(long, value_name = "SECONDS", default_value_t = 100)]
    time_limit: u32,
    /// Search only these tuning sizes
    #[arg(long = "size", value_name = "NAME,..", value_delimiter = ',', value_parser = size_names())]
    sizes: Vec<String>,
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let start = Instant::now();
    let path = options.file.clone().or_else(Tuning::file_path);
    let tuning = path
        .as_deref()
        .map(file::read)
        .transpose()?
        .unwrap_or_default();
    let mut sizes = Vec::from_iter(tuning.sizes().map(|(name, _, value)| (name, value)));
    sizes.retain(|(size, _)| {
        options.sizes.is_empty() || options.sizes.iter().any(|name| name == size)
    });
    let target = match path {
        _ if options.dry_run => None,
        Some(path) => file::prepare(&path).map(|()| Some(path))?,
        None => bail!(
            "the library reads no tuning file, as RESTRIDE_TUNING is empty or there is no home folder: give --file or --dry-run"
        ),
    };
    tuning.install();
    let machine = Machine::detect();
    // A reader that leaves early does not stop the search: the file is the result.
    let mut say = |line: &dyn fmt::Display| drop(writeln!(out, "{line}"));
    say(&machine);
    say(&format_args!(
        "\n{}",
        columns("size", &"before", &"after", &"finding")
    ));

    let searches = Vec::from_iter(
        sizes
            .iter()
            .map(|&(name, value)| search_here(name, value, &machine)),
    );
    let mut memory = Sizes::default();
    let probes = searches.iter().flatten().flat_map(|search| &search.probes);
    probes.for_each(|probe| probe.require(&mut memory));
    let mut tuner = Tuner {
        tuning,
        arena: Arena::new(&memory)?,
        deadline: start + Duration::from_secs(options.time_limit.into()),
    };
    let mut changes = Vec::new();
    for ((name, before), search) in sizes.into_iter().zip(searches) {
        let (better, remark) = match search.map(|search| tuner.search(name, before, &search)) {
            Ok(Ok(finding)) => (finding.better_value(), finding.to_string()),
            Ok(Err(error)) if error.is::<OutOfTime>() => (None, format!("not searched: {error}")),
            Ok(Err(error)) => return Err(error.context(format!("while searching {name}"))),
            Err(reason) => (None, format!("not searched: {reason}")),
        };
        if let Some(value) = better {
            tuner.tuning.set(name, value)?;
            changes.push((name, value));
        }
        say(&columns(name, &before, &better.unwrap_or(before), &remark));
    }

    let outcome = match target {
        None => "wrote nothing, as this is a dry run".to_owned(),
        Some(path) if file::update(&path, &changes)? => format!("wrote {}", path.display()),
        Some(path) => format!("left {} as it was", path.display()),
    };
    let (count, seconds) = (changes.len(), start.elapsed().as_secs_f64());
    say(&format_args!(
        "\n{count} to change, found in {seconds:.0} s; {outcome}"
    ));
    Ok(())
}

fn columns(
    size: &str,
    before: &dyn fmt::Display,
    after: &dyn fmt::Display,
    finding: &dyn fmt::Display,
) -> String {
    format!("{size:<20} {before:>10} {after:>10}  {finding}")
}

fn size_names() -> PossibleValuesParser {
    PossibleValuesParser::new(Tuning::default().sizes().map(|(name, ..)| name))
}

/// The part of a size's search that suits this machine and its user, or why there is none.
fn search_here(name: &str, value: usize, machine: &Machine) -> Result<Search, &'static str> {
    let mut search = search_for(name).ok_or("there is no probe for it")?;
    if !machine.can_compile_kernels() {
        search.probes.retain(|probe| !probe.route.needs_gpu());
    }
    if search.probes.is_empty() {
        return Err("it needs a GPU and NVRTC");
    }
    let is_lowered = |(size, _, default)| size == name && value < default;
    if search.is_cap && Tuning::default().sizes().any(is_lowered) {
        return Err("the file lowers this cap, which leaves more for other work");
    }
    Ok(search)
}

#[derive(Debug)]
struct OutOfTime;

impl fmt::Display for OutOfTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the time limit was reached")
    }
}

struct Tuner {
    tuning: Tuning,
    arena: Arena,
    deadline: Instant,
}

impl Tuner {
    fn search(&mut self, name: &str, in_force: usize, search: &Search) -> Result<Finding> {
        let mut values = vec![in_force];
        let mut plans = vec![self.plans(name, in_force, search)?];
        for &value in search.values.iter().filter(|&&value| value != in_force) {
            let planned = self.plans(name, value, search)?;
            let is_frugal = |plan: &Plan| plan.explain().scratch_bytes <= MOST_SCRATCH_BYTES;
            if planned.iter().all(is_frugal) {
                values.push(value);
                plans.push(planned);
            }
        }
        let contest = Contest {
            values: &values,
            probes: search.probes.len(),
            is_cap: search.is_cap,
        };
        contest.decide(|value, probe| {
            self.check_time()?;
            search.probes[probe].sample(&plans[value][probe], &mut self.arena)
        })
    }

    fn plans(&mut self, name: &str, value: usize, search: &Search) -> Result<Vec<Plan>> {
        self.tuning.clone().set(name, value)?.install();
        let plan = |probe: &probe::Probe| {
            self.check_time()?;
            probe.plan(&mut self.arena)
        };
        search.probes.iter().map(plan).collect()
    }

    fn check_time(&self) -> Result<()> {
        ensure!(Instant::now() < self.deadline, OutOfTime);
        Ok(())
    }
}
