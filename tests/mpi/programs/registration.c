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

int main(int argc, char **argv) {
    static const struct test_case cases[] = {
        {"remapped", remapped}, {"partly_remapped", partly_remapped},
        {"freed", freed},       {"reused", reused}, {"trimmed", trimmed},
        {"attached", attached},
    };
    return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, COUNT(cases));
}
