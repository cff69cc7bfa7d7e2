//! Every command line that a release accepted must still be accepted.
//!
//! `released/` has a listing for each release, as the first test here prints it.

use std::collections::BTreeSet;
use std::fs;

use clap::{Arg, CommandFactory, Parser};

use crate::Command;

/// One line for each fact that a script can rely on.
fn listing(command: &clap::Command, path: &str) -> BTreeSet<String> {
    let mut facts = BTreeSet::from([path.to_owned()]);
    let mut required = Vec::new();
    for argument in command.get_arguments().filter(|it| !it.is_hide_set()) {
        for name in names(argument) {
            let described = facts_of(argument).into_iter();
            facts.extend(described.map(|fact| format!("{path} {name}: {fact}")));
        }
        if argument.is_required_set() {
            required.extend(names(argument).into_iter().next());
        }
    }
    // A new argument that is required changes this line.
    facts.insert(format!("{path}: requires [{}]", required.join(", ")));
    for inner in command
        .get_subcommands()
        .filter(|it| it.get_name() != "help")
    {
        for name in inner.get_all_aliases().chain([inner.get_name()]) {
            facts.extend(listing(inner, &format!("{path} {name}")));
        }
    }
    facts
}

fn names(argument: &Arg) -> Vec<String> {
    let longs =
        (argument.get_long().into_iter()).chain(argument.get_all_aliases().unwrap_or_default());
    (longs.map(|long| format!("--{long}")))
        .chain(argument.get_short().map(|short| format!("-{short}")))
        .chain(
            argument
                .get_index()
                .map(|index| format!("argument {index}")),
        )
        .collect()
}

fn facts_of(argument: &Arg) -> Vec<String> {
    if !argument.get_action().takes_values() {
        return vec!["is a flag".into()];
    }
    let mut facts = vec!["takes a value".into()];
    if matches!(argument.get_action(), clap::ArgAction::Append) {
        facts.push("may be repeated".into());
    }
    if argument.is_allow_hyphen_values_set() {
        facts.push("may start with a hyphen".into());
    }
    facts.extend((argument.get_value_delimiter()).map(|it| format!("is split at `{it}`")));
    for default in argument.get_default_values() {
        facts.push(format!("defaults to {}", default.display()));
    }
    for value in argument.get_possible_values() {
        facts.extend(
            value
                .get_name_and_aliases()
                .map(|it| format!("may be {it}")),
        );
    }
    facts
}

#[test]
fn the_commands_options_and_values_of_every_release_remain() -> anyhow::Result<()> {
    let mut command = Command::command();
    command.build();
    let current = listing(&command, "restride");
    // The test runner may have left its line open.
    println!();
    current.iter().for_each(|fact| println!("{fact}"));

    let releases = Vec::from_iter(fs::read_dir(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/released"
    ))?);
    assert!(!releases.is_empty());
    for release in releases {
        let path = release?.path();
        let released = fs::read_to_string(&path)?;
        let lost = Vec::from_iter(released.lines().filter(|&fact| !current.contains(fact)));
        assert!(lost.is_empty(), "lost since {}: {lost:#?}", path.display());
    }
    Ok(())
}

/// The listing shows neither values that have a parser of their own nor options that go together.
#[test]
fn released_command_lines_parse() {
    for line in [
        "copy a b --slice -1:0:-2,...,None,newaxis,3 --permute -1,0,1 --device gpu",
        "copy a b --slice [0,2] --permute (1,0)",
        "copy a b --dtype bfloat16 --raw-dtype >u2 --raw-shape 2,3 --raw-order F --raw-offset 5",
        "copy a b --dtype f16 --raw-dtype u8 --raw-shape (2,3)",
        "explain a --slice ::2 --permute 1,0 --from pinned --to device",
        "explain --shape 64,224,3 --dtype uint8 --slice 0 --permute 1,0 --from managed --to pinned",
        "bench --json --section layouts --case a,b --route hh,hp,hd,ph,pp,pd,dh,dp,dd --reverse --workloads a",
        "bench --family mixed --seed 1 --count 3 --largest 1",
        "tune --file a --dry-run --time-limit 5 --size link_blocks,link_piece",
    ] {
        if let Err(error) = Command::try_parse_from(format!("restride {line}").split(' ')) {
            panic!("{line}: {error}");
        }
    }
}
