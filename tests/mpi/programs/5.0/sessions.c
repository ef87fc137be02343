/* MPI sessions. Each case starts and ends MPI by itself. */
#include "../check.h"

#include <dlfcn.h>
#include <pthread.h>

static MPI_Comm open_session(MPI_Session *session, const char *thread_level) {
    static int opened;
    char tag[16];
    MPI_Info info;
    MPI_Group group;
    MPI_Comm comm;
    sprintf(tag, "session %d", opened++);
    MPI_Info_create(&info);
    MPI_Info_set(info, "thread_level", thread_level);
    MPI_Session_init(info, MPI_ERRORS_ARE_FATAL, session);
    MPI_Info_free(&info);
    MPI_Group_from_session_pset(*session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, tag, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_free(&group);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
    return comm;
}

static void close_session(MPI_Session *session, MPI_Comm comm) {
    MPI_Barrier(comm);
    MPI_Comm_free(&comm);
    MPI_Session_finalize(session);
}

/* The first messages on a communicator make ob1 ask for its id, and the reply shares their frame. */
static void exchange_bursts(MPI_Comm comm, int bursts, uint64_t seed) {
    enum { BURST = 16 };
    uint64_t out[BURST], in[BURST];
    MPI_Request requests[2 * BURST];
    for (int burst = 0; burst < bursts; burst++) {
        for (int i = 0; i < BURST; i++) {
            out[i] = seed_of(seed + rank, burst * BURST + i);
            MPI_Irecv(&in[i], 8, MPI_BYTE, partner(), 0, comm, &requests[i]);
            MPI_Isend(&out[i], 8, MPI_BYTE, partner(), 0, comm, &requests[BURST + i]);
        }
        MPI_Waitall(2 * BURST, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < BURST; i++)
            CHECK(in[i] == seed_of(seed + partner(), burst * BURST + i), "burst %d", burst);
    }
}

static void add_to_first(MPI_Comm comm) {
    int64_t sum = 0, one = 1;
    MPI_Win win;
    MPI_Win_create(&sum, sizeof sum, 1, MPI_INFO_NULL, comm, &win);
    MPI_Win_fence(0, win);
    MPI_Accumulate(&one, 1, MPI_INT64_T, 0, 0, 1, MPI_INT64_T, MPI_SUM, win);
    MPI_Win_fence(0, win);
    MPI_Win_free(&win);
    CHECK(sum == (rank == 0 ? ranks : 0), "the sum is %ld", sum);
}

/* The end of the session then leaves PMIx connected, and the next session takes that connection over. */
static void keep_pmix(void) {
    int (*init)(void *, void *, size_t) = dlsym(RTLD_DEFAULT, "PMIx_Init");
    CHECK(init && init(NULL, NULL, 0) == 0, "PMIx_Init failed");
}

/* The argument is how many sessions follow each other. Open MPI closes all of its components between them.
 * PMIx stays connected, because its server may take a rank that leaves for dead: see docs/limits.md. */
CASE(in_turn) {
    int rounds = atoi(argument);
    for (int round = 0; round < rounds; round++) {
        MPI_Session session;
        MPI_Comm comm = open_session(&session, "MPI_THREAD_SINGLE"), copy;
        if (round + 1 < rounds) keep_pmix();
        exchange_bursts(comm, 20, round);
        MPI_Comm_dup(comm, &copy);
        exchange_bursts(copy, 20, round);
        add_to_first(copy);
        MPI_Comm_free(&copy);
        close_session(&session, comm);
    }
}

static void *keep_exchanging(void *comm) {
    exchange_bursts(*(MPI_Comm *)comm, scaled(2000), 0);
    return NULL;
}

/* MPI starts without threads, and a session then asks for them. */
CASE(late_threads) {
    enum { THREADS = 3 };
    pthread_t threads[THREADS];
    MPI_Comm comms[THREADS];
    MPI_Session session;
    MPI_Init(NULL, NULL);
    MPI_Barrier(WORLD);
    MPI_Comm comm = open_session(&session, "MPI_THREAD_MULTIPLE");
    for (int i = 0; i < THREADS; i++) MPI_Comm_dup(comm, &comms[i]), MPI_Barrier(comms[i]);
    /* Open MPI 6.0 grants a later session only MPI_THREAD_SERIALIZED. */
    int at_once = OMPI_MAJOR_VERSION < 6 ? THREADS : 1;
    for (int first = 0; first < THREADS; first += at_once) {
        for (int i = first; i < first + at_once; i++) pthread_create(&threads[i], NULL, keep_exchanging, &comms[i]);
        for (int i = first; i < first + at_once; i++) pthread_join(threads[i], NULL);
    }
    for (int i = 0; i < THREADS; i++) MPI_Comm_free(&comms[i]);
    close_session(&session, comm);
    MPI_Finalize();
}

/* A session has no closing barrier. The sender leaves with sends that it has completed, and one that it has freed.
 * With an argument, the session outlasts an MPI_Finalize. */
CASE(late_receiver) {
    enum { SENDS = 8, SIZE = 300000 };
    static uint8_t bytes[SENDS][SIZE], last[8 * MIB];
    MPI_Session session;
    MPI_Request request;
    if (*argument) MPI_Init(NULL, NULL);
    MPI_Comm comm = open_session(&session, "MPI_THREAD_SINGLE");
    if (*argument) MPI_Finalize();
    MPI_Barrier(comm);
    if (leads()) {
        for (int i = 0; i < SENDS; i++) fill(bytes[i], SIZE, i), MPI_Send(bytes[i], SIZE / (i + 1), MPI_BYTE, partner(), 0, comm);
        fill(last, sizeof last, 1);
        MPI_Isend(last, sizeof last, MPI_BYTE, partner(), 0, comm, &request), MPI_Request_free(&request);
    } else {
        for (int i = 0; i < SENDS; i++) {
            MPI_Recv(bytes[i], SIZE, MPI_BYTE, partner(), 0, comm, MPI_STATUS_IGNORE);
            CHECK(holds(bytes[i], SIZE / (i + 1), i), "message %d", i);
        }
        pause_for(1.5);
        MPI_Recv(last, sizeof last, MPI_BYTE, partner(), 0, comm, MPI_STATUS_IGNORE);
        CHECK(holds(last, sizeof last, 1), "the freed send");
    }
    MPI_Comm_free(&comm);
    MPI_Session_finalize(&session);
}

/* The root of some broadcasts has ended before the others take them, and so gets none of their credits. */
CASE(root_leaves) {
    MPI_Session session;
    MPI_Comm comm = open_session(&session, "MPI_THREAD_SINGLE");
    for (int round = 0; round < 8; round++) {
        int value = rank ? -1 : round;
        MPI_Bcast(&value, 1, MPI_INT, 0, comm);
        CHECK(value == round, "%d", value);
        if (rank) pause_for(round ? 0.01 : 0.5), MPI_Iprobe(0, 0, comm, &value, MPI_STATUS_IGNORE);
    }
    MPI_Comm_free(&comm);
    MPI_Session_finalize(&session);
}

int main(int argc, char **argv) {
    static const struct test_case cases[] = {{"in_turn", in_turn}, {"late_threads", late_threads}, {"late_receiver", late_receiver},
                                             {"root_leaves", root_leaves}};
    CHECK(argc == 2, "name one case");
    run_case(argv[1], cases, COUNT(cases));
    if (rank == 0) printf("ok %s\n", argv[1]);
}
