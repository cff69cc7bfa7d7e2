// Tile, for any small box of elements that has contiguous rows on both sides, however odd its
// edges. The source's rows are read into shared memory as aligned vectors, reordered there word by
// word, and written as aligned vectors. An item is one box.
//
// Each byte has the same alignment in shared memory as in its array, so no vector is shifted.
// Every box is whole: the last along a cut axis steps back, and writes some bytes a second time.
// The first two axes of the shape number the boxes along the cut axes. Along one, boxes may
// overlap by a sector of the destination, so that none has to write part of one.
//
// WORD            bytes in a word
// LOADS           vectors that each thread has in flight
// RESIDENT        blocks that should fit on a multiprocessor
// MOST_ROWS       the most rows of a side in a box
// MOST_POSITIONS  the most words in a box, not counting its longest edge

typedef WordOfSize<WORD>::Type Word;
constexpr int THREADS = 256;
constexpr int WORDS_AT_ONCE = WORD < 8 ? 4 : 2;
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
    u32 edges;       // a bit for each edge that leads from row to row
    u32 first_word;  // where it lies in the first row, which may run backwards
};

struct Box {
    Rows rows[2];
    i64 step_back[2][2];  // by cut axis, then side
    Small turns;          // threads that share the longest edge
    u32 positions;
    u32 longest;
    u32 rank;
    u32 overlaps;  // a bit for the cut axis along which boxes overlap
    Edge edges[MAX_AXES];
};

// How far something lies from the start of its box's first row.
struct __align__(8) Distance {
    Offset in_array;
    int in_shared;
};

// Finds the place numbered `number` along the edges that have a bit in `chosen`.
INLINE void find(Distance (&distances)[2], u32 number, u32 chosen, const Box& box) {
    distances[DST] = distances[SRC] = {0, 0};
#pragma unroll 1
    for (u32 k = 0; k < box.rank; ++k) {
        if ((chosen >> k & 1) == 0) continue;
        const Edge& edge = box.edges[k];
        const int position = edge.len.split(number);
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            distances[side].in_array += position * (Offset)edge.strides[side];
            distances[side].in_shared += position * edge.shared_strides[side];
        }
    }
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
    bool is_inside;

    INLINE Fetch(u32 number, Offset corner, const Source& source, const Distance* starts, const Rows& rows) {
        const int in_row = rows.vectors.split(number) * 16;
        const Distance row = starts[min(number, rows.count - 1)];
        const int skew = (int)(corner + row.in_array) & 15;
        at = corner + row.in_array + (in_row - skew);
        slot = ((int)corner & 15) + row.in_shared + (in_row - skew);
        is_wanted = (number < rows.count) & (in_row - skew < rows.bytes);
        is_inside = (at >= source.first) & (at <= source.last);
    }
};

// Loading and staging are two steps so that the next box arrives while this one is reordered.
struct Arrival {
    uint4 vectors[LOADS];
    int slots[LOADS];
    bool is_incomplete;

    INLINE void load(Offset corner, const Source& source, const Distance* starts, const Rows& rows) {
        is_incomplete = false;
#pragma unroll
        for (int i = 0; i < LOADS; ++i) {
            const Fetch fetch(i * THREADS + threadIdx.x, corner, source, starts, rows);
            is_incomplete |= fetch.is_wanted & !fetch.is_inside;
            slots[i] = fetch.is_wanted & fetch.is_inside ? fetch.slot : -1;
            if (slots[i] >= 0) vectors[i] = __ldg((const uint4*)(source.base + fetch.at));
        }
    }

    INLINE void stage(u8* staged, Offset corner, const Source& source, const Distance* starts, const Rows& rows,
                      const Binding& binding) const {
#pragma unroll
        for (int i = 0; i < LOADS; ++i) {
            if (slots[i] >= 0) *(uint4*)(staged + slots[i]) = vectors[i];
        }
        if (!is_incomplete) return;
#pragma unroll 1
        for (int i = 0; i < LOADS; ++i) {
            const Fetch fetch(i * THREADS + threadIdx.x, corner, source, starts, rows);
            if (!fetch.is_wanted || fetch.is_inside) continue;
            *(uint4*)(staged + fetch.slot) = load_at_edge(source.base + fetch.at, binding.src_begin, binding.src_end);
        }
    }
};

