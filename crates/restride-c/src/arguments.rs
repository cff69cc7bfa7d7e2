//! Checks C's arguments, and turns them into the library's.

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;
use std::slice;

use restride::{Reduction, Region, RegionMut, Scalar, Selection, Strided, Transfer, View, ViewMut};

use crate::error::{Error, Result, Status};

/// No release's options will be larger, so a `size` above this was never set.
const MOST_OPTION_BYTES: usize = 1024;

/// `restride_layout`.
#[repr(C)]
pub struct RawLayout {
    element_type: c_int,
    rank: c_int,
    shape: *const i64,
    strides: *const isize,
}

/// `restride_options`.
#[repr(C)]
pub struct RawOptions {
    size: u32,
    op: c_int,
    scale: *const f64,
    bias: *const f64,
}

/// An output argument. C passes a valid pointer or null, and two outputs may be the same.
#[repr(transparent)]
pub struct Out<T>(Option<NonNull<T>>);

impl<T> Out<T> {
    /// Lets a call refuse a null pointer before it does anything.
    pub fn setter(self, name: &str) -> Result<impl Fn(T)> {
        let pointer = self.0.ok_or_else(|| Error::null(name))?;
        // SAFETY: only C makes an `Out`, of a pointer that is valid for the call.
        Ok(move |value| unsafe { pointer.write(value) })
    }
}

/// A type's code is its scalar's plus 1, so that a layout left at zero is refused.
fn scalar_of(element_type: c_int) -> Option<Scalar> {
    let place = usize::try_from(element_type).ok()?.checked_sub(1)?;
    Scalar::ALL.get(place).copied()
}

#[unsafe(no_mangle)]
extern "C" fn restride_type_size(element_type: c_int) -> usize {
    scalar_of(element_type).map_or(0, Scalar::size)
}

/// One side of a copy, without its address.
struct Array {
    scalar: Scalar,
    /// Its lowest byte is byte 0, so its offset is where the caller's pointer lies.
    layout: Strided,
}

impl Array {
    /// # Safety
    /// `raw` is null or valid, and so are its lists if its rank is in range.
    unsafe fn read(name: &str, raw: *const RawLayout) -> Result<Array> {
        // SAFETY: as the caller promises.
        let raw = unsafe { raw.as_ref() }.ok_or_else(|| Error::null(name))?;
        let bad =
            |field: &str, problem: String| Error::argument(format!("{name}->{field}"), problem);
        let scalar = scalar_of(raw.element_type)
            .ok_or_else(|| bad("type", format!("is {}, which is no type", raw.element_type)))?;
        let most = Strided::MAX_RANK;
        let rank = (usize::try_from(raw.rank).ok().filter(|&rank| rank <= most))
            .ok_or_else(|| bad("rank", format!("is {}, not from 0 to {most}", raw.rank)))?;
        let shape = match rank {
            0 => &[],
            _ if raw.shape.is_null() => return Err(Error::null(format!("{name}->shape"))),
            // SAFETY: as the caller promises.
            _ => unsafe { slice::from_raw_parts(raw.shape, rank) },
        };
        if let Some(axis) = shape.iter().position(|&len| len < 0) {
            let problem = format!("is {}, which is negative", shape[axis]);
            return Err(bad(&format!("shape[{axis}]"), problem));
        }
        // SAFETY: the library is 64-bit only, so the two types have the same size and alignment.
        let shape = unsafe { slice::from_raw_parts(shape.as_ptr().cast::<usize>(), rank) };
        let layout = if rank == 0 || raw.strides.is_null() {
            Strided::dense(scalar.size(), shape)
        } else {
            // SAFETY: as the caller promises.
            let strides = unsafe { slice::from_raw_parts(raw.strides, rank) };
            let at = |offset| Strided::new(scalar.size(), shape, strides, offset);
            at(0).and_then(|layout| match layout.span().start {
                0 => Ok(layout),
                lowest => at(lowest.saturating_neg()),
            })
        };
        let layout = layout.map_err(|error| Error::layout(name, error))?;
        Ok(Array { scalar, layout })
    }

