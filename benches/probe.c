/* Two-rank MPI yardstick: probe [--brief] CASE...
 *
 * A case is NAME, NAME:BYTES or NAME:BYTES:cold; a cold one takes each iteration's buffers from a
 * new place in an arena larger than the cache. Each prints "case value unit" after checking the
 * data it moved. --brief takes fewer and shorter rounds, for sweeps of many cases. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { WINDOW = 64, MAX_ROUNDS = 7, PAGE = 4096, MIN_ARENA = 128 << 20 };
static int rounds = MAX_ROUNDS;
static double round_seconds = 0.006;
static long min_iterations = 2;

static int rank;
static size_t size;
static MPI_Win win;
static uint64_t added;

/* The buffers in use, and the bytes of each that one iteration touches, from offset `at`. */
static struct buffers { unsigned char *out, *in, *exposed; size_t bytes; } buf;
static size_t span, at;
static int cold;

static void require(int ok, const char *what) {
    if (!ok) {
        fprintf(stderr, "probe: %s\n", what);
        MPI_Abort(MPI_COMM_WORLD, 3);
    }
}

static int burst(void) { return size >= 65536 ? 8 : WINDOW; }

/* Skips pages, so that the prefetcher has not fetched the next buffer. */
static void advance(void) {
    if (!cold) return;
    at += (span / PAGE + 3) * PAGE + 64;
    if (at + span > buf.bytes) at = (at + 64) % (2 * PAGE);
}

