/* Two-PE OpenSHMEM yardstick: shmem CASE...
 *
 * A case is NAME or NAME:static, for memory outside the heap. PE 0 works and PE 1 waits. Each prints
 * "case value unit" after checking the data that it moved. */
#include <shmem.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { WORDS = 1 << 16, BURST = 256, ROUNDS = 7 };
static const double ROUND_SECONDS = 0.006;

static unsigned long in_data[WORDS], *words, total;
static long stage;
static uint64_t state = 1;

static void require(int ok, const char *what) {
    if (!ok) {
        fprintf(stderr, "shmem: %s\n", what);
        shmem_global_exit(3);
    }
}

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

/* Each step leaves `total` equal to the sum of PE 1's words. */
static void put(void) { shmem_ulong_p(words, ++total, 1), shmem_quiet(); }
static void get(void) { require(shmem_ulong_g(words, 1) == total, "wrong result of get"); }
static void fadd(void) { require(shmem_ulong_atomic_fetch_add(words, 1, 1) == total++, "wrong result of fetch-add"); }

static void put_burst(void) {
    total += BURST;
    for (int i = 0; i < BURST; i++) shmem_ulong_p(words + 2 * i, total / BURST, 1);
    shmem_quiet();
}

static void update_burst(void) {
    total += BURST;
    for (int i = 0; i < BURST; i++) {
        state = state * 6364136223846793005 + 1442695040888963407;
        shmem_ulong_atomic_add(words + (state >> 40) % WORDS, 1, 1);
    }
    shmem_quiet();
}

static double timed(void (*step)(void), long n) {
    double start = now();
    while (n--) step();
    return now() - start;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median_seconds(void (*step)(void)) {
    long n = 2;
    double t[ROUNDS];
    timed(step, n);
    while (timed(step, n) < ROUND_SECONDS / 2) n *= 2;
    for (int i = 0; i < ROUNDS; i++) t[i] = timed(step, n) / n;
    qsort(t, ROUNDS, sizeof *t, ascending);
    return t[ROUNDS / 2];
}

static const struct {
    const char *name;
    void (*step)(void);
    int is_rate;
} CASES[] = {{"put", put, 0}, {"get", get, 0}, {"fadd", fadd, 0}, {"putrate", put_burst, 1}, {"updaterate", update_burst, 1}};

static void run(const char *spec, unsigned long *on_heap) {
    static long stages;
    char name[32] = "", where[8] = "";
    sscanf(spec, "%31[^:]:%7s", name, where);
    size_t c = 0, count = sizeof CASES / sizeof *CASES;
    while (c < count && strcmp(CASES[c].name, name)) c++;
    require(c < count && (!*where || !strcmp(where, "static")), "unknown case");
    words = *where ? in_data : on_heap;
    memset(words, 0, sizeof in_data);
    total = words[0] = CASES[c].step == get ? 42 : 0;
    shmem_barrier_all();
    if (shmem_my_pe() == 0) {
        double t = median_seconds(CASES[c].step);
        printf("%s %.4g %s\n", spec, CASES[c].is_rate ? BURST / t / 1e6 : t * 1e6, CASES[c].is_rate ? "M/s" : "us");
        shmem_long_p(&stage, ++stages, 1);
    } else {
        shmem_long_wait_until(&stage, SHMEM_CMP_EQ, ++stages);
    }
    shmem_barrier_all();
    unsigned long sum = 0;
    for (int i = 0; i < WORDS; i++) sum += words[i];
    require(shmem_my_pe() == 0 || sum == shmem_ulong_g(&total, 0), "wrong data");
    shmem_barrier_all();
}

int main(int argc, char **argv) {
    shmem_init();
    unsigned long *on_heap = shmem_malloc(sizeof in_data);
    for (int i = 1; i < argc; i++) run(argv[i], on_heap);
    fflush(stdout);
    shmem_finalize();
    return 0;
}
