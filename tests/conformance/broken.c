/* Preloaded beside the plugin, this breaks it on purpose, by $BREAK: "crash", "hang" or "corrupt". It
 * wraps UCT's way of delivering a frame to the plugin, so the fault shows only where the plugin runs. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <uct/api/uct.h>
#include <unistd.h>

/* Start-up needs only shorter frames. */
enum { LONG = 1000 };

struct handler {
    uct_am_callback_t run;
    void *arg;
};

static ucs_status_t deliver(void *arg, void *frame, size_t len, unsigned flags) {
    const struct handler *real = arg;
    const char *how = getenv("BREAK");
    if (len > LONG) {
        if (!strcmp(how, "crash")) raise(SIGSEGV);
        while (!strcmp(how, "hang")) pause();
        if (!strcmp(how, "corrupt")) ((char *)frame)[LONG / 2] ^= 1;
    }
    return real->run(real->arg, frame, len, flags);
}

ucs_status_t uct_iface_set_am_handler(uct_iface_h iface, uint8_t id, uct_am_callback_t run, void *arg,
                                      uint32_t flags) {
    __typeof__(&uct_iface_set_am_handler) set = dlsym(RTLD_NEXT, "uct_iface_set_am_handler");
    struct handler *real = malloc(sizeof *real);
    *real = (struct handler){run, arg};
    return set(iface, id, deliver, real, flags);
}
