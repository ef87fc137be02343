/* osc/uct: describes puts, gets and accumulating calls to the plugin. */
#include "osc/osc.h"

#include "opal/datatype/opal_datatype_internal.h"

#include "common/elements.h"

#include <stdio.h>

/* One side of a call. One that the call lacks has no type. */
struct side {
    const void *start;
    series_count count;
    ompi_datatype_t *type;
};
#define NO_SIDE ((struct side){0})

struct request {
    ompi_request_t super;
    struct osc_uct_request completion;
};

static struct osc_uct_entry describe(const void *datatype, size_t index)
{
    const opal_datatype_t *type = datatype;
    if (index >= type->opt_desc.used) {
        return (struct osc_uct_entry){.step = OSC_UCT_STEP_END, .block = type->size, .stride = type->ub - type->lb};
    }
    const dt_elem_desc_t *entry = &type->opt_desc.desc[index];
    switch (entry->elem.common.type) {
    case OPAL_DATATYPE_LOOP:
        return (struct osc_uct_entry){.step = OSC_UCT_STEP_LOOP, .count = entry->loop.loops, .stride = entry->loop.extent};
    case OPAL_DATATYPE_END_LOOP:
        return (struct osc_uct_entry){.step = OSC_UCT_STEP_END_OF_LOOP};
    default:
        return (struct osc_uct_entry){
            .step = OSC_UCT_STEP_BLOCKS,
            .count = entry->elem.count,
            .block = entry->elem.blocklen * (*host.opal_datatype_basicDatatypes)[entry->elem.common.type]->size,
            .stride = entry->elem.extent,
            .displacement = entry->elem.disp,
        };
    }
}

static struct osc_uct_data data_of(struct side side)
{
    if (!side.type) {
        return (struct osc_uct_data){0};
    }
    const opal_datatype_t *type = &side.type->super;
    bool is_contiguous = opal_datatype_is_contiguous_memory_layout(type, side.count > 1 ? 2 : side.count);
    return (struct osc_uct_data){
        .start = (uint8_t *) ((uintptr_t) side.start + (is_contiguous ? type->true_lb : 0)),
        .size = type->size * side.count,
        .datatype = is_contiguous ? NULL : type,
    };
}

/* Null if the type is made of several. */
static const ompi_datatype_t *predefined_in(ompi_datatype_t *type)
{
    return ompi_datatype_is_predefined(type) ? type : host.ompi_datatype_get_single_predefined_type_from_args(type);
}

static bool is_made_of(struct side side, const ompi_datatype_t *element)
{
    const ompi_datatype_t *own = side.type && side.type != element && side.count ? predefined_in(side.type) : element;
    return own == element || (own && element_of(own) == element_of(element) && own->super.size == element->super.size);
}

static void complete_request(struct osc_uct_request *completion, enum osc_uct_class class)
{
    struct request *request = (struct request *) ((char *) completion - offsetof(struct request, completion));
    request->super.req_status.MPI_ERROR = mpi_class(class);
    ompi_request_complete(&request->super, true);
}

static int refuse_operation(const char *call)
{
    fprintf(stderr, "btl/uct: %s: the operation is not a predefined one.\n", call);
    return MPI_ERR_OP;
}

