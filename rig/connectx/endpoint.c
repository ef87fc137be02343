/* Endpoints: connecting, the send queue, flow control, pending requests and failure.
 *
 * Operations leave in order, and a receiver that is not ready holds up all that follow. A put lands
 * later than it leaves, so that messages pass it, and so do reads that no fence holds back. */
#include "nic.h"

#include <time.h>

enum { SEND_QUEUE = 128 };

double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

/* Resources */

static void give_back_dci(struct endpoint *ep)
{
    ep->iface->free_dcis += ep->has_dci;
    ep->has_dci = false;
}

static bool has_credit(struct endpoint *ep)
{
    if (ep->has_asked && atomic_exchange(&ep->iface->port->is_granted[ep->number], false)) {
        ep->window = ep->iface->window;
        ep->has_asked = false;
    }
    return ep->window > 0;
}

static bool has_resources(struct endpoint *ep)
{
    return (ep->has_dci || ep->iface->free_dcis) && ep->queued < SEND_QUEUE && has_credit(ep);
}

static void ask_for_credit(struct endpoint *ep)
{
    struct work *request = work_new(ep, SEND, NULL);
    request->frame.asker = ep->iface->port->id;
    request->frame.endpoint = ep->number;
    ep->has_asked = true;
    endpoint_post(ep, request);
}

ucs_status_t endpoint_admit(struct endpoint *ep, bool is_message)
{
    struct iface *iface = ep->iface;
    RULE(ep->peer, "an endpoint is connected before it sends");
    if (ep->has_failed) {
        return UCS_ERR_ENDPOINT_TIMEOUT;
    }
    if ((ep->pending && !iface->is_dispatching) || rand_r(&iface->seed) % 100 < iface->refuse) {
        counts.refusals++;
        return UCS_ERR_NO_RESOURCE;
    }
    /* On srd a fence waits for all that is queued, and an access for the peer to have heard of the endpoint. */
    if (iface->transport == SRD) {
        if ((ep->is_fenced && ep->queued) || ep->queued >= SEND_QUEUE || !(is_message || has_credit(ep))) {
            return UCS_ERR_NO_RESOURCE;
        }
        ep->is_fenced = false;
        return UCS_OK;
    }
    /* As in UCX, the initiator is taken first, and is kept if the window then refuses. */
    if (iface->transport == DC && !ep->has_dci) {
        if (!iface->free_dcis) {
            counts.dci_waits++;
            return UCS_ERR_NO_RESOURCE;
        }
        iface->free_dcis--;
        ep->has_dci = true;
    }
    if (ep->queued >= SEND_QUEUE || (is_message && !has_credit(ep))) {
        return UCS_ERR_NO_RESOURCE;
    }
    if (is_message && --ep->window <= iface->window / 4 && !ep->has_asked) {
        ask_for_credit(ep);
    }
    counts.empty_windows += is_message && ep->window == 0;
    return UCS_OK;
}

/* The send queue */

struct work *work_new(struct endpoint *ep, enum kind kind, uct_completion_t *completion)
{
    RULE(!completion || (completion->func && completion->count > 0 && completion->status == UCS_OK),
         "a completion has a function, a count and the status UCS_OK");
    struct work *work = malloc(sizeof *work);
    memset(work, 0, offsetof(struct work, frame.bytes));
    work->kind = kind;
    work->completion = completion;
    work->due = ep->iface->polls + 1 + rand_r(&ep->iface->seed) % ep->iface->delay;
    return work;
}

void *local_bytes(struct endpoint *ep, struct work *work)
{
    const uct_iov_t *iov = &work->iov;
    RULE(!iov->length || region_is_ours((uct_rkey_t) iov->memh, ep->iface->device - devices, iov->buffer, iov->length),
         "a zero-copy buffer is registered with the device until its operation completes");
    return iov->length ? (uint8_t *) iov->buffer + region_shift((uct_rkey_t) iov->memh) : work->frame.bytes;
}

static bool is_answered(struct endpoint *ep)
{
    bool has_queue_pair = ep->iface->transport != RC || ep->peer->queue_pairs[ep->peer_number] == CONNECTED;
    return !ep->iface->device->is_down && has_queue_pair && port_is_alive(ep->peer);
}

