//! Counts of what the engine did.

use std::ffi::CStr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

macro_rules! counters {
    ($($counter:ident $name:literal $meaning:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Counter { $($counter),* }

        impl Counter {
            /// Each counter with its name and meaning.
            pub const ALL: &[(Self, &CStr, &CStr)] = &[$((Self::$counter, $name, $meaning)),*];
        }
    };
}

counters! {
    Sends c"sends" c"Messages sent, Open MPI's control messages included",
    SendBytes c"send_bytes" c"Bytes in those messages, Open MPI's headers included",
    Receives c"receives" c"Messages received",
    Puts c"puts" c"Puts started",
    PutBytes c"put_bytes" c"Bytes in those puts",
    Gets c"gets" c"Gets started, those for large messages included",
    GetBytes c"get_bytes" c"Bytes in those gets",
    Atomics c"atomics" c"Atomic operations started",
    Connections c"connections" c"Endpoints opened",
    ConnectionRequests c"connection_requests" c"Connection requests and answers sent",
    RefusedConnections c"refused_connections" c"TCP connections that were closed without having proved that they belong to the job",
    ForeignFrames c"foreign_frames" c"Frames and connection requests that a NIC brought from outside the job, and that were dropped",
    Failovers c"failovers" c"Endpoints and sockets that moved off a lane that had failed",
    Redone c"redone" c"Puts and gets that were done again in software, after their NIC had failed",
    Striped c"striped" c"Long transfers that were spread over several TCP interfaces",
    HelperWrites c"helper_writes" c"Writes to TCP sockets that the helper thread made for a sender outside MPI",
    NativePuts c"native_puts" c"Puts done by a NIC",
    NativeGets c"native_gets" c"Gets done by a NIC",
    NativeAtomics c"native_atomics" c"Atomic operations done by a NIC",
    DeviceRegistrations c"device_registrations" c"Ranges of a GPU's memory that were registered with a NIC",
    StagedBytes c"staged_bytes" c"Bytes of puts and gets that passed between a GPU and a buffer in host memory",
    CmaCopies c"cma_copies" c"Copies between processes that the kernel made for this one",
    Served c"served" c"Software operations served as their target",
    HelperServed c"helper_served" c"Those of them that the helper thread served",
    Registrations c"registrations" c"Ranges registered with an RDMA device",
    RegistrationHits c"registration_hits" c"Registrations found in the cache",
    Rings c"rings" c"Endpoints within the node that moved to a ring of their own",
    Contexts c"contexts" c"Device contexts opened",
    Queued c"queued" c"Messages that had to wait in a queue",
    MappedOperations c"mapped_operations" c"Puts, gets and atomics of OpenSHMEM and osc/uct that the CPU did on mapped memory",
    Windows c"windows" c"Windows that osc/uct made",
    WindowOperations c"window_operations" c"Puts, gets and accumulating calls that osc/uct started",
    Matches c"matches" c"Messages that pml/uct gave to a receive",
    Unexpected c"unexpected" c"Messages that reached pml/uct before their receive",
    Rendezvous c"rendezvous" c"Sends of pml/uct whose bytes waited for the receive",
    HelperFinished c"helper_finished" c"Sends and receives of pml/uct that the helper thread finished",
    Collectives c"collectives" c"Collectives that coll/uct ran",
    CollectiveFrames c"collective_frames" c"Frames that they sent to ranks whose banks are not mapped",
    CollectiveLinks c"collective_links" c"Links that they opened, each to one rank of one communicator",
    CollectiveMessages c"collective_messages" c"Long messages that they sent to other nodes through the pml",
    HelperCollectiveTasks c"helper_collective_tasks" c"Tasks of non-blocking collectives that the helper thread did",
}

/// One writer at a time, under the lock of whatever owns the counts; readers need none.
#[repr(align(128))]
pub struct Counters([AtomicU64; Counter::ALL.len()]);

impl Default for Counters {
    fn default() -> Self {
        Self([const { AtomicU64::new(0) }; Counter::ALL.len()])
    }
}

impl Counters {
    #[inline(always)]
    pub fn add(&self, counter: Counter, amount: usize) {
        let count = &self.0[counter as usize];
        count.store(count.load(Relaxed) + amount as u64, Relaxed);
    }

    /// The same, for counts that several `threads` may write.
    #[inline(always)]
    pub fn add_among(&self, threads: bool, counter: Counter, amount: usize) {
        if threads {
            self.0[counter as usize].fetch_add(amount as u64, Relaxed);
        } else {
            self.add(counter, amount);
        }
    }

    pub fn get(&self, counter: Counter) -> u64 {
        self.0[counter as usize].load(Relaxed)
    }
}
