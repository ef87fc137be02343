/* Open MPI's predefined datatypes and operations, in the plugin's words. */
#pragma once

#include "common/objects.h"

#include "ompi/datatype/ompi_datatype.h"

#include "btl_uct.h"

/* More than there are predefined datatypes, which have the first Fortran handles. */
enum { PREDEFINED_TYPES = 128, OPERATORS = BTL_UCT_OPERATOR_NO_OP + 1 };

extern struct elements {
    const ompi_datatype_t *types[PREDEFINED_TYPES];
    btl_uct_element of_type[PREDEFINED_TYPES];
    const void *operators[OPERATORS];
} elements;

/* Looks them up. */
void elements_bind(void);
/* For a datatype that is not in the table. */
__attribute__((cold)) btl_uct_element element_by_name(const ompi_datatype_t *type);

/* wide_floats.c. Combines `len` bytes of elements, each of `size` bytes, into the first buffer. */
void combine_wide_floats(btl_uct_operator op, btl_uct_element element, size_t size, void *into, const void *from, size_t len);

static inline bool is_in_table(const ompi_datatype_t *type)
{
    return (unsigned) type->d_f_to_c_index < PREDEFINED_TYPES && elements.types[type->d_f_to_c_index] == type;
}

/* It is opaque unless the type is predefined. */
static inline btl_uct_element element_of(const ompi_datatype_t *type)
{
    return is_in_table(type) ? elements.of_type[type->d_f_to_c_index] : element_by_name(type);
}

/* False if the operation is the program's own. */
static inline bool operator_of(const void *op, btl_uct_operator *found)
{
#pragma GCC unroll 16
    for (*found = 0; *found < OPERATORS; ++*found) {
        if (elements.operators[*found] == op) {
            return true;
        }
    }
    return false;
}
