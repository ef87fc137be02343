/* For the small libraries that need only libc, and load the plugin from their own folder. */
#pragma once

/* The plugin's function of this name. Says why if it returns null. */
void *plugin_find(const char *name);
/* The same, and ends the process rather than return null. */
void *plugin_need(const char *name);
