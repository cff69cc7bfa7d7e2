// Words of each size, and 16-byte vectors at any alignment.

template <int BYTES> struct WordOfSize;
template <> struct WordOfSize<1> { typedef u8 Type; };
template <> struct WordOfSize<2> { typedef u16 Type; };
template <> struct WordOfSize<4> { typedef u32 Type; };
template <> struct WordOfSize<8> { typedef u64 Type; };
template <> struct WordOfSize<16> { typedef uint4 Type; };

constexpr u32 WHOLE_WARP = 0xffffffff;

// Starts to bring a line into the second-level cache, where writing parts of sectors is quick.
INLINE void warm(const void* address) {
    asm("prefetch.global.L2 [%0];" ::"l"(address));
}

INLINE void to_lanes(u32* lanes, uint4 vector) {
    lanes[0] = vector.x;
    lanes[1] = vector.y;
    lanes[2] = vector.z;
    lanes[3] = vector.w;
}

INLINE uint4 from_lanes(const u32* lanes) {
    return make_uint4(lanes[0], lanes[1], lanes[2], lanes[3]);
}

// The 16 bytes that start `shift` bytes into `low` and go on into `high`.
INLINE uint4 realign(uint4 low, uint4 high, u32 shift) {
    u32 lanes[8];
    to_lanes(lanes, low);
    to_lanes(lanes + 4, high);
#pragma unroll
    for (int i = 0; i < 6; ++i) lanes[i] = shift & 8 ? lanes[i + 2] : lanes[i];
#pragma unroll
    for (int i = 0; i < 5; ++i) lanes[i] = shift & 4 ? lanes[i + 1] : lanes[i];
#pragma unroll
    for (int i = 0; i < 4; ++i) lanes[i] = __funnelshift_r(lanes[i], lanes[i + 1], shift * 8);
    return from_lanes(lanes);
}

// An aligned vector that sticks out of the source's span; the nearest byte inside stands in for
// those outside. No byte is loaded conditionally: NVRTC 13.0 can schedule that so that a skipped
// one leaves stale bits in its neighbours.
__device__ __noinline__ uint4 load_at_edge(const u8* aligned, const u8* begin, const u8* end) {
    const int first = aligned < begin ? (int)(begin - aligned) : 0;
    const int last = end - aligned < 16 ? (int)(end - aligned) - 1 : 15;
    uint4 vector = make_uint4(0, 0, 0, 0);
#pragma unroll 1
    for (int b = 0; b < 16; ++b) {
        vector = make_uint4(__funnelshift_r(vector.x, vector.y, 8), __funnelshift_r(vector.y, vector.z, 8),
                            __funnelshift_r(vector.z, vector.w, 8),
                            __funnelshift_r(vector.w, aligned[min(max(b, first), last)], 8));
    }
    return vector;
}

// The source in aligned vectors, numbered by their bytes from `base`.
struct Source {
    const u8* base;
    Offset origin;
    // Only vectors from `first` to `last` lie wholly inside its span.
    Offset first;
    Offset last;

    INLINE Source(const Binding& binding)
        : base(binding.src - ((u64)binding.src & 15)),
          origin((Offset)((u64)binding.src & 15)),
          first((Offset)(binding.src_begin - base)),
          last((Offset)(binding.src_end - base) - 16) {}

    INLINE bool holds(Offset lowest, Offset highest) const { return (lowest >= first) & (highest <= last); }
    INLINE const uint4* vector(Offset at) const { return (const uint4*)(base + at); }
};

// Bytes `at` to `at + 16` of a row, read as the aligned vectors around them. Bytes outside the
// row are unspecified. A vector is only read if it holds a byte of the row, so it is mapped.
// Loading and using are two steps so that a thread can have many loads in flight.
struct ShiftedLoad {
    uint4 low, high;
    u32 shift;

    INLINE void start(const u8* row, Offset at, Offset row_bytes, bool wanted,
                      const Binding& binding) {
        shift = (u32)(u64)(row + at) & 15;
        at -= (Offset)shift;
        const u8* aligned = row + at;
        bool wants_low = wanted && at > -16 && at < row_bytes;
        bool wants_high = wanted && shift != 0 && at + 16 < row_bytes;
        low = high = make_uint4(0, 0, 0, 0);
        if (aligned >= binding.src_begin && aligned + 32 <= binding.src_end) {
            if (wants_low) low = __ldg((const uint4*)aligned);
            if (wants_high) high = __ldg((const uint4*)aligned + 1);
        } else {
            if (wants_low) low = load_at_edge(aligned, binding.src_begin, binding.src_end);
            if (wants_high) high = load_at_edge(aligned + 16, binding.src_begin, binding.src_end);
        }
    }

    INLINE uint4 value() const { return realign(low, high, shift); }
};

// The same interface for rows whose start and length are multiples of 16.
struct AlignedLoad {
    uint4 vector;