static bool note_answer(struct endpoint *ep, bool is_answered)
{
    ep->silent_since = is_answered ? 0 : ep->silent_since ? ep->silent_since : now();
    return is_answered;
}

/* Lands the puts that left before `end`. Returns false if the peer is silent. */
static bool land(struct endpoint *ep, struct work *end)
{
    for (struct work *work; (work = ep->unlanded) != end; ep->unlanded = STAILQ_NEXT(work, link)) {
        if (work->kind == PUT
            && !note_answer(ep, is_answered(ep) && remote_copy(true, local_bytes(ep, work), work->address, work->len, work->key))) {
            return false;
        }
    }
    return true;
}

bool endpoint_transmit(struct endpoint *ep, struct work *work)
{
    if (!is_answered(ep)) {
        return note_answer(ep, false);
    }
    if (work->is_fenced && !ep->iface->has_weak_fence && !land(ep, work)) {
        return false;
    }
    void *bytes = local_bytes(ep, work);
    switch (work->kind) {
    case SEND:
        memmove(work->frame.bytes + work->frame.len - work->iov.length, bytes, work->iov.length);
        if (!work->frame.asker) {
            record(&work->frame);
        }
        bool is_ready = port_deliver(ep->peer, &work->frame);
        counts.not_ready += !is_ready;
        return note_answer(ep, true) && is_ready;
    case PUT:
        return ep->iface->transport != SRD || note_answer(ep, remote_copy(true, bytes, work->address, work->len, work->key));
    case GET:
        return note_answer(ep, remote_copy(false, bytes, work->address, work->len, work->key));
    case ATOMIC:
        return note_answer(ep, remote_atomic(work->code, work->len, work->operand, work->expected, work->address, work->key, bytes));
    default:
        return true;
    }
}

static void send_queued(struct endpoint *ep)
{
    while (ep->unsent && endpoint_transmit(ep, ep->unsent)) {
        ep->unsent = STAILQ_NEXT(ep->unsent, link);
    }
}

void endpoint_post(struct endpoint *ep, struct work *work)
{
    if (work->kind == GET || work->kind == ATOMIC) {
        work->is_fenced = ep->is_fenced;
        ep->is_fenced = false;
    }
    STAILQ_INSERT_TAIL(&ep->work, work, link);
    ep->queued++;
    counts.fenced_posts += ep->iface->is_serialized;
    count_post(ep->iface->device);
    if (ep->iface->transport == SRD) {
        return;
    }
    ep->unlanded = ep->unlanded ? ep->unlanded : work;
    if (!ep->unsent) {
        ep->unsent = work;
        send_queued(ep);
    }
}

void endpoint_drain(struct endpoint *ep)
{
    if (ep->iface->transport == SRD) {
        srd_progress(ep, false);
    }
    send_queued(ep);
    land(ep, ep->unsent);
}

void endpoint_complete(struct endpoint *ep, struct work *done, ucs_status_t status)
{
    STAILQ_REMOVE(&ep->work, done, work, link);
    struct work *work = done;
    ep->iface->completions++;
    if (--ep->queued == 0) {
        give_back_dci(ep);
    }
    if (status == UCS_OK) {
        void *bytes = local_bytes(ep, work);
        if (work->unpack) {
            work->unpack(work->result, bytes, work->len);
        }
    }
    if (work->completion) {
        uct_completion_update_status(work->completion, status);
        if (--work->completion->count == 0) {
            work->completion->func(work->completion);
        }
    }
    free(work);
}

static void fail_all(struct endpoint *ep, ucs_status_t status)
{
    ep->has_failed = true;
    bool is_sent = true, has_landed = true;
    for (struct work *work; (work = STAILQ_FIRST(&ep->work));) {
        is_sent = ep->iface->transport == SRD ? work->has_left : is_sent && work != ep->unsent;
        has_landed = ep->iface->transport == SRD ? work->has_left : has_landed && work != ep->unlanded;
        if (status == UCS_ERR_IO_ERROR && (work->kind == PUT ? !has_landed : work->kind == SEND && !is_sent)) {
            linger(ep, work);
        }
        endpoint_complete(ep, work, status);
    }
    ep->unsent = ep->unlanded = NULL;
    give_back_dci(ep);
}

