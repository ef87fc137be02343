/* Collectives. A case's argument is "i" for the non-blocking forms. */
#include "check.h"

#include <math.h>
#include <pthread.h>

/* Makes a call in the form that `argument` names. */
#define CALL(blocking, starting, ...)                    \
    do {                                                 \
        MPI_Request request;                             \
        if (*argument != 'i') blocking(__VA_ARGS__);     \
        else starting(__VA_ARGS__, &request), MPI_Wait(&request, MPI_STATUS_IGNORE); \
    } while (0)

/* Either side of a slot's own room, of a frame of ud, and of the default size limit. */
static const size_t SIZES[] = {0, 1, 8, 28, 29, 56, 57, 500, 1024, 4100, 8192, 8193, 40000};
enum { LONGEST = 40000 };

static uint8_t *guarded(uint8_t *room, size_t size) {
    set_guards(room + odd_offset(size), size);
    return room + odd_offset(size);
}

CASE(barrier) {
    atomic_int *arrived = shared_counter();
    for (int round = 1; round <= scaled(200); round++) {
        if (round % ranks == rank && round < 20) pause_for(0.002);
        ++*arrived;
        CALL(MPI_Barrier, MPI_Ibarrier, WORLD);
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
            CALL(MPI_Bcast, MPI_Ibcast, bytes, size, MPI_BYTE, root, WORLD);
            CHECK(holds(bytes, size, seed_of(root, size)) && guards_intact(bytes, size), "%zu bytes", size);
        }
    free(room);
}

