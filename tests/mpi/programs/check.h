/* What the test programs share: named cases, checks, seeded patterns and sizes.
 *
 * A program's arguments are its cases, as NAME or NAME:ARGUMENT, run in order. Rank 0 prints
 * "ok CASE" after each. scale=PERCENT thins out the cases that follow it, and info=KEY sets a key
 * of their windows to true. */
#pragma once
#define _GNU_SOURCE
#include <fcntl.h>
#include <mpi.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

#define CHECK(condition, ...)                                                        \
    do {                                                                             \
        if (!(condition)) {                                                          \
            char why[256];                                                           \
            snprintf(why, sizeof why, __VA_ARGS__);                                  \
            fprintf(stderr, "WRONG on process %d in %s, %s:%d: %s\n", rank, running, \
                    __FILE_NAME__, __LINE__, why);                                   \
            _exit(3);                                                                \
        }                                                                            \
    } while (0)

static int rank, ranks, scale = 100;
static MPI_Info window_info = MPI_INFO_NULL;
static const char *running = "start-up";

/* Cases */

struct test_case {
    const char *name;
    void (*run)(const char *argument);
};

#define CASE(name) static void name(const char *argument __attribute__((unused)))

static inline void run_case(const char *word, const struct test_case *cases, int count) {
    size_t length = strcspn(word, ":");
    running = word;
    for (int i = 0; i < count; i++) {
        if (strlen(cases[i].name) != length || strncmp(cases[i].name, word, length)) continue;
        cases[i].run(word[length] ? word + length + 1 : "");
        return;
    }
    CHECK(false, "no such case");
}

/* Nothing is sent before the first case or after the last, so that they can test first contact
 * and teardown. */
