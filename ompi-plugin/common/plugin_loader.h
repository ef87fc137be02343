/* The stubs and the hook, pml, osc, coll, spml and atomic components are small libraries that link only libc. They
 * load the plugin, mca_btl_uct.so, when a job first needs it: from the subfolder of the host's series if they have
 * such subfolders, and otherwise from their own folder. */
#pragma once

#include <stdbool.h>

/* Whether another component has loaded the plugin. */
bool plugin_is_loaded(void);
/* The plugin's function of this name. Prints the reason if it returns null. */
void *plugin_find(const char *name);
/* Like plugin_find, but a failure ends the process. */
void *plugin_need(const char *name);
/* The struct of a component that lies beside the plugin, or null. */
void *component_find(const char *framework, const char *name);
