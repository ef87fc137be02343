/* The coll interface of Open MPI 6.0. */
#pragma once

#include "series/5.0/coll_shared.h"

#define SERIES_COLL_VERSION MCA_COLL_BASE_VERSION_3_0_0

/* Whether a module must put its functions into the communicator, and take them out again. */
#define SERIES_COLL_INSTALLS_ITSELF true
