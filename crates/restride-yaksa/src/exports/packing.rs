//! Packing, unpacking, and requests.

use std::ffi::{c_int, c_void};

use super::{Out, call};
use crate::error::{Error, Result};
use crate::transfer::{Call, Direction, Ending, NO_REQUEST, REQUESTS};

/// Defines a pack and an unpack, which differ only in the order of their first arguments. `$finish`
/// takes the call, the output for its bytes, and any last argument.
macro_rules! both_directions {
    ($pack:ident, $unpack:ident, $finish:ident $(, $last:ident: $type:ty)?) => {
        both_directions!(
            @one $pack, Pack, $finish, [base, count, datatype, offset, packed, max_bytes],
            (base: *mut u8, count: usize, datatype: u64, offset: usize, packed: *mut u8, max_bytes: usize)
            $(, $last: $type)?
        );
        both_directions!(
            @one $unpack, Unpack, $finish, [base, count, datatype, offset, packed, max_bytes],
            (packed: *mut u8, max_bytes: usize, base: *mut u8, count: usize, datatype: u64, offset: usize)
            $(, $last: $type)?
        );
    };
    (
        @one $name:ident, $direction:ident, $finish:ident,
        [$base:ident, $count:ident, $datatype:ident, $offset:ident, $packed:ident, $max_bytes:ident],
        ($($first:tt)*) $(, $last:ident: $type:ty)?
    ) => {
        /// # Safety
        /// Its pointers are valid for what `yaksa.h` says of them.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            $($first)*, bytes: Out<usize>, info: *mut c_void, operation: u64 $(, $last: $type)?
        ) -> c_int {
            let arguments = Call {
                direction: Direction::$direction,
                base: $base.expose_provenance(),
                count: $count,
                datatype: $datatype,
                offset: $offset,
                packed: $packed.expose_provenance(),
                max_bytes: $max_bytes,
                info,
                operation,
            };
            // SAFETY: the header asks this of C.
            call(|| unsafe { $finish(&arguments, bytes $(, $last)?) })
        }
    };
}

both_directions!(yaksa_pack, yaksa_unpack, blocking);
both_directions!(yaksa_ipack, yaksa_iunpack, with_request, request: Out<u64>);
both_directions!(yaksa_pack_stream, yaksa_unpack_stream, on_stream, stream: *const *mut c_void);

/// Gives the request. A call that fails has moved 0 bytes.
///
/// # Safety
/// As for [`Call::run`].
unsafe fn start(arguments: &Call, bytes: Out<usize>, ending: Ending) -> Result<u64> {
    let set_bytes = bytes.setter("bytes")?;
    set_bytes(0);
    // SAFETY: as the caller promises.
    let (moved, request) = unsafe { arguments.run(ending) }?;
    set_bytes(moved);
    Ok(request)
}

/// # Safety
/// As for [`Call::run`].
unsafe fn blocking(arguments: &Call, bytes: Out<usize>) -> Result<()> {
    // SAFETY: as the caller promises.
    unsafe { start(arguments, bytes, Ending::Return) }.map(drop)
}

/// # Safety
/// As for [`Call::run`].
unsafe fn with_request(arguments: &Call, bytes: Out<usize>, request: Out<u64>) -> Result<()> {
    let set_request = request.setter("request")?;
    set_request(NO_REQUEST);
    // SAFETY: as the caller promises.
    unsafe { start(arguments, bytes, Ending::Request) }.map(set_request)
}

/// # Safety
/// As for [`Call::run`], and `stream` is null or points to a stream.
unsafe fn on_stream(arguments: &Call, bytes: Out<usize>, stream: *const *mut c_void) -> Result<()> {
    // SAFETY: as the caller promises.
    let stream = *unsafe { stream.as_ref() }.ok_or(Error::Null("stream"))?;
    // SAFETY: the same.
    unsafe { start(arguments, bytes, Ending::Stream(stream)) }.map(drop)
}

#[unsafe(no_mangle)]
extern "C" fn yaksa_request_test(request: u64, ended: Out<c_int>) -> c_int {
    call(|| {
        let set_ended = ended.setter("ended")?;
        let is_done = request == NO_REQUEST || REQUESTS.get(request)?.is_done();
        set_ended(is_done.into());
        if is_done { finish(request) } else { Ok(()) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn yaksa_request_wait(request: u64) -> c_int {
    call(|| finish(request))
}

fn finish(request: u64) -> Result<()> {
    match request {
        NO_REQUEST => Ok(()),
        _ => Ok(REQUESTS.remove(request)?.wait()?),
    }
}
