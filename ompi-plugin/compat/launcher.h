/* Workarounds for mpirun and PMIx. */
#pragma once

#include <stdbool.h>
#include <unistd.h>

/* mpirun can hang if a rank exits while another is still connecting to it, so this gives the others time.
 * Versions: 5.0. The wait is unconditional, because we may be exiting for not knowing this Open MPI.
 * Test: test_wrong_series_is_refused in tests/abi/test_refusals.py. */
static inline _Noreturn void exit_during_startup(void)
{
    sleep(1);
    _exit(1);
}

/* PMIx_Log forwards a message's terminating NUL, which can land in the program's next output. So a job
 * that goes on gets its messages on stderr.
 * Versions: 5.0.
 * Test: test_message_is_text_and_needs_no_file in tests/mpi/test_settings.py. */
static inline bool may_use_launcher_log(bool ends_job)
{
    return ends_job;
}
