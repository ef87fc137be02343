/* What a one-sided component must get right beyond single operations. */
#include "check.h"

#include <malloc.h>
#include <pthread.h>
#include <signal.h>

static int next(void) { return (rank + 1) % ranks; }

/* All ranks accumulate long arrays into the first at once, of doubles and of padded pairs. */
CASE(contended_arrays) {
    enum { N = 5000 };
    static struct { double value; int rank; } pairs[N], *best;
    static double ones[N];
    struct window w = open_window(flavour_named(argument), sizeof ones + sizeof pairs, 0);
    for (int i = 0; i < N; i++) ones[i] = 1, pairs[i].value = 1 + (rank + i) % ranks, pairs[i].rank = rank;
    MPI_Win_lock_all(0, w.win);
    for (int round = 0; round < scaled(100); round++) {
        MPI_Accumulate(ones, N, MPI_DOUBLE, 0, w.start[0], N, MPI_DOUBLE, MPI_SUM, w.win);
        MPI_Accumulate(pairs, N, MPI_DOUBLE_INT, 0, w.start[0] + sizeof ones, N, MPI_DOUBLE_INT, MPI_MAXLOC, w.win);
    }
    MPI_Win_flush(0, w.win), settle(&w);
    best = (void *)(w.memory + sizeof ones);
    for (int i = 0; i < N && rank == 0; i++) {
        CHECK(((double *)w.memory)[i] == ranks * scaled(100), "sum %d is %g", i, ((double *)w.memory)[i]);
        CHECK(best[i].value == ranks && (best[i].rank + i) % ranks == ranks - 1, "pair %d", i);
    }
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

/* The odd and the even ranks make windows at the same time. */
CASE(split) {
    MPI_Comm half;
    int size;
    MPI_Comm_split(WORLD, rank % 2, rank, &half), MPI_Comm_size(half, &size);
    for (int round = 0; round < 30; round++) {
        MPI_Win win;
        int *sum, own, one = 1;
        if (round % 2) MPI_Win_allocate(sizeof own, 1, MPI_INFO_NULL, half, &sum, &win);
        else MPI_Win_create(sum = &own, sizeof own, 1, MPI_INFO_NULL, half, &win);
        *sum = 0;
        MPI_Win_fence(0, win), MPI_Accumulate(&one, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, win), MPI_Win_fence(0, win);
        CHECK(*sum == (rank < 2 ? size : 0), "the sum is %d", *sum);
        MPI_Win_free(&win);
    }
    MPI_Comm_free(&half);
}

/* Each rank has another size and unit, and every second has no memory. */
CASE(uneven) {
    MPI_Win win;
    int64_t *memory, word = 100 + rank;
    MPI_Win_allocate(rank % 2 ? 0 : 16 * (rank + 1), 8 * (rank + 1), MPI_INFO_NULL, WORLD, &memory, &win);
    MPI_Win_fence(0, win);
    if (next() % 2 == 0) MPI_Put(&word, 1, MPI_INT64_T, next(), 1, 1, MPI_INT64_T, win);
    else MPI_Put(NULL, 0, MPI_INT64_T, next(), 7, 0, MPI_INT64_T, win);
    MPI_Win_fence(0, win);
    CHECK(rank % 2 || memory[rank + 1] == 100 + (rank + ranks - 1) % ranks, "the word is %ld", memory[rank + 1]);
    MPI_Win_free(&win);
}

/* Rank 0 reads across two buffers that touch, while the last rank attaches and detaches others. */
CASE(attaching) {
    static uint8_t kept[200], others[64][16], read[sizeof kept];
    MPI_Win win;
    MPI_Aint at;
    atomic_int *done = shared_counter();
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
    fill(kept, sizeof kept, 1), MPI_Win_attach(win, kept, 50), MPI_Win_attach(win, kept + 50, 150);
    MPI_Get_address(kept, &at), MPI_Bcast(&at, 1, MPI_AINT, ranks - 1, WORLD);
    for (int round = 0; rank == 0 && round < scaled(300); round++) {
        MPI_Win_lock(MPI_LOCK_SHARED, ranks - 1, 0, win);
        MPI_Get(memset(read, 0, sizeof read), sizeof read, MPI_BYTE, ranks - 1, at, sizeof read, MPI_BYTE, win);
        MPI_Win_unlock(ranks - 1, win);
        CHECK(holds(read, sizeof read, 1), "round %d", round);
    }
    *done += rank == 0;
    while (rank == ranks - 1 && !*done) {
        for (int i = 0; i < COUNT(others); i++) MPI_Win_attach(win, others[i], sizeof others[i]);
        for (int i = 0; i < COUNT(others); i++) MPI_Win_detach(win, others[i]);
        sched_yield();
    }
    MPI_Win_free(&win);
}

/* A post that belongs to a later epoch must not start an earlier one: rank 0 is the origin of each in turn. */
CASE(early_posts) {
    struct window w = open_window(flavour_named(argument), 8, 0);
    MPI_Group all, one;
    MPI_Comm_group(WORLD, &all);
    for (int round = 1; round <= 10; round++) {
        for (int target = 1; target < ranks; target++) {
            if (rank != 0 && rank != target) continue;
            MPI_Group_incl(all, 1, &(int){rank ? 0 : target}, &one);
            if (rank == 0) {
                MPI_Win_start(one, 0, w.win), put_bytes(&w, &round, sizeof round, target, 0), MPI_Win_complete(w.win);
            } else {
                pause_for(rank == 1 ? 0.003 : 0);
                CHECK(*(int *)w.memory == round - 1, "round %d came before its post", *(int *)w.memory);
                MPI_Win_post(one, 0, w.win), MPI_Win_wait(w.win);
                CHECK(*(int *)w.memory == round, "round %d has not come", round);
            }
            MPI_Group_free(&one);
        }
    }
    MPI_Group_free(&all);
    close_window(&w);
}

/* A short put, and after the fence a long one over it, which may take another way. */
CASE(overtaking) {
    enum { SIZE = 64 * KIB };
    static uint8_t bytes[SIZE];
    struct window w = open_window(flavour_named(argument), SIZE, 0);
    MPI_Win_fence(0, w.win);
    for (int round = 0; round < scaled(200); round++) {
        fill(bytes, SIZE, round);
        for (int i = 0; i < 20; i++) put_bytes(&w, &(int){-1}, sizeof(int), next(), 8 * i);
        MPI_Win_fence(0, w.win), put_bytes(&w, bytes, SIZE, next(), 0), MPI_Win_fence(0, w.win);
        CHECK(holds(w.memory, SIZE, round), "round %d", round);
        MPI_Win_fence(0, w.win);
    }
    close_window(&w);
}

/* Rank 1 gets into its own window, in short pieces, and after the fence rank 0 reads that at once. */
CASE(forwarding) {
    enum { SIZE = 64 * KIB };
    static uint8_t read[SIZE];
    struct window w = open_window(flavour_named(argument), 2 * SIZE, 0);
    MPI_Win_fence(0, w.win);
    for (int round = 0; round < scaled(100); round++) {
        fill(w.memory, SIZE, seed_of(rank, round)), MPI_Win_fence(0, w.win);
        for (size_t at = 0; at < SIZE && rank == 1; at += 512) get_bytes(&w, w.memory + SIZE + at, 512, 0, at);
        MPI_Win_fence(0, w.win);
        if (rank == 0) get_bytes(&w, read, SIZE, 1, SIZE);
        MPI_Win_fence(0, w.win);
        CHECK(rank != 0 || holds(read, SIZE, seed_of(0, round)), "round %d", round);
    }
    close_window(&w);
}

/* All ranks take all locks in one order, and use them in another. */
CASE(ordered_locks) {
    struct window w = open_window(flavour_named(argument), 8, 0);
    for (int round = 0; round < scaled(100); round++) {
        for (int target = 0; target < ranks; target++) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, w.win);
        for (int i = 0; i < ranks; i++) fetch_add(&w, 1, (next() + i) % ranks, 0);
        for (int target = 0; target < ranks; target++) MPI_Win_unlock(target, w.win);
    }
    MPI_Win_fence(0, w.win);
    CHECK(*(int64_t *)w.memory == ranks * scaled(100), "the count is %ld", *(int64_t *)w.memory);
    close_window(&w);
}