/* Roots and leaves that need not wait must not overwrite a bank that a slow rank has yet to read. */
CASE(running_ahead) {
    for (long round = 0, sum; round < scaled(600); round++) {
        long value = rank == 0 ? round : -1;
        if (rank == ranks - 1 && round % 100 == 0) pause_for(0.01);
        if (round < scaled(300)) CALL(MPI_Bcast, MPI_Ibcast, &value, 1, MPI_LONG, 0, WORLD);
        else CALL(MPI_Reduce, MPI_Ireduce, &round, &sum, 1, MPI_LONG, MPI_SUM, ranks - 1, WORLD);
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
        if (is_all) CALL(MPI_Allreduce, MPI_Iallreduce, from, result, count, handle, ops[op], WORLD); \
        else CALL(MPI_Reduce, MPI_Ireduce, from, gets ? result : NULL, count, handle, ops[op], root, WORLD); \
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
    REDUCE_AS(double, MPI_DOUBLE) REDUCE_AS(int, MPI_INTEGER) REDUCE_AS(double, MPI_DOUBLE_PRECISION)
}

/* Values whose sum depends on its order, zeros of both signs, and NaNs that differ. */
CASE(same_bits) {
    enum { WIDE = 1024 };
    const MPI_Op ops[] = {MPI_SUM, MPI_MIN, MPI_MAX};
    double own[WIDE], result[WIDE], first[WIDE];
    uint64_t state = rank;
    for (int i = 0; i < WIDE; i++) own[i] = (int64_t)next_random(&state) / (double)(1ull << next_random(&state) % 60);
    own[0] = rank % 2 ? 0.0 : -0.0;
    memcpy(own + 1, &(uint64_t){0x7ff8000000000001 + rank}, sizeof *own);
    for (int op = 0; op < COUNT(ops); op++) {
        CALL(MPI_Allreduce, MPI_Iallreduce, own, result, WIDE, MPI_DOUBLE, ops[op], WORLD);
        memcpy(first, result, sizeof first);
        MPI_Bcast(first, sizeof first, MPI_BYTE, 0, WORLD);
        CHECK(!memcmp(first, result, sizeof first) && isnan(result[1]), "operation %d", op);
    }
}

static void exchange(const char *argument, bool is_personal) {
    uint8_t *out = allocate(ranks * LONGEST), *room = allocate(padded(ranks * LONGEST));
    for (int i = 0; i < 2 * COUNT(SIZES); i++) {
        size_t size = SIZES[i / 2] > 1024 ? SIZES[i / 2] / ranks : SIZES[i / 2];
        uint8_t *in = guarded(room, ranks * size), *own = i % 2 ? in + !is_personal * rank * size : out;
        const void *from = i % 2 ? MPI_IN_PLACE : out;
        for (int to = 0; to < (is_personal ? ranks : 1); to++) fill(own + to * size, size, seed_of(rank, to + size));
        if (is_personal) CALL(MPI_Alltoall, MPI_Ialltoall, from, size, MPI_BYTE, in, size, MPI_BYTE, WORLD);
        else CALL(MPI_Allgather, MPI_Iallgather, from, size, MPI_BYTE, in, size, MPI_BYTE, WORLD);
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
    for (int count = 3; count < 5000; count *= 11) {
        int step = 1 + rank % 2, passed = rank % 2 ? 1 : count, all = ranks * count;
        int *in = allocate(2 * all * sizeof *in), *out = allocate(2 * all * sizeof *out);
        MPI_Datatype spread, type = MPI_INT;
        if (rank % 2) {
            MPI_Type_vector(count, 1, 2, MPI_INT, &spread);
            MPI_Type_create_resized(spread, 0, 2 * count * sizeof(int), &type);
            MPI_Type_commit(&type), MPI_Type_free(&spread);
        }
        for (int i = 0; i < all; i++) out[step * i] = 1 + rank * all + i;
        CALL(MPI_Alltoall, MPI_Ialltoall, out, passed, type, in, passed, type, WORLD);
        for (int i = 0; i < all; i++) CHECK(in[step * i] == 1 + i / count * all + rank * count + i % count, "alltoall");
        memcpy(in + step * rank * count, out, step * count * sizeof *in);
        CALL(MPI_Allgather, MPI_Iallgather, MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, in, passed, type, WORLD);
        for (int i = 0; i < all; i++) CHECK(in[step * i] == 1 + i / count * all + i % count, "allgather");
        for (int root = 1; root >= 0; root--) CALL(MPI_Bcast, MPI_Ibcast, out, passed, type, root, WORLD);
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
    CALL(MPI_Allreduce, MPI_Iallreduce, own, sum, COUNT(own), MPI_LONG, MPI_SUM, comm);
    for (int i = 0; i < COUNT(own); i++) CHECK(sum[i] == size * own[i], "round %ld", round);
}

/* Each new communicator takes the last one's number, and must not see what that left in the banks. */
CASE(reuse) {
    static uint8_t long_one[LONGEST];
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

/* None of these is ours. */
CASE(others) {
    MPI_Op own;
    long double wide = 1, wide_sum;
    int two = 2, result, *long_one = allocate(LONGEST);
    MPI_Op_create(add_twice, 1, &own);
    for (int round = 0; round < 100; round++) {
        CALL(MPI_Allreduce, MPI_Iallreduce, &two, &result, 1, MPI_INT, own, WORLD);
        CHECK(result == 3 * ranks - 1, "%d", result);
        CALL(MPI_Allreduce, MPI_Iallreduce, &two, &result, 1, MPI_INT, MPI_PROD, WORLD);
        CHECK(result == 1 << ranks, "%d", result);
        CALL(MPI_Allreduce, MPI_Iallreduce, &wide, &wide_sum, 1, MPI_LONG_DOUBLE, MPI_SUM, WORLD);
        long_one[0] = 1;
        CALL(MPI_Allreduce, MPI_Iallreduce, MPI_IN_PLACE, long_one, LONGEST / 4, MPI_INT, MPI_SUM, WORLD);
        CHECK(wide_sum == ranks && long_one[0] == ranks, "%Lg, %d", wide_sum, long_one[0]);
    }
    MPI_Op_free(&own), free(long_one);
}

CASE(between) {
    MPI_Comm half, both;
    int sum;
    MPI_Comm_split(WORLD, rank % 2, rank, &half);
    MPI_Intercomm_create(half, 0, WORLD, 1 - rank % 2, 0, &both);
    CALL(MPI_Allreduce, MPI_Iallreduce, &(int){1}, &sum, 1, MPI_INT, MPI_SUM, both);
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
    CALL(MPI_Allreduce, MPI_Iallreduce, MPI_IN_PLACE, values, 1 + rank % 2, MPI_INT, MPI_SUM, WORLD);
    CHECK(false, "the call returned");
}

#define ENTRY(name) {#name, name}
static const struct test_case CASES[] = {
    ENTRY(barrier),   ENTRY(broadcast), ENTRY(running_ahead), ENTRY(reductions),    ENTRY(same_bits),
    ENTRY(allgather), ENTRY(alltoall),  ENTRY(layouts),       ENTRY(outstanding),   ENTRY(reuse),
    ENTRY(crowd),     ENTRY(threads),   ENTRY(computing),     ENTRY(with_messages), ENTRY(others),
    ENTRY(between),   ENTRY(mismatch),
};

int main(int argc, char **argv) {
    int level = strcmp(argv[argc - 1], "threads") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE;
    return run_cases(argc, argv, level, CASES, COUNT(CASES));
}
