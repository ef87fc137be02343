/* The members of Open MPI's groups. */
#pragma once

#include "btl_uct.h"
#include "series_group.h"

/* `group` is an ompi_group_t. It only reads memory, so any thread may call it. */
static inline struct btl_uct_name name_in_group(void *group, int rank)
{
    ompi_proc_t *process = series_member(group, rank);
    opal_process_name_t name = ompi_proc_is_sentinel(process) ? ompi_proc_sentinel_to_name((uintptr_t) process)
                                                              : process->super.proc_name;
    return (struct btl_uct_name){.job = name.jobid, .rank = name.vpid};
}
