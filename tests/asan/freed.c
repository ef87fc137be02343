/* Wrong on purpose: rank 0 puts bytes that it has freed, which only the plugin reads. */
#include <mpi.h>
#include <stdlib.h>

enum { SIZE = 8 };

int main(int argc, char **argv) {
    static char exposed[SIZE];
    char *volatile bytes = calloc(1, SIZE);
    int rank;
    MPI_Win win;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Win_create(exposed, SIZE, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_fence(0, win);
    free(bytes);
    if (rank == 0) MPI_Put(bytes, SIZE, MPI_BYTE, 1, 0, SIZE, MPI_BYTE, win);
    MPI_Win_fence(0, win);
    MPI_Win_free(&win);
    return MPI_Finalize();
}
