/* Random epochs, operations, types and layouts, against a model. Every rank draws the same plan.
 *
 * An origin has a slot of its own in each target, where it does one put or get, or else a series of
 * accumulating calls that must take effect in order. */
#include "elements.h"

enum { SLOTS = 2, SERIES = 3, LONGEST = 300 * KIB };
enum epoch { FENCE, POSTS, LOCKS, LOCK_ALL, EPOCHS };
enum call { PUT, GET, ACCUMULATE, GET_ACCUMULATE, FETCH_AND_OP };

static uint64_t below(uint64_t *state, uint64_t end) { return next_random(state) % end; }

/* `count` of `type` at element `start` of a buffer are its elements `places`, in that order. */
struct layout {
    MPI_Datatype type;
    int count;
    long start, *places;
};

/* The elements that a layout of `n` may span. */
static long room_for(long n) { return 8 * n + 8; }

static int divisor_of(uint64_t *state, int n) {
    int divisor = 1 + random_size(state, n) % n;
    while (n % divisor) divisor--;
    return divisor;
}

static MPI_Datatype shuffled_blocks(uint64_t *state, const struct element *e, int n, long *places) {
    int *lengths = allocate(2 * n * sizeof(int)), *starts = lengths + n, blocks = 0, longest = 1 + random_size(state, n);
    for (int left = n, at = 0; left; left -= lengths[blocks++]) {
        lengths[blocks] = 1 + below(state, left < longest ? left : longest);
        starts[blocks] = at += below(state, 3);
        at += lengths[blocks];
    }
    for (int i = 0; i < blocks; i++) {
        int other = i + below(state, blocks - i), length = lengths[other], start = starts[other];
        lengths[other] = lengths[i], starts[other] = starts[i], lengths[i] = length, starts[i] = start;
        for (int k = 0; k < length; k++) *places++ = start + k;
    }
    MPI_Datatype type;
    MPI_Type_indexed(blocks, lengths, starts, e->type, &type);
    free(lengths);
    return type;
}

static struct layout draw_layout(uint64_t *state, const struct element *e, int n) {
    struct layout l = {e->type, 1, 0, allocate(n * sizeof(long))};
    int planes = divisor_of(state, n), rows = divisor_of(state, n / planes), row = n / planes / rows;
    long stride = row + below(state, row + 1), pitch = rows * stride + below(state, rows * stride + 1);
    int kind = below(state, 7);
    /* Open MPI's own description of a vector whose stride is minus its block is wrong. */
    if (kind > 1 && kind < 5 && stride > row && !below(state, 4)) l.start += (rows - 1) * stride, stride = -stride;
    if (kind > 1 && kind < 5 && !below(state, 4)) l.start += (planes - 1) * ++pitch, pitch = -pitch;
    if (kind == 5) pitch = (rows + 1) * stride;
    for (int i = 0; i < n; i++)
        l.places[i] = kind < 2 ? i : l.start + i / row / rows * pitch + i / row % rows * stride + i % row;
    if (kind < 2) return l.count = n, l;

    MPI_Datatype plane;
    MPI_Type_vector(rows, row, stride, e->type, &plane);
    if (kind == 2) MPI_Type_create_hvector(planes, 1, pitch * (long)e->extent, plane, &l.type);
    if (kind == 3) MPI_Type_create_resized(plane, 0, pitch * (long)e->extent, &l.type), l.count = planes;
    if (kind == 4) {
        MPI_Aint *starts = allocate(planes * sizeof *starts);
        for (int i = 0; i < planes; i++) starts[i] = (l.start + i * pitch) * e->extent;
        MPI_Type_create_hindexed_block(planes, 1, starts, plane, &l.type);
        free(starts), l.start = 0;
    }
    if (kind == 5) {
        MPI_Type_create_subarray(3, (int[]){planes, rows + 1, stride}, (int[]){planes, rows, row},
                                 (int[]){0, 1, stride - row}, MPI_ORDER_C, e->type, &l.type);
        for (int i = 0; i < n; i++) l.places[i] += 2 * stride - row;
    }
    if (kind == 6) l.type = shuffled_blocks(state, e, n, l.places);
    MPI_Type_free(&plane), MPI_Type_commit(&l.type);
    return l;
}

