/* A job with --with-ft ulfm, whose last rank dies. The others must be told, shrink, and go on. */
#include "../check.h"

#include <mpi-ext.h>
#include <signal.h>

enum { LONG = 1000000 };
static uint8_t out[LONG], in[LONG];

static void pass_round(MPI_Comm comm, int members, size_t size) {
    for (int shift = 1; shift < members; shift++) {
        int to = (rank + shift) % members, from = (rank + members - shift) % members;
        fill(out, size, rank);
        int status = MPI_Sendrecv(out, size, MPI_BYTE, to, 0, in, size, MPI_BYTE, from, 0, comm,
                                  MPI_STATUS_IGNORE);
        CHECK(status == MPI_SUCCESS && holds(in, size, from), "%zu bytes, status %d", size, status);
    }
}

/* With "receive" the victim dies with a long send posted to each survivor, which then receives it.
 * With "send" the survivors send to it. */
CASE(shrink) {
    int victim = ranks - 1, status = MPI_SUCCESS, class, found;
    bool receives = !strcmp(argument, "receive");
    MPI_Comm rest;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int round = 0; round < 40; round++) pass_round(WORLD, ranks, round % 20 ? 100 : LONG);
    MPI_Barrier(WORLD);
    if (rank == victim) {
        for (int to = 0; receives && to < victim; to++)
            MPI_Isend(out, LONG, MPI_BYTE, to, 1, WORLD, &(MPI_Request){0});
        for (double end = now() + 0.1; now() < end;) MPI_Iprobe(0, 2, WORLD, &found, MPI_STATUS_IGNORE);
        raise(SIGKILL);
    }
    pause_for(0.3);
    if (receives) status = MPI_Recv(in, LONG, MPI_BYTE, victim, 1, WORLD, MPI_STATUS_IGNORE);
    else status = MPI_Send(out, LONG, MPI_BYTE, victim, 1, WORLD);
    MPI_Error_class(status, &class);
    CHECK(class == MPIX_ERR_PROC_FAILED, "error class %d", class);

    CHECK(MPIX_Comm_shrink(WORLD, &rest) == MPI_SUCCESS, "shrinking failed");
    MPI_Comm_size(rest, &found);
    CHECK(found == victim, "%d ranks remain", found);
    for (int round = 0; round < 40; round++) pass_round(rest, victim, round % 10 ? 100 : LONG);
    MPI_Barrier(rest);
    MPI_Comm_free(&rest);
}

/* Two ranks. Both run $CUT_LINK, and rank 1 stays out of MPI until rank 0 has been told of the loss. */
CASE(cut) {
    atomic_int *told = shared_counter();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    pass_round(WORLD, ranks, LONG);
    ++*told;
    CHECK(reached_outside_mpi(told, 2) && system(getenv("CUT_LINK")) == 0, "$CUT_LINK failed");
    if (rank == 1) {
        while (*told == 2) pause_for(0.01);
        return;
    }
    int class;
    MPI_Error_class(MPI_Send(out, LONG, MPI_BYTE, 1, 1, WORLD), &class);
    CHECK(class == MPIX_ERR_PROC_FAILED, "error class %d", class);
    printf("rank 0 goes on\n");
    ++*told;
}

int main(int argc, char **argv) {
    static const struct test_case cases[] = {{"shrink", shrink}, {"cut", cut}};
    return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, COUNT(cases));
}
