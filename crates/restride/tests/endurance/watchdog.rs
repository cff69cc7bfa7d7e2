//! Ends the process if a thread hangs or panics, and says what it was doing.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{fs, panic, process, thread};

use parking_lot::Mutex;

use crate::process::setting;

static ALL: Mutex<Vec<Weak<Mutex<Option<Activity>>>>> = Mutex::new(Vec::new());

thread_local! {
    static OWN: Arc<Mutex<Option<Activity>>> = {
        let (own, mut all) = (Arc::default(), ALL.lock());
        all.retain(|known| known.strong_count() > 0);
        all.push(Arc::downgrade(&own));
        own
    };
}

#[derive(Clone)]
struct Activity {
    what: String,
    since: Instant,
}

/// Says what this thread does from now on. It must say something else in time.
pub fn doing(what: impl Into<String>) {
    let (what, since) = (what.into(), Instant::now());
    OWN.with(|own| *own.lock() = Some(Activity { what, since }));
}

/// Says that this thread only waits for others, which are watched.
pub fn resting() {
    OWN.with(|own| *own.lock() = None);
}

pub fn start() {
    let usual = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        usual(panic);
        if let Ok(Some(activity)) = OWN.try_with(|own| own.lock().clone()) {
            eprintln!("while {}", activity.what);
        }
        process::abort();
    }));
    doing("starting");
    // Held here too, since a thread's own values are gone before the process's exit handlers run.
    let starter = OWN.with(Arc::clone);
    let patience = Duration::from_secs(setting("PATIENCE", 60));
    thread::spawn(move || {
        let _starter = starter;
        loop {
            thread::sleep(Duration::from_millis(250));
            let all: Vec<_> = ALL.lock().iter().filter_map(Weak::upgrade).collect();
            let activities = all.iter().filter_map(|activity| activity.lock().clone());
            let activities: Vec<_> = activities.collect();
            if activities.iter().any(|it| it.since.elapsed() > patience) {
                report_hang(activities);
            }
        }
    });
}

fn report_hang(mut activities: Vec<Activity>) -> ! {
    eprintln!("a thread hangs:");
    activities.sort_by_key(|activity| activity.since);
    for Activity { what, since } in activities {
        eprintln!("  {:5.1} s {what}", since.elapsed().as_secs_f64());
    }
    for task in fs::read_dir("/proc/self/task").unwrap().flatten() {
        let read = |name| fs::read_to_string(task.path().join(name)).unwrap_or_default();
        eprint!("[{} in {}] ", read("comm").trim(), read("wchan"));
    }
    process::abort();
}
