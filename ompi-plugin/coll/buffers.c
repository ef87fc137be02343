/* coll/uct: translates Open MPI's datatypes and operations for the plugin. */
#include "coll/coll.h"

#include "common/elements.h"
#include "series_coll.h"

#include <stdlib.h>

void buffers_prepare(void)
{
    elements_bind();
    host.has_devices = series_has_devices();
}

bool describe_reduction(struct coll_uct_call *call, ompi_op_t *op, ompi_datatype_t *type)
{
    call->element = element_of(type);
    call->element_size = type->super.size;
    return call->element <= BTL_UCT_ELEMENT_FLOAT && operator_of(op, &call->op) && call->op <= BTL_UCT_OPERATOR_MAX;
}

void *buffer_open(struct buffer *buffer, bool is_read)
{
    const opal_datatype_t *type = &buffer->type->super;
    if (!host.has_devices && opal_datatype_is_contiguous_memory_layout(type, buffer->count)) {
        return (void *) ((uintptr_t) buffer->start + type->true_lb);
    }
    int len = type->size * buffer->count;
    buffer->copy = malloc(len);
    if (buffer->copy && is_read
        && host.ompi_datatype_sndrcv(buffer->start, buffer->count, buffer->type, buffer->copy, len, (ompi_datatype_t *) host.ompi_mpi_packed)) {
        buffer_close(buffer, false);
    }
    return buffer->copy;
}

int buffer_close(struct buffer *buffer, bool was_written)
{
    int status = OMPI_SUCCESS;
    if (buffer->copy) {
        if (was_written) {
            int len = buffer->type->super.size * buffer->count;
            status = host.ompi_datatype_sndrcv(buffer->copy, len, (ompi_datatype_t *) host.ompi_mpi_packed, buffer->start, buffer->count, buffer->type);
        }
        free(buffer->copy);
        buffer->copy = NULL;
    }
    return status;
}