static struct window shared;

static int use_and_free(MPI_Comm self, int key, void *value, void *state) {
    (void)self, (void)key, (void)value, (void)state;
    pause_for(rank * 0.1);
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, shared.win);
    CHECK(fetch_add(&shared, 0, 0, 0) == -1, "rank 0's memory is gone");
    MPI_Win_unlock(0, shared.win);
    return MPI_Win_free(&shared.win);
}

/* A library ends its window from within MPI_Finalize. */
CASE(freed_at_the_end) {
    int key;
    shared = open_window(flavour_named(argument), 8, 0xFF);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, use_and_free, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
}

static void *lock_and_add(void *thread) {
    for (int round = 0; round < scaled(100); round++) {
        int target = (intptr_t)thread;
        int64_t value;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, shared.win);
        get_bytes(&shared, &value, 8, target, 0), MPI_Win_flush(target, shared.win);
        put_bytes(&shared, &(int64_t){value + 1}, 8, target, 0), MPI_Win_unlock(target, shared.win);
    }
    return NULL;
}

static atomic_bool is_over;

static void *flush_all_along(void *unused) {
    while (!is_over) MPI_Win_flush_all(shared.win);
    return unused;
}

/* One thread takes and drops a contended lock with no operation, while another flushes all targets. */
CASE(threads_flush) {
    pthread_t flusher;
    shared = open_window(flavour_named(argument), 8, 0);
    MPI_Win_lock(MPI_LOCK_SHARED, rank ? rank : 1, MPI_MODE_NOCHECK, shared.win);
    is_over = false;
    pthread_create(&flusher, NULL, flush_all_along, NULL);
    for (int round = 0; round < scaled(2000); round++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, shared.win);
        if (round % 8 == 0) fetch_add(&shared, 1, 0, 0);
        else sched_yield();
        MPI_Win_unlock(0, shared.win);
    }
    is_over = true;
    pthread_join(flusher, NULL);
    MPI_Win_unlock(rank ? rank : 1, shared.win), MPI_Win_fence(0, shared.win);
    CHECK(rank || *(int64_t *)shared.memory == ranks * ((scaled(2000) + 7) / 8), "%ld", *(int64_t *)shared.memory);
    close_window(&shared);
}

