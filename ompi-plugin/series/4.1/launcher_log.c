/* Messages for the user that mpirun prints. */
#include "btl/host.h"

/* With an external PMIx, as on Debian, mpirun garbles about half of the messages sent to it, so none is.
 * Versions: 4.1.
 * Test: test_wrong_value_is_named_once in tests/mpi/test_settings.py. */
bool launcher_log(const char *topic, char *message)
{
    (void) topic, (void) message;
    return false;
}
