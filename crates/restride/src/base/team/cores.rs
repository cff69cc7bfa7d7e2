//! The cores that the process may use, which may be more than the calling thread may.

use std::ffi::{CStr, c_int, c_void};
use std::num::NonZero;

use rustix::process::{Pid, getpid, getppid};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// With one of these set, an OpenMP runtime binds the thread that loads it to a single place.
const BINDING_VARIABLES: [&str; 4] = [
    "OMP_PROC_BIND",
    "OMP_PLACES",
    "GOMP_CPU_AFFINITY",
    "KMP_AFFINITY",
];

/// None if the system does not say, as on a machine with more cores than a set holds.
pub(super) struct Cores(Option<CpuSet>);

impl Cores {
    /// Those of the calling thread and the main one, and those that OpenMP took from them.
    pub fn of_process() -> Cores {
        let mut cores = Cores(sched_getaffinity(None).ok());
        cores.add(members(sched_getaffinity(Some(getpid())).ok()));
        if BINDING_VARIABLES
            .map(std::env::var_os)
            .iter()
            .any(Option::is_some)
        {
            cores.add(cores_of_all_threads());
            cores.add(cores_of_gnu_openmp());
        }
        cores
    }

    /// Those that the ranks on this node have between them. A launcher may bind each rank to a few,
    /// and keeps them all for itself.
    pub fn of_launcher() -> Cores {
        let mut cores = Cores::of_process();
        let launcher = getppid().and_then(|parent| sched_getaffinity(Some(parent)).ok());
        cores.add(members(launcher));
        cores
    }

    fn add(&mut self, cores: impl IntoIterator<Item = usize>) {
        if let Some(set) = &mut self.0 {
            let known = cores.into_iter().filter(|&core| core < CpuSet::MAX_CPU);
            known.for_each(|core| set.set(core));
        }
    }

    /// A thread that cannot move works where it is.
    pub fn bind_this_thread(&self) {
        if let Some(set) = &self.0 {
            let _ = sched_setaffinity(None, set);
        }
    }

    /// How many threads can run on them at once, which a container's quota may lower.
    pub fn parallelism(&self) -> usize {
        // The standard library knows the quota, but counts only the calling thread's cores.
        let own = Cores(sched_getaffinity(None).ok());
        let is_wider = own.0 != self.0;
        if is_wider {
            self.bind_this_thread();
        }
        let threads = std::thread::available_parallelism().map_or(1, NonZero::get);
        if is_wider {
            own.bind_this_thread();
        }
        threads
    }
}

fn members(set: Option<CpuSet>) -> impl Iterator<Item = usize> {
    (0..CpuSet::MAX_CPU).filter(move |&core| set.is_some_and(|set| set.is_set(core)))
}

/// An OpenMP runtime spreads its own threads over the cores that the process had.
fn cores_of_all_threads() -> impl Iterator<Item = usize> {
    let threads = std::fs::read_dir("/proc/self/task").into_iter().flatten();
    let ids = threads.filter_map(|thread| thread.ok()?.file_name().to_str()?.parse().ok());
    ids.flat_map(|id| members(sched_getaffinity(Pid::from_raw(id)).ok()))
}

/// The cores in all places of each copy of GCC's OpenMP runtime that the process has loaded. That
/// runtime binds a thread as it loads, before it has any of its own, so only its places tell.
///
/// LLVM's and Intel's runtimes bind on first use, and must not be asked: a question would start
/// them, which binds the caller, and aborts the process if another copy has started.
fn cores_of_gnu_openmp() -> Vec<usize> {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let files = maps
        .lines()
        .filter_map(|line| Some(&line[line.find('/')?..]));
    // Wheels bring their own, under names such as `libgomp-a34b3233.so.1`.
    let mut runtimes: Vec<_> = files.filter(|file| file.contains("/libgomp")).collect();
    runtimes.dedup();
    let cores = runtimes.into_iter().filter_map(cores_in_places);
    cores.flatten().collect()
}

fn cores_in_places(runtime: &str) -> Option<Vec<usize>> {
    type Places = unsafe extern "C" fn() -> c_int;
    type CoresInPlace = unsafe extern "C" fn(c_int) -> c_int;
    type ListPlace = unsafe extern "C" fn(c_int, *mut c_int);
    let path = std::ffi::CString::new(runtime).ok()?;
    // SAFETY: with RTLD_NOLOAD nothing is loaded or run. The handle is never closed, so the
    // functions stay valid.
    let library = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    let find = |name: &CStr| {
        // SAFETY: the handle is live, and the name is a C string.
        let symbol = (!library.is_null()).then(|| unsafe { libc::dlsym(library, name.as_ptr()) });
        symbol.filter(|symbol| !symbol.is_null())
    };
    // SAFETY: OpenMP 4.5 gives these functions those types, and lets any thread call them. Each
    // list has the length that the runtime gave for its place.
    unsafe {
        use std::mem::transmute;
        let places = transmute::<*mut c_void, Places>(find(c"omp_get_num_places")?);
        let count = transmute::<*mut c_void, CoresInPlace>(find(c"omp_get_place_num_procs")?);
        let list = transmute::<*mut c_void, ListPlace>(find(c"omp_get_place_proc_ids")?);
        let cores = (0..places()).flat_map(|place| {
            let mut cores = vec![0; count(place).try_into().unwrap_or(0)];
            list(place, cores.as_mut_ptr());
            cores
        });
        Some(cores.filter_map(|core| core.try_into().ok()).collect())
    }
}
