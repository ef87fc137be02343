/* pml/uct: waits and tests that poll the plugin directly. A request still ends in Open MPI's own function,
 * unless it has succeeded and nobody asks for its status. */
#include "pml/requests.h"

#include <time.h>

/* A loop of tests is tight once this many have reached Open MPI within one tick of the clock. It then reaches
 * Open MPI once in TESTS_IN_ROUND. */
enum { TIGHT_AFTER = 64, TESTS_IN_ROUND = 16 };
enum { MOST_POLLS = 4096 };

static ompi_request_fns_t hosts;
static struct {
    long tick;
    int in_tick, shortcuts;
} tests;

static inline bool is_pending(const ompi_request_t *request)
{
    return !REQUEST_COMPLETE(request) && request->req_type == OMPI_REQUEST_PML;
}

static inline bool may_poll(void)
{
    return !opal_using_threads() && !*host.opal_progress_yield_when_idle;
}

/* Whether all that is left to do for a request is to free it. */
static inline bool has_succeeded(const ompi_request_t *request)
{
    return request == host.ompi_request_empty
           || (request->req_free == free_request && REQUEST_COMPLETE(request) && !request->req_persistent
               && request->req_status.MPI_ERROR == MPI_SUCCESS);
}

static int wait_one(ompi_request_t **handle, ompi_status_public_t *status)
{
    if (!may_poll()) {
        return hosts.req_wait(handle, status);
    }
    for (unsigned polls = 0; is_pending(*handle);) {
        poll_once(&polls);
    }
    if (status != MPI_STATUS_IGNORE || !has_succeeded(*handle)) {
        return hosts.req_wait(handle, status);
    }
    free_all(1, handle);
    return OMPI_SUCCESS;
}

/* Open MPI's function also returns as soon as any request has failed, so this one gives up in time. */
static int wait_all(size_t count, ompi_request_t **handles, ompi_status_public_t *statuses)
{
    if (!may_poll()) {
        return hosts.req_wait_all(count, handles, statuses);
    }
    bool is_simple = statuses == MPI_STATUSES_IGNORE;
    unsigned polls = 0;
    for (size_t i = 0; i < count; i++) {
        while (is_pending(handles[i]) && polls < MOST_POLLS) {
            poll_once(&polls);
        }
        is_simple &= has_succeeded(handles[i]);
    }
    if (!is_simple) {
        return hosts.req_wait_all(count, handles, statuses);
    }
    free_all(count, handles);
    return OMPI_SUCCESS;
}

static __attribute__((noinline)) void count_test(void)
{
    if (may_poll()) {
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
        tests.in_tick = now.tv_nsec == tests.tick ? tests.in_tick + 1 : 0;
        tests.tick = now.tv_nsec;
        tests.shortcuts = tests.in_tick < TIGHT_AFTER ? 0 : TESTS_IN_ROUND - 1;
    }
}

/* For a test that only the plugin's progress can make true. If so, it need not reach Open MPI. */
static inline bool stays_false(void)
{
    if (opal_using_threads() || tests.shortcuts == 0) {
        count_test();
        return false;
    }
    tests.shortcuts--;
    return !plugin.progress();
}

static int test_one(ompi_request_t **handle, int *has_ended, ompi_status_public_t *status)
{
    if (!is_pending(*handle) || !stays_false()) {
        return hosts.req_test(handle, has_ended, status);
    }
    *has_ended = false;
    return OMPI_SUCCESS;
}

static int test_any(size_t count, ompi_request_t **handles, int *index, int *has_ended, ompi_status_public_t *status)
{
    size_t active = 0, pending = 0;
    for (size_t i = 0; i < count && active == pending; i++) {
        active += handles[i]->req_state != OMPI_REQUEST_INACTIVE;
        pending += is_pending(handles[i]);
    }
    if (active == 0 || active != pending || !stays_false()) {
        return hosts.req_test_any(count, handles, index, has_ended, status);
    }
    *index = MPI_UNDEFINED, *has_ended = false;
    return OMPI_SUCCESS;
}

void waits_install(void)
{
    ompi_request_fns_t *functions = host.ompi_request_functions;
    hosts = *functions;
    functions->req_wait = wait_one, functions->req_wait_all = wait_all, functions->req_test = test_one, functions->req_test_any = test_any;
}

void waits_remove(void)
{
    *host.ompi_request_functions = hosts;
}
