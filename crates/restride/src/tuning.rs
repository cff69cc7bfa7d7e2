//! The sizes and thresholds by which routes and kernels are chosen.

macro_rules! sizes {
    ($($(#[$doc:meta])* $name:ident = $default:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) struct Sizes {
            $($(#[$doc])* pub $name: usize,)*
        }

        impl Default for Sizes {
            fn default() -> Sizes {
                Sizes { $($name: $default,)* }
            }
        }
    };
}

sizes! {
    /// Threads in a block of the rows kernel.
    rows_block = 256;
    /// Blocks, and so multiprocessors, that a kernel working over the link may take.
    link_blocks = 16;
    /// The smallest copy, in bytes, that is worth compiling a tile or shuffle kernel for.
    tile_bytes = 64 << 10;
    /// Long rows aligned to no more than this are shifted into 16-byte words.
    shifted_word = 4;
    link_shifted_word = 8;
    /// Pinned memory in pieces shorter than this is packed by the CPU...
    link_piece = 128;
    /// ...if there are at least this many of them.
    link_short_pieces = 32 << 10;
    /// From this size on, pinned data that must be reordered goes through device scratch.
    link_staging_bytes = 64 << 10;
    /// Runs of pinned memory this long get a driver copy each.
    driver_copy_run = 4 << 20;
    /// Threads that pack or unpack for one copy between pageable and device memory.
    pipeline_threads = 8;
    /// Bytes below which a chunk is not worth its driver calls.
    smallest_chunk = 256 << 10;
    /// Bytes in a chunk that one thread takes through a blocking pipeline.
    lane_chunk = 2 << 20;
    /// Bytes in a chunk of a pipeline that is enqueued whole.
    queued_chunk = 16 << 20;
    /// From this size on, the CPU writes past its caches.
    streaming_bytes = 32 << 20;
}
