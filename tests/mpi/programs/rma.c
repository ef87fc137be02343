/* Put and get. A case's argument is the window flavour. */
#include "check.h"

/* Each size is put, seen by its target, and read back. */
CASE(sizes) {
    size_t largest = largest_size();
    struct window w = open_window(flavour_named(argument), padded(largest), GUARD);
    uint8_t *buffer = allocate(padded(largest));
    MPI_Win_lock_all(0, w.win);
    for (size_t size = 0; size <= largest; size = next_size(size)) {
        size_t at = odd_offset(size);
        uint8_t *local = buffer + odd_offset(size + 1), *exposed = w.memory + at;
        if (leads()) {
            fill(local, size, seed_of(rank, size));
            put_bytes(&w, local, size, partner(), at);
            MPI_Win_flush_local(partner(), w.win);
            memset(local, WIPED, size);
            MPI_Win_flush(partner(), w.win);
        }
        settle(&w);
        if (leads()) {
            set_guards(local, size);
            get_bytes(&w, local, size, partner(), at);
            MPI_Win_flush(partner(), w.win);
            CHECK(holds(local, size, seed_of(rank, size)), "wrong data in a get of %zu", size);
            CHECK(guards_intact(local, size), "a write outside a get of %zu", size);
        } else {
            CHECK(holds(exposed, size, seed_of(partner(), size)), "wrong data in a put of %zu",
                  size);
            CHECK(guards_intact(exposed, size), "a write outside a put of %zu", size);
        }
        settle(&w);
        memset(exposed, GUARD, leads() ? 0 : size);
        settle(&w);
    }
    MPI_Win_unlock_all(w.win);
    close_window(&w);
    free(buffer);
}

enum epoch { FENCE, POST_START, LOCK, LOCK_ALL, EPOCHS };

static MPI_Group group_of(int member) {
    MPI_Group world, group;
    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, 1, &member, &group);
    MPI_Group_free(&world);
    return group;
}

static void begin(enum epoch epoch, MPI_Win win, int origin, int target) {
    MPI_Barrier(WORLD);
    if (epoch == FENCE) MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    if (epoch == LOCK) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, win);
    if (epoch == LOCK_ALL) MPI_Win_lock_all(0, win);
    if (epoch == POST_START) {
        MPI_Group origins = group_of(origin), targets = group_of(target);
        MPI_Win_post(origins, 0, win);
        MPI_Win_start(targets, 0, win);
        MPI_Group_free(&origins);
        MPI_Group_free(&targets);
    }
}

/* Adds no barrier to an active epoch, whose own end must make the data visible. */
static void end(enum epoch epoch, MPI_Win win, int target) {
    if (epoch == FENCE) MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    if (epoch == POST_START) MPI_Win_complete(win), MPI_Win_wait(win);
    if (epoch == LOCK) MPI_Win_unlock(target, win);
    if (epoch == LOCK_ALL) MPI_Win_unlock_all(win);
    if (epoch == LOCK || epoch == LOCK_ALL) MPI_Barrier(WORLD);
}

enum { PIECES = 60 };
struct piece {
    size_t at, size;
};

/* Lays out pieces of random sizes with guards between them, and returns their span. */
static size_t lay_out(struct piece pieces[PIECES]) {
    uint64_t state = 1;
    size_t end = 0;
    for (int i = 0; i < PIECES; i++) {
        size_t size = i == 0 ? (size_t)scaled(600000) : random_size(&state, scaled(64 * KIB));
        pieces[i] = (struct piece){end + odd_offset(size), size};
        end += padded(size);
    }
    return end;
}

static void check_pieces(const uint8_t *memory, const struct piece *pieces, int writer,
                         enum epoch epoch, const char *operation) {
    for (int i = 0; i < PIECES; i++) {
        const uint8_t *bytes = memory + pieces[i].at;
        size_t size = pieces[i].size;
        CHECK(holds(bytes, size, seed_of(writer, i)) && guards_intact(bytes, size),
              "%s of %zu bytes by %d, epoch kind %d", operation, size, writer, epoch);
    }
}

/* In each kind of epoch, each rank has many operations in flight to each rank, itself included. */
CASE(epochs) {
    struct piece pieces[PIECES];
    size_t span = lay_out(pieces);
    struct window w = open_window(flavour_named(argument), span, GUARD);
    uint8_t *local = allocate(span);
    for (enum epoch epoch = 0; epoch < EPOCHS; epoch++) {
        for (int shift = 0; shift < ranks; shift++) {
            int target = (rank + shift) % ranks, origin = (rank + ranks - shift) % ranks;
            memset(w.memory, GUARD, span);
            begin(epoch, w.win, origin, target);
            for (int i = 0; i < PIECES; i++) {
                fill(local + pieces[i].at, pieces[i].size, seed_of(rank, i));
                put_bytes(&w, local + pieces[i].at, pieces[i].size, target, pieces[i].at);
            }
            end(epoch, w.win, target);
            memset(local, GUARD, span);
            check_pieces(w.memory, pieces, origin, epoch, "put");

            begin(epoch, w.win, origin, target);
            for (int i = 0; i < PIECES; i++)
                get_bytes(&w, local + pieces[i].at, pieces[i].size, target, pieces[i].at);
            end(epoch, w.win, target);
            check_pieces(local, pieces, rank, epoch, "get");
        }
    }
    close_window(&w);
    free(local);
}

