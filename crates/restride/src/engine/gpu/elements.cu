// Elements: applies a conversion to scalars. The first axis is x, along which the destination is
// written, and an item is a group of scalars that is one aligned word there. Groups at the ends of
// a row may be partial.
//
// If y_rank is 0, a row has x_items groups. If it is 1, the second axis is y, along which the
// source lies closer together, and items take turns so that a warp uses whole sectors of both
// sides: run_words steps along x, tile_y_words along y, then tile_x_words of such stretches along
// x, y_items along y, and x_items along x.
//
// GROUP                 scalars in a group
// CHANNELS              0 if the source is read scalar by scalar. Otherwise every group is whole,
//                       and its source is this many aligned words that interleave the groups of
//                       this many planes, which are plane_stride bytes apart.
// FROM_PLANES           whether it is the source that has those planes, and the destination the words
// STRIDED               whether the source may have any stride along x, and there may be a y. With
//                       CHANNELS, each word of the source is then one position along x.
// UNROLL                items that each thread has in flight
// ATOMIC                whether other threads may accumulate into the same scalars
// IN_TURN               whether scalars may be misaligned, and each thread takes items that are x_len
//                       apart one after the other. Only those can then name the same scalar.
// SCALE_CODE, BIAS_CODE the type of that coefficient's array, or SCALAR_CODES if it is a number
// SCALE_VARIES, BIAS_VARIES  whether it changes along x
// SAME_COEFFICIENTS     whether every row has the same ones, and so have all of a thread's items

typedef WordOfSize<GROUP * sizeof(Dst)>::Type DstWord;
typedef WordOfSize<(CHANNELS ? GROUP : 1) * sizeof(Src)>::Type SrcWord;
constexpr int PLANES = CHANNELS ? CHANNELS : 1;
constexpr int LOADS = CHANNELS ? CHANNELS : GROUP;
constexpr u32 WHOLE_GROUP = (1u << GROUP) - 1;
static_assert(PLANES == 1 || !REDUCES, "only one plane's old values are read");
static_assert(!(SAME_COEFFICIENTS && STRIDED) || UNROLL == 1, "with a y, no spacing keeps the place along x");
constexpr bool READS_OLD = REDUCES && !ATOMIC;
constexpr bool HAS_ARRAYS = SCALE_CODE != SCALAR_CODES || BIAS_CODE != SCALAR_CODES;

// How the arrays of coefficients move. It mirrors CoefficientShape in arguments.rs.
struct CoefficientShape {
    Divisor period;   // they start again after so many scalars along x
    Divisor spacing;  // between the items of a thread, if they have SAME_COEFFICIENTS
    i64 plane_strides[2];
    i64 strides[MAX_AXES][2];  // along the axes of Shape
};

// Where the scale and the bias of N rows are, as byte offsets.
template <int N>
struct CoefficientRows {
    Offset offsets[N][2];

    INLINE void advance(const Count (&position)[N], const i64 (&strides)[2]) {
#pragma unroll
        for (int i = 0; HAS_ARRAYS && i < N; ++i) {
            offsets[i][0] += (Offset)position[i] * (Offset)strides[0];
            offsets[i][1] += (Offset)position[i] * (Offset)strides[1];
        }
    }
};

// One coefficient for each scalar of the group that starts `at` scalars along x, which may be before
// the row does. `row` is the offset of its row.
template <int CODE, bool VARIES>
INLINE void load_coefficients(Real (&out)[GROUP], const Coefficient& coefficient, Offset row, Offset stride,
                              Offset at, u32 wanted, const Divisor& period) {
    if constexpr (CODE == SCALAR_CODES || !VARIES) {
        Real only = coefficient.number();
        if constexpr (CODE != SCALAR_CODES) only = value_of<CODE>(__ldg((const BitsOf<CODE>*)(coefficient.values + row)));
#pragma unroll
        for (int j = 0; j < GROUP; ++j) out[j] = only;
    } else {
        typedef BitsOf<CODE> Bits;
        constexpr int BYTES = GROUP * sizeof(Bits), WORD = BYTES < 16 ? BYTES : 16;
        typedef typename WordOfSize<WORD>::Type Word;
        Count rounds = at < 0 ? 0 : (Count)at;
        Count phase = split(rounds, period);
        const u8* values = coefficient.values + row;
        const u8* first = values + (Offset)phase * stride;
        Bits bits[GROUP] = {};
        if (GROUP > 1 && wanted == WHOLE_GROUP && stride == sizeof(Bits) && phase + GROUP <= (Count)period.value &&
            (u64)first % WORD == 0) {
            Word words[BYTES / WORD];
#pragma unroll
            for (int w = 0; w < BYTES / WORD; ++w) words[w] = __ldg((const Word*)first + w);
            memcpy(bits, words, BYTES);
        } else {
            // Whatever the phase is, it lies within the row, so a scalar that is not wanted does no harm.
#pragma unroll
            for (int j = 0; j < GROUP; ++j) {
                bits[j] = __ldg((const Bits*)(values + (Offset)phase * stride));
                if (CHANNELS || at + j >= 0) phase = phase + 1 == (Count)period.value ? 0 : phase + 1;
            }
        }
#pragma unroll
        for (int j = 0; j < GROUP; ++j) out[j] = value_of<CODE>(bits[j]);
    }
}

