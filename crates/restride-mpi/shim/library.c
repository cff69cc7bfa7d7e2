/* Answers the Rust code's questions about MPI. `src/mpi.rs` says what each function is for. */

#include "shim.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

_Static_assert(sizeof(MPI_Datatype) == sizeof(MPI_Request), "handles have one size");
_Static_assert(sizeof(MPI_Count) == sizeof(intptr_t) && sizeof(MPI_Aint) == sizeof(intptr_t),
               "counts and addresses are read as intptr_t");
_Static_assert(MPI_UNDEFINED < 0, "it is told from a count or an index by its sign");

#define TRY(call)                             \
    do {                                      \
        int code = (call);                    \
        if (code != MPI_SUCCESS) return code; \
    } while (0)

const struct constants shim_constants = {
    .handle_bytes = sizeof(MPI_Datatype),
    .status_bytes = sizeof(MPI_Status),
    /* MPI_STATUSES_IGNORE is the same in every MPI that this builds with. */
    .status_ignore = MPI_STATUS_IGNORE,
    .in_place = MPI_IN_PLACE,
    .null_type = (handle)MPI_DATATYPE_NULL,
    .null_request = (handle)MPI_REQUEST_NULL,
    .null_communicator = (handle)MPI_COMM_NULL,
    .world = (handle)MPI_COMM_WORLD,
    .int_type = (handle)MPI_INT,
    .no_process = MPI_PROC_NULL,
    .root = MPI_ROOT,
    .order_c = MPI_ORDER_C,
    .distribute_block = MPI_DISTRIBUTE_BLOCK,
    .distribute_cyclic = MPI_DISTRIBUTE_CYCLIC,
    .default_block = MPI_DISTRIBUTE_DFLT_DARG,
};

void *find_real(const char *name)
{
    void *function = dlsym(RTLD_NEXT, name);
    if (!function) {
        fprintf(stderr, "restride-mpi: no %s is loaded after it. Link it before MPI, and use the MPI "
                        "that it was built for\n", name);
        abort();
    }
    return function;
}

bool shim_takes_gpu_memory(void)
{
#ifdef MPIX_GPU_SUPPORT_CUDA
    /* MPICH's MPIX_Query_cuda_support calls this function by name, and so would get our own yes. */
    int is_supported = 0;
    __typeof__(&PMPIX_GPU_query_support) query = find_real("PMPIX_GPU_query_support");
    return query(MPIX_GPU_SUPPORT_CUDA, &is_supported) == MPI_SUCCESS && is_supported;
#else
    int (*query)(void) = (int (*)(void))dlsym(RTLD_NEXT, "MPIX_Query_cuda_support");
    return query && query() == 1;
#endif
}

bool shim_is_readable(const void *address)
{
    int ends[2];
    if (pipe(ends)) return false;
    bool is_readable = write(ends[1], address, 1) == 1;
    close(ends[0]), close(ends[1]);
    return is_readable;
}

enum { DEEPEST_STACK = 8 << 20 };
static uintptr_t heap_start = UINTPTR_MAX;

__attribute__((constructor)) static void note_heap_start(void)
{
    heap_start = (uintptr_t)sbrk(0);
}

bool shim_is_in_heap_or_stack(uintptr_t address)
{
    if (address >= heap_start && address < (uintptr_t)sbrk(0)) return true;
    static _Thread_local struct { void *lowest; size_t bytes; bool was_sought; } stack;
    pthread_attr_t attributes;
    if (!stack.was_sought && !pthread_getattr_np(pthread_self(), &attributes)) {
        pthread_attr_getstack(&attributes, &stack.lowest, &stack.bytes);
        pthread_attr_destroy(&attributes);
    }
    stack.was_sought = true;
    /* Only the part in use is surely the stack's. A coroutine's frame lies on another stack, which
     * may be anywhere among the addresses that a stack with no limit could grow to. */
    uintptr_t frame = (uintptr_t)__builtin_frame_address(0), top = (uintptr_t)stack.lowest + stack.bytes;
    return frame <= address && address < top && top - frame <= stack.bytes && top - frame <= DEEPEST_STACK;
}