/* What all ranks agree on for one window and one epoch. */
struct round {
    uint64_t seed;
    const struct element *e;
    enum epoch epoch;
    int longest;
    long room;
    struct window w;
    uint8_t *expected;
    /* The buffers of our own calls, and what the results must come to. */
    struct { uint8_t *origin, *result, *expected; } *calls;
    MPI_Request *requests;
    int made;
};

static void start_call(struct round *r, enum call call, MPI_Op op, struct layout l[3], int target, long slot, bool by_request) {
    size_t extent = r->e->extent;
    uint8_t *origin = r->calls[r->made].origin + l[0].start * extent, *result = r->calls[r->made].result + l[1].start * extent;
    MPI_Aint at = r->w.start[target] + (slot + l[2].start) * extent;
    MPI_Request *request = &r->requests[r->made++];
    *request = MPI_REQUEST_NULL;
#define ORIGIN origin, l[0].count, l[0].type
#define RESULT result, l[1].count, l[1].type
#define TARGET target, at, l[2].count, l[2].type
#define EITHER(plain, requested, ...) by_request ? requested(__VA_ARGS__, r->w.win, request) : plain(__VA_ARGS__, r->w.win)
    if (call == PUT) EITHER(MPI_Put, MPI_Rput, ORIGIN, TARGET);
    if (call == GET) EITHER(MPI_Get, MPI_Rget, RESULT, TARGET);
    if (call == ACCUMULATE) EITHER(MPI_Accumulate, MPI_Raccumulate, ORIGIN, TARGET, op);
    if (call == GET_ACCUMULATE) EITHER(MPI_Get_accumulate, MPI_Rget_accumulate, ORIGIN, RESULT, TARGET, op);
    if (call == FETCH_AND_OP) MPI_Fetch_and_op(origin, result, r->e->type, target, at, op, r->w.win);
}

/* Models the calls of `origin` on one of its slots, and makes them if we are that rank. */
static void use_slot(struct round *r, int origin, int target, int number) {
    const struct element *e = r->e;
    long slot = (origin * SLOTS + number) * r->room, bytes = r->room * e->extent;
    uint64_t state = seed_of(r->seed, (target * ranks + origin) * SLOTS + number);
    uint8_t *memory = allocate(bytes);
    draw_elements(e, memory, r->room, seed_of(r->seed + 1 + target, slot));
    int first = below(&state, 5);
    for (int i = 0; i < (first <= GET ? 1 : SERIES); i++) {
        enum call call = first <= GET ? first : (int)(ACCUMULATE + below(&state, 3));
        enum operation op = e->first + below(&state, e->last - e->first + 1);
        if (call != FETCH_AND_OP && e->type == MPI_REAL16) op = REPLACE;
        if (!below(&state, 4)) op = call != ACCUMULATE && below(&state, 2) ? NO_OP : REPLACE;
        op = call == PUT ? REPLACE : call == GET ? NO_OP : op;
        int n = call == FETCH_AND_OP ? 1 : r->longest - below(&state, r->longest) / (1 + below(&state, 4));
        struct layout l[3];
        for (int side = 0; side < 3; side++)
            l[side] = call == FETCH_AND_OP ? (struct layout){e->type, 1, 0, allocate(sizeof(long))} : draw_layout(&state, e, n);
        uint8_t *data = allocate(bytes), *fetched = allocate(bytes), *result = allocate(bytes);
        draw_elements(e, data, r->room, next_random(&state));
        memset(fetched, WIPED, bytes), memset(result, WIPED, bytes);
        for (int k = 0; k < n; k++) {
            uint8_t *element = memory + l[2].places[k] * e->extent;
            if (call != PUT && call != ACCUMULATE) e->apply(REPLACE, fetched + l[1].places[k] * e->extent, element);
            e->apply(op, element, data + l[0].places[k] * e->extent);
        }
        bool by_request = r->epoch >= LOCKS && !below(&state, 3);
        if (origin == rank) {
            r->calls[r->made].origin = data, r->calls[r->made].result = result, r->calls[r->made].expected = fetched;
            start_call(r, call, mpi_operation(op), l, target, slot, by_request);
        } else {
            free(data), free(fetched), free(result);
        }
        for (int side = 0; side < 3; side++) {
            if (l[side].type != e->type) MPI_Type_free(&l[side].type);
            free(l[side].places);
        }
    }
    if (target == rank) memcpy(r->expected + slot * e->extent, memory, bytes);
    free(memory);
}

