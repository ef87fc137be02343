/* A GPU's memory, through the host's accelerator module. Unless REAL_GPU is set, a stand-in takes the module over:
 * its memory faults on any access, and the bytes are elsewhere. */
#pragma once
#include "../check.h"

#include <dlfcn.h>

/* Places in opal_accelerator_base_module_t. */
#if OMPI_MAJOR_VERSION == 5
enum { CHECK_ADDR = 0, MEM_COPY = 6, MEM_MOVE = 7, MEM_ALLOC = 8, MEM_RELEASE = 9, GET_BUFFER_ID = 16 };
#else
enum { CHECK_ADDR = 0, MEM_COPY = 8, MEM_MOVE = 10, MEM_ALLOC = 11, MEM_RELEASE = 12, GET_BUFFER_ID = 29 };
#endif
enum { ANY_DEVICE = -1, SLOT = 16 << 20, SLOTS = 16 };

static uint8_t *arena;
static struct slot {
    uint8_t *bytes;
    size_t size;
    uint64_t id;
} slots[SLOTS];

static inline struct slot *slot_at(const void *address) {
    size_t offset = (uintptr_t)address - (uintptr_t)arena;
    return offset < (size_t)SLOT * SLOTS ? &slots[offset / SLOT] : NULL;
}

/* Where the bytes at an address really are. */
static inline void *backing(const void *address, size_t size) {
    struct slot *slot = slot_at(address);
    size_t offset = ((uintptr_t)address - (uintptr_t)arena) % SLOT;
    CHECK(!slot || (slot->bytes && offset + size <= slot->size), "an access outside an allocation");
    return slot ? slot->bytes + offset : (void *)address;
}

static inline int check_addr(const void *address, int *device, uint64_t *flags) {
    *device = 0, *flags = 0;
    return slot_at(address) != NULL;
}

static inline int mem_copy(int to_device, int from_device, void *to, const void *from, size_t size, int kind) {
    (void)to_device, (void)from_device, (void)kind;
    CHECK(slot_at(to) || slot_at(from), "a copy within the host needs no GPU, and may have none");
    memmove(backing(to, size), backing(from, size), size);
    return 0;
}

/* It gives the lowest free address, with new bytes behind it. */
static inline int mem_alloc(int device, void **made, size_t size) {
    static uint64_t last_id;
    int at = 0;
    while (at < SLOTS && slots[at].bytes) at++;
    CHECK(device == ANY_DEVICE && at < SLOTS && size <= SLOT, "no room on the device");
    size = (size + 65535) & ~(size_t)65535;
    slots[at] = (struct slot){allocate(size), size, ++last_id};
    *made = arena + (size_t)at * SLOT;
    return 0;
}

/* The old bytes stay, for a stale registration to find. */
static inline int mem_release(int device, void *address) {
    (void)device;
    slot_at(address)->bytes = NULL;
    return 0;
}

static inline int get_buffer_id(int device, const void *address, uint64_t *id) {
    (void)device;
    *id = slot_at(address)->id;
    return 0;
}

static inline void *accelerator(int place) {
    static void **module;
    if (module) return module[place];
    module = dlsym(RTLD_DEFAULT, "opal_accelerator");
    if (!getenv("REAL_GPU")) {
        arena = mmap(NULL, (size_t)SLOT * SLOTS, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        module[CHECK_ADDR] = check_addr, module[MEM_COPY] = module[MEM_MOVE] = mem_copy;
        module[MEM_ALLOC] = mem_alloc, module[MEM_RELEASE] = mem_release;
        module[GET_BUFFER_ID] = get_buffer_id;
        void **nic = dlsym(RTLD_DEFAULT, "nic_gpu_backing");
        if (nic) *nic = backing;
    }
    return module[place];
}

#define ACCELERATOR(place, function) ((__typeof__(&function))accelerator(place))

static inline bool is_on_device(const void *address) {
    return ACCELERATOR(CHECK_ADDR, check_addr)(address, &(int){0}, &(uint64_t){0}) > 0;
}

/* `where` is `d` for the device, or `h` for the host. */
static inline uint8_t *allocate_at(char where, size_t size) {
    void *made;
    __auto_type allocate_on_device = ACCELERATOR(MEM_ALLOC, mem_alloc);
    if (where == 'h') return allocate(size);
    CHECK(!allocate_on_device(ANY_DEVICE, &made, size), "no device memory");
    CHECK(is_on_device(made), "Open MPI has found no GPU");
    return made;
}

static inline void free_at(char where, void *memory) {
    if (where == 'h') free(memory);
    else ACCELERATOR(MEM_RELEASE, mem_release)(ANY_DEVICE, memory);
}

static inline void copy(void *to, const void *from, size_t size) {
    if (!is_on_device(to) && !is_on_device(from)) memcpy(to, from, size);
    else CHECK(!ACCELERATOR(MEM_COPY, mem_copy)(ANY_DEVICE, ANY_DEVICE, to, from, size, 0), "a copy failed");
}

/* The caller frees it. */
static inline void *host_copy(const void *from, size_t size) {
    void *bytes = allocate(size);
    copy(bytes, from, size);
    return bytes;
}

static inline void fill_anywhere(void *memory, size_t size, uint64_t seed) {
    uint8_t *bytes = allocate(size);
    fill(bytes, size, seed);
    copy(memory, bytes, size);
    free(bytes);
}

static inline bool holds_anywhere(const void *memory, size_t size, uint64_t seed) {
    uint8_t *bytes = host_copy(memory, size);
    bool is_right = holds(bytes, size, seed);
    free(bytes);
    return is_right;
}
