// Rows that are long but badly aligned: read as aligned vectors, shifted in registers and written
// as aligned vectors. An item is one vector of the destination, x_items is the most that a run
// can touch, and x_len is the bytes in a run, which are at least 16.
//
// UNROLL  items that each thread has in flight

#define LAUNCH_BOUNDS 512, 2

INLINE void run(ARGUMENTS) {
    const Count items = (Count)shape.items, per_block = blockDim.x * UNROLL;
    const Offset run = (Offset)shape.x_len;
    const Source source(binding);
    for (Count base = blocks.index * per_block; base < items; base += blocks.count * per_block) {
        Count row[UNROLL];
        Offset at[UNROLL];
#pragma unroll
        for (int i = 0; i < UNROLL; ++i) {
            row[i] = base + i * blockDim.x + threadIdx.x;
            at[i] = (Offset)split(row[i], shape.x_items) * 16;
        }
        Places<UNROLL> places = locate(row, 0, shape.rank, binding, shape);
        uint4 low[UNROLL] = {}, high[UNROLL] = {};
        int shifts[UNROLL];
#pragma unroll
        for (int i = 0; i < UNROLL; ++i) {
            const int start = (int)(u64)binding.dst + (int)places.dst[i];
            at[i] -= start & 15;
            places.valid[i] &= (base + i * blockDim.x + threadIdx.x < items) & (at[i] < run);
            // Only a sector that the row starts or ends within is worth its whole line.
            const int cut = (at[i] <= 0 ? start : 0) | (at[i] + 16 >= run ? start + (int)run : 0);
            if (places.valid[i] & (shape.warms_dst != 0) & ((cut & 31) != 0)) warm(binding.dst + (places.dst[i] + at[i]));

            const Offset from = source.origin + places.src[i] + at[i], aligned = from & ~15;
            shifts[i] = (int)from & 15;
            // A vector is only read if it holds a byte of the row, so it is mapped.
            const bool wants_low = places.valid[i] & (at[i] - shifts[i] > -16);
            const bool wants_high = places.valid[i] & (shifts[i] != 0) & (at[i] - shifts[i] + 16 < run);
            if (source.holds(aligned, aligned + 16)) {
                if (wants_low) low[i] = __ldg(source.vector(aligned));
                if (wants_high) high[i] = __ldg(source.vector(aligned) + 1);
            } else {
                if (wants_low) low[i] = load_at_edge(source.base + aligned, binding.src_begin, binding.src_end);
                if (wants_high) high[i] = load_at_edge(source.base + aligned + 16, binding.src_begin, binding.src_end);
            }
        }
#pragma unroll
        for (int i = 0; i < UNROLL; ++i) {
            if (!places.valid[i]) continue;
            const uint4 vector = realign(low[i], high[i], shifts[i]);
            u8* const to = binding.dst + (places.dst[i] + at[i]);
            if (at[i] >= 0 && at[i] + 16 <= run) {
                *(uint4*)to = vector;
            } else {
                store_end(to, at[i] < 0, at[i] < 0 ? (int)at[i] + 16 : (int)(run - at[i]), vector);
            }
        }
    }
}
