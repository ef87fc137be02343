/* The collectives of OpenSHMEM's teams, as those of their communicators. */
#pragma once

#include "shmem_types.h"
#include "teams.h"

#include "oshmem/op/op.h"

#include <limits.h>

static struct team *valid(shmem_team_t team)
{
    if (!team) {
        refuse("shmem_team", "its team is SHMEM_TEAM_INVALID");
    }
    return team_of(team);
}

/* MPI counts in ints. */
static int as_count(size_t elements)
{
    if (elements > INT_MAX) {
        refuse("shmem_team", "%zu elements are too many; the limit is %d", elements, INT_MAX);
    }
    return elements;
}

static int team_sync(shmem_team_t team)
{
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    return mpi.PMPI_Barrier(valid(team)->comm);
}

static int team_broadcast(shmem_team_t handle, void *target, const void *source, size_t count, int root, int type)
{
    struct team *team = valid(handle);
    if (root < 0 || root >= team->size) {
        refuse("shmem_broadcast", "the root, PE %d, is not in the team, whose PEs are 0 to %d", root, team->size - 1);
    }
    int status = mpi.PMPI_Bcast(root == team->my_pe ? (void *) source : target, as_count(count), types[type].mpi, root, team->comm);
    if (root == team->my_pe && count) {
        memmove(target, source, count * types[type].size);
    }
    return status;
}

static int team_fcollect(shmem_team_t team, void *target, const void *source, size_t count, int type)
{
    return mpi.PMPI_Allgather(source, as_count(count), types[type].mpi, target, count, types[type].mpi, valid(team)->comm);
}

static int team_collect(shmem_team_t handle, void *target, const void *source, size_t count, int type)
{
    struct team *team = valid(handle);
    int own = as_count(count), *counts = allocated(calloc(2 * team->size, sizeof *counts)), *starts = counts + team->size;
    mpi.PMPI_Allgather(&own, 1, types[SHMEM_INT].mpi, counts, 1, types[SHMEM_INT].mpi, team->comm);
    for (int pe = 1; pe < team->size; pe++) {
        starts[pe] = as_count((size_t) starts[pe - 1] + counts[pe - 1]);
    }
    int status = mpi.PMPI_Allgatherv(source, own, types[type].mpi, target, counts, starts, types[type].mpi, team->comm);
    free(counts);
    return status;
}

static int team_alltoall(shmem_team_t team, void *target, const void *source, size_t count, int type)
{
    return mpi.PMPI_Alltoall(source, as_count(count), types[type].mpi, target, count, types[type].mpi, valid(team)->comm);
}

static MPI_Datatype spaced(int type, ptrdiff_t stride)
{
    MPI_Datatype element;
    if (stride < 1) {
        refuse("shmem_alltoalls", "the stride %td is less than 1", stride);
    }
    mpi.PMPI_Type_create_resized(types[type].mpi, 0, stride * types[type].size, &element);
    mpi.PMPI_Type_commit(&element);
    return element;
}

static int team_alltoalls(shmem_team_t team, void *target, const void *source, ptrdiff_t target_stride, ptrdiff_t source_stride, size_t count, int type)
{
    MPI_Datatype sent = spaced(type, source_stride), received = spaced(type, target_stride);
    int status = mpi.PMPI_Alltoall(source, as_count(count), sent, target, count, received, valid(team)->comm);
    mpi.PMPI_Type_free(&sent);
    mpi.PMPI_Type_free(&received);
    return status;
}

static int team_reduce(shmem_team_t team, void *target, const void *source, size_t count, int operation, int type)
{
    static const char *const NAMES[OSHMEM_OP_NUMBER] = {
        [OSHMEM_OP_AND] = "ompi_mpi_op_band", [OSHMEM_OP_OR] = "ompi_mpi_op_bor",  [OSHMEM_OP_XOR] = "ompi_mpi_op_bxor",
        [OSHMEM_OP_MAX] = "ompi_mpi_op_max",  [OSHMEM_OP_MIN] = "ompi_mpi_op_min", [OSHMEM_OP_SUM] = "ompi_mpi_op_sum",
        [OSHMEM_OP_PROD] = "ompi_mpi_op_prod",
    };
    static _Atomic(MPI_Op) operations[OSHMEM_OP_NUMBER];
    if (!operations[operation]) {
        operations[operation] = host_need(NAMES[operation]);
    }
    /* MPI has no arithmetic on plain characters. */
    type = type != SHMEM_CHAR ? type : CHAR_MIN < 0 ? SHMEM_SCHAR : SHMEM_UCHAR;
    return mpi.PMPI_Allreduce(source == target ? MPI_IN_PLACE : source, target, as_count(count), types[type].mpi, operations[operation], valid(team)->comm);
}
