#define _GNU_SOURCE
#include "common/plugin_loader.h"

#include "common/host_symbols.h"
#include "series/supported.h"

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

/* Without the host's series it takes another, whose plugin can say that it does not fit. */
static void path_of(const char *file, char path[static PATH_MAX])
{
    static const struct { const char *name, *symbol; } all[] = {SERIES_BY_SYMBOL};
    const char *slash = strrchr(own_path, '/'), *series = "";
    int folder = slash ? (int) (slash - own_path) : 0;
    for (size_t i = 0; i < sizeof all / sizeof *all; i++) {
        snprintf(path, PATH_MAX, "%.*s/%s/mca_btl_uct.so", folder, own_path, all[i].name);
        if (0 == access(path, F_OK) && (!*series || host_find(all[i].symbol))) {
            series = all[i].name;
        }
    }
    snprintf(path, PATH_MAX, "%.*s/%s%s%s", folder, own_path, series, *series ? "/" : "", file);
}

static void *open_plugin(int flags)
{
    static void *plugin;
    if (!plugin) {
        char path[PATH_MAX];
        path_of("mca_btl_uct.so", path);
        plugin = dlopen(path, RTLD_NOW | flags);
    }
    return plugin;
}

void *component_find(const char *framework, const char *name)
{
    char word[NAME_MAX], path[PATH_MAX];
    snprintf(word, sizeof word, "mca_%s_%s.so", framework, name);
    path_of(word, path);
    if (0 != access(path, F_OK)) {
        return NULL;
    }
    snprintf(word, sizeof word, "mca_%s_%s_component", framework, name);
    void *library = dlopen(path, RTLD_NOW), *component = library ? dlsym(library, word) : NULL;
    if (!component) {
        fprintf(stderr, "btl/uct: %s\n", dlerror());
    }
    return component;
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
