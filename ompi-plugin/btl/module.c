/* Fills in the BTL module, and checks the constants and layouts that Rust assumes against Open MPI's. */
#include "btl/host.h"
#include "series_btl.h"

#include <string.h>

#define SAME_VALUE(ours, theirs) _Static_assert((long) (ours) == (long) (theirs), #theirs)
SAME_VALUE(BTL_UCT_SUCCESS, OPAL_SUCCESS);
SAME_VALUE(BTL_UCT_ERR_OUT_OF_RESOURCE, OPAL_ERR_OUT_OF_RESOURCE);
SAME_VALUE(BTL_UCT_ERR_NOT_SUPPORTED, OPAL_ERR_NOT_SUPPORTED);
SAME_VALUE(BTL_UCT_ERR_UNREACH, OPAL_ERR_UNREACH);
SAME_VALUE(BTL_UCT_TAG_MATCH, MCA_BTL_TAG_PML + 1);
SAME_VALUE(BTL_UCT_DES_FLAGS_BTL_OWNERSHIP, MCA_BTL_DES_FLAGS_BTL_OWNERSHIP);
SAME_VALUE(BTL_UCT_DES_SEND_ALWAYS_CALLBACK, MCA_BTL_DES_SEND_ALWAYS_CALLBACK);
SAME_VALUE(BTL_UCT_DES_FLAGS_SIGNAL, MCA_BTL_DES_FLAGS_SIGNAL);
SAME_VALUE(BTL_UCT_FLAGS_ATOMIC_OPS, MCA_BTL_FLAGS_ATOMIC_OPS);
SAME_VALUE(BTL_UCT_FLAGS_ATOMIC_FOPS, MCA_BTL_FLAGS_ATOMIC_FOPS);
SAME_VALUE(BTL_UCT_REG_FLAG_REMOTE_READ, MCA_BTL_REG_FLAG_REMOTE_READ);
SAME_VALUE(BTL_UCT_REG_FLAG_REMOTE_WRITE, MCA_BTL_REG_FLAG_REMOTE_WRITE);
SAME_VALUE(BTL_UCT_ATOMIC_ADD, MCA_BTL_ATOMIC_ADD);
SAME_VALUE(BTL_UCT_ATOMIC_AND, MCA_BTL_ATOMIC_AND);
SAME_VALUE(BTL_UCT_ATOMIC_OR, MCA_BTL_ATOMIC_OR);
SAME_VALUE(BTL_UCT_ATOMIC_XOR, MCA_BTL_ATOMIC_XOR);
SAME_VALUE(BTL_UCT_ATOMIC_SWAP, MCA_BTL_ATOMIC_SWAP);
SAME_VALUE(BTL_UCT_ATOMIC_FLAG_32BIT, MCA_BTL_ATOMIC_FLAG_32BIT);
SAME_VALUE(BTL_UCT_ATOMIC_FLAG_FLOAT, MCA_BTL_ATOMIC_FLAG_FLOAT);
SAME_VALUE(sizeof(struct btl_uct_segment), sizeof(mca_btl_base_segment_t));

#define DESCRIPTOR_FIELDS offsetof(mca_btl_base_descriptor_t, des_segments)
#define IN_DESCRIPTOR(ours, theirs)                                                                \
    SAME_VALUE(DESCRIPTOR_FIELDS + offsetof(struct btl_uct_descriptor_fields, ours), offsetof(mca_btl_base_descriptor_t, theirs))
IN_DESCRIPTOR(segment_count, des_segment_count);
IN_DESCRIPTOR(callback, des_cbfunc);
IN_DESCRIPTOR(callback_data, des_cbdata);
IN_DESCRIPTOR(context, des_context);
IN_DESCRIPTOR(flags, des_flags);
IN_DESCRIPTOR(order, order);
_Static_assert(DESCRIPTOR_FIELDS <= BTL_UCT_DESCRIPTOR_PREFIX, "room for the list item");
const size_t btl_uct_shim_fields_offset = DESCRIPTOR_FIELDS;