static bool reaches(const struct round *r, int origin, int target) { return seed_of(r->seed, ~(origin * ranks + target)) % 4; }

static MPI_Group group_of(const struct round *r, bool of_targets) {
    MPI_Group all, group;
    int members[ranks], count = 0;
    for (int other = ranks; other--;)
        if (of_targets ? reaches(r, rank, other) : reaches(r, other, rank)) members[count++] = other;
    MPI_Comm_group(WORLD, &all), MPI_Group_incl(all, count, members, &group), MPI_Group_free(&all);
    return group;
}

/* Checks the results of the calls from `first` on, and frees their buffers, which the library must have let go of. */
static void check_results(struct round *r, int first, bool only_requests) {
    for (int i = first; i < r->made; i++) {
        if (!r->calls[i].origin || (only_requests && r->requests[i] == MPI_REQUEST_NULL)) continue;
        MPI_Wait(&r->requests[i], MPI_STATUS_IGNORE);
        long wrong = first_difference(r->e, r->calls[i].result, r->calls[i].expected, r->room);
        CHECK(wrong < 0, "round %#lx, %s: element %ld of result %d", r->seed, r->e->name, wrong, i);
        memset(r->calls[i].origin, WIPED, r->room * r->e->extent);
        free(r->calls[i].origin), free(r->calls[i].result), free(r->calls[i].expected);
        r->calls[i].origin = NULL;
    }
}

static void run_epoch(struct round *r) {
    MPI_Win win = r->w.win;
    uint64_t own = seed_of(r->seed, rank + 1000);
    int unchecked = r->seed >> 40 & 3 ? 0 : MPI_MODE_NOCHECK;
    if (r->epoch == FENCE) MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    if (r->epoch == POSTS) {
        MPI_Group origins = group_of(r, false), targets = group_of(r, true);
        MPI_Win_post(origins, unchecked, win);
        if (unchecked) MPI_Barrier(WORLD);
        MPI_Win_start(targets, unchecked, win);
        MPI_Group_free(&origins), MPI_Group_free(&targets);
    }
    if (r->epoch >= LOCKS) MPI_Barrier(WORLD);
    if (r->epoch == LOCK_ALL) MPI_Win_lock_all(unchecked, win);
    for (int target = 0; target < ranks; target++) {
        if (!reaches(r, rank, target)) continue;
        int first = r->made;
        if (r->epoch == LOCKS) MPI_Win_lock(!unchecked && below(&own, 2) ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, target, unchecked, win);
        for (int number = 0; number < SLOTS; number++) use_slot(r, rank, target, number);
        int ending = r->epoch >= LOCKS ? below(&own, 6) : 5;
        if (ending == 0) MPI_Win_flush(target, win);
        if (ending == 1) MPI_Win_flush_local(target, win);
        if (ending == 2) MPI_Win_flush_all(win);
        if (ending == 3) MPI_Win_flush_local_all(win);
        if (ending < 5) check_results(r, first, ending == 4);
        if (r->epoch == LOCKS) MPI_Win_unlock(target, win), check_results(r, first, false);
    }
    if (r->epoch == FENCE) MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    if (r->epoch == POSTS) MPI_Win_complete(win);
    if (r->epoch == LOCK_ALL) MPI_Win_unlock_all(win);
    check_results(r, 0, false);
    for (int has_ended = below(&own, 2) ? MPI_UNDEFINED : 0; r->epoch == POSTS && has_ended != 1;)
        if (has_ended) MPI_Win_wait(win), has_ended = 1;
        else MPI_Win_test(win, &has_ended);
    if (r->epoch >= LOCKS) MPI_Barrier(WORLD), MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, win), MPI_Win_unlock(rank, win);
}

