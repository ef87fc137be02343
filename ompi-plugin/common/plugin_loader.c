#define _GNU_SOURCE
#include "common/plugin_loader.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char own_path[PATH_MAX];

/* The path may be relative, so it is resolved before the program can change directory. */
__attribute__((constructor)) static void find_own_path(void)
{
    Dl_info self;
    if (!dladdr(own_path, &self) || !realpath(self.dli_fname, own_path)) {
        own_path[0] = '\0';
    }
}

static void *open_plugin(int flags)
{
    static void *plugin;
    if (!plugin) {
        char path[PATH_MAX + 32];
        const char *slash = strrchr(own_path, '/');
        snprintf(path, sizeof path, "%.*s/mca_btl_uct.so", slash ? (int) (slash - own_path) : 0, own_path);
        plugin = dlopen(path, RTLD_NOW | flags);
    }
    return plugin;
}

bool plugin_is_loaded(void)
{
    return open_plugin(RTLD_NOLOAD) != NULL;
}

void *plugin_find(const char *name)
{
    void *plugin = open_plugin(0);
    void *function = plugin ? dlsym(plugin, name) : NULL;
    if (!function) {
        fprintf(stderr, "btl/uct: %s needs the plugin beside it: %s\n", own_path, dlerror());
    }
    return function;
}

void *plugin_need(const char *name)
{
    void *function = plugin_find(name);
    if (!function) {
        _exit(1);
    }
    return function;
}
