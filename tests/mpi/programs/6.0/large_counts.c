/* Counts that no int holds, and a buffer for the sends of one communicator. Two ranks. */
#include "../check.h"

static const MPI_Count LARGE = ((MPI_Count)1 << 31) + 40;

CASE(messages) {
    uint8_t *bytes = allocate(LARGE);
    MPI_Status status;
    MPI_Count count = LARGE;
    if (leads()) fill(bytes, LARGE, 1), MPI_Send_c(bytes, LARGE, MPI_BYTE, 1, 0, WORLD);
    else MPI_Recv_c(bytes, LARGE, MPI_BYTE, 0, 0, WORLD, &status), MPI_Get_count_c(&status, MPI_BYTE, &count);
    CHECK(count == LARGE && holds(bytes, LARGE, 1), "%lld bytes", (long long)count);
    free(bytes);
}

/* Rank 1 has the window, with a unit that no int holds either. */
CASE(one_sided) {
    uint8_t *bytes = allocate(LARGE), last;
    MPI_Win win;
    MPI_Win_create_c(bytes, leads() ? 0 : LARGE, LARGE - 1, MPI_INFO_NULL, WORLD, &win);
    if (leads()) {
        fill(bytes, LARGE, 2);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
        MPI_Put_c(bytes, LARGE, MPI_BYTE, 1, 0, LARGE, MPI_BYTE, win), MPI_Win_flush(1, win);
        MPI_Get(&last, 1, MPI_BYTE, 1, 1, 1, MPI_BYTE, win), MPI_Win_flush(1, win);
        CHECK(last == bytes[LARGE - 1], "the byte at one unit");
        memset(bytes, 0, LARGE);
        MPI_Get_c(bytes, LARGE, MPI_BYTE, 1, 0, LARGE, MPI_BYTE, win), MPI_Win_flush(1, win);
        CHECK(holds(bytes, LARGE, 2), "a put and a get");
        MPI_Accumulate_c(bytes, LARGE, MPI_BYTE, 1, 0, LARGE, MPI_BYTE, MPI_BXOR, win);
        MPI_Win_unlock(1, win);
    }
    MPI_Win_free(&win);
    CHECK(leads() || all_are(bytes, LARGE, 0), "an accumulate");
    free(bytes);
}

CASE(collectives) {
    uint8_t *bytes = allocate(LARGE + 8);
    if (leads()) fill(bytes, LARGE, 3);
    MPI_Bcast_c(bytes, LARGE, MPI_BYTE, 0, WORLD);
    CHECK(holds(bytes, LARGE, 3), "a broadcast");
    MPI_Allreduce_c(MPI_IN_PLACE, bytes, LARGE, MPI_BYTE, MPI_BXOR, WORLD);
    CHECK(all_are(bytes, LARGE, 0), "an allreduce");
    const MPI_Count counts[] = {LARGE, 8};
    const MPI_Aint places[] = {0, LARGE};
    fill(bytes + places[rank], counts[rank], 4 + rank);
    MPI_Allgatherv_c(MPI_IN_PLACE, 0, MPI_BYTE, bytes, counts, places, MPI_BYTE, WORLD);
    CHECK(holds(bytes, LARGE, 4) && holds(bytes + LARGE, 8, 5), "an allgather");
    free(bytes);
}

CASE(buffered) {
    enum { SIZE = 1 << 20, ROOM = SIZE + MPI_BSEND_OVERHEAD };
    uint8_t *bytes = allocate(SIZE), *room = allocate(ROOM);
    MPI_Comm comm;
    int size;
    MPI_Comm_dup(WORLD, &comm), MPI_Comm_attach_buffer(comm, room, ROOM);
    fill(bytes, SIZE, rank);
    MPI_Bsend(bytes, SIZE, MPI_BYTE, partner(), 0, comm);
    MPI_Recv(bytes, SIZE, MPI_BYTE, partner(), 0, comm, MPI_STATUS_IGNORE);
    CHECK(holds(bytes, SIZE, partner()), "a buffered send");
    MPI_Comm_detach_buffer(comm, &room, &size), MPI_Comm_free(&comm);
    free(bytes), free(room);
}

int main(int argc, char **argv) {
    static const struct test_case cases[] = {
        {"messages", messages}, {"one_sided", one_sided}, {"collectives", collectives}, {"buffered", buffered}};
    return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, COUNT(cases));
}
