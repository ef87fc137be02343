/* Open MPI's headers for these include fint_2_int.h, which Debian's packages do not ship.
 * Versions: 4.1 and 5.0, as Debian packages them.
 * Test: scripts/lint-c, which compiles against those packages. */
#pragma once

#include "ompi_config.h"

#include "opal/class/opal_object.h"

extern opal_class_t ompi_coll_base_nbc_request_t_class;
typedef struct ompi_op_t ompi_op_t;
