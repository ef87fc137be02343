/* Calls the simulated NIC through UCT, from one interface to another. The argument names a case. */
#include <assert.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <uct/api/uct.h>

#define OK(call) assert((call) == UCS_OK)
#define IS(name) (strcmp(argv[1], name) == 0)

static uct_md_h md;
static uct_worker_h worker;
static uct_iface_h sender, receiver;
static uct_ep_h ep;
static uint64_t sent, received;

static ucs_status_t on_message(void *nested, void *data, size_t len, unsigned flags) {
    uint64_t number;
    (void)flags;
    memcpy(&number, data, len);
    assert(number == received++);
    if (nested) uct_iface_progress(receiver);
    return UCS_OK;
}

static uct_iface_h open_iface(void) {
    uct_iface_params_t params = {
        .field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE,
        .open_mode = UCT_IFACE_OPEN_MODE_DEVICE,
        .mode.device = {getenv("NIC_TRANSPORT"), "mlx5_0:1"}};
    uct_iface_config_t *config;
    uct_iface_h iface;
    OK(uct_md_iface_config_read(md, params.mode.device.tl_name, NULL, NULL, &config));
    OK(uct_config_modify(config, "RX_QUEUE_LEN", "8"));
    OK(uct_iface_open(md, worker, &params, config, &iface));
    uct_config_release(config);
    return iface;
}

static uct_ep_h open_endpoint(bool is_addressed) {
    char device[8], iface[8];
    uct_ep_params_t params = {.field_mask = UCT_EP_PARAM_FIELD_IFACE,
                              .iface = sender,
                              .dev_addr = (void *)device,
                              .iface_addr = (void *)iface};
    uct_ep_h made;
    OK(uct_iface_get_device_address(receiver, (void *)device));
    OK(uct_iface_get_address(receiver, (void *)iface));
    if (is_addressed) params.field_mask |= UCT_EP_PARAM_FIELD_DEV_ADDR | UCT_EP_PARAM_FIELD_IFACE_ADDR;
    OK(uct_ep_create(&params, &made));
    return made;
}

static ucs_status_t send_next(uct_pending_req_t *unused) {
    (void)unused;
    ucs_status_t status = uct_ep_am_short(ep, 0, sent, "", 0);
    sent += status == UCS_OK;
    return status;
}

static void ignore(uct_completion_t *completion) { (void)completion; }

/* The window and the receive queue fill up. Pending requests then run, and nothing is lost. */
static void wait_for_room(void) {
    static uct_pending_req_t requests[100];
    assert(uct_ep_pending_add(ep, &requests[0], 0) == UCS_ERR_BUSY);
    while (send_next(NULL) == UCS_OK) {}
    assert(sent == 8);
    for (int i = 0; i < 100; i++) {
        requests[i].func = send_next;
        OK(uct_ep_pending_add(ep, &requests[i], 0));
    }
    for (int i = 0; i < 1000; i++) uct_iface_progress(sender);
    assert(sent == 8 && uct_ep_flush(ep, 0, NULL) == UCS_ERR_NO_RESOURCE);
    while (received < 108) uct_iface_progress(sender), uct_iface_progress(receiver);
    assert(sent == 108);
}

int main(int argc, char **argv) {
    static uint64_t words[512], old;
    uct_completion_t done = {ignore, 1, UCS_OK};
    uct_component_h *components;
    ucs_async_context_t *async;
    uct_mem_h memory;
    uct_rkey_t key;
    unsigned count;
    assert(argc == 2);
    OK(uct_query_components(&components, &count));
    OK(uct_md_open(components[count - 1], "mlx5_0", NULL, &md));
    OK(ucs_async_context_create(UCS_ASYNC_MODE_THREAD_MUTEX, &async));
    OK(uct_worker_create(async, UCS_THREAD_MODE_SINGLE, &worker));
    sender = open_iface(), receiver = open_iface();
    OK(uct_iface_set_am_handler(receiver, 0, on_message, IS("nested_progress") ? &count : NULL, 0));
    OK(uct_md_mem_reg(md, words, 256, UCT_MD_MEM_ACCESS_ALL, &memory));
    OK(uct_md_mkey_pack(md, memory, &key));
    ep = open_endpoint(!IS("unaddressed"));
    uint64_t at = (uintptr_t)words;
    uct_iov_t iov = {words + 16, 128, memory, 0, 1};

    if (IS("pending")) wait_for_room();
    if (IS("late_put") || IS("fenced_put")) {
        OK(uct_ep_put_short(ep, &(uint64_t){7}, 8, at, key));
        if (IS("fenced_put")) OK(uct_ep_fence(ep, 0));
        assert(uct_ep_atomic64_fetch(ep, UCT_ATOMIC_OP_ADD, 0, &old, at, key, &done) == UCS_INPROGRESS);
        while (done.count) uct_iface_progress(sender);
        assert(words[0] == 7 && old == (IS("fenced_put") ? 7 : 0));
    }
    if (IS("long_message")) uct_ep_am_short(ep, 0, 0, words, 4000);
    if (IS("no_handler")) uct_ep_am_short(ep, 1, 0, "", 0);
    if (IS("nested_progress") || IS("unaddressed")) send_next(NULL);
    if (IS("past_the_key")) uct_ep_put_short(ep, words, 8, at + 252, key);
    if (IS("short_get")) iov.length = 64, uct_ep_get_zcopy(ep, &iov, 1, at, key, &done);
    if (IS("odd_atomic")) uct_ep_atomic64_fetch(ep, UCT_ATOMIC_OP_ADD, 1, &old, at + 4, key, &done);
    if (IS("early_deregistration")) uct_ep_get_zcopy(ep, &iov, 1, at, key, &done), uct_md_mem_dereg(md, memory);
    if (IS("unpurged")) {
        while (send_next(NULL) == UCS_OK) {}
        OK(uct_ep_pending_add(ep, &(uct_pending_req_t){.func = send_next}, 0));
        uct_ep_destroy(ep);
    }
    if (IS("early_close")) uct_iface_close(sender);
    for (int i = 0; i < 100; i++) uct_iface_progress(sender), uct_iface_progress(receiver);
    uct_ep_destroy(ep);
}