/* Errors */

int shim_error_class(enum error_class class)
{
    static const int classes[] = {MPI_ERR_BUFFER,   MPI_ERR_COUNT,  MPI_ERR_TYPE,
                                  MPI_ERR_TRUNCATE, MPI_ERR_NO_MEM, MPI_ERR_OTHER};
    return classes[class];
}

int shim_new_error_code(enum error_class class, const char *message)
{
    /* MPICH gives another error's text for a code that is added to one of the standard's classes. */
#ifdef OPEN_MPI
    int code;
    char text[MPI_MAX_ERROR_STRING];
    snprintf(text, sizeof text, "%s", message);
    if (PMPI_Add_error_code(shim_error_class(class), &code) == MPI_SUCCESS &&
        PMPI_Add_error_string(code, text) == MPI_SUCCESS)
        return code;
#endif
    (void)class, (void)message;
    return MPI_SUCCESS;
}

void shim_call_handler(struct owner owner, int code)
{
    switch (owner.kind) {
    case COMMUNICATOR: PMPI_Comm_call_errhandler((MPI_Comm)owner.handle, code); break;
    case WINDOW: PMPI_Win_call_errhandler((MPI_Win)owner.handle, code); break;
    case OPEN_FILE: PMPI_File_call_errhandler((MPI_File)owner.handle, code); break;
    }
}

/* Datatypes */

int shim_measure(handle datatype, struct measures *measures)
{
    MPI_Datatype type = (MPI_Datatype)datatype;
    MPI_Count size;
    MPI_Aint lb, extent, true_lb, true_extent;
    TRY(PMPI_Type_size_x(type, &size));
    TRY(PMPI_Type_get_extent(type, &lb, &extent));
    TRY(PMPI_Type_get_true_extent(type, &true_lb, &true_extent));
    *measures = (struct measures){size, lb, extent, true_lb, true_extent};
    return MPI_SUCCESS;
}

static enum combiner translate_combiner(int combiner)
{
    switch (combiner) {
    case MPI_COMBINER_NAMED:
    case MPI_COMBINER_F90_REAL:
    case MPI_COMBINER_F90_COMPLEX:
    case MPI_COMBINER_F90_INTEGER: return NAMED;
    case MPI_COMBINER_DUP: return DUP;
    case MPI_COMBINER_CONTIGUOUS: return CONTIGUOUS;
    case MPI_COMBINER_VECTOR: return VECTOR;
    case MPI_COMBINER_HVECTOR: return HVECTOR;
    case MPI_COMBINER_INDEXED: return INDEXED;
    case MPI_COMBINER_HINDEXED: return HINDEXED;
    case MPI_COMBINER_INDEXED_BLOCK: return INDEXED_BLOCK;
    case MPI_COMBINER_HINDEXED_BLOCK: return HINDEXED_BLOCK;
    case MPI_COMBINER_STRUCT: return STRUCT;
    case MPI_COMBINER_SUBARRAY: return SUBARRAY;
    case MPI_COMBINER_DARRAY: return DARRAY;
    case MPI_COMBINER_RESIZED: return RESIZED;
    default: return UNKNOWN;
    }
}

int shim_envelope(handle datatype, struct envelope *envelope)
{
    int combiner;
#if MPI_VERSION >= 4
    MPI_Count integers, addresses, large_counts, types;
    TRY(PMPI_Type_get_envelope_c((MPI_Datatype)datatype, &integers, &addresses, &large_counts, &types,
                                 &combiner));
#else
    int integers, addresses, large_counts = 0, types;
    TRY(PMPI_Type_get_envelope((MPI_Datatype)datatype, &integers, &addresses, &types, &combiner));
#endif
    *envelope = (struct envelope){translate_combiner(combiner), integers, addresses, large_counts, types};
    return MPI_SUCCESS;
}

