/* EFA's srd, as UCX presents it. Each operation leaves and completes at a time of its own. Only frames keep their
 * order among themselves, because UCX's receiver sorts them. */
#include "nic.h"

enum { MOST_QUEUED = 256 };

unsigned srd_progress(struct endpoint *ep, bool is_polled)
{
    struct work *all[MOST_QUEUED], *work;
    unsigned count = 0, completed = 0;
    bool holds_frames = false, has_earlier = false;
    STAILQ_FOREACH (work, &ep->work, link) {
        NEED(count < MOST_QUEUED);
        all[count++] = work;
    }
    /* Left alone, it does the newest accesses first. */
    for (unsigned i = count; !is_polled && i-- > 0;) {
        all[i]->has_left = all[i]->has_left || (all[i]->kind != SEND && endpoint_transmit(ep, all[i]));
    }
    for (unsigned i = 0; i < count; i++) {
        work = all[i];
        bool is_due = !is_polled || work->due <= ep->iface->polls;
        if (!work->has_left && is_due && !(work->kind == SEND && holds_frames)) {
            work->has_left = endpoint_transmit(ep, work);
            counts.overtaken += work->has_left && has_earlier;
        } else if (work->has_left && is_polled && !ep->iface->device->is_down) {
            endpoint_complete(ep, work, UCS_OK);
            completed++;
            continue;
        }
        has_earlier |= !work->has_left;
        holds_frames |= !work->has_left && work->kind == SEND;
    }
    return completed;
}
