/* Open MPI 4.1 implements OpenSHMEM 1.4, whose spml functions every series has. */
#pragma once

#include "spml/spml.h"

static inline void series_fill_spml(mca_spml_base_module_t *module)
{
    (void) module;
}
