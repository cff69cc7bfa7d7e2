//! The syntax and meaning of NumPy's basic indexing and of `numpy.transpose`'s axes.

use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};

/// `start:stop:step`, each part optional.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slice {
    pub start: Option<i128>,
    pub stop: Option<i128>,
    pub step: Option<i128>,
}

/// The positions `start`, `start + step`, ... that a [`Slice`] picks from an axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Positions {
    pub start: usize,
    pub len: usize,
    pub step: isize,
}

impl Slice {
    /// A lone `:`.
    pub const WHOLE: Slice = Slice {
        start: None,
        stop: None,
        step: None,
    };

    /// Python's `slice.indices`: negative bounds count from the end, then all are clamped.
    pub fn resolve(self, extent: usize) -> Result<Positions> {
        let step = self.step.unwrap_or(1);
        ensure!(step != 0, "a slice's step cannot be zero");
        let extent = extent as i128;
        let (low, high) = if step > 0 {
            (0, extent)
        } else {
            (-1, extent - 1)
        };
        let clamp = |bound: i128| if bound < 0 { bound + extent } else { bound }.clamp(low, high);
        let (first, last) = if step > 0 { (low, high) } else { (high, low) };
        let start = self.start.map_or(first, clamp);
        let stop = self.stop.map_or(last, clamp);
        let distance = ((stop - start) * step.signum()).max(0);
        let len = distance.unsigned_abs().div_ceil(step.unsigned_abs());
        // An unused start may lie outside the axis, and an unused step may overflow a stride.
        Ok(Positions {
            start: if len > 0 { start.try_into()? } else { 0 },
            len: len.try_into()?,
            step: if len > 1 { step.try_into()? } else { 1 },
        })
    }
}

/// One comma-separated part of a subscript.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Term {
    Slice(Slice),
    /// Picks one position and drops the axis.
    Integer(i128),
    NewAxis,
    Ellipsis,
}

impl FromStr for Term {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Term> {
        let bound = |part: &str| match part.trim() {
            "" | "None" => Ok(None),
            number => integer(number).map(Some),
        };
        let slice = |start, stop, step| {
            let (start, stop, step) = (bound(start)?, bound(stop)?, bound(step)?);
            Ok(Term::Slice(Slice { start, stop, step }))
        };
        match text.split(':').collect::<Vec<_>>()[..] {
            ["..." | "Ellipsis"] => Ok(Term::Ellipsis),
            ["None" | "newaxis" | "np.newaxis" | "numpy.newaxis"] => Ok(Term::NewAxis),
            [number] => integer(number)
                .map(Term::Integer)
                .context("expected an integer, start:stop:step, ... or None"),
            [start, stop] => slice(start, stop, ""),
            [start, stop, step] => slice(start, stop, step),
            _ => bail!("`{text}` has more parts than start:stop:step"),
        }
    }
}

/// A comma-separated list as Python writes it: brackets and a trailing comma are optional.
#[derive(Clone, Debug, PartialEq)]
pub struct List<T>(pub Vec<T>);

impl<T: FromStr<Err: Into<anyhow::Error>>> FromStr for List<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut text = text.trim();
        for (open, close) in [('[', ']'), ('(', ')')] {
            let inside = text.strip_prefix(open).and_then(|t| t.strip_suffix(close));
            text = inside.unwrap_or(text).trim();
        }
        text.split_terminator(',')
            .map(|item| item.trim().parse().map_err(Into::into))
            .collect::<Result<_>>()
            .map(List)
            .map_err(|error| format!("{error:#}"))
    }
}

/// Python's integers are unbounded. Saturating keeps their meaning, as no axis is that long.
fn integer(text: &str) -> Result<i128> {
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    let is_digits = |group: &str| !group.is_empty() && group.bytes().all(|b| b.is_ascii_digit());
    ensure!(
        digits.split('_').all(is_digits),
        "`{text}` is not an integer"
    );
    let size = digits.replace('_', "").parse().unwrap_or(i128::MAX);
    Ok(if text.starts_with('-') { -size } else { size })
}

/// The position that `index` names among `extent`, counting from the end if it is negative.
pub fn position(index: i128, extent: usize) -> Option<usize> {
    let index = if index < 0 {
        index + extent as i128
    } else {
        index
    };
    usize::try_from(index).ok().filter(|&index| index < extent)
}

/// Checks that `axes` names each of `rank` axes once, and makes negative ones positive.
pub fn permutation(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let count = axes.len();
    ensure!(
        count == rank,
        "the permutation names {count} axes, but the array has {rank}"
    );
    let mut resolved = Vec::new();
    for &axis in axes {
        let axis = position(axis.into(), rank)
            .with_context(|| format!("axis {axis} is out of bounds for an array of {rank} axes"))?;
        ensure!(
            !resolved.contains(&axis),
            "the permutation names axis {axis} twice"
        );
        resolved.push(axis);
    }
    Ok(resolved)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn picks(text: &str, extent: usize) -> Vec<isize> {
        let Ok(Term::Slice(slice)) = text.parse() else {
            panic!("{text} is not a slice");
        };
        let Positions { start, len, step } = slice.resolve(extent).unwrap();
        (0..len as isize)
            .map(|i| start as isize + i * step)
            .collect()
    }

    #[test]
    fn slices_pick_what_python_picks() {
        let huge = "9".repeat(50);
        assert_eq!(picks("1:-1", 5), [1, 2, 3]);
        assert_eq!(picks("::-2", 5), [4, 2, 0]);
        assert_eq!(picks("9:-9:-3", 5), [4, 1]);
        assert_eq!(picks("4:-1:-1", 5), [0; 0]);
        assert_eq!(picks("::-1", 0), [0; 0]);
        assert_eq!(picks(&format!("-{huge}:{huge}:{huge}"), 5), [0]);
        assert_eq!(picks(&format!("::-{huge}"), 5), [4]);
    }

    #[test]
    fn lists_take_optional_brackets_and_one_trailing_comma() {
        for text in ["2,-1", " [ 2 , -1 , ] ", "(2,-1,)", "[(2, -1)]"] {
            assert_eq!(text.parse(), Ok(List(vec![2, -1])), "{text}");
        }
        assert_eq!("()".parse(), Ok(List::<i64>(vec![])));
        for text in [",", "1,,", "1,,2", "[1", "1 2"] {
            assert!(text.parse::<List<i64>>().is_err(), "{text}");
        }
    }
}
