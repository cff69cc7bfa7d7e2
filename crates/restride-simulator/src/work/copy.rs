//! Dense copies.

use std::sync::Arc;

use parking_lot::MutexGuard;

use crate::driver::{Driver, Handle, Locked};
use crate::memory::{Agent, Allocation, Kind};
use crate::settings;
use crate::status::*;

#[derive(Clone)]
pub struct Copy {
    dst: Side,
    src: Side,
    bytes: usize,
    agent: Agent,
    /// Whether it goes straight from one GPU to another.
    is_peer_to_peer: bool,
    /// Whether the call returns only when the copy has run.
    pub is_synchronous: bool,
}

#[derive(Clone)]
enum Side {
    /// Memory that the driver knew when the copy was asked for, and must still know when it runs.
    Known(u64),
    Pageable(u64),
    /// A pageable source, which the driver reads before the call returns.
    Staged(Arc<[u8]>),
}

/// Bytes that stay allocated while this lives.
pub struct Span(Option<Arc<Allocation>>, u64);

impl Span {
    pub fn reach(
        driver: &Driver,
        address: u64,
        bytes: usize,
        context: Handle,
        agent: Agent,
    ) -> Result<Span> {
        let allocation = driver
            .reach(address, context, agent)
            .map_err(|reason| violation(ILLEGAL_ADDRESS, reason))?;
        check_end(&allocation, address, bytes)?;
        Ok(Span(Some(allocation), address))
    }

    pub fn start(&self) -> *mut u8 {
        match self {
            Span(Some(allocation), address) => allocation
                .contents()
                .wrapping_add(allocation.offset_of(*address)),
            Span(None, address) => *address as *mut u8,
        }
    }
}

fn check_end(allocation: &Allocation, address: u64, bytes: usize) -> Result {
    match bytes.saturating_sub(allocation.bytes - allocation.offset_of(address)) {
        0 => Ok(()),
        excess => Err(violation(
            INVALID_VALUE,
            format!(
                "{bytes} bytes at {address:#x} ({}) end {excess} past their allocation",
                allocation.place()
            ),
        )),
    }
}

impl Copy {
    /// Checks what can be checked when the copy is asked for, and logs it.
    ///
    /// # Safety
    /// A side that the driver does not know is host memory that stays valid for as long as the
    /// real driver needs it: during the call, or for every replay of a captured copy.
    pub unsafe fn new(
        driver: &Driver,
        stream: Handle,
        [dst, src]: [u64; 2],
        bytes: usize,
        agent: Agent,
    ) -> Result<Copy> {
        let [to, from] = [dst, src].map(|address| driver.memory.find(address));
        for (address, allocation) in [(dst, to), (src, from)] {
            let is_valid = address != 0 && !driver.memory.is_dangling(address);
            require(
                is_valid,
                INVALID_VALUE,
                "a side is null, has been freed, or lies outside its allocation",
            )?;
            let Some(allocation) = allocation else {
                continue;
            };
            // A correct program may try a copy that runs on into the next allocation on a GPU.
            let end = address + (allocation.bytes - allocation.offset_of(address)) as u64;
            let has_neighbour = !allocation.is_on_host() && driver.memory.find(end).is_some();
            if has_neighbour && bytes as u64 > end - address {
                return Err(INVALID_VALUE.into());
            }
            check_end(allocation, address, bytes)?;
        }
        require(
            dst.abs_diff(src) >= bytes as u64,
            INVALID_VALUE,
            "the two sides overlap",
        )?;
        let stream = &driver.streams[&stream];
        let is_device = |side: &&Arc<Allocation>| !side.is_on_host() && side.kind != Kind::Managed;
        let crossing = (to.filter(is_device).zip(from.filter(is_device)))
            .filter(|(to, from)| to.gpu != from.gpu);
        let is_mapped = |side| driver.is_mapped_in(side, stream.context);
        let is_peer_to_peer = crossing.is_some_and(|(to, from)| is_mapped(to) && is_mapped(from));
        settings::log(|| {
            let via = match crossing {
                None => "",
                Some(_) if is_peer_to_peer => " via=peer",
                Some(_) => " via=host",
            };
            let [to, from] =
                [to, from].map(|side| side.map_or("pageable".to_owned(), |side| side.place()));
            format!(
                "copy gpu={} bytes={bytes} from={from} to={to}{via}",
                driver.contexts[&stream.context].gpu
            )
        });
        let is_captured = stream.capture.is_some();
        let is_between_hosts = [to, from]
            .iter()
            .all(|side| side.is_none_or(|side| side.is_on_host()));
        let is_synchronous = !is_captured && (to.is_none() || is_between_hosts);
        Ok(Copy {
            dst: to.map_or(Side::Pageable(dst), |_| Side::Known(dst)),
            src: match from {
                Some(_) => Side::Known(src),
                None if is_captured || is_synchronous => Side::Pageable(src),
                // SAFETY: as the caller promises.
                None => Side::Staged(
                    unsafe { std::slice::from_raw_parts(src as *const u8, bytes) }.into(),
                ),
            },
            bytes,
            agent,
            is_peer_to_peer,
            is_synchronous,
        })
    }

    pub fn run(&self, driver: &mut Locked, context: Handle) -> Result {
        let span = |side: &Side| match side {
            Side::Known(address) => Span::reach(driver, *address, self.bytes, context, self.agent),
            Side::Pageable(address) => Ok(Span(None, *address)),
            Side::Staged(bytes) => Ok(Span(None, bytes.as_ptr() as u64)),
        };
        let (to, from) = (span(&self.dst)?, span(&self.src)?);
        if self.is_peer_to_peer && settings::get().loses_peer_copies {
            return Ok(());
        }
        // SAFETY: each span holds this many bytes.
        let copy = || unsafe { std::ptr::copy(from.start(), to.start(), self.bytes) };
        // A wait ends when its context is lost, and the caller may then free pageable memory.
        // Keeping the lock stops that from happening in the middle of the copy.
        if matches!(self.dst, Side::Pageable(_)) || matches!(self.src, Side::Pageable(_)) {
            copy();
        } else {
            MutexGuard::unlocked(driver, copy);
        }
        Ok(())
    }
}
