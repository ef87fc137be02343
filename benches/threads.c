/* 8-byte rates of two ranks under MPI_THREAD_MULTIPLE: threads CASE...
 *
 * A case is rate:THREADS, for messages on a communicator per thread, or putrate:THREADS, for puts
 * into one window. Each prints "case value M/s", the sum over the threads, after checking the data.
 */
#include <mpi.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WINDOW = 64, SLOTS = 2 * WINDOW, MAX_THREADS = 64 };
static const double SECONDS = 0.15;
static int rank;
static MPI_Win win;
static double deadline;
static pthread_barrier_t ready;
static uint64_t exposed[MAX_THREADS][SLOTS];

static struct thread {
    _Alignas(128) pthread_t id;
    MPI_Comm comm;
    uint64_t bursts;
    void (*body)(struct thread *);
} threads[MAX_THREADS];

static void require(int ok, const char *what) {
    if (!ok) {
        fprintf(stderr, "threads: %s\n", what);
        MPI_Abort(MPI_COMM_WORLD, 3);
    }
}

/* The receiver's reply to each burst says whether to go on. */
static void stream(struct thread *t) {
    uint64_t data[WINDOW];
    MPI_Request r[WINDOW];
    for (int more = 1; more;) {
        t->bursts++;
        for (int i = 0; i < WINDOW; i++) {
            data[i] = rank ? 0 : t->bursts;
            if (rank == 0) MPI_Isend(data + i, 1, MPI_UINT64_T, 1, 0, t->comm, r + i);
            else MPI_Irecv(data + i, 1, MPI_UINT64_T, 0, 0, t->comm, r + i);
        }
        MPI_Waitall(WINDOW, r, MPI_STATUSES_IGNORE);
        require(data[WINDOW - 1] == t->bursts, "wrong message");
        more = MPI_Wtime() < deadline;
        if (rank == 0) MPI_Recv(&more, 1, MPI_INT, 1, 1, t->comm, MPI_STATUS_IGNORE);
        else MPI_Send(&more, 1, MPI_INT, 0, 1, t->comm);
    }
}

/* Every other slot, so that no layer can merge neighbours into one put. */
static void put_burst(struct thread *t) {
    if (rank) return;
    do {
        t->bursts++;
        for (int i = 0; i < SLOTS; i += 2)
            MPI_Put(&t->bursts, 1, MPI_UINT64_T, 1, (t - threads) * SLOTS + i, 1, MPI_UINT64_T, win);
        MPI_Win_flush(1, win);
    } while (MPI_Wtime() < deadline);
}

static void *start(void *argument) {
    struct thread *t = argument;
    pthread_barrier_wait(&ready);
    t->body(t);
    return NULL;
}

/* Runs `body` on every thread for about `seconds`; returns the operations per second. */
static double rate(void (*body)(struct thread *), int count, double seconds) {
    pthread_barrier_init(&ready, NULL, count + 1);
    for (struct thread *t = threads; t < threads + count; t++) {
        t->bursts = 0, t->body = body;
        require(!pthread_create(&t->id, NULL, start, t), "cannot start a thread");
    }
    MPI_Barrier(MPI_COMM_WORLD);
    double begin = MPI_Wtime(), bursts = 0;
    deadline = begin + seconds;
    pthread_barrier_wait(&ready);
    for (int i = 0; i < count; i++) pthread_join(threads[i].id, NULL), bursts += threads[i].bursts;
    double elapsed = MPI_Wtime() - begin;
    pthread_barrier_destroy(&ready);
    MPI_Barrier(MPI_COMM_WORLD);
    return bursts * WINDOW / elapsed;
}

static void run(const char *spec) {
    char name[32] = "";
    int count = 0;
    sscanf(spec, "%31[^:]:%d", name, &count);
    int rma = !strcmp(name, "putrate");
    require((rma || !strcmp(name, "rate")) && count > 0 && count <= MAX_THREADS, "unknown case");
    for (int i = 0; i < count; i++) MPI_Comm_dup(MPI_COMM_WORLD, &threads[i].comm);
    if (rma) {
        MPI_Win_create(exposed, sizeof exposed, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
        MPI_Win_lock_all(0, win);
    }
    rate(rma ? put_burst : stream, count, SECONDS / 10);
    double value = rate(rma ? put_burst : stream, count, SECONDS);
    if (rma) MPI_Win_unlock_all(win), MPI_Win_free(&win);
    for (int i = 0; i < count; i++) {
        MPI_Bcast(&threads[i].bursts, 1, MPI_UINT64_T, 0, MPI_COMM_WORLD);
        require(!rma || !rank || exposed[i][SLOTS - 2] == threads[i].bursts, "wrong put");
        MPI_Comm_free(&threads[i].comm);
    }
    if (rank == 0) printf("%s %.4g M/s\n", spec, value / 1e6), fflush(stdout);
}

int main(int argc, char **argv) {
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    require(provided == MPI_THREAD_MULTIPLE, "no MPI_THREAD_MULTIPLE");
    for (int i = 1; i < argc; i++) run(argv[i]);
    return MPI_Finalize();
}
