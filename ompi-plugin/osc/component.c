/* osc/uct: the component, and making and freeing windows. It loads the plugin only if the osc list names it. */
#include "osc/osc.h"

#include "ompi/mca/pml/pml.h"

#include "common/elements.h"
#include "common/groups.h"
#include "common/plugin_loader.h"
#include "series_osc.h"

#include <stdlib.h>
#include <string.h>

/* Above osc/sm's 100, and osc/rdma's 101 on 4.1. */
enum { PRIORITY = 110 };

struct plugin plugin;
struct host host;

static bool is_listed, is_open;

int mpi_class(enum osc_uct_class class)
{
    static const int classes[] = {
        [OSC_UCT_CLASS_SUCCESS] = MPI_SUCCESS,
        [OSC_UCT_CLASS_RANK] = MPI_ERR_RANK,
        [OSC_UCT_CLASS_RMA_RANGE] = MPI_ERR_RMA_RANGE,
        [OSC_UCT_CLASS_RMA_SYNC] = MPI_ERR_RMA_SYNC,
        [OSC_UCT_CLASS_OP] = MPI_ERR_OP,
        [OSC_UCT_CLASS_TYPE] = MPI_ERR_TYPE,
        [OSC_UCT_CLASS_TRUNCATE] = MPI_ERR_TRUNCATE,
        [OSC_UCT_CLASS_RMA_FLAVOR] = MPI_ERR_RMA_FLAVOR,
        [OSC_UCT_CLASS_RMA_ATTACH] = MPI_ERR_RMA_ATTACH,
        [OSC_UCT_CLASS_BASE] = MPI_ERR_BASE,
        [OSC_UCT_CLASS_DISP] = MPI_ERR_DISP,
        [OSC_UCT_CLASS_NO_MEM] = MPI_ERR_NO_MEM,
        [OSC_UCT_CLASS_WIN] = MPI_ERR_WIN,
        [OSC_UCT_CLASS_PROC_FAILED] = SERIES_ERR_PROC_FAILED,
        [OSC_UCT_CLASS_OTHER] = MPI_ERR_OTHER,
    };
    return classes[class];
}

static void open_plugin(void)
{
#define BIND_OURS(name) plugin.name = plugin_need("mca_osc_uct_" #name);
    PLUGIN_FUNCTIONS(BIND_OURS)
    is_open = plugin.open(is_listed, combine_wide_floats);
}

/* An engine that is ours alone must open here, because addresses may be exchanged before osc_init. */
static int open_component(void)
{
    if ((is_listed = list_names_us("osc"))) {
        open_plugin();
    }
    return OMPI_SUCCESS;
}

static int close_component(void)
{
    if (is_open) {
        plugin.close();
    }
    is_open = false;
    return OMPI_SUCCESS;
}

/* A pml that has lost may have opened the BTL too. */
static bool pml_is(const char *name)
{
    const mca_base_component_t *pml = host_find("mca_pml_base_selected_component");
    return pml && 0 == strcmp(pml->mca_component_name, name);
}

static int init(bool progress_threads, bool threads)
{
    (void) progress_threads, (void) threads;
    if (!is_listed && (pml_is("ob1") || pml_is("uct")) && plugin_is_loaded()) {
        open_plugin();
    }
    if (!is_open) {
        return OMPI_ERR_NOT_AVAILABLE;
    }
    HOST_SYMBOLS(BIND_HOSTS)
    objects_bind();
    elements_bind();
    return OMPI_SUCCESS;
}

/* Each rank chooses a component alone, so all must answer alike. */
static int query(ompi_win_t *win, void **base, size_t size, series_unit unit, struct ompi_communicator_t *comm, opal_info_t *info,
                 int flavor)
{
    (void) base, (void) size, (void) unit, (void) info;
    if (flavor == MPI_WIN_FLAVOR_SHARED) {
        return -1;
    }
    enum osc_uct_answer ours = is_listed || pml_is("uct") ? OSC_UCT_ANSWER_TAKE
                                                        : plugin.vote(win->w_group->grp_proc_count, win->w_group, name_in_group);
    int agrees = ours == OSC_UCT_ANSWER_TAKE || ours == OSC_UCT_ANSWER_AGREE;
    if (ours == OSC_UCT_ANSWER_AGREE || ours == OSC_UCT_ANSWER_OBJECT) {
        host.PMPI_Allreduce(MPI_IN_PLACE, &agrees, 1, (MPI_Datatype) host.ompi_mpi_int, (MPI_Op) host.ompi_mpi_op_min, comm);
    }
    return agrees ? PRIORITY : -1;
}

