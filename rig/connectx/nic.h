/* A simulated ConnectX NIC. Preloaded, it adds a component `ib` to UCT, with devices mlx5_0 and up.
 * It tests UCT's caller, not UCX's own mlx5 code, and aborts a caller that breaks one of UCT's rules.
 *
 * All ranks must share a PID namespace and FOLDER: receive queues and keys are files there, and puts,
 * gets and atomics are process_vm_writev and process_vm_readv.
 *
 *   NIC_TRANSPORT  dc_mlx5, rc_mlx5, or EFA's srd; each device also has ud_mlx5, for connection requests
 *   NIC_DEVICES    how many devices (1), and NIC_FIRST the number of the first (0)
 *   NIC_DCIS       the initiators that a dc interface shares among its endpoints (8)
 *   NIC_DELAY      the most polls before an operation completes (20)
 *   NIC_TICK       the microseconds after which it goes on without being polled (2000)
 *   NIC_RETRY      the milliseconds for which it sends again before it gives a peer up (2000; a real one takes 8 s)
 *   NIC_REFUSE     the percentage of operations that are refused for no reason (0)
 *   NIC_SEED       for delays and refusals (1)
 *   NIC_WEAK_FENCE if 1, a fence holds nothing back unless DDP_ENABLE is n, as in UCX 1.18 to 1.21
 *   NIC_READ_ONLY  if 1, there are no puts, as on the first EFA devices
 *   NIC_COPIED_GETS  if 1, no get is zero-copy
 *   NIC_GPU        if 1, it registers the memory of the tests' stand-in for a GPU
 *   NIC_MODULES    if 1, UCT also lists xpmem and knem, whose devices refuse to open, and rc_gda, which must not be
 *   NIC_RECORD     a file that gets the first frames which the job sends, and NIC_REPLAY one whose frames it receives
 *
 * These have a bit for each device:
 *
 *   NIC_SLOW       25 Gb/s in place of 200
 *   NIC_FAR        attached to none of the machine's cores
 *   NIC_DOWN       its port is down
 *   NIC_BROKEN     its domain does not open; NIC_NO_QUEUES: its interfaces do not
 *   NIC_CUT        lost once a process has posted NIC_CUT_AFTER operations on it
 *
 * A device is also lost once FOLDER has a file such as mlx5_0.down. What was under way then may have arrived, or
 * may arrive NIC_LINGER milliseconds after its failure has been reported (up to 40, by the seed). */
#pragma once
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <uct/api/uct.h>
#include <unistd.h>

#define FOLDER "/run/nic"
#define REAL(function) ((__typeof__(&function)) dlsym(RTLD_NEXT, #function))
#define RULE(holds, rule) ((holds) ? (void) 0 : stop("broken rule", rule))
#define NEED(works) ((works) ? (void) 0 : stop("the simulator failed", #works))

/* Only UCT's own names are exported. */
#pragma GCC visibility push(hidden)

enum { DEVICES = 10, ENDPOINTS = 4096, SEGMENT = 8256 };

enum transport { DC, RC, UD, SRD };

/* domain.c: the component, its devices and their registrations */

#define COUNTERS(X) \
    X(frames) X(puts) X(gets) X(atomics) X(refusals) X(not_ready) X(grants) X(dci_waits) X(joins) \
    X(registrations) X(empty_windows) X(atomic_keys) X(writable_bytes) X(overtaken) X(fenced_posts) \
    X(late_frames) X(late_writes) X(refused_late_writes) X(replayed) X(queue_entries) X(gpu_bytes)
#define FIELD(name) atomic_long name;
extern struct counts {
    COUNTERS(FIELD)
} counts;

struct device {
    atomic_int opened, ifaces, regions;
    atomic_bool is_down;
    atomic_long posts, frames, bytes;
};
extern struct device devices[DEVICES];

struct config {
    int queue_len;
    bool places_in_order;
};

_Noreturn void stop(const char *kind, const char *what);
int knob(const char *name, int otherwise);
bool is_marked(const char *name, const struct device *device);
bool is_serialized(uct_worker_h worker);
struct device *device_of(uct_md_h md);

/* wire.c: what processes share */

typedef uint64_t port_id;
enum queue_pair { CREATED, CONNECTED, DESTROYED };

struct frame {
    uint32_t len;
    uint8_t id;
    /* If it is set, the frame asks for a new window for that port's `endpoint`. */
    port_id asker;
    uint32_t endpoint;
    /* As on a real NIC, the payload is not aligned. */
    uint8_t header[2], bytes[SEGMENT];
};

/* An interface as its peers see it. All of them send into its one receive queue. */
struct port {
    port_id id;
    pthread_mutex_t lock;
    atomic_bool is_closed, is_armed, is_granted[ENDPOINTS];
    _Atomic uint8_t queue_pairs[ENDPOINTS];
    atomic_ulong written, read;
    unsigned queue_len;
    struct frame queue[];
};

struct port *port_open(unsigned queue_len, int *event_fd);
void port_close(struct port *port);
struct port *port_find(port_id id);
bool port_is_alive(const struct port *port);
/* Returns false if the receiver is not ready. */
bool port_deliver(struct port *port, const struct frame *frame);
void port_wake(struct port *port);

