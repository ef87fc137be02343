/* The stubs and the coll, spml and atomic components are small libraries that link only libc. They load
 * the plugin, mca_btl_uct.so, from their own directory when a job first needs it. */
#pragma once

/* The plugin's function of this name. Prints the reason if it returns null. */
void *plugin_find(const char *name);
/* Like plugin_find, but a failure ends the process. */
void *plugin_need(const char *name);
