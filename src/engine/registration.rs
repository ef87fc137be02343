//! Makes memory reachable for peers.

use super::pins::Unpinned;
use super::{Engine, Host, Peer, tuning};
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
    /// The same, for pages that osc/rdma attaches to a dynamic window. See [`Handle::ATTACHED`].
    Attached,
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
            Purpose::Window | Purpose::Attached => _ = self.helper(),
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
        let is_message = matches!(purpose, Purpose::Message(_) | Purpose::Buffer(_));
        let handle = Handle {
            base: span.address(),
            len: span.len() as u64,
            region: if matches!(purpose, Purpose::Attached) { Handle::ATTACHED } else { 0 },
            is_message: is_message.into(),
            ..Handle::NONE
        };
        let mut registration = Box::new(Registration { handle, pins: Default::default() });
        if wants_devices
            && !span.is_empty()
            && let Err(unpinned) = self.pin(&mut registration, span, writable)
        {
            match unpinned {
                Unpinned::Failed(fault) if is_message => self.shared.warn_once(&fault),
                Unpinned::Failed(fault) => {
                    self.shared.host.fail(&fault, true);
                    return None;
                }
                Unpinned::ReadOnly => {}
            }
            // Without keys peers reach it in software, where a message is better off in frames.
            if matches!(purpose, Purpose::Message(_)) {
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
        if registration.handle.is_attached() {
            self.keep_keys_of_shared_pages(registration.pins);
        }
    }

    /// A peer may be using a detached region's keys for a page that another attached region shares. A
    /// NIC cannot look for that one by address, so the keys stay valid for as long as it is attached.
    fn keep_keys_of_shared_pages(&self, pins: [Option<Arc<Pinned>>; MAX_RAILS]) {
        let mut kept = self.detached.lock();
        kept.extend(pins.into_iter().flatten());
        kept.retain(|pinned| self.service.is_attached_within(&pinned.range));
        let excess = kept.len().saturating_sub(tuning::DETACHED_KEYS);
        kept.drain(..excess);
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
    ) -> Result<(), Unpinned> {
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
