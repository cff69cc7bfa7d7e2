/* Threads on every rank keep random messages and a collective in flight at once. `load SECONDS` */

#include <pthread.h>

#include "random_types.h"

enum { THREADS = 4, MESSAGES = 4, MOST_COUNT = 4, SPACING = 8 * MOST_REACH, FEWEST_ROUNDS = 3 };

static double seconds;
static MPI_Comm communicators[THREADS];

struct arenas {
    struct arena sent, received, broadcast;
};

/* The types are freed with the requests under way, so that MPI destroys some of them as it makes
 * progress, and gives their handles to other threads' types. */
static void one_round(MPI_Comm communicator, struct arenas *arenas)
{
    int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks, root = between(0, ranks - 1);
    int counts[MESSAGES + 1];
    MPI_Datatype types[MESSAGES + 1], own_types[MESSAGES + 1];
    for (int i = 0; i <= MESSAGES; i++) {
        types[i] = draw_type(MPI_DATATYPE_NULL), own_types[i] = draw_equivalent(types[i]);
        counts[i] = between(1, MOST_COUNT);
    }
    for (int pass = 0; pass < 2; pass++) {
        unsigned char *from = enter(&arenas->sent, pass), *to = enter(&arenas->received, pass);
        MPI_Request requests[2 * MESSAGES + 1];
        OK(MPI_Ibcast(enter(&arenas->broadcast, pass), counts[MESSAGES], own_types[MESSAGES], root, communicator,
                      &requests[2 * MESSAGES]));
        for (int i = 0; i < MESSAGES; i++) {
            OK(MPI_Irecv(to + i * SPACING, counts[i], own_types[i], previous, i, communicator, &requests[2 * i]));
            OK(MPI_Isend(from + i * SPACING, counts[i], types[i], next, i, communicator, &requests[2 * i + 1]));
        }
        for (int i = 0; pass == 1 && i <= MESSAGES; i++) OK(MPI_Type_free(&types[i])), OK(MPI_Type_free(&own_types[i]));
        /* A blocking wait would spin, and keep the other threads from the cores. */
        for (int is_done = 0; !is_done; usleep(50))
            OK(MPI_Testall(LENGTH(requests), requests, &is_done, MPI_STATUSES_IGNORE));
    }
    expect_same(&arenas->sent), expect_same(&arenas->received), expect_same(&arenas->broadcast);
}

/* Gives the number of its rounds. */
static void *run_rounds(void *argument)
{
    intptr_t thread = (intptr_t)argument, round = 0;
    enter_gpu();
    struct arenas arenas = {new_arena(), new_arena(), new_arena()};
    double end = MPI_Wtime() + seconds;
    for (int goes_on = 1; goes_on; round++) {
        draw_from(round * THREADS + thread), alarm(PATIENCE_SECONDS);
        DESCRIBE("rank %d, thread %d, round %d", rank, (int)thread, (int)round);
        one_round(communicators[thread], &arenas);
        goes_on = round + 1 < FEWEST_ROUNDS || MPI_Wtime() < end;
        OK(MPI_Bcast(&goes_on, 1, MPI_INT, 0, communicators[thread]));
    }
    return (void *)round;
}

int main(int argc, char **argv)
{
    start(&argc, &argv, MPI_THREAD_MULTIPLE);
    DESCRIBE("rank %d", rank);
    seconds = atof(argv[1]);
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) OK(MPI_Comm_dup(MPI_COMM_WORLD, &communicators[i]));
    for (intptr_t i = 0; i < THREADS; i++) OK(pthread_create(&threads[i], NULL, run_rounds, (void *)i));
    for (int i = 0; i < THREADS; i++) {
        void *rounds;
        OK(pthread_join(threads[i], &rounds)), OK(MPI_Comm_free(&communicators[i]));
        if (rank == 0) printf("thread %d: %d rounds\n", i, (int)(intptr_t)rounds);
    }
    return MPI_Finalize();
}
