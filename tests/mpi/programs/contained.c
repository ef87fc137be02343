/* Jobs within the limits of a container. With $NOT_DUMPABLE, no other process may inspect a rank. */
#include "check.h"

#include <pthread.h>
#include <sys/prctl.h>

static void all_to_all(size_t size) {
    uint8_t *out = allocate(size), *in = allocate(size);
    fill(out, size, rank);
    for (int shift = 1; shift < ranks; shift++) {
        int to = (rank + shift) % ranks, from = (rank + ranks - shift) % ranks;
        MPI_Sendrecv(out, size, MPI_BYTE, to, 0, in, size, MPI_BYTE, from, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(holds(in, size, from), "%zu bytes from %d", size, from);
    }
    free(out), free(in);
}

/* Enough messages for every link to ask for a ring. */
CASE(busy_links) {
    for (int round = 0; round < 40; round++) all_to_all(round % 20 ? 8 : 50000);
}

/* Each rank fills a window of the argument's KiB, which the host puts in /dev/shm. */
CASE(shared_window) {
    struct window w = open_window(ALLOCATED, atoi(argument) * KIB, GUARD);
    close_window(&w);
}

static void *greet_everyone(void *unused) {
    all_to_all(64);
    return unused;
}

/* The argument's threads, one after the other, each greet every rank. */
CASE(threads_in_turn) {
    for (int i = 0; i < atoi(argument); i++) {
        pthread_t thread;
        pthread_create(&thread, NULL, greet_everyone, NULL);
        pthread_join(thread, NULL);
    }
}

int main(int argc, char **argv) {
    static const struct test_case cases[] = {
        {"busy_links", busy_links}, {"shared_window", shared_window}, {"threads_in_turn", threads_in_turn}};
    if (getenv("NOT_DUMPABLE")) prctl(PR_SET_DUMPABLE, 0);
    return run_cases(argc, argv, MPI_THREAD_MULTIPLE, cases, COUNT(cases));
}
