/* restride: copies strided arrays between any kinds of memory, and casts them on the way.
 *
 * This header is C99 and C++, and needs no CUDA header. Link with -lrestride.
 *
 * There is nothing to initialise, and any thread may call any function. A program that names only
 * pageable memory, and no stream of its own, gets no CUDA context. Every function that returns a
 * status checks its arguments before any byte moves, and leaves its outputs alone if it fails.
 *
 * Later releases of librestride.so.0 only add: functions, constants, and fields at the end of
 * restride_options. */

#ifndef RESTRIDE_H
#define RESTRIDE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Versions and errors ---- */

/* The header's release, as major * 1000000 + minor * 1000 + patch. */
#define RESTRIDE_VERSION 1001

/* The loaded library's release, in the same form. */
int restride_version(void);

/* Later releases may add codes, so take any but RESTRIDE_SUCCESS as a failure. */
typedef int restride_status;
enum {
    RESTRIDE_SUCCESS = 0,
    RESTRIDE_ERROR_ARGUMENT = 1,      /* An argument is bad. Nothing was written. */
    RESTRIDE_ERROR_OUT_OF_MEMORY = 2,
    RESTRIDE_ERROR_UNSUPPORTED = 3,   /* The request is sound, but cannot be met here. */
    RESTRIDE_ERROR_NO_GPU = 4,        /* There is no driver, or no such GPU. */
    RESTRIDE_ERROR_CUDA = 5,          /* The driver or NVRTC failed, perhaps partway. */
    RESTRIDE_ERROR_OTHER = 6          /* The message says what it was. */
};

/* The name of a code, such as "RESTRIDE_ERROR_ARGUMENT". It is never null. */
const char *restride_status_name(restride_status status);

/* Why this thread's latest failed call failed, or "" if none has. The text belongs to the thread,
 * and its next failure overwrites it. It is for people, and may change between releases. */
const char *restride_error_message(void);

/* ---- Arrays ---- */

/* The types of element. For a struct, add an axis of RESTRIDE_BYTE. */
enum {
    RESTRIDE_BOOL = 1, /* one byte */
    RESTRIDE_UINT8 = 2,
    RESTRIDE_UINT16 = 3,
    RESTRIDE_UINT32 = 4,
    RESTRIDE_UINT64 = 5,
    RESTRIDE_INT8 = 6,
    RESTRIDE_INT16 = 7,
    RESTRIDE_INT32 = 8,
    RESTRIDE_INT64 = 9,
    RESTRIDE_FLOAT16 = 10,
    RESTRIDE_BFLOAT16 = 11,
    RESTRIDE_FLOAT32 = 12,
    RESTRIDE_FLOAT64 = 13,
    RESTRIDE_COMPLEX64 = 14,  /* two floats */
    RESTRIDE_COMPLEX128 = 15, /* two doubles */
    RESTRIDE_BYTE = 16,       /* not a number, so it cannot be cast */
    RESTRIDE_FLOAT8_E4M3FN = 17,
    RESTRIDE_FLOAT8_E5M2 = 18
};

/* The bytes in an element of `type`, or 0 if that is not a type. */
size_t restride_type_size(int type);

#define RESTRIDE_MAX_RANK 128

/* Where an array's elements lie: element (i, j, ...) is i * strides[0] + j * strides[1] + ... BYTES
 * from the array's pointer. A stride may be negative, and in a source it may be 0. No alignment is
 * needed. The library keeps none of these pointers after a call. */
typedef struct restride_layout {
    int type;
    int rank;               /* 0 is a single element */
    const int64_t *shape;   /* `rank` lengths */
    const int64_t *strides; /* `rank` strides, or null for a dense array in C's order */
} restride_layout;

/* ---- Copies ---- */

/* What becomes of a destination's element. */
enum {
    RESTRIDE_OP_REPLACE = 0,
    RESTRIDE_OP_SUM = 1, /* these two: integers, floats and complex numbers */
    RESTRIDE_OP_PRODUCT = 2,
    RESTRIDE_OP_MIN = 3, /* these two: integers and floats */
    RESTRIDE_OP_MAX = 4,
    RESTRIDE_OP_LOGICAL_AND = 5, /* these three: integers and RESTRIDE_BOOL */
    RESTRIDE_OP_LOGICAL_OR = 6,
    RESTRIDE_OP_LOGICAL_XOR = 7,
    RESTRIDE_OP_BIT_AND = 8, /* these three: integers and RESTRIDE_BYTE */
    RESTRIDE_OP_BIT_OR = 9,
    RESTRIDE_OP_BIT_XOR = 10
};