/* MPI_Rput and MPI_Rget, between contiguous memory and every other block of the window. */
CASE(strided) {
    static const int blocks[] = {1, 7, 64, 65, 1000, 9001};
    int count = scaled(200);
    size_t span = padded(2 * count * 9001);
    struct window w = open_window(flavour_named(argument), span, GUARD);
    uint8_t *local = allocate(span);
    MPI_Aint at = w.start[partner()] + MARGIN + 1;
    MPI_Win_lock_all(0, w.win);
    for (int i = 0; i < COUNT(blocks); i++) {
        int block = blocks[i], size = count * block;
        MPI_Datatype spread;
        MPI_Request request;
        MPI_Type_vector(count, block, 2 * block, MPI_BYTE, &spread);
        MPI_Type_commit(&spread);

        for (int j = 0; j < count; j++) fill(local + j * block, block, seed_of(rank, j));
        MPI_Rput(local, size, MPI_BYTE, partner(), at, 1, spread, w.win, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        memset(local, WIPED, size);
        MPI_Win_flush(partner(), w.win);
        MPI_Rget(local, size, MPI_BYTE, partner(), at, 1, spread, w.win, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int j = 0; j < count; j++)
            CHECK(holds(local + j * block, block, seed_of(rank, j)), "get of blocks of %d", block);

        settle(&w);
        for (int j = 0; j < count; j++) {
            uint8_t *exposed = w.memory + MARGIN + 1 + 2 * j * block;
            CHECK(holds(exposed, block, seed_of(partner(), j)) &&
                      all_are(exposed + block, block, GUARD),
                  "put of blocks of %d", block);
            memset(exposed, GUARD, block);
        }
        settle(&w);
        MPI_Type_free(&spread);
    }
    MPI_Win_unlock_all(w.win);
    close_window(&w);
    free(local);
}

/* Far more small operations before one flush than any queue holds. */
CASE(many) {
    int count = scaled(20000);
    struct window w = open_window(flavour_named(argument), count * 16, 0);
    uint64_t *words = allocate(count * 8), *exposed = (uint64_t *)w.memory;
    MPI_Win_lock_all(0, w.win);
    for (int i = 0; i < count; i++) {
        words[i] = seed_of(rank, i);
        put_bytes(&w, &words[i], 8, partner(), i * 16);
    }
    MPI_Win_flush(partner(), w.win);
    memset(words, WIPED, count * 8);
    for (int i = 0; i < count; i++) get_bytes(&w, &words[i], 8, partner(), i * 16);
    MPI_Win_flush(partner(), w.win);
    settle(&w);
    for (int i = 0; i < count; i++) {
        CHECK(exposed[2 * i] == seed_of(partner(), i) && !exposed[2 * i + 1], "put %d", i);
        CHECK(words[i] == seed_of(rank, i), "get %d", i);
    }
    MPI_Win_unlock_all(w.win);
    close_window(&w);
    free(words);
}

/* The last rank hears of rank 0's flush through rank 1, on a path that cannot order the data. */
CASE(third_party) {
    static const size_t lengths[] = {8, 4000, MIB};
    struct window w = open_window(flavour_named(argument), MIB, 0);
    uint8_t *local = allocate(MIB);
    int target = ranks - 1;
    CHECK(ranks >= 3, "needs three ranks");
    MPI_Win_lock_all(0, w.win);
    for (int round = 0; round < COUNT(lengths) * scaled(20); round++) {
        size_t size = lengths[round % COUNT(lengths)];
        if (rank == 0) {
            fill(local, size, round);
            put_bytes(&w, local, size, target, 0);
            MPI_Win_flush(target, w.win);
            MPI_Send(NULL, 0, MPI_BYTE, 1, 0, WORLD);
        } else if (rank == 1) {
            MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
            MPI_Send(NULL, 0, MPI_BYTE, target, 0, WORLD);
        } else if (rank == target) {
            MPI_Recv(NULL, 0, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
            memcpy(local, w.memory, size);
            CHECK(holds(local, size, round), "%zu bytes had not landed after the flush", size);
        }
        MPI_Barrier(WORLD);
    }
    MPI_Win_unlock_all(w.win);
    close_window(&w);
    free(local);
}

/* One element of an empty type is put to, and got from, a window of no bytes. */
CASE(empty) {
    uint8_t byte = GUARD;
    MPI_Datatype nothing;
    MPI_Win win;
    MPI_Type_contiguous(0, MPI_BYTE, &nothing);
    MPI_Type_commit(&nothing);
    MPI_Win_create(&byte, 0, 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_fence(0, win);
    MPI_Put(&(uint8_t){WIPED}, 1, nothing, partner(), 0, 1, nothing, win);
    MPI_Get(&byte, 1, nothing, partner(), 0, 1, nothing, win);
    MPI_Win_fence(0, win);
    CHECK(byte == GUARD, "a byte changed");
    MPI_Win_free(&win);
    MPI_Type_free(&nothing);
}

int main(int argc, char **argv) {
    static const struct test_case cases[] = {
        {"sizes", sizes}, {"epochs", epochs},           {"strided", strided},
        {"many", many},   {"third_party", third_party}, {"empty", empty},
    };
    return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, COUNT(cases));
}
