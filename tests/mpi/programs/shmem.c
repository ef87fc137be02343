/* OpenSHMEM. A case's argument says where its symmetric memory lies: heap or static.
 * What PE 0 prints must not depend on the transport. */
#include "check.h"

#include <pthread.h>
#include <shmem.h>
#include <shmemx.h>

enum { ROOM = (2 << 20) + 4096, THREADS = 3 };

static _Alignas(64) uint8_t in_data[ROOM];
static uint8_t *on_heap;
static int next, previous;

/* Collective. ROOM symmetric bytes, all zeros. */
static void *symmetric(const char *where) {
    uint8_t *memory = strcmp(where, "static") ? on_heap : in_data;
    shmem_barrier_all();
    memset(memory, 0, ROOM);
    shmem_barrier_all();
    return memory;
}

static void show(const char *what, long long value) {
    if (rank == 0) printf("%s %s %lld\n", running, what, value);
}

static const size_t SIZES[] = {0,    1,    2,    7,    8,     9,     56,    57,    100,    1024,   1025,
                               4096, 8191, 8192, 8193, 16385, 40000, 65536, 65537, 300001, 2 << 20};

/* The source is wiped as soon as it may be. */
static void put_sizes(const char *where, bool blocking) {
    uint8_t *memory = symmetric(where), *source = allocate(ROOM);
    for (int i = 0; i < COUNT(SIZES); i++) {
        size_t size = SIZES[i];
        uint8_t *target = memory + odd_offset(size);
        set_guards(target, size);
        fill(source, size, seed_of(rank, size));
        shmem_barrier_all();
        if (blocking) shmem_putmem(target, source, size, next);
        else shmem_putmem_nbi(target, source, size, next), shmem_quiet();
        memset(source, WIPED, size);
        shmem_barrier_all();
        CHECK(holds(target, size, seed_of(previous, size)), "%zu bytes", size);
        CHECK(guards_intact(target, size), "around %zu bytes", size);
    }
    free(source);
}

static void get_sizes(const char *where, bool blocking) {
    uint8_t *memory = symmetric(where), *room = allocate(ROOM);
    for (int i = 0; i < COUNT(SIZES); i++) {
        size_t size = SIZES[i];
        uint8_t *source = memory + odd_offset(size), *target = room + MARGIN;
        fill(source, size, seed_of(rank, size));
        shmem_barrier_all();
        for (int pe = 0; pe < ranks; pe++) {
            set_guards(target, size);
            if (blocking) shmem_getmem(target, source, size, pe);
            else shmem_getmem_nbi(target, source, size, pe), shmem_quiet();
            CHECK(holds(target, size, seed_of(pe, size)), "%zu bytes from PE %d", size, pe);
            CHECK(guards_intact(target, size), "around %zu bytes", size);
        }
        shmem_barrier_all();
    }
    free(room);
}

CASE(put) { put_sizes(argument, true); }
CASE(put_nbi) { put_sizes(argument, false); }
CASE(get) { get_sizes(argument, true); }
CASE(get_nbi) { get_sizes(argument, false); }

/* More single puts than may be unfinished at once, and a strided put and get. */
CASE(many) {
    long *words = symmetric(argument), odd[50], count = scaled(100000);
    for (long i = 0; i < count; i++) shmem_long_p(words + i, i + rank, next);
    shmem_barrier_all();
    for (long i = 0; i < count; i++) CHECK(words[i] == i + previous, "word %ld", i);
    shmem_long_iget(odd, words + 1, 1, 2, COUNT(odd), next);
    shmem_barrier_all();
    shmem_long_iput(words, odd, 2, 1, COUNT(odd), next);
    shmem_barrier_all();
    for (int i = 0; i < COUNT(odd); i++) CHECK(words[2 * i] == words[2 * i + 1], "word %d", 2 * i);
    show("last", words[98]);
}

