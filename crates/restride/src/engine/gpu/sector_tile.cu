// Tile, for aligned elements of 4 or 8 bytes in rows that start anywhere: a transpose through
// shared memory, element by element, which takes fewer instructions than shifting vectors.
//
// A tile reads a sector's worth of rows more than it writes. Each row of the destination skips
// as many as make it start on a sector, because parts of sectors are slow to write.
//
// TILE_X, TILE_Y  elements that a tile writes along each edge

typedef WordOfSize<ELEMENT>::Type Word;
constexpr int SHARED_ROWS = 32 / ELEMENT;
constexpr int ROWS = TILE_Y + SHARED_ROWS;
constexpr int WARPS = THREADS / 32;
constexpr int PASSES = (ROWS + WARPS - 1) / WARPS;
// An odd pitch spreads a column over the banks.
constexpr int PITCH = TILE_X + 1;
static_assert(ROWS + TILE_X <= THREADS, "a thread locates one row");

#define LAUNCH_BOUNDS THREADS, 4

INLINE void run(ARGUMENTS) {
    __shared__ Word staged[ROWS * PITCH];
    __shared__ Offset src_rows[ROWS], dst_rows[TILE_X];
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;

    for (Count item = blocks.index; item < (Count)shape.items; item += blocks.count) {
        const Tile<TILE_X, ROWS, SHARED_ROWS> tile(item, binding, shape);
        if (item != blocks.index) __syncthreads();
        if (threadIdx.x < ROWS) {
            src_rows[threadIdx.x] = tile.src_row(threadIdx.x, binding, shape);
        } else if (threadIdx.x < ROWS + TILE_X) {
            dst_rows[threadIdx.x - ROWS] = tile.dst_row(threadIdx.x - ROWS, binding, shape);
        }
        __syncthreads();

        Word words[PASSES][TILE_X / 32] = {};
#pragma unroll
        for (int i = 0; i < PASSES; ++i) {
            const int y = i * WARPS + warp;
            if (ROWS % WARPS != 0 && y >= ROWS) break;
            const Word* row = (const Word*)(binding.src + lane * ELEMENT + src_rows[y]);
#pragma unroll
            for (int x = 0; x < TILE_X; x += 32) {
                if (x + lane < tile.columns) words[i][x / 32] = __ldg(row + x);
            }
        }
#pragma unroll
        for (int i = 0; i < PASSES; ++i) {
            const int y = i * WARPS + warp;
            if (ROWS % WARPS != 0 && y >= ROWS) break;
#pragma unroll
            for (int x = 0; x < TILE_X; x += 32) staged[y * PITCH + x + lane] = words[i][x / 32];
        }
        __syncthreads();

        const int first = tile.first_row(), rows = tile.end_row(shape) - first;
#pragma unroll
        for (int i = 0; i < TILE_X / WARPS; ++i) {
            const int x = i * WARPS + warp;
            const Offset start = dst_rows[x];
            const int own = lane + (-((int)(u64)binding.dst + (int)start) & 31) / ELEMENT;
            Word* to = (Word*)(binding.dst + (start + own * ELEMENT));
#pragma unroll
            for (int y = 0; y < TILE_Y; y += 32) {
                if (x < tile.columns && (u32)(own + y - first) < (u32)rows) to[y] = staged[(own + y) * PITCH + x];
            }
        }
    }
}
