/* Runs the same MPI calls twice from the same bytes, and compares all that they leave: first on
 * pageable memory, which the shim passes through, and then on other kinds. */

#pragma once

#include <mpi.h>
#include <signal.h>
#include <stdbool.h>
#include <unistd.h>

#include "kinds.h"

/* In MPICH 4.0, MPI_Isendrecv and the persistent collectives fail on host memory too. */
#if MPI_VERSION * 10 + MPI_SUBVERSION >= 41 || OMPI_MAJOR_VERSION >= 5
#define HAS_SOUND_MPI_4 1
#else
#define HAS_SOUND_MPI_4 0
#endif

enum { ARENA_BYTES = 1 << 17, MIDDLE = ARENA_BYTES / 2, MOST_RANKS = 8 };

#ifndef PATIENCE_SECONDS
#define PATIENCE_SECONDS 120
#endif

static int rank, ranks;
/* The main thread's, since any thread may get the signal. */
static const char *running_case;

/* Memory of each kind, of which one stands beside the pageable in each case. */
struct arena {
    unsigned char *of_kind[KINDS], *wanted;
    enum kind kind;
};

/* Each rank draws these for itself, while `between` gives all ranks the same. */
static _Thread_local uint64_t own_state;

static inline intptr_t own_between(intptr_t low, intptr_t high)
{
    uint64_t shared = random_state;
    random_state = own_state;
    intptr_t drawn = between(low, high);
    own_state = random_state, random_state = shared;
    return drawn;
}

static inline void name_the_case(int signal)
{
    fprintf(stderr, "%s [%s]\n", signal == SIGALRM ? "hung" : "aborted", running_case);
    _Exit(1);
}

/* Decides this thread's next random numbers. */
static inline void draw_from(uint64_t number)
{
    random_state = number << 20, own_state = (number << 8 | rank) * 0x2545f4914f6cdd1d;
}

/* Begins a case, which must end in good time. */
static inline void seed(uint64_t number)
{
    running_case = current_case;
    signal(SIGALRM, name_the_case), signal(SIGABRT, name_the_case), alarm(PATIENCE_SECONDS);
    draw_from(number);
}

static inline void start(int *argc, char ***argv, int threading)
{
    int provided;
    start_driver();
    enter_gpu();
    OK(MPI_Init_thread(argc, argv, threading, &provided));
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    CHECK(ranks <= MOST_RANKS);
    seed(0);
}

static inline void *find_in_driver(const char *name)
{
    return dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
}

static inline struct arena new_arena(void)
{
    struct arena arena = {.wanted = allocate(PAGEABLE, ARENA_BYTES)};
    for (enum kind kind = 0; kind < KINDS; kind++) arena.of_kind[kind] = allocate(kind, ARENA_BYTES);
    return arena;
}

/* Gives the middle of the memory for a pass, 0 or 1. The first pass draws its bytes. */
static inline unsigned char *enter(struct arena *arena, int pass)
{
    static const enum kind kinds[] = {DEVICE, DEVICE, DEVICE, DEVICE, DEVICE, MANAGED, PINNED, PAGEABLE};
    if (pass == 0) {
        arena->kind = kinds[own_between(0, LENGTH(kinds) - 1)];
        uint64_t bits = own_between(1, INTPTR_MAX - 1);
        for (size_t at = 0; at < ARENA_BYTES; at += sizeof bits) {
            bits = bits * 6364136223846793005u + 1442695040888963407u;
            memcpy(arena->wanted + at, &bits, sizeof bits);
        }
        copy_bytes(arena->kind, arena->of_kind[arena->kind], arena->wanted, ARENA_BYTES);
    }
    return (pass ? arena->of_kind[arena->kind] : arena->wanted) + MIDDLE;
}

static inline void expect_same(const struct arena *arena)
{
    expect_bytes(arena->kind, arena->of_kind[arena->kind], arena->wanted, ARENA_BYTES);
}

/* For tests with known values: `count` ints from `first`, in device memory. */
static inline int *counting(int first, int count)
{
    int *on_host = (int *)allocate(PAGEABLE, count * sizeof(int));
    int *on_gpu = (int *)allocate(DEVICE, count * sizeof(int));
    for (int i = 0; i < count; i++) on_host[i] = first + i;
    copy_bytes(DEVICE, on_gpu, on_host, count * sizeof(int));
    free(on_host);
    return on_gpu;
}

#define EXPECT_INTS(on_gpu, ...) \
    expect_bytes(DEVICE, on_gpu, (int[]){__VA_ARGS__}, sizeof((int[]){__VA_ARGS__}))

static inline MPI_Datatype every_other_int(int count)
{
    MPI_Datatype type;
    OK(MPI_Type_vector(count, 1, 2, MPI_INT, &type));
    OK(MPI_Type_commit(&type));
    return type;
}
