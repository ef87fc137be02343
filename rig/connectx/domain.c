/* UCT's calls on components, domains, configurations and keys. Those on any object but ours go to UCX. */
#include "nic.h"

#include <sys/mman.h>
#include <sys/prctl.h>

struct counts counts;
struct device devices[DEVICES];

/* Each component is its name. */
static const char NAMES[][8] = {"ib", "xpmem", "knem"};
#define COMPONENT ((uct_component_h) NAMES[0])
#define IS_OURS(component) ((uintptr_t) (component) - (uintptr_t) NAMES < sizeof NAMES)
/* A caller releases one configuration before it reads the next. */
static _Thread_local struct config config;

void stop(const char *kind, const char *what)
{
    fprintf(stderr, "nic: %s: %s\n", kind, what);
    abort();
}

int knob(const char *name, int otherwise)
{
    return getenv(name) ? atoi(getenv(name)) : otherwise;
}

bool is_marked(const char *name, const struct device *device)
{
    return knob(name, 0) >> (device - devices) & 1;
}

struct device *device_of(uct_md_h md)
{
    return (uintptr_t) md - (uintptr_t) devices < sizeof devices ? (struct device *) md : NULL;
}

/* UCP would use private parts of the component, so it is not shown one. */
ucs_status_t uct_query_components(uct_component_h **list, unsigned *count)
{
    Dl_info caller;
    ucs_status_t status = REAL(uct_query_components)(list, count);
    if (status == UCS_OK && !(dladdr(__builtin_return_address(0), &caller) && strstr(caller.dli_fname, "libucp"))) {
        *list = realloc(*list, (*count + 3) * sizeof **list);
        for (int i = 0; i < (knob("NIC_MODULES", 0) ? 3 : 1); i++) {
            (*list)[(*count)++] = (uct_component_h) NAMES[i];
        }
    }
    return status;
}

ucs_status_t uct_component_query(uct_component_h component, uct_component_attr_t *attr)
{
    if (!IS_OURS(component)) {
        return REAL(uct_component_query)(component, attr);
    }
    strcpy(attr->name, (const char *) component);
    attr->md_resource_count = component == COMPONENT ? knob("NIC_DEVICES", 1) : 1;
    unsigned first = knob("NIC_FIRST", 0);
    NEED(first + attr->md_resource_count <= DEVICES);
    if (attr->field_mask & UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES) {
        for (unsigned i = 0; i < attr->md_resource_count; i++) {
            /* UCX lists devices in no useful order. */
            unsigned number = first + attr->md_resource_count - 1 - i;
            sprintf(attr->md_resources[i].md_name, component == COMPONENT ? "mlx5_%u" : attr->name, number);
        }
    }
    return UCS_OK;
}

/* Configurations */

static void *new_config(void)
{
    config = (struct config){.queue_len = 4095};
    return &config;
}

ucs_status_t uct_md_config_read(uct_component_h component, const char *prefix, const char *file,
                                       uct_md_config_t **made)
{
    if (!IS_OURS(component)) {
        return REAL(uct_md_config_read)(component, prefix, file, made);
    }
    *made = new_config();
    return UCS_OK;
}

ucs_status_t uct_md_iface_config_read(uct_md_h md, const char *transport, const char *prefix, const char *file,
                                             uct_iface_config_t **made)
{
    if (!device_of(md)) {
        return REAL(uct_md_iface_config_read)(md, transport, prefix, file, made);
    }
    *made = new_config();
    config.queue_len = knob("UCX_IB_RX_QUEUE_LEN", config.queue_len);
    if (transport[1] == 'c') {
        config.queue_len = knob("UCX_RC_RX_QUEUE_LEN", config.queue_len);
    }
    return UCS_OK;
}

