/* Rank 0 talks to rank 1 while its sends to all other ranks wait for credit. Those stay outside MPI,
 * and so grant none, until the round trip is over. */
#include "check.h"

/* More messages than a receiver's window, each too long to share a frame. */
enum { IDLE = 1, FIRST_BUSY = 2, MESSAGES = 600, SIZE = 5000 };

/* The simulated NIC completes an operation after a number of polls, however long they take. */
static void poll_for(int polls) {
    for (int arrived; polls--;) MPI_Iprobe(IDLE, 0, WORLD, &arrived, MPI_STATUS_IGNORE);
}

static void send_then_talk(atomic_int *step, int polls_after_each) {
    int count = (ranks - FIRST_BUSY) * MESSAGES, word = 7, answer = 0;
    MPI_Request *sends = allocate(count * sizeof *sends);
    uint8_t *bytes = allocate(count * SIZE);
    CHECK(reached_outside_mpi(step, ranks - FIRST_BUSY), "a rank did not leave the barrier");
    for (int i = 0; i < count; i++) {
        fill(bytes + i * SIZE, SIZE, i);
        MPI_Isend(bytes + i * SIZE, SIZE, MPI_BYTE, FIRST_BUSY + i / MESSAGES, 0, WORLD, sends + i);
        poll_for(polls_after_each);
    }
    poll_for(10 * count);
    ++*step;
    MPI_Sendrecv(&word, 1, MPI_INT, IDLE, 0, &answer, 1, MPI_INT, IDLE, 0, WORLD,
                 MPI_STATUS_IGNORE);
    CHECK(answer == word, "the answer is %d", answer);
    ++*step;
    MPI_Waitall(count, sends, MPI_STATUSES_IGNORE);
    free(sends), free(bytes);
}

static void answer(atomic_int *step) {
    int word;
    CHECK(reached_outside_mpi(step, ranks - FIRST_BUSY + 1), "rank 0 did not start its sends");
    MPI_Recv(&word, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Send(&word, 1, MPI_INT, 0, 0, WORLD);
}

static void stay_away_then_receive(atomic_int *step) {
    static uint8_t bytes[SIZE];
    ++*step;
    CHECK(reached_outside_mpi(step, ranks - FIRST_BUSY + 1), "rank 0 did not start its sends");
    CHECK(reached_outside_mpi(step, ranks - FIRST_BUSY + 2),
          "the round trip waits for an MPI call here");
    for (int i = 0; i < MESSAGES; i++) {
        MPI_Recv(bytes, SIZE, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(holds(bytes, SIZE, (rank - FIRST_BUSY) * MESSAGES + i), "message %d", i);
    }
}

static void round_trip(int polls_after_each) {
    atomic_int *step = shared_counter();
    if (rank == 0) send_then_talk(step, polls_after_each);
    else if (rank == IDLE) answer(step);
    else stay_away_then_receive(step);
}

/* Each window runs out while earlier messages are still in flight. */
CASE(burst) { round_trip(0); }

/* Each runs out with nothing in flight, so no completion follows the refusal. */
CASE(trickle) { round_trip(20); }

int main(int argc, char **argv) {
    static const struct test_case cases[] = {{"burst", burst}, {"trickle", trickle}};
    return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, COUNT(cases));
}