    INLINE void start(const u8* row, Offset at, Offset row_bytes, bool wanted, const Binding&) {
        vector = make_uint4(0, 0, 0, 0);
        if (wanted && at < row_bytes) vector = __ldg((const uint4*)(row + at));
    }

    INLINE uint4 value() const { return vector; }
};

// Writes fewer than 16 `bytes` of `vector`: its last if a row starts within it, or else its first.
// Each bit of the count is one store, so the threads of a warp stay together.
INLINE void store_end(u8* aligned, bool is_head, int bytes, uint4 vector) {
    // Each step may write the outer half of what is left, and then goes on with the other half.
    const bool has_8 = bytes & 8, has_4 = bytes & 4, has_2 = bytes & 2;
    if (has_8) ((uint2*)aligned)[is_head] = is_head ? make_uint2(vector.z, vector.w) : make_uint2(vector.x, vector.y);
    int at = has_8 != is_head ? 8 : 0;
    const u32 low = has_8 != is_head ? vector.z : vector.x, high = has_8 != is_head ? vector.w : vector.y;
    if (has_4) *(u32*)(aligned + (at + 4 * is_head)) = is_head ? high : low;
    at += has_4 != is_head ? 4 : 0;
    u32 rest = has_4 != is_head ? high : low;
    if (has_2) *(u16*)(aligned + (at + 2 * is_head)) = is_head ? rest >> 16 : rest;
    at += has_2 != is_head ? 2 : 0;
    rest = has_2 != is_head ? rest >> 16 : rest;
    if (bytes & 1) aligned[at + is_head] = is_head ? rest >> 8 : rest;
}

// Out of line, so that a kernel with many stores compiles sooner.
__device__ __noinline__ void store_part(u8* aligned, int from, int to, uint4 vector) {
    u32 lanes[4];
    to_lanes(lanes, vector);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        int first = max(from, 4 * i), end = min(to, 4 * i + 4);
        if (end - first == 4) {
            ((u32*)aligned)[i] = lanes[i];
        } else {
#pragma unroll 1
            for (int b = first; b < end; ++b) aligned[b] = (u8)(lanes[i] >> (b % 4 * 8));
        }
    }
}

// Writes the part of `vector` that falls within a row. `row + at` is aligned.
INLINE void store_clipped(u8* row, Offset at, Offset row_bytes, uint4 vector) {
    if (at >= 0 && at + 16 <= row_bytes) {
        *(uint4*)(row + at) = vector;
    } else if (at > -16 && at < row_bytes) {
        store_part(row + at, at < 0 ? (int)-at : 0, row_bytes - at < 16 ? (int)(row_bytes - at) : 16, vector);
    }
}

// Given bytes `at` to `at + 32` of a row, writes the aligned vector that starts in the first half.
INLINE void store_shifted(u8* row, Offset at, Offset row_bytes, uint4 own, uint4 next) {
    u32 shift = (0 - (u32)(u64)(row + at)) & 15;
    store_clipped(row, at + (Offset)shift, row_bytes, realign(own, next, shift));
}

INLINE uint4 from_next_thread(uint4 vector) {
    u32 lanes[4];
    to_lanes(lanes, vector);
#pragma unroll
    for (int i = 0; i < 4; ++i) lanes[i] = __shfl_down_sync(WHOLE_WARP, lanes[i], 1);
    return from_lanes(lanes);
}

// Transposes a ROWS by COLUMNS matrix of SIZE-byte elements that is held in registers.
template <int SIZE, int ROWS, int COLUMNS>
INLINE void transpose(const u32 (&in)[SIZE * ROWS * COLUMNS / 4],
                      u32 (&out)[SIZE * ROWS * COLUMNS / 4]) {
#pragma unroll
    for (int lane = 0; lane < SIZE * ROWS * COLUMNS / 4; ++lane) {
        int from[4];
#pragma unroll
        for (int b = 0; b < 4; ++b) {
            int element = (4 * lane + b) / SIZE;
            from[b] = (element % ROWS * COLUMNS + element / ROWS) * SIZE + (4 * lane + b) % SIZE;
        }
        if (SIZE >= 4) {
            out[lane] = in[from[0] / 4];
        } else if (SIZE == 2) {
            u32 picks = 0x5410 + from[0] % 4 * 0x11 + from[2] % 4 * 0x1100;
            out[lane] = __byte_perm(in[from[0] / 4], in[from[2] / 4], picks);
        } else {
            u32 half[2];
#pragma unroll
            for (int h = 0; h < 2; ++h) {
                int a = from[2 * h], b = from[2 * h + 1];
                half[h] = __byte_perm(in[a / 4], in[b / 4], 0x40 + a % 4 + b % 4 * 0x10);
            }
            out[lane] = __byte_perm(half[0], half[1], 0x5410);
        }
    }
}
