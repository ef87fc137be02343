/* Collectives. A case's argument is "i" for the non-blocking forms, and "p" for the persistent ones. */
#include "check.h"

#include <complex.h>
#include <math.h>
#include <pthread.h>

#if OMPI_MAJOR_VERSION < 5
#include <mpi-ext.h>
#define PERSISTENT(name) MPIX_##name##_init
#else
#define PERSISTENT(name) MPI_##name##_init
#endif

/* Makes a call in the form that `argument` names. */
#define CALL(name, starting, ...)                                                  \
    do {                                                                           \
        MPI_Request request = MPI_REQUEST_NULL;                                    \
        if (*argument == 'p') PERSISTENT(name)(__VA_ARGS__, MPI_INFO_NULL, &request), MPI_Start(&request); \
        else if (*argument == 'i') MPI_##starting(__VA_ARGS__, &request);          \
        else MPI_##name(__VA_ARGS__);                                              \
        MPI_Wait(&request, MPI_STATUS_IGNORE);                                     \
        if (*argument == 'p') MPI_Request_free(&request);                          \
    } while (0)

/* Either side of a slot's own room, of a frame between nodes, of a bank, of the longest RDMA write, and of all banks. */
static const size_t SIZES[] = {0, 1, 8, 28, 48, 49, 500, 4100, 8192, 8193, 32769, 65536, 65537, 300001};
enum { LONGEST = 300001 };

static uint8_t *guarded(uint8_t *room, size_t size) {
    set_guards(room + odd_offset(size), size);
    return room + odd_offset(size);
}

CASE(barrier) {
    atomic_int *arrived = shared_counter();
    for (int round = 1; round <= scaled(200); round++) {
        if (round % ranks == rank && round < 20) pause_for(0.002);
        ++*arrived;
        CALL(Barrier, Ibarrier, WORLD);
        CHECK(*arrived >= round * ranks, "left round %d early", round);
    }
}

CASE(broadcast) {
    uint8_t *room = allocate(padded(LONGEST));
    for (int root = 0; root < ranks; root++)
        for (int i = 0; i < COUNT(SIZES); i++) {
            size_t size = SIZES[i];
            uint8_t *bytes = guarded(room, size);
            if (rank == root) fill(bytes, size, seed_of(root, size));
            CALL(Bcast, Ibcast, bytes, size, MPI_BYTE, root, WORLD);
            CHECK(holds(bytes, size, seed_of(root, size)) && guards_intact(bytes, size), "%zu bytes", size);
        }
    free(room);
}

/* Roots and leaves that need not wait must not overwrite a bank that a slow rank has yet to read. */
CASE(running_ahead) {
    for (long round = 0, sum; round < scaled(600); round++) {
        long value = rank == 0 ? round : -1;
        if (rank == ranks - 1 && round % 100 == 0) pause_for(0.01);
        if (round < scaled(300)) CALL(Bcast, Ibcast, &value, 1, MPI_LONG, 0, WORLD);
        else CALL(Reduce, Ireduce, &round, &sum, 1, MPI_LONG, MPI_SUM, ranks - 1, WORLD);
        CHECK(round < scaled(300) ? value == round : rank < ranks - 1 || sum == round * ranks, "%ld", round);
    }
}