/* Each rank has a thread for each target, and they all contend for its lock. */
CASE(threads_lock) {
    pthread_t threads[ranks];
    shared = open_window(flavour_named(argument), 8, 0);
    for (intptr_t i = 0; i < ranks; i++) pthread_create(&threads[i], NULL, lock_and_add, (void *)i);
    for (int i = 0; i < ranks; i++) pthread_join(threads[i], NULL);
    MPI_Barrier(WORLD), MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, shared.win);
    CHECK(*(int64_t *)shared.memory == ranks * scaled(100), "the count is %ld", *(int64_t *)shared.memory);
    MPI_Win_unlock(rank, shared.win);
    close_window(&shared);
}

/* More allocated windows than a process has descriptors. Freeing them gives their memory back. */
CASE(many) {
    enum { WINDOWS = 1500, SIZE = 16 * KIB };
    static MPI_Win wins[WINDOWS];
    static int *bases[WINDOWS];
    long before = process_status("RssShmem");
    for (int i = 0; i < WINDOWS; i++) {
        MPI_Win_allocate(SIZE, sizeof(int), MPI_INFO_NULL, WORLD, &bases[i], &wins[i]);
        memset(bases[i] + 1, 1, SIZE - sizeof(int));
        MPI_Win_lock(MPI_LOCK_SHARED, next(), 0, wins[i]);
        MPI_Put(&i, 1, MPI_INT, next(), 0, 1, MPI_INT, wins[i]), MPI_Win_unlock(next(), wins[i]);
    }
    MPI_Barrier(WORLD);
    for (int i = 0; i < WINDOWS; i++) {
        CHECK(*bases[i] == i, "window %d has %d", i, *bases[i]);
        MPI_Win_free(&wins[i]);
    }
    CHECK(process_status("RssShmem") < before + 4096, "%ld KiB are left", process_status("RssShmem") - before);
}

/* Prints the heap that a window takes at rank 0. */
CASE(footprint) {
    enum { WINDOWS = 50 };
    MPI_Win wins[2 * WINDOWS];
    size_t before = 0;
    for (int i = 0; i < 2 * WINDOWS; i++) {
        if (i == WINDOWS) before = mallinfo2().uordblks;
        MPI_Win_create(&before, sizeof before, 1, MPI_INFO_NULL, WORLD, &wins[i]);
    }
    if (rank == 0) printf("a window takes %zu bytes\n", (mallinfo2().uordblks - before) / WINDOWS);
    for (int i = 0; i < 2 * WINDOWS; i++) MPI_Win_free(&wins[i]);
}

