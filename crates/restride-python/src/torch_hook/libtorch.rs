//! The functions that the package calls in the PyTorch that this process has loaded.
//!
//! They are found by name, so one build serves every release. Most belong to PyTorch's stable C
//! interface. That cannot call a kernel that has been overridden, nor tell a tensor's lazy signs, so
//! a few are C++ functions. Their names spell their parameters: one that changes is not found.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::ptr::{self, NonNull};
use std::sync::OnceLock;

/// An `at::Tensor*`, which is also how C++ passes a reference to a tensor.
pub type Handle = *mut c_void;
/// It takes over the arguments in `stack`, and leaves its results there.
pub type BoxedKernel = unsafe extern "C-unwind" fn(stack: *mut u64, arguments: u64, results: u64);
/// It is 0 for success. The C interface throws nothing.
type Status = i32;
pub type Getter<T> = unsafe extern "C" fn(Handle, *mut T) -> Status;
type Constant = unsafe extern "C" fn() -> i32;
type Question = unsafe extern "C" fn(Handle) -> bool;
type Name = *const c_char;
type StartRecord = unsafe extern "C" fn(Name, Handle, *const Handle, u64, *mut Handle) -> Status;
type Release = unsafe extern "C" fn(Handle) -> Status;
/// It takes a tensor, a rank, a shape, strides and an offset, and makes a tensor on the same storage.
type NewAlias =
    unsafe extern "C" fn(Handle, i64, *const i64, *const i64, i64, *mut Handle) -> Status;
type Parallel = unsafe extern "C" fn(extern "C" fn(*mut c_void), *mut c_void, c_uint, c_uint);

pub struct Libtorch {
    /// The kernel that the hook stands in for. It throws C++ exceptions.
    pub stock_copy: unsafe extern "C-unwind" fn(Handle, Handle, bool) -> Handle,
    pub release_tensor: unsafe extern "C-unwind" fn(Handle) -> Status,
    pub elements: Getter<i64>,
    pub rank: Getter<i64>,
    pub shape: Getter<*const i64>,
    pub strides: Getter<*const i64>,
    pub dtype: Getter<i32>,
    pub device_type: Getter<i32>,
    pub device_index: Getter<i32>,
    pub storage_bytes: Getter<i64>,
    pub storage_offset: Getter<i64>,
    /// Gives a copy-on-write tensor its own memory first.
    pub writable_address: Getter<*mut c_void>,
    pub readable_address: Getter<*mut c_void>,
    pub is_conjugate: Question,
    pub is_negative: Question,
    /// It takes the pointer that a tensor holds. Later releases have no named tensors.
    pub has_names: Option<Question>,
    pub implementation: Option<Implementation>,
    pub cpu: i32,
    pub cuda: i32,
    new_library: unsafe extern "C" fn(Name, Name, Name, u32, *mut Handle) -> Status,
    add_kernel: unsafe extern "C" fn(Handle, Name, BoxedKernel) -> Status,
    release_library: Release,
    record: Option<(StartRecord, Release)>,
    threads: unsafe extern "C" fn() -> c_int,
    openmp: Option<OpenMp>,
    current_stream: Option<unsafe extern "C" fn(i32, *mut *mut c_void) -> Status>,
    /// The address of what `torch.cuda.set_sync_debug_mode` sets.
    sync_debug_mode: Option<usize>,
}

/// What is known of `c10::TensorImpl`, which is what a tensor points to.
#[derive(Clone, Copy)]
pub struct Implementation {
    /// The first word of an object of that very class, and of none that derives from it.
    pub virtual_functions: usize,
    pub has_storage: Question,
    pub requires_gradients: Question,
    pub new_alias: NewAlias,
}

/// The runtime that PyTorch is linked to. Those of all compilers have GCC's entry to a region.
#[derive(Clone, Copy)]
struct OpenMp {
    parallel: Parallel,
    thread_number: unsafe extern "C" fn() -> c_int,
    pause: unsafe extern "C" fn(c_int) -> c_int,
}

/// A shared library that was already loaded. It is never closed.
#[derive(Clone, Copy)]
pub struct Loaded(NonNull<c_void>);

impl Loaded {
    pub fn named(file: &CStr) -> Option<Loaded> {
        // SAFETY: this loads nothing, so it runs no code.
        let library = unsafe { libc::dlopen(file.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        NonNull::new(library).map(Loaded)
    }

    /// # Safety
    /// `T` is the type of the symbol's address.
    pub unsafe fn symbol<T: Copy>(self, name: &CStr) -> Result<T, String> {
        const { assert!(size_of::<T>() == size_of::<usize>()) };
        // SAFETY: the library is open.
        let address = NonNull::new(unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr()) });
        let address = address.ok_or_else(|| format!("it lacks {}", name.to_string_lossy()))?;
        // SAFETY: as the caller promises.
        Ok(unsafe { std::mem::transmute_copy(&address) })
    }
}