/* Data of every size on one kind of memory, then a flag on the other. */
CASE(fence) {
    uint8_t *data = symmetric(argument), *source = allocate(ROOM);
    long *flags = symmetric(strcmp(argument, "static") ? "static" : "heap");
    for (long round = 1; round <= scaled(200); round++) {
        size_t size = SIZES[round * 5 % (COUNT(SIZES) - 1)];
        fill(source, size, seed_of(rank, round));
        shmem_putmem(data, source, size, next);
        shmem_fence();
        if (round % 2) shmem_long_p(flags, round, next);
        else shmem_long_atomic_inc(flags, next);
        shmem_long_wait_until(flags, SHMEM_CMP_EQ, round);
        CHECK(holds(data, size, seed_of(previous, round)), "%zu bytes came after their flag", size);
        shmem_long_p(flags + 8, round, previous);
        shmem_long_wait_until(flags + 8, SHMEM_CMP_EQ, round);
    }
    free(source);
}

/* A long put, then a short one over its end, and then a flag. Each must come after the last. */
CASE(long_fence) {
    uint8_t *data = symmetric(argument), *source = allocate(ROOM);
    long *flag = symmetric(strcmp(argument, "static") ? "static" : "heap");
    for (long round = 1; round <= 10; round++) {
        fill(source, ROOM - 8, seed_of(rank, round));
        shmem_putmem_nbi(data, source, ROOM, next);
        shmem_fence();
        shmem_putmem(data + ROOM - 8, &round, 8, next);
        shmem_fence();
        shmem_long_p(flag, round, next);
        shmem_long_wait_until(flag, SHMEM_CMP_EQ, round);
        CHECK(holds(data, ROOM - 8, seed_of(previous, round)), "the long put came after its flag");
        CHECK(!memcmp(data + ROOM - 8, &round, 8), "the long put came after the short one");
        shmem_barrier_all();
    }
    free(source);
}

/* Each comparison with 5: a value that fails it, and one that passes. */
static const struct { int comparison, before, after; } WAITS[] = {
    {SHMEM_CMP_EQ, 4, 5}, {SHMEM_CMP_NE, 5, 6}, {SHMEM_CMP_GT, 5, 6},
    {SHMEM_CMP_GE, 4, 5}, {SHMEM_CMP_LT, 5, 4}, {SHMEM_CMP_LE, 6, 5},
};

