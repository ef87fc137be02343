/* OpenSHMEM's types, as Open MPI names them to the spml. */
#pragma once

#include "spml/spml.h"

#include <stddef.h>

/* X(the name without SHMEM_, the C type, MPI's without ompi_mpi_) */
#define INTEGER_TYPES(X)                                                                           \
    X(CHAR, char, char) X(SCHAR, signed char, signed_char) X(UCHAR, unsigned char, unsigned_char) X(BYTE, unsigned char, byte) \
    X(SHORT, short, short) X(USHORT, unsigned short, unsigned_short) X(INT, int, int) X(UINT, unsigned, unsigned) \
    X(LONG, long, long) X(ULONG, unsigned long, unsigned_long) X(LLONG, long long, long_long_int)  \
    X(ULLONG, unsigned long long, unsigned_long_long) X(INT8_T, int8_t, int8_t) X(INT16_T, int16_t, int16_t) \
    X(INT32_T, int32_t, int32_t) X(INT64_T, int64_t, int64_t) X(UINT8_T, uint8_t, uint8_t) X(UINT16_T, uint16_t, uint16_t) \
    X(UINT32_T, uint32_t, uint32_t) X(UINT64_T, uint64_t, uint64_t) X(SIZE_T, size_t, unsigned_long) X(PTRDIFF_T, ptrdiff_t, long)
#define FLOATING_TYPES(X)                                                                          \
    X(FLOAT, float, float) X(DOUBLE, double, double) X(LDOUBLE, long double, long_double)          \
    X(COMPLEXF, float _Complex, c_float_complex) X(COMPLEXD, double _Complex, c_double_complex)

static struct {
    size_t size;
    MPI_Datatype mpi;
} types[SHMEM_COMPLEXF + 1];

static inline void types_bind(void)
{
#define BIND_TYPE(name, type, handle) types[SHMEM_##name].size = sizeof(type), types[SHMEM_##name].mpi = host_need("ompi_mpi_" #handle);
    INTEGER_TYPES(BIND_TYPE) FLOATING_TYPES(BIND_TYPE)
}
