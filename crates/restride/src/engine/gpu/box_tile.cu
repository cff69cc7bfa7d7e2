// Tile, for any small box of elements that has contiguous rows on both sides, however odd its
// edges. The source's rows are read into shared memory as aligned vectors, reordered there word by
// word, and written as aligned vectors. An item is one box.
//
// Each byte has the same alignment in shared memory as in its array, so no vector is shifted.
// Every box is whole: the last along a cut axis steps back, and writes some bytes a second time.
// The first two axes of the shape number the boxes along the cut axes. Along one, boxes may
// overlap by a sector of the destination, so that none has to write part of one.
//
// WORD           bytes in a word
// LOADS          vectors that each thread has in flight
// RESIDENT       blocks that should fit on a multiprocessor
// MOST_ROWS      the most rows of a side in a box
// MOST_STEPS     the most words that a thread reorders in a box
// STEPS_AT_ONCE  how many of those it has in flight

typedef WordOfSize<WORD>::Type Word;
constexpr int THREADS = 256;
// A block locates this many of its boxes at a time, one for each thread.
constexpr u32 CORNERS = 64;
enum { DST, SRC };

// Division by multiplication, exact while both numbers are below 2^15.
struct Small {
    u32 value;
    u32 reciprocal;

    // Returns n modulo the value, and leaves the quotient in n.
    INLINE u32 split(u32& n) const {
        const u32 dividend = n;
        n = __umulhi(2 * n, reciprocal);
        return dividend - n * value;
    }
};

struct Edge {
    i64 strides[2];
    i32 shared_strides[2];
    Small len;
};

struct Rows {
    Small vectors;  // the most that a row touches in the source, or fills in the destination
    u32 count;
    i32 bytes;
    u32 edges;  // a bit for each edge that leads from row to row
    u32 unused;
};

// Each thread starts at its own place along `edges`, and moves the word at each step from there.
// Strides and steps are bytes of shared memory, by side.
struct Reorder {
    u32 threads;
    u32 step_count;
    u32 rank;
    u32 unused;
    struct {
        i32 strides[2];
        Small len;
    } edges[8];
    int2 steps[MOST_STEPS];
};

struct Box {
    Rows rows[2];
    i64 step_back[2][2];  // by cut axis, then side
    i64 src_reach[2];     // the lowest and the highest byte of a box, from its first row
    u32 rank;
    u32 overlaps;  // a bit for the cut axis along which boxes overlap
    Edge edges[MAX_AXES];
    Reorder reorder;
};

// How far something lies from the start of its box's first row.
struct __align__(8) Distance {
    Offset in_array;
    int in_shared;
};

INLINE Distance find_row(u32 number, int side, const Box& box) {
    Distance distance = {0, 0};
#pragma unroll 1
    for (u32 k = 0; k < box.rank; ++k) {
        if ((box.rows[side].edges >> k & 1) == 0) continue;
        const Edge& edge = box.edges[k];
        const int position = edge.len.split(number);
        distance.in_array += position * (Offset)edge.strides[side];
        distance.in_shared += position * edge.shared_strides[side];
    }
    return distance;
}

// Where this thread's words start on each side of shared memory.
INLINE int2 find_own_words(const Reorder& reorder) {
    int2 own = make_int2(0, 0);
    u32 number = threadIdx.x;
#pragma unroll 1
    for (u32 k = 0; k < reorder.rank; ++k) {
        const int position = reorder.edges[k].len.split(number);
        own.x += position * reorder.edges[k].strides[DST];
        own.y += position * reorder.edges[k].strides[SRC];
    }
    return own;
}

// Where a box starts on each side, from the aligned address before the side's origin.
struct __align__(16) Corner {
    Offset dst;
    Offset src;
    u32 flags;
};

// A box with no heads or no tails leaves the partial sectors at that end to its neighbour.
enum : u32 { VALID = 1, HAS_HEADS = 2, HAS_TAILS = 4 };

