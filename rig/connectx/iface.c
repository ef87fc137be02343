/* Interfaces: their limits, their progress, and the thread that stands for the NIC's own processor. */
#include "nic.h"

#include <signal.h>

/* The longest window of messages that a receiver grants. */
enum { WINDOW = 512 };

const struct limits LIMITS[] = {
    [DC] = {2046, SEGMENT - 2, 138, 2048, 65, 1 << 30},
    [RC] = {2046, SEGMENT - 2, 186, 2048, 65, 1 << 30},
    [UD] = {180, 4088, 132, 0, 0, 0},
    [SRD] = {21, 4085, 4085, 0, 0, 1 << 30},
};

struct owed_grant {
    struct port *port;
    uint32_t endpoint;
    SLIST_ENTRY(owed_grant) link;
};

struct iface *iface_enter(struct iface *iface)
{
    pthread_t before = atomic_exchange(&iface->caller, pthread_self());
    RULE(!before || before == pthread_self(), "one thread at a time uses an interface");
    pthread_mutex_lock(&iface->lock);
    iface->depth++;
    return iface;
}

void iface_leave(struct iface **iface)
{
    if (--(*iface)->depth == 0) {
        (*iface)->caller = 0;
    }
    pthread_mutex_unlock(&(*iface)->lock);
}

/* The NIC's thread */

static pthread_mutex_t open_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, iface) open_ifaces;

static void *run_nic(void *unused)
{
    for (int tick = knob("NIC_TICK", 2000); usleep(tick) == 0;) {
        struct iface *iface;
        pthread_mutex_lock(&open_lock);
        LIST_FOREACH (iface, &open_ifaces, link) {
            struct endpoint *ep;
            is_lost(iface->device);
            if (pthread_mutex_trylock(&iface->lock) == 0) {
                TAILQ_FOREACH (ep, &iface->endpoints, link) {
                    endpoint_drain(ep);
                }
                pthread_mutex_unlock(&iface->lock);
            }
        }
        pthread_mutex_unlock(&open_lock);
        deliver_lingering();
    }
    return unused;
}

