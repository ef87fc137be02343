/* OpenSHMEM 1.5: teams, their contexts and collectives, and waits on several variables. */
#include "../check.h"

#include <complex.h>
#include <shmem.h>

enum { ROOM = 1 << 17 };
static long *source, *target;

/* The PEs of `team` must be `size` of the world's, `stride` apart. */
static void check_members(shmem_team_t team, int start, int stride, int size) {
    int place = -1;
    for (int pe = 0; pe < size; pe++) place = start + pe * stride == rank ? pe : place;
    CHECK((team == SHMEM_TEAM_INVALID) == (place < 0), "PE %d in %d, %d, %d", rank, start, stride, size);
    if (place < 0) return;
    CHECK(shmem_team_my_pe(team) == place && shmem_team_n_pes(team) == size, "%d of %d", place, size);
    for (int pe = 0; pe < size; pe++) {
        CHECK(shmem_team_translate_pe(team, pe, SHMEM_TEAM_WORLD) == start + pe * stride, "PE %d", pe);
        CHECK(shmem_team_translate_pe(SHMEM_TEAM_WORLD, start + pe * stride, team) == pe, "PE %d", pe);
    }
    *source = rank;
    shmem_long_fcollect(team, target, source, 1);
    for (int pe = 0; pe < size; pe++) CHECK(target[pe] == start + pe * stride, "PE %d is %ld", pe, target[pe]);
}

static shmem_team_t split(shmem_team_t parent, int start, int stride, int size) {
    shmem_team_t team;
    CHECK(!shmem_team_split_strided(parent, start, stride, size, NULL, 0, &team), "%d, %d, %d", start, stride, size);
    return team;
}

CASE(splits) {
    check_members(SHMEM_TEAM_WORLD, 0, 1, ranks);
    for (int start = 0; start < ranks; start++)
        for (int stride = -1; stride <= 2; stride++) {
            int size = stride > 0 ? (ranks - 1 - start) / stride + 1 : stride ? start + 1 : 1;
            shmem_team_t team = split(SHMEM_TEAM_WORLD, start, stride, size);
            check_members(team, start, stride, size);
            if (team != SHMEM_TEAM_INVALID && size > 1) {
                shmem_team_t odd = split(team, 1, 2, size / 2);
                check_members(odd, start + stride, 2 * stride, size / 2);
                shmem_team_destroy(odd);
            }
            shmem_team_destroy(team);
        }
    for (int asked = 1; asked <= ranks + 1; asked++) {
        int width = asked < ranks ? asked : ranks, x = rank % width, first = rank - x;
        shmem_team_config_t config = {.num_contexts = 3};
        shmem_team_t row, column;
        CHECK(!shmem_team_split_2d(SHMEM_TEAM_WORLD, asked, &config, SHMEM_TEAM_NUM_CONTEXTS, &row, NULL, 0, &column), "%d", asked);
        check_members(row, first, 1, ranks - first < width ? ranks - first : width);
        check_members(column, x, width, (ranks - x + width - 1) / width);
        CHECK(!shmem_team_get_config(column, SHMEM_TEAM_NUM_CONTEXTS, &config) && config.num_contexts == 0, "the default");
        CHECK(!shmem_team_get_config(row, SHMEM_TEAM_NUM_CONTEXTS, &config) && config.num_contexts == 3, "the setting");
        /* The columns are left to shmem_finalize. */
        shmem_team_destroy(row);
    }
}

/* The argument is the number of PEs that must share memory. */
CASE(shared) {
    int size = atoi(argument);
    check_members(SHMEM_TEAM_SHARED, rank - rank % size, 1, size);
    for (int pe = 0; pe < size; pe++) CHECK(shmem_ptr(source, rank - rank % size + pe), "PE %d", pe);
}

