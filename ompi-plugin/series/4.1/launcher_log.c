/* Messages for the user that mpirun prints. */
#include "btl/host.h"

/* With an external PMIx, as on Debian, 4.1's mpirun garbles about half of the messages sent to it. */
bool launcher_log(const char *topic, char *message)
{
    (void) topic, (void) message;
    return false;
}
