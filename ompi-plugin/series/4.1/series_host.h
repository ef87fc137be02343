/* The series' name, and the symbols that btl/host.h looks up only in Open MPI 4.1. */
#pragma once

#include "opal_config.h"

_Static_assert(OPAL_MAJOR_VERSION == 4 && OPAL_MINOR_VERSION == 1, "these are not the headers of Open MPI 4.1");

#include "opal/mca/pmix/pmix.h"

#define SERIES "4.1"
#define SERIES_SYMBOLS(X) X(opal_pmix) X(opal_info_t_class) X(opal_info_dup) X(opal_info_set)
