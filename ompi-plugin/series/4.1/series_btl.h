/* The BTL interface of Open MPI 4.1. */
#pragma once

#include "btl/host.h"

/* The module's flags that other series lack. */
#define SERIES_BTL_FLAGS 0

/* `btl_flush` follows the field that stores this MCA parameter. Where Open MPI does not register the
 * parameter, it follows SERIES_BEFORE_FLUSH_FIELD. */
#define SERIES_BEFORE_FLUSH_PARAMETER "cuda_max_send_size"
#define SERIES_BEFORE_FLUSH_FIELD btl_ft_event

/* The flags of a convertor whose data is in GPU memory. */
#define SERIES_CONVERTOR_ON_DEVICE (CONVERTOR_CUDA | CONVERTOR_CUDA_UNIFIED)

/* Passes a received message to the active-message callback of its tag. */
static inline void series_call_handler(const mca_btl_active_message_callback_t *handler, uint8_t tag,
                                       mca_btl_base_segment_t *segment, struct mca_btl_base_endpoint_t *endpoint)
{
    /* The callbacks read only the segments, so the rest stays uninitialised. */
    mca_btl_base_descriptor_t descriptor;
    descriptor.des_segments = segment;
    descriptor.des_segment_count = 1;
    (void) endpoint;
    handler->cbfunc(module_in_use, tag, &descriptor, handler->cbdata);
}
