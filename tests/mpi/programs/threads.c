/* MPI_THREAD_MULTIPLE. A case's argument is the number of threads in each rank. */
#include "check.h"

#include <pthread.h>

enum { MOST_THREADS = 16, SLOT = 20000 };

static int threads;
static pthread_barrier_t together;
static struct window w;
static void (*body)(int thread);

static void *thread_main(void *index) {
    pthread_barrier_wait(&together);
    body((intptr_t)index);
    return NULL;
}

static void in_threads(int count, void (*function)(int thread)) {
    pthread_t ids[MOST_THREADS];
    CHECK(count >= 1 && count <= MOST_THREADS, "%d threads", count);
    threads = count, body = function;
    pthread_barrier_init(&together, NULL, count);
    for (intptr_t i = 0; i < count; i++)
        CHECK(pthread_create(&ids[i], NULL, thread_main, (void *)i) == 0, "no thread");
    for (int i = 0; i < count; i++) pthread_join(ids[i], NULL);
    pthread_barrier_destroy(&together);
}

static void greet_everyone(int thread) {
    enum { SIZE = 100 };
    uint8_t out[ranks][SIZE], in[ranks][SIZE];
    MPI_Request requests[2 * ranks];
    for (int step = 0; step < ranks; step++) {
        int peer = (rank + thread + step) % ranks;
        fill(out[peer], SIZE, seed_of(rank * ranks + peer, thread));
        MPI_Isend(out[peer], SIZE, MPI_BYTE, peer, thread, WORLD, &requests[2 * peer]);
        MPI_Irecv(in[peer], SIZE, MPI_BYTE, peer, thread, WORLD, &requests[2 * peer + 1]);
    }
    MPI_Waitall(2 * ranks, requests, MPI_STATUSES_IGNORE);
    for (int peer = 0; peer < ranks; peer++)
        CHECK(holds(in[peer], SIZE, seed_of(peer * ranks + rank, thread)), "greeting from %d",
              peer);
}

/* As the first case: all threads of all ranks make first contact at once. */
CASE(first_contact) {
    int doubled;
    in_threads(atoi(argument), greet_everyone);
    MPI_Barrier(WORLD);
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &doubled, MPI_STATUS_IGNORE);
    CHECK(!doubled, "a message arrived twice");
}

static void exchange_messages(int thread) {
    enum { BATCH = 8, LIMIT = 128 << 10 };
    uint8_t *out = allocate(BATCH * LIMIT), *in = allocate(BATCH * LIMIT);
    uint64_t state = thread;
    for (int round = 0; round < scaled(30); round++) {
        MPI_Request requests[2 * BATCH];
        size_t sizes[BATCH];
        for (int i = 0; i < BATCH; i++) sizes[i] = random_size(&state, LIMIT);
        for (int i = 0; i < BATCH; i++) {
            fill(out + i * LIMIT, sizes[i], seed_of(state + i, rank));
            MPI_Irecv(in + i * LIMIT, sizes[i], MPI_BYTE, partner(), thread, WORLD, &requests[i]);
            MPI_Isend(out + i * LIMIT, sizes[i], MPI_BYTE, partner(), thread, WORLD,
                      &requests[BATCH + i]);
        }
        MPI_Waitall(2 * BATCH, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < BATCH; i++)
            CHECK(holds(in + i * LIMIT, sizes[i], seed_of(state + i, partner())),
                  "thread %d, %zu bytes", thread, sizes[i]);
    }
    free(out), free(in);
}

CASE(messages) { in_threads(atoi(argument), exchange_messages); }

static void with_window(size_t size) {
    w = open_window(CREATED, size, 0);
    MPI_Win_lock_all(0, w.win);
}

static void done_with_window(void) {
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

static void put_and_get(int thread) {
    uint8_t local[SLOT];
    uint64_t state = seed_of(rank, thread);
    for (int round = 0; round < scaled(40); round++) {
        size_t size = random_size(&state, SLOT);
        fill(local, size, state);
        put_bytes(&w, local, size, partner(), thread * SLOT);
        MPI_Win_flush(partner(), w.win);
        memset(local, WIPED, size);
        get_bytes(&w, local, size, partner(), thread * SLOT);
        MPI_Win_flush(partner(), w.win);
        CHECK(holds(local, size, state), "thread %d, %zu bytes", thread, size);
    }
}

CASE(transfers) {
    with_window(MOST_THREADS * SLOT);
    in_threads(atoi(argument), put_and_get);
    done_with_window();
}

static uint8_t sources[MOST_THREADS][SLOT], results[MOST_THREADS][SLOT];
static size_t piece;

static void start_put(int thread) {
    fill(sources[thread], piece, seed_of(rank, piece + thread));
    put_bytes(&w, sources[thread], piece, partner(), thread * SLOT);
}

static void start_get(int thread) {
    get_bytes(&w, results[thread], piece, partner(), thread * SLOT);
}

/* The main thread's flush completes what other threads started before they ended. */
CASE(foreign_flush) {
    with_window(MOST_THREADS * SLOT);
    for (piece = SLOT; piece > 0; piece /= 5) {
        in_threads(atoi(argument), start_put);
        MPI_Win_flush(partner(), w.win);
        memset(sources, WIPED, sizeof sources);
        settle(&w);
        for (int i = 0; i < threads; i++)
            CHECK(holds(w.memory + i * SLOT, piece, seed_of(partner(), piece + i)),
                  "thread %d's put of %zu bytes", i, piece);

        in_threads(threads, start_get);
        MPI_Win_flush(partner(), w.win);
        for (int i = 0; i < threads; i++)
            CHECK(holds(results[i], piece, seed_of(rank, piece + i)),
                  "thread %d's get of %zu bytes", i, piece);
        settle(&w);
    }
    done_with_window();
}

static void add_ones(int thread __attribute__((unused))) {
    for (int i = 0; i < scaled(40); i++) fetch_add(&w, 1, 0, 0);
}

CASE(counter) {
    with_window(8);
    in_threads(atoi(argument), add_ones);
    settle(&w);
    int64_t total = fetch_add(&w, 0, 0, 0);
    CHECK(total == ranks * threads * scaled(40), "the counter is %ld", total);
    done_with_window();
}

enum { RATE_PUTS = 64000, RATE_BATCH = 500 };

static void put_words(int thread) {
    uint64_t word = thread + 1;
    for (int i = 1; i <= RATE_PUTS / threads; i++) {
        put_bytes(&w, &word, 8, partner(), thread * 64);
        if (i % RATE_BATCH == 0) MPI_Win_flush(partner(), w.win);
    }
}

/* Prints the best of three rates of 8-byte puts, summed over rank 0's threads. */
CASE(rate) {
    int count = atoi(argument);
    double best = 0;
    with_window(MOST_THREADS * 64);
    for (int attempt = 0; leads() && attempt < 3; attempt++) {
        double start = now();
        in_threads(count, put_words);
        double rate = RATE_PUTS / (now() - start);
        if (rate > best) best = rate;
    }
    settle(&w);
    for (int i = 0; !leads() && i < count; i++) CHECK(w.memory[i * 64] == i + 1, "thread %d", i);
    if (rank == 0) printf("%d threads: %.0f puts/s\n", count, best);
    done_with_window();
}

int main(int argc, char **argv) {
    static const struct test_case cases[] = {
        {"first_contact", first_contact}, {"messages", messages}, {"transfers", transfers},
        {"foreign_flush", foreign_flush}, {"counter", counter},   {"rate", rate},
    };
    return run_cases(argc, argv, MPI_THREAD_MULTIPLE, cases, COUNT(cases));
}
