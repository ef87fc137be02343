/* What the processes of a job share: receive queues, the table of registrations, and memory. */
#include "nic.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>

enum { REGIONS = 1 << 16, PATH = 64 };

static void init_lock(pthread_mutex_t *lock)
{
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(lock, &attributes);
}

static void take(pthread_mutex_t *lock)
{
    if (pthread_mutex_lock(lock) == EOWNERDEAD) {
        pthread_mutex_consistent(lock);
    }
}

static void *map(int file, size_t len)
{
    void *memory = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    NEED(memory != MAP_FAILED);
    return memory;
}

/* Ports. An id is a process id and a serial number, and no port is ever unmapped. */

static char *path_of(char path[PATH], const char *kind, port_id id)
{
    snprintf(path, PATH, FOLDER "/%s.%lx", kind, id);
    return path;
}

struct port *port_open(unsigned queue_len, int *event_fd)
{
    static atomic_uint serial;
    char path[PATH];
    port_id id = (port_id) getpid() << 32 | serial++;
    size_t len = sizeof(struct port) + queue_len * sizeof(struct frame);
    mkdir(FOLDER, 0700);
    int file = open(path_of(path, "port", id), O_RDWR | O_CREAT | O_EXCL, 0600);
    NEED(file >= 0 && ftruncate(file, len) == 0);
    struct port *port = map(file, len);
    close(file);
    port->id = id;
    port->queue_len = queue_len;
    init_lock(&port->lock);
    NEED(mkfifo(path_of(path, "events", id), 0600) == 0);
    *event_fd = open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
    NEED(*event_fd >= 0);
    return port;
}

void port_close(struct port *port)
{
    port->is_closed = true;
}

struct port *port_find(port_id id)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct port *known[ENDPOINTS];
    pthread_mutex_lock(&lock);
    struct port **found = known;
    while (*found && (*found)->id != id) {
        NEED(++found < known + ENDPOINTS);
    }
    if (!*found) {
        char path[PATH];
        int file = open(path_of(path, "port", id), O_RDWR);
        RULE(file >= 0, "an address comes from an interface");
        *found = map(file, lseek(file, 0, SEEK_END));
        close(file);
    }
    pthread_mutex_unlock(&lock);
    return *found;
}

bool port_is_alive(const struct port *port)
{
    return !port->is_closed && kill(port->id >> 32, 0) == 0;
}

bool port_deliver(struct port *port, const struct frame *frame)
{
    take(&port->lock);
    bool is_ready = port->written - port->read < port->queue_len;
    if (is_ready) {
        memcpy(&port->queue[port->written % port->queue_len], frame, offsetof(struct frame, bytes) + frame->len);
        port->written++;
    }
    pthread_mutex_unlock(&port->lock);
    port_wake(port);
    return is_ready;
}

void port_wake(struct port *port)
{
    char path[PATH];
    if (atomic_exchange(&port->is_armed, false)) {
        int events = open(path_of(path, "events", port->id), O_RDWR | O_NONBLOCK);
        NEED(write(events, "", 1) == 1);
        close(events);
    }
}

/* Registrations. A key is a serial number that is never used again, and names its place in the table. */

struct region {
    _Atomic uct_rkey_t key;
    atomic_int users;
    pid_t owner;
    int device;
    unsigned access;
    uint64_t start, end;
    ptrdiff_t shift;
};

static struct table {
    pthread_mutex_t lock, atomic_units[DEVICES];
    uct_rkey_t last_key;
    struct region regions[REGIONS];
} *table;

static void open_table(void)
{
    mkdir(FOLDER, 0700);
    int file = open(FOLDER "/regions", O_RDWR | O_CREAT, 0600);
    NEED(file >= 0 && flock(file, LOCK_EX) == 0);
    bool is_new = lseek(file, 0, SEEK_END) == 0;
    NEED(ftruncate(file, sizeof *table) == 0);
    table = map(file, sizeof *table);
    if (is_new) {
        init_lock(&table->lock);
        for (int i = 0; i < DEVICES; i++) {
            init_lock(&table->atomic_units[i]);
        }
    }
    flock(file, LOCK_UN);
    close(file);
}

