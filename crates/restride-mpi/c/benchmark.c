/* Two ranks swap a face, 3 deep, of an array of 262^3 doubles in device memory. It prints what the
 * shim adds to a call on host memory, and then the best time of each method.
 *
 * `benchmark [--side N] [--device]`, where the last adds the method that needs an MPI
 * that knows CUDA, and so RESTRIDE_MPI_DIRECT=1. */

#define _GNU_SOURCE
#include <restride.h>

#include "twins.h"

#ifndef HOST_CALLS
#define HOST_CALLS 20000
#endif

enum { DEPTH = 3, ROUNDS = 30 };
enum method { DATATYPE, THROUGH_PINNED, THROUGH_DEVICE, METHODS };

static const char *const METHOD_NAMES[] = {"subarray type", "packed by hand, pinned", "packed by hand, device"};
static const char *const FACE_NAMES[] = {"slab", "rows", "x face"};

static int side = 262;
static double *cells;

/* The cells that it sends, or the ghosts beyond them. */
static void corner_of(int axis, bool is_ghost, int *starts)
{
    for (int i = 0; i < 3; i++) starts[i] = DEPTH;
    if (is_ghost) starts[axis] = 0;
}

static size_t index_of(const int *at)
{
    return ((size_t)at[0] * side + at[1]) * side + at[2];
}

static void fill(void)
{
    size_t count = (size_t)side * side * side;
    double *values = (double *)allocate(PAGEABLE, count * sizeof(double));
    for (size_t i = 0; i < count; i++) values[i] = 2 * i + rank;
    copy_bytes(DEVICE, cells, values, count * sizeof(double));
    free(values);
}

static void check(int axis, const int *shape)
{
    size_t count = (size_t)side * side * side;
    double *values = (double *)allocate(PAGEABLE, count * sizeof(double));
    int ghost[3], inner[3];
    copy_bytes(DEVICE, values, cells, count * sizeof(double));
    corner_of(axis, true, ghost), corner_of(axis, false, inner);
    for (int i = 0; i < shape[0] * shape[1] * shape[2]; i++) {
        size_t step = index_of((int[]){i / shape[2] / shape[1], i / shape[2] % shape[1], i % shape[2]});
        CHECK(values[index_of(ghost) + step] == 2 * (index_of(inner) + step) + !rank);
    }
    free(values);
}

