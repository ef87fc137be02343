#include "common/elements.h"

#include "common/host_symbols.h"

#include <stdio.h>
#include <string.h>

struct elements elements;

/* GCC has floats of 2 bytes from version 12 on. Without them, those types have no arithmetic. */
#ifdef __FLT16_MAX__
#define IF_HALF(names) names
#else
#define IF_HALF(names)
#endif

/* Open MPI's symbols, without their prefix ompi_mpi_. Like Open MPI, we take bytes and characters for integers. */
static const char *const TYPES[] = {
    [BTL_UCT_ELEMENT_SIGNED] = "char signed_char short int long long_long_int int8_t int16_t int32_t int64_t aint offset "
                               "count wchar integer integer1 integer2 integer4 integer8 integer16",
    [BTL_UCT_ELEMENT_UNSIGNED] = "byte character unsigned_char unsigned_short unsigned unsigned_long unsigned_long_long "
                                 "uint8_t uint16_t uint32_t uint64_t",
    [BTL_UCT_ELEMENT_FLOAT] = IF_HALF("short_float real2 ") "float double real dblprec real4 real8 real16",
    [BTL_UCT_ELEMENT_LOGICAL] = "c_bool cxx_bool logical logical1 logical2 logical4 logical8 logical16",
    [BTL_UCT_ELEMENT_COMPLEX] = IF_HALF("c_short_float_complex cxx_sfltcplex complex4 ") "c_complex c_float_complex "
                                "c_double_complex cxx_cplex cxx_dblcplex cplex dblcplex complex8 complex16 complex32",
    [BTL_UCT_ELEMENT_LONG_DOUBLE] = "long_double",
    [BTL_UCT_ELEMENT_LONG_DOUBLE_COMPLEX] = "c_long_double_complex cxx_ldblcplex ldblcplex",
    [BTL_UCT_ELEMENT_SIGNED_PAIR] = "2int 2integer long_int",
    [BTL_UCT_ELEMENT_SHORT_PAIR] = "short_int",
    [BTL_UCT_ELEMENT_FLOAT_PAIR] = "float_int double_int",
    [BTL_UCT_ELEMENT_LONG_DOUBLE_PAIR] = "longdbl_int",
    [BTL_UCT_ELEMENT_REAL_PAIR] = "2real 2dblprec",
    [BTL_UCT_ELEMENT_OPAQUE] = "packed 2cplex 2dblcplex",
};

static const char *const OPERATOR_NAMES[OPERATORS] = {
    [BTL_UCT_OPERATOR_SUM] = "sum",
    [BTL_UCT_OPERATOR_MIN] = "min",
    [BTL_UCT_OPERATOR_MAX] = "max",
    [BTL_UCT_OPERATOR_PRODUCT] = "prod",
    [BTL_UCT_OPERATOR_LOGICAL_AND] = "land",
    [BTL_UCT_OPERATOR_LOGICAL_OR] = "lor",
    [BTL_UCT_OPERATOR_LOGICAL_XOR] = "lxor",
    [BTL_UCT_OPERATOR_BIT_AND] = "band",
    [BTL_UCT_OPERATOR_BIT_OR] = "bor",
    [BTL_UCT_OPERATOR_BIT_XOR] = "bxor",
    [BTL_UCT_OPERATOR_MIN_LOCATION] = "minloc",
    [BTL_UCT_OPERATOR_MAX_LOCATION] = "maxloc",
    [BTL_UCT_OPERATOR_REPLACE] = "replace",
    [BTL_UCT_OPERATOR_NO_OP] = "no_op",
};

void elements_bind(void)
{
    char symbol[64];
    for (btl_uct_element element = 0; element <= BTL_UCT_ELEMENT_OPAQUE; element++) {
        for (const char *name = TYPES[element]; *name; name += strspn(name, " ")) {
            int len = strcspn(name, " ");
            snprintf(symbol, sizeof symbol, "ompi_mpi_%.*s", len, name);
            const ompi_datatype_t *type = host_find(symbol);
            if (type && (unsigned) type->d_f_to_c_index < PREDEFINED_TYPES) {
                elements.types[type->d_f_to_c_index] = type;
                elements.of_type[type->d_f_to_c_index] = element;
            }
            name += len;
        }
    }
    for (int i = 0; i < OPERATORS; i++) {
        snprintf(symbol, sizeof symbol, "ompi_mpi_op_%s", OPERATOR_NAMES[i]);
        elements.operators[i] = host_need(symbol);
    }
}

/* MPI_Type_create_f90_real and its like make a predefined copy of a type, and name it after that. */
btl_uct_element element_by_name(const ompi_datatype_t *type)
{
    static const char prefix[] = "COMBINER ";
    bool is_copy = ompi_datatype_is_predefined(type) && 0 == strncmp(type->name, prefix, strlen(prefix));
    for (int i = 0; is_copy && i < PREDEFINED_TYPES; i++) {
        if (elements.types[i] && 0 == strcmp(elements.types[i]->name, type->name + strlen(prefix))) {
            return elements.of_type[i];
        }
    }
    return BTL_UCT_ELEMENT_OPAQUE;
}
