/* Buffers in a GPU's memory. A case's two letters say where its two sides are: `h`ost or `d`evice. */
#include "gpu.h"

enum { SIZE = 4 << 20 };
static const size_t lengths[] = {8, 3000, 20000, 300000, SIZE - 8};

/* Element i becomes first + i * step. */
static void count_up(int64_t *memory, int count, int64_t first, int64_t step) {
    int64_t *values = allocate(count * 8);
    for (int i = 0; i < count; i++) values[i] = first + i * step;
    copy(memory, values, count * 8);
    free(values);
}

/* The same holds for each `stride`th element. */
static bool counts_up(const int64_t *memory, int count, int stride, int64_t first, int64_t step) {
    int64_t *values = host_copy(memory, ((count - 1) * stride + 1) * 8);
    int i = 0;
    while (i < count && values[i * stride] == first + i * step) i++;
    free(values);
    return i == count;
}

static MPI_Datatype every_second(int count) {
    MPI_Datatype type;
    MPI_Type_vector(count, 1, 2, MPI_INT64_T, &type), MPI_Type_commit(&type);
    return type;
}

/* The sender's buffer, and the receiver's. Each size is both expected and unexpected, in memory that was just freed. */
CASE(messages) {
    char where = argument[!leads()];
    for (int i = 0; i < 2 * COUNT(lengths); i++) {
        uint8_t *buffer = allocate_at(where, SIZE);
        size_t length = lengths[i / 2];
        MPI_Request request;
        fill_anywhere(buffer, length, seed_of(rank, i));
        if (leads() == i % 2) MPI_Barrier(WORLD);
        if (leads()) MPI_Isend(buffer, length, MPI_BYTE, partner(), 0, WORLD, &request);
        else MPI_Irecv(buffer, SIZE, MPI_BYTE, partner(), 0, WORLD, &request);
        if (leads() != i % 2) MPI_Barrier(WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(holds_anywhere(buffer, length, seed_of(leads() ? rank : partner(), i)), "%zu bytes", length);
        free_at(where, buffer);
    }
}

/* Each rank sends every second element to its partner, then to itself. */
CASE(strided) {
    int64_t *from = (void *)allocate_at(argument[0], SIZE), *into = (void *)allocate_at(argument[1], SIZE);
    for (int count = 3; count < 100000; count *= 30) {
        MPI_Datatype type = every_second(count);
        count_up(from, 2 * count, rank, 1);
        MPI_Sendrecv(from, 1, type, partner(), 0, into, count, MPI_INT64_T, partner(), 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(counts_up(into, count, 1, partner(), 2), "%d gathered", count);
        MPI_Sendrecv(from, count, MPI_INT64_T, rank, 0, into, 1, type, rank, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(counts_up(into, count, 2, rank, 1), "%d scattered", count);
        MPI_Type_free(&type);
    }
    free_at(argument[0], from), free_at(argument[1], into);
}

/* The origin's buffer, and the window's memory. A third letter makes the window dynamic. */
static struct window open_window_at(const char *places) {
    struct window w = {.flavour = places[2] ? DYNAMIC : CREATED, .start = allocate(ranks * sizeof(MPI_Aint))};
    w.memory = allocate_at(places[1], SIZE);
    if (w.flavour == CREATED) {
        MPI_Win_create(w.memory, SIZE, 1, window_info, WORLD, &w.win);
    } else {
        MPI_Win_create_dynamic(window_info, WORLD, &w.win), MPI_Win_attach(w.win, w.memory, SIZE);
        MPI_Allgather(&w.memory, 1, MPI_AINT, w.start, 1, MPI_AINT, WORLD);
    }
    MPI_Win_lock_all(0, w.win);
    return w;
}

static void close_window_at(const char *places, struct window *w) {
    MPI_Win_unlock_all(w->win);
    MPI_Win_free(&w->win);
    free_at(places[1], w->memory), free(w->start);
}

CASE(one_sided) {
    struct window w = open_window_at(argument);
    for (int i = 0; i < COUNT(lengths); i++) {
        uint8_t *local = allocate_at(argument[0], SIZE);
        fill_anywhere(local, lengths[i], seed_of(rank, i));
        put_bytes(&w, local, lengths[i], partner(), 8);
        MPI_Win_flush(partner(), w.win);
        settle(&w);
        CHECK(holds_anywhere(w.memory + 8, lengths[i], seed_of(partner(), i)), "a put of %zu", lengths[i]);
        for (int side = 0; side < 2; side++) {
            fill_anywhere(local, lengths[i], 0);
            get_bytes(&w, local, lengths[i], side ? rank : partner(), 8);
            MPI_Win_flush_all(w.win);
            CHECK(holds_anywhere(local, lengths[i], seed_of(side ? partner() : rank, i)), "a get of %zu", lengths[i]);
        }
        settle(&w);
        free_at(argument[0], local);
    }
    close_window_at(argument, &w);
}

/* More puts before one flush than a context has room for. */
CASE(flood) {
    enum { PUTS = 70000 };
    struct window w = open_window_at(argument);
    int64_t *local = (void *)allocate_at(argument[0], SIZE);
    count_up(local, PUTS, rank, 3);
    for (int i = 0; i < PUTS; i++) put_bytes(&w, local + i, 8, partner(), 8 * i);
    MPI_Win_flush(partner(), w.win);
    settle(&w);
    CHECK(counts_up((void *)w.memory, PUTS, 1, partner(), 3), "the puts");
    free_at(argument[0], local);
    close_window_at(argument, &w);
}

/* Each rank takes tickets from its partner. On a rank's own word, osc/rdma would use the CPU. */
CASE(tickets) {
    enum { EACH = 50 };
    struct window w = open_window_at(argument);
    count_up((void *)w.memory, 1, 0, 0);
    settle(&w);
    for (int64_t i = 0, last = -1, ticket; i < EACH; i++, last = ticket)
        CHECK((ticket = fetch_add(&w, 1, partner(), 0)) == last + 1, "ticket %ld", ticket);
    settle(&w);
    CHECK(counts_up((void *)w.memory, 1, 1, EACH, 0), "the count");
    close_window_at(argument, &w);
}

CASE(strided_one_sided) {
    struct window w = open_window_at(argument);
    int64_t *local = (void *)allocate_at(argument[0], SIZE);
    for (int count = 3; count < 100000; count *= 30) {
        MPI_Datatype type = every_second(count);
        count_up(local, 2 * count, rank, 1);
        MPI_Put(local, count, MPI_INT64_T, partner(), w.start[partner()], 1, type, w.win);
        MPI_Win_flush(partner(), w.win);
        settle(&w);
        CHECK(counts_up((void *)w.memory, count, 2, partner(), 1), "a put of %d", count);
        MPI_Get(local, 1, type, partner(), w.start[partner()], 1, type, w.win);
        MPI_Win_flush(partner(), w.win);
        CHECK(counts_up(local, count, 2, rank, 1) && counts_up(local + 1, count, 2, rank + 1, 2), "a get of %d", count);
        settle(&w);
        MPI_Type_free(&type);
    }
    free_at(argument[0], local);
    close_window_at(argument, &w);
}

/* All ranks add to rank 0's memory at once. */
CASE(accumulates) {
    struct window w = open_window_at(argument);
    int64_t *from = (void *)allocate_at(argument[0], SIZE), *old = (void *)allocate_at(argument[0], SIZE);
    for (int count = 1; count < 400000; count *= 70) {
        count_up((void *)w.memory, count, 5, 0), count_up(from, count, 1, 1);
        settle(&w);
        MPI_Accumulate(from, count, MPI_INT64_T, 0, w.start[0], count, MPI_INT64_T, MPI_SUM, w.win);
        MPI_Get_accumulate(from, count, MPI_INT64_T, old, count, MPI_INT64_T, 0, w.start[0], count, MPI_INT64_T, MPI_SUM, w.win);
        MPI_Win_flush(0, w.win);
        settle(&w);
        MPI_Get_accumulate(NULL, 0, MPI_INT64_T, old, count, MPI_INT64_T, 0, w.start[0], count, MPI_INT64_T, MPI_NO_OP, w.win);
        MPI_Win_flush(0, w.win);
        CHECK(counts_up(old, count, 1, 5 + 2 * ranks, 2 * ranks), "the sums of %d", count);
        settle(&w);
    }
    count_up((void *)w.memory, 1, 7, 0), count_up(from, 2, 7, 93);
    settle(&w);
    MPI_Compare_and_swap(from + 1, from, old, MPI_INT64_T, partner(), w.start[partner()], w.win);
    MPI_Fetch_and_op(from, old + 1, MPI_INT64_T, partner(), w.start[partner()], MPI_SUM, w.win);
    MPI_Win_flush(partner(), w.win);
    settle(&w);
    CHECK(counts_up(old, 2, 1, 7, 93) && counts_up((void *)w.memory, 1, 1, 107, 0), "a swap and an addition");
    free_at(argument[0], from), free_at(argument[0], old);
    close_window_at(argument, &w);
}

/* The buffers of rank 0, and those of the others. */
CASE(collectives) {
    char where = argument[rank > 0];
    int64_t *from = (void *)allocate_at(where, SIZE), *into = (void *)allocate_at(where, SIZE);
    for (int count = 1; count < 100000; count *= 40) {
        int all = count * ranks, sum = ranks * (ranks - 1) / 2;
        MPI_Request request;
        count_up(from, all, rank, 1);
        MPI_Allreduce(from, into, count, MPI_INT64_T, MPI_SUM, WORLD);
        CHECK(counts_up(into, count, 1, sum, ranks), "an allreduce of %d", count);
        MPI_Reduce(from, into, count, MPI_INT64_T, MPI_MAX, 1, WORLD);
        CHECK(rank != 1 || counts_up(into, count, 1, ranks - 1, 1), "a reduce of %d", count);
        MPI_Ibcast(into, count, MPI_INT64_T, 1, WORLD, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(counts_up(into, count, 1, ranks - 1, 1), "a broadcast of %d", count);
        MPI_Reduce_scatter_block(from, into, count, MPI_INT64_T, MPI_SUM, WORLD);
        CHECK(counts_up(into, count, 1, sum + rank * all, ranks), "a reduce-scatter of %d", count);
        MPI_Alltoall(from, count, MPI_INT64_T, into, count, MPI_INT64_T, WORLD);
        for (int other = 0; other < ranks; other++)
            CHECK(counts_up(into + other * count, count, 1, other + rank * count, 1), "an all-to-all of %d", count);
        count_up(into + rank * count, count, rank * count, 1);
        MPI_Allgather(MPI_IN_PLACE, 0, MPI_INT64_T, into, count, MPI_INT64_T, WORLD);
        CHECK(counts_up(into, all, 1, 0, 1), "an allgather of %d", count);
    }
    free_at(where, from), free_at(where, into);
}

/* For the benchmark: prints half the round trip in microseconds. The argument is a place and a size, such as d8. */
CASE(round_trips) {
    int size = atoi(argument + 1), rounds = size < 65536 ? 2000 : 200;
    uint8_t *buffer = allocate_at(argument[0], size);
    double start = 0;
    for (int i = -rounds / 10; i < 2 * rounds; i++) {
        if (i == 0) start = now();
        if (leads() == (i & 1)) MPI_Send(buffer, size, MPI_BYTE, partner(), 0, WORLD);
        else MPI_Recv(buffer, size, MPI_BYTE, partner(), 0, WORLD, MPI_STATUS_IGNORE);
    }
    if (rank == 0) printf("took %s %g\n", argument, (now() - start) * 1e6 / (2 * rounds));
    free_at(argument[0], buffer);
}

int main(int argc, char **argv) {
    static const struct test_case cases[] = {
        {"messages", messages},       {"strided", strided},         {"one_sided", one_sided},
        {"accumulates", accumulates}, {"collectives", collectives}, {"strided_one_sided", strided_one_sided},
        {"flood", flood},             {"tickets", tickets},         {"round_trips", round_trips},
    };
    return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, COUNT(cases));
}
