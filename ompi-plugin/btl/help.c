/* Shows a message without repeating it. The host's help system is not used, because it takes its format
 * strings from files, by a search path that only ever grows. */
#include "btl/host.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define RULE "--------------------------------------------------------------------------\n"
#define LAYOUT RULE "btl/uct: %s\n\n  Reported by rank %u on %s\n" RULE

/* Whether no rank of this node has shown the topic yet. The launcher removes the mark with the job. */
static bool is_first_on_node(const char *topic)
{
    char mark[PATH_MAX];
    struct stat found;
    const char *directory = host.opal_process_info->job_session_dir;
    snprintf(mark, sizeof mark, "%s/btl-uct-%s", directory ? directory : "", topic);
    return !directory || 0 == mkdir(mark, 0700) || errno != EEXIST || 0 != lstat(mark, &found) || found.st_uid != geteuid();
}

#if OPAL_MAJOR_VERSION == 4

/* With an external PMIx, as on Debian, 4.1's mpirun garbles about half of the messages sent to it. */
static bool show_through_launcher(const char *topic, char *message)
{
    (void) topic, (void) message;
    return false;
}

#else

/* The launcher prints only the first message of each topic. */
static bool show_through_launcher(const char *topic, char *message)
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

#endif

void btl_uct_shim_show(const char *topic, const char *text, bool ends_job)
{
    unsigned rank = host.opal_proc_local_get()->proc_name.vpid;
    const char *node = host.opal_process_info->nodename;
    char *message;
    if (is_first_on_node(topic) && asprintf(&message, LAYOUT, text, rank, node) >= 0) {
        /* PMIx keeps the message's final NUL, and may put it into the program's next output. */
        if (!ends_job || !show_through_launcher(topic, message)) {
            fputs(message, stderr);
        }
        free(message);
    }
}
