//! The section's cases, by name and route. Nothing is built until a case is chosen.

use anyhow::Result;

use super::job::{Job, Packing};
use super::numbers::{self, MATRIX_SIDE};
use super::typed::SendList::{Ascending, Shuffled};
use super::{batches, typed};
use crate::bench::route::Route;

type Make = fn(Packing) -> Result<Job>;

pub struct Case {
    pub name: &'static str,
    /// What the report calls its direction.
    pub action: &'static str,
    pub routes: Vec<Route>,
    make: Box<dyn Fn() -> Result<Job> + Sync>,
}

impl Case {
    fn new(
        name: &'static str,
        action: &'static str,
        routes: &[&str],
        make: impl Fn() -> Result<Job> + Sync + 'static,
    ) -> Case {
        let route = |name: &&str| name.parse().expect("the routes here are spelt correctly");
        Case {
            name,
            action,
            routes: routes.iter().map(route).collect(),
            make: Box::new(make),
        }
    }

    pub(super) fn job(&self) -> Result<Job> {
        (self.make)()
    }
}

const PACKED_AND_UNPACKED: [(&str, Make); 12] = [
    ("halo26", batches::halo26),
    ("nas_lu_y", |way| typed::nas_lu_y()?.whole(way)),
    ("nas_mg_x", |way| typed::nas_mg_x()?.whole(way)),
    ("milc", |way| typed::milc()?.whole(way)),
    ("wrf", |way| typed::wrf()?.whole(way)),
    ("lammps_small", |way| {
        typed::lammps(30_000, Ascending)?.whole(way)
    }),
    ("lammps", |way| {
        typed::lammps(10_000_000, Ascending)?.whole(way)
    }),
    ("lammps_shuffled", |way| {
        typed::lammps(10_000_000, Shuffled)?.whole(way)
    }),
    ("fft2d", |way| typed::fft2d()?.whole(way)),
    ("records", |way| typed::records()?.whole(way)),
    ("ragged", |way| typed::ragged()?.whole(way)),
    ("ragged_bytes", |way| typed::ragged_bytes()?.whole(way)),
];

const PARTLY_PACKED: [(&str, Make); 3] = [
    ("fft2d_half", |way| typed::fft2d()?.middle_half(way)),
    ("records_half", |way| typed::records()?.middle_half(way)),
    ("ragged_half", |way| typed::ragged()?.middle_half(way)),
];

pub fn cases() -> Vec<Case> {
    let pack = |name, routes: &[&str], make: Make| {
        Case::new(name, "pack", routes, move || make(Packing::Pack))
    };
    let unpack = |name, routes: &[&str], make: Make| {
        Case::new(name, "unpack", routes, move || make(Packing::Unpack))
    };
    let mut cases = Vec::new();
    for (name, make) in PACKED_AND_UNPACKED {
        cases.push(pack(name, &["dd", "dp", "hh"], make));
        cases.push(unpack(name, &["dd", "pd", "hh"], make));
    }
    cases.push(pack("kv_layers", &["dp"], batches::kv_layers));
    cases.push(unpack("kv_layers", &["pd"], batches::kv_layers));
    cases.extend(PARTLY_PACKED.map(|(name, make)| pack(name, &["dd", "dp", "hh"], make)));
    let convert = |name, make: fn() -> Result<Job>| Case::new(name, "convert", &["dd", "hd"], make);
    cases.extend([
        convert("f32_to_bf16", || numbers::f32_to_bf16(0..MATRIX_SIDE)),
        convert("f32_to_bf16_sliced", || {
            numbers::f32_to_bf16(3..MATRIX_SIDE - 4)
        }),
        convert("u8_to_planar_f16", numbers::u8_to_planar_f16),
        Case::new("sum_interior", "sum", &["dd"], numbers::sum_interior),
    ]);
    cases
}

#[cfg(test)]
mod tests {
    use restride::{Region, RegionMut};

    use super::*;

    /// This covers the cases that no route without a GPU runs. The memory is never touched.
    #[test]
    fn every_case_builds_and_its_runs_fill_its_packed_size() -> Result<()> {
        for case in cases() {
            let job = case.job()?;
            let mut numbers = 0;
            (job.runs)(&mut |run| numbers += run.len);
            let (_, number_size) = job.arithmetic.number_sizes();
            assert_eq!(numbers * number_size, job.packed_bytes, "{}", case.name);

            let [sources, mut destinations] = [job.source, job.destination].map(|arrays| {
                let zeroed = |_| vec![0_u8; arrays.bytes_each];
                (0..arrays.count).map(zeroed).collect::<Vec<_>>()
            });
            let sources: Vec<_> = sources.iter().map(Region::from).collect();
            let mut destinations: Vec<_> = destinations.iter_mut().map(RegionMut::from).collect();
            drop((job.build)(&mut destinations, &sources)?);
        }
        assert_eq!(batches::halo26(Packing::Pack)?.packed_bytes, 77_280_768);
        Ok(())
    }
}
