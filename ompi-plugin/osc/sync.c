/* osc/uct: the synchronisation calls. */
#include "osc/osc.h"

#include <stdlib.h>

static bool is_checked(int assertion)
{
    return !(assertion & MPI_MODE_NOCHECK);
}

static int fence(int assertion, ompi_win_t *win)
{
    return status_of(plugin.fence(window_of(win), !(assertion & MPI_MODE_NOSUCCEED)), win, "MPI_Win_fence");
}

/* A member of the group that the window lacks becomes MPI_UNDEFINED, which the plugin refuses. */
static int begin(bool exposes, ompi_group_t *group, int assertion, ompi_win_t *win)
{
    enum { FEW = 32 };
    intptr_t few[FEW] = {0}, *ranks = group->grp_proc_count <= FEW ? few : calloc(group->grp_proc_count, sizeof *ranks);
    if (!ranks) {
        return OMPI_ERR_OUT_OF_RESOURCE;
    }
    for (int member = 0, rank; member < group->grp_proc_count; member++) {
        host.ompi_group_translate_ranks(group, 1, &member, win->w_group, &rank);
        ranks[member] = rank;
    }
    osc_uct_error *error = plugin.begin(window_of(win), exposes, ranks, group->grp_proc_count, is_checked(assertion));
    if (ranks != few) {
        free(ranks);
    }
    return status_of(error, win, exposes ? "MPI_Win_post" : "MPI_Win_start");
}

static int post(ompi_group_t *group, int assertion, ompi_win_t *win)
{
    return begin(true, group, assertion, win);
}

static int start(ompi_group_t *group, int assertion, ompi_win_t *win)
{
    return begin(false, group, assertion, win);
}

static int complete(ompi_win_t *win)
{
    return status_of(plugin.complete(window_of(win)), win, "MPI_Win_complete");
}

static int wait_for_origins(ompi_win_t *win)
{
    return status_of(plugin.wait(window_of(win), NULL), win, "MPI_Win_wait");
}

static int test(ompi_win_t *win, int *flag)
{
    return status_of(plugin.wait(window_of(win), flag), win, "MPI_Win_test");
}

static int lock(int type, int rank, int assertion, ompi_win_t *win)
{
    return status_of(plugin.lock(window_of(win), rank, type == MPI_LOCK_EXCLUSIVE, is_checked(assertion)), win, "MPI_Win_lock");
}

static int unlock(int rank, ompi_win_t *win)
{
    return status_of(plugin.unlock(window_of(win), rank), win, "MPI_Win_unlock");
}

static int lock_all(int assertion, ompi_win_t *win)
{
    return status_of(plugin.lock_all(window_of(win), is_checked(assertion)), win, "MPI_Win_lock_all");
}

static int unlock_all(ompi_win_t *win)
{
    return status_of(plugin.unlock_all(window_of(win)), win, "MPI_Win_unlock_all");
}

static int flush(int rank, ompi_win_t *win)
{
    return rank == MPI_PROC_NULL ? OMPI_SUCCESS : status_of(plugin.flush(window_of(win), rank, false), win, "MPI_Win_flush");
}

static int flush_local(int rank, ompi_win_t *win)
{
    return rank == MPI_PROC_NULL ? OMPI_SUCCESS : status_of(plugin.flush(window_of(win), rank, true), win, "MPI_Win_flush_local");
}

static int flush_all(ompi_win_t *win)
{
    return status_of(plugin.flush_all(window_of(win), false), win, "MPI_Win_flush_all");
}

static int flush_local_all(ompi_win_t *win)
{
    return status_of(plugin.flush_all(window_of(win), true), win, "MPI_Win_flush_local_all");
}

static int sync_window(ompi_win_t *win)
{
    plugin.sync(window_of(win));
    return OMPI_SUCCESS;
}

void sync_install(ompi_osc_base_module_t *module)
{
    module->osc_fence = fence;
    module->osc_post = post;
    module->osc_start = start;
    module->osc_complete = complete;
    module->osc_wait = wait_for_origins;
    module->osc_test = test;
    module->osc_lock = lock;
    module->osc_unlock = unlock;
    module->osc_lock_all = lock_all;
    module->osc_unlock_all = unlock_all;
    module->osc_flush = flush;
    module->osc_flush_local = flush_local;
    module->osc_flush_all = flush_all;
    module->osc_flush_local_all = flush_local_all;
    module->osc_sync = sync_window;
}
