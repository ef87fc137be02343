/* Messages between a job and two ranks that it spawns. */
#include "check.h"

enum { SIZE = 300000 };
static char *program;

static void add_to_all(MPI_Comm all, int count) {
    for (int is_allocated = 0; is_allocated < 2; is_allocated++) {
        MPI_Win win;
        int own, *sum = &own, one = 1;
        if (is_allocated) MPI_Win_allocate(sizeof own, 1, MPI_INFO_NULL, all, &sum, &win);
        else MPI_Win_create(sum, sizeof own, 1, MPI_INFO_NULL, all, &win);
        *sum = 0;
        MPI_Win_fence(0, win);
        for (int to = 0; to < count; to++) MPI_Accumulate(&one, 1, MPI_INT, to, 0, 1, MPI_INT, MPI_SUM, win);
        MPI_Win_fence(0, win);
        CHECK(*sum == count, "the sum is %d", *sum);
        MPI_Win_free(&win);
    }
}

static void greet(MPI_Comm others, bool child, bool with_windows) {
    static uint8_t out[SIZE], in[SIZE];
    MPI_Comm all;
    int me, count;
    MPI_Intercomm_merge(others, child, &all);
    MPI_Comm_rank(all, &me);
    MPI_Comm_size(all, &count);
    for (int shift = 1; shift < count; shift++) {
        int to = (me + shift) % count, from = (me + count - shift) % count;
        fill(out, SIZE, seed_of(me, to));
        MPI_Sendrecv(out, SIZE, MPI_BYTE, to, 0, in, SIZE, MPI_BYTE, from, 0, all,
                     MPI_STATUS_IGNORE);
        CHECK(holds(in, SIZE, seed_of(from, me)), "message from %d to %d", from, me);
        /* Enough frames that each pair on a node moves to rings, which take mappings too. */
        for (int i = 0; i < 100; i++)
            MPI_Sendrecv(out, 8, MPI_BYTE, to, 0, in, 8, MPI_BYTE, from, 0, all, MPI_STATUS_IGNORE);
    }
    if (with_windows) add_to_all(all, count);
    MPI_Allreduce(MPI_IN_PLACE, &me, 1, MPI_INT, MPI_MAX, all);
    CHECK(me == count - 1, "the highest rank is %d", me);
    MPI_Comm_free(&all);
    MPI_Comm_disconnect(&others);
}

/* With an argument, all of them also share windows. */
CASE(parent) {
    MPI_Comm children;
    MPI_Comm_spawn(program, (char *[]){*argument ? "child:windows" : "child", NULL}, 2, MPI_INFO_NULL, 0, WORLD, &children,
                   MPI_ERRCODES_IGNORE);
    greet(children, false, *argument);
}

static int count_lines(const char *command) {
    int lines = 0;
    char line[128];
    snprintf(line, sizeof line, command, getpid());
    FILE *output = popen(line, "r");
    for (int c; (c = getc(output)) != EOF;) lines += c == '\n';
    pclose(output);
    return lines;
}

/* A parent holds no more after its fifth children have ended than after its second. */
CASE(generations) {
    int descriptors[5], mappings[5];
    for (int i = 0; i < 5; i++) {
        parent("");
        for (double end = now() + 0.3; now() < end;) MPI_Iprobe(0, 0, WORLD, &(int){0}, MPI_STATUS_IGNORE);
        descriptors[i] = count_lines("ls /proc/%d/fd");
        mappings[i] = count_lines("grep rw-s /proc/%d/maps");
    }
    CHECK(descriptors[4] <= descriptors[1] && mappings[4] <= mappings[1],
          "descriptors rose from %d to %d, and shared mappings from %d to %d", descriptors[1],
          descriptors[4], mappings[1], mappings[4]);
}

CASE(child) {
    MPI_Comm parents;
    MPI_Comm_get_parent(&parents);
    greet(parents, true, *argument);
}

/* A child's first message completes, and it calls MPI_Finalize, before its parent calls MPI again. */
CASE(late_parent) {
    static uint8_t last[8 * MIB];
    MPI_Comm child;
    int first = 0;
    bool disconnects = *argument;
    MPI_Comm_spawn(program, (char *[]){disconnects ? "early_child:disconnects" : "early_child", NULL}, 1, MPI_INFO_NULL, 0,
                   WORLD, &child, MPI_ERRCODES_IGNORE);
    pause_for(2.5);
    if (rank == ranks - 1) {
        MPI_Recv(&first, 1, MPI_INT, 0, 0, child, MPI_STATUS_IGNORE);
        CHECK(first == 42, "%d", first);
        if (!disconnects) {
            MPI_Recv(last, sizeof last, MPI_BYTE, 0, 0, child, MPI_STATUS_IGNORE);
            CHECK(holds(last, sizeof last, 1), "the freed send");
        }
    }
    if (disconnects) MPI_Comm_disconnect(&child);
}

/* Open MPI's MPI_Comm_disconnect waits without progress. Without it, nothing waits for the parent. */
CASE(early_child) {
    static uint8_t last[8 * MIB];
    MPI_Comm parents;
    MPI_Request request;
    int count;
    MPI_Comm_get_parent(&parents);
    MPI_Comm_remote_size(parents, &count);
    MPI_Send(&(int){42}, 1, MPI_INT, count - 1, 0, parents);
    if (*argument) {
        MPI_Comm_disconnect(&parents);
    } else {
        fill(last, sizeof last, 1);
        MPI_Isend(last, sizeof last, MPI_BYTE, count - 1, 0, parents, &request), MPI_Request_free(&request);
    }
}

int main(int argc, char **argv) {
    static const struct test_case cases[] = {
        {"parent", parent}, {"child", child}, {"generations", generations},
        {"late_parent", late_parent}, {"early_child", early_child}};
    program = argv[0];
    return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, COUNT(cases));
}
