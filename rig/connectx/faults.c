/* What a fabric does wrong: devices that are lost, packets that outlive their sender's patience, and the frames of
 * other jobs. */
#include "nic.h"

#include <fcntl.h>

enum { PATH = 64, LINGER_MS = 40, RECORDED = 64 };

static char *marker(char path[PATH], const struct device *device)
{
    snprintf(path, PATH, FOLDER "/mlx5_%d.down", (int) (device - devices));
    return path;
}

bool is_lost(struct device *device)
{
    char path[PATH];
    return device->is_down || (access(marker(path, device), F_OK) == 0 && (device->is_down = true));
}

void count_post(struct device *device)
{
    static atomic_long last;
    char path[PATH];
    last = last ? last : knob("NIC_CUT_AFTER", -1);
    if (++device->posts == last && is_marked("NIC_CUT", device)) {
        device->is_down = true;
        close(creat(marker(path, device), 0600));
    }
}

struct packet {
    double due;
    /* NULL for a put. */
    struct port *port;
    uint64_t address;
    uct_rkey_t key;
    STAILQ_ENTRY(packet) link;
    struct frame frame;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static STAILQ_HEAD(, packet) packets = STAILQ_HEAD_INITIALIZER(packets);

void linger(struct endpoint *ep, struct work *work)
{
    struct packet *packet = malloc(sizeof *packet);
    /* The pause is the same for all of an endpoint, so its frames stay in order and leave no gap. */
    double due = now() + knob("NIC_LINGER", (ep->number + knob("NIC_SEED", 1)) * 7 % LINGER_MS) * 1e-3;
    *packet = (struct packet){.due = due, .address = work->address, .key = work->key, .frame = work->frame};
    if (work->kind == SEND) {
        packet->port = ep->peer;
        memmove(packet->frame.bytes + work->frame.len - work->iov.length, local_bytes(ep, work), work->iov.length);
    } else {
        packet->frame.len = work->len < SEGMENT ? work->len : SEGMENT;
        memmove(packet->frame.bytes, local_bytes(ep, work), packet->frame.len);
    }
    pthread_mutex_lock(&lock);
    STAILQ_INSERT_TAIL(&packets, packet, link);
    pthread_mutex_unlock(&lock);
}

void deliver_lingering(void)
{
    pthread_mutex_lock(&lock);
    for (struct packet *packet; (packet = STAILQ_FIRST(&packets)) && packet->due <= now(); free(packet)) {
        if (packet->port && !port_deliver(packet->port, &packet->frame)) {
            break;
        }
        STAILQ_REMOVE_HEAD(&packets, link);
        if (packet->port) {
            counts.late_frames++;
        } else {
            bool has_landed = remote_copy(true, packet->frame.bytes, packet->address, packet->frame.len, packet->key);
            ++*(has_landed ? &counts.late_writes : &counts.refused_late_writes);
        }
    }
    pthread_mutex_unlock(&lock);
}

void record(const struct frame *frame)
{
    static atomic_int count;
    if (count < RECORDED && count++ < RECORDED && getenv("NIC_RECORD")) {
        int file = open(getenv("NIC_RECORD"), O_WRONLY | O_CREAT | O_APPEND, 0600);
        NEED(file >= 0 && write(file, frame, sizeof *frame) == sizeof *frame);
        close(file);
    }
}

void replay(struct port *port)
{
    struct frame frame;
    int file = getenv("NIC_REPLAY") ? open(getenv("NIC_REPLAY"), O_RDONLY) : -1;
    while (file >= 0 && read(file, &frame, sizeof frame) == sizeof frame) {
        counts.replayed += port_deliver(port, &frame);
    }
    close(file);
}
