//! The program as a user runs it. The tests in `python/` hold `copy` against NumPy.

use std::fs;
use std::process::{Command, Output};

use serde_json::Value;

const SAMPLE: &str = "samples/image.npy";
const WORKLOADS: &str = "--workloads=tests/small_workloads.json";

/// Hides any GPU, so that the results are the same on every machine.
fn restride(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_restride"));
    command.args(arguments).env("CUDA_VISIBLE_DEVICES", "");
    command
}

fn run(arguments: &[&str]) -> (Option<i32>, String, String) {
    let Output {
        status,
        stdout,
        stderr,
    } = restride(arguments).output().unwrap();
    (
        status.code(),
        String::from_utf8(stdout).unwrap(),
        String::from_utf8(stderr).unwrap(),
    )
}

#[track_caller]
fn succeeds(arguments: &[&str]) -> String {
    let (code, stdout, stderr) = run(arguments);
    assert_eq!((code, stderr.as_str()), (Some(0), ""));
    stdout
}

#[track_caller]
fn fails(arguments: &[&str], message: &str) {
    let (code, _, stderr) = run(arguments);
    assert!(matches!(code, Some(1 | 2)), "{code:?}: {stderr}");
    assert!(stderr.contains(message), "{stderr}");
}

#[test]
fn copy_splits_the_sample_image_into_planes() {
    let folder = tempfile::tempdir().unwrap();
    let output = folder.path().join("planes.npy");
    succeeds(&[
        "copy",
        SAMPLE,
        output.to_str().unwrap(),
        "--permute",
        "2,0,1",
    ]);
    let (image, planes) = (fs::read(SAMPLE).unwrap(), fs::read(output).unwrap());
    let (header, data) = planes.split_at(128);
    let header = String::from_utf8_lossy(header);
    assert!(header.contains("'descr': '|u1', 'fortran_order': False, 'shape': (3, 32, 48)"));
    let plane = |channel: usize| image[128 + channel..].iter().copied().step_by(3);
    assert_eq!(data, (0..3).flat_map(plane).collect::<Vec<_>>());
}

#[test]
fn devices_succeeds_with_no_gpu() {
    let report = succeeds(&["devices"]);
    for line in ["host:  ", "gpu:   none (", "nvrtc: "] {
        assert!(report.contains(line), "{report}");
    }
}

#[test]
fn explain_gives_a_file_and_its_shape_the_same_plan() {
    let view = ["--slice=1:-1", "--permute=2,0,1", "--to=device"];
    let from_file = succeeds(&[&["explain", SAMPLE][..], &view].concat());
    let from_shape = succeeds(&[&["explain", "--shape=32,48,3", "--dtype=u8"][..], &view].concat());
    assert_eq!(from_file, from_shape);
    assert!(from_file.starts_with(
        "shape [3, 30, 48] of 1-byte elements, byte strides [1, 144, 3], byte offset 144\n"
    ));
}

#[test]
fn explain_plans_every_pair_of_memories_with_no_gpu() {
    let memories = ["pageable", "pinned", "device", "managed"];
    for from in memories {
        for to in memories {
            let array = ["explain", "--shape=100000,100000", "--permute=1,0"];
            let plan = succeeds(&[&array[..], &["--from", from, "--to", to]].concat());
            assert!(plan.contains("route"), "{plan}");
        }
    }
}

#[test]
fn explain_needs_one_valid_source() {
    fails(&["explain"], "required");
    fails(&["explain", SAMPLE, "--shape=3"], "cannot be used with");
    fails(&["explain", "--shape=4294967296,4294967296"], "--shape");
}

#[test]
fn bench_checks_the_host_cases_in_both_directions() {
    for direction in [&[][..], &["--reverse"]] {
        let json = succeeds(&[&["bench", "--json", WORKLOADS], direction].concat());
        let report: Value = serde_json::from_str(&json).unwrap();
        let rows = report["layouts"].as_array().unwrap();
        let column = |key: &str| rows.iter().map(|row| row[key].clone()).collect::<Vec<_>>();
        assert_eq!(column("case"), ["dense", "flipped", "planes", "rows"]);
        assert_eq!(column("route"), ["hh"; 4]);
        assert_eq!(column("bytes"), [16_000, 4_200, 307_197, 2_400]);
        assert!(column("async_us").iter().all(Value::is_f64));
        let has_fresh_time: Vec<_> = column("fresh_list_us").iter().map(Value::is_f64).collect();
        assert_eq!(has_fresh_time, [false, false, false, true]);
    }
}

