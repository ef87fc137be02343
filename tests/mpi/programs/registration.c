/* Memory that comes and goes under the registrations. Needs an even number of ranks. */
#include "check.h"

#include <malloc.h>

/* New pages, at `address` unless that is NULL. */
static uint8_t *map_at(uint8_t *address, size_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED_NOREPLACE : 0);
    uint8_t *memory = mmap(address, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    CHECK(memory != MAP_FAILED, "mmap: %m");
    return memory;
}

/* Moves a fresh pattern out of and into `memory`, by message and through a window. */
static void transfer(uint8_t *memory, size_t size, int round) {
    size_t half = size / 2;
    MPI_Win win;
    fill(memory, half, seed_of(rank, round));
    MPI_Sendrecv(memory, half, MPI_BYTE, partner(), 0, memory + half, half, MPI_BYTE, partner(), 0,
                 WORLD, MPI_STATUS_IGNORE);
    CHECK(holds(memory + half, half, seed_of(partner(), round)), "stale message in round %d",
          round);

    fill(memory, half, seed_of(rank, ~round));
    MPI_Win_create(memory, half, 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_fence(0, win);
    MPI_Get(memory + half, half, MPI_BYTE, partner(), 0, half, MPI_BYTE, win);
    MPI_Win_fence(0, win);
    CHECK(holds(memory + half, half, seed_of(partner(), ~round)), "stale get in round %d", round);
    MPI_Win_free(&win);
}

CASE(remapped) {
    uint8_t *memory = NULL;
    for (int round = 0; round < 4; round++) {
        memory = map_at(memory, MIB);
        transfer(memory, MIB, round);
        munmap(memory, MIB);
    }
}

/* Only a part in the middle of the registered range gets new pages. */
CASE(partly_remapped) {
    uint8_t *memory = map_at(NULL, MIB);
    for (int round = 0; round < 4; round++) {
        transfer(memory, MIB, round);
        munmap(memory + MIB / 4, MIB / 2);
        map_at(memory + MIB / 4, MIB / 2);
    }
    munmap(memory, MIB);
}

CASE(freed) {
    mallopt(M_MMAP_THRESHOLD, 128 * KIB);
    for (int round = 0; round < 4; round++) {
        uint8_t *memory = allocate(MIB);
        transfer(memory, MIB, round);
        free(memory);
    }
}

/* The heap grows and shrinks by sbrk, which UCX hooks and Open MPI does not. */
CASE(trimmed) {
    for (int round = 0; round < 4; round++) {
        uint8_t *memory = sbrk(MIB);
        fill(memory, MIB, seed_of(rank, round));
        MPI_Sendrecv(memory, MIB / 2, MPI_BYTE, partner(), 0, memory + MIB / 2, MIB / 2, MPI_BYTE,
                     partner(), 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(holds(memory + MIB / 2, MIB / 2, seed_of(partner(), round)), "stale in round %d",
              round);
        if (sbrk(0) == memory + MIB) sbrk(-(intptr_t)MIB);
    }
}

CASE(reused) {
    uint8_t *memory = map_at(NULL, MIB);
    for (int round = 0; round < 4; round++) transfer(memory, MIB, round);
    munmap(memory, MIB);
}

/* 256 small buffers, several to a page, of which a random half is attached in each round. */
CASE(attached) {
    enum { BUFFERS = 256, SIZE = 200, APART = 520 };
    uint8_t *memory = map_at(NULL, BUFFERS * APART), got[BUFFERS][SIZE];
    bool is_attached[BUFFERS] = {false};
    MPI_Aint mine, theirs;
    MPI_Win win;
    uint64_t state = 1;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
    MPI_Get_address(memory, &mine);
    MPI_Sendrecv(&mine, 1, MPI_AINT, partner(), 0, &theirs, 1, MPI_AINT, partner(), 0, WORLD,
                 MPI_STATUS_IGNORE);
    for (int round = 0, last = scaled(10); round <= last; round++) {
        for (int i = 0; i < BUFFERS; i++) {
            bool wanted = round == 0 || (round < last && next_random(&state) % 2);
            fill(memory + i * APART, SIZE, seed_of(rank, round * BUFFERS + i));
            if (wanted && !is_attached[i]) MPI_Win_attach(win, memory + i * APART, SIZE);
            if (!wanted && is_attached[i]) MPI_Win_detach(win, memory + i * APART);
            is_attached[i] = wanted;
        }
        MPI_Barrier(WORLD);
        MPI_Win_lock(MPI_LOCK_SHARED, partner(), 0, win);
        for (int i = 0; i < BUFFERS; i++)
            if (is_attached[i])
                MPI_Get(got[i], SIZE, MPI_BYTE, partner(), theirs + i * APART, SIZE, MPI_BYTE, win);
        MPI_Win_unlock(partner(), win);
        for (int i = 0; i < BUFFERS; i++)
            CHECK(!is_attached[i] || holds(got[i], SIZE, seed_of(partner(), round * BUFFERS + i)),
                  "buffer %d in round %d", i, round);
        MPI_Barrier(WORLD);
    }
    MPI_Win_free(&win);
    munmap(memory, BUFFERS * APART);
}

/* The argument's buffers are attached at once, each on a page of its own. */
CASE(many_attached) {
    int buffers = atoi(argument);
    uint8_t *memory = map_at(NULL, buffers * 8 * KIB), got[8];
    MPI_Aint mine, theirs;
    MPI_Win win;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
    for (int i = 0; i < buffers; i++) {
        fill(memory + i * 8 * KIB, 8, seed_of(rank, i));
        MPI_Win_attach(win, memory + i * 8 * KIB, 8);
    }
    MPI_Get_address(memory, &mine);
    MPI_Sendrecv(&mine, 1, MPI_AINT, partner(), 0, &theirs, 1, MPI_AINT, partner(), 0, WORLD,
                 MPI_STATUS_IGNORE);
    MPI_Win_lock(MPI_LOCK_SHARED, partner(), 0, win);
    for (int i = 0; i < buffers; i++) {
        MPI_Get(got, 8, MPI_BYTE, partner(), theirs + i * 8 * KIB, 8, MPI_BYTE, win);
        MPI_Win_flush(partner(), win);
        CHECK(holds(got, 8, seed_of(partner(), i)), "buffer %d", i);
    }
    MPI_Win_unlock(partner(), win);
    MPI_Barrier(WORLD);
    for (int i = 0; i < buffers; i++) MPI_Win_detach(win, memory + i * 8 * KIB);
    MPI_Win_free(&win);
    munmap(memory, buffers * 8 * KIB);
}

/* Two ranks. A get is made with the handle of a buffer that shares a page with the one that it reads,
 * and that buffer is detached before the get ends. */
CASE(page_mate_detached) {
    enum { SIZE = 6000 };
    uint8_t *mate = map_at(NULL, 2 * SIZE), *kept = mate + SIZE, got = 0;
    atomic_int *step = shared_counter();
    MPI_Aint at;
    MPI_Win win;
    memset(kept, 42, SIZE);
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
    MPI_Win_attach(win, mate, SIZE), MPI_Win_attach(win, kept, SIZE);
    MPI_Get_address(kept, &at);
    MPI_Bcast(&at, 1, MPI_AINT, 1, WORLD);
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win);
        MPI_Get(&got, 1, MPI_BYTE, 1, at, 1, MPI_BYTE, win);
        pause_for(0.05);
        *step = 1;
        CHECK(reached_outside_mpi(step, 2), "the target did not detach");
        MPI_Win_unlock(1, win);
        CHECK(got == 42, "read %d", got);
    } else {
        while (*step < 1) MPI_Iprobe(0, 0, WORLD, &(int){0}, MPI_STATUS_IGNORE);
    }
    MPI_Win_detach(win, mate);
    *step = 2;
    MPI_Barrier(WORLD);
    MPI_Win_detach(win, kept);
    MPI_Win_free(&win);
    munmap(mate, 2 * SIZE);
}