/* Pending requests. Their private bytes link them. */

static uct_pending_req_t **next_of(uct_pending_req_t *request)
{
    return (uct_pending_req_t **) request->priv;
}

static void remove_first_pending(struct endpoint *ep, uct_pending_req_t *next)
{
    if (!(ep->pending = next)) {
        ep->pending_end = &ep->pending;
    }
}

static ucs_status_t add_pending(uct_ep_h any, uct_pending_req_t *request, unsigned flags __attribute__((unused)))
{
    struct endpoint *ep = (struct endpoint *) any;
    ENTER(ep->iface);
    for (uct_pending_req_t *queued = ep->pending; queued; queued = *next_of(queued)) {
        RULE(queued != request, "a pending request is in one queue at a time");
    }
    if (!ep->pending && has_resources(ep)) {
        return UCS_ERR_BUSY;
    }
    ep->completions_seen = ep->iface->completions;
    *ep->pending_end = request;
    ep->pending_end = next_of(request);
    *ep->pending_end = NULL;
    return UCS_OK;
}

static void purge_pending(uct_ep_h any, uct_pending_purge_callback_t callback, void *arg)
{
    struct endpoint *ep = (struct endpoint *) any;
    ENTER(ep->iface);
    for (uct_pending_req_t *request; (request = ep->pending); callback(request, arg)) {
        remove_first_pending(ep, *next_of(request));
    }
    if (!ep->queued) {
        give_back_dci(ep);
    }
}

/* As in UCX, an endpoint that holds an initiator has a turn after any completion on its interface,
 * with credit or without. It gives the initiator back if its last request leaves nothing in flight. */
static unsigned dispatch_pending(struct endpoint *ep)
{
    unsigned count = 0;
    bool has_turn = ep->has_dci && ep->queued < SEND_QUEUE && ep->completions_seen != ep->iface->completions;
    ep->completions_seen = ep->iface->completions;
    ep->iface->is_dispatching = true;
    for (uct_pending_req_t *request; (request = ep->pending) && !ep->has_failed && (has_turn || has_resources(ep)); count++) {
        /* The callback may free its request, so it is out of the queue meanwhile. */
        remove_first_pending(ep, *next_of(request));
        if (request->func(request) != UCS_OK) {
            if (!(*next_of(request) = ep->pending)) {
                ep->pending_end = next_of(request);
            }
            ep->pending = request;
            break;
        }
        if (!ep->pending && !ep->queued) {
            give_back_dci(ep);
        }
    }
    ep->iface->is_dispatching = false;
    return count;
}

unsigned endpoint_progress(struct endpoint *ep)
{
    struct iface *iface = ep->iface;
    unsigned count = iface->transport == SRD ? srd_progress(ep, true) : 0;
    send_queued(ep);
    /* A lost device hears no acknowledgement, not even of what has arrived. */
    bool hears = iface->transport != SRD && !iface->device->is_down;
    if (iface->device->is_down && ep->queued) {
        note_answer(ep, false);
    }
    for (struct work *first; hears && (first = STAILQ_FIRST(&ep->work)) != ep->unsent && first->due <= iface->polls; count++) {
        if (ep->unlanded == first && !land(ep, STAILQ_NEXT(first, link))) {
            break;
        }
        endpoint_complete(ep, first, UCS_OK);
    }
    if (!ep->has_failed && ep->silent_since && now() - ep->silent_since > iface->retry * 1e-3) {
        ucs_status_t status = iface->device->is_down ? UCS_ERR_IO_ERROR : UCS_ERR_ENDPOINT_TIMEOUT;
        fail_all(ep, status);
        RULE(iface->on_error, "an interface whose peer may fail has an error handler");
        iface->on_error(iface->error_arg, &ep->super, status);
        count++;
    }
    return count + dispatch_pending(ep);
}

/* Ordering */

