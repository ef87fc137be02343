/* The host's symbols are looked up at run time and never linked, so that our libraries load into any
 * Open MPI, even one that Python opened privately, and can say so if it is the wrong one. */
#pragma once

/* A symbol of the host's libraries, or null. */
void *host_find(const char *name);
/* The same, and ends the process rather than return null. */
void *host_need(const char *name);

/* Ends the job with a message, in a host whose help system cannot be trusted. */
_Noreturn void host_refuse(const char *why);

/* For a struct whose members each point to the symbol of their name. */
#define POINTER_TO(name) __typeof__(name) *name;
