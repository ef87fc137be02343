/* Open MPI's datatype engine, for data with gaps or in a GPU's memory. */
#pragma once

#include "common/objects.h"

#include "ompi/datatype/ompi_datatype.h"

/* Looks up what the other functions need. */
void convertors_bind(void);
/* It does not retain the type. May return null. */
opal_convertor_t *new_convertor(void *buffer, size_t count, ompi_datatype_t *type, bool is_receive);
/* Copies all of a buffer to `packed`, or with `unpacks` from there. False if there is no memory. */
bool convert_all(void *buffer, size_t count, ompi_datatype_t *type, void *packed, bool unpacks);
