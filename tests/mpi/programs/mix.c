/* A seeded random mix of messages and one-sided operations, checked against a model.
 *
 * Each rank's window has a counter that all ranks raise, and one area for each origin. An origin
 * keeps a model of its area at every rank, and compares with it all that it reads. At the end of a
 * window's life the owners compare their memory with the models. */
#include "check.h"

enum { SLICES = 8, SLICE = 160 << 10, MESSAGES = 12, LONGEST = 512 << 10, ROUNDS = 50 };

/* A round has one operation in flight for each slice, so that none of them overlap. */
struct slice {
    uint64_t wide;
    uint32_t narrow, unused;
    uint8_t bytes[SLICE];
};
struct area {
    struct slice slices[SLICES];
};

/* The buffers of an operation in flight, and what its result must be. */
struct pending {
    uint8_t local[SLICE];
    uint64_t operand, compare, before;
    const void *expected;
    size_t size;
};

static struct window w;
static struct area *models; /* by target */
static int64_t *raised;     /* by target, this rank's additions to its counter */
static uint64_t own_state, shared_state;
static long rounds_done;

static uint64_t choose(uint64_t count) { return next_random(&own_state) % count; }

static size_t offset_of(int target, const void *in_model) {
    return 8 + rank * sizeof(struct area) +
           ((const uint8_t *)in_model - (uint8_t *)&models[target]);
}

static void start_transfer(struct pending *p, int target, struct slice *model) {
    size_t size = random_size(&own_state, SLICE);
    uint8_t *bytes = model->bytes + choose(SLICE - size + 1);
    if (choose(2)) {
        fill(bytes, size, own_state);
        put_bytes(&w, memcpy(p->local, bytes, size), size, target, offset_of(target, bytes));
    } else {
        get_bytes(&w, memset(p->local, WIPED, size), size, target, offset_of(target, bytes));
        p->expected = bytes, p->size = size;
    }
}

static void start_atomic(struct pending *p, int target, struct slice *model) {
    static const MPI_Op ops[] = {MPI_SUM, MPI_BAND, MPI_BOR, MPI_BXOR, MPI_MAX, MPI_REPLACE};
    MPI_Op op = ops[choose(COUNT(ops))];
    size_t width = choose(2) ? 8 : 4;
    MPI_Datatype type = width == 8 ? MPI_UINT64_T : MPI_UINT32_T;
    void *word = width == 8 ? (void *)&model->wide : (void *)&model->narrow;
    MPI_Aint at = w.start[target] + offset_of(target, word);

    p->operand = next_random(&own_state);
    memcpy(&p->before, word, width);
    p->expected = &p->before, p->size = width;
    switch (choose(3)) {
    case 0:
        p->compare = p->before + choose(2);
        MPI_Compare_and_swap(&p->operand, &p->compare, p->local, type, target, at, w.win);
        op = p->compare == p->before ? MPI_REPLACE : MPI_NO_OP;
        break;
    case 1:
        MPI_Fetch_and_op(&p->operand, p->local, type, target, at, op, w.win);
        break;
    default:
        MPI_Accumulate(&p->operand, 1, type, target, at, 1, type, op, w.win);
        p->size = 0;
    }
    if (op == MPI_REPLACE) memcpy(word, &p->operand, width);
    else if (op != MPI_NO_OP) MPI_Reduce_local(&p->operand, word, 1, type, op);
}

static void one_sided_round(void) {
    static struct pending pending[SLICES];
    for (int i = 0; i < SLICES; i++) {
        int target = choose(ranks);
        pending[i].expected = pending[i].local, pending[i].size = 0;
        (choose(3) ? start_transfer : start_atomic)(&pending[i], target, &models[target].slices[i]);
    }
    MPI_Win_flush_all(w.win);
    for (struct pending *p = pending; p < pending + SLICES; p++)
        CHECK(!memcmp(p->local, p->expected, p->size), "%zu bytes read in round %ld", p->size,
              rounds_done);

    int target = choose(ranks);
    CHECK(fetch_add(&w, 1, target, 0) >= raised[target]++, "the counter of %d fell", target);
}

/* All ranks draw the same list of messages. They are in flight during the one-sided operations. */
static void round_of_everything(void) {
    static uint8_t out[MESSAGES][LONGEST], in[MESSAGES][LONGEST];
    MPI_Request requests[2 * MESSAGES];
    size_t sizes[MESSAGES] = {0};
    uint64_t seeds[MESSAGES];
    int started = 0;
    for (int i = 0; i < MESSAGES; i++) {
        int from = next_random(&shared_state) % ranks, to = next_random(&shared_state) % ranks;
        size_t size = random_size(&shared_state, LONGEST);
        seeds[i] = shared_state;
        if (rank == to) {
            sizes[i] = size;
            MPI_Irecv(in[i], size, MPI_BYTE, from, 0, WORLD, &requests[started++]);
        }
        if (rank == from) {
            fill(out[i], size, seeds[i]);
            (choose(4) ? MPI_Isend : MPI_Issend)(out[i], size, MPI_BYTE, to, 0, WORLD,
                                                 &requests[started++]);
        }
    }
    if (choose(200) == 0) pause_for(choose(5000) * 1e-6);
    one_sided_round();
    MPI_Waitall(started, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < MESSAGES; i++)
        CHECK(holds(in[i], sizes[i], seeds[i]), "message of %zu in round %ld", sizes[i],
              rounds_done);
    rounds_done++;
}

static void life_of_a_window(enum flavour flavour) {
    size_t areas = ranks * sizeof(struct area);
    struct area *expected = allocate(areas);
    int64_t total;
    models = allocate(areas), raised = allocate(ranks * sizeof *raised);
    w = open_window(flavour, 8 + areas, 0);
    MPI_Win_lock_all(0, w.win);
    for (int round = 0; round < scaled(ROUNDS); round++) round_of_everything();

    settle(&w);
    MPI_Alltoall(models, sizeof *models, MPI_BYTE, expected, sizeof *models, MPI_BYTE, WORLD);
    MPI_Reduce_scatter_block(raised, &total, 1, MPI_INT64_T, MPI_SUM, WORLD);
    CHECK(!memcmp(w.memory + 8, expected, areas), "the window differs after round %ld",
          rounds_done);
    CHECK(!memcmp(w.memory, &total, 8), "the counter differs after round %ld", rounds_done);
    MPI_Win_unlock_all(w.win);
    close_window(&w);
    free(models), free(raised), free(expected);
}

/* The argument is SEED,SECONDS. Each flavour of window is used at least once. */
CASE(mix) {
    double seconds;
    CHECK(sscanf(argument, "%lu,%lf", &shared_state, &seconds) == 2, "give SEED,SECONDS");
    own_state = seed_of(shared_state, rank);
    double end = now() + seconds;
    for (int life = 0, more = 1; more || life < FLAVOURS; life++) {
        life_of_a_window(life % FLAVOURS);
        more = now() < end;
        MPI_Bcast(&more, 1, MPI_INT, 0, WORLD);
    }
    if (rank == 0) printf("%ld rounds\n", rounds_done);
}

int main(int argc, char **argv) {
    static const struct test_case cases[] = {{"mix", mix}};
    return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, COUNT(cases));
}
