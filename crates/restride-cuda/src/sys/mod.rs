//! The C interfaces, as tables.
//!
//! Everything keeps its C name, so that the `headers` tests can turn each table back into C and
//! compile it against NVIDIA's headers.

#![allow(non_camel_case_types, non_snake_case)]

use std::ffi::c_int;

/// What a call returned, and which call it was.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub(crate) struct Status {
    pub call: &'static str,
    pub code: c_int,
}

impl Status {
    /// The code of a call that was not made, because the process has forked. CUDA's are positive.
    pub const FORKED: c_int = c_int::MIN;

    pub fn succeeded(self) -> bool {
        self.code == 0
    }
}

/// Declares a library's functions: a struct of pointers, its loader, and one method a function.
///
/// `name as _v2` binds the symbol `name_v2`. `callable_if` is evaluated before every call.
macro_rules! functions {
    (
        struct $table:ident, callable_if $callable:expr;
        $(fn $name:ident $(as $suffix:ident)? ($($argument:ident: $type:ty),*);)*
    ) => {
        pub(crate) struct $table {
            $($name: unsafe extern "C" fn($($type),*) -> c_int,)*
        }

        impl $table {
            /// # Safety
            /// `library` is the one that the table describes, and stays loaded while it is used.
            pub unsafe fn load(library: &libloading::Library) -> Result<Self, libloading::Error> {
                Ok(Self {$(
                    // SAFETY: the `headers` tests check that the symbol has this signature.
                    $name: *unsafe {
                        library.get(concat!(stringify!($name), $(stringify!($suffix),)? "\0").as_bytes())
                    }?,
                )*})
            }

            $(
                /// # Safety
                /// The arguments are what NVIDIA documents for this function.
                #[inline]
                #[allow(clippy::too_many_arguments)]
                pub unsafe fn $name(&self, $($argument: $type),*) -> $crate::sys::Status {
                    let call = stringify!($name);
                    if !$callable {
                        return $crate::sys::Status { call, code: $crate::sys::Status::FORKED };
                    }
                    // SAFETY: the caller keeps the C function's contract.
                    let make = || unsafe { (self.$name)($($argument),*) };
                    #[cfg(feature = "faults")]
                    let make = || $crate::faults::around(call, make);
                    $crate::sys::Status { call, code: make() }
                }
            )*
        }

        #[cfg(feature = "faults")]
        pub(crate) const FUNCTION_NAMES: &[&str] = &[$(stringify!($name)),*];

        #[cfg(test)]
        pub(super) const FUNCTIONS: &[$crate::sys::headers::Function] = &[$(
            $crate::sys::headers::Function {
                name: stringify!($name),
                symbol: concat!(stringify!($name) $(, stringify!($suffix))?),
                arguments: &[$(stringify!($type)),*],
            }
        ),*];
    };
}

/// Declares C typedefs and enums as aliases of their representations.
macro_rules! types {
    ($($name:ident = $type:ty;)*) => {
        $(pub(crate) type $name = $type;)*

        #[cfg(test)]
        pub(super) const TYPES: &[(&str, usize)] = &[$((stringify!($name), size_of::<$name>())),*];
    };
}

/// Declares C enumerators and macros.
macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        $(pub(crate) const $name: $type = $value;)*

        #[cfg(test)]
        pub(super) const CONSTANTS: &[(&str, i64)] = &[$((stringify!($name), $name as i64)),*];
    };
}

pub(crate) mod cuda;
#[cfg(test)]
mod headers;
pub(crate) mod nvrtc;