CASE(contexts) {
    static long word, counter;
    static uint64_t signal;
    shmem_team_t backwards = split(SHMEM_TEAM_WORLD, ranks - 1, -1, ranks), found;
    shmem_ctx_t context, spare, plain;
    int next = (shmem_team_my_pe(backwards) + 1) % ranks;
    long old, got, above = (rank + 1) % ranks, below = (rank + ranks - 1) % ranks;
    CHECK(!shmem_team_create_ctx(backwards, 0, &context) && !shmem_team_create_ctx(backwards, SHMEM_CTX_PRIVATE, &spare), "no context");
    CHECK(!shmem_team_create_ctx(SHMEM_TEAM_WORLD, 0, &plain), "no context");
    CHECK(!shmem_ctx_get_team(context, &found) && found == backwards, "its team");
    CHECK(!shmem_ctx_get_team(plain, &found) && found == SHMEM_TEAM_WORLD, "its team");
    CHECK(!shmem_ctx_get_team(SHMEM_CTX_DEFAULT, &found) && found == SHMEM_TEAM_WORLD, "its team");
    counter = *source = rank;
    shmem_team_sync(backwards);
    shmem_ctx_long_p(context, &word, rank, next);
    shmem_ctx_long_put_signal(context, target, source, 1, &signal, rank + 1, SHMEM_SIGNAL_SET, next);
    shmem_ctx_long_get_nbi(context, &got, source, 1, next);
    CHECK(shmem_ctx_long_atomic_fetch_add(context, &counter, 100, next) == below, "the addition");
    shmem_ctx_long_atomic_fetch_add_nbi(spare, &old, &counter, 100, next);
    shmem_ctx_destroy(spare), shmem_ctx_destroy(plain);
    /* That completes the context that is left. */
    shmem_team_destroy(backwards);
    shmem_sync_all();
    CHECK(word == above && *target == above && signal == (uint64_t)above + 1, "the puts");
    CHECK(got == below && old == below + 100 && counter == rank + 200, "%ld, %ld, %ld", got, old, counter);
}

static long value(int pe, size_t i) { return pe * 1000003L + i; }