INLINE Corner locate_box(Count item, const Binding& binding, const Shape& shape, const Box& box) {
    if (item >= (Count)shape.items) return {};
    const Place place = locate_one(item, 0, shape.rank, binding, shape);
    Corner corner = {place.dst + (Offset)((u64)binding.dst & 31), place.src + (Offset)((u64)binding.src & 15),
                     place.valid | HAS_HEADS | HAS_TAILS};
#pragma unroll 1
    for (u32 cut = 0; cut < min(shape.rank, 2u); ++cut) {
        const Count position = split(item, shape.axes[cut].len);
        const bool is_last = position + 1 == (Count)shape.axes[cut].len.value;
        if (is_last) corner.dst -= (Offset)box.step_back[cut][DST];
        if (is_last) corner.src -= (Offset)box.step_back[cut][SRC];
        if (box.overlaps >> cut & 1) corner.flags &= ~((position ? HAS_HEADS : 0) | (is_last ? 0 : HAS_TAILS));
    }
    return corner;
}

// One vector of a box's source.
struct Fetch {
    Offset at;
    int slot;
    bool is_wanted;

    INLINE Fetch(u32 number, Offset corner, const Distance* starts, const Rows& rows) {
        const int in_row = rows.vectors.split(number) * 16;
        const Distance row = starts[min(number, rows.count - 1)];
        const int skew = (int)(corner + row.in_array) & 15;
        at = corner + row.in_array + (in_row - skew);
        slot = ((int)corner & 15) + row.in_shared + (in_row - skew);
        is_wanted = (number < rows.count) & (in_row - skew < rows.bytes);
    }
};

// Loading and staging are two steps so that the next box arrives while this one is reordered.
struct Arrival {
    uint4 vectors[LOADS];
    int slots[LOADS];
    // Such a box is rare, and is only read when it is staged.
    bool is_at_edge;

    INLINE void load(Offset corner, const Source& source, const Distance* starts, const Box& box) {
        is_at_edge = !source.holds((corner + (Offset)box.src_reach[0]) & ~15, (corner + (Offset)box.src_reach[1]) & ~15);
        if (is_at_edge) return;
#pragma unroll
        for (int i = 0; i < LOADS; ++i) {
            const Fetch fetch(i * THREADS + threadIdx.x, corner, starts, box.rows[SRC]);
            slots[i] = fetch.is_wanted ? fetch.slot : -1;
            if (fetch.is_wanted) vectors[i] = __ldg(source.vector(fetch.at));
        }
    }

    INLINE void stage(u8* staged, Offset corner, const Source& source, const Distance* starts, const Box& box,
                      const Binding& binding) const {
        if (!is_at_edge) {
#pragma unroll
            for (int i = 0; i < LOADS; ++i) {
                if (slots[i] >= 0) *(uint4*)(staged + slots[i]) = vectors[i];
            }
            return;
        }
#pragma unroll 1
        for (int i = 0; i < LOADS; ++i) {
            const Fetch fetch(i * THREADS + threadIdx.x, corner, starts, box.rows[SRC]);
            if (!fetch.is_wanted) continue;
            *(uint4*)(staged + fetch.slot) = source.holds(fetch.at, fetch.at)
                ? __ldg(source.vector(fetch.at))
                : load_at_edge(source.base + fetch.at, binding.src_begin, binding.src_end);
        }
    }
};

INLINE void reorder_words(u8* to, const u8* from, const Reorder& reorder) {
    if (threadIdx.x >= reorder.threads) return;
#pragma unroll 1
    for (u32 first = 0; first < reorder.step_count; first += STEPS_AT_ONCE) {
        int2 steps[STEPS_AT_ONCE];
        Word words[STEPS_AT_ONCE];
#pragma unroll
        for (int i = 0; i < STEPS_AT_ONCE; ++i) {
            steps[i] = reorder.steps[first + i];
            words[i] = *(const Word*)(from + steps[i].y);
        }
#pragma unroll
        for (int i = 0; i < STEPS_AT_ONCE; ++i) *(Word*)(to + steps[i].x) = words[i];
    }
}

