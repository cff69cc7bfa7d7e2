// Accumulates into scalars that other threads may be accumulating into as well.

constexpr bool ADDS = REDUCTION == SUM && !SWAPS_DST;

// The hardware adds single floats with subnormal numbers taken for 0. Beside an addend of at least
// this size that changes nothing: a subnormal total is rounded away, and no sum is subnormal.
INLINE bool is_safe_addend(u32 bits) { return fabsf(__uint_as_float(bits)) >= 0x1p-100f; }

// Tries until no other thread has come between its read and its write.
template <class Bits>
INLINE void update_by_swapping(Bits* dst, Bits number) {
    for (Bits old = *(volatile Bits*)dst;;) {
        const Bits wanted = updated(old, number);
        if (wanted == old) return;
        const Bits found = atomicCAS(dst, old, wanted);
        if (found == old) return;
        old = found;
    }
}

// For the sizes that no instruction can swap. Swapping a whole word around a byte would touch bytes
// that are not the destination's.
constexpr u32 LOCKS = 1 << 14;
__device__ u32 locks[LOCKS];

template <class Bits>
INLINE void update_under_lock(Bits* dst, Bits number) {
    typedef typename WordOfSize<sizeof(Bits) == 16 ? 8 : sizeof(Bits)>::Type Part;
    constexpr int PARTS = sizeof(Bits) / sizeof(Part);
    u32* const lock = locks + (u64)dst / sizeof(Bits) % LOCKS;
    // The threads of a warp go round together. Otherwise the compiler may put the waiting in a loop of
    // its own, and before Volta a holder of the lock cannot run while the rest of its warp is in that.
    const u32 together = __activemask();
    for (bool is_done = false; __any_sync(together, !is_done);) {
        // A minimum or a logical operation mostly changes nothing, which takes no lock to see.
        if constexpr (PARTS == 1) {
            const Bits old = *(volatile Bits*)dst;
            is_done = is_done || updated(old, number) == old;
        }
        if (!is_done && atomicCAS(lock, 0u, 1u) == 0) {
            __threadfence();
            Part parts[PARTS];
            Bits bits;
            for (int p = 0; p < PARTS; ++p) parts[p] = ((volatile Part*)dst)[p];
            memcpy(&bits, parts, sizeof(bits));
            bits = updated(bits, number);
            memcpy(parts, &bits, sizeof(bits));
            for (int p = 0; p < PARTS; ++p) ((volatile Part*)dst)[p] = parts[p];
            __threadfence();
            atomicExch(lock, 0u);
            is_done = true;
        }
    }
}

// The hardware would keep a NaN's bits, where results have just one NaN. A NaN total stays one
// whatever is added, so it can be replaced afterwards.
INLINE void add_double(u64* dst, u64 bits) {
#if __CUDA_ARCH__ >= 600
    const double total = atomicAdd((double*)dst, value_of<F64>(bits)) + value_of<F64>(bits);
    if (total != total) atomicExch(dst, ~0ull >> 1);
#else
    for (u64 seen = *(volatile u64*)dst, old = ~seen; old != seen;) {
        old = seen;
        seen = atomicCAS(dst, old, reduce<SUM, F64>(old, bits));
    }
#endif
}

template <int CODE = TO>
INLINE void accumulate_atomically(BitsOf<CODE>* dst, BitsOf<CODE> number) {
    if constexpr (ADDS && CODE == C128) {
        add_double((u64*)dst, half_of(number, 0));
        add_double((u64*)dst + 1, half_of(number, 1));
    } else if constexpr (ADDS && Scalar<CODE>::IS_INTEGER && sizeof(number) >= 4) {
        atomicAdd(dst, number);
#if __CUDA_ARCH__ >= 700
    } else if constexpr (ADDS && CODE == F16) {
        asm volatile("red.global.add.noftz.f16 [%0], %1;" ::"l"(dst), "h"(number) : "memory");
#endif
#if __CUDA_ARCH__ >= 900
    } else if constexpr (ADDS && CODE == BF16) {
        asm volatile("red.global.add.noftz.bf16 [%0], %1;" ::"l"(dst), "h"(number) : "memory");
#endif
    } else if constexpr (ADDS && CODE == F64) {
        add_double(dst, number);
    } else if constexpr (ADDS && CODE == F32) {
        if (is_safe_addend(number)) atomicAdd((float*)dst, value_of<F32>(number));
        else update_by_swapping(dst, number);
    } else if constexpr (sizeof(number) == 16 || sizeof(number) < (__CUDA_ARCH__ >= 700 ? 2 : 4)) {
        update_under_lock(dst, number);
    } else {
        update_by_swapping(dst, number);
    }
}

// Adds a whole aligned vector in one instruction, and says whether it could.
INLINE bool add_vector(u8* dst, uint4 v) {
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1201
#define ADD_VECTOR(type) \
    asm volatile("red.global.add." type " [%0], {%1, %2, %3, %4};" ::"l"(dst), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w) : "memory")
    if (ADDS && TO == F16) ADD_VECTOR("noftz.v4.f16x2");
    else if (ADDS && TO == BF16) ADD_VECTOR("noftz.v4.bf16x2");
    else if (ADDS && TO == F32 && is_safe_addend(v.x) && is_safe_addend(v.y) && is_safe_addend(v.z) && is_safe_addend(v.w)) {
        ADD_VECTOR("v4.f32");
    } else return false;
    return true;
#else
    return false;
#endif
}