static ucs_status_t fence(uct_ep_h any, unsigned flags __attribute__((unused)))
{
    struct endpoint *ep = (struct endpoint *) any;
    ENTER(ep->iface);
    ep->is_fenced = true;
    return UCS_OK;
}

static ucs_status_t flush(uct_ep_h any, unsigned flags, uct_completion_t *completion)
{
    struct endpoint *ep = (struct endpoint *) any;
    ENTER(ep->iface);
    NEED(flags == UCT_FLUSH_FLAG_LOCAL);
    if (ep->pending && !ep->iface->is_dispatching) {
        return UCS_ERR_NO_RESOURCE;
    }
    NEED(!completion || ep->iface->transport != SRD);
    if (ep->queued && completion) {
        endpoint_post(ep, work_new(ep, FLUSH, completion));
    }
    return ep->queued ? UCS_INPROGRESS : UCS_OK;
}

/* Connecting */

static struct port *port_at(const void *address)
{
    port_id id;
    memcpy(&id, address, sizeof id);
    return port_find(id);
}

static ucs_status_t create(const uct_ep_params_t *params, uct_ep_h *made)
{
    struct iface *iface = (struct iface *) params->iface;
    bool is_addressed = params->field_mask & UCT_EP_PARAM_FIELD_IFACE_ADDR;
    ENTER(iface);
    RULE(is_addressed == (iface->transport != RC), "rc connects to an endpoint, and dc and ud to an interface");
    NEED(iface->endpoints_made < ENDPOINTS);
    struct endpoint *ep = malloc(sizeof *ep);
    *ep = (struct endpoint){
        .super.iface = params->iface,
        .iface = iface,
        .number = iface->endpoints_made++,
        .peer = is_addressed ? port_at(params->iface_addr) : NULL,
        .window = iface->transport == SRD ? 0 : iface->window,
        .pending_end = &ep->pending,
    };
    STAILQ_INIT(&ep->work);
    TAILQ_INSERT_TAIL(&iface->endpoints, ep, link);
    if (iface->transport == SRD) {
        ask_for_credit(ep);
    }
    *made = &ep->super;
    return UCS_OK;
}

static ucs_status_t get_address(uct_ep_h any, uct_ep_addr_t *address)
{
    struct endpoint *ep = (struct endpoint *) any;
    RULE(ep->iface->transport == RC, "only an rc endpoint has an address");
    memcpy(mempcpy(address, &ep->iface->port->id, sizeof(port_id)), &ep->number, sizeof ep->number);
    return UCS_OK;
}

static ucs_status_t join(uct_ep_h any, const uct_device_addr_t *device __attribute__((unused)), const uct_ep_addr_t *address)
{
    struct endpoint *ep = (struct endpoint *) any;
    ENTER(ep->iface);
    RULE(!ep->peer, "an endpoint is connected once");
    ep->peer = port_at(address);
    memcpy(&ep->peer_number, (const char *) address + sizeof(port_id), sizeof ep->peer_number);
    RULE(ep->peer_number < ENDPOINTS, "an address comes from an endpoint");
    ep->iface->port->queue_pairs[ep->number] = CONNECTED;
    counts.joins++;
    return UCS_OK;
}

static void destroy(uct_ep_h any)
{
    struct endpoint *ep = (struct endpoint *) any;
    ENTER(ep->iface);
    RULE(!ep->pending, "pending requests are purged before their endpoint is destroyed");
    NEED(!ep->iface->is_progressing);
    fail_all(ep, UCS_ERR_CANCELED);
    ep->iface->port->queue_pairs[ep->number] = DESTROYED;
    TAILQ_REMOVE(&ep->iface->endpoints, ep, link);
    free(ep);
}

void endpoint_operations(uct_iface_ops_t *ops)
{
    ops->ep_create = create;
    ops->ep_get_address = get_address;
    ops->ep_connect_to_ep = join;
    ops->ep_destroy = destroy;
    ops->ep_pending_add = add_pending;
    ops->ep_pending_purge = purge_pending;
    ops->ep_fence = fence;
    ops->ep_flush = flush;
}
