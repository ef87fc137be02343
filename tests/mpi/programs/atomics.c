/* Accumulate, fetch-and-op and compare-and-swap. A case's argument is the window flavour. */
#include "check.h"

#include <signal.h>

#define NAMED(handle) #handle, handle

static const struct type {
    const char *name;
    MPI_Datatype handle;
    int width;
    bool integer;
} types[] = {
    {NAMED(MPI_INT8_T), 1, true},   {NAMED(MPI_UINT8_T), 1, true},  {NAMED(MPI_INT16_T), 2, true},
    {NAMED(MPI_UINT16_T), 2, true}, {NAMED(MPI_INT32_T), 4, true},  {NAMED(MPI_UINT32_T), 4, true},
    {NAMED(MPI_INT64_T), 8, true},  {NAMED(MPI_UINT64_T), 8, true}, {NAMED(MPI_FLOAT), 4, false},
    {NAMED(MPI_DOUBLE), 8, false},
};

static const struct operation {
    const char *name;
    MPI_Op handle;
    bool integers_only;
} ops[] = {
    {NAMED(MPI_SUM), false}, {NAMED(MPI_PROD), false},    {NAMED(MPI_MIN), false},
    {NAMED(MPI_MAX), false}, {NAMED(MPI_BAND), true},     {NAMED(MPI_BOR), true},
    {NAMED(MPI_BXOR), true}, {NAMED(MPI_LAND), true},     {NAMED(MPI_LOR), true},
    {NAMED(MPI_LXOR), true}, {NAMED(MPI_REPLACE), false}, {NAMED(MPI_NO_OP), false},
};

/* A value of any of the types, in the word's low bytes. */
static uint64_t encode(const struct type *type, uint64_t number) {
    uint64_t bits = 0;
    if (type->integer) memcpy(&bits, &number, type->width);
    else if (type->width == 4) memcpy(&bits, &(float){number}, 4);
    else memcpy(&bits, &(double){number}, 8);
    return bits;
}

static uint64_t random_value(const struct type *type, uint64_t *state) {
    uint64_t number = next_random(state);
    return encode(type, number % 5 == 0 ? 0 : type->integer ? number : number % 1000);
}

/* An element, aligned to its width only, in 16 bytes that are otherwise guards. */
struct cell {
    _Alignas(8) uint8_t bytes[16];
};

static struct cell cell_of(const struct type *type, uint64_t bits) {
    struct cell cell;
    memset(&cell, GUARD, sizeof cell);
    memcpy(cell.bytes + type->width, &bits, type->width);
    return cell;
}

static bool same(struct cell a, struct cell b) { return !memcmp(&a, &b, sizeof a); }

static void store(struct window *w, struct cell cell, int target, size_t at) {
    put_bytes(w, &cell, sizeof cell, target, at);
    MPI_Win_flush(target, w->win);
}

static struct cell load(struct window *w, int target, size_t at) {
    struct cell cell;
    get_bytes(w, &cell, sizeof cell, target, at);
    MPI_Win_flush(target, w->win);
    return cell;
}

static void try_operation(struct window *w, int target, const struct type *type,
                          const struct operation *op, bool fetching, uint64_t *state) {
    uint64_t old = random_value(type, state), operand = random_value(type, state);
    uint64_t expected = op->handle == MPI_REPLACE ? operand : old;
    if (op->handle != MPI_REPLACE && op->handle != MPI_NO_OP)
        MPI_Reduce_local(&operand, &expected, 1, type->handle, op->handle);

    size_t at = rank * sizeof(struct cell);
    MPI_Aint element = w->start[target] + at + type->width;
    struct cell source = cell_of(type, operand), fetched = cell_of(type, ~old);
    uint8_t *from = source.bytes + type->width, *into = fetched.bytes + type->width;
    store(w, cell_of(type, old), target, at);
    if (fetching) MPI_Fetch_and_op(from, into, type->handle, target, element, op->handle, w->win);
    else
        MPI_Accumulate(from, 1, type->handle, target, element, 1, type->handle, op->handle, w->win);
    MPI_Win_flush(target, w->win);

    CHECK(!fetching || same(fetched, cell_of(type, old)), "%s on %s at %d fetched wrongly",
          op->name, type->name, target);
    CHECK(same(load(w, target, at), cell_of(type, expected)), "%s on %s at %d, %s", op->name,
          type->name, target, fetching ? "fetching" : "not fetching");
}

