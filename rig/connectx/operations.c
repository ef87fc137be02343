/* Messages, puts, gets and atomics: each is checked against its limits, and posted. */
#include "nic.h"

#define UNUSED __attribute__((unused))

/* Declares `ep`, `limits` and `work`, or returns the refusal. */
#define BEGIN(any, kind, completion)                                                             \
    struct endpoint *ep = (struct endpoint *) any;                                               \
    const struct limits *limits UNUSED = &LIMITS[ep->iface->transport];                          \
    ENTER(ep->iface);                                                                            \
    RULE(kind == SEND || ep->iface->transport != UD, "ud has neither puts, gets nor atomics");   \
    ucs_status_t admitted = endpoint_admit(ep, kind == SEND);                                    \
    if (admitted != UCS_OK) {                                                                    \
        return admitted;                                                                         \
    }                                                                                            \
    struct work *work = work_new(ep, kind, completion)

static size_t bcopy_limit(const struct endpoint *ep)
{
    return ep->iface->transport == SRD ? 4096 : SEGMENT;
}

static void take_iov(struct work *work, const uct_iov_t *iov, size_t count)
{
    RULE(count == 1, "an operation has at most max_iov parts");
    work->iov = *iov;
    work->len = iov->length;
}

static void post_frame(struct endpoint *ep, struct work *work, uint8_t id, size_t len)
{
    RULE(id < UCT_AM_ID_MAX, "a message's id is below UCT_AM_ID_MAX");
    work->frame.id = id;
    work->frame.len = len;
    counts.frames++;
    ep->iface->device->frames += ep->iface->transport != UD;
    endpoint_post(ep, work);
}

static void post_access(struct endpoint *ep, struct work *work, uint64_t address, uct_rkey_t key)
{
    work->address = address;
    work->key = key;
    ep->iface->device->bytes += work->len;
    ++*(work->kind == PUT ? &counts.puts : work->kind == GET ? &counts.gets : &counts.atomics);
    endpoint_post(ep, work);
}

static ucs_status_t am_short(uct_ep_h any, uint8_t id, uint64_t header, const void *payload, unsigned len)
{
    BEGIN(any, SEND, NULL);
    RULE(sizeof header + len <= limits->am_short, "a short message fits max_short");
    memcpy(mempcpy(work->frame.bytes, &header, sizeof header), payload, len);
    post_frame(ep, work, id, sizeof header + len);
    return UCS_OK;
}

static ssize_t am_bcopy(uct_ep_h any, uint8_t id, uct_pack_callback_t pack, void *arg, unsigned flags UNUSED)
{
    BEGIN(any, SEND, NULL);
    size_t len = pack(work->frame.bytes, arg);
    RULE(len <= limits->am_bcopy, "a packed message fits max_bcopy");
    post_frame(ep, work, id, len);
    return len;
}

static ucs_status_t am_zcopy(uct_ep_h any, uint8_t id, const void *header, unsigned header_len, const uct_iov_t *iov,
                             size_t count, unsigned flags UNUSED, uct_completion_t *completion)
{
    BEGIN(any, SEND, completion);
    take_iov(work, iov, count);
    RULE(header_len <= limits->am_header && header_len + work->len <= limits->am_bcopy,
         "a zero-copy message fits max_hdr and max_zcopy");
    memcpy(work->frame.bytes, header, header_len);
    post_frame(ep, work, id, header_len + work->len);
    return UCS_INPROGRESS;
}

static ucs_status_t put_short(uct_ep_h any, const void *bytes, unsigned len, uint64_t address, uct_rkey_t key)
{
    BEGIN(any, PUT, NULL);
    RULE(ep->iface->transport != SRD && len <= limits->put_short, "a short put fits max_short");
    memcpy(work->frame.bytes, bytes, work->len = len);
    post_access(ep, work, address, key);
    return UCS_OK;
}

static ssize_t put_bcopy(uct_ep_h any, uct_pack_callback_t pack, void *arg, uint64_t address, uct_rkey_t key)
{
    BEGIN(any, PUT, NULL);
    size_t len = work->len = pack(work->frame.bytes, arg);
    RULE(len <= bcopy_limit(ep), "a packed put fits max_bcopy");
    post_access(ep, work, address, key);
    return len;
}