/* Small whole numbers of both signs, so that a float's sum is exact and signedness shows. */
#define VALUE(type, from, i) ((type)(long long)(seed_of(from, i) % 101 - 50))
#define REDUCE_AS(type, handle)                                                                  \
    for (int variant = 0; variant < 12; variant++) {                                             \
        enum { MOST = 37 };                                                                      \
        int count = variant % 4 ? MOST : 1, op = variant % 3, root = variant % ranks;            \
        bool is_all = variant < 6, gets = is_all || rank == root, in_place = gets && variant % 2; \
        type own[MOST], result[MOST + 1];                                                        \
        for (int i = 0; i < count; i++) own[i] = VALUE(type, rank, i), result[i] = in_place ? own[i] : 0; \
        result[count] = 7;                                                                       \
        const void *from = in_place ? MPI_IN_PLACE : own;                                        \
        if (is_all) CALL(Allreduce, Iallreduce, from, result, count, handle, ops[op], WORLD); \
        else CALL(Reduce, Ireduce, from, gets ? result : NULL, count, handle, ops[op], root, WORLD); \
        for (int i = 0; gets && i < count; i++) {                                                \
            type expected = VALUE(type, 0, i);                                                   \
            for (int other = 1; other < ranks; other++) {                                        \
                type value = VALUE(type, other, i);                                              \
                if (op == 0) expected += value;                                                  \
                else if ((op == 1) == (value < expected)) expected = value;                      \
            }                                                                                    \
            CHECK(result[i] == expected && result[count] == 7, #handle ", variant %d, element %d", variant, i); \
        }                                                                                        \
    }

CASE(reductions) {
    const MPI_Op ops[] = {MPI_SUM, MPI_MIN, MPI_MAX};
    REDUCE_AS(int8_t, MPI_INT8_T) REDUCE_AS(uint8_t, MPI_UINT8_T) REDUCE_AS(short, MPI_SHORT)
    REDUCE_AS(uint16_t, MPI_UINT16_T) REDUCE_AS(int, MPI_INT) REDUCE_AS(unsigned, MPI_UNSIGNED)
    REDUCE_AS(long, MPI_LONG) REDUCE_AS(unsigned long, MPI_UNSIGNED_LONG) REDUCE_AS(float, MPI_FLOAT)
    REDUCE_AS(double, MPI_DOUBLE)
    if (!has_type(MPI_INTEGER)) return;
    REDUCE_AS(int, MPI_INTEGER) REDUCE_AS(double, MPI_DOUBLE_PRECISION)
}

/* Every operation on a type of each other kind, against Open MPI's own arithmetic. The values keep it exact. */
#define AGAINST_THE_HOST(type, handle, value, is_same, ...)                                      \
    for (int k = 0; k < COUNT(((MPI_Op[]){__VA_ARGS__})); k++)                                   \
        for (int count = 3; count < 20000; count *= 77) {                                        \
            MPI_Op op = (MPI_Op[]){__VA_ARGS__}[k];                                              \
            type *own = allocate(3 * count * sizeof *own), *result = own + count, *expected = result + count; \
            for (int turn = 0; turn <= ranks; turn++) {                                          \
                for (int i = 0; i < count; i++) {                                                \
                    int from = turn < ranks ? turn : rank, x = seed_of(from, i) % 4;             \
                    (turn ? own : expected)[i] = value;                                          \
                }                                                                                \
                if (turn && turn < ranks) MPI_Reduce_local(own, expected, count, handle, op);    \
            }                                                                                    \
            CALL(Allreduce, Iallreduce, own, result, count, handle, op, WORLD);                  \
            for (int i = 0; i < count; i++) {                                                    \
                type a = result[i], b = expected[i];                                             \
                CHECK(is_same, #handle ", operation %d, element %d of %d", k, i, count);         \
            }                                                                                    \
            free(own);                                                                           \
        }
#define PAIR(name, type, handle)                                                                 \
    typedef struct { type value; int index; } name;                                              \
    AGAINST_THE_HOST(name, handle, ((name){x - 1, (from + i) % 5}), a.value == b.value && a.index == b.index, MPI_MINLOC, MPI_MAXLOC)

CASE(operations) {
    AGAINST_THE_HOST(int, MPI_INT, x - 1, a == b, MPI_PROD, MPI_LAND, MPI_LOR, MPI_LXOR, MPI_BAND, MPI_BOR, MPI_BXOR)
    AGAINST_THE_HOST(uint8_t, MPI_BYTE, x, a == b, MPI_BAND, MPI_BOR, MPI_BXOR)
    AGAINST_THE_HOST(bool, MPI_C_BOOL, x, a == b, MPI_LAND, MPI_LOR, MPI_LXOR)
    AGAINST_THE_HOST(float, MPI_FLOAT, x - 1, a == b, MPI_PROD)
    AGAINST_THE_HOST(long double, MPI_LONG_DOUBLE, x + 0.5L, a == b, MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX)
    AGAINST_THE_HOST(float complex, MPI_C_FLOAT_COMPLEX, x + I, a == b, MPI_SUM, MPI_PROD)
    AGAINST_THE_HOST(double complex, MPI_C_DOUBLE_COMPLEX, 1 - x * I, a == b, MPI_SUM, MPI_PROD)
    AGAINST_THE_HOST(long double complex, MPI_C_LONG_DOUBLE_COMPLEX, x + I, a == b, MPI_SUM, MPI_PROD)
    PAIR(of_short, short, MPI_SHORT_INT) PAIR(of_int, int, MPI_2INT) PAIR(of_long, long, MPI_LONG_INT)
    PAIR(of_float, float, MPI_FLOAT_INT) PAIR(of_double, double, MPI_DOUBLE_INT) PAIR(of_wide, long double, MPI_LONG_DOUBLE_INT)
}

static int term(int from, size_t i) { return from * 7 + (int)(i % 1009) * (1 + from % 3); }

static void check_sums(const int *sums, size_t first, size_t count, const char *what) {
    int constant = 0, factor = 0;
    for (int from = 0; from < ranks; from++) constant += term(from, 0), factor += term(from, 1) - term(from, 0);
    for (size_t i = 0; i < count; i++)
        CHECK(sums[i] == constant + (int)((first + i) % 1009) * factor, "%s, element %zu of %zu", what, i, count);
}

/* Lengths on both sides of each change of algorithm, up to more than one pass, in place and not. */
CASE(long_reductions) {
    size_t most = scale < 100 ? 200000 : 1100000;
    int *own = allocate((most + 1) * sizeof *own), *sums = allocate((most + 1) * sizeof *sums), *counts = allocate(ranks * sizeof *counts);
    for (size_t count = most, turn = 0; count > 100; count = count * 2 / 7, turn++)
        for (int kind = 0; kind < 4; kind++) {
            int root = turn % ranks, block = count / ranks;
            bool in_place = (turn + kind) % 2 && (kind != 1 || rank == root);
            size_t first = kind == 3 ? (size_t)rank * block : 0, kept = kind == 1 && rank != root ? 0 : kind == 3 ? (size_t)block : count;
            const void *from = in_place ? MPI_IN_PLACE : own;
            for (size_t i = 0; i < count; i++) (in_place ? sums : own)[i] = term(rank, i);
            sums[count] = -7;
            if (kind == 0) CALL(Allreduce, Iallreduce, from, sums, count, MPI_INT, MPI_SUM, WORLD);
            if (kind == 1) CALL(Reduce, Ireduce, from, rank == root ? sums : NULL, count, MPI_INT, MPI_SUM, root, WORLD);
            if (kind == 3) CALL(Reduce_scatter_block, Ireduce_scatter_block, from, sums, block, MPI_INT, MPI_SUM, WORLD);
            if (kind == 2) {
                for (int other = 0; other < ranks; other++) counts[other] = other == root ? 0 : block - other % 3;
                for (int other = 0; other < rank; other++) first += counts[other];
                kept = counts[rank];
                CALL(Reduce_scatter, Ireduce_scatter, from, sums, counts, MPI_INT, MPI_SUM, WORLD);
            }
            check_sums(sums, first, kept, (const char *[]){"allreduce", "reduce", "reduce-scatter", "block"}[kind]);
            CHECK(sums[count] == -7, "past %zu elements", count);
        }
    free(own), free(sums), free(counts);
}

/* Blocks of differing lengths, one of them empty: side by side, and then apart and backwards. */
CASE(allgatherv) {
    int *counts = allocate(2 * ranks * sizeof *counts), *starts = counts + ranks;
    for (int turn = 0; turn < 8; turn++) {
        int room = turn < 4 ? 20 : 30000, end = 5, *all = allocate((ranks + 1) * room * sizeof *all), *own = allocate(room * sizeof *own);
        bool is_apart = turn & 1, in_place = turn & 2;
        for (int other = 0; other < ranks; end += counts[other++]) {
            counts[other] = other == turn % ranks ? 0 : room - 1 - other % 5;
            starts[other] = is_apart ? (ranks - 1 - other) * room : end;
        }
        for (int i = 0; i < counts[rank]; i++) (in_place ? all + starts[rank] : own)[i] = 1 + term(rank, i);
        CALL(Allgatherv, Iallgatherv, in_place ? MPI_IN_PLACE : own, counts[rank], MPI_INT, all, counts, starts, MPI_INT, WORLD);
        for (int other = 0; other < ranks; other++)
            for (int i = 0; i < counts[other]; i++) all[starts[other] + i] -= 1 + term(other, i);
        CHECK(all_are((uint8_t *)all, (ranks + 1) * room * sizeof *all, 0), "turn %d", turn);
        free(all), free(own);
    }
    free(counts);
}

/* Ranks start the same persistent collectives again and again, each in an order of its own. */
CASE(any_order) {
    enum { MANY = 3, LENGTH = 30000 };
    static int own[MANY][LENGTH], sums[MANY][LENGTH];
    const int counts[MANY] = {1, 3000, LENGTH};
    MPI_Request requests[MANY];
    for (int k = 0; k < MANY; k++) PERSISTENT(Allreduce)(own[k], sums[k], counts[k], MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, requests + k);
    for (int round = 0; round < scaled(20); round++) {
        for (int k = 0; k < MANY; k++)
            for (int i = 0; i < counts[k]; i++) own[k][i] = term(rank, round + k + i);
        for (int k = 0; k < MANY; k++) MPI_Start(requests + (k + rank + round) % MANY);
        MPI_Waitall(MANY, requests, MPI_STATUSES_IGNORE);
        for (int k = 0; k < MANY; k++) check_sums(sums[k], round + k, counts[k], "a persistent allreduce");
    }
    for (int k = 0; k < MANY; k++) MPI_Request_free(requests + k);
}

/* A persistent collective outlives its type and its communicator. */
CASE(orphan) {
    int values[3] = {rank, rank, rank};
    MPI_Datatype apart, other;
    MPI_Request request;
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Type_vector(2, 1, 2, MPI_INT, &apart), MPI_Type_commit(&apart);
    PERSISTENT(Bcast)(values, 1, apart, 1, comm, MPI_INFO_NULL, &request);
    MPI_Type_free(&apart), MPI_Comm_free(&comm);
    MPI_Type_contiguous(2, MPI_INT, &other), MPI_Type_commit(&other);
    MPI_Start(&request), MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(values[0] == 1 && values[1] == rank && values[2] == 1, "%d, %d, %d", values[0], values[1], values[2]);
    MPI_Request_free(&request), MPI_Type_free(&other);
}

/* Nothing, which odd ranks describe as some elements of an empty type. */
CASE(empty) {
    MPI_Datatype nothing;
    MPI_Type_contiguous(0, MPI_INT, &nothing), MPI_Type_commit(&nothing);
    MPI_Datatype type = rank % 2 ? nothing : MPI_INT;
    int count = rank % 2 * 5, word = rank, sum;
    for (int root = 0; root < 2; root++) CALL(Bcast, Ibcast, &word, count, type, root, WORLD);
    CALL(Allgather, Iallgather, &word, count, type, &sum, count, type, WORLD);
    CALL(Alltoall, Ialltoall, &word, count, type, &sum, count, type, WORLD);
    CALL(Allreduce, Iallreduce, &word, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK(sum == ranks * (ranks - 1) / 2, "%d", sum);
    MPI_Type_free(&nothing);
}

/* Values whose sum depends on its order, zeros of both signs, and NaNs that differ. */
CASE(same_bits) {
    enum { WIDE = 40000 };
    const MPI_Op ops[] = {MPI_SUM, MPI_MIN, MPI_MAX};
    static double own[WIDE], result[WIDE], first[WIDE];
    uint64_t state = rank;
    for (int i = 0; i < WIDE; i++) own[i] = (int64_t)next_random(&state) / (double)(1ull << next_random(&state) % 60);
    own[0] = rank % 2 ? 0.0 : -0.0;
    memcpy(own + 1, &(uint64_t){0x7ff8000000000001 + rank}, sizeof *own);
    uint64_t digest = 0;
    for (int turn = 0; turn < 2 * COUNT(ops); turn++) {
        int count = turn % 2 ? WIDE : 1024;
        if (rank == (int)(getpid() + turn) % ranks) pause_for(0.002);
        CALL(Allreduce, Iallreduce, own, result, count, MPI_DOUBLE, ops[turn / 2], WORLD);
        memcpy(first, result, sizeof first);
        MPI_Bcast(first, sizeof first, MPI_BYTE, 0, WORLD);
        CHECK(!memcmp(first, result, sizeof first) && isnan(result[1]), "turn %d", turn);
        for (int i = 0; i < count; i++) memcpy(&state, result + i, sizeof state), digest = seed_of(digest, state);
    }
    if (rank == 0) printf("bits %016lx\n", digest);
}

static void exchange(const char *argument, bool is_personal) {
    uint8_t *out = allocate(ranks * LONGEST), *room = allocate(padded(ranks * LONGEST));
    for (int i = 0; i < 2 * COUNT(SIZES); i++) {
        size_t size = SIZES[i / 2];
        uint8_t *in = guarded(room, ranks * size), *own = i % 2 ? in + !is_personal * rank * size : out;
        const void *from = i % 2 ? MPI_IN_PLACE : out;
        for (int to = 0; to < (is_personal ? ranks : 1); to++) fill(own + to * size, size, seed_of(rank, to + size));
        if (is_personal) CALL(Alltoall, Ialltoall, from, size, MPI_BYTE, in, size, MPI_BYTE, WORLD);
        else CALL(Allgather, Iallgather, from, size, MPI_BYTE, in, size, MPI_BYTE, WORLD);
        for (int other = 0; other < ranks; other++)
            CHECK(holds(in + other * size, size, seed_of(other, is_personal * rank + size)), "%zu bytes", size);
        CHECK(guards_intact(in, ranks * size), "around %zu bytes", size);
    }
    free(out), free(room);
}

CASE(allgather) { exchange(argument, false); }
CASE(alltoall) { exchange(argument, true); }

/* Odd ranks spread their integers out, and pass one element where the others pass many. */
CASE(layouts) {
    for (int count = 13; count < 20000; count *= 11) {
        int step = 1 + rank % 2, passed = rank % 2 ? 1 : count, all = ranks * count;
        int *in = allocate(2 * all * sizeof *in), *out = allocate(2 * all * sizeof *out);
        MPI_Datatype spread, type = MPI_INT;
        if (rank % 2) {
            MPI_Type_vector(count, 1, 2, MPI_INT, &spread);
            MPI_Type_create_resized(spread, 0, 2 * count * sizeof(int), &type);
            MPI_Type_commit(&type), MPI_Type_free(&spread);
        }
        for (int i = 0; i < all; i++) out[step * i] = 1 + rank * all + i;
        CALL(Alltoall, Ialltoall, out, passed, type, in, passed, type, WORLD);
        for (int i = 0; i < all; i++) CHECK(in[step * i] == 1 + i / count * all + rank * count + i % count, "alltoall");
        memcpy(in + step * rank * count, out, step * count * sizeof *in);
        CALL(Allgather, Iallgather, MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, in, passed, type, WORLD);
        for (int i = 0; i < all; i++) CHECK(in[step * i] == 1 + i / count * all + i % count, "allgather");
        for (int root = 1; root >= 0; root--) CALL(Bcast, Ibcast, out, passed, type, root, WORLD);
        for (int i = 0; i < count; i++) CHECK(out[step * i] == 1 + all + i, "broadcast");
        for (int i = 0; step == 2 && i < all; i++) CHECK(!in[2 * i + 1] && !out[2 * i + 1], "a gap was written");
        if (rank % 2) MPI_Type_free(&type);
        free(in), free(out);
    }
}

/* More at once than there are banks, beside a blocking one and the host's own for a new communicator.
 * Their datatype and their communicator are freed before they end. */
CASE(outstanding) {
    enum { MANY = 40 };
    MPI_Request requests[MANY], duplicating;
    MPI_Comm comm, copy;
    MPI_Datatype apart;
    int values[MANY][3];
    MPI_Comm_dup(WORLD, &comm);
    MPI_Type_vector(2, 1, 2, MPI_INT, &apart), MPI_Type_commit(&apart);
    for (int i = 0; i < MANY; i++) {
        values[i][0] = values[i][1] = values[i][2] = 100 * rank + i;
        MPI_Ibcast(values[i], 1, apart, i / 16 % ranks, comm, requests + i);
    }
    MPI_Barrier(comm);
    MPI_Type_free(&apart), MPI_Comm_free(&comm);
    MPI_Comm_idup(WORLD, &copy, &duplicating);
    for (int i = 0; i < 20; i++) MPI_Barrier(WORLD);
    MPI_Wait(&duplicating, MPI_STATUS_IGNORE), MPI_Comm_free(&copy);
    for (int i = MANY - 1; i >= 0; i--) {
        MPI_Wait(requests + i, MPI_STATUS_IGNORE);
        CHECK(values[i][2] == 100 * (i / 16 % ranks) + i && values[i][1] == 100 * rank + i, "request %d", i);
    }
}

static void sum_on(MPI_Comm comm, long round, const char *argument) {
    long own[200], sum[200];
    int size;
    MPI_Comm_size(comm, &size);
    for (int i = 0; i < COUNT(own); i++) own[i] = round + i;
    CALL(Allreduce, Iallreduce, own, sum, COUNT(own), MPI_LONG, MPI_SUM, comm);
    for (int i = 0; i < COUNT(own); i++) CHECK(sum[i] == size * own[i], "round %ld", round);
}

/* Each new communicator takes the last one's number, and must not see what that left in the banks. */
CASE(reuse) {
    static uint8_t long_one[40000];
    for (int round = 0; round < scaled(60); round++) {
        MPI_Comm comm;
        MPI_Comm_split(WORLD, round % 3 == 2 && rank == 0, (rank + round) % ranks, &comm);
        if (rank == round % ranks) pause_for(0.001);
        sum_on(comm, round, argument);
        MPI_Bcast(long_one, sizeof long_one, MPI_BYTE, 0, comm);
        MPI_Comm_free(&comm);
    }
}

/* Prints how much shared memory 200 communicators in use take, and how much stays after they are freed. */
CASE(crowd) {
    MPI_Comm comms[200];
    for (int i = 0; i < COUNT(comms); i++) MPI_Comm_dup(WORLD, comms + i);
    long before = process_status("RssShmem");
    for (int i = 0; i < 8 * COUNT(comms); i++) sum_on(comms[i / 8], i, argument);
    long used = process_status("RssShmem");
    for (int i = 0; i < COUNT(comms); i++) MPI_Comm_free(comms + i);
    MPI_Barrier(WORLD);
    if (rank == 0) printf("KiB %ld %ld\n", used - before, process_status("RssShmem") - before);
}

static void *sum_often(void *comm) {
    for (int round = 0; round < scaled(200); round++) sum_on(comm, round, round % 3 ? "i" : "");
    return NULL;
}

CASE(threads) {
    MPI_Comm comms[3];
    pthread_t all[COUNT(comms)];
    for (int i = 0; i < COUNT(all); i++) MPI_Comm_dup(WORLD, comms + i);
    for (int i = 0; i < COUNT(all); i++) pthread_create(all + i, NULL, sum_often, comms[i]);
    for (int i = 0; i < COUNT(all); i++) pthread_join(all[i], NULL), MPI_Comm_free(comms + i);
}

/* Rank 0 must finish an allreduce whose later rounds the others can only do outside MPI. */
CASE(computing) {
    atomic_int *finished = shared_counter();
    for (int round = 1; round <= 3; round++) {
        MPI_Request request;
        int one = 1, sum;
        if (rank == 0) pause_for(0.05);
        MPI_Iallreduce(&one, &sum, 1, MPI_INT, MPI_SUM, WORLD, &request);
        CHECK(rank == 0 || reached_outside_mpi(finished, round), "it did not advance");
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(sum == ranks, "%d", sum);
        if (rank == 0) ++*finished;
        if (rank == ranks - 1) pause_for(0.05);
        MPI_Barrier(WORLD);
    }
}

static void add_twice(void *from, void *into, int *count, MPI_Datatype *type) {
    (void)type;
    for (int i = 0; i < *count; i++) ((int *)into)[i] += ((int *)from)[i] + 1;
}

/* The program's own operation is not for us. */
CASE(others) {
    MPI_Op own;
    int two = 2, result;
    MPI_Op_create(add_twice, 1, &own);
    for (int round = 0; round < 100; round++) {
        CALL(Allreduce, Iallreduce, &two, &result, 1, MPI_INT, own, WORLD);
        CHECK(result == 3 * ranks - 1, "%d", result);
    }
    MPI_Op_free(&own);
}

CASE(between) {
    MPI_Comm half, both;
    int sum;
    MPI_Comm_split(WORLD, rank % 2, rank, &half);
    MPI_Intercomm_create(half, 0, WORLD, 1 - rank % 2, 0, &both);
    CALL(Allreduce, Iallreduce, &(int){1}, &sum, 1, MPI_INT, MPI_SUM, both);
    CHECK(sum == (ranks + rank % 2) / 2, "%d", sum);
    MPI_Comm_free(&both), MPI_Comm_free(&half);
}

/* A rank that waits in a collective must keep its long message moving. */
CASE(with_messages) {
    uint8_t *bytes = allocate(MIB);
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 0) MPI_Issend(bytes, MIB, MPI_BYTE, ranks - 1, 0, WORLD, &request);
    if (rank == ranks - 1) MPI_Recv(bytes, MIB, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    CHECK(MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS, "the send failed");
    free(bytes);
}

CASE(mismatch) {
    int values[2] = {0};
    CALL(Allreduce, Iallreduce, MPI_IN_PLACE, values, 1 + rank % 2, MPI_INT, MPI_SUM, WORLD);
    CHECK(false, "the call returned");
}

#define ENTRY(name) {#name, name}
static const struct test_case CASES[] = {
    ENTRY(barrier),   ENTRY(broadcast), ENTRY(running_ahead), ENTRY(reductions),    ENTRY(same_bits),
    ENTRY(allgather), ENTRY(alltoall),  ENTRY(layouts),       ENTRY(outstanding),   ENTRY(reuse),
    ENTRY(crowd),     ENTRY(threads),   ENTRY(computing),     ENTRY(with_messages), ENTRY(others),
    ENTRY(between),   ENTRY(mismatch),  ENTRY(operations),    ENTRY(allgatherv),    ENTRY(any_order),
    ENTRY(empty),     ENTRY(orphan),    ENTRY(long_reductions),
};

int main(int argc, char **argv) {
    int level = strcmp(argv[argc - 1], "threads") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE;
    return run_cases(argc, argv, level, CASES, COUNT(CASES));
}
