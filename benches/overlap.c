/* How much of a non-blocking allreduce hides behind computation: overlap BYTES...
 *
 * For each size it prints the time of MPI_Iallreduce with MPI_Wait at once ("alone"), and the time
 * in those two calls when the ranks work in between without calling MPI ("exposed"). With --sleep
 * first, they sleep instead, as if each had a core to itself. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ROUNDS = 101, WORK_MICROSECONDS = 100, SLEEP_MICROSECONDS = 3000 };
static int rank, ranks, sleeps;

static void work(void) {
    if (sleeps) usleep(SLEEP_MICROSECONDS);
    for (double start = MPI_Wtime(); !sleeps && MPI_Wtime() - start < WORK_MICROSECONDS * 1e-6;) {}
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The median over the rounds of the mean over the ranks, in microseconds. */
static double time_in_mpi(int count, int works) {
    double *own = calloc(count, sizeof *own), *sum = calloc(count, sizeof *sum), t[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Request request;
        own[count - 1] = round;
        MPI_Barrier(MPI_COMM_WORLD);
        t[round] = -MPI_Wtime();
        MPI_Iallreduce(own, sum, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, &request);
        t[round] += MPI_Wtime();
        if (works) work();
        t[round] -= MPI_Wtime();
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        t[round] += MPI_Wtime();
        if (sum[count - 1] != round * ranks) {
            fprintf(stderr, "overlap: wrong result of allreduce\n");
            MPI_Abort(MPI_COMM_WORLD, 3);
        }
    }
    MPI_Allreduce(MPI_IN_PLACE, t, ROUNDS, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    qsort(t, ROUNDS, sizeof *t, ascending);
    free(own), free(sum);
    return t[ROUNDS / 2] / ranks * 1e6;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    sleeps = argc > 1 && !strcmp(argv[1], "--sleep");
    for (int i = 1 + sleeps; i < argc; i++) {
        int count = (atoi(argv[i]) + 7) / 8;
        double alone = time_in_mpi(count, 0), exposed = time_in_mpi(count, 1);
        if (rank == 0) printf("alone:%s %.4g us\nexposed:%s %.4g us\n", argv[i], alone, argv[i], exposed);
    }
    return MPI_Finalize();
}