/* Makes a copy compute dst = dst OP cast(src * scale + bias). Every field but `size`, now and in
 * later releases, does nothing if it is zero. Start from RESTRIDE_OPTIONS_INIT. */
typedef struct restride_options {
    uint32_t size; /* sizeof(restride_options) */
    int op;
    const double *scale; /* null, or one number in host memory, which is read during the call */
    const double *bias;  /* likewise */
} restride_options;

#define RESTRIDE_OPTIONS_INIT {sizeof(restride_options), RESTRIDE_OP_REPLACE, NULL, NULL}

/* Copies `src` to `dst`, and returns when that is done. `options` may be null.
 *
 * Each pointer is that of element (0, 0, ...), in pageable, pinned, device or managed memory; the
 * library finds out which. It may be null if the array is empty. The shapes must be equal. If the
 * types differ, each number is cast, though not from complex to real, nor to or from RESTRIDE_BYTE.
 * The destination must not name a byte twice, and nothing outside it is written. If the arrays
 * overlap, it is as if the source were read first.
 *
 * Like cudaMemcpy, it first waits for the legacy default stream of each GPU whose device or managed
 * memory it names. Work on non-blocking streams is the caller's to wait for. */
restride_status restride_copy(void *dst, const restride_layout *dst_layout, const void *src,
                              const restride_layout *src_layout, const restride_options *options);

/* Queues the same copy on `stream`, a cudaStream_t or CUstream of a GPU's primary context.
 *
 * Both arrays, pageable ones too, must stay until the stream has run the copy. A null stream is the
 * legacy default stream: that of the thread's current GPU, or else of the first GPU that the
 * library used. If the process uses no GPU, the copy ends within the call.
 *
 * A stream that is capturing a graph takes copies within its GPU, or between that and pinned
 * memory, whose sides do not overlap. What the graph needs is then kept until the process ends. */
restride_status restride_copy_async(void *dst, const restride_layout *dst_layout, const void *src,
                                    const restride_layout *src_layout,
                                    const restride_options *options, void *stream);

/* Waits for all work on `stream`, for programs that do not call CUDA themselves. */
restride_status restride_synchronize(void *stream);

/* ---- Plans ---- */

/* A copy's layouts and options, with its route chosen and its kernels loaded. Several threads may
 * run one plan at once. */
typedef struct restride_plan restride_plan;

/* Plans what restride_copy would do. The arrays are neither read nor written: they show the kinds of
 * memory, the alignment and the overlap to plan for. */
restride_status restride_plan_create(restride_plan **plan, void *dst,
                                     const restride_layout *dst_layout, const void *src,
                                     const restride_layout *src_layout,
                                     const restride_options *options);

/* As restride_copy and restride_copy_async, on any arrays with the plan's layouts. Those that are
 * unlike the ones planned for are still copied correctly, by another route. */
restride_status restride_plan_run(const restride_plan *plan, void *dst, const void *src);
restride_status restride_plan_run_async(const restride_plan *plan, void *dst, const void *src,
                                        void *stream);

/* Frees a plan, unless it is null. Its queued copies go on, but a graph that captured one must not
 * run afterwards. */
void restride_plan_destroy(restride_plan *plan);

/* ---- Memory and the machine ---- */

enum {
    RESTRIDE_MEMORY_PAGEABLE = 0,
    RESTRIDE_MEMORY_PINNED = 1,
    RESTRIDE_MEMORY_DEVICE = 2,
    RESTRIDE_MEMORY_MANAGED = 3
};

/* Allocates `bytes` of a kind of `memory`, aligned to 256 and not cleared. No bytes give a null
 * pointer. `gpu` is an ordinal, and counts only for device and managed memory. Every kind but
 * pageable needs a GPU, and makes a context. */
restride_status restride_alloc(void **pointer, size_t bytes, int memory, int gpu);

/* Frees what restride_alloc gave, unless it is null. Unlike cudaFree this does not wait, so all work
 * on the memory must have ended. */
restride_status restride_free(void *pointer);

/* The kind of the `bytes` at `pointer`, and their GPU, which is -1 for pageable and pinned memory. */
restride_status restride_memory_of(const void *pointer, size_t bytes, int *memory, int *gpu);

/* The number of GPUs, which is 0 without a driver. This starts the driver, but makes no context. */
restride_status restride_gpu_count(int *count);

/* Sets the most threads that a copy uses on the host, which is at least 1. */
restride_status restride_set_threads(int threads);

#ifdef __cplusplus
}
#endif

#endif
