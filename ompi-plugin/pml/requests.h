/* Making, starting and ending requests. */
#pragma once

#include "pml/pml.h"

enum { POLLS_IN_ROUND = 32 };

/* Those that have been freed. Threads do not use the list. */
extern struct spare_requests {
    struct request *first;
    int count;
} spare;

struct request *allocate_request(void);
/* Drops one of its owners. */
void disown(struct request *request);
int free_request(ompi_request_t **handle);
/* Each is one of ours, or the empty one. */
void free_all(size_t count, ompi_request_t **handles);
/* Waits for a request and frees it. Returns its error. */
int wait_for(struct request *request, ompi_status_public_t *status);

/* An active request with both of its owners, or null. */
static inline struct request *new_active(ompi_communicator_t *comm, bool is_receive, bool is_blocking)
{
    struct request *request = spare.first;
    if (OPAL_LIKELY(!opal_using_threads() && request)) {
        spare.first = request->next_spare;
        spare.count--;
    } else if (!(request = allocate_request())) {
        return NULL;
    }
    OMPI_REQUEST_INIT(&request->super, false);
    request->super.req_state = OMPI_REQUEST_ACTIVE;
    request->super.req_status.MPI_ERROR = MPI_SUCCESS;
    request->super.req_mpi_object.comm = comm;
    OBJ_RETAIN(comm);
    request->core.is_blocking = is_blocking;
    request->is_receive = is_receive;
    request->owners = 2;
    return request;
}

/* For a request that was never started. */
static inline int abandon(struct request *request)
{
    request->owners = 1;
    disown(request);
    return OMPI_ERR_OUT_OF_RESOURCE;
}

/* Takes what a function of the plugin has said of the request that it was given. */
static inline void complete_if(bool has_ended, struct request *request)
{
    if (has_ended) {
        request->core.next = NULL;
        complete_all(&request->core);
    }
}

/* One step of a call that waits, and counts its `polls`. A round of opal_progress takes several times as long
 * as a poll of the plugin alone. */
static inline void poll_once(unsigned *polls)
{
    if (OPAL_UNLIKELY(++*polls % POLLS_IN_ROUND == 0 || (*polls > 1 && *host.opal_progress_yield_when_idle))) {
        host.opal_progress();
    } else {
        plugin.progress();
    }
}

/* Returns its error. */
static inline int fill_status(ompi_status_public_t *status, const struct pml_uct_request *core)
{
    if (status != MPI_STATUS_IGNORE) {
        status->MPI_SOURCE = core->source;
        status->MPI_TAG = core->tag;
        status->_ucount = core->len;
        status->_cancelled = core->is_cancelled;
    }
    return core->is_truncated ? MPI_ERR_TRUNCATE : MPI_SUCCESS;
}
