/* Open MPI 4.1 has no accelerator framework, and never hands this BTL a buffer in GPU memory. */
#include "btl/host.h"

/* Rust compares *check_addr with without_devices, and skips the check for GPU memory if they are equal. */
static const uintptr_t no_check_addr;
struct btl_uct_accelerator btl_uct_shim_accelerator = {.check_addr = &no_check_addr};

void btl_uct_shim_bind_accelerator(void)
{
}

bool btl_uct_shim_is_on_device(const void *buffer)
{
    (void) buffer;
    return false;
}

bool btl_uct_shim_allocation_at(const void *buffer, uint64_t *id)
{
    (void) buffer, (void) id;
    return false;
}

int btl_uct_shim_device_copy(void *to, const void *from, size_t len)
{
    (void) to, (void) from, (void) len;
    return OPAL_ERR_NOT_SUPPORTED;
}
