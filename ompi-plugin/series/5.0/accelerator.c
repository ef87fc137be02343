/* Reaches GPU memory through Open MPI's accelerator framework. */
#include "btl/host.h"

#include <string.h>

_Static_assert(BTL_UCT_FLAGS_ACCELERATOR_GET == MCA_BTL_FLAGS_ACCELERATOR_GET, "the flag that Rust sets");

/* Rust compares *check_addr with without_devices, and skips the check for GPU memory if they are equal. */
static const uintptr_t no_check_addr;
struct btl_uct_accelerator btl_uct_shim_accelerator = {.check_addr = &no_check_addr};

void btl_uct_shim_bind_accelerator(void)
{
    bool is_null = 0 == strcmp(host.opal_accelerator_base_selected_component->base_version.mca_component_name, "null");
    btl_uct_shim_accelerator = (struct btl_uct_accelerator){
        .check_addr = (const uintptr_t *) &host.opal_accelerator->check_addr,
        .without_devices = is_null ? (uintptr_t) host.opal_accelerator->check_addr : 0,
    };
}

bool btl_uct_shim_is_on_device(const void *buffer)
{
    int device;
    uint64_t flags;
    return host.opal_accelerator->check_addr(buffer, &device, &flags) > 0;
}

bool btl_uct_shim_allocation_at(const void *buffer, uint64_t *id)
{
    int device;
    uint64_t flags = 0;
    opal_accelerator_buffer_id_t found = 0;
    bool stays = host.opal_accelerator->check_addr(buffer, &device, &flags) > 0 && !(flags & MCA_ACCELERATOR_FLAGS_UNIFIED_MEMORY)
                 && OPAL_SUCCESS == host.opal_accelerator->get_buffer_id(device, buffer, &found);
    *id = found;
    return stays;
}

/* Asking where a buffer is also gives a thread that has no CUDA context the buffer's. Without one, mem_copy fails. */
int btl_uct_shim_device_copy(void *to, const void *from, size_t len)
{
    bool is_from_device = btl_uct_shim_is_on_device(from), is_to_device = btl_uct_shim_is_on_device(to);
    if (!is_from_device && !is_to_device) {
        memmove(to, from, len);
        return OPAL_SUCCESS;
    }
    return host.opal_accelerator->mem_copy(MCA_ACCELERATOR_NO_DEVICE_ID, MCA_ACCELERATOR_NO_DEVICE_ID, to, from, len,
                                           !is_from_device ? MCA_ACCELERATOR_TRANSFER_HTOD
                                           : is_to_device  ? MCA_ACCELERATOR_TRANSFER_DTOD
                                                           : MCA_ACCELERATOR_TRANSFER_DTOH);
}
