/* One-sided operations by rank 0 on the last rank, while all other ranks stay outside MPI. */
#include "check.h"

static void touch(struct window *w, int target) {
    static const size_t lengths[] = {8, 5000, MIB};
    uint8_t *local = allocate(MIB);
    for (int i = 0; i < COUNT(lengths); i++) {
        fill(local, lengths[i], i);
        put_bytes(w, local, lengths[i], target, 8);
        MPI_Win_flush(target, w->win);
        memset(local, WIPED, lengths[i]);
        get_bytes(w, local, lengths[i], target, 8);
        MPI_Win_flush(target, w->win);
        CHECK(holds(local, lengths[i], i), "%zu bytes", lengths[i]);
    }
    int64_t old = fetch_add(w, 5, target, 0);
    CHECK(fetch_add(w, 1, target, 0) == old + 5, "the addition was lost");
    free(local);
}

static void while_others_are_away(struct window *w, void (*work)(struct window *w, int target)) {
    atomic_int *step = shared_counter();
    for (int round = 1; round <= 3; round++) {
        MPI_Barrier(WORLD);
        if (rank == 0) {
            CHECK(reached_outside_mpi(step, round * ranks - 1), "a rank did not leave the barrier");
            work(w, ranks - 1);
            ++*step;
        } else {
            ++*step;
            CHECK(reached_outside_mpi(step, round * ranks),
                  "the origin waits for an MPI call here");
        }
    }
}

CASE(in_epoch) {
    struct window w = open_window(flavour_named(argument), 8 + MIB, 0);
    MPI_Win_lock_all(0, w.win);
    while_others_are_away(&w, touch);
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

static void lock_and_touch(struct window *w, int target) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, w->win);
    touch(w, target);
    MPI_Win_unlock(target, w->win);
}

/* Between hosts, the lock is in the memory of the leader of the target's node. */
CASE(locking) {
    struct window w = open_window(flavour_named(argument), 8 + MIB, 0);
    while_others_are_away(&w, lock_and_touch);
    close_window(&w);
}

/* After it has served a busy rank, the helper thread goes back to sleep. */
CASE(idle) {
    struct window w = open_window(CREATED, 8 + MIB, 0);
    while_others_are_away(&w, lock_and_touch);
    MPI_Barrier(WORLD);
    pause_for(0.1);
    double before = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
    pause_for(0.5);
    double used = seconds_on(CLOCK_PROCESS_CPUTIME_ID) - before;
    CHECK(used < 0.01, "%.1f ms of CPU time in 500 ms of sleep", used * 1e3);
    close_window(&w);
}

int main(int argc, char **argv) {
    static const struct test_case cases[] = {
        {"in_epoch", in_epoch}, {"locking", locking}, {"idle", idle}};
    return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, COUNT(cases));
}
