/* Shows a message without repeating it. opal_show_help is not used: it reads format strings from files,
 * and a directory that is added to its search path cannot be removed again. */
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

/* Whether no rank of this node has shown the topic yet. The first creates a marker in the job's session
 * directory, which mpirun removes. Another user's marker does not count. */
static bool is_first_on_node(const char *topic)
{
    char marker[PATH_MAX];
    struct stat found;
    const char *directory = host.opal_process_info->job_session_dir;
    snprintf(marker, sizeof marker, "%s/btl-uct-%s", directory ? directory : "", topic);
    return !directory || 0 == mkdir(marker, 0700) || errno != EEXIST || 0 != lstat(marker, &found) || found.st_uid != geteuid();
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
