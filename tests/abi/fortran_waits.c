/* Calls the spml as Open MPI's Fortran bindings do, since no host here was built with them. They pass
 * types of their own to a wait, and check no PE. With an argument it names a PE that does not exist. */
#include "oshmem_config.h"

#include "oshmem/mca/spml/spml.h"

#include <shmem.h>
#include <stdio.h>

/* Each comparison with 5: a value that fails it, and one that passes. */
static const struct { int comparison, before, after; } WAITS[] = {
    {SHMEM_CMP_EQ, 4, 5},  {SHMEM_CMP_NE, 5, 6},  {SHMEM_CMP_GT, -7, 6},
    {SHMEM_CMP_GE, -7, 5}, {SHMEM_CMP_LT, 5, -7}, {SHMEM_CMP_LE, 6, 5},
};

#define WAIT_ON(type, code)                                                                  \
    for (size_t i = 0; i < sizeof WAITS / sizeof *WAITS; i++) {                              \
        static type words[2];                                                                \
        type five = 5, after = WAITS[i].after;                                               \
        int holds;                                                                           \
        words[0] = WAITS[i].before, words[1] = -1;                                           \
        mca_spml.spml_test(words, WAITS[i].comparison, &five, code, &holds);                 \
        shmem_barrier_all();                                                                 \
        mca_spml.spml_put(oshmem_ctx_default, words, sizeof after, &after, next);            \
        mca_spml.spml_wait(words, WAITS[i].comparison, &five, code);                         \
        if (holds || words[0] != after) return fprintf(stderr, "WRONG: " #code ", %zu\n", i); \
    }

int main(int argc, char **argv) {
    (void)argv;
    shmem_init();
    int next = argc > 1 ? 77 : (shmem_my_pe() + 1) % shmem_n_pes();
    WAIT_ON(int, SHMEM_FINT) WAIT_ON(int32_t, SHMEM_FINT4) WAIT_ON(int64_t, SHMEM_FINT8)
    shmem_barrier_all();
    if (shmem_my_pe() == 0) puts("ok waits");
    shmem_finalize();
    return 0;
}
