/* The "host" is the Open MPI that has loaded us. Its symbols are looked up at run time and never linked.
 * So our libraries load into any Open MPI, even one that Python opened with RTLD_LOCAL, and can report
 * that it is the wrong one. */
#pragma once

#include <stdbool.h>

/* The address of a symbol in Open MPI's libraries, or null. */
void *host_find(const char *name);
/* The same, passing over any preloaded library that defines it too. */
void *host_find_own(const char *name);
/* Like host_find, but a missing symbol ends the job. */
void *host_need(const char *name);

/* Prints `why` and ends the job. It calls nothing in Open MPI, whose ABI may not be the one we expect. */
_Noreturn void host_refuse(const char *why);

/* Initialises a component's version, from the numbers that scripts/ompi-cflags defines. */
#define OUR_VERSION MCA_BASE_MAKE_VERSION(component, BTL_UCT_MAJOR, BTL_UCT_MINOR, BTL_UCT_PATCH)

/* Declares a struct member that points to the symbol of the same name. */
#define POINTER_TO(name) __typeof__(name) *name;
/* Sets such a member of a struct called `host`. */
#define BIND_HOSTS(name) host.name = host_need(#name);

/* The storage of the MCA parameter `framework`_`component`_`name`, or null. */
const void *mpi_parameter(const char *framework, const char *component, const char *name);
/* For a component that Open MPI has opened: whether its framework's list names it. */
bool list_names_us(const char *framework);
