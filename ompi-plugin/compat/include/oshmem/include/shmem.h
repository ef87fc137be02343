/* Open MPI's installed headers include shmem.h by its path in the source tree, which is not installed.
 * Versions: 4.1 and 5.0.
 * Test: scripts/lint-c, which compiles against installed headers. */
#include <shmem.h>
