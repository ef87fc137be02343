/* Publishing and fetching cards. The host's macros for this call more of PMIx than every PMIx has. */
#include "btl/host.h"

#include <stdlib.h>

#if OPAL_MAJOR_VERSION == 4

static void destruct(opal_value_t *value)
{
    for (opal_destruct_t *step = value->super.super.obj_class->cls_destruct_array; *step; step++) {
        (*step)(&value->super.super);
    }
    free(value);
}

bool btl_uct_shim_publish(const char *key, const uint8_t *card, size_t len)
{
    opal_value_t value = {.key = (char *) key, .type = OPAL_BYTE_OBJECT, .data.bo = {.bytes = (uint8_t *) card, .size = len}};
    return OPAL_SUCCESS == host.opal_pmix->put(OPAL_PMIX_GLOBAL, &value);
}

static opal_value_t *fetch(opal_process_name_t name, const char *key)
{
    opal_value_t *value = NULL;
    return OPAL_SUCCESS == host.opal_pmix->get(&name, key, NULL, &value) ? value : NULL;
}

/* 4.1 opens its components once, so there is no later key to try. */
uint8_t *btl_uct_shim_look_up(const char *key, struct btl_uct_name name, bool may_wait, size_t *len)
{
    opal_value_t *value = may_wait ? fetch((opal_process_name_t){.jobid = name.job, .vpid = name.rank}, key) : NULL;
    if (!value) {
        return NULL;
    }
    uint8_t *card = value->data.bo.bytes;
    *len = value->data.bo.size;
    value->data.bo.bytes = NULL;
    destruct(value);
    return card;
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

#else

bool btl_uct_shim_publish(const char *key, const uint8_t *card, size_t len)
{
    pmix_value_t value = {.type = PMIX_BYTE_OBJECT, .data.bo = {.bytes = (char *) card, .size = len}};
    return PMIX_SUCCESS == host.PMIx_Put(PMIX_GLOBAL, key, &value);
}

uint8_t *btl_uct_shim_look_up(const char *key, struct btl_uct_name name, bool may_wait, size_t *len)
{
    pmix_info_t cached = {.key = PMIX_OPTIONAL, .value = {.type = PMIX_BOOL, .data.flag = true}};
    pmix_proc_t process = {.rank = name.rank};
    pmix_value_t *value = NULL;
    host.opal_pmix_convert_jobid(process.nspace, name.job);
    if (PMIX_SUCCESS != host.PMIx_Get(&process, key, may_wait ? NULL : &cached, !may_wait, &value) || !value) {
        return NULL;
    }
    uint8_t *card = (uint8_t *) value->data.bo.bytes;
    *len = value->data.bo.size;
    free(value);
    return card;
}

uint32_t modex_job_size(void)
{
    return host.opal_process_info->num_procs;
}

#endif
