/* The BTL interface of Open MPI 5.0. */
#pragma once

#include "btl/host.h"

/* The module's flags that other series lack. */
#define SERIES_BTL_FLAGS MCA_BTL_FLAGS_RDMA_REMOTE_COMPLETION

/* `btl_flush` follows the field that stores this MCA parameter. Where Open MPI does not register the
 * parameter, it follows SERIES_BEFORE_FLUSH_FIELD. */
#define SERIES_BEFORE_FLUSH_PARAMETER "accelerator_max_send_size"
#define SERIES_BEFORE_FLUSH_FIELD btl_accelerator_max_send_size

/* The flags of a convertor whose data is in GPU memory. */
#define SERIES_CONVERTOR_ON_DEVICE (CONVERTOR_ACCELERATOR | CONVERTOR_ACCELERATOR_UNIFIED)

/* Passes a received message to the active-message callback of its tag. */
static inline void series_call_handler(const mca_btl_active_message_callback_t *handler, uint8_t tag,
                                       mca_btl_base_segment_t *segment, struct mca_btl_base_endpoint_t *endpoint)
{
    mca_btl_base_receive_descriptor_t descriptor = {endpoint, segment, 1, tag, handler->cbdata};
    handler->cbfunc(module_in_use, &descriptor);
}
