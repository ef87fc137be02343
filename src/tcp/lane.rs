//! One worker's interface to the TCP lane. It serves all network interfaces.

use super::connection::TcpConnection;
use super::link::{Failed, Key, Side};
use super::reader::{Polled, Turn};
use super::shared::Tcp;
use crate::lane::{Connection, Error, Event, Events, Handlers, Lane, Remote, coarse_time};
use crate::proto::select::Caps;
use crate::proto::wire::record::MAX_FRAME;
use crate::proto::wire::{IfaceAddress, IpInterface, WorkerId};
use std::cell::{Cell, RefCell};
use std::os::fd::{AsRawFd, RawFd};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

pub struct TcpLane {
    tcp: Arc<Tcp>,
    worker: WorkerId,
    /// Those whose links have not been seen to fail.
    connections: RefCell<Vec<Weak<TcpConnection>>>,
    /// The count of failed links when it last looked.
    failures_seen: Cell<Option<u32>>,
    events: Rc<Events>,
}

impl TcpLane {
    pub fn new(tcp: Arc<Tcp>, worker: WorkerId, events: Rc<Events>) -> Rc<Self> {
        let (connections, failures_seen) = Default::default();
        Rc::new(Self { tcp, worker, connections, failures_seen, events })
    }

    /// The latency and an unknown speed are guesses, which only rank BTLs.
    pub fn caps(interface: IpInterface) -> Caps {
        let megabits =
            if matches!(interface.speed, 0 | u32::MAX) { 10_000 } else { interface.speed };
        Caps {
            am_bcopy: MAX_FRAME,
            connects_to_iface: true,
            places_payloads: true,
            latency: 10e-6,
            bandwidth: f64::from(megabits) * 1e6 / 8.0,
            ..Caps::default()
        }
    }

    #[cold]
    fn report_failures(&self) {
        self.connections.borrow_mut().retain(|connection| {
            let Some(connection) = connection.upgrade() else { return false };
            let Some(Failed { cause, .. }) = connection.link.failure.get() else { return true };
            self.events.push(Event::Broken { connection: connection.id(), cause: cause.clone() });
            false
        });
    }
}

impl Lane for Rc<TcpLane> {
    /// Peers find the port and the addresses in the worker address.
    fn address(&self) -> Result<IfaceAddress, Error> {
        Ok(IfaceAddress { frame_limit: MAX_FRAME as u32, ..IfaceAddress::default() })
    }

    /// Only a dial can tell.
    fn reaches(&self, _: &IfaceAddress) -> bool {
        true
    }

    fn connect(&self, to: Remote) -> Result<Box<dyn Connection>, Error> {
        let key = Key { peer: to.name, ours: Side::of(self.worker), theirs: Side::of(to.worker) };
        let (link, tcp) = (self.tcp.link(key, to.contact)?, self.tcp.clone());
        let connection = Rc::new(TcpConnection { link, to: to.worker, tcp });
        self.connections.borrow_mut().push(Rc::downgrade(&connection));
        self.failures_seen.set(None);
        Ok(Box::new(connection))
    }

    fn progress(&self, handlers: &Handlers) -> u32 {
        if self.tcp.is_unused(Side::of(self.worker)) {
            return 0;
        }
        let Tcp { readers, greeter, links, unsent, .. } = &*self.tcp;
        let written = unsent.flush_blocked(links);
        let Some(mut reader) = readers[Side::of(self.worker) as usize].try_lock() else {
            return written;
        };
        let (worker, now) = (self.worker, coarse_time());
        let Polled { mut count, greeter_is_ready, clock_has_ticked } =
            reader.poll(Turn { worker, handlers, links, now });
        // Under the lock, so that no frame which came before a failure is still in the mail.
        let failures = Some(links.failures.load(Acquire));
        if self.failures_seen.replace(failures) != failures {
            self.report_failures();
        }
        if (greeter_is_ready || clock_has_ticked)
            && let Some(mut greeter) = greeter.try_lock()
        {
            count += if greeter_is_ready { greeter.handle_sockets(links, now) } else { 0 };
            greeter.handle_time(links, now);
            reader.pick_up_new_links(links);
        }
        written + count
    }

    /// A dial has timers, so it cannot be slept through.
    fn arm(&self) -> Option<RawFd> {
        let (Tcp { readers, greeter, links, .. }, side) = (&*self.tcp, Side::of(self.worker));
        let can_sleep =
            readers[side as usize].try_lock()?.can_sleep() && !greeter.lock().is_busy(links);
        can_sleep.then(|| links.of(side).epoll.0.as_raw_fd())
    }
}
