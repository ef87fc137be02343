/* What processes outside the job can do to rank 0. Each is a child of that rank, on its simulated host. */
#include "check.h"

#include <arpa/inet.h>
#include <glob.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/wait.h>

enum { CROWD = 2000, NOBODY = 65534, SIZE = 500000 };

/* Calls `port` 2,000 times. A third of the callers send random bytes, and the rest nothing. All hang on
 * until most have been closed. */
static int besiege(int port) {
    static struct pollfd callers[CROWD];
    struct sockaddr_in rank_0 = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    for (int i = 0; i < CROWD; i++) {
        uint8_t noise[300];
        callers[i] = (struct pollfd){socket(AF_INET, SOCK_STREAM, 0), POLLIN, 0};
        if (connect(callers[i].fd, (void *)&rank_0, sizeof rank_0)) return 1;
        fill(noise, sizeof noise, i);
        if (i % 3 == 0) send(callers[i].fd, noise, 1 + i % sizeof noise, MSG_NOSIGNAL);
    }
    for (double end = now() + PATIENCE_SECONDS; poll(callers, CROWD, 0) < CROWD - 100; pause_for(0.01))
        if (now() > end) return 2;
    for (int i = 0; i < CROWD; i++)
        if (recv(callers[i].fd, &(char){0}, 1, MSG_DONTWAIT) > 0) return 3;
    return 0;
}

/* As the first case. The ranks connect and work while a crowd calls rank 0, whose port is the argument. */
CASE(crowd) {
    static uint8_t out[SIZE], in[SIZE];
    pid_t child = rank == 0 ? fork() : -1;
    if (child == 0) _exit(besiege(atoi(argument)));
    pause_for(0.05);
    for (int round = 0, is_over = 0, status; !is_over; round++) {
        fill(out, SIZE, seed_of(rank, round));
        MPI_Sendrecv(out, SIZE, MPI_BYTE, partner(), 0, in, SIZE, MPI_BYTE, partner(), 0, WORLD,
                     MPI_STATUS_IGNORE);
        CHECK(holds(in, SIZE, seed_of(partner(), round)), "round %d", round);
        int spare[800];
        for (int i = 0; i < COUNT(spare); i++) CHECK((spare[i] = dup(0)) >= 0, "descriptor %d: %m", i);
        for (int i = 0; i < COUNT(spare); i++) close(spare[i]);
        is_over = rank == 0 && waitpid(child, &status, WNOHANG) == child;
        CHECK(!is_over || status == 0, "the crowd ended with %#x", status);
        MPI_Bcast(&is_over, 1, MPI_INT, 0, WORLD);
    }
}

static int count_openable(const char *pattern) {
    glob_t found = {0};
    int count = 0;
    glob(pattern, 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) count += open(found.gl_pathv[i], O_RDONLY | O_NONBLOCK) >= 0;
    return count;
}

/* How much of the host's shared memory, and of its parent's descriptors, this process can open. */
static int count_exposed(void) {
    char line[512], descriptors[64];
    snprintf(descriptors, sizeof descriptors, "/proc/%d/fd/*", getppid());
    int count = count_openable("/dev/shm/*") + count_openable(descriptors);
    FILE *segments = fopen("/proc/sysvipc/shm", "r");
    for (int id; fgets(line, sizeof line, segments);)
        count += sscanf(line, "%*d %d", &id) == 1 && shmat(id, NULL, SHM_RDONLY) != (void *)-1;
    return count;
}

/* Once the ranks have rings, prints what another user of their group can open. */
CASE(second_user) {
    for (int round = 0; round < 200; round++) MPI_Barrier(WORLD);
    pid_t child = rank == 0 ? fork() : -1;
    if (child == 0) _exit(setresuid(NOBODY, NOBODY, NOBODY) ? 255 : count_exposed());
    int status = 0;
    CHECK(rank != 0 || (waitpid(child, &status, 0) == child && WIFEXITED(status)), "the other user");
    CHECK(WEXITSTATUS(status) != 255, "there is no second user");
    if (rank == 0) printf("another user opens %d\n", WEXITSTATUS(status));
    MPI_Barrier(WORLD);
}

/* Rank 0 prints the addresses that it listens on, and the sockets that a command of its own inherits. */
CASE(sockets) {
    MPI_Barrier(WORLD);
    CHECK(rank != 0 || system("ss -Hltnp | awk -v me=pid=$PPID, 'index($0, me) { print \"listens on\", $4 }';"
                              "ss -Htnp | grep -F pid=$$, | sed 's/^/inherited /'") == 0,
          "ss failed");
    MPI_Barrier(WORLD);
}

int main(int argc, char **argv) {
    static const struct test_case cases[] = {
        {"crowd", crowd}, {"second_user", second_user}, {"sockets", sockets}};
    return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, COUNT(cases));
}
