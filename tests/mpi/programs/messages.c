/* Point-to-point messages. All cases but `everyone` need an even number of ranks. */
#include "check.h"

static void send_pattern(uint8_t *buffer, size_t size, uint64_t seed, bool synchronous) {
    uint8_t *bytes = buffer + odd_offset(size + 1);
    fill(bytes, size, seed);
    (synchronous ? MPI_Ssend : MPI_Send)(bytes, size, MPI_BYTE, partner(), 0, WORLD);
    memset(bytes, WIPED, size);
}

static void receive_pattern(uint8_t *buffer, size_t size, uint64_t seed) {
    uint8_t *bytes = buffer + odd_offset(size);
    MPI_Status status;
    int received;
    set_guards(bytes, size);
    MPI_Recv(bytes, size + MARGIN, MPI_BYTE, partner(), 0, WORLD, &status);
    MPI_Get_count(&status, MPI_BYTE, &received);
    CHECK((size_t)received == size, "%d bytes arrived, not %zu", received, size);
    CHECK(holds(bytes, size, seed), "wrong data in %zu bytes", size);
    CHECK(guards_intact(bytes, size), "a write outside %zu bytes", size);
}

static void echo_sizes(size_t largest, bool synchronous) {
    uint8_t *buffer = allocate(padded(largest));
    for (size_t size = 0; size <= largest; size = next_size(size)) {
        if (leads()) send_pattern(buffer, size, seed_of(rank, size), synchronous);
        receive_pattern(buffer, size, seed_of(partner(), size));
        if (!leads()) send_pattern(buffer, size, seed_of(rank, size), synchronous);
    }
    free(buffer);
}

CASE(sizes) { echo_sizes(largest_size(), false); }
CASE(synchronous) { echo_sizes(16 * KIB + 72, true); }

/* `size` bytes in blocks of `block`, three bytes apart. */
static MPI_Datatype blocks_of(size_t size, size_t block) {
    MPI_Datatype whole, all;
    MPI_Type_vector(size / block, block, block + 3, MPI_BYTE, &whole);
    MPI_Type_create_struct(2, (int[]){1, size % block}, (MPI_Aint[]){0, size / block * (block + 3)},
                           (MPI_Datatype[]){whole, MPI_BYTE}, &all);
    MPI_Type_commit(&all);
    MPI_Type_free(&whole);
    return all;
}

/* The two sides' blocks differ, and every third size is contiguous on one side. */
CASE(strided) {
    size_t largest = largest_size() < 4 * MIB ? largest_size() : 4 * MIB + 1;
    uint8_t *out = allocate(2 * largest), *in = allocate(padded(2 * largest));
    uint8_t *packed = allocate(largest);
    for (size_t size = 1; size <= largest; size = next_size(size)) {
        size_t out_block = size % 3 == 1 ? size : 61, in_block = size % 3 == 2 ? size : 127;
        MPI_Datatype out_type = blocks_of(size, out_block), in_type = blocks_of(size, in_block);
        size_t span = size + size / in_block * 3;
        uint8_t *bytes = in + odd_offset(size);

        fill(packed, size, seed_of(rank, size));
        MPI_Unpack(packed, size, &(int){0}, out + 1, 1, out_type, WORLD);
        set_guards(bytes, span);
        MPI_Sendrecv(out + 1, 1, out_type, partner(), 0, bytes, 1, in_type, partner(), 0, WORLD,
                     MPI_STATUS_IGNORE);
        memset(out, WIPED, 2 * size);
        MPI_Pack(bytes, 1, in_type, packed, size, &(int){0}, WORLD);

        CHECK(holds(packed, size, seed_of(partner(), size)), "wrong data in %zu bytes", size);
        CHECK(guards_intact(bytes, span), "a write outside %zu bytes", size);
        for (size_t gap = in_block; gap < span; gap += in_block + 3)
            CHECK(all_are(bytes + gap, 3, GUARD), "a write between the blocks of %zu bytes", size);
        MPI_Type_free(&out_type);
        MPI_Type_free(&in_type);
    }
    free(out), free(in), free(packed);
}

/* Both partners start `count` sends of random sizes, and `delay` later receive the other's in
 * order. The tags are equal, so a message that is lost, doubled or overtaken shows. */
static void exchange(int count, size_t limit, double delay, uint64_t seed) {
    MPI_Request *requests = allocate(count * sizeof(MPI_Request));
    uint8_t **out = allocate(count * sizeof *out), *in = allocate(padded(limit));
    uint64_t mine = seed_of(seed, rank), theirs = seed_of(seed, partner());
    if (!leads()) pause_for(delay);
    for (int i = 0; i < count; i++) {
        size_t size = random_size(&mine, limit);
        fill(out[i] = allocate(size), size, mine);
        MPI_Isend(out[i], size, MPI_BYTE, partner(), 0, WORLD, &requests[i]);
    }
    for (int i = 0; i < count; i++) {
        size_t size = random_size(&theirs, limit);
        receive_pattern(in, size, theirs);
    }
    MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < count; i++) free(out[i]);
    free(requests), free(out), free(in);
}

