/* shmem_wait_until and shmem_test on several variables. */
#pragma once

#include "shmem_types.h"

/* The variables of one call. */
struct watch {
    void *variables, *values;
    size_t count;
    /* Unless it is null, a variable whose entry is not 0 is left out. */
    const int *status;
    int comparison, type;
    /* 1 if each variable has a value of its own, and otherwise 0. */
    size_t value_step;
};

static bool is_watched(const struct watch *watch, size_t index)
{
    return !watch->status || !watch->status[index];
}

static bool holds(const struct watch *watch, size_t index)
{
    int order = 0;
    switch (watch->type) {
#define COMPARE(name, type, handle)                                                                \
    case SHMEM_##name: {                                                                           \
        type found = __atomic_load_n((type *) watch->variables + index, __ATOMIC_ACQUIRE);         \
        type value = ((type *) watch->values)[index * watch->value_step];                          \
        order = (found > value) - (found < value);                                                 \
        break;                                                                                     \
    }
        INTEGER_TYPES(COMPARE)
    }
    switch (watch->comparison) {
    case SHMEM_CMP_EQ: return order == 0;
    case SHMEM_CMP_NE: return order != 0;
    case SHMEM_CMP_GT: return order > 0;
    case SHMEM_CMP_GE: return order >= 0;
    case SHMEM_CMP_LT: return order < 0;
    default: return order <= 0;
    }
}

/* Stores the indices of at most `most` variables that satisfy the comparison, and returns how many. If there are
 * none, it `waits` and some variable is watched, it looks again. It always makes progress, because a loop of calls
 * may be waiting for the other variables. */
static size_t find(const struct watch *watch, size_t first, size_t most, size_t *indices, bool waits)
{
    for (;;) {
        host.opal_progress();
        size_t found = 0, watched = 0;
        for (size_t step = 0; step < watch->count && found < most; step++) {
            size_t index = (first + step) % watch->count;
            if (is_watched(watch, index)) {
                watched++;
                if (holds(watch, index)) {
                    indices[found++] = index;
                }
            }
        }
        if (found || !watched || !waits) {
            return found;
        }
    }
}

static int find_all(const struct watch *watch, bool waits)
{
    for (size_t index = 0; index < watch->count; index++) {
        while (is_watched(watch, index) && !holds(watch, index)) {
            host.opal_progress();
            if (!waits) {
                return 0;
            }
        }
    }
    return 1;
}

/* A series of calls must come to each variable that satisfies the comparison, whatever other calls lie between
 * them. So each starts at a place that has no period. */
static size_t find_any(const struct watch *watch, bool waits)
{
    static _Thread_local uint64_t state;
    size_t index;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return find(watch, state >> 24, 1, &index, waits) ? index : SIZE_MAX;
}

/* Defines one routine, whose body has a `watch`. The last arguments are its parameters between the count and the status. */
#define ROUTINE(result, name, step, body, ...)                                                     \
    static result name(void *variables, int comparison, void *values, size_t count, __VA_ARGS__ const int *status, int type) \
    {                                                                                              \
        struct watch watch = {variables, values, count, status, comparison, type, step};           \
        check_wait(variables, count * types[type].size, comparison);                               \
        return body;                                                                               \
    }
#define ROUTINES(prefix, suffix, step, waits)                                                      \
    ROUTINE(int, prefix##_all##suffix, step, find_all(&watch, waits), )                            \
    ROUTINE(size_t, prefix##_any##suffix, step, find_any(&watch, waits), )                         \
    ROUTINE(size_t, prefix##_some##suffix, step, find(&watch, 0, count, indices, waits), size_t *indices, )
ROUTINES(wait_until, , 0, true)
ROUTINES(wait_until, _vector, 1, true)
ROUTINES(test, , 0, false)
ROUTINES(test, _vector, 1, false)
