/* What osc/uct needs of Open MPI 6.0. */
#pragma once

#include "series/5.0/series_osc.h"

#undef SERIES_OSC_VERSION
#define SERIES_OSC_VERSION OMPI_OSC_BASE_VERSION_4_0_0