CASE(ordering) { exchange(scaled(2000), 256 * KIB, 0, 1); }
CASE(back_pressure) { exchange(scaled(20000), 4 * KIB, 0.1, 2); }

CASE(bursts) {
    for (int length = 1; length <= scaled(130); length++) exchange(length, 256, 0, length);
}

/* Whichever side finishes first stays outside MPI until the other has finished too. */
CASE(unattended) {
    static const struct {
        int count;
        size_t size;
        bool synchronous;
    } rounds[] = {{1, 0, false},    {1, 8, false},    {2, 8, false}, {24, 8, false},
                  {24, 200, false}, {8, 2000, false}, {1, 8, true},  {1, 40 * KIB, false}};
    uint8_t *buffer = allocate(padded(40 * KIB));
    atomic_int *finished = shared_counter();
    echo_sizes(8, true);
    for (int round = 0; round < COUNT(rounds); round++) {
        size_t size = rounds[round].size;
        for (int i = 0; i < rounds[round].count; i++)
            if (leads()) send_pattern(buffer, size, i, rounds[round].synchronous);
            else receive_pattern(buffer, size, i);
        ++*finished;
        CHECK(reached_outside_mpi(finished, (round + 1) * ranks),
              "%d x %zu bytes completed here, yet the peer waits for another MPI call",
              rounds[round].count, size);
    }
    free(buffer);
}

/* A burst is started, and its sender stays outside MPI until all of it has been received. */
CASE(started_burst) {
    enum { BURST = 20 };
    atomic_int *received = shared_counter();
    MPI_Request requests[BURST];
    int words[BURST];
    echo_sizes(8, true);
    for (int round = 1; round <= 30; round++) {
        for (int i = 0; i < BURST; i++) {
            words[i] = leads() ? round + i : -1;
            if (leads()) MPI_Isend(&words[i], 1, MPI_INT, partner(), i, WORLD, &requests[i]);
            else MPI_Recv(&words[i], 1, MPI_INT, partner(), i, WORLD, MPI_STATUS_IGNORE);
            CHECK(words[i] == round + i, "message %d of round %d", i, round);
        }
        *received += !leads();
        CHECK(reached_outside_mpi(received, round * ranks / 2), "the burst waits for another MPI call");
        if (leads()) MPI_Waitall(BURST, requests, MPI_STATUSES_IGNORE);
        pause_for(round % 3 * 0.002);
    }
}

/* Every rank sends to every rank at once. The argument is the largest size. */
CASE(everyone) {
    size_t largest = *argument ? (size_t)atol(argument) : 200000;
    uint8_t *out = allocate(ranks * largest), *in = allocate(ranks * largest);
    MPI_Request *requests = allocate(2 * ranks * sizeof(MPI_Request));
    for (size_t size = largest; size > 0; size /= 50) {
        for (int step = 0; step < ranks; step++) {
            int peer = (rank + step) % ranks;
            fill(out + peer * size, size, seed_of(rank, peer));
            MPI_Isend(out + peer * size, size, MPI_BYTE, peer, 0, WORLD, &requests[2 * peer]);
            MPI_Irecv(in + peer * size, size, MPI_BYTE, peer, 0, WORLD, &requests[2 * peer + 1]);
        }
        MPI_Waitall(2 * ranks, requests, MPI_STATUSES_IGNORE);
        for (int peer = 0; peer < ranks; peer++)
            CHECK(holds(in + peer * size, size, seed_of(peer, rank)), "%zu bytes from %d", size,
                  peer);
    }
    free(out), free(in), free(requests);
}

/* Rank 0 floods rank 1, which sleeps at first, with messages of the argument's size. */
CASE(flood) {
    enum { BOUND_KIB = 24 * 1024 }; /* the 8 MiB queue, its bookkeeping and the allocator's slack */
    size_t size = atol(argument);
    int count = scaled(96 * MIB / (size + 128));
    uint8_t *buffer = allocate(padded(size));
    echo_sizes(8, true);
    long before = process_status("RssAnon");
    if (!leads()) pause_for(0.7);
    for (int i = 0; i < count; i++) {
        if (leads()) send_pattern(buffer, size, i, false);
        else receive_pattern(buffer, size, i);
        if (!leads() || i % 2048) continue;
        long growth = process_status("RssAnon") - before;
        CHECK(growth < BOUND_KIB, "the sender grew by %ld KiB in %d messages", growth, i);
    }
    free(buffer);
}

int main(int argc, char **argv) {
    static const struct test_case cases[] = {
        {"sizes", sizes},           {"synchronous", synchronous},     {"strided", strided},
        {"ordering", ordering},     {"back_pressure", back_pressure}, {"bursts", bursts},
        {"unattended", unattended}, {"everyone", everyone},           {"flood", flood},
        {"started_burst", started_burst},
    };
    return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, COUNT(cases));
}
