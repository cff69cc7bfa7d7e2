//! One run of a plan: its addresses, and its index lists made ready for their readers.

use std::collections::HashSet;
use std::ptr;

use restride_layout::{Chunk, LIST_SLOTS, Side};

use super::binding::{Binding, BoundList};
use crate::gpu::{Gpu, Lease};
use crate::index::{DeviceList, Entries};
use crate::plan::{Drive, Request, Route};
use crate::{Error, IndexList, Plan, Result, Transfer};

/// Slots 0 and 1 hold each side's own list. These hold the positions that are left of an axis
/// once those with bad indices are taken out.
const POSITION_SLOTS: [u8; 2] = [2, 3];

pub(crate) struct Job {
    pub plan: Plan,
    pub addresses: [usize; 2],
    pub lists: [Option<Entries>; LIST_SLOTS],
    /// Entries to skip in each list.
    list_starts: [usize; LIST_SLOTS],
    /// A bad index in a list that was downloaded.
    skipped: Option<Error>,
    /// Where kernels report a bad index for each side. No bad index is 0.
    report: Option<Lease>,
}

impl Job {
    pub fn new(plan: &Plan, transfer: &Transfer<'_>) -> Job {
        let [dst, src] = &transfer.views;
        Job {
            plan: plan.clone(),
            addresses: [dst.origin(), src.origin()],
            lists: [
                dst.selection.entries().cloned(),
                src.selection.entries().cloned(),
                None,
                None,
            ],
            list_starts: [0; LIST_SLOTS],
            skipped: None,
            report: None,
        }
    }

    /// The job of one chunk of this one, whose source is dense at `source`. Lists are on the host.
    pub fn for_chunk(&self, plan: &Plan, chunk: &Chunk, source: usize) -> Job {
        Job {
            plan: plan.clone(),
            addresses: [
                self.addresses[0].wrapping_add_signed(chunk.dst_shift),
                source,
            ],
            lists: self.lists.clone(),
            list_starts: chunk.list_starts,
            skipped: None,
            report: None,
        }
    }

    pub fn has_lists(&self) -> bool {
        self.lists.iter().any(Option::is_some)
    }

    pub fn span(&self, stage: &'static str) -> tracing::Span {
        let request = self.plan.request();
        let [dst, src] = &request.ends;
        tracing::debug_span!("copy", stage, bytes = request.bytes(), from = %src.memory, to = %dst.memory)
    }

    /// Whether there is a device list that cannot be read where it is. Only a lone kernel can skip
    /// a bad row on both sides.
    pub fn must_download_lists(&self, drive: Drive) -> bool {
        self.lists
            .iter()
            .flatten()
            .any(|entries| match (entries, self.plan.route(drive)) {
                (Entries::Host(_), _) | (_, Route::Empty) => false,
                (Entries::Device(list), Route::Direct(step)) => {
                    step.gpu().is_none() || step.gpu() != list.gpu()
                }
                (Entries::Device(_), _) => true,
            })
    }

    /// Replaces device lists with host lists, and plans around the rows that must be skipped.
    pub fn download_lists(
        &mut self,
        download: impl Fn(&DeviceList) -> Result<IndexList>,
    ) -> Result<()> {
        let mut request = self.plan.request().clone();
        let mut downloaded = Vec::new();
        for side in Side::BOTH {
            if let Some(Entries::Device(list)) = &self.lists[side as usize] {
                self.lists[side as usize] = Some(Entries::Host(download(list)?));
                downloaded.push(side);
            }
        }
        for side in downloaded {
            self.drop_bad_rows(&mut request, side);
        }
        if request.nest != self.plan.request().nest {
            self.plan = self.plan.with_request(request);
        }
        Ok(())
    }

