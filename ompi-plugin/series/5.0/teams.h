/* OpenSHMEM's teams. Each is a communicator, so its collectives run on coll/uct. */
#pragma once

#include "spml/spml.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define TEAM_SYMBOLS(X)                                                                            \
    X(oshmem_team_world) X(oshmem_team_shared) X(PMPI_Comm_split) X(PMPI_Comm_split_type) X(PMPI_Comm_free) \
    X(PMPI_Comm_size) X(PMPI_Comm_rank) X(PMPI_Barrier) X(PMPI_Bcast) X(PMPI_Allreduce) X(PMPI_Allgather) X(PMPI_Allgatherv) X(PMPI_Alltoall) \
    X(PMPI_Type_create_resized) X(PMPI_Type_commit) X(PMPI_Type_free) X(ompi_mpi_info_null)

static struct {
    TEAM_SYMBOLS(POINTER_TO)
} mpi;

struct team {
    MPI_Comm comm;
    int size, my_pe;
    /* Each PE's number in the world, or null for the world itself. */
    int *pes;
    shmem_team_config_t config;
    /* Those that were made from it, and end with it. */
    shmem_ctx_t *contexts;
    size_t context_count;
    struct team *next;
};

static struct team world;
/* Guards each team's contexts, and the list that starts at the world. */
static pthread_mutex_t teams_lock = PTHREAD_MUTEX_INITIALIZER;

/* A destroyed team keeps its struct, with no PEs, so that a later use of it is caught. */
static struct team *team_of(shmem_team_t handle)
{
    struct team *team = (struct team *) handle;
    if (team && !team->size) {
        refuse("shmem_team", "the team %p has been destroyed", (void *) team);
    }
    return team;
}

static void *allocated(void *memory)
{
    if (!memory) {
        refuse("shmem_team", "there is no memory left");
    }
    return memory;
}

static int in_world(const struct team *team, int pe)
{
    return team->pes ? team->pes[pe] : pe;
}

/* -1 if it is no member. */
static int in_team(const struct team *team, int world_pe)
{
    for (int pe = 0; team->pes && pe < team->size; pe++) {
        if (team->pes[pe] == world_pe) {
            return pe;
        }
    }
    return team->pes ? -1 : world_pe;
}

/* It takes over `pes`. */
static shmem_team_t new_team(MPI_Comm comm, int size, int *pes, const shmem_team_config_t *config, long mask)
{
    struct team *team = allocated(calloc(1, sizeof *team));
    *team = (struct team){.comm = comm, .size = size, .pes = pes};
    team->my_pe = in_team(team, world.my_pe);
    if (mask & SHMEM_TEAM_NUM_CONTEXTS) {
        team->config = *config;
    }
    pthread_mutex_lock(&teams_lock);
    team->next = world.next;
    world.next = team;
    pthread_mutex_unlock(&teams_lock);
    return (shmem_team_t) team;
}

/* Collective over the parent. A PE that is not one of its triplet's gets SHMEM_TEAM_INVALID. */
static shmem_team_t split(const struct team *parent, int start, int stride, int size, const shmem_team_config_t *config, long mask)
{
    int distance = parent->my_pe - start, place = stride ? distance / stride : 0;
    bool is_member = place >= 0 && place < size && place * stride == distance;
    MPI_Comm comm;
    mpi.PMPI_Comm_split(parent->comm, is_member ? start : MPI_UNDEFINED, place, &comm);
    if (!is_member) {
        return SHMEM_TEAM_INVALID;
    }
    int *pes = allocated(calloc(size, sizeof *pes));
    for (int pe = 0; pe < size; pe++) {
        pes[pe] = in_world(parent, start + pe * stride);
    }
    return new_team(comm, size, pes, config, mask);
}

