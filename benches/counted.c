/* 8-byte operations for callgrind to count: counted COUNT FLAG_FILE MPI_Send|MPI_Isend|MPI_Put|MPI_Fetch_and_op
 *
 * Rank 0 collects only inside its send, and rank 1 only inside MPI_Recv. The ranks take turns
 * through a word in FLAG_FILE, outside MPI, so a send always finds room and a receive finds exactly
 * its message on the first poll: no waiting is counted. A one-sided call is counted with its flush. */
#include <fcntl.h>
#include <mpi.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <valgrind/callgrind.h>

enum { WARM_UP = 1000 };
static int rank, is_immediate;
static atomic_long *turn;
static MPI_Win win = MPI_WIN_NULL;
static int is_put;

static void require(int ok, const char *what) {
    if (!ok) {
        fprintf(stderr, "counted: %s\n", what);
        MPI_Abort(MPI_COMM_WORLD, 3);
    }
}

static void take_turn(long message) {
    uint64_t data = rank ? 0 : message;
    while (atomic_load(turn) != 2 * message + rank) sched_yield();
    CALLGRIND_TOGGLE_COLLECT;
    if (rank == 0 && is_immediate) {
        MPI_Request request;
        MPI_Isend(&data, 1, MPI_UINT64_T, 1, 0, MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else if (rank == 0) MPI_Send(&data, 1, MPI_UINT64_T, 1, 0, MPI_COMM_WORLD);
    else MPI_Recv(&data, 1, MPI_UINT64_T, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CALLGRIND_TOGGLE_COLLECT;
    require(data == (uint64_t)message, "wrong data");
    atomic_store(turn, 2 * message + rank + 1);
}

static void access_window(long message) {
    uint64_t data = is_put ? message : 1, old = message;
    if (rank) return;
    CALLGRIND_TOGGLE_COLLECT;
    if (is_put) MPI_Put(&data, 1, MPI_UINT64_T, 1, 0, 1, MPI_UINT64_T, win);
    else MPI_Fetch_and_op(&data, &old, MPI_UINT64_T, 1, 0, MPI_SUM, win);
    MPI_Win_flush(1, win);
    CALLGRIND_TOGGLE_COLLECT;
    require(old == (uint64_t)message, "wrong count");
}

/* The hint lets every osc leave the addition to a NIC. */
static void open_window(void) {
    static uint64_t word;
    MPI_Info info;
    MPI_Info_create(&info), MPI_Info_set(info, "acc_single_intrinsic", "true");
    MPI_Win_create(&word, sizeof word, 1, info, MPI_COMM_WORLD, &win);
    MPI_Info_free(&info);
    MPI_Win_lock_all(0, win);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    require(argc == 4, "usage: counted COUNT FLAG_FILE CALL");
    is_immediate = !strcmp(argv[3], "MPI_Isend");
    is_put = !strcmp(argv[3], "MPI_Put");
    if (is_put || !strcmp(argv[3], "MPI_Fetch_and_op")) open_window();
    turn = mmap(NULL, sizeof *turn, PROT_READ | PROT_WRITE, MAP_SHARED, open(argv[2], O_RDWR), 0);
    require(turn != MAP_FAILED, "cannot map the flag file");
    for (int i = 0; i < WARM_UP; i++) MPI_Barrier(MPI_COMM_WORLD);

    CALLGRIND_START_INSTRUMENTATION;
    for (long i = 0, count = WARM_UP + atol(argv[1]); i < count; i++) {
        if (i == WARM_UP) CALLGRIND_ZERO_STATS;
        (win == MPI_WIN_NULL ? take_turn : access_window)(i);
    }
    CALLGRIND_DUMP_STATS;
    CALLGRIND_STOP_INSTRUMENTATION;
    MPI_Barrier(MPI_COMM_WORLD);
    if (win != MPI_WIN_NULL) MPI_Win_unlock_all(win), MPI_Win_free(&win);
    return MPI_Finalize();
}
