/* Two ranks, and something that goes wrong for rank 0's traffic to rank 1. */
#include "check.h"

#include <poll.h>
#include <signal.h>
#include <sys/resource.h>

enum { SIZE = 1000 };

static void exchange(size_t size) {
    uint8_t *out = allocate(size), *in = allocate(size);
    fill(out, size, rank);
    MPI_Sendrecv(out, size, MPI_BYTE, partner(), 0, in, size, MPI_BYTE, partner(), 0, WORLD,
                 MPI_STATUS_IGNORE);
    CHECK(holds(in, size, partner()), "%zu bytes", size);
    free(out), free(in);
}

/* Starts "send" or "get" towards a rank 1 that can never answer, and must not get to its end. */
static void in_vain(struct window *w, const char *operation) {
    static uint8_t bytes[SIZE];
    if (!strcmp(operation, "get")) {
        get_bytes(w, bytes, SIZE, 1, 0);
        MPI_Win_flush(1, w->win);
    } else {
        for (size_t sent = 0; sent < 256 * MIB; sent += SIZE)
            MPI_Send(bytes, SIZE, MPI_BYTE, 1, 0, WORLD);
    }
    CHECK(false, "%s was reported done", operation);
}

/* Both ranks have used a window. Rank 1 returns at once, rank 0 once rank 1 is out of MPI. */
static struct window acquainted(void) {
    struct window w = open_window(CREATED, SIZE, 0);
    MPI_Win_lock_all(0, w.win);
    fetch_add(&w, 1, partner(), 0);
    atomic_int *ready = shared_counter();
    ++*ready;
    CHECK(reached_outside_mpi(ready, 2), "the peer did not leave the barrier");
    return w;
}

CASE(killed) {
    struct window w = acquainted();
    if (rank == 1) raise(SIGKILL);
    pause_for(0.3);
    in_vain(&w, argument);
}

/* Both ranks run the command in $CUT_LINK. */
CASE(cut) {
    struct window w = acquainted();
    const char *command = getenv("CUT_LINK");
    /* Rank 1 must have nothing under way, or it would notice first. */
    for (double end = now() + 0.1; now() < end;) MPI_Iprobe(0, 1, WORLD, &(int){0}, MPI_STATUS_IGNORE);
    CHECK(command && system(command) == 0, "$CUT_LINK failed");
    pause_for(0.3);
    if (rank == 0) in_vain(&w, argument);
    MPI_Recv(NULL, 0, MPI_BYTE, 0, 1, WORLD, MPI_STATUS_IGNORE);
}

/* Rank 0 cuts the link between two gets that are long enough to be zero-copy. */
CASE(cut_long_get) {
    static uint8_t bytes[MIB];
    struct window w = open_window(CREATED, MIB, 0);
    MPI_Win_lock_all(0, w.win);
    for (int round = 0; rank == 0 && round < 2; round++) {
        CHECK(round == 0 || system(getenv("CUT_LINK")) == 0, "$CUT_LINK failed");
        pause_for(0.05);
        get_bytes(&w, bytes, MIB, 1, 0);
        MPI_Win_flush(1, w.win);
    }
    CHECK(rank == 1, "the get was reported done");
    MPI_Recv(NULL, 0, MPI_BYTE, 0, 1, WORLD, MPI_STATUS_IGNORE);
}

/* Rank 0 puts ever new values into a few words for a while, and then leaves them alone. They must keep the last. */
CASE(overwritten) {
    enum { WORDS = 16, ROUNDS = 400 };
    struct window w = open_window(CREATED, WORDS * 8, 0);
    uint64_t values[WORDS];
    MPI_Win_lock_all(0, w.win);
    for (uint64_t round = 1; rank == 0 && round <= ROUNDS; round++) {
        for (int i = 0; i < WORDS; i++) values[i] = round, put_bytes(&w, &values[i], 8, 1, 8 * i);
        MPI_Win_flush(1, w.win);
    }
    MPI_Barrier(WORLD);
    pause_for(0.5);
    settle(&w);
    memcpy(values, w.memory, sizeof values);
    for (int i = 0; rank == 1 && i < WORDS; i++)
        CHECK(values[i] == ROUNDS, "word %d is of round %lu", i, values[i]);
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

/* Rank 1 runs $OUTAGE, which takes the network away for a while, after the argument's seconds. Long
 * messages flow until it has ended. */
CASE(outage) {
    struct window w = acquainted();
    double start = now() + atof(argument);
    FILE *outage = NULL;
    for (int is_over = 0; !is_over; MPI_Bcast(&is_over, 1, MPI_INT, 1, WORLD)) {
        if (rank == 1 && !outage && now() > start) outage = popen(getenv("OUTAGE"), "r");
        exchange(4 * MIB);
        is_over = outage && poll(&(struct pollfd){.fd = fileno(outage)}, 1, 0) == 1;
    }
    CHECK(!outage || pclose(outage) == 0, "$OUTAGE failed");
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

/* The same, but nothing is sent until the outage is over. Both ranks stay in MPI. */
CASE(idle_outage) {
    struct window w = acquainted();
    if (rank == 1) {
        pause_for(atof(argument));
        FILE *outage = popen(getenv("OUTAGE"), "r");
        for (int found; poll(&(struct pollfd){.fd = fileno(outage)}, 1, 1) != 1;)
            MPI_Iprobe(0, 1, WORLD, &found, MPI_STATUS_IGNORE);
        CHECK(pclose(outage) == 0, "$OUTAGE failed");
    }
    MPI_Bcast(&(int){0}, 1, MPI_INT, 1, WORLD);
    exchange(4 * MIB);
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

static void stop_for(int seconds) {
    timer_t timer;
    struct sigevent resume = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT};
    CHECK(timer_create(CLOCK_MONOTONIC, &resume, &timer) == 0, "timer_create: %m");
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_sec = seconds}, NULL);
    raise(SIGSTOP);
    timer_delete(timer);
}