/* Every operation on every type, fetching or not, at every rank. */
CASE(operations) {
    struct window w = open_window(flavour_named(argument), ranks * sizeof(struct cell), GUARD);
    uint64_t state = rank;
    MPI_Win_lock_all(0, w.win);
    for (int round = 0; round < (scale < 100 ? 1 : 3) * ranks; round++)
        for (const struct type *type = types; type < types + COUNT(types); type++)
            for (const struct operation *op = ops; op < ops + COUNT(ops); op++) {
                if (op->integers_only && !type->integer) continue;
                int target = (rank + round) % ranks;
                try_operation(&w, target, type, op, true, &state);
                if (op->handle != MPI_NO_OP) try_operation(&w, target, type, op, false, &state);
            }
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

/* Returns what the element held. */
static uint64_t swap_if(struct window *w, const struct type *type, uint64_t expected, uint64_t new,
                        int target, size_t at) {
    struct cell fetched = cell_of(type, 0);
    uint64_t old = 0;
    MPI_Compare_and_swap(&new, &expected, fetched.bytes + type->width, type->handle, target,
                         w->start[target] + at + type->width, w->win);
    MPI_Win_flush(target, w->win);
    memcpy(&old, fetched.bytes + type->width, type->width);
    CHECK(same(fetched, cell_of(type, old)), "a write outside the result of %s", type->name);
    return old;
}

CASE(swaps) {
    struct window w = open_window(flavour_named(argument), ranks * sizeof(struct cell), GUARD);
    size_t at = rank * sizeof(struct cell);
    uint64_t state = rank;
    MPI_Win_lock_all(0, w.win);
    for (int target = 0; target < ranks; target++)
        for (const struct type *type = types; type->integer; type++) {
            uint64_t old = encode(type, next_random(&state)), new = encode(type, ~old);
            uint64_t top_bit = 1ull << (8 * type->width - 1);
            store(&w, cell_of(type, old), target, at);
            CHECK(swap_if(&w, type, old ^ top_bit, new, target, at) == old &&
                      same(load(&w, target, at), cell_of(type, old)),
                  "unequal %s at %d", type->name, target);
            CHECK(swap_if(&w, type, old, new, target, at) == old &&
                      same(load(&w, target, at), cell_of(type, new)),
                  "equal %s at %d", type->name, target);
        }
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

/* All ranks, the owner among them, raise one counter of rank 0. */
CASE(counters) {
    struct window w = open_window(flavour_named(argument), sizeof(struct cell), GUARD);
    int additions = scaled(500);
    MPI_Win_lock_all(0, w.win);
    for (const struct type *type = types; type < types + COUNT(types); type++) {
        uint64_t one = encode(type, 1), fetched_sum = 0, expected_sum = 0;
        MPI_Aint element = w.start[0] + type->width;
        if (rank == 0) store(&w, cell_of(type, 0), 0, 0);
        settle(&w);
        for (int i = 0; i < additions; i++) {
            uint64_t old = 0;
            MPI_Fetch_and_op(&one, &old, type->handle, 0, element, MPI_SUM, w.win);
            MPI_Win_flush(0, w.win);
            fetched_sum += old;
        }
        MPI_Allreduce(MPI_IN_PLACE, &fetched_sum, 1, MPI_UINT64_T, MPI_SUM, WORLD);
        for (int i = 0; i < ranks * additions; i++) expected_sum += encode(type, i);
        CHECK(fetched_sum == expected_sum, "a value of %s was fetched twice", type->name);

        int more = additions / 4 + 1;
        for (int i = 0; i < more; i++)
            MPI_Accumulate(&one, 1, type->handle, 0, element, 1, type->handle, MPI_SUM, w.win);
        MPI_Win_flush(0, w.win);
        settle(&w);
        CHECK(same(load(&w, 0, 0), cell_of(type, encode(type, ranks * (additions + more)))),
              "additions to %s were lost", type->name);
        settle(&w);
    }
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

CASE(swap_counters) {
    struct window w = open_window(flavour_named(argument), sizeof(struct cell), GUARD);
    int additions = scaled(60);
    MPI_Win_lock_all(0, w.win);
    for (const struct type *type = types; type->integer; type += 2) {
        if (rank == 0) store(&w, cell_of(type, 0), 0, 0);
        settle(&w);
        uint64_t guess = 0;
        for (int done = 0; done < additions;) {
            uint64_t raised = encode(type, guess + 1), old = swap_if(&w, type, guess, raised, 0, 0);
            done += old == guess;
            guess = old == guess ? raised : old;
        }
        settle(&w);
        CHECK(same(load(&w, 0, 0), cell_of(type, ranks * additions)), "swaps of %s were lost",
              type->name);
        settle(&w);
    }
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

/* Even ranks count by compare-and-swap, and odd ones by fetch-and-add, on one word. */
CASE(swaps_and_additions) {
    struct window w = open_window(flavour_named(argument), 8, 0);
    int additions = scaled(2000);
    int64_t guess = 0, old;
    MPI_Win_lock_all(0, w.win);
    settle(&w);
    for (int done = 0; done < additions; guess = old + 1) {
        if (rank % 2) {
            old = fetch_add(&w, 1, 0, 0), done++;
            continue;
        }
        MPI_Compare_and_swap(&(int64_t){guess + 1}, &guess, &old, MPI_INT64_T, 0, w.start[0], w.win);
        MPI_Win_flush(0, w.win);
        if (old == guess) done++;
        else old--;
    }
    settle(&w);
    old = fetch_add(&w, 0, 0, 0);
    CHECK(old == ranks * additions, "%ld of %d additions remain", old, ranks * additions);
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

static int64_t *unreadable;
static atomic_int *turn;

static void let_the_other_swap(int number) {
    (void)number;
    *turn = 1;
    /* Where swaps take a lock, the other rank cannot go first. */
    for (double end = now() + 1; *turn < 2 && now() < end;) usleep(100);
    if (mprotect(unreadable, 8, PROT_READ)) _exit(4);
}

/* Rank 0 swaps its own word, and a fault holds it as it reads the new value. Meanwhile the last
 * rank swaps the same word. Only one of them may succeed. */
CASE(swap_race) {
    struct window w = open_window(flavour_named(argument), 8, 0);
    int64_t zero = 0, one = 1, old = -1;
    turn = shared_counter();
    MPI_Win_lock_all(0, w.win);
    settle(&w);
    if (rank == 0) {
        unreadable = mmap(NULL, 8, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        *unreadable = 2;
        struct sigaction hold = {.sa_handler = let_the_other_swap}, before;
        CHECK(!sigaction(SIGSEGV, &hold, &before) && !mprotect(unreadable, 8, PROT_NONE), "%m");
        MPI_Compare_and_swap(unreadable, &zero, &old, MPI_INT64_T, 0, w.start[0], w.win);
        MPI_Win_flush(0, w.win);
        sigaction(SIGSEGV, &before, NULL);
        munmap(unreadable, 8);
    } else if (rank == ranks - 1) {
        CHECK(reached_outside_mpi(turn, 1), "the owner met no fault");
        MPI_Compare_and_swap(&one, &zero, &old, MPI_INT64_T, 0, w.start[0], w.win);
        MPI_Win_flush(0, w.win);
        *turn = 2;
    }
    int winners = old == 0;
    MPI_Allreduce(MPI_IN_PLACE, &winners, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK(winners == 1, "%d swaps succeeded", winners);
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

/* Exclusive locks guard plain reads and writes of a counter at each rank. */
CASE(locks) {
    struct window w = open_window(flavour_named(argument), 8, 0);
    int rounds = scaled(40);
    for (int i = 0; i < rounds * ranks; i++) {
        int target = i % ranks;
        int64_t value;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, w.win);
        get_bytes(&w, &value, 8, target, 0);
        MPI_Win_flush(target, w.win);
        value++;
        put_bytes(&w, &value, 8, target, 0);
        MPI_Win_unlock(target, w.win);
    }
    MPI_Barrier(WORLD);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, w.win);
    int64_t total = *(int64_t *)w.memory;
    CHECK(total == rounds * ranks, "the counter is %ld, not %d", total, rounds * ranks);
    MPI_Win_unlock(rank, w.win);
    close_window(&w);
}

/* Get-accumulate on runs of elements, contiguous or every other one. */
CASE(arrays) {
    enum { LONGEST = 5000 };
    static const int lengths[] = {2, 32, 33, LONGEST};
    static int32_t added[LONGEST], fetched[LONGEST];
    struct window w = open_window(flavour_named(argument), 2 * sizeof added, 0);
    int32_t *exposed = (int32_t *)w.memory;
    MPI_Win_lock_all(0, w.win);
    for (int round = 0; round < 2 * COUNT(lengths); round++) {
        int stride = 1 + round % 2, length = lengths[round / 2];
        if (length == LONGEST) length = scaled(LONGEST);
        MPI_Datatype spread;
        MPI_Type_vector(length, 1, stride, MPI_INT32_T, &spread);
        MPI_Type_commit(&spread);
        for (int i = 0; i < 2 * LONGEST; i++) exposed[i] = i, added[i / 2] = -3 * (i / 2) - 1;
        settle(&w);
        MPI_Get_accumulate(added, length, MPI_INT32_T, fetched, length, MPI_INT32_T, partner(),
                           w.start[partner()], 1, spread, MPI_SUM, w.win);
        MPI_Win_flush(partner(), w.win);
        settle(&w);
        for (int i = 0; i < 2 * LONGEST; i++) {
            bool touched = i % stride == 0 && i / stride < length;
            CHECK(exposed[i] == i + (touched ? added[i / stride] : 0) &&
                      (!touched || fetched[i / stride] == i),
                  "element %d of %d, stride %d", i, length, stride);
        }
        MPI_Type_free(&spread);
    }
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

/* Rank 0 does nothing but poll its own window, which the last rank sets. */
CASE(polling) {
    struct window w = open_window(flavour_named(argument), 8, 0);
    MPI_Win_lock_all(0, w.win);
    MPI_Barrier(WORLD);
    if (rank == ranks - 1) {
        pause_for(0.02);
        fetch_add(&w, 1, 0, 0);
    }
    for (double end = now() + PATIENCE_SECONDS; rank == 0 && !fetch_add(&w, 0, 0, 0);)
        CHECK(now() < end, "the peer's addition never showed");
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

/* As the last case: the others are in MPI_Win_free, or past it, while one rank is still at work.
 * The argument seeds which rank that is, and how late. */
CASE(teardown) {
    uint64_t state = atol(argument);
    int slow = next_random(&state) % ranks;
    int64_t *counter = allocate(8), one = 1;
    MPI_Win win;
    MPI_Win_create(counter, 8, 1, MPI_INFO_NULL, WORLD, &win);
    if (rank == slow) pause_for(next_random(&state) % 20 * 1e-3);
    for (int target = 0; target < ranks; target++) {
        MPI_Win_lock(MPI_LOCK_SHARED, target, 0, win);
        MPI_Accumulate(&one, 1, MPI_INT64_T, target, 0, 1, MPI_INT64_T, MPI_SUM, win);
        MPI_Win_unlock(target, win);
    }
    MPI_Win_free(&win);
    CHECK(*counter == ranks, "the counter is %ld", *counter);
    free(counter);
    if (rank == slow) pause_for(next_random(&state) % 20 * 1e-3);
}

int main(int argc, char **argv) {
    static const struct test_case cases[] = {
        {"operations", operations}, {"swaps", swaps},
        {"counters", counters},     {"swap_counters", swap_counters},
        {"locks", locks},           {"arrays", arrays},
        {"polling", polling},       {"teardown", teardown},
        {"swap_race", swap_race},   {"swaps_and_additions", swaps_and_additions},
    };
    return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, COUNT(cases));
}