/* `op` is null unless the call has one, and so is `handle`. */
static __attribute__((noinline)) int run(const char *name, osc_uct_kind kind, struct side origin, struct side result, int rank, ptrdiff_t displacement,
               struct side target, const void *op, ompi_win_t *win, ompi_request_t **handle)
{
    struct osc_uct_call call = {.kind = kind, .element = BTL_UCT_ELEMENT_OPAQUE, .rank = rank, .displacement = displacement,
                                .describe = describe};
    if (kind == OSC_UCT_KIND_ACCUMULATE || kind == OSC_UCT_KIND_GET_ACCUMULATE) {
        if (!operator_of(op, &call.op)) {
            return refuse_operation(name);
        }
        origin = call.op == BTL_UCT_OPERATOR_NO_OP ? NO_SIDE : origin;
    }
    if (kind != OSC_UCT_KIND_PUT && kind != OSC_UCT_KIND_GET) {
        const ompi_datatype_t *element = predefined_in(target.type);
        if (element && is_made_of(origin, element) && is_made_of(result, element)) {
            call.element = element_of(element);
            call.element_size = element->super.size;
        }
    }
    call.origin = data_of(origin);
    call.result = data_of(result);
    call.target = data_of(target);
    struct request *request = NULL;
    if (handle) {
        if (!(request = new_request(host.ompi_request_t_class, sizeof *request, OMPI_REQUEST_WIN, release_request))) {
            return OMPI_ERR_OUT_OF_RESOURCE;
        }
        request->super.req_mpi_object.win = win;
        request->completion = (struct osc_uct_request){.complete = complete_request, .call = name};
        call.request = &request->completion;
        *handle = &request->super;
    }
    osc_uct_error *error = plugin.access(window_of(win), &call);
    if (error && handle) {
        release_request(handle);
    }
    return status_of(error, win, name);
}

/* Whether a side and the target are the same predefined elements, with no gap. Such a call can take the short way. */
static inline bool is_plain(series_count count, const ompi_datatype_t *type, series_count target_count, const ompi_datatype_t *target_type)
{
    enum { PLAIN = OMPI_DATATYPE_FLAG_PREDEFINED | OPAL_DATATYPE_FLAG_NO_GAPS };
    return type == target_type && count == target_count && (type->super.flags & PLAIN) == PLAIN;
}

static inline bool accumulate_short(const void *origin, void *result, series_count count, const ompi_datatype_t *type, int rank,
                                    ptrdiff_t displacement, const void *op, ompi_win_t *win)
{
    btl_uct_operator known;
    return is_in_table(type) && operator_of(op, &known)
           && plugin.short_accumulate(window_of(win), origin, result, count * type->super.size, displacement,
                                      (struct osc_uct_reduction){rank, known, elements.of_type[type->d_f_to_c_index], type->super.size});
}

#define ORIGIN const void *origin, series_count origin_count, ompi_datatype_t *origin_type
#define RESULT void *result, series_count result_count, ompi_datatype_t *result_type
#define TARGET int rank, ptrdiff_t displacement, series_count target_count, ompi_datatype_t *target_type
#define THE_ORIGIN ((struct side){origin, origin_count, origin_type})
#define THE_RESULT ((struct side){result, result_count, result_type})
#define THE_TARGET rank, displacement, ((struct side){NULL, target_count, target_type})

static int put(ORIGIN, TARGET, ompi_win_t *win)
{
    if (is_plain(origin_count, origin_type, target_count, target_type)
        && plugin.short_put(window_of(win), origin, target_count * target_type->super.size, displacement, rank)) {
        return OMPI_SUCCESS;
    }
    return run("MPI_Put", OSC_UCT_KIND_PUT, THE_ORIGIN, NO_SIDE, THE_TARGET, NULL, win, NULL);
}

static int rput(ORIGIN, TARGET, ompi_win_t *win, ompi_request_t **request)
{
    return run("MPI_Rput", OSC_UCT_KIND_PUT, THE_ORIGIN, NO_SIDE, THE_TARGET, NULL, win, request);
}

static int get(RESULT, TARGET, ompi_win_t *win)
{
    if (is_plain(result_count, result_type, target_count, target_type)
        && plugin.short_get(window_of(win), result, target_count * target_type->super.size, displacement, rank)) {
        return OMPI_SUCCESS;
    }
    return run("MPI_Get", OSC_UCT_KIND_GET, NO_SIDE, THE_RESULT, THE_TARGET, NULL, win, NULL);
}

static int rget(RESULT, TARGET, ompi_win_t *win, ompi_request_t **request)
{
    return run("MPI_Rget", OSC_UCT_KIND_GET, NO_SIDE, THE_RESULT, THE_TARGET, NULL, win, request);
}