static void start_nic(void)
{
    pthread_t thread;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    NEED(pthread_create(&thread, NULL, run_nic, NULL) == 0);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* Progress */

static unsigned receive(struct iface *iface)
{
    struct port *port = iface->port;
    if (port->read == port->written) {
        return 0;
    }
    struct frame *frame = &port->queue[port->read % port->queue_len];
    if (frame->asker) {
        struct owed_grant *grant = malloc(sizeof *grant);
        *grant = (struct owed_grant){.port = port_find(frame->asker), .endpoint = frame->endpoint};
        SLIST_INSERT_HEAD(&iface->owed, grant, link);
    } else {
        RULE(iface->handlers[frame->id].run, "a message's id has a handler");
        ucs_status_t status = iface->handlers[frame->id].run(iface->handlers[frame->id].arg, frame->bytes, frame->len, 0);
        RULE(status == UCS_OK, "a handler keeps only what it is offered as a descriptor");
        memset(frame->bytes, 0xDD, frame->len);
    }
    port->read++;
    return 1;
}

/* On dc a grant needs an initiator, like any message. */
static void send_grants(struct iface *iface)
{
    for (struct owed_grant *grant; iface->free_dcis && (grant = SLIST_FIRST(&iface->owed)); free(grant)) {
        SLIST_REMOVE_HEAD(&iface->owed, link);
        grant->port->is_granted[grant->endpoint] = true;
        port_wake(grant->port);
        counts.grants++;
    }
}

static unsigned progress(uct_iface_h any)
{
    struct iface *iface = (struct iface *) any;
    ENTER(iface);
    RULE(!iface->is_progressing, "progress is not called from a callback");
    iface->is_progressing = true;
    iface->polls++;
    unsigned count = receive(iface);
    struct endpoint *ep;
    TAILQ_FOREACH (ep, &iface->endpoints, link) {
        count += endpoint_progress(ep);
    }
    send_grants(iface);
    iface->is_progressing = false;
    return count;
}

static void enable_progress(uct_iface_h any, unsigned flags)
{
    struct iface *iface = (struct iface *) any;
    RULE(flags & (UCT_PROGRESS_SEND | UCT_PROGRESS_RECV), "progress is enabled for sending or receiving");
    replay(iface->port);
    REAL(uct_worker_progress_register_safe)(iface->worker, (ucs_callback_t) progress, iface, UCS_CALLBACKQ_FLAG_FAST,
                                            &iface->progress_id);
}

static void disable_progress(uct_iface_h any, unsigned flags __attribute__((unused)))
{
    struct iface *iface = (struct iface *) any;
    REAL(uct_worker_progress_unregister_safe)(iface->worker, &iface->progress_id);
}

static ucs_status_t flush(uct_iface_h any, unsigned flags __attribute__((unused)), uct_completion_t *completion)
{
    struct iface *iface = (struct iface *) any;
    struct endpoint *ep;
    ENTER(iface);
    NEED(!completion);
    TAILQ_FOREACH (ep, &iface->endpoints, link) {
        if (ep->queued) {
            return UCS_INPROGRESS;
        }
    }
    return UCS_OK;
}

static ucs_status_t get_event_fd(uct_iface_h any, int *fd)
{
    *fd = ((struct iface *) any)->event_fd;
    return UCS_OK;
}

static ucs_status_t arm(uct_iface_h any, unsigned events)
{
    struct iface *iface = (struct iface *) any;
    char signals[64];
    ENTER(iface);
    NEED(events == UCT_EVENT_RECV);
    while (read(iface->event_fd, signals, sizeof signals) > 0) {}
    iface->port->is_armed = true;
    return iface->port->read == iface->port->written ? UCS_OK : UCS_ERR_BUSY;
}

/* Attributes and addresses */

static ucs_status_t query(uct_iface_h any, uct_iface_attr_t *attr)
{
    enum transport transport = ((struct iface *) any)->transport;
    const struct limits *limits = &LIMITS[transport];
    *attr = (uct_iface_attr_t){
        .cap.flags = UCT_IFACE_FLAG_AM_SHORT | UCT_IFACE_FLAG_AM_BCOPY | UCT_IFACE_FLAG_AM_ZCOPY | UCT_IFACE_FLAG_PENDING
                     | UCT_IFACE_FLAG_CB_SYNC | UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE
                     | (transport == RC ? UCT_IFACE_FLAG_CONNECT_TO_EP : UCT_IFACE_FLAG_CONNECT_TO_IFACE),
        .cap.event_flags = transport == SRD ? 0 : UCT_IFACE_FLAG_EVENT_RECV | UCT_IFACE_FLAG_EVENT_FD,
        .cap.am = {.max_short = limits->am_short,
                   .max_bcopy = limits->am_bcopy,
                   .max_zcopy = limits->am_bcopy,
                   .max_hdr = limits->am_header,
                   .max_iov = 1},
        .device_addr_len = 1,
        .iface_addr_len = sizeof(port_id),
        .ep_addr_len = transport == RC ? sizeof(port_id) + sizeof(uint32_t) : 0,
        .latency.c = transport == RC ? 600e-9 : 660e-9,
        .bandwidth.shared = is_marked("NIC_SLOW", ((struct iface *) any)->device) ? 3e9 : 24e9,
    };
    if (transport != UD) {
        attr->cap.flags |= UCT_IFACE_FLAG_PUT_SHORT | UCT_IFACE_FLAG_PUT_BCOPY | UCT_IFACE_FLAG_PUT_ZCOPY
                           | UCT_IFACE_FLAG_GET_BCOPY | UCT_IFACE_FLAG_GET_ZCOPY | UCT_IFACE_FLAG_ATOMIC_DEVICE;
        attr->cap.put.max_short = limits->put_short;
        attr->cap.put.max_bcopy = attr->cap.get.max_bcopy = SEGMENT;
        attr->cap.put.max_zcopy = attr->cap.get.max_zcopy = limits->zcopy;
        attr->cap.put.max_iov = attr->cap.get.max_iov = 1;
        attr->cap.get.min_zcopy = limits->get_zcopy_from;
        attr->cap.atomic32.fop_flags = attr->cap.atomic64.fop_flags = (1 << UCT_ATOMIC_OP_LAST) - 1;
    }
    if (transport == SRD) {
        attr->cap.flags &= ~(UCT_IFACE_FLAG_PUT_SHORT | UCT_IFACE_FLAG_ATOMIC_DEVICE);
        attr->cap.atomic32.fop_flags = attr->cap.atomic64.fop_flags = 0;
        attr->cap.put.max_bcopy = attr->cap.get.max_bcopy = 4096;
    }
    if (knob("NIC_COPIED_GETS", 0)) {
        attr->cap.flags &= ~UCT_IFACE_FLAG_GET_ZCOPY;
    }
    if (knob("NIC_READ_ONLY", 0)) {
        attr->cap.flags &= ~(UCT_IFACE_FLAG_PUT_SHORT | UCT_IFACE_FLAG_PUT_BCOPY | UCT_IFACE_FLAG_PUT_ZCOPY);
    }
    return UCS_OK;
}

/* All devices are on one subnet, which is the whole of their address. */
static ucs_status_t get_device_address(uct_iface_h any __attribute__((unused)), uct_device_addr_t *address)
{
    *(char *) address = 'I';
    return UCS_OK;
}

static int is_reachable(const uct_iface_h any __attribute__((unused)), const uct_device_addr_t *device,
                        const uct_iface_addr_t *iface __attribute__((unused)))
{
    return *(const char *) device == 'I';
}

static ucs_status_t get_address(uct_iface_h any, uct_iface_addr_t *address)
{
    memcpy(address, &((struct iface *) any)->port->id, sizeof(port_id));
    return UCS_OK;
}

/* Opening and closing */

static void close_iface(uct_iface_h any)
{
    struct iface *iface = (struct iface *) any;
    RULE(TAILQ_EMPTY(&iface->endpoints), "an interface outlives its endpoints");
    pthread_mutex_lock(&open_lock);
    LIST_REMOVE(iface, link);
    pthread_mutex_unlock(&open_lock);
    REAL(uct_worker_progress_unregister_safe)(iface->worker, &iface->progress_id);
    port_close(iface->port);
    close(iface->event_fd);
    iface->device->ifaces--;
    free(iface);
}

ucs_status_t uct_iface_set_am_handler(uct_iface_h any, uint8_t id, uct_am_callback_t run, void *arg, uint32_t flags)
{
    struct iface *iface = (struct iface *) any;
    if (any->ops.iface_close != close_iface) {
        return REAL(uct_iface_set_am_handler)(any, id, run, arg, flags);
    }
    RULE(id < UCT_AM_ID_MAX, "a message's id is below UCT_AM_ID_MAX");
    iface->handlers[id].run = run;
    iface->handlers[id].arg = arg;
    return UCS_OK;
}

ucs_status_t iface_open(struct device *device, uct_worker_h worker, const uct_iface_params_t *params,
                        const struct config *config, uct_iface_h *made)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static atomic_uint opened;
    const char *name = params->mode.device.tl_name;
    bool handles_errors = params->field_mask & UCT_IFACE_PARAM_FIELD_ERR_HANDLER;
    RULE(strcmp(name, "rc_gda"), "rc_gda, which makes a CUDA context, is not opened");
    if (is_marked("NIC_NO_QUEUES", device)) {
        return UCS_ERR_IO_ERROR;
    }
    struct iface *iface = malloc(sizeof *iface);
    *iface = (struct iface){
        .super.ops = {.iface_progress = progress,
                      .iface_progress_enable = enable_progress,
                      .iface_progress_disable = disable_progress,
                      .iface_flush = flush,
                      .iface_event_fd_get = get_event_fd,
                      .iface_event_arm = arm,
                      .iface_close = close_iface,
                      .iface_query = query,
                      .iface_get_device_address = get_device_address,
                      .iface_get_address = get_address,
                      .iface_is_reachable = is_reachable},
        .transport = name[0] == 'd' ? DC : name[0] == 'r' ? RC : name[0] == 's' ? SRD : UD,
        .device = device,
        .window = config->queue_len < WINDOW ? config->queue_len : WINDOW,
        .free_dcis = knob("NIC_DCIS", 8),
        .delay = knob("NIC_DELAY", 20),
        .refuse = knob("NIC_REFUSE", 0),
        .retry = knob("NIC_RETRY", 2000),
        .has_weak_fence = knob("NIC_WEAK_FENCE", 0) && !config->places_in_order,
        .is_serialized = is_serialized(worker),
        .seed = knob("NIC_SEED", 1) * 1000003u + knob("OMPI_COMM_WORLD_RANK", 0) * 1009u + opened++,
        .lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP,
        .worker = worker,
        .progress_id = UCS_CALLBACKQ_ID_NULL,
        .on_error = handles_errors ? params->err_handler : NULL,
        .error_arg = params->err_handler_arg,
    };
    iface->port = port_open(config->queue_len, &iface->event_fd);
    TAILQ_INIT(&iface->endpoints);
    endpoint_operations(&iface->super.ops);
    transfer_operations(&iface->super.ops);
    device->ifaces++;
    counts.queue_entries += iface->transport == UD ? 0 : config->queue_len;

    pthread_once(&once, start_nic);
    pthread_mutex_lock(&open_lock);
    LIST_INSERT_HEAD(&open_ifaces, iface, link);
    pthread_mutex_unlock(&open_lock);
    *made = &iface->super;
    return UCS_OK;
}
