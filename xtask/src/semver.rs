//! `cargo xtask semver`: compares the Rust API with that of each release, by cargo-semver-checks.
//!
//! That tool sees one crate at a time, and `restride` exports items of two internal crates again.
//! So this task checks that those exports remain, and has the tool compare each internal crate's
//! exported items, and no others.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

/// The commit of each release whose programs must keep compiling.
const RELEASES: [&str; 1] = ["3727fba"];

const PUBLIC_CRATE: &str = "restride";
/// Public too, but the first release lacks it.
const FORMATS_CRATE: &str = "restride-formats";
const INTERNAL_CRATES: [&str; 2] = ["restride-layout", "restride-cuda"];

/// It must know the JSON that the toolchain's rustdoc writes, so a new toolchain may need a new one.
const TOOL_VERSION: &str = "0.51.0";
const FOLDER: &str = "target/semver";

pub fn run(shell: &Shell) -> Result<()> {
    let folder = shell.create_dir(FOLDER)?;
    let current = Api::of(shell, &shell.current_dir())?;
    let tool = install_tool(shell, &folder)?;
    for release in RELEASES {
        let mut released = Api::of(shell, &check_out(shell, release, &folder)?)?;
        let exports = released.exports_of_other_crates();
        let lost = &exports - &current.exports_of_other_crates();
        ensure!(
            lost.is_empty(),
            "{release} exports {lost:?}, and this tree does not"
        );
        released.keep_internal_items(&exports)?;

        let names = [PUBLIC_CRATE]
            .into_iter()
            .chain(INTERNAL_CRATES)
            .chain([FORMATS_CRATE]);
        for (name, (old, new)) in names.zip(released.crates().zip(current.crates())) {
            let [old_file, new_file] =
                [release, "current"].map(|tree| folder.join(format!("{name}-{tree}.json")));
            shell.write_file(&old_file, old.to_string())?;
            shell.write_file(&new_file, new.to_string())?;
            cmd!(
                shell,
                "{tool} semver-checks --release-type minor --baseline-rustdoc {old_file} --current-rustdoc {new_file}"
            )
            .run()
            .with_context(|| format!("a program written for {release} may not compile"))?;
        }
    }
    Ok(())
}

/// Without optimisation, which would take far longer than it saves.
fn install_tool(shell: &Shell, folder: &Path) -> Result<PathBuf> {
    cmd!(
        shell,
        "cargo install cargo-semver-checks --version {TOOL_VERSION} --locked --debug --root {folder}"
    )
    .env("CARGO_PROFILE_DEV_DEBUG", "0")
    .env("CARGO_INCREMENTAL", "0")
    .run()?;
    Ok(folder.join("bin/cargo-semver-checks"))
}

fn check_out(shell: &Shell, commit: &str, folder: &Path) -> Result<PathBuf> {
    let (archive, tree) = (
        folder.join("release.tar"),
        shell.create_dir(folder.join(commit))?,
    );
    cmd!(shell, "git archive --output {archive} {commit}")
        .run()
        .context("this needs a clone with its history; try `git fetch --unshallow`")?;
    cmd!(shell, "tar --extract --file {archive} --directory {tree}").run()?;
    Ok(tree)
}

/// The JSON that rustdoc writes for each crate.
struct Api {
    public: Value,
    internal: Vec<Value>,
    formats: Option<Value>,
}

impl Api {
    fn of(shell: &Shell, workspace: &Path) -> Result<Api> {
        let _inside = shell.push_dir(workspace);
        // Each tree has its own, or Cargo would take the crates of one for those of the other.
        let build = workspace.join(FOLDER).join("build");
        let describe = |name: &str| -> Result<Value> {
            let file = build.join(format!("doc/{}.json", name.replace('-', "_")));
            shell.remove_path(&file)?;
            cmd!(
                shell,
                "cargo rustdoc --quiet --locked --package {name} --lib --all-features --target-dir {build}
                    -- -Z unstable-options --output-format json --document-private-items
                    --document-hidden-items --cap-lints allow"
            )
            // A stable rustdoc writes JSON only with this, which cargo-semver-checks sets too.
            .env("RUSTC_BOOTSTRAP", "1")
            .run()?;
            Ok(serde_json::from_str(&shell.read_file(file)?)?)
        };
        Ok(Api {
            public: describe(PUBLIC_CRATE)?,
            internal: (INTERNAL_CRATES.into_iter().map(describe)).collect::<Result<_>>()?,
            formats: (workspace.join("crates").join(FORMATS_CRATE).exists())
                .then(|| describe(FORMATS_CRATE))
                .transpose()?,
        })
    }

    fn crates(&self) -> impl Iterator<Item = &Value> {
        [&self.public]
            .into_iter()
            .chain(&self.internal)
            .chain(&self.formats)
    }

    /// The documented `pub use` items at the public crate's root that name another crate's item, each
    /// as its source and its new name.
    fn exports_of_other_crates(&self) -> BTreeSet<(String, String)> {
        let index = &self.public["index"];
        let root = &index[self.public["root"].to_string()];
        let items = root["inner"]["module"]["items"]
            .as_array()
            .into_iter()
            .flatten();
        items
            .map(|id| &index[id.to_string()])
            .filter(|item| item["visibility"] == "public")
            .filter(|item| !item["attrs"].to_string().contains("doc(hidden)"))
            .map(|item| &item["inner"]["use"])
            .filter(|export| index.get(export["id"].to_string()).is_none())
            .filter_map(|export| {
                let [source, name] = ["source", "name"].map(|key| export[key].as_str());
                Some((source?.into(), name?.into()))
            })
            .collect()
    }

    /// Takes all but the `exports` out of each internal crate's root, so that they count as private.
    fn keep_internal_items(&mut self, exports: &BTreeSet<(String, String)>) -> Result<()> {
        for (name, json) in INTERNAL_CRATES.iter().zip(&mut self.internal) {
            let prefix = format!("{}::", name.replace('-', "_"));
            let is_exported = |item: &Value| {
                let name = item["inner"]["use"]["name"]
                    .as_str()
                    .or(item["name"].as_str());
                (exports.iter()).any(|(source, _)| {
                    source
                        .strip_prefix(&prefix)
                        .is_some_and(|it| Some(it) == name)
                })
            };
            let root = json["root"].to_string();
            let items = json["index"][&root]["inner"]["module"]["items"].as_array();
            let kept: Vec<Value> = (items.into_iter().flatten())
                .filter(|id| is_exported(&json["index"][id.to_string()]))
                .cloned()
                .collect();
            ensure!(
                !kept.is_empty(),
                "found no exported item of {name} in rustdoc's JSON"
            );
            json["index"][&root]["inner"]["module"]["items"] = kept.into();
        }
        Ok(())
    }
}