static inline int run_cases(int argc, char **argv, int thread_level, const struct test_case *cases,
                            int count) {
    int provided;
    const char *log = getenv("STDERR_FILE");
    if (log) dup2(fileno(fopen(log, "a")), STDERR_FILENO);
    MPI_Init_thread(&argc, &argv, thread_level, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    CHECK(provided >= thread_level, "thread level %d", provided);
    for (int i = 1; i < argc; i++) {
        if (sscanf(argv[i], "scale=%d", &scale) == 1) continue;
        if (!strncmp(argv[i], "info=", 5)) {
            MPI_Info_create(&window_info), MPI_Info_set(window_info, argv[i] + 5, "true");
            continue;
        }
        run_case(argv[i], cases, count);
        if (i + 1 < argc) MPI_Barrier(WORLD);
        if (rank == 0) printf("ok %s\n", argv[i]);
        fflush(stdout);
    }
    return MPI_Finalize();
}

static inline int scaled(int count) {
    int thinned = (int)((long)count * scale / 100);
    return thinned < 2 ? 2 : thinned;
}

/* The lower half of the ranks is paired with the upper half, so pairs span two hosts. */
static inline int partner(void) { return (rank + ranks / 2) % ranks; }
static inline bool leads(void) { return rank < ranks / 2; }

/* An Open MPI without Fortran gives most of its types no size, and reduces none. */
static inline bool has_type(MPI_Datatype type) {
    int integer, size;
    MPI_Type_size(MPI_INTEGER, &integer), MPI_Type_size(type, &size);
    return integer > 0 || (size > 0 && type != MPI_2REAL && type != MPI_2DOUBLE_PRECISION);
}

/* Patterns */

enum { GUARD = 0xA5, WIPED = 0x5A, MARGIN = 64 };

static inline uint64_t next_random(uint64_t *state) {
    uint64_t x = *state += 0x9E3779B97F4A7C15;
    x = (x ^ x >> 32) * 0xD6E8FEB86659FD93;
    return x ^ x >> 32;
}

static inline uint64_t seed_of(uint64_t a, uint64_t b) {
    uint64_t state = next_random(&a) + b;
    return next_random(&state);
}

static inline void fill(uint8_t *bytes, size_t size, uint64_t seed) {
    for (; size >= 8; bytes += 8, size -= 8) memcpy(bytes, &(uint64_t){next_random(&seed)}, 8);
    memcpy(bytes, &(uint64_t){next_random(&seed)}, size);
}

static inline bool holds(const uint8_t *bytes, size_t size, uint64_t seed) {
    for (; size >= 8; bytes += 8, size -= 8)
        if (memcmp(bytes, &(uint64_t){next_random(&seed)}, 8)) return false;
    return !memcmp(bytes, &(uint64_t){next_random(&seed)}, size);
}

static inline bool all_are(const uint8_t *bytes, size_t size, uint8_t value) {
    return size == 0 || (bytes[0] == value && !memcmp(bytes, bytes + 1, size - 1));
}

/* Room for `size` bytes at any `odd_offset`, between guards. */
static inline size_t padded(size_t size) { return size + 3 * MARGIN; }
static inline size_t odd_offset(size_t size) { return MARGIN + (size * 7 % MARGIN | 1); }

static inline void set_guards(uint8_t *bytes, size_t size) {
    memset(bytes - MARGIN, GUARD, size + 2 * MARGIN);
}

static inline bool guards_intact(const uint8_t *bytes, size_t size) {
    return all_are(bytes - MARGIN, MARGIN, GUARD) && all_are(bytes + size, MARGIN, GUARD);
}

static inline void *allocate(size_t size) {
    void *memory = calloc(1, size + 1);
    CHECK(memory, "no memory for %zu bytes", size);
    return memory;
}

/* Sizes */

static inline size_t largest_size(void) {
    return scale >= 100 ? 64 * MIB : scale >= 25 ? 8 * MIB + 1 : MIB + 1;
}

/* Steps from 0 past `largest_size`: every size near the limits of the transports, less room for
 * their headers, and the neighbours of the other powers of two. */
static inline size_t next_size(size_t size) {
    size_t step = scale >= 100 ? 1 : 100 / scale | 1;
    if (size < 272) return size + (size < 136 ? (step + 3) / 4 : step);
    if (size > 8 * MIB) return size < 64 * MIB ? 64 * MIB : SIZE_MAX;
    for (size_t power = 512;; power *= 2) {
        bool dense = power >= 4 * KIB && power <= 64 * KIB;
        size_t first = power - (dense ? 136 : 1), last = power + (dense ? 72 : 1);
        if (size < first) return first;
        if (size < last) return size + (dense ? step : 1);
    }
}

/* A size of at most `limit`, uniform on a logarithmic scale. */
static inline size_t random_size(uint64_t *state, size_t limit) {
    size_t ceiling = limit >> next_random(state) % (64 - __builtin_clzl(limit));
    return next_random(state) % (ceiling + 1);
}

/* Time, and signals between ranks that do not pass through MPI */

enum { PATIENCE_SECONDS = 10 };

static inline double seconds_on(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static inline double now(void) { return seconds_on(CLOCK_MONOTONIC); }

static inline void pause_for(double seconds) {
    for (double end = now() + seconds, left = seconds; left > 0; left = end - now())
        usleep(left < 0.5 ? left * 1e6 : 500000);
}

/* Collective. A counter, at zero, that all ranks map: simulated hosts share /tmp. */
static inline atomic_int *shared_counter(void) {
    char path[] = "/tmp/btl-uct-test.XXXXXX";
    int file = rank == 0 ? mkstemp(path) : -1;
    CHECK(rank != 0 || ftruncate(file, sizeof(atomic_int)) == 0, "%s: %m", path);
    MPI_Bcast(path, sizeof path, MPI_CHAR, 0, WORLD);
    if (rank != 0) file = open(path, O_RDWR);
    void *counter = mmap(NULL, sizeof(atomic_int), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    CHECK(counter != MAP_FAILED, "%s: %m", path);
    close(file);
    MPI_Barrier(WORLD);
    if (rank == 0) unlink(path);
    return counter;
}

/* Waits, without calling MPI, until `counter` reaches `value`. False if it never does. */
static inline bool reached_outside_mpi(atomic_int *counter, int value) {
    for (double end = now() + PATIENCE_SECONDS; *counter < value; usleep(100))
        if (now() > end) return false;
    return true;
}

/* One number of /proc/self/status, such as "Threads". */
static inline long process_status(const char *field) {
    char line[256];
    long value = -1;
    FILE *status = fopen("/proc/self/status", "r");
    while (status && fgets(line, sizeof line, status))
        if (!strncmp(line, field, strlen(field))) value = atol(strchr(line, ':') + 1);
    CHECK(value >= 0, "no %s in /proc/self/status", field);
    fclose(status);
    return value;
}

/* Windows */

enum flavour { CREATED, ALLOCATED, DYNAMIC, FLAVOURS };

struct window {
    MPI_Win win;
    enum flavour flavour;
    uint8_t *memory;
    MPI_Aint *start; /* by rank, the displacement of its first byte */
};

static inline enum flavour flavour_named(const char *name) {
    static const char *const names[FLAVOURS] = {"created", "allocated", "dynamic"};
    for (int flavour = 0; flavour < FLAVOURS; flavour++)
        if (!strcmp(name, names[flavour])) return flavour;
    CHECK(!*name, "no window flavour '%s'", name);
    return CREATED;
}

/* Collective. Every byte of the window starts as `value`. */
static inline struct window open_window(enum flavour flavour, size_t size, uint8_t value) {
    struct window w = {.flavour = flavour, .start = allocate(ranks * sizeof(MPI_Aint))};
    MPI_Aint start = 0;
    size = (size + 63) / 64 * 64;
    if (flavour == ALLOCATED) MPI_Win_allocate(size, 1, window_info, WORLD, &w.memory, &w.win);
    else w.memory = allocate(size);
    memset(w.memory, value, size);
    if (flavour == CREATED) MPI_Win_create(w.memory, size, 1, window_info, WORLD, &w.win);
    if (flavour == DYNAMIC) {
        MPI_Win_create_dynamic(window_info, WORLD, &w.win);
        MPI_Win_attach(w.win, w.memory, size);
        MPI_Get_address(w.memory, &start);
    }
    MPI_Allgather(&start, 1, MPI_AINT, w.start, 1, MPI_AINT, WORLD);
    return w;
}

static inline void close_window(struct window *w) {
    if (w->flavour == DYNAMIC) {
        MPI_Barrier(WORLD);
        MPI_Win_detach(w->win, w->memory);
    }
    MPI_Win_free(&w->win);
    if (w->flavour != ALLOCATED) free(w->memory);
    free(w->start);
}

/* Collective, in a passive epoch: orders flushed operations and local access to the window. */
static inline void settle(struct window *w) {
    MPI_Win_sync(w->win);
    MPI_Barrier(WORLD);
    MPI_Win_sync(w->win);
}

static inline void put_bytes(struct window *w, const void *from, size_t size, int target,
                             size_t at) {
    MPI_Put(from, size, MPI_BYTE, target, w->start[target] + at, size, MPI_BYTE, w->win);
}

static inline void get_bytes(struct window *w, void *into, size_t size, int target, size_t at) {
    MPI_Get(into, size, MPI_BYTE, target, w->start[target] + at, size, MPI_BYTE, w->win);
}

/* Returns the old value, once the addition is complete. */
static inline int64_t fetch_add(struct window *w, int64_t amount, int target, size_t at) {
    int64_t old;
    MPI_Fetch_and_op(&amount, &old, MPI_INT64_T, target, w->start[target] + at, MPI_SUM, w->win);
    MPI_Win_flush(target, w->win);
    return old;
}