static ucs_status_t put_zcopy(uct_ep_h any, const uct_iov_t *iov, size_t count, uint64_t address, uct_rkey_t key,
                              uct_completion_t *completion)
{
    BEGIN(any, PUT, completion);
    take_iov(work, iov, count);
    RULE(work->len <= limits->zcopy, "a zero-copy put fits max_zcopy");
    post_access(ep, work, address, key);
    return UCS_INPROGRESS;
}

static ucs_status_t get_bcopy(uct_ep_h any, uct_unpack_callback_t unpack, void *arg, size_t len, uint64_t address,
                              uct_rkey_t key, uct_completion_t *completion)
{
    BEGIN(any, GET, completion);
    RULE(len <= bcopy_limit(ep), "a buffered get fits max_bcopy");
    work->len = len;
    work->unpack = unpack;
    work->result = arg;
    post_access(ep, work, address, key);
    return UCS_INPROGRESS;
}

static ucs_status_t get_zcopy(uct_ep_h any, const uct_iov_t *iov, size_t count, uint64_t address, uct_rkey_t key,
                              uct_completion_t *completion)
{
    BEGIN(any, GET, completion);
    take_iov(work, iov, count);
    RULE(limits->get_zcopy_from <= work->len && work->len <= limits->zcopy,
         "a zero-copy get lies between min_zcopy and max_zcopy");
    post_access(ep, work, address, key);
    return UCS_INPROGRESS;
}

static void store(void *result, const void *old, size_t len)
{
    memcpy(result, old, len);
}

static ucs_status_t atomic(uct_ep_h any, uct_atomic_op_t code, size_t len, uint64_t operand, uint64_t expected,
                           uint64_t address, uct_rkey_t key, void *result, uct_completion_t *completion)
{
    BEGIN(any, ATOMIC, completion);
    RULE(ep->iface->transport != SRD, "srd has no atomics");
    RULE(completion, "a fetching atomic has a completion");
    RULE(address % len == 0, "an atomic is aligned");
    work->code = code;
    work->len = len;
    work->operand = operand;
    work->expected = expected;
    work->unpack = store;
    work->result = result;
    post_access(ep, work, address, key);
    return UCS_INPROGRESS;
}

#define ATOMICS(bits)                                                                                              \
    static ucs_status_t swap##bits(uct_ep_h ep, uint##bits##_t expected, uint##bits##_t operand, uint64_t address, \
                                   uct_rkey_t key, uint##bits##_t *result, uct_completion_t *completion)           \
    {                                                                                                              \
        return atomic(ep, UCT_ATOMIC_OP_CSWAP, bits / 8, operand, expected, address, key, result, completion);     \
    }                                                                                                              \
    static ucs_status_t fetch##bits(uct_ep_h ep, uct_atomic_op_t code, uint##bits##_t operand,                     \
                                    uint##bits##_t *result, uint64_t address, uct_rkey_t key,                      \
                                    uct_completion_t *completion)                                                  \
    {                                                                                                              \
        RULE(code < UCT_ATOMIC_OP_CSWAP, "compare-and-swap has a call of its own");                                \
        return atomic(ep, code, bits / 8, operand, 0, address, key, result, completion);                           \
    }
ATOMICS(32)
ATOMICS(64)

void transfer_operations(uct_iface_ops_t *ops)
{
    ops->ep_am_short = am_short;
    ops->ep_am_bcopy = am_bcopy;
    ops->ep_am_zcopy = am_zcopy;
    ops->ep_put_short = put_short;
    ops->ep_put_bcopy = put_bcopy;
    ops->ep_put_zcopy = put_zcopy;
    ops->ep_get_bcopy = get_bcopy;
    ops->ep_get_zcopy = get_zcopy;
    ops->ep_atomic_cswap32 = swap32;
    ops->ep_atomic_cswap64 = swap64;
    ops->ep_atomic32_fetch = fetch32;
    ops->ep_atomic64_fetch = fetch64;
}