ucs_status_t uct_config_modify(void *any, const char *name, const char *value)
{
    if (any != &config) {
        return REAL(uct_config_modify)(any, name, value);
    }
    if (strstr(name, "RX_QUEUE_LEN")) {
        config.queue_len = atoi(value);
    }
    if (strstr(name, "DDP_ENABLE")) {
        if (strcmp(name, "RC_DDP_ENABLE")) {
            return UCS_ERR_NO_ELEM;
        }
        config.places_in_order = value[0] == 'n';
    }
    return UCS_OK;
}

ucs_status_t uct_config_get(void *any, const char *name, char *value, size_t room)
{
    return any == &config ? UCS_ERR_NO_ELEM : REAL(uct_config_get)(any, name, value, room);
}

void uct_config_release(void *any)
{
    if (any != &config) {
        REAL(uct_config_release)(any);
    }
}

/* Domains */

ucs_status_t uct_md_open(uct_component_h component, const char *name, const uct_md_config_t *settings,
                                uct_md_h *made)
{
    if (component != COMPONENT) {
        return IS_OURS(component) ? UCS_ERR_NO_DEVICE : REAL(uct_md_open)(component, name, settings, made);
    }
    struct device *device = &devices[atoi(name + strlen("mlx5_"))];
    if (is_marked("NIC_BROKEN", device)) {
        return UCS_ERR_IO_ERROR;
    }
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    device->opened++;
    *made = (uct_md_h) device;
    return UCS_OK;
}

void uct_md_close(uct_md_h md)
{
    struct device *device = device_of(md);
    if (!device) {
        REAL(uct_md_close)(md);
    } else if (--device->opened == 0) {
        RULE(!device->ifaces && !device->regions, "a domain outlives its interfaces and registrations");
    }
}

ucs_status_t uct_md_query(uct_md_h md, uct_md_attr_t *attr)
{
    if (!device_of(md)) {
        return REAL(uct_md_query)(md, attr);
    }
    *attr = (uct_md_attr_t){
        .cap = {.max_reg = SIZE_MAX,
                .flags = UCT_MD_FLAG_REG | UCT_MD_FLAG_NEED_MEMH | UCT_MD_FLAG_NEED_RKEY,
                .reg_mem_types = 1 << UCS_MEMORY_TYPE_HOST | knob("NIC_GPU", 0) << UCS_MEMORY_TYPE_CUDA},
        .component_name = "ib",
        .rkey_packed_size = sizeof(uct_rkey_t),
    };
    memset(&attr->local_cpus, is_marked("NIC_FAR", device_of(md)) ? 0 : 0xFF, sizeof attr->local_cpus);
    return UCS_OK;
}

ucs_status_t uct_md_query_tl_resources(uct_md_h md, uct_tl_resource_desc_t **list, unsigned *count)
{
    if (!device_of(md)) {
        return REAL(uct_md_query_tl_resources)(md, list, count);
    }
    const char *transports[] = {getenv("NIC_TRANSPORT"), "ud_mlx5", "rc_gda"};
    NEED(transports[0]);
    *list = calloc(3, sizeof **list);
    *count = is_marked("NIC_DOWN", device_of(md)) ? 0 : knob("NIC_MODULES", 0) ? 3 : 2;
    for (unsigned i = 0; i < *count; i++) {
        snprintf((*list)[i].tl_name, sizeof (*list)[i].tl_name, "%s", transports[i]);
        sprintf((*list)[i].dev_name, "mlx5_%d:1", (int) (device_of(md) - devices));
        (*list)[i].dev_type = UCT_DEVICE_TYPE_NET;
    }
    return UCS_OK;
}

ucs_status_t uct_iface_open(uct_md_h md, uct_worker_h worker, const uct_iface_params_t *params,
                                   const uct_iface_config_t *settings, uct_iface_h *made)
{
    return device_of(md) ? iface_open(device_of(md), worker, params, (const struct config *) settings, made)
                         : REAL(uct_iface_open)(md, worker, params, settings, made);
}

/* Workers are UCX's own, and only their thread modes are noted. */

