/* Stands in for a component, and loads the real one when Open MPI registers its parameters. It links only libc and
 * fits every series, so one folder of stubs serves all the series that lie in its subfolders.
 *
 * STUB_FRAMEWORK and STUB_NAME say which component. The BTL's stubs also give the plugin its second name, uctrs,
 * and, preloaded, replace a built-in btl/uct. */
#define _GNU_SOURCE
#include "opal_config.h"

#include "opal/constants.h"
#include "opal/mca/mca.h"

#include "common/plugin_loader.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

#define TEXT(name) #name
#define QUOTED(name) TEXT(name)
#define JOINED(framework, name) mca_##framework##_##name##_component
#define SYMBOL(framework, name) JOINED(framework, name)
#define OURS SYMBOL(STUB_FRAMEWORK, STUB_NAME)

static int load(void);

__attribute__((visibility("default"))) union {
    mca_base_component_t version;
    char room[1024];
} OURS = {{
    MCA_BASE_VERSION_2_1_0("", 0, 0, 0, QUOTED(STUB_FRAMEWORK), 0, 0, 0),
    .mca_component_name = QUOTED(STUB_NAME),
    .mca_register_component_params = load,
}};

/* The plugin has one component struct and two names, so it fills in a stub's itself. */
static bool become_btl(void)
{
    void (*adopt)(void *) = plugin_find("mca_btl_uct_adopt");
    if (adopt) {
        adopt(&OURS);
    }
    return adopt;
}

static bool become_other(void)
{
    const void *real = component_find(QUOTED(STUB_FRAMEWORK), QUOTED(STUB_NAME));
    const ElfW(Sym) *symbol;
    Dl_info unused;
    if (!real || !dladdr1(real, &unused, (void **) &symbol, RTLD_DL_SYMENT) || symbol->st_size > sizeof OURS) {
        return false;
    }
    memmove(&OURS, real, symbol->st_size);
    return true;
}

static int load(void)
{
    bool is_loaded = strcmp(QUOTED(STUB_FRAMEWORK), "btl") ? become_other() : become_btl();
    mca_base_register_component_params_2_0_0_fn_t real = OURS.version.mca_register_component_params;
    /* With no series' folder beside it, a stub finds only itself. */
    if (!is_loaded || real == load) {
        return OPAL_ERR_NOT_AVAILABLE;
    }
    return real ? real() : OPAL_SUCCESS;
}
