/* The plugin's counters, read as MPI_T performance variables. Needs two ranks. */
#include "check.h"

static unsigned long long counter(const char *name) {
    char full_name[64];
    int index, class, binding, read_only, continuous, count, unused;
    unsigned long long value;
    MPI_Datatype type;
    MPI_T_enum names;
    MPI_T_pvar_session session;
    MPI_T_pvar_handle handle;

    snprintf(full_name, sizeof full_name, "btl_uct_%s", name);
    CHECK(MPI_T_pvar_get_index(full_name, MPI_T_PVAR_CLASS_COUNTER, &index) == MPI_SUCCESS,
          "no counter %s", full_name);
    MPI_T_pvar_get_info(index, NULL, &(int){0}, &unused, &class, &type, &names, NULL, &(int){0},
                        &binding, &read_only, &continuous, &unused);
    CHECK(type == MPI_UNSIGNED_LONG_LONG && binding == MPI_T_BIND_NO_OBJECT && read_only &&
              continuous,
          "the attributes of %s", full_name);

    /* A handle of a counter reads what was counted since it was made, so each is kept. */
    static MPI_T_pvar_session sessions[1024];
    static MPI_T_pvar_handle handles[1024];
    CHECK(index < COUNT(handles), "variable number %d", index);
    if (!sessions[index]) {
        MPI_T_pvar_session_create(&session);
        CHECK(MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &count) == MPI_SUCCESS &&
                  count == 1,
              "no handle for %s", full_name);
        sessions[index] = session, handles[index] = handle;
    }
    CHECK(MPI_T_pvar_read(sessions[index], handles[index], &value) == MPI_SUCCESS, "%s", full_name);
    return value;
}

/* The argument is a counter's name. */
CASE(exists) { counter(argument); }

enum { TIMES = 50, SIZE = 1000 };

static void rose(const char *name, unsigned long long before, unsigned long long least) {
    unsigned long long rise = counter(name) - before;
    CHECK(rise >= least && rise <= 2 * least, "%s rose by %llu for %llu", name, rise, least);
}

CASE(messages) {
    uint8_t out[SIZE] = {0}, in[SIZE];
    unsigned long long sends = counter("sends"), bytes = counter("send_bytes");
    unsigned long long receives = counter("receives");
    MPI_Barrier(WORLD);
    for (int i = 0; i < TIMES; i++)
        MPI_Sendrecv(out, SIZE, MPI_BYTE, partner(), 0, in, SIZE, MPI_BYTE, partner(), 0, WORLD,
                     MPI_STATUS_IGNORE);
    rose("sends", sends, TIMES);
    rose("send_bytes", bytes, TIMES * SIZE);
    rose("receives", receives, TIMES);
}

CASE(one_sided) {
    uint8_t bytes[SIZE] = {0};
    struct window w = open_window(CREATED, 8 + SIZE, 0);
    MPI_Win_lock_all(0, w.win);
    unsigned long long puts = counter("puts"), put_total = counter("put_bytes");
    unsigned long long gets = counter("gets"), get_total = counter("get_bytes");
    unsigned long long atomics = counter("atomics");
    for (int i = 0; i < TIMES; i++) {
        put_bytes(&w, bytes, SIZE, partner(), 8);
        MPI_Win_flush(partner(), w.win);
        get_bytes(&w, bytes, SIZE, partner(), 8);
        fetch_add(&w, 1, partner(), 0);
    }
    rose("puts", puts, TIMES);
    rose("put_bytes", put_total, TIMES * SIZE);
    rose("gets", gets, TIMES);
    rose("get_bytes", get_total, TIMES * SIZE);
    rose("atomics", atomics, TIMES);
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

/* Open MPI closes its BTLs only once the tool interface has let go of them too. */
CASE(leave) {
    MPI_T_finalize();
}

int main(int argc, char **argv) {
    static const struct test_case cases[] = {
        {"exists", exists}, {"messages", messages}, {"one_sided", one_sided}, {"leave", leave}};
    MPI_T_init_thread(MPI_THREAD_SINGLE, &(int){0});
    return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, COUNT(cases));
}