static inline void start_world_team(void)
{
#define BIND_MPI(name) mpi.name = host_need(#name);
    TEAM_SYMBOLS(BIND_MPI)
    world = (struct team){.comm = *host.oshmem_comm_world};
    mpi.PMPI_Comm_size(world.comm, &world.size);
    mpi.PMPI_Comm_rank(world.comm, &world.my_pe);
    *mpi.oshmem_team_world = (shmem_team_t) &world;
    *mpi.oshmem_team_shared = SHMEM_TEAM_INVALID;
}

/* The first segment is the heap. The PEs of a node are SHMEM_TEAM_SHARED if each can map all of their heaps, and
 * otherwise each is alone in it. */
static inline void series_see_segment(sshmem_mkey_t *key)
{
    if (*mpi.oshmem_team_shared) {
        return;
    }
    struct card {
        int pe, len;
        uint8_t key[248];
    } own = {world.my_pe, key->len, {0}};
    MPI_Comm node;
    MPI_Datatype byte = (MPI_Datatype) host.ompi_mpi_byte;
    int size;
    if (key->len > sizeof own.key) {
        refuse("shmem_init", "the heap's key has %d bytes, and at most %zu fit", own.len, sizeof own.key);
    }
    memcpy(own.key, key->u.data, key->len);
    mpi.PMPI_Comm_split_type(world.comm, MPI_COMM_TYPE_SHARED, 0, (MPI_Info) mpi.ompi_mpi_info_null, &node);
    mpi.PMPI_Comm_size(node, &size);
    struct card *all = allocated(calloc(size, sizeof *all));
    int *pes = allocated(calloc(size, sizeof *pes));
    uint8_t maps_all = true;
    mpi.PMPI_Allgather(&own, sizeof own, byte, all, sizeof own, byte, node);
    for (int i = 0; i < size; i++) {
        plugin.learn_key_(0, pes[i] = all[i].pe, all[i].key, all[i].len);
        maps_all &= plugin.pointer_(key->va_base, pes[i]) != NULL;
    }
    free(all);
    mpi.PMPI_Allreduce(MPI_IN_PLACE, &maps_all, 1, byte, host_need("ompi_mpi_op_band"), node);
    if (!maps_all) {
        MPI_Comm all_of_node = node;
        mpi.PMPI_Comm_split(all_of_node, world.my_pe, 0, &node);
        mpi.PMPI_Comm_free(&all_of_node);
        size = 1, pes[0] = world.my_pe;
    }
    *mpi.oshmem_team_shared = new_team(node, size, pes, NULL, 0);
}

static int team_my_pe(shmem_team_t team)
{
    return team ? team_of(team)->my_pe : -1;
}

static int team_n_pes(shmem_team_t team)
{
    return team ? team_of(team)->size : -1;
}

static int team_get_config(shmem_team_t team, long mask, shmem_team_config_t *config)
{
    if (!team || (mask & SHMEM_TEAM_NUM_CONTEXTS && !config)) {
        return OSHMEM_ERR_BAD_PARAM;
    }
    if (mask & SHMEM_TEAM_NUM_CONTEXTS) {
        config->num_contexts = team_of(team)->config.num_contexts;
    }
    return OSHMEM_SUCCESS;
}

static int team_translate_pe(shmem_team_t from, int pe, shmem_team_t to)
{
    return from && to && pe >= 0 && pe < team_of(from)->size ? in_team(team_of(to), in_world(team_of(from), pe)) : -1;
}

static void check_config(const shmem_team_config_t *config, long mask)
{
    if (mask & SHMEM_TEAM_NUM_CONTEXTS && !config) {
        refuse("shmem_team_split", "the mask %ld names a setting, and the configuration is null", mask);
    }
}

static int team_split_strided(shmem_team_t parent, int start, int stride, int size, const shmem_team_config_t *config, long mask, shmem_team_t *team)
{
    long last = start + (long) stride * (size - 1L), pes = team_n_pes(parent);
    *team = SHMEM_TEAM_INVALID;
    if (size < 1 || start < 0 || start >= pes || last < 0 || last >= pes || (stride == 0 && size > 1)) {
        return OSHMEM_ERR_BAD_PARAM;
    }
    check_config(config, mask);
    *team = split(team_of(parent), start, stride, size, config, mask);
    return OSHMEM_SUCCESS;
}

