/* Start-up time and memory per rank, printed as "name value unit".
 *
 * start     from main() to the end of a first barrier, on the slowest rank
 * idle      the mean proportional set size then, which counts each shared page once
 * resident  the same after every pair of ranks has exchanged small and large messages and puts
 * shared    the part of `resident` that is shared memory */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { LARGE = 1 << 20, BURST = 16 };
static int rank, ranks;
static char out[LARGE], in[LARGE], exposed[LARGE];

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

static double mean_mib(const char *field) {
    char line[256];
    double kib = -1, sum;
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    while (file && fgets(line, sizeof line, file))
        if (!strncmp(line, field, strlen(field))) kib = atof(line + strlen(field));
    if (kib < 0) {
        fprintf(stderr, "footprint: no %s in /proc/self/smaps_rollup\n", field);
        MPI_Abort(MPI_COMM_WORLD, 3);
    }
    fclose(file);
    MPI_Allreduce(&kib, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return sum / ranks / 1024;
}

static void exchange(void) {
    MPI_Win win;
    MPI_Win_create(exposed, LARGE, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_lock_all(0, win);
    for (int step = 1; step < ranks; step++) {
        int to = (rank + step) % ranks, from = (rank + ranks - step) % ranks;
        /* Fewer bursts per pair as ranks grow, and still enough to go round every FIFO. */
        for (int repeat = 0; repeat < 1 + 32 / ranks; repeat++) {
            MPI_Request r[2 * BURST];
            for (int i = 0, at = 0; i < BURST; i++) {
                int bytes = i == BURST - 1 ? LARGE / 2 : 8 << i;
                MPI_Irecv(in + at, bytes, MPI_BYTE, from, 0, MPI_COMM_WORLD, r + i);
                MPI_Isend(out + at, bytes, MPI_BYTE, to, 0, MPI_COMM_WORLD, r + BURST + i);
                at += bytes;
            }
            MPI_Waitall(2 * BURST, r, MPI_STATUSES_IGNORE);
        }
        MPI_Put(out, 8, MPI_BYTE, to, 8 * rank, 8, MPI_BYTE, win);
    }
    MPI_Win_unlock_all(win);
    MPI_Barrier(MPI_COMM_WORLD);
    double resident = mean_mib("Pss:"), shared = mean_mib("Pss_Shmem:");
    if (rank == 0) printf("resident %.4g MiB\nshared %.4g MiB\n", resident, shared);
    MPI_Win_free(&win);
}

int main(int argc, char **argv) {
    memset(out, 1, LARGE), memset(in, 1, LARGE), memset(exposed, 1, LARGE);
    double start = now(), slowest;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Barrier(MPI_COMM_WORLD);
    start = now() - start;
    MPI_Allreduce(&start, &slowest, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    double idle = mean_mib("Pss:");
    if (rank == 0) printf("start %.4g ms\nidle %.4g MiB\n", slowest * 1e3, idle);
    exchange();
    return MPI_Finalize();
}
