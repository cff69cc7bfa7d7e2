//! For each tuning size, the values to try and the kinds of copy that it affects.
//!
//! A threshold has a probe between each pair of neighbouring values, so that each step changes the
//! route of one.

use restride::{Scalar, Strided};

use super::probe::{Form, Probe, ragged, rows, transposed};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

pub struct Search {
    pub values: Vec<usize>,
    pub probes: Vec<Probe>,
    /// Whether the size limits what a copy takes from other work on the machine.
    pub is_cap: bool,
}

impl Search {
    fn new(values: &[usize], probes: impl IntoIterator<Item = impl Into<Vec<Probe>>>) -> Search {
        Search {
            values: values.to_vec(),
            probes: probes.into_iter().flat_map(Into::into).collect(),
            is_cap: false,
        }
    }

    fn cap(self) -> Search {
        Search {
            is_cap: true,
            ..self
        }
    }
}

/// An upload of `view` from host memory of this letter, and a download into it.
fn both_ways(host: char, view: impl Into<Form> + Clone) -> [Probe; 2] {
    [
        Probe::packing(&format!("{host}d"), view.clone()),
        Probe::unpacking(&format!("d{host}"), view),
    ]
}

/// Rows of a cropped array: long, and aligned to only 8 bytes.
fn interior(bytes: usize) -> Strided {
    rows(bytes, 2040, 2048)
}

/// `None` for a size that has no probes.
pub fn search_for(size: &str) -> Option<Search> {
    let kib = |values: &[usize]| Vec::from_iter(values.iter().map(|value| value * KIB));
    let mib = |values: &[usize]| Vec::from_iter(values.iter().map(|value| value * MIB));
    let pack = |route, view: Strided| Probe::packing(route, view);
    let unpack = |route, view: Strided| Probe::unpacking(route, view);
    let large_views = || [interior(128 * MIB), transposed(128 * MIB, 4)];
    Some(match size {
        "rows_block" => Search::new(
            &[64, 128, 256, 512],
            [
                rows(2 * MIB, 24, 1024),
                rows(64 * MIB, 12, 16),
                rows(128 * MIB, 512, 640),
                interior(128 * MIB),
            ]
            .map(|view| [pack("dd", view.clone()), unpack("dd", view)]),
        ),
        "link_blocks" => Search::new(
            &[4, 8, 12, 16, 24, 32, 48, 64],
            [rows(32 * MIB, 32 * KIB, 64 * KIB), interior(32 * MIB)]
                .map(|view| both_ways('p', view)),
        )
        .cap(),
        "tile_bytes" => Search::new(
            &kib(&[16, 64, 256, 1024]),
            [32, 128, 512]
                .map(|size| [1, 4].map(|element| pack("dd", transposed(size * KIB, element)))),
        ),
        "box_bytes" => Search::new(
            &kib(&[512, 1024, 2048, 4096, 8192]),
            [768, 1536, 3072, 6144]
                .map(|size| [3, 6].map(|element| pack("dd", transposed(size * KIB, element)))),
        ),
        "shifted_word" => Search::new(
            &[0, 1, 2, 4, 8],
            [1, 2, 4, 8].map(|word| {
                let view = rows(64 * MIB, 1024 - word, 1024);
                [pack("dd", view.clone()), unpack("dd", view)]
            }),
        ),
        "link_shifted_word" => Search::new(
            &[0, 1, 2, 4, 8],
            [1, 2, 4, 8].map(|word| both_ways('p', rows(8 * MIB, 1024 - word, 1024))),
        ),
        "shifted_run" => Search::new(
            &[32, 64, 128, 256, 512],
            [48, 96, 192, 384].map(|mean| {
                let [bytes, pairs] =
                    [Scalar::U8, Scalar::U16].map(|word| ragged(32 * MIB, word, mean));
                let [up, down] = both_ways('p', ragged(4 * MIB, Scalar::U8, mean));
                [
                    Probe::packing("dd", bytes.clone()),
                    Probe::unpacking("dd", bytes),
                    Probe::packing("dd", pairs.clone()),
                    Probe::unpacking("dd", pairs),
                    up,
                    down,
                ]
            }),
        ),
        "link_piece" => Search::new(
            &[8, 16, 32, 64, 128],
            [8, 16, 32, 64].map(|run| {
                let [up, down] = both_ways('p', rows(run * 64 * KIB, run, 4 * KIB));
                [up, down, unpack("dp", rows(4 * MIB, run, run + 8))]
            }),
        ),
        "link_short_pieces" => Search::new(
            &kib(&[2, 8, 32, 128]),
            [4, 16, 64].map(|pieces| {
                let [up, down] = both_ways('p', rows(8 * pieces * KIB, 8, 4 * KIB));
                [up, down, unpack("dp", rows(8 * pieces * KIB, 8, 24))]
            }),
        ),
        "link_staging_bytes" => Search::new(
            &kib(&[16, 64, 256, 1024, 4096]),
            [32, 128, 512, 2048].map(|size| both_ways('p', transposed(size * KIB, 4))),
        ),
        "driver_copy_run" => Search::new(
            &kib(&[256, 1024, 4096, 16384]),
            [512, 2048, 8192].map(|run| both_ways('p', rows(32 * MIB, run * KIB, 2 * run * KIB))),
        ),
        "pipeline_threads" => Search::new(
            &[2, 4, 6, 8, 12, 16],
            [
                interior(32 * MIB),
                interior(128 * MIB),
                transposed(128 * MIB, 4),
            ]
            .map(|view| both_ways('h', view)),
        )
        .cap(),
        "smallest_chunk" => Search::new(
            &kib(&[256, 512, 1024, 2048, 4096]),
            [1, 4, 12].map(|size| {
                let [up, down] = both_ways('h', interior(size * MIB));
                [up, down, pack("hd", interior(size * MIB)).queued()]
            }),
        ),
        "blocking_chunk" => Search::new(
            &mib(&[1, 2, 4, 8, 16]),
            large_views().map(|view| both_ways('h', view)),
        ),
        "queued_chunk" => Search::new(
            &mib(&[2, 4, 8, 16]),
            [
                both_ways('h', interior(128 * MIB)).map(Probe::queued),
                both_ways('p', transposed(64 * MIB, 4)),
            ],
        ),
        "batch_alone_bytes" => Search::new(
            &mib(&[2, 8, 32, 128]),
            [4, 16, 48].map(|size| {
                ["dd", "pd", "hh"].map(|route| pack(route, interior(size * MIB)).batched(3))
            }),
        ),
        "batch_class_bytes" => Search::new(
            &kib(&[128, 256, 512, 1024, 2048]),
            [24, 48, 96, 192].map(|each| {
                [interior(each * KIB), transposed(each * KIB, 4)]
                    .map(|view| pack("dd", view).batched(8))
            }),
        ),
        "streaming_bytes" => Search::new(
            &mib(&[4, 8, 16, 32, 64, 128]),
            [6, 12, 24, 48, 80].map(|size| {
                let view = interior(size * MIB);
                [pack("hh", view.clone()), unpack("dh", view)]
            }),
        ),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use restride::Tuning;

    use super::*;

    #[test]
    fn every_size_has_a_search_of_values_that_it_allows() {
        let mut tuning = Tuning::default();
        let sizes = Vec::from_iter(tuning.sizes());
        for (name, ..) in sizes {
            for value in search_for(name).expect(name).values {
                assert!(tuning.set(name, value).is_ok(), "{name} = {value}");
            }
        }
    }
}
