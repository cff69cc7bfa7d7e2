//! Questions for the dynamic loader.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use libloading::Library;
use libloading::os::unix;

/// Loads a library by path, or by name from the loader's search path.
///
/// # Safety
/// Loading runs the library's initialisers, which must be harmless.
pub(crate) unsafe fn load(name: impl AsRef<OsStr>) -> Result<Library, libloading::Error> {
    // SAFETY: passed on to the caller. The library is never unmapped, since NVIDIA's register
    // exit handlers and thread-local destructors.
    unsafe { unix::Library::open(Some(name), libc::RTLD_LAZY | libc::RTLD_NODELETE) }
        .map(Into::into)
}

/// The library of this name, if the process has already loaded it, from whatever folder.
pub(crate) fn already_loaded(name: &str) -> Option<Library> {
    let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
    // SAFETY: RTLD_NOLOAD maps nothing and runs no initialiser.
    unsafe { unix::Library::open(Some(name), flags) }
        .ok()
        .map(Into::into)
}

/// A number that grows whenever the process loads a library, and is never zero.
pub(crate) fn load_count() -> u64 {
    /// # Safety
    /// `info` is a record of the loader's, and `count` points to a `u64`.
    unsafe extern "C" fn read(
        info: *mut libc::dl_phdr_info,
        _: usize,
        count: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid record, and `count` is the variable below.
        unsafe { *count.cast::<u64>() = (*info).dlpi_adds };
        1 // Every record carries the same count, so stop at the first.
    }
    let mut count = 0u64;
    // SAFETY: `read` writes only to `count`, during the call.
    crate::fork::without_forking(|| unsafe {
        libc::dl_iterate_phdr(Some(read), (&raw mut count).cast())
    });
    count + 1
}

/// The file of the loaded library that contains `address`.
pub(crate) fn file_containing(address: *const c_void) -> Option<PathBuf> {
    // SAFETY: all-zero is a valid `Dl_info`; `dladdr` accepts any address, and on success names
    // the file with a C string or null.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(address, &mut info) != 0 && !info.dli_fname.is_null();
        found.then(|| OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into())
    }
}