static int accumulate(ORIGIN, TARGET, struct ompi_op_t *op, ompi_win_t *win)
{
    if (is_plain(origin_count, origin_type, target_count, target_type)
        && accumulate_short(origin, NULL, target_count, target_type, rank, displacement, op, win)) {
        return OMPI_SUCCESS;
    }
    return run("MPI_Accumulate", OSC_UCT_KIND_ACCUMULATE, THE_ORIGIN, NO_SIDE, THE_TARGET, op, win, NULL);
}

static int raccumulate(ORIGIN, TARGET, struct ompi_op_t *op, ompi_win_t *win, ompi_request_t **request)
{
    return run("MPI_Raccumulate", OSC_UCT_KIND_ACCUMULATE, THE_ORIGIN, NO_SIDE, THE_TARGET, op, win, request);
}

static int get_accumulate(ORIGIN, RESULT, TARGET, struct ompi_op_t *op, ompi_win_t *win)
{
    if (result && is_plain(result_count, result_type, target_count, target_type)
        && (op == elements.operators[BTL_UCT_OPERATOR_NO_OP] || is_plain(origin_count, origin_type, target_count, target_type))
        && accumulate_short(origin, result, target_count, target_type, rank, displacement, op, win)) {
        return OMPI_SUCCESS;
    }
    return run("MPI_Get_accumulate", OSC_UCT_KIND_GET_ACCUMULATE, THE_ORIGIN, THE_RESULT, THE_TARGET, op, win, NULL);
}

static int rget_accumulate(ORIGIN, RESULT, TARGET, struct ompi_op_t *op, ompi_win_t *win, ompi_request_t **request)
{
    return run("MPI_Rget_accumulate", OSC_UCT_KIND_GET_ACCUMULATE, THE_ORIGIN, THE_RESULT, THE_TARGET, op, win, request);
}

static int fetch_and_op(const void *origin, void *result, ompi_datatype_t *type, int rank, ptrdiff_t displacement,
                        struct ompi_op_t *op, ompi_win_t *win)
{
    if (result && is_plain(1, type, 1, type) && accumulate_short(origin, result, 1, type, rank, displacement, op, win)) {
        return OMPI_SUCCESS;
    }
    return run("MPI_Fetch_and_op", OSC_UCT_KIND_GET_ACCUMULATE, (struct side){origin, 1, type}, (struct side){result, 1, type},
               rank, displacement, (struct side){NULL, 1, type}, op, win, NULL);
}

static int compare_and_swap(const void *origin, const void *compare, void *result, ompi_datatype_t *type, int rank,
                            ptrdiff_t displacement, ompi_win_t *win)
{
    /* The plugin refuses a type that is any longer. */
    uint8_t operands[2 * 16];
    size_t size = type->super.size;
    if (!ompi_datatype_is_predefined(type)) {
        fprintf(stderr, "btl/uct: MPI_Compare_and_swap: the datatype is not a predefined one.\n");
        return MPI_ERR_TYPE;
    }
    if (size <= sizeof operands / 2) {
        plugin.read(operands, origin, size);
        plugin.read(operands + size, compare, size);
    }
    if (plugin.short_compare_swap(window_of(win), operands, result, displacement,
                                  (struct osc_uct_reduction){.rank = rank, .element = element_of(type), .size = size})) {
        return OMPI_SUCCESS;
    }
    return run("MPI_Compare_and_swap", OSC_UCT_KIND_COMPARE_SWAP, (struct side){operands, 2, type}, (struct side){result, 1, type},
               rank, displacement, (struct side){NULL, 1, type}, NULL, win, NULL);
}

void access_install(ompi_osc_base_module_t *module)
{
    module->osc_put = put;
    module->osc_rput = rput;
    module->osc_get = get;
    module->osc_rget = rget;
    module->osc_accumulate = accumulate;
    module->osc_raccumulate = raccumulate;
    module->osc_get_accumulate = get_accumulate;
    module->osc_rget_accumulate = rget_accumulate;
    module->osc_fetch_and_op = fetch_and_op;
    module->osc_compare_and_swap = compare_and_swap;
}
