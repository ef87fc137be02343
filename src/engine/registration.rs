//! Makes memory reachable for peers.

use super::{Engine, Fault, Host, Peer, tuning};
use crate::uct::{Pinned, Span};
use crate::wire::{Handle, MAX_RAILS, Roles, Width};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Starts with its handle, so that a pointer to one is a pointer to the other.
#[repr(C)]
pub struct Registration {
    pub handle: Handle,
    pins: [Option<Arc<Pinned>>; MAX_RAILS],
}

/// Who will use a registration.
#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    /// Any peer, for any operation.
    Window,
    /// One peer, which will get the message that lies there.
    Message(&'a Peer),
    /// One peer, which may put into it.
    Buffer(&'a Peer),
}

impl<H: Host> Engine<H> {
    /// `span` stays valid until [`Self::deregister`]. `None` for a message that is better sent in
    /// frames, and after a fault.
    pub fn register(&self, span: Span, purpose: Purpose) -> Option<Box<Registration>> {
        let (mut expected, mut wants_devices) = (None, self.uses_devices.load(Relaxed));
        match purpose {
            Purpose::Window => _ = self.helper(),
            Purpose::Message(peer)
                if peer.route.push && span.len() >= tuning::PUSH_MESSAGE_FROM =>
            {
                (expected, wants_devices) = (Some(peer.route.messages.local), false);
            }
            Purpose::Message(peer)
                if !(peer.has_rails() || (peer.copies() && span.len() >= tuning::COPY_FROM)) =>
            {
                return None;
            }
            Purpose::Message(peer) | Purpose::Buffer(peer) => wants_devices = peer.has_rails(),
        }
        let writable = !matches!(purpose, Purpose::Message(_));
        let handle = Handle { base: span.address(), len: span.len() as u64, ..Handle::default() };
        let mut registration = Box::new(Registration { handle, pins: Default::default() });
        if wants_devices
            && !span.is_empty()
            && let Err(fault) = self.pin(&mut registration, span, writable)
        {
            match purpose {
                Purpose::Window => self.shared.host.fail(&fault, true),
                _ => self.shared.warn_once(&fault),
            }
            if !matches!(purpose, Purpose::Buffer(_)) {
                return None;
            }
        }
        registration.handle.region =
            self.service.expose(registration.handle, writable, expected)?;
        if let Some(page) = &self.shared.page {
            page.show(registration.handle.region, writable);
        }
        Some(registration)
    }

    #[expect(clippy::boxed_local, reason = "it ends what `register` began")]
    pub fn deregister(&self, registration: Box<Registration>) {
        if let Some(page) = &self.shared.page {
            page.hide(registration.handle.region);
        }
        self.service.withdraw(registration.handle.region);
    }

    /// The handle of a window around one of our own words, if a NIC does the atomics on that word.
    pub fn native_handle(&self, peer: &Peer, address: u64, width: Width) -> Option<Handle> {
        let is_native = peer.is_self && peer.route.atomics.is_native(width, address);
        is_native.then(|| self.service.covering(address, width.bytes() as u64)).flatten()
    }

    fn pin(
        &self,
        registration: &mut Registration,
        span: Span,
        writable: bool,
    ) -> Result<(), Fault> {
        let fabric = &self.shared.fabric;
        for (lane, index) in
            fabric.plan.lanes.iter().zip(0..).filter(|(lane, _)| lane.roles.contains(Roles::RDMA))
        {
            let slot = usize::from(lane.key_slot.expect("the role comes with a slot"));
            let pinned = self.shared.pins.pin(fabric, index, span, writable)?;
            registration.handle.keys[slot][..pinned.packed_key.len()]
                .copy_from_slice(&pinned.packed_key);
            registration.handle.key_mask |= 1 << slot;
            registration.pins[slot] = Some(pinned);
        }
        Ok(())
    }
}