static void lat(long n) {
    for (; n--; advance()) {
        if (rank == 0) MPI_Send(buf.out + at, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
        MPI_Recv(buf.in + at, size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank == 1) MPI_Send(buf.out + at, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
    }
}

static void stream(long n) {
    MPI_Request r[WINDOW];
    for (; n--; advance()) {
        for (int i = 0; i < burst(); i++) {
            size_t slot = at + i * size;
            if (rank == 0) MPI_Isend(buf.out + slot, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD, r + i);
            else MPI_Irecv(buf.in + slot, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, r + i);
        }
        MPI_Waitall(burst(), r, MPI_STATUSES_IGNORE);
        if (rank == 0) MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        else MPI_Send(NULL, 0, MPI_BYTE, 0, 1, MPI_COMM_WORLD);
    }
}

static void put(long n) {
    for (; rank == 0 && n--; advance()) {
        MPI_Put(buf.out + at, size, MPI_BYTE, 1, at, size, MPI_BYTE, win);
        MPI_Win_flush(1, win);
    }
}

static void get(long n) {
    for (; rank == 0 && n--; advance()) {
        MPI_Get(buf.in + at, size, MPI_BYTE, 1, at, size, MPI_BYTE, win);
        MPI_Win_flush(1, win);
    }
}

/* Every other slot, so that no layer can merge neighbours into one put. */
static void put_burst(long n) {
    for (; rank == 0 && n--; advance()) {
        for (int i = 0; i < burst(); i++) {
            size_t slot = at + 2 * i * size;
            MPI_Put(buf.out + slot, size, MPI_BYTE, 1, slot, size, MPI_BYTE, win);
        }
        MPI_Win_flush(1, win);
    }
}

static void fadd(long n) {
    uint64_t one = 1, old;
    while (rank == 0 && n--) {
        MPI_Fetch_and_op(&one, &old, MPI_UINT64_T, 1, 0, MPI_SUM, win);
        MPI_Win_flush(1, win);
        require(old == added++, "wrong result of fetch-and-add");
    }
}

static void cas(long n) {
    uint64_t next, old;
    while (rank == 0 && n--) {
        next = added + 1;
        MPI_Compare_and_swap(&next, &added, &old, MPI_UINT64_T, 1, 0, win);
        MPI_Win_flush(1, win);
        require(old == added++, "wrong result of compare-and-swap");
    }
}

static void barrier(long n) {
    while (n--) MPI_Barrier(MPI_COMM_WORLD);
}

static void allreduce(long n) {
    double x = rank + 1, sum;
    while (n--) {
        MPI_Allreduce(&x, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        require(sum == 3, "wrong result of allreduce");
    }
}

/* 100 tests of a receive that nothing matches. */
static void idle(long n) {
    while (n--) {
        MPI_Request r;
        int arrived = 0;
        MPI_Irecv(buf.in, size, MPI_BYTE, MPI_ANY_SOURCE, 99, MPI_COMM_WORLD, &r);
        for (int i = 0; i < 100; i++) MPI_Test(&r, &arrived, MPI_STATUS_IGNORE);
        require(!arrived, "a message that nobody sent");
        MPI_Cancel(&r), MPI_Wait(&r, MPI_STATUS_IGNORE);
    }
}

static double timed(void (*body)(long), long n) {
    MPI_Barrier(MPI_COMM_WORLD);
    double t = MPI_Wtime();
    body(n);
    t = MPI_Wtime() - t;
    MPI_Bcast(&t, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    return t;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median_seconds(void (*body)(long)) {
    long n = min_iterations;
    double t[MAX_ROUNDS];
    timed(body, n);
    while (timed(body, n) < round_seconds / 2) n *= 2;
    for (int i = 0; i < rounds; i++) t[i] = timed(body, n) / n;
    qsort(t, rounds, sizeof *t, ascending);
    return t[rounds / 2];
}

/* One fetch-and-add while the target computes for 300 ms outside MPI. */
static double busy_target_seconds(void) {
    fadd(2);
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    while (MPI_Wtime() - start < (rank ? 0.3 : 0.02)) {}
    start = MPI_Wtime();
    fadd(1);
    return MPI_Wtime() - start;
}

static struct buffers allocate(size_t bytes) {
    struct buffers b = {malloc(bytes + 1), calloc(1, bytes + 1), calloc(1, bytes + 1), bytes};
    require(b.out && b.in && b.exposed, "out of memory");
    for (size_t i = 0; i < bytes && i < 251; i++) b.out[i] = 1 + i;
    for (size_t done = 251; done < bytes; done *= 2)
        memcpy(b.out + done, b.out, done < bytes - done ? done : bytes - done);
    return b;
}

static void release(struct buffers b) { free(b.out), free(b.in), free(b.exposed); }

/* The arena outlives a case, and the walk through it resumes where the last case stopped. */
static struct buffers arena;
static size_t arena_at;

static void enter_arena(void) {
    long cache = sysconf(_SC_LEVEL3_CACHE_SIZE);
    size_t bytes = 2 * cache > MIN_ARENA ? 2 * cache : MIN_ARENA;
    if (bytes < span + 2 * PAGE) bytes = span + 2 * PAGE;
    if (arena.bytes < bytes) {
        release(arena);
        arena = allocate(bytes);
        memcpy(arena.in, arena.out, bytes), memcpy(arena.exposed, arena.out, bytes);
    }
    buf = arena;
    at = arena_at;
    advance();
}

/* Where this rank's copy of the pattern lands, if it gets one. */
static unsigned char *destination(void (*body)(long)) {
    if (body == lat || (body == stream && rank) || (body == get && !rank)) return buf.in;
    return (body == put || body == put_burst) && rank ? buf.exposed : NULL;
}

/* One more iteration, into a wiped buffer. */
static void check_data(void (*body)(long)) {
    MPI_Bcast(&at, sizeof at, MPI_BYTE, 0, MPI_COMM_WORLD);
    size_t here = at;
    unsigned char *landed = destination(body);
    if (landed) memset(landed + here, 0, size);
    MPI_Barrier(MPI_COMM_WORLD);
    body(1);
    MPI_Barrier(MPI_COMM_WORLD);
    require(!landed || !memcmp(landed + here, buf.out + here, size), "wrong data");
    at = here;
}

static const struct {
    const char *name;
    void (*body)(long);
    int rma;
    const char *unit;
} CASES[] = {
    {"lat", lat, 0, "us"},           {"rate", stream, 0, "M/s"},
    {"bw", stream, 0, "GB/s"},       {"put", put, 1, "us"},
    {"get", get, 1, "us"},           {"putrate", put_burst, 1, "M/s"},
    {"putbw", put_burst, 1, "GB/s"}, {"fadd", fadd, 1, "us"},
    {"cas", cas, 1, "us"},           {"busy", NULL, 1, "us"},
    {"barrier", barrier, 0, "us"},   {"allreduce", allreduce, 0, "us"},
    {"idle", idle, 0, "us"},
};

static void run(const char *spec) {
    char name[32] = "", heat[8] = "";
    size = 8;
    sscanf(spec, "%31[^:]:%zu:%7s", name, &size, heat);
    size_t c = 0, count = sizeof CASES / sizeof *CASES;
    while (c < count && strcmp(CASES[c].name, name)) c++;
    cold = !strcmp(heat, "cold");
    require(c < count && (cold || !*heat), "unknown case");
    void (*body)(long) = CASES[c].body;
    int atomic = body == fadd || body == cas || !body;
    require(!atomic || (size == 8 && !cold), "atomics work on 8 warm bytes");

    span = size * (body == stream ? burst() : body == put_burst ? 2 * burst() : 1);
    at = added = 0;
    if (cold) enter_arena();
    else buf = allocate(span);
    if (body == get && !cold) memcpy(buf.exposed, buf.out, span);
    if (CASES[c].rma) {
        MPI_Win_create(buf.exposed, buf.bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
        MPI_Win_lock_all(0, win);
    }
    double t = body ? median_seconds(body) : busy_target_seconds();
    if (body) check_data(body);
    MPI_Barrier(MPI_COMM_WORLD);
    if (CASES[c].rma) MPI_Win_unlock_all(win), MPI_Win_free(&win);
    if (cold) arena_at = at;
    else release(buf);

    const char *unit = CASES[c].unit;
    double value = *unit == 'u'   ? t * 1e6 / (body == lat ? 2 : 1)
                   : *unit == 'M' ? burst() / t / 1e6
                                  : burst() * size / t / 1e9;
    if (rank == 0) printf("%s %.4g %s\n", spec, value, unit), fflush(stdout);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--brief")) run(argv[i]);
        else rounds = 3, round_seconds = 0.0015, min_iterations = 1;
    }
    release(arena);
    return MPI_Finalize();
}
