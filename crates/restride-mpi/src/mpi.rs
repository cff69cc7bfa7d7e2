//! What this crate asks of MPI, through `shim/library.c`.
//!
//! A [`Handle`] comes only from the program or from MPI. The functions here are as safe as the
//! program's own call with that handle would be.

use std::ffi::{CStr, c_char, c_int, c_void};

use crate::error::{Class, Error, Result};

/// The standard fixes this one value.
pub const SUCCESS: c_int = 0;

/// Any of MPI's handles, which are `int`s in MPICH and pointers in Open MPI.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Handle(pub isize);

/// `struct constants` in `shim.h`.
#[repr(C)]
pub struct Constants {
    pub handle_bytes: usize,
    pub status_bytes: usize,
    pub status_ignore: usize,
    pub in_place: usize,
    pub null_type: Handle,
    pub null_request: Handle,
    pub null_communicator: Handle,
    pub world: Handle,
    pub int_type: Handle,
    pub no_process: c_int,
    pub root: c_int,
    pub order_c: c_int,
    pub distribute_block: c_int,
    pub distribute_cyclic: c_int,
    pub default_block: c_int,
}

/// Whose handler gets a call's errors: `struct owner` in `shim.h`.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub struct Owner {
    /// 0 for a communicator. Only C tells windows from files.
    kind: c_int,
    pub handle: Handle,
}

impl Owner {
    pub fn communicator(handle: Handle) -> Owner {
        Owner { kind: 0, handle }
    }
}

/// `struct measures` in `shim.h`.
#[derive(Default)]
#[repr(C)]
pub struct Measures {
    pub size: isize,
    pub lb: isize,
    pub extent: isize,
    pub true_lb: isize,
    pub true_extent: isize,
}

/// How a datatype was made: `enum combiner` in `shim.h`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(C)]
#[expect(dead_code, reason = "C makes the values")]
pub enum Combiner {
    /// Also the types of Fortran's kinds, which likewise are never freed.
    #[default]
    Named,
    Dup,
    Contiguous,
    Vector,
    Hvector,
    Indexed,
    Hindexed,
    IndexedBlock,
    HindexedBlock,
    Struct,
    Subarray,
    Darray,
    Resized,
    Unknown,
}

/// `struct envelope` in `shim.h`.
#[derive(Default)]
#[repr(C)]
pub struct Envelope {
    pub combiner: Combiner,
    integers: usize,
    addresses: usize,
    pub large_counts: usize,
    types: usize,
}

/// `struct group` in `shim.h`.
#[derive(Default)]
#[repr(C)]
pub struct Group {
    pub rank: usize,
    pub size: usize,
    /// The size of the group that it talks to, which for an intercommunicator is the other one.
    pub peers: usize,
    pub is_inter: bool,
}

/// An array in the program's memory of `int`s, `MPI_Count`s, `MPI_Aint`s or handles.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Integers {
    pub start: *mut c_void,
    /// 4 or 8.
    pub bytes_each: usize,
}

impl Integers {
    pub fn of_handles(start: *mut c_void) -> Integers {
        let bytes_each = CONSTANTS.handle_bytes;
        Integers { start, bytes_each }
    }

    /// # Safety
    /// The array has that entry.
    pub unsafe fn get(self, index: usize) -> isize {
        // SAFETY: as the caller promises.
        unsafe {
            match self.bytes_each {
                4 => self.start.cast::<i32>().add(index).read() as isize,
                _ => self.start.cast::<isize>().add(index).read(),
            }
        }
    }

    /// # Safety
    /// The array has that entry, and may be written.
    pub unsafe fn set(self, index: usize, value: isize) {
        // SAFETY: as the caller promises.
        unsafe {
            match self.bytes_each {
                4 => self.start.cast::<i32>().add(index).write(value as i32),
                _ => self.start.cast::<isize>().add(index).write(value),
            }
        }
    }
}

