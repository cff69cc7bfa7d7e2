//! A planned copy within one device, so small that the runtime's own costs are all that shows.

use anyhow::Result;
use restride::{Buffer, Device, Plan, Region, RegionMut, Strided, Transfer, View, ViewMut};

const ROWS: usize = 16;
const COLUMNS: usize = 64;

pub struct SmallCopy {
    pub name: &'static str,
    pub plan: Plan,
    pub to: Buffer<f32>,
    pub from: Buffer<f32>,
    pub written: Strided,
    pub read: Strided,
}

impl SmallCopy {
    /// One that a GPU leaves to its driver, and one that takes a kernel.
    pub fn dense_and_strided(device: &Device) -> Result<[SmallCopy; 2]> {
        Ok([
            SmallCopy::new("dense", device, COLUMNS)?,
            SmallCopy::new("strided", device, 2 * COLUMNS)?,
        ])
    }

    fn new(name: &'static str, device: &Device, pitch: usize) -> Result<SmallCopy> {
        let mut to = Buffer::zeroed(device.memory(), ROWS * COLUMNS)?;
        let from = Buffer::zeroed(device.memory(), ROWS * pitch)?;
        let written = Strided::of::<f32>(&[ROWS, COLUMNS])?;
        let read = Strided::of::<f32>(&[ROWS, pitch])?.range(1, 0..COLUMNS)?;
        let transfer = Transfer::new(ViewMut::new(&mut to, &written)?, View::new(&from, &read)?)?;
        let plan = Plan::new(&transfer)?;
        Ok(SmallCopy {
            name,
            plan,
            to,
            from,
            written,
            read,
        })
    }

    pub fn buffer_views(&mut self) -> Result<(ViewMut<'_>, View<'_>)> {
        Ok((
            ViewMut::new(&mut self.to, &self.written)?,
            View::new(&self.from, &self.read)?,
        ))
    }

    /// # Safety
    /// Copies of the regions run one after another, and end before the buffers are used or dropped.
    pub unsafe fn raw_regions(&self) -> Result<(RegionMut<'static>, Region<'static>)> {
        let bytes = |buffer: &Buffer<f32>| buffer.len() * size_of::<f32>();
        let (to, from) = (self.to.as_ptr().cast_mut(), self.from.as_ptr());
        // SAFETY: each range is a whole buffer of plain data, and the caller orders the work on it.
        unsafe {
            Ok((
                RegionMut::from_raw_parts(to.cast(), bytes(&self.to))?,
                Region::from_raw_parts(from.cast(), bytes(&self.from))?,
            ))
        }
    }

    pub fn transfer<'a>(&self, to: RegionMut<'a>, from: Region<'a>) -> Result<Transfer<'a>> {
        Ok(Transfer::new(
            ViewMut::new(to, &self.written)?,
            View::new(from, &self.read)?,
        )?)
    }

    /// # Safety
    /// As for [`SmallCopy::raw_regions`].
    pub unsafe fn raw_transfers(&self, count: usize) -> Result<Vec<Transfer<'static>>> {
        let transfer = |_| {
            // SAFETY: as the caller promises.
            let (to, from) = unsafe { self.raw_regions() }?;
            self.transfer(to, from)
        };
        (0..count).map(transfer).collect()
    }
}
