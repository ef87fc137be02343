/* The coll interface of Open MPI 5.0. */
#pragma once

#include "coll_shared.h"

#define SERIES_COLL_VERSION MCA_COLL_BASE_VERSION_2_4_0

/* Whether a module must put its functions into the communicator, and take them out again. */
#define SERIES_COLL_INSTALLS_ITSELF false
