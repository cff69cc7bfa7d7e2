// Tile, for rows that start anywhere: a transpose through shared memory with aligned 16-byte
// accesses on both sides. The destination's rows have at least 16 bytes.
//
// X_VECTORS, Y_VECTORS  vectors along each edge of a tile
// OVERLAP               vectors that tiles share along y. With 1, each vector written can take from
//                       two of the tile's. With 2, tiles also write whole sectors.
// RESIDENT              blocks that should fit on a multiprocessor

constexpr int PER_VECTOR = 16 / ELEMENT;
constexpr int TILE_X = X_VECTORS * PER_VECTOR;
constexpr int TILE_Y = Y_VECTORS * PER_VECTOR;
// A row of the source touches one vector more than it fills.
constexpr int ROW_THREADS = X_VECTORS + 1;
constexpr int ROWS_PER_PASS = THREADS / ROW_THREADS;
constexpr int LOADS = (TILE_Y + ROWS_PER_PASS - 1) / ROWS_PER_PASS;
// Shared memory is read in cells of at least a bank's width, which hold several small elements.
constexpr int CELL = ELEMENT < 4 ? 4 : ELEMENT;
constexpr int PER_CELL = CELL / ELEMENT;
constexpr int CELLS_PER_PASS = THREADS / Y_VECTORS;
constexpr int STORES = TILE_X / PER_CELL / CELLS_PER_PASS;
static_assert(STORES * PER_CELL * CELLS_PER_PASS == TILE_X, "threads share a tile evenly");
static_assert(32 % Y_VECTORS == 0, "a destination row stays within a warp");

// Shared memory holds 4-byte lanes. Each row has a margin for those that come before its start.
constexpr int MARGIN = 3;
constexpr int PITCH = MARGIN + 4 * ROW_THREADS;
// The rows of one destination vector are a group. Groups are padded so that the threads of a warp,
// which read this many neighbouring lanes from each, meet different banks.
constexpr int SPREAD = 32 / Y_VECTORS;
constexpr int PADDING = (SPREAD - PITCH * PER_VECTOR) & (2 * SPREAD - 1);
constexpr int GROUP = PITCH * PER_VECTOR + PADDING;

// Stores a thread's aligned vector of row `y`, moved back by `shift` bytes. Whole lanes move by
// their addresses, which costs less than choosing among registers.
INLINE void stage(u32* staged, u32 y, u32 x_vector, uint4 vector, u32 next_lane, u32 shift) {
    u32 lanes[5];
    to_lanes(lanes, vector);
    lanes[4] = next_lane;
    u32* to = staged + (y * PITCH + y / PER_VECTOR * PADDING + MARGIN + 4 * x_vector - shift / 4);
#pragma unroll
    for (int i = 0; i < 4; ++i) to[i] = __funnelshift_r(lanes[i], lanes[i + 1], shift * 8);
}

// Out of line, so that the kernel compiles sooner.
__device__ __noinline__ void store_row_end(u8* aligned, bool is_head, int bytes, uint4 vector) {
    store_end(aligned, is_head, bytes, vector);
}

#define LAUNCH_BOUNDS THREADS, RESIDENT