static void collectives_on(shmem_team_t team) {
    int me = shmem_team_my_pe(team), size = shmem_team_n_pes(team);
    for (size_t count = 1; (3 * count + size) * size < ROOM; count *= 13) {
        for (size_t i = 0; i < 3 * count * size + size; i++) source[i] = value(me, i);
        shmem_long_broadcast(team, target, source, count, size - 1);
        for (size_t i = 0; i < count; i++) CHECK(target[i] == value(size - 1, i), "broadcast of %zu", count);
        shmem_long_collect(team, target, source, me ? count + me : 0);
        for (size_t pe = 1, at = 0; pe < (size_t)size; pe++)
            for (size_t i = 0; i < count + pe; i++) CHECK(target[at++] == value(pe, i), "collect of %zu", count);
        shmem_alltoallmem(team, target, source, count * sizeof *source);
        for (size_t i = 0; i < count * size; i++) CHECK(target[i] == value(i / count, me * count + i % count), "alltoall of %zu", count);
        memset(target, 0, 2 * count * size * sizeof *target);
        shmem_long_alltoalls(team, target, source, 2, 3, count);
        for (size_t i = 0; i < count * size; i++)
            CHECK(target[2 * i] == value(i / count, 3 * (me * count + i % count)) && !target[2 * i + 1], "alltoalls of %zu", count);
        shmem_long_max_reduce(team, target, source, count);
        shmem_long_sum_reduce(team, source, source, count);
        for (size_t i = 0; i < count; i++)
            CHECK(target[i] == value(size - 1, i) && source[i] == value(size * (size - 1) / 2, size * i), "reductions of %zu", count);
    }
#define REDUCES(name, type, own, step)                                             \
    do {                                                                           \
        type *word = (type *)source, a, b;                                         \
        int pe = me;                                                               \
        *word = own;                                                               \
        for (pe = 0, a = own; ++pe < size; a = step) b = own;                      \
        CHECK(!shmem_##name##_reduce(team, word + 1, word, 1) && word[1] == a, #name); \
    } while (0)
    REDUCES(uchar_and, unsigned char, ~(1 << pe), a & b);
    REDUCES(size_or, size_t, (size_t)1 << (40 + pe), a | b);
    REDUCES(int16_xor, int16_t, 3 << pe, a ^ b);
    REDUCES(char_min, char, 1 - pe, a < b ? a : b);
    REDUCES(uint_max, unsigned, 1u - pe, a > b ? a : b);
    REDUCES(float_prod, float, pe + 0.5f, a * b);
    REDUCES(longdouble_sum, long double, pe + 0.25L, a + b);
    REDUCES(complexd_prod, double complex, pe + I, a * b);
}

CASE(collectives) {
    shmem_team_t odd = split(SHMEM_TEAM_WORLD, 1, 2, ranks / 2);
    collectives_on(SHMEM_TEAM_WORLD);
    if (odd != SHMEM_TEAM_INVALID) collectives_on(odd);
    shmem_team_destroy(odd);
}

/* The previous PE sets variables 3, 1 and 0 in turn. Variable 2 is left out, although it would do. */
#define WAITS(name, type, low, high)                                                                  \
    do {                                                                                              \
        static type words[4];                                                                         \
        type each[4] = {low, low, low, low};                                                          \
        const int status[4] = {0, 0, 1, 0}, none[4] = {1, 1, 1, 1};                                   \
        size_t found[4], seen = 0;                                                                    \
        words[0] = words[1] = words[3] = low, words[2] = high;                                        \
        CHECK(!shmem_##name##_test_all(words, 4, status, SHMEM_CMP_GT, low), #name);                  \
        CHECK(shmem_##name##_test_any(words, 4, status, SHMEM_CMP_GT, low) == SIZE_MAX, #name);       \
        CHECK(!shmem_##name##_test_some_vector(words, 4, found, status, SHMEM_CMP_NE, each), #name);  \
        CHECK(shmem_##name##_wait_until_any(words, 4, none, SHMEM_CMP_EQ, high) == SIZE_MAX, #name);  \
        CHECK(!shmem_##name##_wait_until_some(words, 0, found, NULL, SHMEM_CMP_EQ, high), #name);     \
        CHECK(shmem_##name##_test_all(words, 4, none, SHMEM_CMP_EQ, high), #name);                    \
        shmem_barrier_all(), shmem_##name##_p(words + 3, high, (rank + 1) % ranks);                   \
        CHECK(shmem_##name##_wait_until_any(words, 4, status, SHMEM_CMP_GE, high) == 3, #name);       \
        CHECK(shmem_##name##_wait_until_some_vector(words, 4, found, NULL, SHMEM_CMP_GT, each) == 2, #name); \
        CHECK(found[0] == 2 && found[1] == 3, #name);                                                 \
        shmem_barrier_all(), shmem_##name##_p(words + 1, high, (rank + 1) % ranks);                   \
        while (shmem_##name##_test_some(words, 4, found, status, SHMEM_CMP_EQ, high) < 2) {}          \
        for (int i = 0; i < 99; i++) seen |= 1 << shmem_##name##_wait_until_any_vector(words, 4, status, SHMEM_CMP_GT, each); \
        CHECK(seen == 10 && shmem_##name##_test_any_vector(words, 4, NULL, SHMEM_CMP_LE, each) == 0, #name); \
        shmem_barrier_all(), shmem_##name##_p(words, high, (rank + 1) % ranks);                       \
        shmem_##name##_wait_until_all(words, 4, NULL, SHMEM_CMP_EQ, high);                            \
        each[2] = high;                                                                               \
        shmem_##name##_wait_until_all_vector(words, 4, status, SHMEM_CMP_GT, each);                   \
        CHECK(words[0] == high && !shmem_##name##_test_all_vector(words, 4, NULL, SHMEM_CMP_GT, each), #name); \
    } while (0)

CASE(waits) {
    WAITS(short, short, -5, 5);
    WAITS(int, int, -5, 5);
    WAITS(uint, unsigned, 5, 0xfffffff0u);
    WAITS(long, long, 1, 1 + (1L << 40));
    WAITS(size, size_t, 5, SIZE_MAX);
}

/* The specification gives each of these a result. */
CASE(invalid) {
    const int triplets[][3] = {{0, 1, ranks + 1}, {ranks, 1, 1}, {-1, 1, 2}, {0, 1, 0}, {0, 0, 2}, {1, 1 << 30, 5}};
    shmem_team_t team, other;
    shmem_ctx_t context = SHMEM_CTX_DEFAULT;
    shmem_team_config_t config;
    for (int i = 0; i < COUNT(triplets); i++) {
        const int *t = triplets[i];
        team = SHMEM_TEAM_WORLD;
        CHECK(shmem_team_split_strided(team, t[0], t[1], t[2], NULL, 0, &team) && team == SHMEM_TEAM_INVALID, "triplet %d", i);
    }
    CHECK(shmem_team_split_strided(SHMEM_TEAM_INVALID, 0, 1, 1, NULL, 0, &team) && team == SHMEM_TEAM_INVALID, "the parent");
    CHECK(shmem_team_split_2d(SHMEM_TEAM_WORLD, 0, NULL, 0, &team, NULL, 0, &other) && !team && !other, "the width");
    CHECK(shmem_team_my_pe(team) == -1 && shmem_team_n_pes(team) == -1 && shmem_team_get_config(team, 1, &config), "queries");
    CHECK(shmem_team_translate_pe(team, 0, SHMEM_TEAM_WORLD) == -1, "translation");
    CHECK(shmem_team_translate_pe(SHMEM_TEAM_WORLD, ranks, SHMEM_TEAM_WORLD) == -1, "translation");
    CHECK(shmem_team_create_ctx(team, 0, &context) && context == SHMEM_CTX_INVALID, "the context");
    CHECK(shmem_ctx_get_team(context, &team) && team == SHMEM_TEAM_INVALID, "its team");
    shmem_team_destroy(SHMEM_TEAM_INVALID);
}

/* It gives these none. */
CASE(bad) {
    shmem_team_t first = split(SHMEM_TEAM_WORLD, 0, 1, 1);
    shmem_ctx_t context;
    long on_stack[2] = {0};
    if (rank != 0) return;
    shmem_team_create_ctx(first, 0, &context);
    if (!strcmp(argument, "put")) shmem_ctx_long_p(context, target, 1, 1);
    if (!strcmp(argument, "atomic")) shmem_ctx_long_atomic_inc(context, target, 1);
    if (!strcmp(argument, "root")) shmem_long_broadcast(first, target, source, 1, 1);
    if (!strcmp(argument, "team")) shmem_long_sum_reduce(SHMEM_TEAM_INVALID, target, source, 1);
    if (!strcmp(argument, "stride")) shmem_long_alltoalls(first, target, source, 0, 1, 1);
    if (!strcmp(argument, "world")) shmem_team_destroy(SHMEM_TEAM_WORLD);
    if (!strcmp(argument, "twice")) shmem_team_destroy(first), shmem_team_sync(first);
    if (!strcmp(argument, "wait")) shmem_long_wait_until_any(on_stack, 2, NULL, SHMEM_CMP_EQ, 1);
    CHECK(false, "the call returned");
}

int main(int argc, char **argv) {
    static const struct test_case cases[] = {{"splits", splits}, {"shared", shared},   {"contexts", contexts}, {"collectives", collectives},
                                             {"waits", waits},   {"invalid", invalid}, {"bad", bad}};
    /* The host writes a complaint in two parts, and its launcher may put the first in front of a line of stdout. */
    setvbuf(stderr, NULL, _IOLBF, BUFSIZ);
    shmem_init();
    rank = shmem_my_pe(), ranks = shmem_n_pes();
    source = shmem_calloc(2 * ROOM, sizeof *source), target = source + ROOM;
    for (int i = 1; i < argc; i++) {
        run_case(argv[i], cases, COUNT(cases));
        shmem_barrier_all();
        if (rank == 0) printf("ok %s\n", argv[i]);
        fflush(stdout);
    }
    shmem_finalize();
    return 0;
}
