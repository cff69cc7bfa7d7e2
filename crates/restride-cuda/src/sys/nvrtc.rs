//! The part of `nvrtc.h` that restride uses.

use std::ffi::{c_char, c_int, c_void};

use libc::size_t;

functions! {
    struct Api, callable_if true;

    fn nvrtcVersion(major: *mut c_int, minor: *mut c_int);
    fn nvrtcGetNumSupportedArchs(count: *mut c_int);
    fn nvrtcGetSupportedArchs(architectures: *mut c_int);
    fn nvrtcCreateProgram(program: *mut nvrtcProgram, source: *const c_char, name: *const c_char,
        header_count: c_int, headers: *const *const c_char, header_names: *const *const c_char);
    fn nvrtcDestroyProgram(program: *mut nvrtcProgram);
    fn nvrtcCompileProgram(program: nvrtcProgram, count: c_int, options: *const *const c_char);
    fn nvrtcGetProgramLogSize(program: nvrtcProgram, bytes: *mut size_t);
    fn nvrtcGetProgramLog(program: nvrtcProgram, log: *mut c_char);
    fn nvrtcGetPTXSize(program: nvrtcProgram, bytes: *mut size_t);
    fn nvrtcGetPTX(program: nvrtcProgram, ptx: *mut c_char);
    fn nvrtcGetCUBINSize(program: nvrtcProgram, bytes: *mut size_t);
    fn nvrtcGetCUBIN(program: nvrtcProgram, cubin: *mut c_char);
}

/// The one function that returns no status, and so has no row in the table.
pub(crate) type nvrtcGetErrorString = unsafe extern "C" fn(nvrtcResult) -> *const c_char;

types! {
    nvrtcResult = c_int;
    nvrtcProgram = *mut c_void;
}

constants! {
    NVRTC_ERROR_INVALID_OPTION: nvrtcResult = 5;
    NVRTC_ERROR_COMPILATION: nvrtcResult = 6;
}
