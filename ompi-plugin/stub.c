/* A component that needs only libc, and that turns into the plugin beside it when the host first
 * uses it. Preloaded as `uct` it replaces a built-in one; as `uctrs` it loads beside that. */
#define _GNU_SOURCE
#include "component.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TEXT(name) #name
#define QUOTED(name) TEXT(name)
#define JOINED(name) mca_btl_##name##_component
#define SYMBOL(name) JOINED(name)

__attribute__((visibility("default"))) mca_btl_base_component_t SYMBOL(STUB_NAME) = COMPONENT_NAMED(QUOTED(STUB_NAME));

static char own_path[PATH_MAX];

static int load_plugin(void)
{
    char path[PATH_MAX + 32];
    const char *slash = strrchr(own_path, '/');
    snprintf(path, sizeof path, "%.*s/mca_btl_uct.so", slash ? (int) (slash - own_path) : 0, own_path);
    void *plugin = dlopen(path, RTLD_NOW);
    void (*adopt)(mca_btl_base_component_t *) = plugin ? dlsym(plugin, "mca_btl_uct_adopt") : NULL;
    if (!adopt) {
        fprintf(stderr, "btl/uct: %s needs the plugin beside it: %s\n", own_path, dlerror());
        return OPAL_ERR_NOT_AVAILABLE;
    }
    adopt(&SYMBOL(STUB_NAME));
    return SYMBOL(STUB_NAME).btl_version.mca_register_component_params();
}

/* The path may be relative, so it is resolved before the program can change directory. */
__attribute__((constructor)) static void prepare(void)
{
    Dl_info self;
    if (!dladdr(own_path, &self) || !realpath(self.dli_fname, own_path)) {
        own_path[0] = '\0';
    }
    SYMBOL(STUB_NAME).btl_version.mca_register_component_params = load_plugin;
}
