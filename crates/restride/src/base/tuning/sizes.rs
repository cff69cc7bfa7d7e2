//! The sizes and thresholds by which routes and kernels are chosen.

use super::{Size, SizeClass, Tuning};

/// The most staging memory that one chunk may take.
pub(crate) const LARGEST_CHUNK: usize = 16 << 20;

/// A row is `name: class = default, allowed range`. One with no default takes that of its class.
macro_rules! sizes {
    ($($(#[$doc:meta])* $name:ident: $class:ident $(= $default:expr)?, $allowed:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) struct Sizes {
            $($(#[$doc])* pub $name: usize,)*
        }

        pub(super) const OWN_SIZES: &[Size<&str>] = &[$(Size {
            name: stringify!($name),
            class: SizeClass::$class,
            default: [$($default)?].first().copied(),
            allowed: $allowed,
        },)*];

        impl Sizes {
            pub fn from_fn(mut value: impl FnMut(&Size<&str>) -> usize) -> Sizes {
                let [$($name),*] = std::array::from_fn(|row| value(&OWN_SIZES[row]));
                Sizes { $($name),* }
            }
        }
    };
}

const ANY: usize = usize::MAX;

// Every value in a range gives correct copies, on every GPU: the ranges of blocks and grids lie
// within the limits of all of them.
sizes! {
    /// Threads in a block of the rows kernel.
    rows_block: Block, 32..=512;
    /// Blocks, and so multiprocessors, that a kernel moving long aligned runs over the link may
    /// take. Others have fewer bytes in flight, and take twice as many.
    link_blocks: Grid = 8, 1..=32767;
    /// The smallest copy, in bytes, that is worth compiling a tile or shuffle kernel for.
    tile_bytes: Threshold = 64 << 10, 0..=ANY;
    /// The same for the tile kernel that takes odd boxes, which is slower to start.
    box_bytes: Threshold = 2 << 20, 0..=ANY;
    /// Long rows aligned to no more than this are shifted into 16-byte words.
    shifted_word: Threshold = 4, 0..=8;
    /// The same, over the link.
    link_shifted_word: Threshold = 8, 0..=8;
    /// Irregular runs of 1- or 2-byte words are shifted too if they have this many on average.
    shifted_run: Threshold = 128, 0..=1 << 30;
    /// The CPU takes pinned pieces shorter than this that are a page apart, or written close...
    link_piece: Threshold = 32, 0..=ANY;
    /// ...if there are at least this many of them.
    link_short_pieces: Threshold = 32 << 10, 0..=ANY;
    /// From this size on, pinned data that must be reordered goes through device scratch.
    link_staging_bytes: Threshold = 256 << 10, 0..=ANY;
    /// Runs of pinned memory this long get a driver copy each.
    driver_copy_run: Threshold = 4 << 20, 512..=ANY;
    /// Threads that pack or unpack for one copy between pageable and device memory.
    pipeline_threads: Threshold = 12, 1..=64;
    /// Bytes below which a chunk is not worth its driver calls.
    smallest_chunk: Threshold = 1 << 20, 4096..=LARGEST_CHUNK;
    /// Bytes in a chunk of a blocking copy between pageable and device memory, at most.
    blocking_chunk: Threshold = 4 << 20, 4096..=LARGEST_CHUNK;
    /// Bytes in a chunk of any other pipeline, at most.
    queued_chunk: Threshold = 16 << 20, 4096..=LARGEST_CHUNK;
    /// A copy this large in a batch takes a route of its own.
    batch_alone_bytes: Threshold = 32 << 20, 0..=ANY;
    /// Regular copies in a batch on a GPU get a launch for each kernel class if each has this much.
    batch_class_bytes: Threshold = 512 << 10, 0..=ANY;
    /// From this size on, the CPU writes past its caches.
    streaming_bytes: Threshold = 32 << 20, 0..=ANY;
}

impl Default for Sizes {
    fn default() -> Sizes {
        Tuning::default().own_sizes()
    }
}