/* A key is also the registration's memory handle. */
uct_rkey_t region_add(int device, void *start, size_t len, unsigned access, ptrdiff_t shift);
/* How far from their addresses its bytes are: 0, but for a GPU's. */
ptrdiff_t region_shift(uct_rkey_t key);
unsigned region_access(uct_rkey_t key);
void region_remove(uct_rkey_t key);
bool region_is_ours(uct_rkey_t key, int device, const void *start, size_t len);

/* These return false if the key's process has ended, or if its device is lost and it has been revoked. */
bool remote_copy(bool is_write, void *local, uint64_t address, size_t len, uct_rkey_t key);
bool remote_atomic(uct_atomic_op_t code, size_t len, uint64_t operand, uint64_t expected, uint64_t address,
                   uct_rkey_t key, void *old);

/* iface.c and endpoint.c */

struct endpoint;
struct owed_grant;

struct iface {
    uct_iface_t super;
    enum transport transport;
    struct device *device;
    struct port *port;
    int event_fd, window, free_dcis, delay, refuse, retry;
    bool has_weak_fence, is_serialized;
    unsigned seed;
    uint32_t endpoints_made;
    long polls, completions;
    bool is_progressing, is_dispatching;
    /* The caller's thread and the NIC's own take turns. */
    pthread_mutex_t lock;
    _Atomic pthread_t caller;
    int depth;
    uct_worker_h worker;
    uct_worker_cb_id_t progress_id;
    uct_error_handler_t on_error;
    void *error_arg;
    struct {
        uct_am_callback_t run;
        void *arg;
    } handlers[UCT_AM_ID_MAX];
    TAILQ_HEAD(, endpoint) endpoints;
    SLIST_HEAD(, owed_grant) owed;
    LIST_ENTRY(iface) link;
};

extern const struct limits {
    size_t am_short, am_bcopy, am_header, put_short, get_zcopy_from, zcopy;
} LIMITS[];

/* Holds the interface until the end of the block. */
#define ENTER(which) __attribute__((cleanup(iface_leave))) struct iface *entered = iface_enter(which)
struct iface *iface_enter(struct iface *iface);
void iface_leave(struct iface **iface);
ucs_status_t iface_open(struct device *device, uct_worker_h worker, const uct_iface_params_t *params,
                        const struct config *config, uct_iface_h *made);

enum kind { SEND, PUT, GET, ATOMIC, FLUSH };

struct work {
    enum kind kind;
    long due;
    bool is_fenced, has_left;
    uct_completion_t *completion;
    /* The caller's buffer, if the operation is zero-copy. */
    uct_iov_t iov;
    size_t len;
    uint64_t address, operand, expected;
    uct_rkey_t key;
    uct_atomic_op_t code;
    uct_unpack_callback_t unpack;
    void *result;
    STAILQ_ENTRY(work) link;
    struct frame frame;
};

struct endpoint {
    uct_ep_t super;
    struct iface *iface;
    uint32_t number, peer_number;
    struct port *peer;
    int queued, window;
    bool has_dci, has_asked, is_fenced, has_failed;
    /* When its oldest operation first met no answer, or 0. */
    double silent_since;
    STAILQ_HEAD(, work) work;
    /* The first operation that has not left, and the first that has not landed. */
    struct work *unsent, *unlanded;
    uct_pending_req_t *pending, **pending_end;
    /* The interface's completions when its pending requests last had their turn, or began to wait. */
    long completions_seen;
    TAILQ_ENTRY(endpoint) link;
};

void endpoint_operations(uct_iface_ops_t *ops);
/* Takes a place in the send queue, and a credit if `is_message`. */
ucs_status_t endpoint_admit(struct endpoint *ep, bool is_message);
struct work *work_new(struct endpoint *ep, enum kind kind, uct_completion_t *completion);
void endpoint_post(struct endpoint *ep, struct work *work);
/* What the NIC does by itself, however long its caller stays away. */
void endpoint_drain(struct endpoint *ep);
/* What it does when polled: completions, failure, and pending requests. */
unsigned endpoint_progress(struct endpoint *ep);

/* Returns false if the operation must be tried again. */
bool endpoint_transmit(struct endpoint *ep, struct work *work);
void endpoint_complete(struct endpoint *ep, struct work *work, ucs_status_t status);
void *local_bytes(struct endpoint *ep, struct work *work);
double now(void);

/* srd.c */

/* Without `is_polled`, all that is queued leaves, and nothing completes. */
unsigned srd_progress(struct endpoint *ep, bool is_polled);

/* faults.c */

bool is_lost(struct device *device);
void count_post(struct device *device);
/* Takes a put or a frame that its failed endpoint has not delivered. */
void linger(struct endpoint *ep, struct work *work);
void deliver_lingering(void);
void record(const struct frame *frame);
void replay(struct port *port);

/* operations.c */

void transfer_operations(uct_iface_ops_t *ops);

#pragma GCC visibility pop
