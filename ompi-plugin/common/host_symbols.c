#define _GNU_SOURCE
#include "common/host_symbols.h"

#include "compat/launcher.h"
#include "series/supported.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct search {
    const char *library;
    const char *path;
};

static int match_library(struct dl_phdr_info *loaded, size_t size, void *data)
{
    struct search *search = data;
    const char *file = strrchr(loaded->dlpi_name, '/');
    (void) size;
    if (file && 0 == strncmp(file + 1, search->library, strlen(search->library))) {
        search->path = loaded->dlpi_name;
    }
    return search->path != NULL;
}

void *host_find(const char *name)
{
    void *symbol = dlsym(RTLD_DEFAULT, name);
    return symbol ? symbol : host_find_own(name);
}

void *host_find_own(const char *name)
{
    static const char *const libraries[] = {"liboshmem.so", "libmpi.so", "libopen_mpi.so", "libopen-pal"};
    void *symbol = NULL;
    for (size_t i = 0; !symbol && i < sizeof libraries / sizeof *libraries; i++) {
        struct search search = {.library = libraries[i]};
        void *library = dl_iterate_phdr(match_library, &search) ? dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
        if (library) {
            symbol = dlsym(library, name);
            dlclose(library);
        }
    }
    return symbol;
}

void host_refuse(const char *why)
{
    const char *rank = getenv("PMIX_RANK");
    if (rank && strcmp(rank, "0")) {
        /* Let rank 0 report it and end the job, so that the message appears once. If this rank outlives the
         * wait, rank 0's node has the right plugin. */
        sleep(3);
    }
    fprintf(stderr, "btl/uct: %s\n", why);
    exit_during_startup();
}

void *host_need(const char *name)
{
    char why[200];
    void *symbol = host_find(name);
    if (!symbol) {
        snprintf(why, sizeof why, "this Open MPI lacks %s. Build the plugin for its series: " REBUILD_COMMAND ".", name);
        host_refuse(why);
    }
    return symbol;
}

const void *mpi_parameter(const char *framework, const char *component, const char *name)
{
    int (*find)(const char *, const char *, const char *, const char *) = host_need("mca_base_var_find");
    int (*get_value)(int, const void *, void *, void *) = host_need("mca_base_var_get_value");
    const void *storage = NULL;
    get_value(find("ompi", framework, component, name), &storage, NULL, NULL);
    return storage;
}

bool list_names_us(const char *framework)
{
    const char *const *list = mpi_parameter(framework, NULL, NULL);
    /* Open MPI opens only the components that an include list names, so any such list names us. */
    return list && *list && **list && **list != '^';
}
