//! Makes memory reachable for peers, on every path.

use super::Engine;
use super::error::Error;
use super::mr::NotRegistered;
use super::peer::Peer;
use super::{os, tuning};
use crate::mem::{Accelerator, Buffer, BufferMut, Width};
use crate::proto::wire::{Handle, MAX_RAILS};
use crate::uct::{Access, MemoryHandle};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

type DeviceRegistrations = [Option<Arc<MemoryHandle>>; MAX_RAILS];

/// A buffer, and the accelerator if it is a GPU's.
type Memory<'a> = (Buffer<'a>, Option<&'static dyn Accelerator>);

/// Starts with its handle, so that a pointer to one is a pointer to the other.
#[repr(C)]
pub struct Registration {
    handle: Handle,
    devices: DeviceRegistrations,
}

impl Registration {
    /// What a peer needs to reach the memory.
    pub fn handle(&self) -> Handle {
        self.handle
    }
}

/// Memory to register, and who will use it. It may be a GPU's, which the engine finds out.
#[derive(Clone, Copy)]
pub enum Exposed<'a> {
    /// Any peer, for any operation.
    Window(BufferMut<'a>),
    /// The same, for pages that osc/rdma attaches to a dynamic window. See [`Handle::ATTACHED`].
    Attached(BufferMut<'a>),
    /// One peer, which will get the message that lies there.
    SendBuffer(Buffer<'a>, &'a Peer),
    /// One peer, which may put a message there.
    ReceiveBuffer(BufferMut<'a>, &'a Peer),
}

impl Engine {
    /// `None` for a message that is better sent in frames.
    ///
    /// # Safety
    /// The buffer, rounded outward to 8 bytes, stays valid until [`Self::deregister`] and until the
    /// operations that peers have started on it have ended.
    pub unsafe fn register(&self, exposed: Exposed) -> Result<Option<Box<Registration>>, Error> {
        let (buffer, peer) = match exposed {
            Exposed::Window(buffer) | Exposed::Attached(buffer) => (buffer.read_only(), None),
            Exposed::SendBuffer(buffer, peer) => (buffer, Some(peer)),
            Exposed::ReceiveBuffer(buffer, peer) => (buffer.read_only(), Some(peer)),
        };
        let writable = !matches!(exposed, Exposed::SendBuffer(..));
        let mut wants_devices = peer.map_or(self.uses_devices.load(Relaxed), Peer::has_rails);
        let accelerator = self
            .runtime()
            .accelerator()
            .filter(|gpu| !buffer.is_empty() && gpu.holds(buffer.as_ptr()));
        match peer {
            None => _ = self.helper(),
            // A cached key would let peers write there long after the message. So such puts, which ob1
            // uses only if it cannot get, go in software.
            Some(_) if writable => wants_devices = false,
            // Unless a NIC reads it, its sender copies it out faster than the service would.
            Some(peer) if accelerator.is_some() && !peer.has_rails() => return Ok(None),
            Some(peer) if peer.route.in_place && buffer.len() >= tuning::IN_PLACE_MESSAGE_FROM => {
                self.service.expect_traffic(peer.route.messages.local);
                wants_devices = false;
            }
            Some(peer)
                if peer.has_rails() || (peer.has_cma() && buffer.len() >= tuning::CMA_FROM) => {}
            Some(_) => return Ok(None),
        }
        let handle = Handle {
            base: buffer.address(),
            len: buffer.len() as u64,
            region: if matches!(exposed, Exposed::Attached(_)) { Handle::ATTACHED } else { 0 },
            is_message: peer.is_some().into(),
            ..Handle::NONE
        };
        let mut registration = Box::new(Registration { handle, devices: Default::default() });
        if wants_devices
            && !buffer.is_empty()
            && let Err(failure) =
                self.register_with_devices(&mut registration, (buffer, accelerator), peer)
        {
            match failure {
                NotRegistered::Failed(error) if peer.is_none() => return Err(error),
                NotRegistered::Failed(error) => self.shared.warn_of_registration(&error),
                NotRegistered::OutOfReach => {}
            }
            // Without keys, peers reach it in software, and a message is then better sent in frames.
            if !writable {
                return Ok(None);
            }
        }
        // SAFETY: from the caller.
        let add = |regions: &mut super::mr::Regions| unsafe {
            regions.add(registration.handle, writable, accelerator)
        };
        let region = self.service.with_regions(add).ok_or(Error::TooManyRegions)?;
        registration.handle.region = region;
        if let Some(page) = self.shared.page.as_ref().filter(|_| accelerator.is_none()) {
            page.show(region, writable);
        }
        Ok(Some(registration))
    }

    #[expect(clippy::boxed_local, reason = "it ends what `register` began")]
    pub fn deregister(&self, registration: Box<Registration>) {
        let Registration { handle, devices } = *registration;
        if let Some(page) = &self.shared.page {
            page.hide(handle.region);
        }
        self.service.with_regions(|regions| regions.remove(handle.region));
        if handle.is_attached() {
            self.keep_keys_of_shared_pages(devices);
        }
    }

    /// A peer may be using a detached region's keys for a page that another attached region shares. A
    /// NIC cannot look for that one by address, so the keys stay valid for as long as it is attached.
    fn keep_keys_of_shared_pages(&self, devices: DeviceRegistrations) {
        let mut kept = self.detached.lock();
        kept.extend(devices.into_iter().flatten());
        kept.retain(|old| {
            self.service.with_regions(|regions| regions.is_attached_within(&old.range))
        });
        let excess = kept.len().saturating_sub(tuning::DETACHED_KEYS);
        kept.drain(..excess);
    }

    /// The handle of a window around one of our own words, if a NIC does the atomics on that word.
    pub fn native_handle(&self, peer: &Peer, address: u64, width: Width) -> Option<Handle> {
        let find =
            || self.service.with_regions(|all| all.native_handle(address, width.bytes() as u64));
        (peer.is_self && peer.route.atomics.is_native(width, address)).then(find).flatten()
    }

    /// A message is registered only with the devices that its `reader` will use. One device that refuses
    /// is left out, unless it does the atomics on a window.
    fn register_with_devices(
        &self,
        registration: &mut Registration,
        memory: Memory,
        reader: Option<&Peer>,
    ) -> Result<(), NotRegistered> {
        let rails = if memory.0.len() >= tuning::STRIPE_FROM { MAX_RAILS } else { 1 };
        let is_used = |index| {
            reader.is_none_or(|peer| {
                peer.route.rails.iter().flatten().take(rails).any(|rail| rail.lanes.local == index)
            })
        };
        let mut outcome = Ok(());
        for (lane, index) in self.plan().lanes.iter().zip(0..).filter(|&(_, index)| is_used(index))
        {
            if let Some(slot) = lane.key_slot {
                let does_atomics =
                    self.shared.address.atomics.is_some_and(|atomics| atomics.lane == index);
                let access = match reader {
                    Some(_) => Access::Get,
                    None if does_atomics => Access::Atomics,
                    None => Access::PutAndGet,
                };
                match self.add_key(registration, memory, (index, slot), access) {
                    Err(failure) if access == Access::Atomics => return Err(failure),
                    result => outcome = outcome.and(result),
                }
            }
        }
        outcome.or_else(
            |failure| if registration.handle.key_mask == 0 { Err(failure) } else { Ok(()) },
        )
    }

    fn add_key(
        &self,
        Registration { handle, devices }: &mut Registration,
        (buffer, accelerator): Memory,
        (lane, slot): (u8, u8),
        access: Access,
    ) -> Result<(), NotRegistered> {
        let (lanes, rcache) = (&*self.shared.lanes, &self.shared.rcache);
        // osc/rdma rounds its accesses outward to 8 bytes, and takes attached regions for whole pages.
        let unit = if handle.is_attached() { os::page_size() } else { 8 };
        let memory = match (accelerator, access) {
            (Some(gpu), _) => rcache
                .register_on_device((lanes, lane), (buffer.on_device(), gpu), access)
                .ok_or(NotRegistered::OutOfReach)?,
            (None, Access::Get) => rcache.register(lanes, lane, buffer, false)?,
            (None, _) => rcache.expose((lanes, lane), (buffer, unit), access)?,
        };
        let key = memory
            .pack_key()
            .map_err(|cause| NotRegistered::failed((lanes, lane), &memory.range, cause))?;
        if access != Access::Get {
            // SAFETY: it is not in the cache, and a registration only keeps it.
            self.service.with_regions(|regions| unsafe { regions.add_key(slot, key, &memory) });
        }
        handle.keys[usize::from(slot)] = key;
        handle.key_mask |= 1 << slot;
        devices[usize::from(slot)] = Some(memory);
        Ok(())
    }
}
