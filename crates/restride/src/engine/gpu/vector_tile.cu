// Tile, for rows that start and end on 16-byte boundaries: a transpose through shared memory with
// 16-byte accesses on both sides.
//
// X_VECTORS, Y_VECTORS  vectors along each edge of a tile

constexpr int PER_VECTOR = 16 / ELEMENT;
constexpr int TILE_X = X_VECTORS * PER_VECTOR;
constexpr int TILE_Y = Y_VECTORS * PER_VECTOR;
constexpr int LOADS = TILE_Y * X_VECTORS / THREADS;
// Shared memory is read in cells of at least a bank's width, which hold several small elements.
constexpr int CELL = ELEMENT < 4 ? 4 : ELEMENT;
constexpr int PER_CELL = CELL / ELEMENT;
constexpr int STORES = LOADS / PER_CELL;
static_assert(STORES * PER_CELL * THREADS == TILE_Y * X_VECTORS, "threads share a tile evenly");
static_assert(TILE_X % 8 == 0, "the swizzle stays within the rows of one destination vector");

// Swizzled, so that threads that read down a column meet different banks.
INLINE int slot_of(int y, int x_vector) { return (y * X_VECTORS + x_vector) ^ (y / PER_VECTOR % 8); }

#define LAUNCH_BOUNDS THREADS

INLINE void run(ARGUMENTS) {
    __shared__ uint4 staged[TILE_Y * X_VECTORS];
    __shared__ Offset src_rows[TILE_Y], dst_rows[TILE_X];

    for (Count item = blocks.index; item < (Count)shape.items; item += blocks.count) {
        const Tile<TILE_X, TILE_Y, 0> tile(item, binding, shape);
        const int end_row = tile.end_row(shape);

        __syncthreads();
        for (int i = threadIdx.x; i < TILE_Y + TILE_X; i += THREADS) {
            if (i >= TILE_Y) {
                dst_rows[i - TILE_Y] = tile.dst_row(i - TILE_Y, binding, shape);
            } else {
                src_rows[i] = tile.src_row(i, binding, shape);
            }
        }
        __syncthreads();

        AlignedLoad loads[LOADS];
#pragma unroll
        for (int i = 0; i < LOADS; ++i) {
            int y = (i * THREADS + threadIdx.x) / X_VECTORS, x_vector = threadIdx.x % X_VECTORS;
            loads[i].start(binding.src + src_rows[y], x_vector * 16, tile.columns * ELEMENT, y < end_row, binding);
        }
#pragma unroll
        for (int i = 0; i < LOADS; ++i) {
            int y = (i * THREADS + threadIdx.x) / X_VECTORS;
            staged[slot_of(y, threadIdx.x % X_VECTORS)] = loads[i].value();
        }
        __syncthreads();

#pragma unroll
        for (int i = 0; i < STORES; ++i) {
            int cell = (i * THREADS + threadIdx.x) / Y_VECTORS, y_vector = threadIdx.x % Y_VECTORS;
            u32 cells[4 * PER_CELL], columns[4 * PER_CELL];
#pragma unroll
            for (int j = 0; j < PER_VECTOR; ++j) {
                const u32* vector = (const u32*)&staged[slot_of(y_vector * PER_VECTOR + j, cell * CELL / 16)];
#pragma unroll
                for (int lane = 0; lane < CELL / 4; ++lane) {
                    cells[j * CELL / 4 + lane] = vector[cell * CELL / 4 % 4 + lane];
                }
            }
            transpose<ELEMENT, PER_VECTOR, PER_CELL>(cells, columns);
#pragma unroll
            for (int j = 0; j < PER_CELL; ++j) {
                int x = cell * PER_CELL + j;
                uint4* to = (uint4*)(binding.dst + (dst_rows[x] + y_vector * 16));
                if (x < tile.columns && y_vector * PER_VECTOR < end_row) *to = from_lanes(columns + 4 * j);
            }
        }
    }
}