// Neighbouring threads take turns along the longest edge, which spreads them over the banks.
INLINE void reorder(u8* to, const u8* from, const u32* positions, const Box& box) {
    const Edge& edge = box.edges[box.longest];
    const int dst_step = edge.shared_strides[DST] * box.turns.value;
    const int src_step = edge.shared_strides[SRC] * box.turns.value;
    u32 rounds = edge.len.value;
    const u32 extra = box.turns.split(rounds);
#pragma unroll 1
    for (u32 task = threadIdx.x; task < box.positions * box.turns.value; task += THREADS) {
        u32 position = task;
        const int turn = box.turns.split(position);
        u8* dst = to + (int)(positions[position] & 0xffff) + turn * edge.shared_strides[DST];
        const u8* src = from + (int)(positions[position] >> 16) + turn * edge.shared_strides[SRC];
        int left = rounds + (turn < extra);
#pragma unroll 1
        for (; left >= WORDS_AT_ONCE; left -= WORDS_AT_ONCE) {
            Word words[WORDS_AT_ONCE];
#pragma unroll
            for (int i = 0; i < WORDS_AT_ONCE; ++i, src += src_step) words[i] = *(const Word*)src;
#pragma unroll
            for (int i = 0; i < WORDS_AT_ONCE; ++i, dst += dst_step) *(Word*)dst = words[i];
        }
#pragma unroll
        for (int i = 0; i + 1 < WORDS_AT_ONCE; ++i) {
            if (i < left) *(Word*)(dst + i * dst_step) = *(const Word*)(src + i * src_step);
        }
    }
}

INLINE void write_vectors(u8* base, Corner corner, const u8* from, const Distance* starts, const Rows& rows) {
    const int head_mask = corner.flags & HAS_HEADS ? 15 : 31, tail_mask = corner.flags & HAS_TAILS ? 15 : 31;
#pragma unroll 1
    for (u32 task = threadIdx.x; task < rows.count * rows.vectors.value; task += THREADS) {
        u32 number = task;
        const int vector = rows.vectors.split(number);
        const Distance row = starts[number];
        const Offset start = corner.dst + row.in_array;
        const int at = vector * 16 + (-(int)start & head_mask);
        const uint4 value = *(const uint4*)(from + row.in_shared + at);
        if (at + 16 <= rows.bytes - (((int)start + rows.bytes) & tail_mask)) *(uint4*)(base + (start + at)) = value;
    }
}

// Writes what comes before each row's first whole vector, and after its last.
INLINE void write_row_ends(u8* base, Corner corner, const u8* from, const Distance* starts, const Rows& rows) {
    constexpr int PER_ROW = 32 / WORD;
    const int byte = threadIdx.x * WORD % 16;
    const bool is_head = threadIdx.x * WORD % 32 < 16;
    if ((corner.flags & (is_head ? HAS_HEADS : HAS_TAILS)) == 0) return;
    const int end = is_head ? 0 : rows.bytes;
#pragma unroll 1
    for (u32 number = threadIdx.x / PER_ROW; number < rows.count; number += THREADS / PER_ROW) {
        const Distance row = starts[number];
        const Offset start = corner.dst + row.in_array;
        // The thread's byte of the vector that the row starts or ends in.
        const int skew = ((int)start + end) & 15, at = end - skew + byte;
        if (is_head ? skew != 0 && byte >= skew : byte < skew) {
            *(Word*)(base + (start + at)) = *(const Word*)(from + row.in_shared + at);
        }
    }
}

#define TAKES_BOX
#define LAUNCH_BOUNDS THREADS, RESIDENT

INLINE void run(ARGUMENTS, const Box& box) {
    // A row's last vector may be read in vain, up to a sector past its end.
    __shared__ uint4 staged[LOADS * THREADS], reordered[LOADS * THREADS + 2];
    __shared__ Distance starts[2][MOST_ROWS];
    __shared__ u32 positions[MOST_POSITIONS];
    __shared__ Corner coming;
    Distance distances[2];
#pragma unroll
    for (int side = 0; side < 2; ++side) {
#pragma unroll 1
        for (u32 row = threadIdx.x; row < box.rows[side].count; row += THREADS) {
            find(distances, row, box.rows[side].edges, box);
            starts[side][row] = distances[side];
        }
    }
#pragma unroll 1
    for (u32 position = threadIdx.x; position < box.positions; position += THREADS) {
        find(distances, position, ~(1u << box.longest), box);
        positions[position] = (distances[DST].in_shared + box.rows[DST].first_word) |
                              (distances[SRC].in_shared + box.rows[SRC].first_word) << 16;
    }

    const Source source(binding);
    u8* const base = binding.dst - ((u64)binding.dst & 31);
    // Each round locates one box, begins to load it, and finishes the box before.
    Arrival arrival;
    Corner corner = {};
    for (Count item = blocks.index; item < (Count)shape.items + blocks.count; item += blocks.count) {
        if (threadIdx.x == THREADS - 1) coming = locate_box(item, binding, shape, box);
        if (corner.flags & VALID) arrival.stage((u8*)staged, corner.src, source, starts[SRC], box.rows[SRC], binding);
        __syncthreads();
        const Corner next = coming;
        if (next.flags & VALID) arrival.load(next.src, source, starts[SRC], box.rows[SRC]);
        u8* const in_order = (u8*)reordered + (corner.dst & 15);
        if (corner.flags & VALID) reorder(in_order, (const u8*)staged + (corner.src & 15), positions, box);
        __syncthreads();
        if (corner.flags & VALID) {
            write_vectors(base, corner, in_order, starts[DST], box.rows[DST]);
            if (WORD < 16) write_row_ends(base, corner, in_order, starts[DST], box.rows[DST]);
        }
        corner = next;
    }
}
