/* MPI's predefined types, each with its operations in plain C. */
#pragma once
#include "check.h"

#include <complex.h>
#include <stddef.h>

enum operation { SUM, PROD, MIN, MAX, LAND, LOR, LXOR, BAND, BOR, BXOR, MINLOC, MAXLOC, REPLACE, NO_OP };

static inline MPI_Op mpi_operation(enum operation op) {
    return (MPI_Op[]){MPI_SUM, MPI_PROD, MPI_MIN,  MPI_MAX,    MPI_LAND,   MPI_LOR,     MPI_LXOR,
                      MPI_BAND, MPI_BOR, MPI_BXOR, MPI_MINLOC, MPI_MAXLOC, MPI_REPLACE, MPI_NO_OP}[op];
}

struct element {
    const char *name;
    MPI_Datatype type;
    size_t extent;
    /* Its operations, apart from REPLACE and NO_OP. */
    enum operation first, last;
    /* None of these touches a byte that the type does not have. */
    void (*draw)(void *element, uint64_t random);
    void (*apply)(enum operation op, void *into, const void *from);
    /* Whether it has long doubles, and so bytes whose value means nothing. */
    int long_doubles;
};

#define FUNCTIONS(name, T, drawn, ...)                                             \
    static void draw_##name(void *element, uint64_t r) { *(T *)element = drawn; } \
    static void apply_##name(enum operation op, void *into, const void *from) {   \
        T a = *(T *)into, b = *(const T *)from;                                    \
        *(T *)into = op == NO_OP ? a : op == REPLACE ? b : (__VA_ARGS__);          \
    }
#define ORDERED op == MIN ? (a < b ? a : b) : op == MAX ? (a > b ? a : b)
#define LOGICAL op == LAND ? a && b : op == LOR ? a || b : !a != !b
#define INTEGER(T)                                                                                  \
    FUNCTIONS(T, T, r % 4 ? (T)(r >> 2 | r << 62) : 0, (T)(ORDERED : op == SUM ? (T)((uint64_t)a + b) \
              : op == PROD ? (T)((uint64_t)a * b) : op == BAND ? a & b : op == BOR ? a | b          \
              : op == BXOR ? a ^ b : (T)(LOGICAL)))
/* Small whole numbers other than zero keep floating point exact. */
#define SMALL(r) ((int)((r) % 16) * 2 - 15)
#define REAL(name, T) FUNCTIONS(name, T, SMALL(r), ORDERED : op == SUM ? a + b : a * b)
#define COMPLEX(name, T) FUNCTIONS(name, T, SMALL(r) + SMALL(r >> 8) * I, op == SUM ? a + b : a * b)
#define PAIR(name, V, X)                                                                       \
    struct name { V value; X index; };                                                         \
    static void draw_##name(void *element, uint64_t r) {                                       \
        ((struct name *)element)->value = (int)(r % 5) - 2;                                    \
        ((struct name *)element)->index = r >> 8 & 1023;                                       \
    }                                                                                          \
    static void apply_##name(enum operation op, void *into, const void *from) {               \
        struct name *a = into;                                                                 \
        const struct name *b = from;                                                           \
        bool wins = a->value == b->value ? b->index < a->index : (b->value < a->value) == (op == MINLOC); \
        if (op == REPLACE || (op != NO_OP && wins)) a->value = b->value, a->index = b->index;  \
    }

INTEGER(int8_t) INTEGER(int16_t) INTEGER(int32_t) INTEGER(int64_t)
INTEGER(uint8_t) INTEGER(uint16_t) INTEGER(uint32_t) INTEGER(uint64_t)
FUNCTIONS(boolean, bool, r & 1, LOGICAL)
FUNCTIONS(logical, int32_t, r & 1, LOGICAL)
REAL(float, float) REAL(double, double) REAL(long_double, long double) REAL(quad, _Float128)
COMPLEX(float_complex, float complex) COMPLEX(double_complex, double complex)
COMPLEX(long_complex, long double complex)
PAIR(two_int, int, int) PAIR(short_int, short, int) PAIR(long_int, long, int)
PAIR(float_int, float, int) PAIR(double_int, double, int) PAIR(long_double_int, long double, int)
PAIR(two_real, float, float) PAIR(two_double, double, double)