static int team_split_2d(shmem_team_t parent, int width, const shmem_team_config_t *row_config, long row_mask, shmem_team_t *row,
                         const shmem_team_config_t *column_config, long column_mask, shmem_team_t *column)
{
    *row = *column = SHMEM_TEAM_INVALID;
    if (!parent || width < 1) {
        return OSHMEM_ERR_BAD_PARAM;
    }
    check_config(row_config, row_mask);
    check_config(column_config, column_mask);
    int size = team_of(parent)->size, pe = team_of(parent)->my_pe;
    width = width < size ? width : size;
    int x = pe % width, row_start = pe - x;
    *row = split(team_of(parent), row_start, 1, size - row_start < width ? size - row_start : width, row_config, row_mask);
    *column = split(team_of(parent), x, width, (size - x - 1) / width + 1, column_config, column_mask);
    return OSHMEM_SUCCESS;
}

/* For one that is no longer in the list. */
static void free_team(struct team *team)
{
    for (size_t i = 0; i < team->context_count; i++) {
        plugin.destroy_context_(PLUGIN_CONTEXT(team->contexts[i]));
    }
    mpi.PMPI_Comm_free(&team->comm);
    free(team->contexts);
    free(team->pes);
    team->size = 0;
}

static int team_destroy(shmem_team_t team)
{
    if (!team) {
        return OSHMEM_SUCCESS;
    }
    if (team == *mpi.oshmem_team_world || team == *mpi.oshmem_team_shared) {
        refuse("shmem_team_destroy", "SHMEM_TEAM_%s cannot be destroyed", team == *mpi.oshmem_team_world ? "WORLD" : "SHARED");
    }
    pthread_mutex_lock(&teams_lock);
    struct team **link = &world.next;
    while (*link != team_of(team)) {
        link = &(*link)->next;
    }
    *link = team_of(team)->next;
    pthread_mutex_unlock(&teams_lock);
    free_team(team_of(team));
    return OSHMEM_SUCCESS;
}

static inline void series_end_teams(void)
{
    for (struct team *team; (team = world.next); free_team(team)) {
        world.next = team->next;
    }
    *mpi.oshmem_team_world = *mpi.oshmem_team_shared = SHMEM_TEAM_INVALID;
}

/* A context of the world has no team of its own. */
static int team_create_ctx(shmem_team_t handle, long options, shmem_ctx_t *context)
{
    struct team *team = team_of(handle);
    if (!team || team == &world) {
        *context = team ? new_context(options, NULL, NULL, 0) : SHMEM_CTX_INVALID;
        return team ? OSHMEM_SUCCESS : OSHMEM_ERR_BAD_PARAM;
    }
    *context = new_context(options, team, team->pes, team->size);
    pthread_mutex_lock(&teams_lock);
    team->contexts = allocated(realloc(team->contexts, (team->context_count + 1) * sizeof *team->contexts));
    team->contexts[team->context_count++] = *context;
    pthread_mutex_unlock(&teams_lock);
    return OSHMEM_SUCCESS;
}

static int team_get(shmem_ctx_t context, shmem_team_t *team)
{
    void *own = context ? plugin.team_of_(PLUGIN_CONTEXT(context)) : NULL;
    *team = own ? own : context ? (shmem_team_t) &world : SHMEM_TEAM_INVALID;
    return context ? OSHMEM_SUCCESS : OSHMEM_ERR_BAD_PARAM;
}

/* For one that the program destroys itself. */
static inline void series_forget_context(shmem_ctx_t context)
{
    struct team *team = context ? plugin.team_of_(PLUGIN_CONTEXT(context)) : NULL;
    pthread_mutex_lock(&teams_lock);
    for (size_t i = 0; team && i < team->context_count; i++) {
        if (team->contexts[i] == context) {
            team->contexts[i] = team->contexts[--team->context_count];
        }
    }
    pthread_mutex_unlock(&teams_lock);
}