#define MODULE_LIMITS offsetof(mca_btl_base_module_t, btl_eager_limit)
#define IN_MODULE(field)                                                                           \
    SAME_VALUE(MODULE_LIMITS + offsetof(struct btl_uct_module_limits, field), offsetof(mca_btl_base_module_t, btl_##field))
IN_MODULE(rndv_eager_limit);
IN_MODULE(max_send_size);
IN_MODULE(rdma_pipeline_send_length);
IN_MODULE(rdma_pipeline_frag_size);
IN_MODULE(min_rdma_pipeline_size);
IN_MODULE(exclusivity);
IN_MODULE(latency);
IN_MODULE(bandwidth);
IN_MODULE(flags);
IN_MODULE(atomic_flags);
IN_MODULE(registration_handle_size);
IN_MODULE(get_limit);
IN_MODULE(get_alignment);
IN_MODULE(put_limit);
IN_MODULE(put_alignment);
IN_MODULE(get_local_registration_threshold);
IN_MODULE(put_local_registration_threshold);

#define SLOTS(X)                                                                                   \
    X(add_procs, add_procs) X(del_procs, del_procs) X(finalize, finalize) X(alloc, alloc)          \
    X(free, free) X(prepare_src, prepare_src) X(send, send) X(sendi, sendi) X(put, put)            \
    X(get, get) X(dump, dump) X(atomic_op, aop) X(atomic_fop, afop) X(atomic_cswap, acswap)        \
    X(register_mem, reg_mem) X(deregister_mem, dereg_mem) X(register_error, register_error)

#define HAS_SLOT_TYPE(slot, entry)                                                                 \
    _Static_assert(__builtin_types_compatible_p(__typeof__(((mca_btl_base_module_t *) 0)->btl_##slot), __typeof__(&mca_btl_uct_##entry)), #entry);
SLOTS(HAS_SLOT_TYPE)
HAS_SLOT_TYPE(flush, flush)

mca_btl_base_module_t *module_in_use;

struct btl_uct_module_limits *module_limits(mca_btl_base_module_t *module)
{
    return (struct btl_uct_module_limits *) ((char *) module + MODULE_LIMITS);
}

void module_register(struct instance *instance)
{
    mca_btl_base_module_t *module = &instance->module;
    mca_base_component_t *version = &instance->component->btl_version;
    memset(instance->room, 0, sizeof instance->room);
    module->btl_component = instance->component;
#define FILL(slot, entry) module->btl_##slot = mca_btl_uct_##entry;
    SLOTS(FILL)
    module->btl_flags = MCA_BTL_FLAGS_SEND | MCA_BTL_FLAGS_RDMA | MCA_BTL_FLAGS_ATOMIC_OPS | MCA_BTL_FLAGS_ATOMIC_FOPS | SERIES_BTL_FLAGS;
    module->btl_atomic_flags = MCA_BTL_ATOMIC_SUPPORTS_ADD | MCA_BTL_ATOMIC_SUPPORTS_AND | MCA_BTL_ATOMIC_SUPPORTS_OR
                               | MCA_BTL_ATOMIC_SUPPORTS_XOR | MCA_BTL_ATOMIC_SUPPORTS_SWAP | MCA_BTL_ATOMIC_SUPPORTS_CSWAP
                               | MCA_BTL_ATOMIC_SUPPORTS_32BIT;
    mca_btl_uct_default_limits(module_limits(module));
    host.mca_btl_base_param_register(version, module);

    /* A CUDA build has more fields before `btl_flush`, so our headers may misplace it. Open MPI has just
     * registered the preceding field as a parameter, and that parameter's address gives the true offset. */
    const char *before = host_parameter("btl", version->mca_component_name, SERIES_BEFORE_FLUSH_PARAMETER);
    size_t offset = before ? (size_t) (before - instance->room) : offsetof(mca_btl_base_module_t, SERIES_BEFORE_FLUSH_FIELD);
    mca_btl_base_module_flush_fn_t flush = mca_btl_uct_flush;
    memcpy(instance->room + offset + sizeof(size_t), &flush, sizeof flush);
    module->btl_flags |= MCA_BTL_FLAGS_RDMA_FLUSH;
}
