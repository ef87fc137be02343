/* Preloaded beside the plugin, this breaks it on purpose, by $BREAK: "crash", "hang" or "corrupt". It
 * wraps the plugin's reads of its sockets, so the fault shows only where the plugin runs. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* Start-up needs only shorter frames. */
enum { LONG = 1000 };

static int is_in_plugin(const void *code) {
    Dl_info object;
    return dladdr(code, &object) && strstr(object.dli_fname, "mca_btl_uct");
}

ssize_t recv(int socket, void *bytes, size_t room, int flags) {
    ssize_t len = recvfrom(socket, bytes, room, flags, NULL, NULL);
    if (len > LONG && is_in_plugin(__builtin_return_address(0))) {
        const char *how = getenv("BREAK");
        if (!strcmp(how, "crash")) raise(SIGSEGV);
        while (!strcmp(how, "hang")) pause();
        if (!strcmp(how, "corrupt")) ((char *)bytes)[LONG / 2] ^= 1;
    }
    return len;
}