static struct region *region_at(uct_rkey_t key)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_table);
    return &table->regions[key % REGIONS];
}

uct_rkey_t region_add(int device, void *start, size_t len, unsigned access, ptrdiff_t shift)
{
    struct region *region = region_at(0);
    take(&table->lock);
    int tries = 0;
    do {
        NEED(tries++ < REGIONS);
        region = region_at(++table->last_key);
    } while (region->key);
    region->owner = getpid();
    region->device = device;
    region->access = access;
    region->shift = shift;
    region->start = (uintptr_t) start;
    region->end = region->start + len;
    uct_rkey_t key = region->key = table->last_key;
    pthread_mutex_unlock(&table->lock);
    return key;
}

unsigned region_access(uct_rkey_t key)
{
    return region_at(key)->access;
}

ptrdiff_t region_shift(uct_rkey_t key)
{
    return region_at(key)->shift;
}

/* No access outlasts it, unless its process has been killed. */
void region_remove(uct_rkey_t key)
{
    struct region *region = region_at(key);
    RULE(key && atomic_exchange(&region->key, 0) == key, "memory is deregistered once");
    for (double end = now() + 1; region->users && now() < end;) {
        sched_yield();
    }
}

static bool covers(uct_rkey_t key, uint64_t address, size_t len)
{
    const struct region *region = region_at(key);
    return key && region->key == key && region->start <= address && address + len <= region->end;
}

bool region_is_ours(uct_rkey_t key, int device, const void *start, size_t len)
{
    return covers(key, (uintptr_t) start, len) && region_at(key)->owner == getpid() && region_at(key)->device == device;
}

bool remote_copy(bool is_write, void *local, uint64_t address, size_t len, uct_rkey_t key)
{
    struct region *region = region_at(key);
    struct iovec here = {local, len}, there = {(char *) address + region->shift, len};
    ssize_t copied = -1;
    region->users++;
    if (covers(key, address, len)) {
        RULE(region->access & (is_write ? UCT_MD_MEM_ACCESS_REMOTE_PUT : UCT_MD_MEM_ACCESS_REMOTE_GET), "a key allows the access");
        counts.gpu_bytes += region->shift ? len : 0;
        copied = (is_write ? process_vm_writev : process_vm_readv)(region->owner, &here, 1, &there, 1, 0);
        RULE(copied == (ssize_t) len || (copied < 0 && errno == ESRCH), "memory stays mapped while it is in use");
    } else {
        RULE(!region->key && is_lost(&devices[region->device]), "a remote key is registered, and covers the access");
    }
    region->users--;
    return copied >= 0;
}

/* It is atomic with those of the same device, and neither with another's nor with the processor's. */
bool remote_atomic(uct_atomic_op_t code, size_t len, uint64_t operand, uint64_t expected, uint64_t address,
                   uct_rkey_t key, void *old)
{
    int device = region_at(key)->device;
    uint64_t value = 0;
    RULE(region_access(key) & UCT_MD_MEM_ACCESS_REMOTE_ATOMIC, "a key allows atomics");
    take(&table->atomic_units[device]);
    bool is_alive = remote_copy(false, &value, address, len, key);
    memcpy(old, &value, len);
    value = code == UCT_ATOMIC_OP_ADD                         ? value + operand
            : code == UCT_ATOMIC_OP_AND                       ? value & operand
            : code == UCT_ATOMIC_OP_OR                        ? value | operand
            : code == UCT_ATOMIC_OP_XOR                       ? value ^ operand
            : code == UCT_ATOMIC_OP_SWAP || value == expected ? operand
                                                              : value;
    is_alive = is_alive && remote_copy(true, &value, address, len, key);
    pthread_mutex_unlock(&table->atomic_units[device]);
    return is_alive;
}
