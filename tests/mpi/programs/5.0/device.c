/* A stand-in for a GPU: memory that faults on any access but that of the host's accelerator module. */
#include "../check.h"

#include <dlfcn.h>

enum { SIZE = 4 << 20 };
/* Places in opal_accelerator_base_module_t. */
enum { CHECK_ADDR = 0, MEM_COPY = 6 };

static const size_t lengths[] = {8, 3000, 20000, 300000, SIZE};
static uint8_t *device, *contents;

static bool is_on_device(const void *address) { return (uintptr_t)address - (uintptr_t)device < SIZE; }

static uint8_t *readable(const void *address) {
    return is_on_device(address) ? contents + ((uint8_t *)address - device) : (uint8_t *)address;
}

static int check_addr(const void *address, int *id, uint64_t *flags) {
    *id = 0, *flags = 0;
    return is_on_device(address);
}

static int mem_copy(int to_id, int from_id, void *to, const void *from, size_t size, int kind) {
    (void)to_id, (void)from_id, (void)kind;
    memcpy(readable(to), readable(from), size);
    return 0;
}

static void plug_in(void) {
    if (device) return;
    void **module = dlsym(RTLD_DEFAULT, "opal_accelerator");
    device = mmap(NULL, SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    contents = allocate(SIZE);
    module[CHECK_ADDR] = check_addr, module[MEM_COPY] = mem_copy;
}

/* The argument's letters say where the sender's buffer and the receiver's are: `h`ost or `d`evice. */
CASE(messages) {
    plug_in();
    uint8_t *host = allocate(SIZE), *buffer = argument[!leads()] == 'd' ? device : host;
    for (int i = 0; i < COUNT(lengths); i++) {
        fill(readable(buffer), lengths[i], seed_of(rank, i));
        if (leads()) MPI_Send(buffer, lengths[i], MPI_BYTE, partner(), 0, WORLD);
        else MPI_Recv(buffer, lengths[i], MPI_BYTE, partner(), 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(holds(readable(buffer), lengths[i], seed_of(leads() ? rank : partner(), i)),
              "%zu bytes", lengths[i]);
    }
    free(host);
}

/* The origin's buffer is on the device, and the window is not. */
CASE(one_sided) {
    plug_in();
    struct window w = open_window(CREATED, SIZE, 0);
    MPI_Win_lock_all(0, w.win);
    for (int i = 0; i < COUNT(lengths); i++) {
        fill(contents, lengths[i], seed_of(rank, i));
        put_bytes(&w, device, lengths[i], partner(), 0);
        MPI_Win_flush(partner(), w.win);
        settle(&w);
        CHECK(holds(w.memory, lengths[i], seed_of(partner(), i)), "a put of %zu", lengths[i]);
        memset(contents, WIPED, lengths[i]);
        get_bytes(&w, device, lengths[i], partner(), 0);
        MPI_Win_flush(partner(), w.win);
        CHECK(holds(contents, lengths[i], seed_of(rank, i)), "a get of %zu", lengths[i]);
        settle(&w);
    }
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

int main(int argc, char **argv) {
    static const struct test_case cases[] = {{"messages", messages}, {"one_sided", one_sided}};
    return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, COUNT(cases));
}
