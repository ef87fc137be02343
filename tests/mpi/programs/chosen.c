/* Sets the btl list to $CHOSEN_BTL through the tool interface, before MPI starts. */
#include "check.h"

CASE(message) {
    int from;
    MPI_Sendrecv(&rank, 1, MPI_INT, partner(), 0, &from, 1, MPI_INT, partner(), 0, WORLD,
                 MPI_STATUS_IGNORE);
    CHECK(from == partner(), "got %d", from);
}

CASE(window) {
    struct window w = open_window(flavour_named("created"), 8, 0);
    int64_t sent = 42, got = 0;
    MPI_Win_lock_all(0, w.win);
    put_bytes(&w, &sent, 8, partner(), 0);
    MPI_Win_flush(partner(), w.win);
    get_bytes(&w, &got, 8, partner(), 0);
    MPI_Win_unlock_all(w.win);
    CHECK(got == sent, "got %ld", got);
    close_window(&w);
    MPI_T_finalize();
}

int main(int argc, char **argv) {
    static const struct test_case cases[] = {{"message", message}, {"window", window}};
    int index, count;
    MPI_T_cvar_handle handle;
    MPI_T_init_thread(MPI_THREAD_SINGLE, &(int){0});
    CHECK(!MPI_T_cvar_get_index("btl", &index) && !MPI_T_cvar_handle_alloc(index, NULL, &handle, &count) &&
              !MPI_T_cvar_write(handle, getenv("CHOSEN_BTL")),
          "the list cannot be written");
    MPI_T_cvar_handle_free(&handle);
    return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, COUNT(cases));
}
