/* coll/uct: translates Open MPI's datatypes and operations for the plugin. */
#include "coll/coll.h"

#include "common/convertors.h"
#include "common/elements.h"
#include "series_coll.h"

#include <stdlib.h>

void buffers_prepare(void)
{
    elements_bind();
    convertors_bind();
    series_bind_accelerator();
}

bool describe_reduction(struct coll_uct_call *call, ompi_op_t *op, ompi_datatype_t *type)
{
    call->element = element_of(type);
    call->element_size = type->super.size;
    return operator_of(op, &call->op);
}

bool gather_blocks(struct call *call, int ranks, series_counts counts, series_displacements displacements)
{
    struct buffer *all = &call->output;
    ompi_datatype_t *type = all->type;
    ptrdiff_t first = 0;
    bool are_adjacent = true;
    all->count = 0;
    for (int rank = 0; rank < ranks; all->count += count_at(counts, rank++)) {
        first = all->count ? first : displacement_at(displacements, rank);
        are_adjacent &= !count_at(counts, rank) || displacement_at(displacements, rank) == first + (ptrdiff_t) all->count;
    }
    if (are_adjacent) {
        all->start = (void *) ((uintptr_t) all->start + first * (type->super.ub - type->super.lb));
        return true;
    }
    if (host.ompi_datatype_create_indexed(ranks, counts, displacements, type, &all->type)) {
        return false;
    }
    all->count = 1;
    call->owns_type = true;
    return OPAL_SUCCESS == host.opal_datatype_commit(&all->type->super);
}

void call_release(struct call *call)
{
    if (call->owns_type) {
        OBJ_RELEASE(call->output.type);
    }
}

static inline bool buffer_open(struct buffer *buffer, bool is_read, void **contiguous)
{
    const opal_datatype_t *type = buffer->type ? &buffer->type->super : NULL;
    if (!type || !buffer->count || !type->size) {
        return true;
    }
    *contiguous = (void *) ((uintptr_t) buffer->start + type->true_lb);
    if (opal_datatype_is_contiguous_memory_layout(type, buffer->count > 1 ? 2 : 1) && !series_is_on_device(*contiguous)) {
        return true;
    }
    *contiguous = buffer->copy = malloc(buffer->count * type->size);
    return buffer->copy && (!is_read || convert_all(buffer->start, buffer->count, buffer->type, buffer->copy, false));
}

static void free_copies(struct call *call)
{
    free(call->input.copy);
    free(call->output.copy);
    call->input.copy = call->output.copy = NULL;
}

bool buffers_open(struct call *call, struct coll_uct_buffers *contiguous)
{
    void *input = NULL, *output = NULL;
    bool are_open = buffer_open(&call->input, true, &input) && buffer_open(&call->output, call->core.is_in_place, &output);
    if (!are_open) {
        free_copies(call);
    }
    *contiguous = (struct coll_uct_buffers){input, output};
    return are_open;
}

int buffers_close(struct call *call)
{
    struct buffer *output = &call->output;
    if (!output->copy && !call->input.copy) {
        return OMPI_SUCCESS;
    }
    bool is_stored = !output->copy || convert_all(output->start, output->count, output->type, output->copy, true);
    free_copies(call);
    return is_stored ? OMPI_SUCCESS : OMPI_ERR_OUT_OF_RESOURCE;
}
