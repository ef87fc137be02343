/* Publishes and fetches worker addresses. Open MPI's OPAL_MODEX macros are not used, because they call
 * functions that some PMIx releases lack. */
#include "btl/host.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

bool btl_uct_shim_publish(const char *key, const uint8_t *address, size_t len)
{
    pmix_value_t value = {.type = PMIX_BYTE_OBJECT, .data.bo = {.bytes = (char *) address, .size = len}};
    return PMIX_SUCCESS == host.PMIx_Put(PMIX_GLOBAL, key, &value);
}

struct job {
    struct job *next;
    uint32_t id;
    pmix_nspace_t nspace;
};

/* Open MPI forgets the jobs' namespaces before it closes the pml, whose last sends may still open endpoints. */
static struct job *_Atomic jobs;

static void find_namespace(pmix_nspace_t nspace, uint32_t id)
{
    struct job *job = jobs;
    while (job && job->id != id) job = job->next;
    if (OPAL_SUCCESS != host.opal_pmix_convert_jobid(nspace, id)) {
        if (job) memcpy(nspace, job->nspace, sizeof job->nspace);
    } else if (!job && (job = malloc(sizeof *job))) {
        *job = (struct job){.next = jobs, .id = id};
        memcpy(job->nspace, nspace, sizeof job->nspace);
        while (!atomic_compare_exchange_weak(&jobs, &job->next, job)) continue;
    }
}

uint8_t *btl_uct_shim_look_up(const char *key, struct btl_uct_name name, bool may_wait, size_t *len)
{
    pmix_info_t cached = {.key = PMIX_OPTIONAL, .value = {.type = PMIX_BOOL, .data.flag = true}};
    pmix_proc_t process = {.rank = name.rank};
    pmix_value_t *value = NULL;
    find_namespace(process.nspace, name.job);
    if (PMIX_SUCCESS != host.PMIx_Get(&process, key, may_wait ? NULL : &cached, !may_wait, &value) || !value) {
        return NULL;
    }
    uint8_t *address = (uint8_t *) value->data.bo.bytes;
    *len = value->data.bo.size;
    free(value);
    return address;
}

uint32_t modex_job_size(void)
{
    return host.opal_process_info->num_procs;
}