    fn drop_bad_rows(&mut self, request: &mut Request, side: Side) {
        let slot = side as u8;
        let axis = request
            .nest
            .axes
            .iter_mut()
            .find(|axis| axis.step(side).list == Some(slot));
        let (Some(axis), Some(Entries::Host(list))) = (axis, &self.lists[side as usize]) else {
            return;
        };
        let axis_len = request.bounds[side as usize];
        let is_good = |index: i64| usize::try_from(index).is_ok_and(|index| index < axis_len);
        let bad = list.iter().find(|&index| !is_good(index));
        // Two threads must never write one row, so a repeated destination keeps its first value.
        let has_repeats = side == Side::Destination && list.repeated().is_some();
        if bad.is_none() && !has_repeats {
            return;
        }
        self.skipped = self.skipped.take().or(bad.map(|index| Error::BadIndex {
            side,
            index,
            axis_len,
        }));
        let mut written = HashSet::new();
        let kept: Vec<usize> = (0..list.len())
            .filter(|&at| is_good(list.get(at)) && (!has_repeats || written.insert(list.get(at))))
            .collect();
        for step in [&mut axis.dst, &mut axis.src] {
            let slot = usize::from(*step.list.get_or_insert(POSITION_SLOTS[side as usize]));
            let old = self.lists[slot].as_ref().and_then(Entries::on_host);
            if old.is_none() {
                request.bounds[slot] = axis.len;
            }
            let entries: Vec<i64> = kept
                .iter()
                .map(|&at| old.map_or(at as i64, |old| old.get(at)))
                .collect();
            self.lists[slot] = Some(Entries::Host(IndexList::new(&entries)));
        }
        axis.len = kept.len();
    }

    /// Uploads the host lists that kernels read. The binding is valid while this job and the
    /// transfer's memory live.
    pub fn bind(&mut self, drive: Drive) -> Result<Binding> {
        let mut binding = Binding {
            addresses: self.addresses,
            lists: Default::default(),
        };
        if !self.has_lists() {
            return Ok(binding);
        }
        let readers = self.plan.route(drive).list_readers();
        for (slot, entries) in self.lists.iter().enumerate() {
            let (entries, wide, report) = match (entries, readers[slot]) {
                (Some(Entries::Host(list)), reader) => (list.address(reader)?, list.is_wide(), 0),
                (Some(Entries::Device(list)), Some(gpu)) => {
                    let report = match &self.report {
                        Some(report) => report,
                        None => self
                            .report
                            .insert(Gpu::open(gpu)?.reports.lease(size_of::<[i64; 2]>())?),
                    };
                    (
                        list.extent.address,
                        list.wide,
                        report.address + slot * size_of::<i64>(),
                    )
                }
                _ => continue,
            };
            binding.lists[slot] = BoundList {
                entries,
                bound: self.plan.request().bounds[slot],
                report,
                wide: wide.into(),
            };
        }
        self.clear_report();
        Ok(binding.skipping(self.list_starts))
    }

    /// Forgets what kernels have reported. None may be running.
    pub fn clear_report(&self) {
        if let Some(report) = &self.report {
            // SAFETY: the lease is pinned memory of this size, which nothing else is using.
            unsafe { report_pointer(report).write_volatile([0; 2]) };
        }
    }

    /// Reports a row that was skipped. The run must have ended.
    pub fn outcome(&self) -> Result<()> {
        let reported = self.report.as_ref().and_then(|report| {
            // SAFETY: the lease is pinned memory of this size, and its kernel has ended.
            let found = unsafe { report_pointer(report).read_volatile() };
            Side::BOTH
                .into_iter()
                .zip(found)
                .find(|(_, index)| *index != 0)
        });
        let reported = reported.map(|(side, index)| Error::BadIndex {
            side,
            index,
            axis_len: self.plan.request().bounds[side as usize],
        });
        self.skipped.clone().or(reported).map_or(Ok(()), Err)
    }
}

fn report_pointer(report: &Lease) -> *mut [i64; 2] {
    ptr::with_exposed_provenance_mut(report.address)
}