/* A window that is still open, in an epoch, when MPI ends. */
CASE(left_open) {
    struct window w = open_window(flavour_named(argument), 8, 0);
    MPI_Win_lock_all(0, w.win), fetch_add(&w, 1, next(), 0);
}

CASE(shared_flavour) {
    MPI_Win win;
    MPI_Aint size;
    int *own, *first, unit;
    MPI_Win_allocate_shared(sizeof(int), 1, MPI_INFO_NULL, WORLD, &own, &win);
    MPI_Win_shared_query(win, 0, &size, &unit, &first);
    CHECK(own == first + rank, "the parts are apart");
    MPI_Win_free(&win);
}

CASE(hints) {
    MPI_Info info;
    char value[32];
    int found;
    struct window w = open_window(flavour_named(argument), 8, 0);
    MPI_Info_create(&info), MPI_Info_set(info, "accumulate_ordering", "none");
    MPI_Win_set_info(w.win, info), MPI_Info_free(&info), MPI_Win_get_info(w.win, &info);
    MPI_Info_get(info, "accumulate_ordering", sizeof value - 1, value, &found);
    CHECK(found && !strcmp(value, "none"), "accumulate_ordering");
    MPI_Info_get(info, "accumulate_ops", sizeof value - 1, value, &found);
    CHECK(found && !strcmp(value, "same_op_no_op"), "accumulate_ops");
    MPI_Info_free(&info);
    close_window(&w);
}