// Those of one group, from the offsets of the scale's row and the bias's.
struct GroupCoefficients {
    Real scales[GROUP], biases[GROUP];

    INLINE void load(const Offset (&rows)[2], Offset at, u32 wanted, const Coefficients& coefficients,
                     const CoefficientShape& arrays) {
        load_coefficients<SCALE_CODE, SCALE_VARIES>(scales, coefficients.scale, rows[0], (Offset)arrays.strides[0][0], at,
                                                    wanted, arrays.period);
        load_coefficients<BIAS_CODE, BIAS_VARIES>(biases, coefficients.bias, rows[1], (Offset)arrays.strides[0][1], at,
                                                  wanted, arrays.period);
    }
};

template <int N>
INLINE void advance_along(const Axis& axis, const Count (&position)[N], Places<N>& places,
                          const Binding& binding) {
    Count inside[N];
#pragma unroll
    for (int i = 0; i < N; ++i) {
        places.valid[i] &= position[i] < (Count)axis.len.value;
        inside[i] = places.valid[i] ? position[i] : 0;
    }
    advance(places.dst, places.valid, inside, axis.dst_stride, axis.dst_list, binding);
    advance(places.src, places.valid, inside, axis.src_stride, axis.src_list, binding);
}

// Finds each item's number `x` within its row, and the row; or the item itself if it is a scalar.
// The coefficients are left at the start of the row.
template <int N>
INLINE Places<N> locate_rows(Count (&item)[N], Count (&x)[N], CoefficientRows<N>& coefficients,
                             const Binding& binding, const Shape& shape, const CoefficientShape& arrays) {
    const bool has_y = STRIDED && shape.y_rank != 0;
    Count y[N];
#pragma unroll
    for (int i = 0; i < N; ++i) {
        if (has_y) {
            x[i] = split(item[i], shape.run_words);
            y[i] = split(item[i], shape.tile_y_words);
            Count stretch = split(item[i], shape.tile_x_words);
            y[i] += split(item[i], shape.y_items) * (Count)shape.tile_y_words.value;
            stretch += split(item[i], shape.x_items) * (Count)shape.tile_x_words.value;
            x[i] += stretch * (Count)shape.run_words.value;
        } else {
            x[i] = split(item[i], shape.x_items);
            y[i] = 0;
        }
    }
    auto follow = [&](u32 axis, const Count (&position)[N]) { coefficients.advance(position, arrays.strides[axis]); };
    Places<N> places = locate(item, 1 + has_y, shape.rank, binding, shape, follow);
    if (has_y) {
        advance_along(shape.axes[1], y, places, binding);
        follow(1, y);
    }
    if (GROUP == 1) advance_along(shape.axes[0], x, places, binding);
    return places;
}

template <class Word>
INLINE Word load_source(const u8* address) {
    if constexpr (IN_TURN) return load_scalar<Word>(address);
    else return __ldg((const Word*)address);
}

// Loading and storing are two steps so that a thread can have many loads in flight.
struct Group {
    u8* dst;
    Offset at;   // of its first scalar along x
    u32 wanted;  // a bit for each scalar that is in the row
    DstWord old;
    SrcWord loaded[LOADS];

    INLINE void load(u8* dst_row, const u8* src_row, Count x, bool valid, const Shape& shape) {
        const Offset stride = STRIDED ? (Offset)shape.axes[0].src_stride : (FROM_PLANES ? 1 : PLANES) * (Offset)sizeof(Src);
        at = (Offset)x * GROUP;
        // Taking turns with y leads some items past the end of x.
        if (CHANNELS && STRIDED) valid &= at < (Offset)shape.axes[0].len.value;
        wanted = valid ? WHOLE_GROUP : 0;
        if (CHANNELS == 0 && GROUP > 1) {
            at -= (Offset)((u64)dst_row % sizeof(DstWord) / sizeof(Dst));
            Offset left = (Offset)shape.axes[0].len.value - at;
            if (at < 0) wanted &= WHOLE_GROUP << -at;
            if (left < GROUP) wanted &= left > 0 ? (1u << left) - 1 : 0;
        }
        const i64 along = GROUP == 1 ? 0 : (i64)at;
        dst = dst_row + along * (FROM_PLANES ? PLANES : 1) * (i64)sizeof(Dst);
        const u8* src = src_row + along * stride;
#pragma unroll
        for (int j = 0; j < LOADS; ++j) {
            if (CHANNELS ? valid : wanted >> j & 1) loaded[j] = load_source<SrcWord>(src);
            src += FROM_PLANES ? shape.plane_stride : CHANNELS && !STRIDED ? (i64)sizeof(SrcWord) : stride;
        }
        if (READS_OLD && wanted == WHOLE_GROUP) old = IN_TURN ? load_scalar<DstWord>(dst) : *(const DstWord*)dst;
    }

