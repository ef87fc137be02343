/* What the files of osc/uct share. */
#pragma once

#include "common/objects.h"

#include "ompi/datatype/ompi_datatype.h"
#include "ompi/group/group.h"
#include "ompi/mca/osc/osc.h"
#include "ompi/win/win.h"

#include "btl_uct.h"
#include "common/host_symbols.h"
#include "series_counts.h"

#define PLUGIN_FUNCTIONS(X)                                                                        \
    X(open) X(close) X(vote) X(create) X(free) X(attach) X(detach) X(access) X(fence) X(begin)     \
    X(complete) X(wait) X(lock) X(unlock) X(lock_all) X(unlock_all) X(flush) X(flush_all) X(sync)  \
    X(report) X(short_put) X(short_get) X(short_accumulate) X(short_compare_swap) X(read)
#define HOST_SYMBOLS(X)                                                                            \
    X(ompi_request_t_class) X(ompi_group_translate_ranks) X(opal_datatype_basicDatatypes)          \
    X(ompi_datatype_get_single_predefined_type_from_args) X(opal_info_get_bool)                    \
    X(opal_infosubscribe_subscribe) X(PMPI_Allgather) X(PMPI_Allreduce) X(ompi_mpi_byte)           \
    X(ompi_mpi_int) X(ompi_mpi_op_min)

/* The functions of mca_btl_uct.so, without their prefix mca_osc_uct_. */
extern struct plugin {
#define MEMBER(name) __typeof__(mca_osc_uct_##name) *name;
    PLUGIN_FUNCTIONS(MEMBER)
#undef MEMBER
} plugin;

extern struct host {
    HOST_SYMBOLS(POINTER_TO)
} host;

struct module {
    ompi_osc_base_module_t super;
    struct osc_uct_window *window;
};

static inline struct osc_uct_window *window_of(const ompi_win_t *win)
{
    return ((const struct module *) win->w_osc_module)->window;
}

/* MPI's number for one of the plugin's classes. */
int mpi_class(enum osc_uct_class class);

/* Prints the error, if there is one, and returns what the call does. `win` may be null. */
static inline int status_of(osc_uct_error *error, const ompi_win_t *win, const char *call)
{
    return error ? mpi_class(plugin.report(win ? window_of(win) : NULL, error, call)) : OMPI_SUCCESS;
}

/* Each sets its functions in the module. */
void access_install(ompi_osc_base_module_t *module);
void sync_install(ompi_osc_base_module_t *module);

