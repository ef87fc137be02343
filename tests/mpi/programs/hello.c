/* A little of everything, for tests of what surrounds a job. Any number of ranks will do. */
#include "check.h"

#include <dirent.h>

static int next(void) { return (rank + 1) % ranks; }
static int previous(void) { return (rank + ranks - 1) % ranks; }

static const size_t lengths[] = {0, 8, 1000, 20000, 300000};
static uint8_t out[300000], in[300000];

CASE(messages) {
    for (int i = 0; i < COUNT(lengths); i++) {
        fill(out, lengths[i], seed_of(rank, i));
        MPI_Sendrecv(out, lengths[i], MPI_BYTE, next(), 0, in, lengths[i], MPI_BYTE, previous(), 0,
                     WORLD, MPI_STATUS_IGNORE);
        CHECK(holds(in, lengths[i], seed_of(previous(), i)), "message of %zu bytes", lengths[i]);
    }
}

CASE(window) {
    struct window w = open_window(flavour_named(argument), 8 + sizeof out, 0);
    MPI_Win_lock_all(0, w.win);
    for (int i = 0; i < COUNT(lengths); i++) {
        fill(out, lengths[i], seed_of(rank, i));
        put_bytes(&w, out, lengths[i], next(), 8);
        MPI_Win_flush(next(), w.win);
        get_bytes(&w, in, lengths[i], next(), 8);
        MPI_Win_flush(next(), w.win);
        CHECK(holds(in, lengths[i], seed_of(rank, i)), "put and get of %zu bytes", lengths[i]);
        CHECK(fetch_add(&w, 1, next(), 0) == 2 * i, "addition %d", i);
        int64_t expected = 2 * i + 1, raised = expected + 1, old;
        MPI_Compare_and_swap(&raised, &expected, &old, MPI_INT64_T, next(), w.start[next()], w.win);
        MPI_Win_flush(next(), w.win);
        CHECK(old == expected, "swap %d", i);
    }
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

/* Prints what rank 0 holds that a component might have taken without being asked for. */
CASE(footprint) {
    if (rank != 0) return;
    int sockets = 0;
    DIR *descriptors = opendir("/proc/self/fd");
    for (struct dirent *entry; (entry = readdir(descriptors));) {
        char target[64] = "";
        sockets += readlinkat(dirfd(descriptors), entry->d_name, target, sizeof target - 1) > 0 &&
                   !strncmp(target, "socket:", 7);
    }
    closedir(descriptors);
    printf("%ld threads, %d sockets\n", process_status("Threads"), sockets);
}

static void print_remains(void) {
    char line[512];
    int segments = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        segments += strstr(line, "ucx_shm") || strstr(line, "/SYSV");
    fclose(maps);
    printf("after finalize: %ld threads, %d segments\n", process_status("Threads"), segments);
}

/* Each rank prints, at its exit, the threads and UCX segments that it still has. */
CASE(remains) { atexit(print_remains); }

int main(int argc, char **argv) {
    static const struct test_case cases[] = {
        {"messages", messages}, {"window", window}, {"footprint", footprint}, {"remains", remains}};
    return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, COUNT(cases));
}
