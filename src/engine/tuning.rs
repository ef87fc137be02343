//! Sizes and times that were chosen by measurement, and the `UCX_*` defaults that we replace.

use super::os;
use super::runtime::Settings;
use crate::proto::select::Offer;
use crate::proto::wire::{Class, WorkerId};
use crate::uct::{Setting, Version};
use std::time::Duration;

/// Puts and gets from this size on are copied by the kernel, on a node, if that proves faster.
pub const CMA_FROM: usize = 8 << 10;
/// A channel packs straight into a ring, and so stays faster up to this size.
pub const CMA_BEATS_CHANNEL_FROM: usize = 64 << 10;
/// From this size on the other process is asked to copy a part.
pub const SPLIT_FROM: usize = 16 << 10;
/// The most that one process copies before it claims another chunk.
pub const SPLIT_CHUNK: usize = 256 << 10;
/// Over TCP, puts and gets from this size on are payloads, which are read straight into their places.
pub const IN_PLACE_FROM: usize = 32 << 10;
/// Messages from this size on are fetched by such a get. Shorter ones gain more from frames, whose first
/// 64 KiB leave without waiting for the receiver.
pub const IN_PLACE_MESSAGE_FROM: usize = 384 << 10;
/// Native transfers from this size on register their local buffer, with and without a cache.
pub const REGISTER_FROM: usize = 8 << 10;
pub const REGISTER_UNCACHED_FROM: usize = 256 << 10;
/// Messages from this size on are sent from where they lie, if that is cheap to register.
pub const ZCOPY_FROM: usize = 4 << 10;
/// Native transfers from this size on are spread over all devices.
pub const STRIPE_FROM: usize = 128 << 10;
/// The most keys of detached regions that stay valid for the sake of a page that they share.
pub const DETACHED_KEYS: usize = 64;
/// An endpoint within a node is offered a ring after this many frames.
pub const RING_AFTER: u32 = 32;
/// Messages and puts up to this size share frames.
pub const SMALL: usize = 1 << 10;
/// The longest frame that they share.
pub const AGGREGATE_FRAME: usize = 16 << 10;
/// The memory that a worker's outbound queues may take. Past it, only a peer whose queue is empty gets
/// another message.
pub const QUEUE_BUDGET: usize = 8 << 20;
/// How often one progress call polls a NIC that has refused a message.
pub const POLLS_AFTER_REFUSAL: u32 = 16;
/// The one-sided operations that a context may have unfinished.
pub const OPERATIONS: usize = 1 << 16;
/// The bytes of gets that one stream may have unanswered.
pub const STREAM_CREDITS: usize = 1 << 20;

/// The longest that the helper thread leaves an open or a held frame unsent, or a task waiting.
pub const LONGEST_DELAY: Duration = Duration::from_millis(1);
/// Its shortest sleep, when it has to poll.
pub const SHORTEST_SLEEP: Duration = Duration::from_micros(50);

/// How often it looks for a NIC that has failed.
pub const FAILOVER_CHECK: Duration = Duration::from_millis(250);

/// How long closing waits for bytes that are still on their way out.
pub const LINGER: Duration = Duration::from_secs(1);

/// The longest and the shortest segment of a shared-memory queue.
pub const SEGMENT: usize = 16640;
const SHORTEST_SEGMENT: usize = 1024;
/// UCX fills this many segments when it opens such a queue.
const SEGMENTS: usize = 72;
/// Our queues on a node are sized to take this part of the free `/dev/shm`.
const SHM_SHARE: usize = 8;

/// The bytes of `/dev/shm` that a posix interface takes, with UCX's headers and its ring of entries.
pub fn posix_memory(segment: usize) -> usize {
    SEGMENTS * (segment + 128) + (16 << 10)
}

/// The segment size with which the node's `interfaces` keep to their share of `free` bytes, or the
/// shortest.
pub fn posix_segment(free: usize, interfaces: usize) -> usize {
    let each = (free / SHM_SHARE / interfaces).saturating_sub(posix_memory(0));
    (each / SEGMENTS / 64 * 64).clamp(SHORTEST_SEGMENT, SEGMENT)
}

/// All senders share an interface's receive queue, and each overflow costs one of them a millisecond. So
/// it grows with the job, up to UCX's own 4,096 entries of 8 KiB, and is no shorter than a sender's window of
/// 512. Under a limit of locked memory it stays short.
fn receive_queue(class: Class, worker: WorkerId, settings: &Settings) -> usize {
    let least = if worker.receives_messages() && class == Class::Rdma { 1024 } else { 256 };
    let senders = settings.ranks.saturating_sub(settings.local_ranks);
    match class {
        Class::Rdma if os::locked_memory_limit().is_some() => least,
        Class::Rdma if worker.is_published() => {
            (32 * senders).next_power_of_two().clamp(least.max(512), 4096)
        }
        Class::Rdma => 512,
        _ => least,
    }
}

/// The memory that an interface of a NIC locks for its buffers, with some to spare.
pub fn locked_memory(class: Class, worker: WorkerId, settings: &Settings) -> Option<usize> {
    class.is_nic().then(|| (receive_queue(class, worker, settings) + 512) * 8448)
}

pub fn transport_settings(
    offer: &Offer,
    worker: WorkerId,
    settings: &Settings,
    segment: usize,
) -> Vec<Setting> {
    let receive_queue = receive_queue(offer.class(), worker, settings);
    let set =
        |name, value: &dyn ToString| Setting { name, value: value.to_string(), is_needed: false };
    match offer.class() {
        Class::Shared => {
            vec![set("FIFO_SIZE", &64), set("SEG_SIZE", &segment), set("RX_BUFS_GROW", &SEGMENTS)]
        }
        Class::Copy => vec![set("SEG_SIZE", &"4m")],
        Class::Rdma | Class::Datagram => {
            // Before 1.22 a fence does not hold a read behind writes that are placed out of order, so a
            // flush could end before they have landed.
            let has_weak_fence =
                Version::loaded().is_none_or(|version| version < Version(1, 22, 0));
            let in_order = Setting { is_needed: true, ..set("DDP_ENABLE", &"n") };
            let usual = [
                set("RX_QUEUE_LEN", &receive_queue),
                set("RX_BUFS_GROW", &(receive_queue + 32)),
                set("TX_BUFS_GROW", &128),
                // UCX would try huge pages first, in System V segments that the user's group can write.
                set("ALLOC", &"thp,md,mmap,heap"),
            ];
            usual.into_iter().chain(has_weak_fence.then_some(in_order)).collect()
        }
        Class::Tcp => Vec::new(),
    }
}

/// Whether UCT has to fence each operation of a worker, because threads take turns on it. The helper
/// thread enters a context only through a lock, which on x86-64 is such a fence.
pub fn changes_threads(worker: WorkerId, settings: &Settings) -> bool {
    settings.threads || worker == WorkerId::SERVICE || !cfg!(target_arch = "x86_64")
}