#define WAIT_ON(name, type)                                                                  \
    for (int i = 0; i < COUNT(WAITS); i++) {                                                 \
        type *word = (type *)memory + 1;                                                     \
        int comparison = WAITS[i].comparison;                                                \
        word[-1] = word[1] = (type)-1, *word = WAITS[i].before;                              \
        CHECK(!shmem_##name##_test(word, comparison, 5), #name " passes %d", comparison);    \
        shmem_barrier_all();                                                                 \
        shmem_##name##_p(word, WAITS[i].after, next);                                        \
        if (blocking) shmem_##name##_wait_until(word, comparison, 5);                        \
        else while (!shmem_##name##_test(word, comparison, 5)) {}                            \
        CHECK(*word == (type)WAITS[i].after, #name " left %d early", comparison);            \
        *word = (type)-1;                                                                    \
        if (i == 0) show(#name " -1 < 5", shmem_##name##_test(word, SHMEM_CMP_LT, 5));       \
    }

static void wait_on_each_type(void *memory, bool blocking) {
    WAIT_ON(short, short) WAIT_ON(int, int) WAIT_ON(long, long) WAIT_ON(longlong, long long)
    if (scale < 100) return;
    WAIT_ON(ushort, unsigned short) WAIT_ON(uint, unsigned) WAIT_ON(ulong, unsigned long)
    WAIT_ON(ulonglong, unsigned long long) WAIT_ON(size, size_t) WAIT_ON(ptrdiff, ptrdiff_t)
    WAIT_ON(int32, int32_t) WAIT_ON(int64, int64_t) WAIT_ON(uint32, uint32_t) WAIT_ON(uint64, uint64_t)
}

CASE(waits) { wait_on_each_type(symmetric(argument), true); }
CASE(tests) { wait_on_each_type(symmetric(argument), false); }

#define EXPECT(call, value) CHECK((call) == (value), #call)

/* Every operation in turn, on a word whose neighbours must stay as they are. */
#define OPERATE_ON(name, type, pe)                                             \
    do {                                                                       \
        type *word = (type *)(memory + 64 * rank) + 1, top = (type)1 << (8 * sizeof(type) - 1); \
        shmem_##name##_atomic_set(word, (type)-2, pe), shmem_quiet();          \
        EXPECT(shmem_##name##_atomic_fetch_add(word, 5, pe), (type)-2);        \
        EXPECT(shmem_##name##_atomic_fetch_inc(word, pe), 3);                  \
        shmem_##name##_atomic_add(word, top, pe), shmem_fence();               \
        shmem_##name##_atomic_inc(word, pe), shmem_quiet();                    \
        EXPECT(shmem_##name##_atomic_compare_swap(word, 5, 9, pe), top + 5);   \
        EXPECT(shmem_##name##_atomic_compare_swap(word, top + 5, 12, pe), top + 5); \
        EXPECT(shmem_##name##_atomic_fetch_and(word, 10, pe), 12);             \
        EXPECT(shmem_##name##_atomic_fetch_or(word, top + 9, pe), 8);          \
        EXPECT(shmem_##name##_atomic_fetch_xor(word, 3, pe), top + 9);         \
        shmem_##name##_atomic_and(word, top + 3, pe), shmem_fence();           \
        shmem_##name##_atomic_or(word, 6, pe), shmem_fence();                  \
        shmem_##name##_atomic_xor(word, top + 1, pe), shmem_quiet();           \
        EXPECT(shmem_##name##_atomic_swap(word, 0, pe), 7);                    \
        EXPECT(shmem_##name##_atomic_fetch(word, pe), 0);                      \
        EXPECT(shmem_##name##_g(word - 1, pe) | shmem_##name##_g(word + 1, pe), 0); \
    } while (0)

CASE(narrow) {
    uint8_t *memory = symmetric(argument);
    for (int pe = 0; pe < ranks; pe++) OPERATE_ON(uint, unsigned, pe);
}

CASE(atomics) {
    uint8_t *memory = symmetric(argument);
    for (int pe = 0; pe < ranks; pe++) OPERATE_ON(ulong, unsigned long, pe);
    double *real = (double *)(memory + 64 * rank) + 4;
    shmem_double_atomic_set(real, -1.5, next), shmem_quiet();
    EXPECT(shmem_double_atomic_swap(real, 2.0, next), -1.5);
}

/* All PEs, the owner too, update the same words. */
CASE(counters) {
    long *wide = symmetric(argument), count = scaled(2000), tickets = 0;
    int *narrow = (int *)(wide + 8);
    for (long i = 0; i < count; i++) {
        tickets += shmem_long_atomic_fetch_inc(wide, 0);
        shmem_long_atomic_add(wide + 1, -3, 0);
        shmem_int_atomic_inc(narrow + i % 2, 0);
    }
    shmem_long_atomic_add(wide + 2, tickets, 0);
    shmem_barrier_all();
    long all = count * ranks;
    CHECK(rank || (wide[0] == all && wide[1] == -3 * all), "%ld, %ld", wide[0], wide[1]);
    CHECK(rank || wide[2] == all * (all - 1) / 2, "two PEs drew one ticket");
    CHECK(rank || narrow[0] + narrow[1] == all, "%d + %d", narrow[0], narrow[1]);
    show("tickets", wide[2]);
}

static void count_under_lock(long *words, long *lock, bool is_careful) {
    long count = scaled(100);
    for (long i = 0; i < count; i++) {
        if (i % 4 || is_careful) shmem_set_lock(lock);
        else while (shmem_test_lock(lock)) sched_yield();
        long old = shmem_long_g(words, 0);
        shmem_long_p(words + 1, old, 0), shmem_long_p(words, old + 1, 0);
        /* The second put of a burst is held back, and releasing the lock must complete it. */
        if (is_careful) shmem_quiet();
        shmem_clear_lock(lock);
    }
    shmem_barrier_all();
    CHECK(rank || *words == count * ranks, "%ld", *words);
    show("count", *words);
}

CASE(locks) { count_under_lock(symmetric(argument), (long *)symmetric(argument) + 8, true); }
CASE(lock_tests) { count_under_lock(symmetric(argument), (long *)symmetric("heap") + 8, false); }

static long *shared_words;

/* Destroying a context completes its operations. */
static void *use_context(void *number) {
    long *words = shared_words + 8 + (intptr_t)number * 1000;
    shmem_ctx_t context;
    CHECK(!shmem_ctx_create((intptr_t)number % 2 ? SHMEM_CTX_PRIVATE : 0, &context), "no context");
    for (long i = 0; i < scaled(1000); i++) {
        shmem_ctx_long_p(context, words + i, i + 1, next);
        shmem_ctx_long_atomic_inc(context, shared_words, next);
        shmem_long_atomic_inc(shared_words + 1, next);
        if (i % 100) continue;
        shmem_ctx_fence(context), shmem_ctx_quiet(context);
        EXPECT(shmem_ctx_long_g(context, words + i, next), i + 1);
    }
    shmem_ctx_destroy(context);
    EXPECT(shmem_long_g(words + scaled(1000) - 1, next), scaled(1000));
    return NULL;
}

static void check_contexts(void) {
    shmem_barrier_all();
    CHECK(shared_words[0] == THREADS * scaled(1000) && shared_words[1] == shared_words[0], "%ld, %ld",
          shared_words[0], shared_words[1]);
    show("count", shared_words[0]);
}

CASE(contexts) {
    shared_words = symmetric(argument);
    for (intptr_t i = 0; i < THREADS; i++) use_context((void *)i);
    check_contexts();
}

CASE(threads) {
    pthread_t all[THREADS];
    shared_words = symmetric(argument);
    for (intptr_t i = 0; i < THREADS; i++) pthread_create(all + i, NULL, use_context, (void *)i);
    for (int i = 0; i < THREADS; i++) pthread_join(all[i], NULL);
    check_contexts();
}

CASE(collectives) {
    static long sync[4][SHMEM_SYNC_SIZE], work[SHMEM_REDUCE_MIN_WRKDATA_SIZE];
    long *words = symmetric(argument), *all = words + 8;
    for (int i = 0; i < 4 * SHMEM_SYNC_SIZE; i++) sync[i % 4][i / 4] = SHMEM_SYNC_VALUE;
    words[0] = 10 + rank;
    shmem_barrier_all();
    shmem_long_sum_to_all(words + 1, words, 1, 0, 0, ranks, work, sync[0]);
    shmem_broadcast64(words + 2, words, 1, ranks - 1, 0, 0, ranks, sync[1]);
    shmem_fcollect64(all, words, 1, 0, 0, ranks, sync[2]);
    shmem_barrier(0, 0, ranks, sync[3]);
    EXPECT(words[1], 10 * ranks + ranks * (ranks - 1) / 2);
    EXPECT(words[2], rank == ranks - 1 ? 0 : 9 + ranks);
    for (int pe = 0; pe < ranks; pe++) EXPECT(all[pe], 10 + pe);
    show("sum", words[1]);
}

CASE(put_to_all) {
    long *counter = symmetric(argument), *source = counter + 8, *target = source + ranks;
    for (int pe = 0; pe < ranks; pe++) source[pe] = 100 * rank + pe;
    shmemx_alltoall_global_nb(target, source, sizeof(long), counter);
    shmem_long_wait_until(counter, SHMEM_CMP_EQ, ranks);
    for (int pe = 0; pe < ranks; pe++) EXPECT(target[pe], 100 * pe + rank);
}

#ifdef SHMEM_SIGNAL_ADD
CASE(signals) {
    uint64_t *signal = symmetric(argument);
    uint8_t *data = (uint8_t *)signal + 64, *source = allocate(ROOM);
    for (uint64_t round = 1; round <= 2 * COUNT(SIZES); round++) {
        size_t size = SIZES[round % COUNT(SIZES)];
        int op = round % 3 ? SHMEM_SIGNAL_SET : SHMEM_SIGNAL_ADD;
        uint64_t value = round % 3 ? round : 1;
        fill(source, size, seed_of(rank, round));
        if (round % 2) shmem_putmem_signal(data, source, size, signal, value, op, next);
        else shmem_putmem_signal_nbi(data, source, size, signal, value, op, next);
        shmem_uint64_wait_until(signal, SHMEM_CMP_EQ, round);
        CHECK(holds(data, size, seed_of(previous, round)), "%zu bytes came after their signal", size);
        EXPECT(shmem_signal_fetch(signal), round);
        shmem_barrier_all();
    }
    free(source);
}

#define LATER(call, type, word, old, ...)                     \
    do {                                                      \
        type got[2] = {99, 99};                               \
        shmem_##call##_nbi(got, word, __VA_ARGS__, next);     \
        shmem_quiet();                                        \
        CHECK(got[0] == old && got[1] == 99, #call);          \
    } while (0)
#define FETCH_LATER(name, type, word)                         \
    LATER(name##_atomic_fetch_add, type, word, 0, 12);        \
    LATER(name##_atomic_fetch_and, type, word, 12, 10);       \
    LATER(name##_atomic_fetch_or, type, word, 8, 9);          \
    LATER(name##_atomic_fetch_xor, type, word, 9, 3);         \
    LATER(name##_atomic_swap, type, word, 10, 4);             \
    LATER(name##_atomic_compare_swap, type, word, 4, 5, 6);   \
    LATER(name##_atomic_compare_swap, type, word, 4, 4, 7);   \
    EXPECT(shmem_##name##_atomic_fetch(word, next), 7)

CASE(atomics_nbi) {
    unsigned long *wide = symmetric(argument);
    FETCH_LATER(ulong, unsigned long, wide);
    FETCH_LATER(uint, unsigned, (unsigned *)(wide + 1));
}

CASE(bad_signal) { shmem_putmem_signal(on_heap, in_data, 1, (uint64_t *)on_heap + 1, 1, 77, next); }
#endif

/* Both libraries at once: MPI's messages, its window, and a put that only MPI's waiting can serve. */
CASE(with_mpi) {
    long *words = symmetric(argument), got = -1;
    struct window w = open_window(CREATED, 64, 0);
    MPI_Win_lock_all(0, w.win);
    for (long round = 1; round <= scaled(100); round++) {
        shmem_long_p(words, round, next), shmem_quiet();
        MPI_Sendrecv(&round, 1, MPI_LONG, next, 0, &got, 1, MPI_LONG, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD,
                     MPI_STATUS_IGNORE);
        CHECK(got == round && *(volatile long *)words == round, "%ld, %ld", got, *words);
        EXPECT(fetch_add(&w, 1, next, 0), round - 1);
        MPI_Barrier(WORLD);
    }
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

/* After a burst of puts and atomics, neither PE calls the library until all of it has arrived. */
CASE(unattended) {
    volatile long *words = symmetric(argument);
    for (long round = 1; round <= 5; round++) {
        for (int i = 0; i < 10; i++) shmem_long_p((long *)words + i, round, next);
        shmem_long_atomic_inc((long *)words + 10, next);
        for (double end = now() + PATIENCE_SECONDS; words[9] < round || words[10] < round; usleep(100))
            CHECK(now() < end, "round %ld waits for a call", round);
        pause_for(0.01 * round);
    }
}

/* The same for a put that overfills a socket, with a flag behind it. */
CASE(long_unattended) {
    volatile long *flag = symmetric(argument);
    for (long round = 1; round <= 3; round++) {
        for (int i = 0; rank == 0 && i < 8; i++) shmem_putmem((long *)flag + 8, in_data + 64, 2 << 20, next);
        if (rank <= 1) shmem_fence();
        if (rank == 0) shmem_long_p((long *)flag, round, 1);
        for (double end = now() + PATIENCE_SECONDS; rank <= 1 && *flag < round; usleep(100))
            CHECK(now() < end, "round %ld waits for a call", round);
        if (rank == 1) shmem_long_p((long *)flag, round, 0);
    }
}

/* As the last case: the end of the program completes what a context left unfinished. */
CASE(abandoned) {
    shmem_ctx_t context;
    CHECK(!shmem_ctx_create(0, &context), "no context");
    for (int i = 0; rank == 0 && i < 200; i++) shmem_ctx_putmem_nbi(context, in_data, in_data + MIB, MIB, next);
}

/* A PE polls another's word, and that PE needs an answer from the first before it sets it. */
CASE(polling) {
    long *flag = symmetric("heap"), *other = symmetric("static");
    if (rank == 1) shmem_long_atomic_fetch_inc(other, 0), shmem_long_p(flag, 1, 1);
    while (rank == 0 && !shmem_long_g(flag, 1)) {}
    CHECK(rank || *other == 1, "%ld", *other);
}

CASE(pointer) {
    long *word = symmetric("heap"), *theirs = shmem_ptr(word, rank ^ 1);
    CHECK(theirs && shmem_ptr(word, rank) == word && shmem_addr_accessible(in_data, next), "no pointer");
    *theirs = 1 + rank;
    shmem_barrier_all();
    EXPECT(*word, 1 + (rank ^ 1));
}

CASE(bad) {
    long on_stack = 0, *word = (long *)on_heap;
    if (rank != 0) return;
    printf("stack %p heap %p\n", (void *)&on_stack, (void *)word), fflush(stdout);
    if (!strcmp(argument, "put")) shmem_long_p(&on_stack, 1, next);
    if (!strcmp(argument, "get")) shmem_getmem(word, &on_stack, 8, next);
    if (!strcmp(argument, "atomic")) shmem_long_atomic_fetch_add(&on_stack, 1, next);
    if (!strcmp(argument, "wait")) shmem_long_wait_until(&on_stack, SHMEM_CMP_EQ, 1);
    if (!strcmp(argument, "length")) shmem_putmem(word, word, (size_t)1 << 40, next);
    if (!strcmp(argument, "pe")) shmem_long_p(word, 1, 77);
    if (!strcmp(argument, "negative")) shmem_long_atomic_fetch_add(word, 1, -5);
    if (!strcmp(argument, "comparison")) shmem_long_wait_until(word, 77, 1);
    if (!strcmp(argument, "finalize")) MPI_Finalize();
    if (!strcmp(argument, "context")) shmem_ctx_long_p(NULL, word, 1, next);
    CHECK(false, "the call returned");
}

#define ENTRY(name) {#name, name}
static const struct test_case CASES[] = {
    ENTRY(put),      ENTRY(put_nbi),  ENTRY(get),        ENTRY(get_nbi),     ENTRY(many),
    ENTRY(fence),    ENTRY(waits),    ENTRY(atomics),    ENTRY(counters),    ENTRY(locks),
    ENTRY(contexts), ENTRY(threads),  ENTRY(put_to_all), ENTRY(collectives), ENTRY(with_mpi),
    ENTRY(polling),  ENTRY(pointer),  ENTRY(unattended), ENTRY(tests),       ENTRY(narrow),
    ENTRY(bad),      ENTRY(lock_tests), ENTRY(long_unattended), ENTRY(abandoned), ENTRY(long_fence),
#ifdef SHMEM_SIGNAL_ADD
    ENTRY(signals),  ENTRY(atomics_nbi), ENTRY(bad_signal),
#endif
};

int main(int argc, char **argv) {
    bool has_threads = false, starts_mpi = getenv("MPI_FIRST");
    int provided;
    for (int i = 1; i < argc; i++) has_threads |= !strncmp(argv[i], "threads", strlen("threads"));
    if (starts_mpi) MPI_Init(&argc, &argv);
    shmem_init_thread(has_threads ? SHMEM_THREAD_MULTIPLE : SHMEM_THREAD_SINGLE, &provided);
    rank = shmem_my_pe(), ranks = shmem_n_pes();
    next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    on_heap = shmem_align(64, ROOM);
    for (int i = 1; i < argc; i++) {
        if (sscanf(argv[i], "scale=%d", &scale) == 1) continue;
        run_case(argv[i], CASES, COUNT(CASES));
        shmem_barrier_all();
        if (rank == 0) printf("ok %s\n", argv[i]);
        fflush(stdout);
    }
    shmem_free(on_heap);
    shmem_finalize();
    return 0;
}
