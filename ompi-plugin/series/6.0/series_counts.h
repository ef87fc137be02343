/* Large counts. An array of them has elements of either width. */
#pragma once

#include "ompi/util/count_disp_array.h"

#include "btl_uct.h"

typedef size_t series_count;
typedef ptrdiff_t series_unit;
typedef ompi_count_array_t series_counts;
typedef ompi_disp_array_t series_displacements;

#define count_at ompi_count_array_get
#define displacement_at ompi_disp_array_get

static inline struct coll_uct_counts counts_for_plugin(series_counts counts)
{
    const void *array = ompi_count_array_ptr(counts);
    return ompi_count_array_is_64bit(counts) ? (struct coll_uct_counts){.wide = array} : (struct coll_uct_counts){.narrow = array};
}
