/* coll/uct: translates Open MPI's datatypes and operations for the plugin. */
#include "coll/coll.h"

#include "series_coll.h"

#include <stdlib.h>

#define SIGNED(name) {"ompi_mpi_" #name, COLL_UCT_ELEMENT_SIGNED, NULL}
#define UNSIGNED(name) {"ompi_mpi_" #name, COLL_UCT_ELEMENT_UNSIGNED, NULL}
#define FLOAT(name) {"ompi_mpi_" #name, COLL_UCT_ELEMENT_FLOAT, NULL}

/* The datatypes that coll/uct reduces. The search is linear, so the commonest come first. */
static struct {
    const char *symbol;
    enum coll_uct_element element;
    const ompi_datatype_t *type;
} reducible[] = {
    FLOAT(double), SIGNED(int), FLOAT(dblprec), SIGNED(integer), SIGNED(long), FLOAT(float), FLOAT(real),
    SIGNED(long_long_int), SIGNED(short), SIGNED(signed_char), UNSIGNED(unsigned), UNSIGNED(unsigned_long),
    UNSIGNED(unsigned_long_long), UNSIGNED(unsigned_short), UNSIGNED(unsigned_char), SIGNED(int8_t), SIGNED(int16_t),
    SIGNED(int32_t), SIGNED(int64_t), UNSIGNED(uint8_t), UNSIGNED(uint16_t), UNSIGNED(uint32_t), UNSIGNED(uint64_t),
    SIGNED(aint), SIGNED(offset), SIGNED(count), SIGNED(integer1), SIGNED(integer2), SIGNED(integer4), SIGNED(integer8),
    FLOAT(real4), FLOAT(real8),
};
enum { REDUCIBLE_TYPES = sizeof reducible / sizeof *reducible };

void buffers_prepare(void)
{
    for (int i = 0; i < REDUCIBLE_TYPES; i++) {
        reducible[i].type = host_find(reducible[i].symbol);
    }
    host.has_devices = series_has_devices();
}

bool describe_reduction(struct coll_uct_call *call, ompi_op_t *op, ompi_datatype_t *type)
{
    if (op == (ompi_op_t *) host.ompi_mpi_op_sum) {
        call->op = COLL_UCT_OPERATOR_SUM;
    } else if (op == (ompi_op_t *) host.ompi_mpi_op_min) {
        call->op = COLL_UCT_OPERATOR_MIN;
    } else if (op == (ompi_op_t *) host.ompi_mpi_op_max) {
        call->op = COLL_UCT_OPERATOR_MAX;
    } else {
        return false;
    }
    for (int i = 0; i < REDUCIBLE_TYPES; i++) {
        if (reducible[i].type == type) {
            call->element = reducible[i].element;
            call->element_size = type->super.size;
            return true;
        }
    }
    return false;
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