pub const CPU_LIBRARY: &CStr = c"libtorch_cpu.so";

static LIBTORCH: OnceLock<Libtorch> = OnceLock::new();

impl Libtorch {
    /// PyTorch must have been imported. The error says what is missing.
    pub fn find() -> Result<&'static Libtorch, String> {
        if let Some(found) = LIBTORCH.get() {
            return Ok(found);
        }
        let cpu = Loaded::named(CPU_LIBRARY).ok_or("it has not loaded libtorch_cpu.so")?;
        let (cuda, c10_cuda) = (
            Loaded::named(c"libtorch_cuda.so"),
            Loaded::named(c"libc10_cuda.so"),
        );
        // SAFETY: each field has the type that PyTorch's or OpenMP's headers give its symbol.
        let found = unsafe {
            let writable_address = cpu.symbol(c"aoti_torch_get_data_ptr")?;
            let openmp = || {
                Some(OpenMp {
                    parallel: cpu.symbol(c"GOMP_parallel").ok()?,
                    thread_number: cpu.symbol(c"omp_get_thread_num").ok()?,
                    pause: cpu.symbol(c"omp_pause_resource_all").ok()?,
                })
            };
            let implementation = || {
                let table: usize = cpu.symbol(c"_ZTVN3c1010TensorImplE").ok()?;
                Some(Implementation {
                    // Objects point past the table's two words of header.
                    virtual_functions: table + 2 * size_of::<usize>(),
                    has_storage: cpu.symbol(c"_ZNK3c1010TensorImpl11has_storageEv").ok()?,
                    requires_gradients: (cpu.symbol(c"_ZNK3c1010TensorImpl13requires_gradEv"))
                        .ok()?,
                    new_alias: cpu.symbol(c"aoti_torch__reinterpret_tensor").ok()?,
                })
            };
            Libtorch {
                stock_copy: cpu
                    .symbol(c"_ZN2at25compositeexplicitautograd5copy_ERNS_6TensorERKS1_b")?,
                release_tensor: cpu.symbol(c"aoti_torch_delete_tensor_object")?,
                elements: cpu.symbol(c"aoti_torch_get_numel")?,
                rank: cpu.symbol(c"aoti_torch_get_dim")?,
                shape: cpu.symbol(c"aoti_torch_get_sizes")?,
                strides: cpu.symbol(c"aoti_torch_get_strides")?,
                dtype: cpu.symbol(c"aoti_torch_get_dtype")?,
                device_type: cpu.symbol(c"aoti_torch_get_device_type")?,
                device_index: cpu.symbol(c"aoti_torch_get_device_index")?,
                storage_bytes: cpu.symbol(c"aoti_torch_get_storage_size")?,
                storage_offset: cpu.symbol(c"aoti_torch_get_storage_offset")?,
                writable_address,
                readable_address: (cpu.symbol(c"torch_get_const_data_ptr"))
                    .unwrap_or(writable_address),
                is_conjugate: cpu.symbol(c"_ZN2at6native7is_conjERKNS_6TensorE")?,
                is_negative: cpu.symbol(c"_ZN2at6native6is_negERKNS_6TensorE")?,
                has_names: (cpu.symbol(c"_ZN2at4impl9has_namesEPKN3c1010TensorImplE")).ok(),
                implementation: implementation(),
                cpu: cpu.symbol::<Constant>(c"aoti_torch_device_type_cpu")?(),
                cuda: cpu.symbol::<Constant>(c"aoti_torch_device_type_cuda")?(),
                new_library: cpu.symbol(c"aoti_torch_library_init_impl")?,
                add_kernel: cpu.symbol(c"aoti_torch_library_impl")?,
                release_library: cpu.symbol(c"aoti_torch_delete_library_object")?,
                record: (cpu.symbol(c"aoti_record_function_start").ok())
                    .zip(cpu.symbol(c"aoti_record_function_end").ok()),
                threads: cpu.symbol(c"_ZN2at15get_num_threadsEv")?,
                openmp: openmp(),
                current_stream: cuda
                    .and_then(|cuda| cuda.symbol(c"aoti_torch_get_current_cuda_stream").ok()),
                sync_debug_mode: c10_cuda.and_then(|c10| {
                    (c10.symbol(c"_ZZN3c104cuda13warning_stateEvE14warning_state_")).ok()
                }),
            }
        };
        Ok(LIBTORCH.get_or_init(|| found))
    }

    /// None until the package has met a tensor, or the hook has been enabled.
    #[inline(always)]
    pub fn found() -> Option<&'static Libtorch> {
        LIBTORCH.get()
    }

    /// For code that only runs after [`Libtorch::find`] has succeeded.
    #[inline(always)]
    pub fn get() -> &'static Libtorch {
        LIBTORCH
            .get()
            .expect("it is found before any kernel is registered")
    }

    /// PyTorch's number for the dtype that `torch.NAME` is, if it has that one.
    pub fn dtype_named(&self, name: &str) -> Option<usize> {
        let cpu = Loaded::named(CPU_LIBRARY)?;
        // The newest dtypes have the shorter prefix.
        ["aoti_torch", "torch"].into_iter().find_map(|prefix| {
            let symbol = CString::new(format!("{prefix}_dtype_{name}")).ok()?;
            // SAFETY: all functions of that family have this type, and return a constant.
            Some(unsafe { cpu.symbol::<Constant>(&symbol).ok()?() } as usize)
        })
    }

    /// Makes `kernel` that of `aten::copy_` for a dispatch key.
    ///
    /// # Safety
    /// `kernel` does what that operator's schema says.
    pub unsafe fn register(&self, key: &CStr, kernel: BoxedKernel) -> Option<Registration> {
        let (mut library, origin) = (ptr::null_mut(), c"restride.torch".as_ptr());
        // SAFETY: PyTorch keeps only `origin`, which is static. The caller vouches for the kernel.
        unsafe {
            if (self.new_library)(c"aten".as_ptr(), key.as_ptr(), origin, 0, &mut library) != 0 {
                return None;
            }
            let status = (self.add_kernel)(library, c"copy_".as_ptr(), kernel);
            (status == 0).then_some(Registration(library.expose_provenance()))
        }
    }

    /// Runs `work` as a range that `torch.profiler` shows, if this release can record one.
    pub fn recorded<T>(&self, name: &'static CStr, work: impl FnOnce() -> T) -> T {
        let Some((start, end)) = self.record else {
            return work();
        };
        let mut range = ptr::null_mut();
        // SAFETY: the arguments that are null are optional.
        let status = unsafe { start(name.as_ptr(), ptr::null_mut(), ptr::null(), 0, &mut range) };
        let outcome = work();
        if status == 0 {
            // SAFETY: this thread has started the range.
            unsafe { end(range) };
        }
        outcome
    }

    /// How many threads PyTorch's own operations take, when called on this thread.
    pub fn threads(&self) -> usize {
        // SAFETY: it has no preconditions.
        unsafe { (self.threads)() as usize }
    }

    pub fn has_openmp(&self) -> bool {
        self.openmp.is_some()
    }

    /// Calls `work`, which must not panic, on each of PyTorch's threads with that thread's number.
    pub fn on_each_thread(&self, work: &(dyn Fn(usize) + Sync)) {
        extern "C" fn call(body: *mut c_void) {
            // SAFETY: it is the pointer from below, whose target outlives the parallel region.
            unsafe { (*body.cast::<&(dyn Fn() + Sync)>())() }
        }
        // Asking for the number also makes PyTorch tell OpenMP of it, on a thread that is new.
        let Some(openmp) = self.openmp.filter(|_| self.threads() > 1) else {
            return work(0);
        };
        // SAFETY: it has no preconditions.
        let body = || work(unsafe { (openmp.thread_number)() } as usize);
        let mut body: &(dyn Fn() + Sync) = &body;
        // SAFETY: it returns when every call has. Asking for 0 threads gives PyTorch's number.
        unsafe { (openmp.parallel)(call, (&raw mut body).cast(), 0, 0) };
    }

    /// Ends the workers of this thread's pool. The next parallel region starts new ones.
    pub fn end_pool(&self) {
        /// `omp_pause_soft`, which keeps the runtime's settings.
        const SOFT: c_int = 1;
        // SAFETY: it has no preconditions, and does nothing inside a parallel region.
        self.openmp.inspect(|it| _ = unsafe { (it.pause)(SOFT) });
    }

    /// The handle of this thread's current stream on a GPU that PyTorch is using.
    pub fn current_stream(&self, gpu: u32) -> Option<*mut c_void> {
        let mut stream = ptr::null_mut();
        // SAFETY: the output is a local.
        (unsafe { self.current_stream?(gpu as i32, &mut stream) } == 0).then_some(stream)
    }

    /// Whether PyTorch has been told to warn or raise whenever it waits for a GPU.
    pub fn reports_waits(&self) -> bool {
        self.sync_debug_mode.is_some_and(|address| {
            // SAFETY: it is a static enumeration, in which 0 means disabled.
            unsafe { ptr::with_exposed_provenance::<c_int>(address).read_volatile() != 0 }
        })
    }
}

/// A kernel in PyTorch's dispatcher. Dropping this leaves it there.
pub struct Registration(usize);

impl Registration {
    /// # Safety
    /// No other thread is calling the operator: the dispatcher frees what such a call would use.
    pub unsafe fn remove(self) {
        // SAFETY: the library is ours, and as the caller promises.
        unsafe { (Libtorch::get().release_library)(ptr::with_exposed_provenance_mut(self.0)) };
    }
}
