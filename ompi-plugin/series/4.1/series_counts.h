/* Counts and displacements, which are of type int before Open MPI 6.0. */
#pragma once

#include "btl_uct.h"

typedef int series_count, series_unit;
typedef const int *series_counts, *series_displacements;

static inline size_t count_at(series_counts counts, int rank)
{
    return counts[rank];
}

static inline ptrdiff_t displacement_at(series_displacements displacements, int rank)
{
    return displacements[rank];
}

static inline struct coll_uct_counts counts_for_plugin(series_counts counts)
{
    return (struct coll_uct_counts){.narrow = counts};
}
