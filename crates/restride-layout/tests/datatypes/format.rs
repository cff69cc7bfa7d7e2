//! The serialised form.

use restride_layout::Scalar::{F64, I16, U8};
use restride_layout::{Layout, LayoutError};

use crate::limits::exercise;
use crate::typemap::{Rng, random};
use crate::{Outcome, of, record};

/// Version 1 of [`sample`]. Later versions of the library must go on reading it.
#[rustfmt::skip]
const VERSION_1: &[u8] = &[
    b'R', b'S', b'D', b'T', 1, 59, 0, 0, 0, 0, 0, 0, 0,
    0, 208, 9, 0, 208, 9, 128, 1, 8, 3, // bounds, offset, alignment, nesting
    0, 12, 2,                           // node 0: a run
    1, 0, 63, 3,                        // node 1: a repeat
    2, 1, 3, 0, 216, 4, 200, 1,         // node 2: a gather
    0, 6, 1,                            // node 3: a run
    3, 3, 4, 2, 0, 2, 20, 1,            // node 4: a ragged list
    4, 3, 0, 2, 232, 6, 4, 176, 8, 1,   // node 5: a sequence
];

/// Has a node of every kind, one of them shared.
fn sample() -> Result<Layout, LayoutError> {
    let vector = Layout::vector(3, 2, -4, &of(F64))?;
    let gather = Layout::hindexed_block(1, &[0, 300, 100], &vector)?;
    let ragged = Layout::indexed(&[2, 1], &[0, 5], &of(I16))?;
    record(&[(64, &gather), (500, &ragged), (600, &vector)])
}

/// A layout of one byte's bounds around the given nodes.
fn with_nodes(nodes: &[u8]) -> Vec<u8> {
    let body = [&[0, 2, 0, 2, 0, 1, 1], nodes].concat();
    let len = (Layout::HEADER_LEN + body.len()) as u64;
    [b"RSDT\x01".as_slice(), &len.to_le_bytes(), &body].concat()
}

#[test]
fn version_1_stays_as_it_is() -> Outcome {
    assert_eq!(sample()?.to_bytes(), VERSION_1);
    assert_eq!(Layout::from_bytes(VERSION_1)?, sample()?);
    assert_eq!(
        Layout::len_from_header(&VERSION_1[..Layout::HEADER_LEN])?,
        VERSION_1.len()
    );
    Ok(())
}

#[test]
fn layouts_come_back_equal_and_know_their_length() -> Outcome {
    for (layout, _) in (0..2000).map(random) {
        let bytes = layout.to_bytes();
        let longer = [&bytes[..], b"more"].concat();
        assert!(Layout::from_bytes(&longer).is_err());
        let (read, len) = (
            Layout::from_bytes(&bytes)?,
            Layout::len_from_header(&longer)?,
        );
        assert_eq!((&read, len), (&layout, bytes.len()));
        assert_eq!(read.to_bytes(), bytes);
    }
    Ok(())
}

#[test]
fn a_scalar_comes_back_as_the_same_type() -> Outcome {
    let read = Layout::from_bytes(&of(F64).to_bytes())?;
    assert_eq!(record(&[(0, &read), (9, &of(F64))])?.extent(), 17);
    Ok(())
}

#[test]
fn every_truncation_and_other_version_is_refused() {
    for len in 0..VERSION_1.len() {
        assert!(Layout::from_bytes(&VERSION_1[..len]).is_err());
    }
    let mut later = VERSION_1.to_vec();
    later[4] = 2;
    // A later version may change all that follows its number.
    for bytes in [&later[..], &later[..5]] {
        let error = Layout::from_bytes(bytes).unwrap_err();
        assert!(matches!(
            error,
            LayoutError::UnknownVersion {
                version: 2,
                supported: 1,
                ..
            }
        ));
        assert!(error.to_string().contains("version 2 of the format"));
    }
}

#[test]
fn corruption_gives_an_error_or_a_valid_layout() {
    let mut rng = Rng(3);
    for (layout, _) in (0..1000).map(random) {
        for _ in 0..30 {
            let mut bytes = layout.to_bytes();
            for _ in 0..1 + rng.below(3) {
                let (place, any) = (rng.below(bytes.len()), rng.below(256) as u8);
                bytes[place] = rng.pick(&[0, 1, 2, 0xff, any]);
            }
            if let Ok(read) = Layout::from_bytes(&bytes) {
                exercise(&read);
            }
        }
    }
}

#[test]
fn nodes_that_break_the_rules_are_refused() {
    let byte = [0, U8 as u8, 1];
    let huge = [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f];
    assert!(Layout::from_bytes(&with_nodes(&byte)).is_ok());
    let broken: [(&str, &[&[u8]]); 10] = [
        ("no node", &[]),
        ("outside the true bounds", &[&[0, U8 as u8, 2]]),
        ("its own child", &[&[1, 0, 0, 2]]),
        ("a repeat of one", &[&byte, &[1, 0, 0, 1]]),
        ("an empty child", &[&[0, U8 as u8, 0], &[1, 0, 0, 2]]),
        ("an empty block", &[&byte, &[3, 0, 0, 2, 0, 1, 0, 0]]),
        (
            "a list that starts off the origin",
            &[&byte, &[2, 0, 2, 2, 0]],
        ),
        ("a list longer than the data", &[&byte, &[2, 0], &huge]),
        ("too many bytes", &[&byte, &[1, 0, 0], &huge, &[1, 1, 0, 2]]),
        ("an endless number", &[&[0xff; 40]]),
    ];
    for (what, nodes) in broken {
        assert!(
            Layout::from_bytes(&with_nodes(&nodes.concat())).is_err(),
            "{what}"
        );
    }
}

#[test]
fn a_chain_too_deep_for_the_stack_is_refused() {
    let mut nodes = vec![0, U8 as u8, 1];
    for below in 0..16_000u16 {
        nodes.extend([4, 2, 0, 0, 0, below as u8 | 0x80, (below >> 7) as u8]);
    }
    assert!(Layout::from_bytes(&with_nodes(&nodes)).is_err());
}

#[test]
fn a_tree_of_the_greatest_depth_cannot_be_repeated() -> Outcome {
    // Each node is a sequence of the one before and, two bytes further on, the first.
    let mut numbers = vec![0, 2 * 511, 0, 2 * 511, 0, 1, 1, 0, 1, 1];
    numbers.extend((1..256).flat_map(|node| [4, 2, 0, node - 1, 4 * node, 0]));
    let mut bytes = VERSION_1[..13].to_vec();
    for number in numbers {
        bytes.extend((number >= 128).then_some(number as u8 | 128));
        bytes.push(if number >= 128 { number >> 7 } else { number } as u8);
    }
    let len = bytes.len() as u64;
    bytes[5..13].copy_from_slice(&len.to_le_bytes());
    let deepest = Layout::from_bytes(&bytes)?;
    assert_eq!(deepest.measure(1), Some((256, 0..511)));
    assert!(deepest.repeated(2).is_err());
    assert_eq!(deepest.measure(2), None);
    Ok(())
}