/// Memory that C may use as an array of any of MPI's types. Its address stays when it moves.
pub struct CArray(Vec<u64>);

impl CArray {
    pub fn zeroed(len: usize, bytes_each: usize) -> CArray {
        CArray(vec![0; (len * bytes_each).div_ceil(size_of::<u64>())])
    }

    /// `bytes_each` is 4 or 8, and the values fit.
    pub fn of(values: &[isize], bytes_each: usize) -> CArray {
        let mut array = CArray::zeroed(values.len(), bytes_each);
        let start = array.start();
        for (index, &value) in values.iter().enumerate() {
            // SAFETY: it was made with room for all of them.
            unsafe { Integers { start, bytes_each }.set(index, value) };
        }
        array
    }

    pub fn start(&mut self) -> *mut c_void {
        self.0.as_mut_ptr().cast()
    }
}

/// What a status says of its request: `enum outcome` in `shim.h`.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
#[expect(dead_code, reason = "C makes the values")]
pub enum Outcome {
    Done,
    Pending,
    Failed,
}

unsafe extern "C" {
    #[link_name = "shim_constants"]
    pub safe static CONSTANTS: Constants;

    #[link_name = "shim_takes_gpu_memory"]
    pub safe fn takes_gpu_memory() -> bool;
    /// Whether the CPU can read that byte, which this finds out without a fault.
    #[link_name = "shim_is_readable"]
    pub safe fn is_readable(address: usize) -> bool;
    /// Whether it lies in the C library's main heap or in this thread's stack, where no GPU's memory can.
    #[link_name = "shim_is_in_heap_or_stack"]
    pub safe fn is_in_heap_or_stack(address: usize) -> bool;
    #[link_name = "shim_call_handler"]
    pub safe fn call_handler(owner: Owner, code: c_int);
    #[link_name = "shim_error_class"]
    pub safe fn error_class(class: Class) -> c_int;
    fn shim_new_error_code(class: Class, message: *const c_char) -> c_int;

    safe fn shim_measure(datatype: Handle, measures: &mut Measures) -> c_int;
    safe fn shim_envelope(datatype: Handle, envelope: &mut Envelope) -> c_int;
    fn shim_contents(
        datatype: Handle,
        envelope: &Envelope,
        integers: *mut c_int,
        addresses: *mut isize,
        large_counts: *mut isize,
        types: *mut c_void,
    ) -> c_int;
    /// The type of the value in one of MPI's pairs of a value and an `int`, or else the null type.
    #[link_name = "shim_value_of_pair"]
    pub safe fn value_of_pair(datatype: Handle) -> Handle;
    fn shim_make_struct(
        count: c_int,
        lengths: *const c_int,
        offsets: *const isize,
        types: *const c_void,
        extent: isize,
        made: &mut Handle,
    ) -> c_int;
    /// Does nothing to a named type.
    #[link_name = "shim_free_type"]
    pub safe fn free_type(datatype: Handle);
    safe fn shim_watch_type(datatype: Handle) -> c_int;

    safe fn shim_group(communicator: Handle, group: &mut Group) -> c_int;
    safe fn shim_degrees(communicator: Handle, degrees: &mut [c_int; 2]) -> c_int;
    fn shim_neighbours(
        communicator: Handle,
        degrees: &[c_int; 2],
        destinations: *mut c_int,
        sources: *mut c_int,
    ) -> c_int;

    /// `code` is that of the call that filled the status.
    #[link_name = "shim_outcome"]
    pub fn outcome(status: *const c_void, code: c_int) -> Outcome;
    /// 0 for a receive that was cancelled.
    #[link_name = "shim_received_bytes"]
    pub fn received_bytes(status: *const c_void) -> usize;
    /// Does not free the request.
    #[link_name = "shim_poll"]
    pub fn poll(request: Handle, status: *mut c_void) -> Outcome;
    #[link_name = "shim_free_request"]
    pub safe fn free_request(request: Handle) -> c_int;
}

