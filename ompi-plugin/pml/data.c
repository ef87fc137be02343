/* pml/uct: where the bytes of a datatype are. */
#include "pml/pml.h"

#include "common/convertors.h"

#include "opal/datatype/opal_datatype_internal.h"

/* Sets the shape if the bytes are blocks of one length at equal, rising distances. */
static bool describe_blocks(struct pml_uct_request *core, void *buffer, size_t count, const opal_datatype_t *type)
{
    const dt_elem_desc_t *entry = type->opt_desc.desc;
    ptrdiff_t extent = type->ub - type->lb, stride = extent, first = type->true_lb;
    size_t blocks = count, block = type->size;
    if (!(type->flags & OPAL_DATATYPE_FLAG_CONTIGUOUS)) {
        if (type->opt_desc.used != 1 || !(entry->elem.common.flags & OPAL_DATATYPE_FLAG_DATA)) {
            return false;
        }
        block = entry->elem.blocklen * (*host.opal_datatype_basicDatatypes)[entry->elem.common.type]->size;
        blocks = count * entry->elem.count, stride = entry->elem.extent, first = entry->elem.disp;
        if (count > 1 && extent != (ptrdiff_t) entry->elem.count * stride) {
            return false;
        }
    }
    core->shape = PML_UCT_SHAPE_STRIDED;
    core->start = (uint8_t *) ((uintptr_t) buffer + first);
    core->count = blocks, core->block = block, core->stride = stride;
    return stride >= (ptrdiff_t) block;
}

bool describe_any(struct pml_uct_request *core, void *buffer, size_t count, ompi_datatype_t *type, bool is_receive)
{
    bool is_on_device = core->size > 0 && may_be_on_device() && (host.converts_all || plugin.is_on_device(first_byte(buffer, type)));
    bool is_contiguous = opal_datatype_is_contiguous_memory_layout(&type->super, count > 1 ? 2 : 1);
    if (core->size == 0 || (!is_on_device && is_contiguous)) {
        core->shape = PML_UCT_SHAPE_CONTIGUOUS;
        core->start = first_byte(buffer, type);
        return true;
    }
    if (!is_on_device && describe_blocks(core, buffer, count, &type->super)) {
        return true;
    }
    core->shape = PML_UCT_SHAPE_CONVERTED;
    core->block = is_on_device && is_contiguous && !host.converts_all ? (uintptr_t) first_byte(buffer, type) : 0;
    if ((core->start = (uint8_t *) new_convertor(buffer, count, type, is_receive)) && !ompi_datatype_is_predefined(type)) {
        OBJ_RETAIN(type);
    }
    return core->start != NULL;
}

void release_convertor(struct pml_uct_request *core)
{
    opal_convertor_t *convertor = (opal_convertor_t *) core->start;
    ompi_datatype_t *type = (ompi_datatype_t *) convertor->pDesc;
    OBJ_RELEASE(convertor);
    if (!ompi_datatype_is_predefined(type)) {
        OBJ_RELEASE(type);
    }
}

bool pack_all(const struct call *call, void *into)
{
    return convert_all(call->buffer, call->count, call->type, into, false);
}