    INLINE void store(const Shape& shape, const Coefficients& coefficients, const CoefficientShape& arrays,
                      const Offset (&rows)[2], GroupCoefficients& own) {
        if (wanted == 0) return;
        const bool is_whole = CHANNELS != 0 || GROUP == 1 || wanted == WHOLE_GROUP;
        Src sources[GROUP * PLANES];
        memcpy(sources, loaded, sizeof(sources));
        Dst scalars[GROUP * PLANES] = {};  // in the order that they are written
        if (READS_OLD) {
            if (is_whole) memcpy(scalars, &old, sizeof(old));
#pragma unroll
            for (int j = 0; j < GROUP; ++j) {
                if (!is_whole && wanted >> j & 1) scalars[j] = ((const Dst*)dst)[j];
            }
        }
#pragma unroll
        for (int plane = 0; plane < PLANES; ++plane) {
            const Offset in_plane[2] = {rows[0] + plane * (Offset)arrays.plane_strides[0],
                                        rows[1] + plane * (Offset)arrays.plane_strides[1]};
            if (!SAME_COEFFICIENTS) own.load(in_plane, at, wanted, coefficients, arrays);
#pragma unroll
            for (int j = 0; j < GROUP; ++j) {
                const int interleaved = j * PLANES + plane, planar = plane * GROUP + j;
                const Dst number = converted(sources[FROM_PLANES ? planar : interleaved], own.scales[j], own.biases[j]);
                Dst& result = scalars[FROM_PLANES ? interleaved : planar];
                result = ATOMIC ? number : updated(result, number);
            }
        }
#pragma unroll
        for (int w = 0; w < PLANES; ++w) {
            write(dst + w * (FROM_PLANES ? (i64)sizeof(DstWord) : shape.plane_stride), scalars + w * GROUP, is_whole);
        }
    }

    INLINE void write(u8* start, const Dst* scalars, bool is_whole) const {
        DstWord word;
        memcpy(&word, scalars, sizeof(word));
#if ATOMIC
        uint4 vector = {};
        memcpy(&vector, scalars, sizeof(word));
        if (GROUP > 1 && sizeof(word) == 16 && is_whole && add_vector(start, vector)) return;
#pragma unroll
        for (int j = 0; j < GROUP; ++j) {
            if (wanted >> j & 1) accumulate_atomically((Dst*)start + j, scalars[j]);
        }
#else
        if (IN_TURN) {
            store_scalar(start, word);
        } else if (is_whole) {
            *(DstWord*)start = word;
        } else {
#pragma unroll
            for (int j = 0; j < GROUP; ++j) {
                if (wanted >> j & 1) ((Dst*)start)[j] = scalars[j];
            }
        }
#endif
    }
};

#define LAUNCH_BOUNDS 512, 2
#define TAKES_COEFFICIENTS

// Takes UNROLL items that are `spacing` apart.
INLINE void process(Count first, Count spacing, const Binding& binding, const Shape& shape,
                    const Coefficients& coefficients, const CoefficientShape& arrays) {
    Count item[UNROLL], x[UNROLL];
#pragma unroll
    for (int i = 0; i < UNROLL; ++i) item[i] = first + i * spacing;
    CoefficientRows<UNROLL> coefficient_rows = {};
    const Places<UNROLL> rows = locate_rows(item, x, coefficient_rows, binding, shape, arrays);
    Group groups[UNROLL] = {};
#pragma unroll
    for (int i = 0; i < UNROLL; ++i) {
        bool valid = rows.valid[i] && first + i * spacing < (Count)shape.items;
        groups[i].load(binding.dst + rows.dst[i], binding.src + rows.src[i], x[i], valid, shape);
    }
    GroupCoefficients own;
    if (SAME_COEFFICIENTS) own.load({0, 0}, groups[0].at, WHOLE_GROUP, coefficients, arrays);
#pragma unroll
    for (int i = 0; i < UNROLL; ++i) groups[i].store(shape, coefficients, arrays, coefficient_rows.offsets[i], own);
}

INLINE void run(ARGUMENTS, const Coefficients& coefficients, const CoefficientShape& arrays) {
    const Count items = (Count)shape.items, turn = IN_TURN ? (Count)shape.x_len : items;
    if constexpr (SAME_COEFFICIENTS) {
        // Each `spacing` threads take a stretch of UNROLL times as many items.
        const Count spacing = (Count)arrays.spacing.value;
        for (Count thread = (Count)blocks.index * blockDim.x + threadIdx.x;; thread += (Count)blocks.count * blockDim.x) {
            Count stretch = thread;
            const Count within = split(stretch, arrays.spacing), first = stretch * spacing * UNROLL + within;
            if (first >= items) return;
            process(first, spacing, binding, shape, coefficients, arrays);
        }
    }
    const Count per_block = blockDim.x * UNROLL;
    for (Count first = blocks.index * per_block + threadIdx.x; first < turn; first += blocks.count * per_block) {
        Count item = first;
        do process(item, blockDim.x, binding, shape, coefficients, arrays);
        while (IN_TURN && (item += turn) < items);
    }
}