pub fn check(code: c_int) -> Result<()> {
    match code {
        SUCCESS => Ok(()),
        _ => Err(Error::Mpi(code)),
    }
}

fn ask<T: Default>(question: impl FnOnce(&mut T) -> c_int) -> Result<T> {
    let mut answer = T::default();
    check(question(&mut answer)).map(|()| answer)
}

/// A new code of that class whose text is `message`, if this MPI can make one.
pub fn new_error_code(class: Class, message: &CStr) -> Option<c_int> {
    // SAFETY: it is a string.
    Some(unsafe { shim_new_error_code(class, message.as_ptr()) }).filter(|&code| code != SUCCESS)
}

pub fn measure(datatype: Handle) -> Result<Measures> {
    ask(|measures| shim_measure(datatype, measures))
}

pub fn envelope(datatype: Handle) -> Result<Envelope> {
    ask(|envelope| shim_envelope(datatype, envelope))
}

/// The integers, addresses and large counts that made a datatype, as one list, and the types that
/// it was made of. The caller frees those.
pub fn contents(datatype: Handle, envelope: &Envelope) -> Result<(Vec<isize>, Vec<Handle>)> {
    let mut integers = vec![0; envelope.integers];
    let mut wide = vec![0; envelope.addresses + envelope.large_counts];
    let mut types = CArray::zeroed(envelope.types, CONSTANTS.handle_bytes);
    let (addresses, large_counts) = wide.split_at_mut(envelope.addresses);
    // SAFETY: each array has the length that the envelope gives.
    check(unsafe {
        shim_contents(
            datatype,
            envelope,
            integers.as_mut_ptr(),
            addresses.as_mut_ptr(),
            large_counts.as_mut_ptr(),
            types.start(),
        )
    })?;
    let listed = Integers::of_handles(types.start());
    // SAFETY: the same.
    let types = (0..envelope.types).map(|index| Handle(unsafe { listed.get(index) }));
    let numbers = integers.into_iter().map(|number| number as isize);
    Ok((numbers.chain(wide).collect(), types.collect()))
}

/// A committed struct of blocks, each a length, an offset and a type, with a lower bound of 0.
pub fn make_struct(blocks: &[(c_int, isize, Handle)], extent: isize) -> Result<Handle> {
    let too_many = |_| Error::Ours(Class::Type, "the datatype has too many members".into());
    let count = blocks.len().try_into().map_err(too_many)?;
    let lengths = Vec::from_iter(blocks.iter().map(|block| block.0));
    let offsets = Vec::from_iter(blocks.iter().map(|block| block.1));
    let types = Vec::from_iter(blocks.iter().map(|block| block.2.0));
    let mut types = CArray::of(&types, CONSTANTS.handle_bytes);
    let mut made = CONSTANTS.null_type;
    let (lengths, offsets) = (lengths.as_ptr(), offsets.as_ptr());
    // SAFETY: each array has `count` entries.
    check(unsafe { shim_make_struct(count, lengths, offsets, types.start(), extent, &mut made) })?;
    Ok(made)
}

/// Has MPI call `restride_mpi_forget_type` before it gives the handle to another type.
pub fn watch_type(datatype: Handle) -> Result<()> {
    check(shim_watch_type(datatype))
}

pub fn group(communicator: Handle) -> Result<Group> {
    ask(|group| shim_group(communicator, group))
}

/// The ranks that a neighbourhood collective sends to, and those that it receives from. There are
/// none without a topology.
pub fn neighbours(communicator: Handle) -> Result<[Vec<c_int>; 2]> {
    let degrees = ask(|degrees| shim_degrees(communicator, degrees))?;
    let [mut to, mut from] = degrees.map(|degree| vec![0; degree as usize]);
    // SAFETY: the arrays have those lengths.
    check(unsafe { shim_neighbours(communicator, &degrees, to.as_mut_ptr(), from.as_mut_ptr()) })?;
    Ok([to, from])
}