int shim_contents(handle datatype, const struct envelope *envelope, int *integers, MPI_Aint *addresses,
                  MPI_Count *large_counts, MPI_Datatype *types)
{
#if MPI_VERSION >= 4
    return PMPI_Type_get_contents_c((MPI_Datatype)datatype, envelope->integers, envelope->addresses,
                                    envelope->large_counts, envelope->types, integers, addresses,
                                    large_counts, types);
#else
    (void)large_counts;
    return PMPI_Type_get_contents((MPI_Datatype)datatype, envelope->integers, envelope->addresses,
                                  envelope->types, integers, addresses, types);
#endif
}

handle shim_value_of_pair(handle datatype)
{
    MPI_Datatype pair = (MPI_Datatype)datatype;
    return (handle)(pair == MPI_DOUBLE_INT        ? MPI_DOUBLE
                    : pair == MPI_LONG_INT        ? MPI_LONG
                    : pair == MPI_SHORT_INT       ? MPI_SHORT
                    : pair == MPI_LONG_DOUBLE_INT ? MPI_LONG_DOUBLE
                                                  : MPI_DATATYPE_NULL);
}

int shim_make_struct(int count, const int *lengths, const MPI_Aint *offsets, const MPI_Datatype *types,
                     MPI_Aint extent, handle *made)
{
    MPI_Datatype padded, exact;
    TRY(PMPI_Type_create_struct(count, lengths, offsets, types, &padded));
    TRY(PMPI_Type_create_resized(padded, count ? offsets[0] : 0, extent, &exact));
    TRY(PMPI_Type_free(&padded));
    TRY(PMPI_Type_commit(&exact));
    *made = (handle)exact;
    return MPI_SUCCESS;
}

void shim_free_type(handle datatype)
{
    MPI_Datatype type = (MPI_Datatype)datatype;
    struct envelope envelope;
    if (shim_envelope(datatype, &envelope) == MPI_SUCCESS && envelope.combiner != NAMED)
        REAL(Type_free)(&type);
}

/* MPI deletes a type's attributes as it destroys the type. Ours holds the handle. */
static _Atomic int watch_key = MPI_KEYVAL_INVALID;

static int on_destruction(MPI_Datatype type, int key, void *value, void *state)
{
    (void)type, (void)key, (void)state;
    restride_mpi_forget_type((handle)value);
    return MPI_SUCCESS;
}

int shim_watch_type(handle datatype)
{
    if (watch_key == MPI_KEYVAL_INVALID) {
        int made, none = MPI_KEYVAL_INVALID;
        TRY(PMPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, on_destruction, &made, NULL));
        if (!atomic_compare_exchange_strong(&watch_key, &none, made)) PMPI_Type_free_keyval(&made);
    }
    return PMPI_Type_set_attr((MPI_Datatype)datatype, watch_key, (void *)datatype);
}

#ifdef MPICH_VERSION
/* A type that is freed with a request under way is destroyed inside MPICH's progress engine. MPICH
 * unlocks that engine to call `on_destruction`, and aborts if another thread then enters it. So our
 * attribute goes when the program frees the type. */
WRAP(Type_free, (MPI_Datatype *type))
{
    int key = watch_key, is_watched = 0;
    void *value;
    if (key != MPI_KEYVAL_INVALID && type && *type != MPI_DATATYPE_NULL) {
        if (PMPI_Type_get_attr(*type, key, &value, &is_watched) == MPI_SUCCESS && is_watched)
            PMPI_Type_delete_attr(*type, key);
        /* MPI_Type_get_contents gives out the same handle again. If a thread frees that one while
         * another caches the type, the type stays cached with no attribute. */
        restride_mpi_forget_type((handle)*type);
    }
    return REAL(Type_free)(type);
}
#endif

