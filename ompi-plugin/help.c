/* Shows a message once for a job, with no installed help file. */
#include "host.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define RULE "--------------------------------------------------------------------------\n"
#define LAYOUT "btl/uct: %s\n\n  Reported by rank %u on %s\n"

static int spare_descriptor = -1;

void help_prepare(void)
{
    if (spare_descriptor < 0) {
        spare_descriptor = open("/dev/null", O_RDONLY | O_CLOEXEC);
    }
}

/* Whether no rank of this node has shown the topic yet. The launcher removes the mark with the job. */
static bool is_first_on_node(const char *topic)
{
    char mark[PATH_MAX];
    const char *directory = host.opal_process_info->job_session_dir;
    snprintf(mark, sizeof mark, "%s/btl-uct-%s", directory ? directory : "", topic);
    return !directory || 0 == mkdir(mark, 0700) || errno != EEXIST;
}

#if OPAL_MAJOR_VERSION == 4

/* With an external PMIx, as on Debian, 4.1's mpirun garbles about half of the help messages. */
static bool show_through_host(const char *topic, const char *text, unsigned rank, const char *node)
{
    (void) topic, (void) text, (void) rank, (void) node;
    return false;
}

#else

/* The help system reads its topic from a file, so this writes one for the length of the call. */
static bool show_through_host(const char *topic, const char *text, unsigned rank, const char *node)
{
    static const char NAME[] = "help-mpi-btl-uct.txt";
    char directory[] = "/tmp/btl-uct-XXXXXX", path[sizeof directory + sizeof NAME];
    if (!mkdtemp(directory)) {
        return false;
    }
    snprintf(path, sizeof path, "%s/%s", directory, NAME);
    FILE *file = fopen(path, "w");
    bool shown = file && (fprintf(file, "[%s]\n%s", topic, LAYOUT) > 0) + (0 == fclose(file)) == 2;
    if (shown) {
        host.opal_show_help_add_dir(directory);
        shown = OPAL_SUCCESS == (*host.opal_show_help)(NAME, topic, true, text, rank, node);
    }
    unlink(path);
    rmdir(directory);
    return shown;
}

#endif

void btl_uct_shim_show(const char *topic, const char *text)
{
    unsigned rank = host.opal_proc_local_get()->proc_name.vpid;
    const char *node = host.opal_process_info->nodename;
    if (!is_first_on_node(topic)) {
        return;
    }
    int spare = __atomic_exchange_n(&spare_descriptor, -1, __ATOMIC_RELAXED);
    if (spare >= 0) {
        close(spare);
    }
    if (!show_through_host(topic, text, rank, node)) {
        fprintf(stderr, RULE LAYOUT RULE, text, rank, node);
    }
}
