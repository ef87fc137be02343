/* Publishes and fetches worker addresses. Open MPI's OPAL_MODEX macros are not used, because they call
 * functions that some PMIx releases lack. */
#include "btl/host.h"

#include <stdlib.h>

/* Frees a value without OBJ_RELEASE, which refers to a symbol of Open MPI. */
static void destruct(opal_value_t *value)
{
    for (opal_destruct_t *step = value->super.super.obj_class->cls_destruct_array; *step; step++) {
        (*step)(&value->super.super);
    }
    free(value);
}

bool btl_uct_shim_publish(const char *key, const uint8_t *address, size_t len)
{
    opal_value_t value = {.key = (char *) key, .type = OPAL_BYTE_OBJECT, .data.bo = {.bytes = (uint8_t *) address, .size = len}};
    return OPAL_SUCCESS == host.opal_pmix->put(OPAL_PMIX_GLOBAL, &value);
}

static opal_value_t *fetch(opal_process_name_t name, const char *key)
{
    opal_value_t *value = NULL;
    return OPAL_SUCCESS == host.opal_pmix->get(&name, key, NULL, &value) ? value : NULL;
}

/* A caller that may not wait is probing for the key of a later MPI session, and 4.1 has no sessions. */
uint8_t *btl_uct_shim_look_up(const char *key, struct btl_uct_name name, bool may_wait, size_t *len)
{
    opal_value_t *value = may_wait ? fetch((opal_process_name_t){.jobid = name.job, .vpid = name.rank}, key) : NULL;
    if (!value) {
        return NULL;
    }
    uint8_t *address = value->data.bo.bytes;
    *len = value->data.bo.size;
    value->data.bo.bytes = NULL;
    destruct(value);
    return address;
}

uint32_t modex_job_size(void)
{
    opal_process_name_t job = {.jobid = host.opal_proc_local_get()->proc_name.jobid, .vpid = OPAL_VPID_WILDCARD};
    opal_value_t *value = fetch(job, OPAL_PMIX_JOB_SIZE);
    uint32_t size = value ? value->data.uint32 : 1;
    if (value) {
        destruct(value);
    }
    return size;
}
