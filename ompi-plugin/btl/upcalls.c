/* Rust's calls into Open MPI, whose structs, macros and inline functions it cannot use directly. */
#include "btl/host.h"
#include "series_btl.h"

/* OMPI_MPI_STATE_INIT_STARTED, _INIT_COMPLETED and _FINALIZE_COMPLETED. Their header would pull in all of the MPI layer's. */
enum { MPI_STARTING = 1, MPI_RUNNING = 2, MPI_ENDED = 5 };

const struct btl_uct_convertor_layout btl_uct_shim_convertor = {
    .flags = offsetof(opal_convertor_t, flags),
    .mask = CONVERTOR_HOMOGENEOUS | OPAL_DATATYPE_FLAG_NO_GAPS | SERIES_CONVERTOR_ON_DEVICE,
    .gapless = CONVERTOR_HOMOGENEOUS | OPAL_DATATYPE_FLAG_NO_GAPS,
    .base = offsetof(opal_convertor_t, pBaseBuf),
    .converted = offsetof(opal_convertor_t, bConverted),
    .datatype = offsetof(opal_convertor_t, pDesc),
    .lower_bound = offsetof(opal_datatype_t, true_lb),
};

bool btl_uct_shim_deliver(uint8_t tag, const uint8_t *message, size_t len, struct mca_btl_base_endpoint_t *endpoint)
{
    const mca_btl_active_message_callback_t *handler = *host.mca_btl_base_active_message_trigger + tag;
    mca_btl_base_segment_t segment = {.seg_addr.pval = (void *) message, .seg_len = len};
    if (OPAL_UNLIKELY(tag == MCA_BTL_TAG_MAX || !handler->cbfunc)) {
        return false;
    }
    series_call_handler(handler, tag, &segment, endpoint);
    return true;
}

uint8_t *btl_uct_shim_contiguous(opal_convertor_t *convertor)
{
    void *next;
    if (OPAL_UNLIKELY(opal_convertor_need_buffers(convertor) || (convertor->flags & SERIES_CONVERTOR_ON_DEVICE))) {
        return NULL;
    }
    opal_convertor_get_current_pointer(convertor, &next);
    return next;
}

size_t btl_uct_shim_pack(opal_convertor_t *convertor, uint8_t *into, size_t len)
{
    struct iovec part = {.iov_base = into, .iov_len = len};
    uint32_t parts = 1;
    host.opal_convertor_pack(convertor, &part, &parts, &len);
    return len;
}

void btl_uct_shim_unpack(opal_convertor_t *convertor, const uint8_t *from, size_t len)
{
    struct iovec part = {.iov_base = (void *) from, .iov_len = len};
    uint32_t parts = 1;
    host.opal_convertor_unpack(convertor, &part, &parts, &len);
}

struct btl_uct_name btl_uct_shim_name(opal_proc_t *process)
{
    return (struct btl_uct_name){.job = process->proc_name.jobid, .rank = process->proc_name.vpid};
}

opal_proc_t *btl_uct_shim_process(struct btl_uct_name name)
{
    return (*host.opal_proc_for_name)((opal_process_name_t){.jobid = name.job, .vpid = name.rank});
}

void btl_uct_shim_set_bit(opal_bitmap_t *bitmap, size_t index)
{
    host.opal_bitmap_set_bit(bitmap, (int) index);
}

bool btl_uct_shim_is_verbose(void)
{
    return host.opal_output_get_verbosity(host.opal_btl_base_framework->framework_output) > 0;
}

/* ompi_mpi_state, if MPI_Finalize will wait for every rank in a fence. 0 if async_mpi_finalize turns that
 * fence off, without libmpi, or in a session that has outlasted MPI_Finalize. */
static int fenced_state(void)
{
    const bool *skips_fence = host_parameter("async", "mpi", "finalize");
    int state = host.mpi_state && !(skips_fence && *skips_fence) ? *host.mpi_state : 0;
    return state == MPI_ENDED ? 0 : state;
}

bool btl_uct_shim_is_in_mpi_init(void)
{
    return host.mpi_state && *host.mpi_state == MPI_STARTING;
}

bool btl_uct_shim_is_running(void)
{
    return fenced_state() == MPI_RUNNING;
}

bool btl_uct_shim_is_finalizing(void)
{
    return fenced_state() > MPI_RUNNING;
}

bool btl_uct_shim_has_finished(void)
{
    /* The state in between is that of the callbacks. */
    return fenced_state() > MPI_RUNNING + 1;
}

bool btl_uct_shim_tolerates_failures(void)
{
    const bool *enabled = host_find("ompi_ftmpi_enabled");
    return enabled && *enabled;
}

const bool *btl_uct_shim_threads_flag(void)
{
    return host.opal_uses_threads;
}

bool btl_uct_shim_yields(void)
{
    return *host.opal_progress_yield_when_idle;
}

bool btl_uct_shim_watch_memory(opal_mem_hooks_callback_fn_t *released, bool on)
{
    const int needed = OPAL_MEMORY_FREE_SUPPORT | OPAL_MEMORY_MUNMAP_SUPPORT;
    if (!on) {
        return OPAL_SUCCESS == host.opal_mem_hooks_unregister_release(released);
    }
    return OPAL_SUCCESS == host.mca_base_framework_open(host.opal_memory_base_framework, 0)
           && needed == (host.opal_mem_hooks_support_level() & needed)
           && OPAL_SUCCESS == host.opal_mem_hooks_register_release(released, NULL);
}

void btl_uct_shim_add_progress(int (*progress)(void))
{
    host.opal_progress_register(progress);
}

void btl_uct_shim_progress(void)
{
    host.opal_progress();
}