#[test]
fn bench_prints_a_table_of_the_chosen_built_in_case() {
    let table = succeeds(&["bench", "--case=tiny_face", "--route=hh"]);
    let rows: Vec<_> = table
        .lines()
        .skip_while(|line| !line.starts_with("route"))
        .collect();
    assert_eq!(rows.len(), 2, "{table}");
    let cells: Vec<_> = rows[1].split_whitespace().take(3).collect();
    assert_eq!(cells, ["hh", "tiny_face", "0.008"]);
}

#[test]
fn bench_measures_the_runtime_on_the_host() {
    let json = succeeds(&["bench", "--json", "--section=runtime"]);
    let report: Value = serde_json::from_str(&json).unwrap();
    assert!(report["layouts"].is_null());
    let rows = report["runtime"].as_array().unwrap();
    let value = |name: &str| rows.iter().find(|row| row["name"] == name).unwrap()["value"].as_f64();
    assert_eq!(value("strided: allocations, Plan::run"), Some(0.0));
    // An event is on the heap, so this shows that the counter counts.
    assert!(value("strided: allocations, copy with an Event") >= Some(1.0));
}

#[test]
fn bench_packs_and_unpacks_the_chosen_datatypes() {
    let cases = "--case=wrf,lammps_small,ragged_half";
    let json = succeeds(&["bench", "--json", "--section=datatypes", cases]);
    let report: Value = serde_json::from_str(&json).unwrap();
    assert!(report["layouts"].is_null());
    let rows = report["datatypes"].as_array().unwrap();
    let column = |key: &str| rows.iter().map(|row| row[key].clone()).collect::<Vec<_>>();
    assert_eq!(
        column("direction"),
        ["pack", "unpack", "pack", "unpack", "pack"]
    );
    assert_eq!(column("bytes")[..4], [162_540, 162_540, 240_000, 240_000]);
    assert_eq!(column("dense_bytes"), column("bytes"));
    fails(
        &["bench", "--section=datatypes", "--case=kv_layers"],
        "no chosen case",
    );
}

#[test]
fn bench_sweeps_random_cases_and_runs_one_again_by_name() {
    let sweep = |options: &[&str]| -> Value {
        serde_json::from_str(&succeeds(&[&["bench", "--json"], options].concat())).unwrap()
    };
    let report = sweep(&["--seed=9", "--count=12", "--largest=2"]);
    let rows = report["sweep"].as_array().unwrap();
    assert_eq!(rows.len(), 12);
    assert!(
        rows.iter()
            .all(|row| row["bytes"].as_u64() <= Some(2_000_000))
    );
    let efficiency = |row: &Value| row["efficiency"].as_f64().unwrap();
    let summary = &report["sweep_summary"][0];
    let product: f64 = rows.iter().map(efficiency).product();
    assert!((summary["geometric_mean"].as_f64().unwrap().powi(12) / product - 1.0).abs() < 1e-9);
    let worst = &summary["worst"][0];
    assert!(rows.iter().all(|row| efficiency(row) >= efficiency(worst)));

    let again = sweep(&["--case", worst["case"].as_str().unwrap()]);
    for key in ["element_size", "source", "destination"] {
        assert_eq!(again["sweep"][0][key], worst[key]);
    }
    fails(
        &["bench", "--family=permuted", "--largest=40"],
        "above 40 MB",
    );
    fails(
        &["bench", "--section=sweep", "--case=mixed-1"],
        "mixed-SEED-NUMBER",
    );
}

#[test]
fn bench_refuses_what_it_cannot_run() {
    fails(&["bench", "--case=nonesuch"], "the cases are contiguous, ");
    fails(&["bench", "--route=xy"], "not a route");
    fails(&["bench", "--route=dd"], "needs a GPU");
    fails(
        &["bench", WORKLOADS, "--case=device_only"],
        "no chosen case",
    );
}

#[test]
fn bench_refuses_an_option_that_would_have_no_effect() {
    for options in [
        ["--section=datatypes", "--reverse"],
        ["--section=layouts", "--seed=2"],
        ["--section=runtime", "--route=hh"],
        ["--reverse", "--count=1"],
        ["--case=mixed-1-1", "--seed=2"],
    ] {
        let (code, stdout, _) = run(&[&["bench"][..], &options].concat());
        assert_eq!((code, stdout.as_str()), (Some(2), ""), "{options:?}");
    }
}