    /// The lowest byte of the array whose first element is at `pointer`, and the bytes from there
    /// to its end.
    fn reach(&self, name: &str, pointer: *const c_void) -> Result<(*mut u8, usize)> {
        let (offset, len) = (self.layout.offset() as usize, self.layout.span().len());
        let fits = |lowest: usize| lowest > 0 && lowest <= isize::MAX as usize - len;
        if len > 0 && pointer.is_null() {
            return Err(Error::null(name));
        }
        if len > 0 && !pointer.addr().checked_sub(offset).is_some_and(fits) {
            let problem = format!("is {pointer:p}, from where its layout leaves the address space");
            return Err(Error::argument(name, problem));
        }
        Ok((pointer.cast::<u8>().cast_mut().wrapping_sub(offset), len))
    }

    fn selection(&self) -> Selection<'static> {
        Selection::from(self.layout.clone()).with_scalar(self.scalar)
    }
}

#[derive(Default)]
struct Options {
    reduction: Option<Reduction>,
    scale: Option<f64>,
    bias: Option<f64>,
}

impl Options {
    /// # Safety
    /// `raw` is null, or has as many bytes as its size says. Its pointers are null or valid.
    unsafe fn read(raw: *const RawOptions) -> Result<Options> {
        use Reduction::*;
        const REDUCTIONS: [Reduction; 10] = [
            Sum, Product, Min, Max, LogicalAnd, LogicalOr, LogicalXor, BitAnd, BitOr, BitXor,
        ];
        const KNOWN_BYTES: usize = size_of::<RawOptions>();
        // Programs of the first release pass this size. A new field must be read only if it is there.
        const _: () = assert!(KNOWN_BYTES == 24);
        if raw.is_null() {
            return Ok(Options::default());
        }
        // SAFETY: the size is the first field in every release.
        let size = unsafe { raw.cast::<u32>().read() } as usize;
        if !(KNOWN_BYTES..=MOST_OPTION_BYTES).contains(&size) {
            let problem = format!("is {size}, not sizeof(restride_options)");
            return Err(Error::argument("options->size", problem));
        }
        // SAFETY: as the caller promises.
        let (raw, bytes) = unsafe { (&*raw, slice::from_raw_parts(raw.cast::<u8>(), size)) };
        if bytes[KNOWN_BYTES..].iter().any(|&byte| byte != 0) {
            return Err(Error {
                status: Status::Unsupported,
                message: "`options` sets a field that is newer than this library".into(),
            });
        }
        let unknown = || Error::argument("options->op", format!("is {}, which is no op", raw.op));
        let reduction = match raw.op {
            0 => None,
            op => Some(*REDUCTIONS.get(op as usize - 1).ok_or_else(unknown)?),
        };
        // SAFETY: as the caller promises.
        let [scale, bias] = [raw.scale, raw.bias].map(|number| unsafe { number.as_ref() }.copied());
        Ok(Options {
            reduction,
            scale,
            bias,
        })
    }
}

/// A copy without its addresses.
pub struct Description {
    dst: Array,
    src: Array,
    options: Options,
}

impl Description {
    /// # Safety
    /// Each pointer is null, or as the header describes it.
    pub unsafe fn read(
        dst: *const RawLayout,
        src: *const RawLayout,
        options: *const RawOptions,
    ) -> Result<Description> {
        // SAFETY: as the caller promises.
        unsafe {
            Ok(Description {
                dst: Array::read("dst_layout", dst)?,
                src: Array::read("src_layout", src)?,
                options: Options::read(options)?,
            })
        }
    }

    /// # Safety
    /// Until each run of the transfer has ended, the elements are valid memory, and nothing else
    /// writes them or reads the destination's.
    pub unsafe fn at(&self, dst: *mut c_void, src: *const c_void) -> Result<Transfer<'static>> {
        let (dst, dst_len) = self.dst.reach("dst", dst)?;
        let (src, src_len) = self.src.reach("src", src)?;
        // SAFETY: as the caller promises.
        let dst = unsafe { RegionMut::from_raw_parts(dst, dst_len) }?;
        // SAFETY: as the caller promises.
        let src = unsafe { Region::from_raw_parts(src, src_len) }?;
        let dst = ViewMut::new(dst, self.dst.selection())?;
        let src = View::new(src, self.src.selection())?;
        let mut transfer = match self.dst.scalar == self.src.scalar {
            true => Transfer::new(dst, src)?,
            false => Transfer::converting(dst, src)?,
        };
        if let Some(scale) = self.options.scale {
            transfer = transfer.scale(scale)?;
        }
        if let Some(bias) = self.options.bias {
            transfer = transfer.bias(bias)?;
        }
        if let Some(reduction) = self.options.reduction {
            transfer = transfer.accumulate(reduction)?;
        }
        Ok(transfer)
    }
}