INLINE void write_vectors(u8* base, Corner corner, const u8* from, const Distance* starts, const Rows& rows) {
    const int head_mask = corner.flags & HAS_HEADS ? 15 : 31, tail_mask = corner.flags & HAS_TAILS ? 15 : 31;
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
        u32 number = i * THREADS + threadIdx.x;
        const int vector = rows.vectors.split(number);
        const Distance row = starts[min(number, rows.count - 1)];
        const Offset start = corner.dst + row.in_array;
        const int at = vector * 16 + (-(int)start & head_mask);
        if ((number < rows.count) & (at + 16 <= rows.bytes - (((int)start + rows.bytes) & tail_mask))) {
            *(uint4*)(base + (start + at)) = *(const uint4*)(from + row.in_shared + at);
        }
    }
}

// Writes what comes before each row's first whole vector, and after its last.
INLINE void write_row_ends(u8* base, Corner corner, const u8* from, const Distance* starts, const Rows& rows) {
    const bool is_head = threadIdx.x & 1;
    if ((corner.flags & (is_head ? HAS_HEADS : HAS_TAILS)) == 0) return;
    const int end = is_head ? 0 : rows.bytes;
#pragma unroll 1
    for (u32 number = threadIdx.x / 2; number < rows.count; number += THREADS / 2) {
        const Distance row = starts[number];
        const Offset start = corner.dst + row.in_array;
        const int skew = ((int)start + end) & (16 - WORD), at = end - skew;
        if (skew == 0) continue;
        store_end(base + (start + at), is_head, (is_head ? -skew : skew) & (16 - WORD),
                  *(const uint4*)(from + row.in_shared + at));
    }
}

// Starts fetching the sectors that the box will write only in part. A box has a thread for each row.
INLINE void warm_row_ends(const u8* base, Corner corner, const Distance* starts, const Rows& rows) {
    static_assert(MOST_ROWS <= THREADS);
    if (threadIdx.x >= rows.count) return;
    const Offset start = corner.dst + starts[threadIdx.x].in_array, end = start + rows.bytes;
    if ((corner.flags & HAS_HEADS) && (start & 31)) warm(base + start);
    if ((corner.flags & HAS_TAILS) && (end & 31)) warm(base + end - 1);
}

#define TAKES_BOX
#define LAUNCH_BOUNDS THREADS, RESIDENT

INLINE void run(ARGUMENTS, const Box& box) {
    __shared__ uint4 staged[LOADS * THREADS], reordered[LOADS * THREADS];
    __shared__ Distance starts[2][MOST_ROWS];
    __shared__ Corner corners[CORNERS];
#pragma unroll
    for (int side = 0; side < 2; ++side) {
#pragma unroll 1
        for (u32 row = threadIdx.x; row < box.rows[side].count; row += THREADS) {
            starts[side][row] = find_row(row, side, box);
        }
    }
    const int2 own = find_own_words(box.reorder);
    const Source source(binding);
    u8* const base = binding.dst - ((u64)binding.dst & 31);

    // Each round begins to load one box, and finishes the box before.
    Arrival arrival;
    Corner corner = {};
    u32 round = 0;
    for (Count item = blocks.index; item < (Count)shape.items + blocks.count; item += blocks.count, ++round) {
        // The last threads have the fewest rows to find.
        const u32 ahead = THREADS - 1 - threadIdx.x;
        if (round % CORNERS == 0 && ahead < CORNERS) {
            corners[ahead] = locate_box(item + ahead * blocks.count, binding, shape, box);
        }
        if (corner.flags & VALID) arrival.stage((u8*)staged, corner.src, source, starts[SRC], box, binding);
        __syncthreads();
        const Corner next = corners[round % CORNERS];
        if (next.flags & VALID) arrival.load(next.src, source, starts[SRC], box);
        if (shape.warms_dst && (next.flags & VALID)) warm_row_ends(base, next, starts[DST], box.rows[DST]);
        u8* const in_order = (u8*)reordered + (corner.dst & 15);
        if (corner.flags & VALID) {
            reorder_words(in_order + own.x, (const u8*)staged + (corner.src & 15) + own.y, box.reorder);
        }
        __syncthreads();
        if (corner.flags & VALID) {
            write_vectors(base, corner, in_order, starts[DST], box.rows[DST]);
            if (WORD < 16) write_row_ends(base, corner, in_order, starts[DST], box.rows[DST]);
        }
        corner = next;
    }
}