void stop_watching_types(void)
{
    int key = atomic_exchange(&watch_key, MPI_KEYVAL_INVALID);
    if (key != MPI_KEYVAL_INVALID) PMPI_Type_free_keyval(&key);
}

/* Communicators */

int shim_group(handle communicator, struct group *group)
{
    MPI_Comm comm = (MPI_Comm)communicator;
    int rank, size, peers, is_inter;
    TRY(PMPI_Comm_rank(comm, &rank));
    TRY(PMPI_Comm_size(comm, &size));
    TRY(PMPI_Comm_test_inter(comm, &is_inter));
    peers = size;
    if (is_inter) TRY(PMPI_Comm_remote_size(comm, &peers));
    *group = (struct group){rank, size, peers, is_inter};
    return MPI_SUCCESS;
}

int shim_degrees(handle communicator, int degrees[2])
{
    MPI_Comm comm = (MPI_Comm)communicator;
    int topology, rank, weighted, degree = 0;
    TRY(PMPI_Topo_test(comm, &topology));
    if (topology == MPI_DIST_GRAPH)
        return PMPI_Dist_graph_neighbors_count(comm, &degrees[1], &degrees[0], &weighted);
    if (topology == MPI_CART) {
        TRY(PMPI_Cartdim_get(comm, &degree));
        degree *= 2;
    } else if (topology == MPI_GRAPH) {
        TRY(PMPI_Comm_rank(comm, &rank));
        TRY(PMPI_Graph_neighbors_count(comm, rank, &degree));
    }
    degrees[0] = degrees[1] = degree;
    return MPI_SUCCESS;
}

int shim_neighbours(handle communicator, const int degrees[2], int *destinations, int *sources)
{
    MPI_Comm comm = (MPI_Comm)communicator;
    int topology, rank;
    TRY(PMPI_Topo_test(comm, &topology));
    if (topology == MPI_DIST_GRAPH) {
        /* MPICH writes the weights of a weighted graph even when asked for none. */
        int *weights = malloc(sizeof(int) * (degrees[0] + degrees[1] + 1u));
        if (!weights) return MPI_ERR_NO_MEM;
        int code = PMPI_Dist_graph_neighbors(comm, degrees[1], sources, weights, degrees[0], destinations,
                                             weights + degrees[1]);
        free(weights);
        return code;
    }
    if (topology == MPI_CART) {
        for (int axis = 0; 2 * axis < degrees[0]; axis++)
            TRY(PMPI_Cart_shift(comm, axis, 1, &sources[2 * axis], &sources[2 * axis + 1]));
    } else if (topology == MPI_GRAPH) {
        TRY(PMPI_Comm_rank(comm, &rank));
        TRY(PMPI_Graph_neighbors(comm, rank, degrees[0], sources));
    }
    for (int i = 0; i < degrees[0]; i++) destinations[i] = sources[i];
    return MPI_SUCCESS;
}

/* Requests */

enum outcome shim_outcome(const MPI_Status *status, int code)
{
    /* Only a call that failed sets the errors in its statuses. */
    if (code == MPI_SUCCESS || status->MPI_ERROR == MPI_SUCCESS) return DONE;
    return status->MPI_ERROR == MPI_ERR_PENDING ? PENDING : FAILED;
}

size_t shim_received_bytes(const MPI_Status *status)
{
    int is_cancelled = 0;
    MPI_Count bytes = 0;
    PMPI_Test_cancelled(status, &is_cancelled);
    if (!is_cancelled) PMPI_Get_elements_x(status, MPI_BYTE, &bytes);
    return bytes > 0 ? bytes : 0;
}

enum outcome shim_poll(handle request, MPI_Status *status)
{
    int is_done = 0;
    if (REAL(Request_get_status)((MPI_Request)request, &is_done, status) != MPI_SUCCESS) return FAILED;
    return is_done ? DONE : PENDING;
}

int shim_free_request(handle request)
{
    MPI_Request freed = (MPI_Request)request;
    return REAL(Request_free)(&freed);
}
