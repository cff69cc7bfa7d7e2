//! Reads and validates the benchmark's cases.

use std::fs;
use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use restride::Strided;
use serde::Deserialize;

use super::Direction;
use super::route::Route;
use crate::element::Element;
use crate::indexing::{Positions, Slice, permutation};

const BUILT_IN: &str = include_str!("../../workloads.json");
const INDEX_SEED: u64 = 1;

#[derive(Deserialize)]
struct File {
    cases: Vec<Entry>,
}

/// A case as written. A misspelt field would otherwise quietly time a dense copy.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: String,
    job: Option<String>,
    dtype: Element,
    shape: Vec<usize>,
    #[serde(default)]
    slices: Vec<[Option<i128>; 3]>,
    perm: Option<Vec<i64>>,
    take: Option<usize>,
    routes: Vec<Route>,
}

/// The view `base[slices].transpose(perm)`, or the rows `base[index]`, of a C-order array.
pub struct Case {
    pub name: String,
    pub job: Option<String>,
    pub routes: Vec<Route>,
    pub base: Strided,
    /// One for each axis of `base`.
    pub slices: Vec<Positions>,
    pub perm: Vec<usize>,
    take: Option<usize>,
    pub(super) index: OnceLock<Vec<i64>>,
}

pub fn load(path: Option<&Path>) -> Result<Vec<Case>> {
    match path {
        None => parse(BUILT_IN),
        Some(path) => fs::read_to_string(path)
            .map_err(Into::into)
            .and_then(|text| parse(&text))
            .with_context(|| format!("cannot read {}", path.display())),
    }
}

pub fn parse(text: &str) -> Result<Vec<Case>> {
    let file: File = serde_json::from_str(text)?;
    let resolve = |entry| Case::new(entry).with_context(|| format!("case {}", entry.name));
    file.cases.iter().map(resolve).collect()
}

impl Case {
    fn new(entry: &Entry) -> Result<Case> {
        let rank = entry.shape.len();
        ensure!(rank > 0, "its shape has no axes");
        ensure!(entry.slices.len() <= rank, "it has more slices than axes");
        ensure!(
            entry.take.is_none() || (entry.slices.is_empty() && entry.perm.is_none()),
            "`take` does not combine with `slices` or `perm`"
        );
        let (rows, take) = (entry.shape[0], entry.take.unwrap_or(0));
        ensure!(take <= rows, "it takes {take} of only {rows} rows");
        // An empty array may have any other extents, whose product could overflow.
        ensure!(!entry.shape.contains(&0), "its array is empty");
        let slices = entry.shape.iter().enumerate().map(|(axis, &extent)| {
            let [start, stop, step] = entry.slices.get(axis).copied().unwrap_or_default();
            Slice { start, stop, step }.resolve(extent)
        });
        let case = Case {
            name: entry.name.clone(),
            job: entry.job.clone(),
            routes: entry.routes.clone(),
            base: Strided::dense(entry.dtype.size(), &entry.shape)?,
            slices: slices.collect::<Result<_>>()?,
            perm: match &entry.perm {
                Some(axes) => permutation(axes, rank)?,
                None => (0..rank).collect(),
            },
            take: entry.take,
            index: OnceLock::new(),
        };
        ensure!(
            case.bytes() > 0,
            "it selects nothing (slices are NumPy's: a stop of -1 is the last position, and null runs to the end)"
        );
        Ok(case)
    }

    /// The view, before any index list picks its rows.
    pub fn strided(&self) -> Result<Strided> {
        let mut view = self.base.clone();
        for (axis, picked) in self.slices.iter().enumerate() {
            view = view.slice(axis, picked.start, picked.len, picked.step)?;
        }
        Ok(view.permute(&self.perm)?)
    }

    /// The rows of a gather. Choosing them visits every row, so it waits until the array is known
    /// to fit in memory.
    pub fn index(&self) -> Option<&[i64]> {
        let (rows, take) = (self.base.shape()[0], self.take?);
        Some(self.index.get_or_init(|| random_rows(rows, take)))
    }

    pub fn dense_shape(&self) -> Vec<usize> {
        let extent = |&axis: &usize| match self.take {
            Some(take) if axis == 0 => take,
            _ => self.slices[axis].len,
        };
        self.perm.iter().map(extent).collect()
    }

    /// The bytes that are copied.
    pub fn bytes(&self) -> usize {
        self.dense_shape().iter().product::<usize>() * self.base.element_size()
    }

    /// The sizes of the whole source and destination arrays.
    pub fn array_bytes(&self, direction: Direction) -> (usize, usize) {
        match direction {
            Direction::ViewToDense => (self.base.bytes(), self.bytes()),
            Direction::DenseToView => (self.bytes(), self.base.bytes()),
        }
    }
}

/// The first `take` entries of a seeded random permutation, without making all of it.
fn random_rows(rows: usize, take: usize) -> Vec<i64> {
    let mut random = fastrand::Rng::with_seed(INDEX_SEED);
    let mut index = random.choose_multiple(0..rows as i64, take);
    random.shuffle(&mut index);
    index
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mutations::mutations;

    #[test]
    fn built_in_cases_have_their_published_sizes() {
        let cases = load(None).unwrap();
        let bytes = |name| cases.iter().find(|case| case.name == name).unwrap().bytes();
        assert_eq!(bytes("halo_x3"), 506 * 506 * 3 * 8);
        assert_eq!(bytes("crop_u8"), 64 * 1024 * 1024 * 3);
        assert_eq!(bytes("kv_blocks_32k"), 4096 * 32768);
    }

    #[test]
    fn gathered_rows_can_be_read() {
        assert!(parse(include_str!("../../gathered_rows.json")).is_ok());
    }

    #[test]
    fn pitched_rows_are_as_their_names_say() {
        for case in parse(include_str!("../../pitched_rows.json")).unwrap() {
            let (width, pitch) = (case.bytes() >> 20, case.base.bytes() >> 20);
            assert_eq!(case.name, format!("rows_{width}_pitch_{pitch}"));
        }
    }

    #[test]
    fn a_damaged_file_is_refused_or_gives_consistent_cases() {
        let pieces = [
            "0",
            "1",
            "-1",
            "null",
            "[]",
            "[",
            "]",
            ",",
            "1e3",
            "4294967296",
            "9223372036854775807",
            "-170141183460469231731687303715884105728",
            "\"take\": 3,",
            "\"perm\": [0],",
        ];
        let mut accepted = 0;
        for text in mutations(include_str!("../../tests/small_workloads.json"), &pieces) {
            for case in parse(&text).unwrap_or_default() {
                assert!((1..=case.base.bytes()).contains(&case.bytes()), "{text}");
                let view = case.strided().unwrap();
                assert!(view.span().start >= 0 && view.span().end as usize <= case.base.bytes());
                assert_eq!(view.shape()[1..], case.dense_shape()[1..], "{text}");
                accepted += 1;
            }
        }
        assert!(accepted > 0);
    }
}