/* Returns how many there are. */
static inline int predefined_elements(const struct element **found) {
#define ELEMENT(mpi, T, name, first, last, wide) {#mpi, mpi, sizeof(T), first, last, draw_##name, apply_##name, wide}
#define C_INTEGER(mpi, T) ELEMENT(mpi, T, T, SUM, BXOR, 0)
#define OTHER_INTEGER(mpi, T) ELEMENT(mpi, T, T, SUM, MAX, 0), ELEMENT(mpi, T, T, BAND, BXOR, 0)
#define OF_PAIR(mpi, name, wide) ELEMENT(mpi, struct name, name, MINLOC, MAXLOC, wide)
    static struct element all[64];
    MPI_Datatype f90_real = MPI_REAL, f90_integer = MPI_INTEGER;
    if (has_type(MPI_REAL)) MPI_Type_create_f90_real(15, 300, &f90_real), MPI_Type_create_f90_integer(4, &f90_integer);
    const struct element list[] = {
        C_INTEGER(MPI_SIGNED_CHAR, int8_t), C_INTEGER(MPI_SHORT, int16_t), C_INTEGER(MPI_INT, int32_t),
        C_INTEGER(MPI_LONG, int64_t), C_INTEGER(MPI_LONG_LONG, int64_t), C_INTEGER(MPI_UNSIGNED_CHAR, uint8_t),
        C_INTEGER(MPI_UNSIGNED_SHORT, uint16_t), C_INTEGER(MPI_UNSIGNED, uint32_t),
        C_INTEGER(MPI_UNSIGNED_LONG, uint64_t), C_INTEGER(MPI_UNSIGNED_LONG_LONG, uint64_t),
        C_INTEGER(MPI_INT8_T, int8_t), C_INTEGER(MPI_INT16_T, int16_t), C_INTEGER(MPI_INT32_T, int32_t),
        C_INTEGER(MPI_INT64_T, int64_t), C_INTEGER(MPI_UINT8_T, uint8_t), C_INTEGER(MPI_UINT16_T, uint16_t),
        C_INTEGER(MPI_UINT32_T, uint32_t), C_INTEGER(MPI_UINT64_T, uint64_t),
        OTHER_INTEGER(MPI_AINT, int64_t), OTHER_INTEGER(MPI_OFFSET, int64_t), OTHER_INTEGER(MPI_COUNT, int64_t),
        OTHER_INTEGER(MPI_INTEGER, int32_t), OTHER_INTEGER(MPI_INTEGER8, int64_t), OTHER_INTEGER(f90_integer, int16_t),
        ELEMENT(MPI_BYTE, uint8_t, uint8_t, BAND, BXOR, 0),
        ELEMENT(MPI_C_BOOL, bool, boolean, LAND, LXOR, 0), ELEMENT(MPI_LOGICAL, int32_t, logical, LAND, LXOR, 0),
        ELEMENT(MPI_FLOAT, float, float, SUM, MAX, 0), ELEMENT(MPI_REAL, float, float, SUM, MAX, 0),
        ELEMENT(MPI_DOUBLE, double, double, SUM, MAX, 0), ELEMENT(MPI_DOUBLE_PRECISION, double, double, SUM, MAX, 0),
        ELEMENT(f90_real, double, double, SUM, MAX, 0),
        ELEMENT(MPI_LONG_DOUBLE, long double, long_double, SUM, MAX, 1),
        /* Open MPI's bindings refuse to reduce it, but for MPI_Fetch_and_op. */
        ELEMENT(MPI_REAL16, _Float128, quad, SUM, MAX, 0),
        ELEMENT(MPI_C_FLOAT_COMPLEX, float complex, float_complex, SUM, PROD, 0),
        ELEMENT(MPI_COMPLEX, float complex, float_complex, SUM, PROD, 0),
        ELEMENT(MPI_C_DOUBLE_COMPLEX, double complex, double_complex, SUM, PROD, 0),
        ELEMENT(MPI_DOUBLE_COMPLEX, double complex, double_complex, SUM, PROD, 0),
        ELEMENT(MPI_C_LONG_DOUBLE_COMPLEX, long double complex, long_complex, SUM, PROD, 2),
        OF_PAIR(MPI_2INT, two_int, 0), OF_PAIR(MPI_2INTEGER, two_int, 0), OF_PAIR(MPI_SHORT_INT, short_int, 0),
        OF_PAIR(MPI_LONG_INT, long_int, 0), OF_PAIR(MPI_FLOAT_INT, float_int, 0),
        OF_PAIR(MPI_DOUBLE_INT, double_int, 0), OF_PAIR(MPI_LONG_DOUBLE_INT, long_double_int, 1),
        OF_PAIR(MPI_2REAL, two_real, 0), OF_PAIR(MPI_2DOUBLE_PRECISION, two_double, 0),
    };
    int count = 0;
    for (int i = 0; i < COUNT(list); i++)
        if (has_type(list[i].type)) all[count++] = list[i];
    *found = all;
    return count;
}

/* Fills memory with elements, and the bytes between them with `GUARD`. */
static inline void draw_elements(const struct element *e, uint8_t *bytes, size_t count, uint64_t seed) {
    memset(bytes, GUARD, count * e->extent);
    for (size_t i = 0; i < count; i++) e->draw(bytes + i * e->extent, next_random(&seed));
}

/* The index of the first element that differs, the bytes after it included, or -1. */
static inline long first_difference(const struct element *e, const uint8_t *a, const uint8_t *b, size_t count) {
    for (size_t at = 0; at < count * e->extent; at++) {
        size_t within = at % e->extent;
        if (a[at] != b[at] && !(__LDBL_MANT_DIG__ == 64 && within < 16u * e->long_doubles && within % 16 >= 10)) return at / e->extent;
    }
    return -1;
}
