/* Looks up Open MPI's symbols, and checks that its ABI is the one that we were built for. */
#include "btl/host.h"

#include "compat/osc_rdma.h"
#include "series/supported.h"

#include <stdio.h>

struct host host;

const void *host_parameter(const char *framework, const char *component, const char *name)
{
    const void *storage = NULL;
    int index = host.mca_base_var_find ? host.mca_base_var_find("opal", framework, component, name) : -1;
    if (index >= 0) {
        host.mca_base_var_get_value(index, &storage, NULL, NULL);
    }
    return storage;
}

/* The name of a struct whose size in the running Open MPI is not that in our headers, or null. */
static const char *differing_struct(void)
{
    /* A CUDA build appends two pointers to the convertor. That is harmless, because we read only its start. */
    size_t convertor = host.opal_convertor_t_class->cls_sizeof, cuda_tail = 2 * sizeof(void *);
    if (host.opal_object_t_class->cls_sizeof != sizeof(opal_object_t)) {
        return "opal_object_t";
    }
    if (host.opal_free_list_item_t_class->cls_sizeof != sizeof(opal_free_list_item_t)) {
        return "opal_free_list_item_t";
    }
    if (host.opal_proc_t_class->cls_sizeof != sizeof(opal_proc_t)) {
        return "opal_proc_t";
    }
    if (!osc_rdma_window_size_matches()) {
        return "ompi_win_t";
    }
    bool is_compatible = convertor + cuda_tail >= sizeof(opal_convertor_t)
                         && convertor <= sizeof(opal_convertor_t) + cuda_tail;
    return is_compatible ? NULL : "opal_convertor_t";
}

const char *host_bind(void)
{
    static char refusal[400];
    const char *missing = NULL, *differing;
#define BIND(name) missing = (host.name = host_find(#name)) ? missing : #name;
    HOST_SYMBOLS(BIND)
#undef BIND
    host.mpi_state = host_find("ompi_mpi_state");
    host.version = host_find("opal_version_string");

    /* A packager may replace the version string with any text. Then the series counts as ours if all of
     * its symbols are there. */
    int major, minor;
    if (!host.version || 2 != sscanf(host.version, "%d.%d", &major, &minor)) {
        host.version = missing ? "of another series" : SERIES;
        major = OPAL_MAJOR_VERSION, minor = OPAL_MINOR_VERSION;
    }
    if (major != OPAL_MAJOR_VERSION || minor != OPAL_MINOR_VERSION || missing) {
        snprintf(refusal, sizeof refusal,
                 "this plugin was built for Open MPI " SERIES ", and the host is Open MPI %.40s. "
                 "Build it for the host's series: " REBUILD_COMMAND ".",
                 host.version);
    } else if ((differing = differing_struct())) {
        snprintf(refusal, sizeof refusal,
                 "the size of %s in this Open MPI %.40s is not the one that the plugin was built for, "
                 "as between a debug build and an ordinary one. Build it with the host's own headers: "
                 "make plugin OMPI_HEADERS=DIR.",
                 differing, host.version);
    } else {
        return NULL;
    }
    return refusal;
}
