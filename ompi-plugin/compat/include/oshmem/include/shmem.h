/* Open MPI's installed headers name this one by its place in the source tree. */
#include <shmem.h>
