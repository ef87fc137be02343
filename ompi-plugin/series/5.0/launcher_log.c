/* Messages for the user that mpirun prints. */
#include "btl/host.h"

/* With PMIX_LOG_AGG, mpirun prints only the job's first message on each topic. */
bool launcher_log(const char *topic, char *message)
{
    pmix_info_t text = {.key = PMIX_LOG_STDERR, .value = {.type = PMIX_STRING, .data.string = message}};
    pmix_info_t once[] = {
        {.key = PMIX_LOG_AGG, .value = {.type = PMIX_BOOL, .data.flag = true}},
        {.key = PMIX_LOG_KEY, .value = {.type = PMIX_STRING, .data.string = "btl-uct"}},
        {.key = PMIX_LOG_VAL, .value = {.type = PMIX_STRING, .data.string = (char *) topic}},
    };
    pmix_status_t status = host.PMIx_Log(&text, 1, once, sizeof once / sizeof *once);
    return PMIX_SUCCESS == status || PMIX_OPERATION_SUCCEEDED == status;
}