static _Atomic uct_worker_h serialized[ENDPOINTS];
static atomic_int serialized_count;

ucs_status_t uct_worker_create(ucs_async_context_t *async, ucs_thread_mode_t mode, uct_worker_h *made)
{
    ucs_status_t status = REAL(uct_worker_create)(async, mode, made);
    if (status == UCS_OK && mode != UCS_THREAD_MODE_SINGLE) {
        serialized[serialized_count++ % ENDPOINTS] = *made;
    }
    return status;
}

bool is_serialized(uct_worker_h worker)
{
    int i = 0;
    while (i < ENDPOINTS && serialized[i] != worker) {
        i++;
    }
    return i < ENDPOINTS;
}

/* Registrations and keys */

/* The stand-in for a GPU sets it, to say where its bytes are. */
void *(*nic_gpu_backing)(const void *address, size_t len);

ucs_status_t uct_md_mem_reg(uct_md_h md, void *start, size_t len, unsigned flags, uct_mem_h *made)
{
    struct device *device = device_of(md);
    if (!device) {
        return REAL(uct_md_mem_reg)(md, start, len, flags, made);
    }
    RULE(len > 0, "a registration is not empty");
    /* Whatever the flags, UCX asks the kernel for pages that can be written. */
    char *bytes = nic_gpu_backing && knob("NIC_GPU", 0) ? nic_gpu_backing(start, len) : start;
    size_t offset = (uintptr_t) bytes % getpagesize();
    if (madvise(bytes - offset, offset + len, MADV_POPULATE_WRITE) != 0) {
        return UCS_ERR_IO_ERROR;
    }
    *made = (uct_mem_h) region_add(device - devices, start, len, flags, bytes - (char *) start);
    counts.writable_bytes += flags & UCT_MD_MEM_ACCESS_REMOTE_PUT ? len : 0;
    device->regions++;
    counts.registrations++;
    return UCS_OK;
}

ucs_status_t uct_md_mem_dereg(uct_md_h md, uct_mem_h handle)
{
    if (!device_of(md)) {
        return REAL(uct_md_mem_dereg)(md, handle);
    }
    region_remove((uct_rkey_t) handle);
    device_of(md)->regions--;
    return UCS_OK;
}

ucs_status_t uct_md_mkey_pack(uct_md_h md, uct_mem_h handle, void *packed)
{
    if (!device_of(md)) {
        return REAL(uct_md_mkey_pack)(md, handle, packed);
    }
    counts.atomic_keys += !!(region_access((uct_rkey_t) handle) & UCT_MD_MEM_ACCESS_REMOTE_ATOMIC);
    memcpy(packed, &handle, sizeof(uct_rkey_t));
    return UCS_OK;
}

ucs_status_t uct_rkey_unpack(uct_component_h component, const void *packed, uct_rkey_bundle_t *key)
{
    if (component != COMPONENT) {
        return REAL(uct_rkey_unpack)(component, packed, key);
    }
    memcpy(&key->rkey, packed, sizeof key->rkey);
    return UCS_OK;
}

ucs_status_t uct_rkey_release(uct_component_h component, const uct_rkey_bundle_t *key)
{
    return component == COMPONENT ? UCS_OK : REAL(uct_rkey_release)(component, key);
}

__attribute__((destructor)) static void print_counts(void)
{
#define FORMAT(name) " " #name "=%ld"
#define VALUE(name) , (long) counts.name
    if (counts.frames || counts.registrations) {
        fprintf(stderr, "nic: counts:" COUNTERS(FORMAT) "\n" COUNTERS(VALUE));
    }
    for (int i = 0; i < DEVICES; i++) {
        if (devices[i].posts) {
            fprintf(stderr, "nic: counts: frames_%d=%ld bytes_%d=%ld\n", i, (long) devices[i].frames, i, (long) devices[i].bytes);
        }
    }
}
