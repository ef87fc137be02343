/* What pml/uct does for ranks that are not receiving: it moves long messages, and holds little of the rest.
 * The cases need two ranks. */
#include "check.h"

#include <malloc.h>

/* A counter that needs no message to set up, so that a case can make the first contact. */
static atomic_int *counter_in_file(void) {
    int file = open(getenv("COUNTER_FILE"), O_RDWR);
    void *counter = mmap(NULL, sizeof(atomic_int), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    CHECK(counter != MAP_FAILED, "COUNTER_FILE: %m");
    close(file);
    return counter;
}

static void meet_outside_mpi(atomic_int *counter) {
    static int meetings;
    ++*counter;
    CHECK(reached_outside_mpi(counter, 2 * ++meetings), "the other rank did not come");
}

/* The receiver makes its last call before the sender starts, and neither calls MPI again until the bytes are
 * there. Short messages of other shapes come before and after. The argument is the length. */
CASE(background) {
    static int round;
    size_t size = atol(argument);
    uint8_t *bytes = allocate(size);
    int words[3][4] = {0}, seed = ++round;
    atomic_int *counter = counter_in_file();
    MPI_Request requests[3];
    MPI_Datatype scattered;
    MPI_Type_indexed(2, (int[]){1, 2}, (int[]){0, 2}, MPI_INT, &scattered), MPI_Type_commit(&scattered);
    if (rank == 1) {
        MPI_Irecv(words[0], 1, scattered, 0, 0, WORLD, &requests[0]);
        MPI_Irecv(bytes, size, MPI_BYTE, round % 2 ? MPI_ANY_SOURCE : 0, MPI_ANY_TAG, WORLD, &requests[1]);
        MPI_Irecv(words[1], 3, MPI_INT, 0, MPI_ANY_TAG, WORLD, &requests[2]);
    }
    meet_outside_mpi(counter);
    if (rank == 0) {
        fill(bytes, size, seed), memcpy(words[2], (int[]){1, 2, 3}, 3 * sizeof(int));
        pause_for(0.02);
        MPI_Isend(words[2], 3, MPI_INT, 1, 0, WORLD, &requests[0]);
        MPI_Isend(bytes, size, MPI_BYTE, 1, 0, WORLD, &requests[1]);
        MPI_Isend(words[2], 3, MPI_INT, 1, 0, WORLD, &requests[2]);
    }
    for (double end = now() + PATIENCE_SECONDS; !holds(bytes, size, seed); usleep(200))
        CHECK(now() < end, "%zu bytes wait for an MPI call", size);
    meet_outside_mpi(counter);
    pause_for(0.05); /* A NIC's bytes land before the helper thread hears of it. */
    MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
    CHECK(rank == 0 || !memcmp(words, (int[]){1, 0, 2, 3, 1, 2, 3, 0}, 8 * sizeof(int)), "the short messages");
    MPI_Type_free(&scattered), free(bytes);
}

/* A long burst of blocking sends arrives although its sender makes no further call. */
CASE(blocking_burst) {
    atomic_int *counter = counter_in_file();
    for (int round = 0; round < 5; round++) {
        for (int i = 0, word; i < 500; i++) {
            if (rank == 0) MPI_Send(&i, 1, MPI_INT, 1, 0, WORLD);
            else MPI_Recv(&word, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
            CHECK(rank == 0 || word == i, "message %d", i);
        }
        meet_outside_mpi(counter);
    }
}

/* Short sends return although their receiver has made no call since MPI_Init. */
CASE(first_contact) {
    atomic_int *counter = counter_in_file();
    for (int i = 0; rank == 0 && i < 10; i++) MPI_Send(&i, 1, MPI_INT, 1, 0, WORLD);
    meet_outside_mpi(counter);
    for (int i = 0, word; rank == 1 && i < 10; i++) {
        MPI_Recv(&word, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(word == i, "message %d", i);
    }
    meet_outside_mpi(counter);
}

static size_t heap_in_use(void) {
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

/* The argument is COUNT,BYTES. The last of that many sends is received first, and by then the receiver may
 * hold the credit, and 128 bytes for each message. */
CASE(last_first) {
    enum { CREDIT = 16 << 20, ENVELOPE = 128 };
    int count, size;
    CHECK(sscanf(argument, "%d,%d", &count, &size) == 2, "the argument");
    uint8_t *bytes = allocate(rank ? (size_t)size : (size_t)count * size);
    MPI_Request *requests = allocate(rank ? 0 : count * sizeof(MPI_Request));
    MPI_Barrier(WORLD);
    size_t before = heap_in_use();
    for (int i = 0; rank == 0 && i < count; i++) {
        fill(bytes + (size_t)i * size, size, i);
        MPI_Isend(bytes + (size_t)i * size, size, MPI_BYTE, 1, i, WORLD, &requests[i]);
    }
    for (int i = -1; rank == 1 && i < count - 1; i++) {
        int tag = i < 0 ? count - 1 : i;
        MPI_Recv(bytes, size, MPI_BYTE, i % 3 ? 0 : MPI_ANY_SOURCE, i % 2 ? tag : MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
        CHECK(holds(bytes, size, tag), "message %d", tag);
        /* By then each kind of wildcard has been used. */
        size_t growth = i < 6 ? heap_in_use() - before : 0;
        CHECK(growth <= CREDIT + (size_t)count * ENVELOPE, "the receiver holds %zu bytes for %d messages", growth, count);
        if (i == 5) printf("held: %zu bytes\n", growth);
    }
    if (rank == 0) MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    free(bytes), free(requests);
}

int main(int argc, char **argv) {
    static const struct test_case cases[] = {
        {"background", background}, {"blocking_burst", blocking_burst}, {"first_contact", first_contact}, {"last_first", last_first}};
    return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, COUNT(cases));
}