/* Sends from 50 buffers, ten times over. With an argument, read-only pages are sent in between, and
 * put as well. */
CASE(sources) {
    enum { SIZE = 64 << 10, BUFFERS = 50 };
    uint8_t *buffers = map_at(NULL, BUFFERS * 2 * SIZE), *table = map_at(NULL, SIZE);
    struct window w = open_window(CREATED, SIZE, 0);
    for (int i = 0; i < BUFFERS; i++) fill(buffers + i * 2 * SIZE, SIZE, i);
    fill(table, SIZE, BUFFERS);
    CHECK(mprotect(table, SIZE, PROT_READ) == 0, "%m");
    for (int round = 0; round < 10; round++) {
        for (int i = 0; i < BUFFERS + !!*argument; i++) {
            size_t size = i == BUFFERS && round % 2 ? 6000 : SIZE;
            if (leads()) MPI_Send(i < BUFFERS ? buffers + i * 2 * SIZE : table, size, MPI_BYTE, partner(), 0, WORLD);
            else MPI_Recv(buffers, size, MPI_BYTE, partner(), 0, WORLD, MPI_STATUS_IGNORE);
            CHECK(leads() || holds(buffers, size, i), "buffer %d in round %d", i, round);
        }
    }
    MPI_Win_fence(0, w.win);
    if (*argument) put_bytes(&w, table, SIZE, partner(), 0);
    MPI_Win_fence(0, w.win);
    CHECK(!*argument || holds(w.memory, SIZE, BUFFERS), "the put");
    close_window(&w);
}

int main(int argc, char **argv) {
    static const struct test_case cases[] = {
        {"remapped", remapped}, {"partly_remapped", partly_remapped},
        {"freed", freed},       {"reused", reused}, {"trimmed", trimmed},
        {"attached", attached}, {"many_attached", many_attached},
        {"sources", sources},   {"page_mate_detached", page_mate_detached},
    };
    return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, COUNT(cases));
}
