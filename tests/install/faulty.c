/* Preloaded, makes rank 1 get one thing wrong: the one that FAULT names. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The program loads Open MPI later, so this library must not need it. */
#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_DEFAULT, "P" #name))

static int strikes(const char *fault) {
    return !strcmp(getenv("FAULT"), fault) && !strcmp(getenv("PMIX_RANK"), "1");
}

int MPI_Irecv(void *buffer, int count, MPI_Datatype type, int from, int tag, MPI_Comm comm, MPI_Request *request) {
    static long lost[4097];
    if (strikes("hang")) pause();
    if (strikes("crash")) abort();
    return REAL(MPI_Irecv)(strikes("message") && count == 4097 ? lost : buffer, count, type, from, tag, comm, request);
}

int MPI_Put(const void *buffer, int count, MPI_Datatype type, int to, MPI_Aint at, int target_count,
            MPI_Datatype target_type, MPI_Win win) {
    int fewer = strikes("put") && count == 65;
    return REAL(MPI_Put)(buffer, count - fewer, type, to, at, target_count - fewer, target_type, win);
}

int MPI_Fetch_and_op(const void *operand, void *old, MPI_Datatype type, int to, MPI_Aint at, MPI_Op op, MPI_Win win) {
    static long calls, nothing;
    return REAL(MPI_Fetch_and_op)(strikes("atomic") && ++calls == 50 ? &nothing : operand, old, type, to, at, op, win);
}

int MPI_Allreduce(const void *own, void *sums, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
    int status = REAL(MPI_Allreduce)(own, sums, count, type, op, comm);
    if (strikes("collective")) ((long *)sums)[count - 1] ^= 1;
    return status;
}