INLINE void run(ARGUMENTS) {
    __shared__ u32 staged[Y_VECTORS * GROUP];
    __shared__ Offset src_rows[TILE_Y], dst_rows[TILE_X];
    const Source source(binding);
    // Offsets from here tell where sectors start.
    const Offset dst_origin = (Offset)((u64)binding.dst & 31);
    u8* const dst_base = binding.dst - dst_origin;

    for (Count item = blocks.index; item < (Count)shape.items; item += blocks.count) {
        const Tile<TILE_X, TILE_Y, OVERLAP * PER_VECTOR> tile(item, binding, shape);
        const int row_bytes = tile.columns * ELEMENT, end_row = tile.end_row(shape);
        if (LISTED && tile.columns == 0) continue;

        if (item != blocks.index) __syncthreads();
        bool is_at_edge = false;
#pragma unroll 1
        for (int i = threadIdx.x; i < TILE_Y + TILE_X; i += THREADS) {
            if (i >= TILE_Y) {
                dst_rows[i - TILE_Y] = dst_origin + tile.dst_row(i - TILE_Y, binding, shape);
            } else {
                const Offset start = source.origin + tile.src_row(i, binding, shape);
                src_rows[i] = start;
                is_at_edge |= !source.holds(start & ~15, (start + row_bytes - 1) & ~15);
            }
        }
        is_at_edge = __syncthreads_or(is_at_edge);

        const int x_vector = threadIdx.x % ROW_THREADS, left = row_bytes - 16 * x_vector;
        // The threads that are left over get no row.
        const int own_row = threadIdx.x < ROWS_PER_PASS * ROW_THREADS ? threadIdx.x / ROW_THREADS : TILE_Y;
        if (is_at_edge) {
#pragma unroll 1
            for (int y = own_row; y < end_row; y += ROWS_PER_PASS) {
                ShiftedLoad load;
                load.start(source.base + src_rows[y], x_vector * 16, row_bytes, true, binding);
                stage(staged, y, x_vector, load.value(), 0, 0);
            }
        } else {
            uint4 vectors[LOADS] = {};
            u32 next_lanes[LOADS] = {};
            int shifts[LOADS];
#pragma unroll
            for (int i = 0; i < LOADS; ++i) {
                const int y = own_row + i * ROWS_PER_PASS;
                const Offset start = src_rows[min(y, TILE_Y - 1)];
                const uint4* from = source.vector(16 * x_vector + (start & ~15));
                shifts[i] = (int)start & 15;
                // A vector is only read if it holds a byte of the row, so it is mapped.
                if (y < end_row && left + shifts[i] > 0) vectors[i] = __ldg(from);
                if (y < end_row && left + shifts[i] > 16) next_lanes[i] = __ldg((const u32*)(from + 1));
            }
#pragma unroll
            for (int i = 0; i < LOADS; ++i) {
                const int y = own_row + i * ROWS_PER_PASS;
                if (y < end_row) stage(staged, y, x_vector, vectors[i], next_lanes[i], shifts[i]);
            }
        }
        __syncthreads();

        const int y_vector = threadIdx.x % Y_VECTORS, first_byte = tile.first_row() * ELEMENT;
        const int column_bytes = end_row * ELEMENT - first_byte;
#pragma unroll
        for (int i = 0; i < STORES; ++i) {
            if (i * CELLS_PER_PASS * CELL >= row_bytes) break;
            const int cell = i * CELLS_PER_PASS + threadIdx.x / Y_VECTORS;
            const u32* from = staged + (y_vector * GROUP + MARGIN + cell * (CELL / 4));
            u32 cells[4 * PER_CELL], columns[4 * PER_CELL];
#pragma unroll
            for (int lane = 0; lane < 4 * PER_CELL; ++lane) {
                cells[lane] = from[lane / (CELL / 4) * PITCH + lane % (CELL / 4)];
            }
            transpose<ELEMENT, PER_VECTOR, PER_CELL>(cells, columns);
#pragma unroll
            for (int j = 0; j < PER_CELL; ++j) {
                const int x = cell * PER_CELL + j;
                const Offset start = dst_rows[x];
                const int skipped = -(int)start & (16 * OVERLAP - 1), at = skipped % 16 + y_vector * 16;
                const uint4 own = from_lanes(columns + 4 * j);
                const uint4 vector = realign(own, from_next_thread(own), skipped);
                const bool wanted = (x < tile.columns) & ((u32)(y_vector - skipped / 16) < Y_VECTORS - OVERLAP);
                const int within = at - first_byte;
                const bool is_whole = (within >= 0) & (within + 16 <= column_bytes);
                u8* const to = dst_base + (start + at);
                if (wanted & is_whole) *(uint4*)to = vector;
                if (wanted & !is_whole & (within > -16) & (within < column_bytes)) {
                    store_row_end(to, within < 0, within < 0 ? within + 16 : column_bytes - within, vector);
                }
            }
        }
    }
}