static bool allgather(void *comm, const void *from, void *into, int len)
{
    MPI_Datatype byte = (MPI_Datatype) host.ompi_mpi_byte;
    return MPI_SUCCESS == host.PMPI_Allgather(from, len, byte, into, len, byte, comm);
}

static int free_window(ompi_win_t *win)
{
    osc_uct_error *error = plugin.free(window_of(win));
    free(win->w_osc_module);
    win->w_osc_module = NULL;
    return status_of(error, NULL, "MPI_Win_free");
}

static int attach(ompi_win_t *win, void *base, size_t size)
{
    return status_of(plugin.attach(window_of(win), base, size), win, "MPI_Win_attach");
}

static int detach(ompi_win_t *win, const void *base)
{
    return status_of(plugin.detach(window_of(win), base), win, "MPI_Win_detach");
}

/* A window keeps every promise that these hints could relax, so it takes any value. */
static const char *accept_hint(opal_infosubscriber_t *win, const char *key, const char *value)
{
    (void) win, (void) key;
    return value;
}

/* MPI_Win_get_info shows only the keys that a component has subscribed to. */
static void subscribe_to_hints(ompi_win_t *win)
{
    static char *const defaults[][2] = {
        {"no_locks", "false"},
        {"accumulate_ordering", "rar,raw,war,waw"},
        {"accumulate_ops", "same_op_no_op"},
        {"same_size", "false"},
        {"same_disp_unit", "false"},
    };
    for (size_t i = 0; i < sizeof defaults / sizeof *defaults; i++) {
        host.opal_infosubscribe_subscribe(&win->super, defaults[i][0], defaults[i][1], (void *) accept_hint);
    }
}

static int select_window(ompi_win_t *win, void **base, size_t size, series_unit unit, struct ompi_communicator_t *comm,
                         opal_info_t *info, int flavor, int *model)
{
    bool is_allocated = flavor == MPI_WIN_FLAVOR_ALLOCATE, is_dynamic = flavor == MPI_WIN_FLAVOR_DYNAMIC;
    struct osc_uct_creation creation = {
        .flavor = is_allocated ? OSC_UCT_FLAVOR_ALLOCATED : is_dynamic ? OSC_UCT_FLAVOR_DYNAMIC : OSC_UCT_FLAVOR_CREATED,
        .base = is_allocated || is_dynamic ? NULL : *base,
        .size = size,
        .alignment = is_allocated ? series_alignment(info) : 1,
        .unit = unit,
        .rank = win->w_group->grp_my_rank,
        .ranks = win->w_group->grp_proc_count,
        .communicator = comm,
        .allgather = allgather,
    };
    int has_key;
    host.opal_info_get_bool(win->super.s_info, "acc_single_intrinsic", &creation.is_single_intrinsic, &has_key);
    struct module *module = calloc(1, sizeof *module);
    if (!module) {
        return OMPI_ERR_OUT_OF_RESOURCE;
    }
    const char *call = is_allocated ? "MPI_Win_allocate" : is_dynamic ? "MPI_Win_create_dynamic" : "MPI_Win_create";
    int status = status_of(plugin.create(&creation), NULL, call);
    if (status != OMPI_SUCCESS) {
        free(module);
        return status;
    }
    module->window = creation.window;
    module->super = (ompi_osc_base_module_t){.osc_free = free_window, .osc_win_attach = attach, .osc_win_detach = detach};
    access_install(&module->super);
    sync_install(&module->super);
    subscribe_to_hints(win);
    if (is_allocated) {
        *base = creation.base;
    }
    win->w_osc_module = &module->super;
    *model = MPI_WIN_UNIFIED;
    return OMPI_SUCCESS;
}

__attribute__((visibility("default"))) ompi_osc_base_component_t mca_osc_uct_component = {
    .osc_version = {SERIES_OSC_VERSION, .mca_component_name = "uct",
                    OUR_VERSION,
                    .mca_open_component = open_component, .mca_close_component = close_component},
    .osc_init = init,
    .osc_query = query,
    .osc_select = select_window,
    .osc_finalize = close_component,
};