static void run_round(uint64_t seed, const struct element *e, int most_bytes) {
    uint64_t state = seed;
    struct round r = {.seed = seed, .e = e, .epoch = below(&state, EPOCHS)};
    r.longest = 1 + random_size(&state, most_bytes / e->extent);
    r.room = room_for(r.longest);
    size_t count = ranks * SLOTS * r.room, slot_bytes = r.room * e->extent;
    r.w = open_window(below(&state, FLAVOURS), count * e->extent, 0);
    for (int i = 0; i < ranks * SLOTS; i++)
        draw_elements(e, r.w.memory + i * slot_bytes, r.room, seed_of(seed + 1 + rank, i * r.room));
    r.expected = memcpy(allocate(count * e->extent), r.w.memory, count * e->extent);
    r.calls = allocate(ranks * SLOTS * SERIES * sizeof *r.calls);
    r.requests = allocate(ranks * SLOTS * SERIES * sizeof *r.requests);
    for (int i = 0; i < ranks * SLOTS; i++)
        if (i / SLOTS != rank && reaches(&r, i / SLOTS, rank)) use_slot(&r, i / SLOTS, rank, i % SLOTS);
    run_epoch(&r);
    long wrong = first_difference(e, r.w.memory, r.expected, count);
    CHECK(wrong < 0, "round %#lx, %s: element %ld of the window", seed, e->name, wrong);
    free(r.expected), free(r.calls), free(r.requests);
    close_window(&r.w);
}

/* The argument is the seed. Each type has one round in turn. */
CASE(rounds) {
    const struct element *elements;
    int count = predefined_elements(&elements);
    for (int i = 0; i < scaled(2 * count); i++) run_round(seed_of(atoi(argument), i), &elements[(i + atoi(argument)) % count], LONGEST);
}

/* The same, for the types of 8 bytes. The scale shortens the calls, since a NIC takes a round trip for each element. */
CASE(words) {
    const struct element *elements;
    int count = predefined_elements(&elements);
    for (int i = 0; i < count; i++)
        if (elements[i].extent == 8) run_round(seed_of(atoi(argument), i), &elements[i], scaled(LONGEST));
}

/* Every operation of every type, on one element at a time. */
CASE(operations) {
    enum { TRIES = 12, ROOM = 32 };
    const struct element *elements;
    struct window w = open_window(flavour_named(argument), ROOM, 0);
    _Alignas(16) uint8_t operand[ROOM], old[ROOM], fetched[ROOM], expected[ROOM];
    uint64_t state = rank;
    MPI_Win_lock_all(0, w.win);
    for (int count = predefined_elements(&elements), i = 0; i < count; i++) {
        const struct element *e = &elements[i];
        for (int k = 0; k < TRIES * (int)(e->last - e->first + 1); k++) {
            enum operation op = e->first + k / TRIES;
            draw_elements(e, old, 1, next_random(&state)), draw_elements(e, operand, 1, next_random(&state));
            e->apply(op, memcpy(expected, old, ROOM), operand);
            MPI_Aint at = w.start[partner()];
            MPI_Accumulate(old, 1, e->type, partner(), at, 1, e->type, MPI_REPLACE, w.win);
            MPI_Fetch_and_op(operand, memset(fetched, GUARD, ROOM), e->type, partner(), at, mpi_operation(op), w.win);
            MPI_Win_flush_local(partner(), w.win);
            CHECK(first_difference(e, fetched, old, 1) < 0, "%s, operation %d: the old value", e->name, op);
            MPI_Fetch_and_op(NULL, fetched, e->type, partner(), at, MPI_NO_OP, w.win);
            MPI_Win_flush(partner(), w.win);
            CHECK(first_difference(e, fetched, expected, 1) < 0, "%s, operation %d: the result", e->name, op);
        }
    }
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

int main(int argc, char **argv) {
    static const struct test_case cases[] = {{"rounds", rounds}, {"words", words}, {"operations", operations}};
    return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, COUNT(cases));
}
