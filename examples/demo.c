/* Messages round a ring, then a put, a get and two atomics. Any number of ranks will do. */
#include <mpi.h>
#include <stdio.h>

enum { WORDS = 1 << 17 };

static int rank, ranks, next, previous;
static long out[WORDS], in[WORDS];

static void expect(int holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "demo: rank %d: %s went wrong\n", rank, what);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static int came_from(int sender, const long *words, int count) {
    for (int i = 0; i < count; i++)
        if (words[i] != (long)sender * WORDS + i) return 0;
    return 1;
}

static void pass_messages(void) {
    for (int count = 1; count <= WORDS; count *= 2) {
        MPI_Sendrecv(out, count, MPI_LONG, next, 0, in, count, MPI_LONG, previous, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        expect(came_from(previous, in, count), "a message");
    }
    if (rank == 0) printf("demo: messages of %zu to %zu bytes arrived\n", sizeof *out, sizeof out);
}

static void use_a_window(void) {
    /* The data, then a counter. */
    static long exposed[WORDS + 1];
    long one = 1, ticket;
    MPI_Win window;
    MPI_Win_create(exposed, sizeof exposed, sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &window);

    MPI_Win_fence(0, window);
    MPI_Put(out, WORDS, MPI_LONG, next, 0, WORDS, MPI_LONG, window);
    MPI_Fetch_and_op(&one, &ticket, MPI_LONG, 0, WORDS, MPI_SUM, window);
    MPI_Win_fence(0, window);
    expect(came_from(previous, exposed, WORDS), "the put");
    expect(ticket < ranks && (rank != 0 || exposed[WORDS] == ranks), "the atomic addition");

    /* Rank 0's counter is cleared by whoever comes first, but not before rank 0 has checked it. */
    MPI_Win_fence(0, window);
    long all = ranks, zero = 0, found;
    MPI_Compare_and_swap(&zero, &all, &found, MPI_LONG, 0, WORDS, window);
    MPI_Get(in, WORDS, MPI_LONG, next, 0, WORDS, MPI_LONG, window);
    MPI_Win_fence(0, window);
    expect(came_from(rank, in, WORDS), "the get");
    expect((found == all || found == 0) && exposed[WORDS] == 0, "the compare-and-swap");

    MPI_Win_free(&window);
    if (rank == 0) printf("demo: %d ranks put, got and added to a counter\n", ranks);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    next = (rank + 1) % ranks;
    previous = (rank + ranks - 1) % ranks;
    for (int i = 0; i < WORDS; i++) out[i] = (long)rank * WORDS + i;

    pass_messages();
    use_a_window();
    fflush(stdout);
    return MPI_Finalize();
}