#define GIVES(class, call)                                                 \
    do {                                                                   \
        int got;                                                           \
        MPI_Error_class(call, &got);                                       \
        CHECK(got == (class), "class %d, not %d: %s", got, class, #call); \
    } while (0)

static int first_of(int status, int later) { return status ? status : later; }

/* The last rank is the target, or rank 0 itself. A dynamic window may say so only at the flush. */
static void outside(struct window *w, int target, size_t size) {
    static uint8_t bytes[MIB + 64], result[sizeof bytes];
    MPI_Aint start = w->start[target], end = start + size;
    MPI_Datatype strided;
    MPI_Request request;
    MPI_Win win = w->win;
    MPI_Type_vector(2, 8, size - 4, MPI_BYTE, &strided), MPI_Type_commit(&strided);
    memset(bytes, 1, sizeof bytes), memset(result, WIPED, sizeof result);
    MPI_Win_lock(MPI_LOCK_SHARED, target, 0, win);
#define IS_OUTSIDE(call) do { int status = call; GIVES(MPI_ERR_RMA_RANGE, first_of(status, MPI_Win_flush(target, win))); } while (0)
    IS_OUTSIDE(MPI_Put(bytes, 8, MPI_BYTE, target, end - 7, 8, MPI_BYTE, win));
    IS_OUTSIDE(MPI_Put(bytes, size + 1, MPI_BYTE, target, start, size + 1, MPI_BYTE, win));
    IS_OUTSIDE(MPI_Put(bytes, 16, MPI_BYTE, target, start, 1, strided, win));
    IS_OUTSIDE(MPI_Get(result, size + 1, MPI_BYTE, target, start, size + 1, MPI_BYTE, win));
    IS_OUTSIDE(MPI_Accumulate(bytes, size / 4 + 1, MPI_INT, target, start, size / 4 + 1, MPI_INT, MPI_SUM, win));
    IS_OUTSIDE(MPI_Fetch_and_op(bytes, result, MPI_INT, target, end, MPI_SUM, win));
    IS_OUTSIDE(MPI_Compare_and_swap(bytes, bytes, result, MPI_INT, target, INTPTR_MAX, win));
    int status = MPI_Rget(result, 8, MPI_BYTE, target, end, 8, MPI_BYTE, win, &request);
    GIVES(MPI_ERR_RMA_RANGE, status ? status : MPI_Wait(&request, MPI_STATUS_IGNORE));
    GIVES(MPI_SUCCESS, MPI_Win_unlock(target, win));
    CHECK(all_are(result, sizeof result, WIPED), "a refused call has fetched");
    MPI_Type_free(&strided);
}

static void out_of_turn(struct window *w, int target) {
    MPI_Win win = w->win;
    MPI_Aint at = w->start[target];
    double number = 1, old;
#define A_PUT MPI_Put(&number, 1, MPI_DOUBLE, target, at, 1, MPI_DOUBLE, win)
    GIVES(MPI_ERR_RMA_SYNC, A_PUT);
    GIVES(MPI_ERR_RMA_SYNC, MPI_Win_unlock(target, win));
    GIVES(MPI_ERR_RMA_SYNC, MPI_Win_unlock_all(win));
    GIVES(MPI_ERR_RMA_SYNC, MPI_Win_flush(target, win));
    GIVES(MPI_ERR_RMA_SYNC, MPI_Win_complete(win));
    GIVES(MPI_ERR_RMA_SYNC, MPI_Win_wait(win));
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, win);
    GIVES(MPI_ERR_RMA_SYNC, A_PUT);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, win);
    GIVES(MPI_ERR_RMA_SYNC, MPI_Win_lock(MPI_LOCK_SHARED, target, 0, win));
    GIVES(MPI_ERR_RMA_SYNC, MPI_Win_lock_all(0, win));
    GIVES(MPI_ERR_RMA_SYNC, MPI_Win_fence(0, win));
    GIVES(MPI_ERR_RMA_SYNC, MPI_Win_start(MPI_GROUP_EMPTY, 0, win));
    GIVES(MPI_ERR_OP, MPI_Fetch_and_op(&number, &old, MPI_DOUBLE, target, at, MPI_BXOR, win));
    GIVES(MPI_ERR_OP, MPI_Fetch_and_op(&number, &old, MPI_INT, target, at, MPI_MAXLOC, win));
    GIVES(MPI_ERR_TYPE, MPI_Compare_and_swap(&number, &number, &old, MPI_FLOAT_INT, target, at, win));
    GIVES(MPI_ERR_TRUNCATE, MPI_Put(&number, 8, MPI_BYTE, target, at, 4, MPI_BYTE, win));
    GIVES(MPI_ERR_TRUNCATE, MPI_Get(&old, 4, MPI_BYTE, target, at, 8, MPI_BYTE, win));
    MPI_Win_unlock(target, win), MPI_Win_unlock(rank, win);
    GIVES(w->flavour == DYNAMIC ? MPI_ERR_RMA_ATTACH : MPI_ERR_RMA_FLAVOR, MPI_Win_attach(win, w->memory + 8, 8));
    GIVES(w->flavour == DYNAMIC ? MPI_ERR_BASE : MPI_ERR_RMA_FLAVOR, MPI_Win_detach(win, w->memory + 8));
}

/* No refused call changes memory, and the window goes on working. */
CASE(bad_input) {
    for (int step = 0; step < 3; step++) {
        struct window w = open_window(flavour_named(argument), MIB, GUARD);
        MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
        if (rank == 0 && step < 2) outside(&w, step * (ranks - 1), MIB);
        if (rank == 0 && step == 2) out_of_turn(&w, ranks - 1);
        MPI_Barrier(WORLD);
        CHECK(all_are(w.memory, MIB, GUARD), "a refused call has written");
        GIVES(MPI_SUCCESS, MPI_Win_fence(0, w.win));
        put_bytes(&w, &rank, sizeof rank, next(), 0);
        GIVES(MPI_SUCCESS, MPI_Win_fence(0, w.win));
        CHECK((*(int *)w.memory + 1) % ranks == rank, "the put after the errors");
        close_window(&w);
    }
}

CASE(fatal_by_default) {
    struct window w = open_window(CREATED, 64, 0);
    MPI_Win_fence(0, w.win);
    if (rank == 0) put_bytes(&w, "12345678", 8, next(), 60);
    MPI_Win_fence(0, w.win);
    CHECK(rank != 0, "the put was taken");
}

