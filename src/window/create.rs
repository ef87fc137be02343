//! Making and freeing a window. Each rank makes its part, and one exchange of offers joins the parts.

use super::client::Windows;
use super::error::{Error, Result};
use super::exposure::Exposure;
use super::memory::Memory;
use super::origin::Window;
use super::state::{Members, State};
use super::target::Target;
use crate::engine::{Counter, Exposed, Local, Registration};
use crate::mem::BufferMut;
use crate::proto::wire::Name;
use crate::proto::wire::window::Offer;
use std::sync::Arc;
use zerocopy::FromZeros;

#[derive(Clone, Copy)]
pub enum Flavor<'a> {
    /// It may be a GPU's.
    Created(BufferMut<'a>),
    Allocated {
        len: usize,
        alignment: usize,
    },
    Dynamic,
}

/// This rank's part of a window that is being made. Peers may use it as soon as they have its offer.
pub struct Part {
    pub offer: Offer,
    own: Arc<Exposure>,
    registration: Box<Registration>,
    is_allocated: bool,
    is_dynamic: bool,
}

impl Windows {
    /// `wants_native_atomics` is the info key `acc_single_intrinsic`.
    ///
    /// # Safety
    /// A created window's buffer stays valid until the window is freed, or [`Self::join`] has failed.
    pub unsafe fn make_part(
        &self,
        flavor: Flavor,
        unit: isize,
        wants_native_atomics: bool,
    ) -> Result<Part> {
        let engine = &self.engine;
        let (memory, arena) = match flavor {
            _ if !(1..=u32::MAX as isize).contains(&unit) => return Error::Unit(unit).raise(),
            // SAFETY: from the caller.
            Flavor::Created(buffer) => (unsafe { Memory::created(buffer) }, None),
            Flavor::Allocated { len, alignment } => {
                (Memory::allocate(len, alignment, self.arena())?, self.arena())
            }
            Flavor::Dynamic => (Memory::dynamic(), None),
        };
        self.note_device(&memory, memory.buffer());
        // SAFETY: the memory outlives the registration, which `withdraw` ends.
        let registration = unsafe { engine.register(Exposed::Window(memory.buffer())) }?;
        let registration = registration.expect("a window is always registered");
        let (own, handle) = (Arc::new(Exposure::new(memory)), registration.handle());
        engine
            .service()
            .hold(|held| self.exposures.borrow_mut(held).insert(handle.region, own.clone()));
        let wants_native_atomics = wants_native_atomics && own.memory.accelerator.get().is_none();
        let is_native = wants_native_atomics && engine.has_native_atomics() && handle.key_mask != 0;
        let offer = Offer {
            job: engine.name().job,
            rank: engine.name().rank,
            handle,
            unit: unit as u32,
            flags: arena.map_or(0, |_| Offer::MAPPABLE)
                | if is_native { Offer::NATIVE_ATOMICS } else { 0 },
            machine: engine.machine(),
            arena: arena.map_or(FromZeros::new_zeroed(), |arena| arena.shared),
        };
        Ok(Part {
            offer,
            own,
            registration,
            is_allocated: matches!(flavor, Flavor::Allocated { .. }),
            is_dynamic: matches!(flavor, Flavor::Dynamic),
        })
    }

    /// `offers` are those of all ranks, ours at `rank`. A rank without a part has offered zeros.
    pub fn join(self: &Arc<Self>, part: Part, rank: usize, offers: &[Offer]) -> Result<Window> {
        let Part { offer, own, registration, is_allocated, is_dynamic } = part;
        let members = match Members::of(offers) {
            Ok(members) => members,
            Err(error) => {
                self.withdraw(registration);
                return Err(error);
            }
        };
        let near = offers
            .iter()
            .filter(|other| other.machine == offer.machine && other.flags & Offer::MAPPABLE != 0);
        self.arenas.lock().extend(near.map(|o| (Name { job: o.job, rank: o.rank }, o.arena)));
        let state = self.engine.with_first_context(|first| {
            first.counters().add(Counter::Windows, 1);
            Local::new(first.held(), State { targets: members, ..State::default() }).into()
        });
        let (client, ranks) = (self.clone(), offers.len());
        Ok(Window {
            engine: self.engine.clone(),
            state,
            client,
            own,
            registration,
            rank,
            ranks,
            is_allocated,
            is_dynamic,
        })
    }

    fn note_device(&self, memory: &Memory, part: BufferMut) {
        let accelerator = self.engine.runtime().accelerator();
        if let Some(gpu) = accelerator.filter(|gpu| !part.is_empty() && gpu.holds(part.as_ptr())) {
            memory.accelerator.get_or_init(|| gpu);
        }
    }

    fn withdraw(&self, registration: Box<Registration>) {
        let number = registration.handle().region;
        self.engine.service().hold(|held| self.exposures.borrow_mut(held).remove(&number));
        self.engine.deregister(registration);
    }
}

impl Window {
    pub fn base(&self) -> *mut u8 {
        self.own.memory.buffer().as_ptr()
    }

    /// # Safety
    /// `buffer` stays valid until it is detached, or the window is freed.
    pub unsafe fn attach(&self, buffer: BufferMut) -> Result {
        self.client.note_device(&self.own.memory, buffer);
        // SAFETY: from the caller.
        unsafe { self.own.memory.attach(buffer) }
    }

    /// An access that is running on the buffer ends first.
    pub fn detach(&self, address: u64) -> Result {
        self.own.memory.detach(address)
    }

    /// Ends any epoch that is open, and waits for the other ranks. If the job `has_finished`, they may be
    /// gone, and it does neither. The window is freed even if this fails.
    pub fn free(self, has_finished: bool) -> Result {
        let outcome = if has_finished { Ok(()) } else { self.end_epochs().and(self.barrier()) };
        let scopes: Vec<_> = self.locked(|locked| {
            let mut addressees = self.client.addressees.borrow_mut(locked.context.held());
            let retire = |target: Box<Target>| {
                // A reply that is still on its way must not find another target under this number.
                match target.is_idle() {
                    true => _ = addressees.remove(target.envelope.target as usize),
                    false => addressees[target.envelope.target as usize] = None,
                }
                target.direct.scope.and_then(Arc::into_inner)
            };
            std::mem::take(&mut locked.state.targets).into_targets().filter_map(retire).collect()
        });
        // Their errors have been returned already.
        for scope in scopes.into_iter().filter(|_| !has_finished) {
            _ = self.engine.close_scope(scope);
        }
        self.client.withdraw(self.registration);
        outcome
    }
}
