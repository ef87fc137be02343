/* A BTL component that links only libc, and loads the plugin when Open MPI registers its parameters.
 * Built as `uct` and preloaded, it replaces a built-in btl/uct. Built as `uctrs`, it loads beside one. */
#include "common/plugin_loader.h"
#include "btl/component.h"

#define TEXT(name) #name
#define QUOTED(name) TEXT(name)
#define JOINED(name) mca_btl_##name##_component
#define SYMBOL(name) JOINED(name)

__attribute__((visibility("default"))) mca_btl_base_component_t SYMBOL(STUB_NAME) = COMPONENT_NAMED(QUOTED(STUB_NAME));

static int load_plugin(void)
{
    void (*adopt)(mca_btl_base_component_t *) = plugin_find("mca_btl_uct_adopt");
    if (!adopt) {
        return OPAL_ERR_NOT_AVAILABLE;
    }
    adopt(&SYMBOL(STUB_NAME));
    return SYMBOL(STUB_NAME).btl_version.mca_register_component_params();
}

__attribute__((constructor)) static void prepare(void)
{
    SYMBOL(STUB_NAME).btl_version.mca_register_component_params = load_plugin;
}
