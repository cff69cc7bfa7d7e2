//! Layouts that were stored in each version of the format still open, with their meaning.
//!
//! The samples were encoded from `docs/datatype-format.md`, not by `to_bytes`. They never change.

use restride_layout::Scalar::{self, *};
use restride_layout::{Layout, LayoutError};

use crate::oracle::expand;
use crate::{Outcome, of, record};

/// Four layouts back to back: every scalar, every kind of node, a predefined scalar, and nothing.
const VERSION_1: &[u8] = include_bytes!("version-1.rsdt");

fn read_all(mut bytes: &[u8]) -> Result<Vec<Layout>, LayoutError> {
    let mut layouts = Vec::new();
    while !bytes.is_empty() {
        let (first, rest) = bytes.split_at(Layout::len_from_header(bytes)?);
        layouts.push(Layout::from_bytes(first)?);
        bytes = rest;
    }
    Ok(layouts)
}

/// The bounds, the true bounds and the type map.
fn meaning(layout: &Layout) -> ([isize; 4], Vec<(isize, Scalar)>) {
    let mut entries = Vec::new();
    expand(layout.root(), &mut entries);
    let (lb, true_lb) = (layout.lb(), layout.true_lb());
    (
        [lb, layout.extent(), true_lb, layout.true_extent()],
        entries,
    )
}

#[test]
fn version_1_opens_whole() -> Outcome {
    let [scalars, nodes, predefined, empty] = read_all(VERSION_1)?.try_into().unwrap();

    let by_code = [
        Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64, C64, C128, Byte,
    ];
    let entries = (0..).step_by(16).zip(by_code).collect();
    assert_eq!(meaning(&scalars), ([0, 248, 0, 241], entries));

    let repeat = |at: isize| [0, 8, -32, -24].map(|offset| (at + offset, F64));
    let ragged = |at: isize| [0, 4, -10].map(|offset| (at + offset, I16));
    let gather = [100, 400, 12].map(repeat).concat();
    let far = (1 << 40) + 100;
    let entries = [&gather[..], &ragged(600), &repeat(700), &ragged(far)].concat();
    assert_eq!(meaning(&nodes), ([-8, -1000, -20, far + 28], entries));

    assert_eq!(meaning(&predefined), ([0, 8, 0, 8], vec![(0, C64)]));
    assert_eq!(meaning(&empty), ([0; 4], vec![]));

    // Alignment and identity show in the padding of a struct.
    assert_eq!(record(&[(0, &scalars), (248, &of(U8))])?.extent(), 256);
    assert_eq!(record(&[(0, &predefined), (9, &of(C64))])?.extent(), 17);
    Ok(())
}