/* Rank 1 is stopped for the argument's seconds, with full queues and a get waiting for it. */
CASE(stopped) {
    enum { MESSAGES = 12000 };
    static MPI_Request requests[MESSAGES];
    static uint8_t bytes[SIZE];
    struct window w = acquainted();
    if (rank == 1) {
        stop_for(atoi(argument));
        for (int i = 0; i < scaled(MESSAGES); i++) {
            MPI_Recv(bytes, SIZE, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
            CHECK(holds(bytes, SIZE, 1), "message %d", i);
        }
    } else {
        int64_t word;
        pause_for(0.1);
        fill(bytes, SIZE, 1);
        for (int i = 0; i < scaled(MESSAGES); i++)
            MPI_Isend(bytes, SIZE, MPI_BYTE, 1, 0, WORLD, &requests[i]);
        get_bytes(&w, &word, 8, 1, 0);
        MPI_Win_flush(1, w.win);
        CHECK(word == 1, "the get gave %ld", word);
        MPI_Waitall(scaled(MESSAGES), requests, MPI_STATUSES_IGNORE);
    }
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

/* As the first case: rank 1 is stopped when rank 0 makes first contact. */
CASE(stopped_at_first) {
    if (rank == 1) stop_for(atoi(argument));
    else pause_for(0.2);
    exchange(SIZE);
}

/* As the first case: rank 0 has no descriptor left for its first contact. It makes that contact
 * itself, unless it is to be the "listener". */
CASE(no_descriptors) {
    if (rank == 0) {
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){256, 256});
        while (open("/dev/null", O_RDONLY) >= 0) {}
    } else {
        pause_for(0.2);
    }
    if (rank == (*argument ? 0 : 1)) MPI_Probe(!rank, 0, WORLD, MPI_STATUS_IGNORE);
    exchange(SIZE);
}

/* As the first case: /dev/shm, which must be a small one, fills up after MPI_Init. */
CASE(no_shared_memory) {
    static const char block[4096];
    int file = open("/dev/shm", O_TMPFILE | O_WRONLY, 0600);
    CHECK(file >= 0, "/dev/shm: %m");
    for (size_t written = 0; write(file, block, sizeof block) > 0; written += sizeof block)
        CHECK(written < 256 * MIB, "/dev/shm is too large to fill");
    for (size_t size = 1; size <= 16 * MIB; size *= 4) exchange(size);
}

/* Once the ranks are connected, no more memory can be locked. */
CASE(no_locked_memory) {
    static uint8_t bytes[MIB];
    exchange(SIZE);
    MPI_Barrier(WORLD);
    setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){64 * KIB, 64 * KIB});
    struct window w = open_window(CREATED, MIB, 0);
    fill(bytes, MIB, rank);
    MPI_Win_fence(0, w.win);
    put_bytes(&w, bytes, MIB, partner(), 0);
    MPI_Win_fence(0, w.win);
    CHECK(holds(w.memory, MIB, partner()), "the put");
    close_window(&w);
}

int main(int argc, char **argv) {
    static const struct test_case cases[] = {
        {"killed", killed},
        {"cut", cut}, {"cut_long_get", cut_long_get},
        {"overwritten", overwritten},
        {"outage", outage},
        {"idle_outage", idle_outage},
        {"stopped", stopped},
        {"stopped_at_first", stopped_at_first},
        {"no_descriptors", no_descriptors},
        {"no_shared_memory", no_shared_memory},
        {"no_locked_memory", no_locked_memory},
    };
    return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, COUNT(cases));
}
