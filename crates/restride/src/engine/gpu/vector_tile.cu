// Tile, for elements that are contiguous along x in the source and along y in the destination:
// a transpose through shared memory with 16-byte accesses on both sides. Rows start and end on
// 16-byte boundaries.
//
// The first x_rank axes fuse into x and the next y_rank into y, of x_len and y_len elements. An
// item is one tile, and a plane has x_items by y_items of them.
//
// ELEMENT               bytes in an element
// X_VECTORS, Y_VECTORS  vectors along each edge of a tile

constexpr int THREADS = 256;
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
    __shared__ uint4 tile[TILE_Y * X_VECTORS];
    __shared__ Offset src_rows[TILE_Y], dst_rows[TILE_X];
    const Offset x_len = (Offset)shape.x_len, y_len = (Offset)shape.y_len;
    const u32 plane_rank = shape.x_rank + shape.y_rank;

    for (Count item = blocks.index; item < (Count)shape.items; item += blocks.count) {
        Count rest = item, tile_column, tile_row;
        split_tile(rest, tile_column, tile_row, shape);
        const Offset x0 = (Offset)tile_column * TILE_X;
        const Offset y0 = (Offset)tile_row * TILE_Y;
        const Place plane = locate_one(rest, plane_rank, shape.rank, binding, shape);

        __syncthreads();
        for (int i = threadIdx.x; i < TILE_Y + TILE_X; i += THREADS) {
            if (i >= TILE_Y) {
                dst_rows[i - TILE_Y] = locate_one(x0 + i - TILE_Y, 0, shape.x_rank, binding, shape).dst;
            } else {
                Offset y = y0 + i < 0 ? 0 : y0 + i;
                src_rows[i] = locate_one(y, shape.x_rank, plane_rank, binding, shape).src;
            }
        }
        __syncthreads();

        AlignedLoad loads[LOADS];
#pragma unroll
        for (int i = 0; i < LOADS; ++i) {
            int y = (i * THREADS + threadIdx.x) / X_VECTORS, x_vector = threadIdx.x % X_VECTORS;
            bool wanted = plane.valid && y0 + y >= 0 && y0 + y < y_len;
            loads[i].start(binding.src + (plane.src + src_rows[y]), x0 * ELEMENT + x_vector * 16,
                           x_len * ELEMENT, wanted, binding);
        }
#pragma unroll
        for (int i = 0; i < LOADS; ++i) {
            int y = (i * THREADS + threadIdx.x) / X_VECTORS;
            tile[slot_of(y, threadIdx.x % X_VECTORS)] = loads[i].value();
        }
        __syncthreads();

#pragma unroll
        for (int i = 0; i < STORES; ++i) {
            int cell = (i * THREADS + threadIdx.x) / Y_VECTORS, y_vector = threadIdx.x % Y_VECTORS;
            u32 cells[4 * PER_CELL], columns[4 * PER_CELL];
#pragma unroll
            for (int j = 0; j < PER_VECTOR; ++j) {
                const u32* vector = (const u32*)&tile[slot_of(y_vector * PER_VECTOR + j, cell * CELL / 16)];
#pragma unroll
                for (int lane = 0; lane < CELL / 4; ++lane) {
                    cells[j * CELL / 4 + lane] = vector[cell * CELL / 4 % 4 + lane];
                }
            }
            transpose<ELEMENT, PER_VECTOR, PER_CELL>(cells, columns);
#pragma unroll
            for (int j = 0; j < PER_CELL; ++j) {
                int x = cell * PER_CELL + j;
                u8* row = binding.dst + (plane.dst + dst_rows[x]);
                Offset at = y0 * ELEMENT + y_vector * 16;
                bool wanted = plane.valid && x0 + x < x_len;
                uint4 own = from_lanes(columns + 4 * j);
                if (wanted && at < y_len * ELEMENT) *(uint4*)(row + at) = own;
            }
        }
    }
}