/// Keys may be added, but these are promised.
#[test]
fn bench_finds_each_cases_section_and_keeps_its_json_keys() {
    let cases = "--case=tiny_face,wrf,mixed-9-1";
    let json = succeeds(&["bench", "--json", cases, "--route=hh,hh"]);
    let report: Value = serde_json::from_str(&json).unwrap();
    assert_eq!(report["sweep_summary"][0]["cases"], 1);
    let row = "route case bytes time_us dense_bytes dense_us efficiency plan kernel";
    for (pointer, keys) in [
        ("", "version direction"),
        ("/machine", "cpu threads simd gpus no_gpu nvrtc no_nvrtc"),
        ("/layouts/0", row),
        ("/layouts/0", "job async_us fresh_list_us gb_per_s"),
        ("/datatypes/0", row),
        ("/datatypes/0", "direction"),
        ("/sweep/0", row),
        ("/sweep/0", "family description element_size explanation"),
        ("/sweep/0/source", "shape strides offset buffer_bytes"),
        ("/sweep/0/destination", "shape strides offset buffer_bytes"),
        ("/sweep_summary/0", "route family geometric_mean worst"),
    ] {
        for key in keys.split(' ').map(|key| format!("{pointer}/{key}")) {
            assert!(report.pointer(&key).is_some(), "{key}");
        }
    }
}

#[test]
fn bench_refuses_bad_workloads() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (field, message) in [
        (r#""permute": [1, 0]"#, "unknown field"),
        (r#""perm": [0, 0]"#, "twice"),
        (r#""take": 5"#, "5 of only 4 rows"),
        (r#""slices": [[3, -1, -1]]"#, "selects nothing"),
        (r#""take": 1000000000000000000"#, "cannot allocate"),
    ] {
        let rows = if message == "cannot allocate" {
            1_u64 << 60
        } else {
            4
        };
        let case =
            format!(r#""name": "bad", "dtype": "u8", "shape": [{rows}, 4], "routes": ["hh"]"#);
        fs::write(&file, format!(r#"{{"cases": [{{{case}, {field}}}]}}"#)).unwrap();
        fails(
            &["bench", "--workloads", file.path().to_str().unwrap()],
            message,
        );
    }
}

#[test]
fn tune_writes_the_file_that_the_library_reads() {
    let home = tempfile::tempdir().unwrap();
    let file = home.path().join("restride/tuning.toml");
    let at_home = |arguments: &[&str]| {
        let mut command = restride(arguments);
        command
            .env("XDG_CONFIG_HOME", home.path())
            .env_remove("RESTRIDE_TUNING");
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let report = at_home(&["tune", "--dry-run", "--size=rows_block"]);
    assert!(report.contains("it needs a GPU"), "{report}");
    assert!(!file.parent().unwrap().exists());

    let report = at_home(&["tune", "--size=streaming_bytes", "--time-limit=0"]);
    assert!(report.contains("the time limit was reached"), "{report}");
    assert_eq!(
        restride::Tuning::from_file(&file).unwrap(),
        restride::Tuning::default()
    );

    let mine = "# mine\n[sizes]\nrows_block = 96\n";
    fs::write(&file, mine).unwrap();
    let report = at_home(&["tune", "--size=rows_block"]);
    assert!(report.contains(" 96 "), "{report}");
    assert_eq!(fs::read_to_string(&file).unwrap(), mine);
}

#[test]
fn tune_refuses_what_it_cannot_do_before_it_searches() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    fails(
        &["tune", "--file", path, "--size=nonesuch"],
        "link_blocks, ",
    );
    fails(&["tune", "--file", &format!("{path}/below")], "cannot read");
    fails(&["tune", "--file=samples"], "not a regular file");
    fs::write(&file, "[sizes]\nlink_blocks = eight").unwrap();
    fails(&["tune", "--file", path], "line 2");
    assert!(fs::read_to_string(&file).unwrap().ends_with("eight"));
}

#[test]
fn output_that_cannot_be_written_is_an_error() {
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    let output = restride(&["devices"]).stdout(full).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("No space left"));
}

#[test]
fn a_closed_pipe_is_not_an_error() {
    let bench = ["bench", "--case=tiny_face", "--json"];
    for arguments in [&["devices"][..], &["explain", SAMPLE], &bench[..2], &bench] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = restride(arguments).stdout(writer).output().unwrap();
        assert_eq!(
            (output.status.code(), output.stderr),
            (Some(0), vec![]),
            "{arguments:?}"
        );
    }
}