static double time_exchange(int axis, enum method method)
{
    int shape[] = {side - 2 * DEPTH, side - 2 * DEPTH, side - 2 * DEPTH}, starts[2][3];
    shape[axis] = DEPTH;
    int count = shape[0] * shape[1] * shape[2];
    MPI_Datatype types[2];
    void *messages[2];
    for (int is_ghost = 0; is_ghost < 2; is_ghost++) {
        corner_of(axis, is_ghost, starts[is_ghost]);
        OK(MPI_Type_create_subarray(3, (int[]){side, side, side}, shape, starts[is_ghost], MPI_ORDER_C,
                                    MPI_DOUBLE, &types[is_ghost]));
        OK(MPI_Type_commit(&types[is_ghost]));
        messages[is_ghost] = allocate(method == THROUGH_DEVICE ? DEVICE : PINNED, count * sizeof(double));
    }
    int64_t lengths[] = {shape[0], shape[1], shape[2]};
    int64_t strides[] = {sizeof(double) * side * side, sizeof(double) * side, sizeof(double)};
    restride_layout face = {RESTRIDE_FLOAT64, 3, lengths, strides}, dense = {RESTRIDE_FLOAT64, 3, lengths, NULL};
    fill();
    double best = 1e9, total = 0;
    /* Without the shim, one exchange may take many seconds. */
    for (int round = 0; round < ROUNDS && total < 10; round++) {
        OK(MPI_Barrier(MPI_COMM_WORLD));
        double seconds = -MPI_Wtime();
        if (method == DATATYPE) {
            OK(MPI_Sendrecv(cells, 1, types[0], !rank, 0, cells, 1, types[1], !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
        } else {
            OK(restride_copy(messages[0], &dense, cells + index_of(starts[0]), &face, NULL));
            OK(MPI_Sendrecv(messages[0], count, MPI_DOUBLE, !rank, 0, messages[1], count, MPI_DOUBLE, !rank, 0,
                            MPI_COMM_WORLD, MPI_STATUS_IGNORE));
            OK(restride_copy(cells + index_of(starts[1]), &face, messages[1], &dense, NULL));
        }
        seconds += MPI_Wtime();
        OK(MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD));
        total += seconds, best = seconds < best ? seconds : best;
    }
    check(axis, shape);
    OK(MPI_Type_free(&types[0])), OK(MPI_Type_free(&types[1]));
    return best;
}

/* Nanoseconds for a call that sends one int to its own rank, and so has two buffers. */
static double time_host_call(__typeof__(&MPI_Sendrecv) sendrecv, int *from, int *to)
{
    *from = 1, *to = 0;
    double best = 1e9;
    for (int round = 0; round < ROUNDS; round++) {
        double seconds = -MPI_Wtime();
        for (int i = 0; i < HOST_CALLS; i++)
            sendrecv(from, 1, MPI_INT, 0, 0, to, 1, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
        seconds += MPI_Wtime(), best = seconds < best ? seconds : best;
    }
    EQUAL(*to, *from);
    return best / HOST_CALLS * 1e9;
}

static void print_host_cost(const char *when)
{
    /* The shim leaves this function alone, so it lies in MPI's own library. */
    Dl_info mpi;
    CHECK(dladdr(dlsym(RTLD_DEFAULT, "PMPI_Comm_rank"), &mpi));
    void *real = dlsym(dlopen(mpi.dli_fname, RTLD_NOW), "PMPI_Sendrecv");
    /* The C library gives an array this large a mapping of its own. */
    int on_stack, *in_heap = malloc(sizeof(int)), *mapped = malloc(64 << 20);
    CHECK(in_heap && mapped);
    struct { const char *name; int *from, *to; } places[] = {
        {"stack to heap", &on_stack, in_heap}, {"mapped to heap", mapped, in_heap}, {"mapped to mapped", mapped, mapped + 4096}};
    for (int i = 0; i < 3; i++) {
        double alone = time_host_call(real, places[i].from, places[i].to);
        double added = time_host_call(MPI_Sendrecv, places[i].from, places[i].to) - alone;
        if (rank == 0) printf("MPI_Sendrecv, %s, %s: %.0f ns, and %.0f more through the shim\n", places[i].name, when, alone, added);
    }
    free(in_heap), free(mapped);
}

int main(int argc, char **argv)
{
    /* A timing must never be that of a shipped kernel standing in for the copy's own. */
    setenv("RESTRIDE_BACKGROUND_COMPILE", "0", 1);
    bool is_wanted[METHODS] = {true, true, false};
    for (int i = 1; i < argc; i++) {
        if (!strcmp(argv[i], "--side") && i + 1 < argc) side = atoi(argv[++i]);
        else if (!strcmp(argv[i], "--device")) is_wanted[THROUGH_DEVICE] = true;
        else CHECK(!"the arguments are known");
    }
    CHECK(side >= 3 * DEPTH && side <= 1024);
    OK(MPI_Init(&argc, &argv));
    MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    EQUAL(ranks, 2);
    print_host_cost("before the program starts CUDA");
    start_driver(), enter_gpu();
    print_host_cost("after");
    cells = (double *)allocate(DEVICE, sizeof(double) * side * side * side);
    for (int axis = 0; axis < 3; axis++) {
        for (enum method method = 0; method < METHODS; method++) {
            double seconds = is_wanted[method] ? time_exchange(axis, method) : 0;
            if (rank == 0 && seconds) printf("%-7s %-24s %10.3f ms\n", FACE_NAMES[axis], METHOD_NAMES[method], seconds * 1e3);
        }
    }
    return MPI_Finalize();
}