/* One rank asks for more than any machine has. Open MPI's binding has one class for all causes. */
CASE(no_memory) {
    MPI_Win win;
    void *base;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    GIVES(MPI_ERR_WIN, MPI_Win_allocate(rank ? 8 : 1L << 60, 1, MPI_INFO_NULL, WORLD, &base, &win));
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

/* The last rank dies, and the others are told in the way that the argument names. They then use the window
 * among themselves, and end the job. */
CASE(lost) {
    int last = ranks - 1, status = MPI_SUCCESS;
    int64_t word;
    MPI_Group all, one;
    MPI_Request request;
    struct window w = open_window(CREATED, 64, 0);
    atomic_int *passed = shared_counter();
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    MPI_Comm_group(WORLD, &all), MPI_Group_incl(all, 1, &last, &one);
    MPI_Win_fence(0, w.win), MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
    bool holds_lock = !strcmp(argument, "holder");
    /* A rank notices the loss only of a peer that it has talked to. */
    if (holds_lock) MPI_Win_lock_all(0, w.win), fetch_add(&w, 1, last, 8), MPI_Win_unlock_all(w.win), MPI_Barrier(WORLD);
    if (holds_lock && rank == last) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, w.win), MPI_Win_flush(1, w.win);
    if (holds_lock) MPI_Barrier(WORLD);
    ++*passed;
    CHECK(reached_outside_mpi(passed, ranks), "a rank is still in the fence");
    if (rank == last) raise(SIGKILL);
    pause_for(0.3);
    if (!strcmp(argument, "fence")) status = MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
    if (!strcmp(argument, "wait")) status = MPI_Win_post(one, 0, w.win), status = first_of(MPI_Win_wait(w.win), status);
    if (!strcmp(argument, "unlock") || !strcmp(argument, "request")) {
        bool by_request = *argument == 'r';
        MPI_Win_lock(MPI_LOCK_SHARED, last, by_request ? MPI_MODE_NOCHECK : 0, w.win);
        if (by_request) status = MPI_Rget(&word, 8, MPI_BYTE, last, 0, 8, MPI_BYTE, w.win, &request);
        if (by_request) status = status ? status : MPI_Wait(&request, MPI_STATUS_IGNORE);
        else get_bytes(&w, &word, 8, last, 0);
        int unlocked = MPI_Win_unlock(last, w.win);
        status = by_request ? status : unlocked;
    }
    if (holds_lock && !(status = MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, w.win)))
        get_bytes(&w, &word, 8, 1, 0), status = MPI_Win_unlock(1, w.win);
    if (!strcmp(argument, "unrelated")) {
        MPI_Win_lock(MPI_LOCK_SHARED, (rank + 1) % last, 0, w.win);
        for (double end = now() + 0.5; now() < end;) fetch_add(&w, 1, (rank + 1) % last, 0);
        MPI_Recv(NULL, 0, MPI_BYTE, last, 0, WORLD, MPI_STATUS_IGNORE);
    }
    CHECK(status != MPI_SUCCESS, "the call succeeded");
    MPI_Group_incl(all, 1, &rank, &one);
    MPI_Win_post(one, 0, w.win), MPI_Win_start(one, 0, w.win), MPI_Win_complete(w.win);
    GIVES(MPI_SUCCESS, MPI_Win_wait(w.win));
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win);
    word = fetch_add(&w, 1, 0, 0);
    GIVES(MPI_SUCCESS, MPI_Win_unlock(0, w.win));
    if (word == last - 1) printf("all survivors have gone on\n"), fflush(stdout);
    ++*passed;
    CHECK(reached_outside_mpi(passed, 2 * ranks - 1), "a survivor is stuck");
    pause_for(0.2);
    _exit(7);
}

int main(int argc, char **argv) {
    static const struct test_case cases[] = {
        {"contended_arrays", contended_arrays}, {"split", split}, {"uneven", uneven}, {"attaching", attaching},
        {"early_posts", early_posts}, {"overtaking", overtaking}, {"threads_lock", threads_lock}, {"many", many},
        {"footprint", footprint}, {"left_open", left_open}, {"shared_flavour", shared_flavour}, {"hints", hints},
        {"bad_input", bad_input}, {"fatal_by_default", fatal_by_default}, {"no_memory", no_memory}, {"lost", lost},
        {"threads_flush", threads_flush}, {"forwarding", forwarding}, {"ordered_locks", ordered_locks}, {"freed_at_the_end", freed_at_the_end},
    };
    bool has_threads = argc > 1 && strstr(argv[argc - 1], "threads");
    return run_cases(argc, argv, has_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, cases, COUNT(cases));
}
