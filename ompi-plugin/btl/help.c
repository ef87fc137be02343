/* Shows a message without repeating it. The host's help system is not used, because it takes its format
 * strings from files, by a search path that only ever grows. */
#include "btl/host.h"

#include "compat/launcher.h"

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

void btl_uct_shim_show(const char *topic, const char *text, bool ends_job)
{
    unsigned rank = host.opal_proc_local_get()->proc_name.vpid;
    const char *node = host.opal_process_info->nodename;
    char *message;
    if (is_first_on_node(topic) && asprintf(&message, LAYOUT, text, rank, node) >= 0) {
        if (!may_use_launcher_log(ends_job) || !launcher_log(topic, message)) {
            fputs(message, stderr);
        }
        free(message);
    }
}
