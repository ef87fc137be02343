/* Macros that define the functions of atomic/uct, which all forward to one function of the plugin. */
#pragma once

#include "oshmem_config.h"

#include "oshmem/constants.h"
#include "oshmem/mca/atomic/atomic.h"

#include "btl_uct.h"

/* Static, so that a call reaches it with one load: atomic/uct must stay one translation unit. */
static __typeof__(mca_spml_uct_atomic) *atomic;

/* The body of a function whose parameters include `context`, `target` and OPERAND. */
#define FORWARD(fetched, op, expected, blocking)                                                   \
    {                                                                                              \
        atomic((struct spml_uct_context *) context, target, fetched, value, size, pe, SPML_UCT_ATOMIC_##op, expected, blocking); \
        return OSHMEM_SUCCESS;                                                                     \
    }
#define OPERAND uint64_t value, size_t size, int pe

/* X(the module's field without `atomic_`, the plugin's operation) */
#define PLAIN_SLOTS(X) X(add, ADD) X(and, AND) X(or, OR) X(xor, XOR)
#define FETCHING_SLOTS(X) X(fadd, ADD) X(fand, AND) X(for, OR) X(fxor, XOR) X(swap, SWAP)
