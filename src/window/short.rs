//! The commonest calls by the shortest way: those that are valid and have nothing to wait for, and whose
//! bytes are few and contiguous. Each returns false if it has done nothing, and the general way must.

use super::access::{LOCAL_PART, Path, count};
use super::error::Result;
use super::kernel::Kernel;
use super::origin::{Locked, Window};
use super::settle::Level;
use super::target::{Awaited, Gate};
use crate::engine::{Context, SendMode};
use crate::mem::{Lent, LentMut, Strided};
use crate::proto::wire::window::{self as wire, Lock};

/// `size` contiguous bytes of a target. `from` and `into` are empty unless the kernel needs them.
pub struct Short {
    pub kernel: Kernel,
    pub rank: usize,
    pub displacement: isize,
    pub size: usize,
    /// Only a put's source is kept after the call.
    pub from: Lent,
    pub into: LentMut,
}

impl Window {
    /// For a mapped target, in a process without threads.
    #[inline(always)]
    pub fn try_mapped(&self, access: &Short) -> bool {
        let &Short { kernel, rank, displacement, size, ref from, ref into } = access;
        let from = from.buffer();
        self.is_allocated
            && self
                .try_alone(
                    #[inline(always)]
                    |locked: &mut Locked| {
                        let target = locked.state.targets.get_mut(rank)?;
                        let memory = target.memory.as_deref()?;
                        let overlaps = kernel.fetches() && from.as_ptr() == into.buffer().as_ptr();
                        let is_plain = !(target.has_native_atomics
                            || overlaps
                            || (kernel.is_atomic() && size > LOCAL_PART));
                        (target.gate == Gate::Open && is_plain).then_some(())?;
                        let block = memory
                            .block((displacement as u64).checked_mul(target.unit as u64)?, size)?;
                        count(locked.context, Path::Mapped);
                        memory.apply(
                            kernel,
                            std::iter::once(block),
                            from,
                            into.buffer(),
                            &self.client.library,
                        );
                        Some(())
                    },
                )
                .is_some()
    }

    /// For any target.
    #[inline(always)]
    pub fn try_short(&self, access: Short) -> bool {
        self.locked(
            #[inline(always)]
            |locked| locked.try_short(access),
        )
        .is_some()
    }

    /// For the process's only lock on the window, if it has no threads.
    #[inline(always)]
    pub fn try_lock(&self, rank: usize, lock: Lock) -> bool {
        self.try_alone(
            #[inline(always)]
            |Locked { state, .. }: &mut Locked| {
                let target = state.targets.get_mut(rank).filter(|_| state.epoch.is_closed())?;
                target.gate = match &target.memory {
                    Some(memory) => memory.try_lock(lock).then_some(Gate::Open)?,
                    None => Gate::NeedsLock,
                };
                target.lock = Some(lock);
                state.active.push(rank);
                state.epoch.lock().ok()
            },
        )
        .is_some()
    }

    /// Ends such a lock, if its target is mapped.
    #[inline(always)]
    pub fn try_unlock(&self, rank: usize) -> bool {
        self.try_alone(
            #[inline(always)]
            |locked: &mut Locked| {
                let state = &mut *locked.state;
                (state.epoch.has_locks() && state.active == [rank]).then_some(())?;
                state.targets.get_mut(rank).filter(|target| target.is_settled_by_cpu())?.close();
                state.active.clear();
                state.epoch.unlock();
                Some(locked.count_quick_call())
            },
        )
        .map(|count| self.keep_moving(count))
        .is_some()
    }

    /// For a mapped target, in a process without threads.
    #[inline(always)]
    pub fn try_flush(&self, rank: usize, level: Level) -> bool {
        let Some(count) = self.try_alone(
            #[inline(always)]
            |locked: &mut Locked| {
                let is_passive = locked.state.epoch.is_passive();
                let is_settled = locked.state.targets.get_mut(rank)?.is_settled_by_cpu();
                (is_passive && is_settled).then(|| locked.count_quick_call())
            },
        ) else {
            return false;
        };
        level.order();
        self.keep_moving(count);
        true
    }

    /// For a target whose requests, or whose direct accesses, are all that is unsettled. Unlike the others, it waits.
    #[inline(never)]
    pub fn flush_requests(&self, rank: usize, level: Level) -> Result {
        let ask = self.try_alone(
            #[inline(always)]
            |Locked { state, context, .. }| {
                let target = state.targets.get_mut(rank).filter(|_| state.epoch.is_passive())?;
                let is_plain = target.gate == Gate::Open && target.direct.is_flushed();
                let is_due = if target.is_dirty {
                    level == Level::Remote
                } else {
                    target.answered() < target.last_fetch
                };
                (is_plain && is_due && !target.is_lost()).then_some(())?;
                let channel = context.channel(&target.peer);
                if target.is_dirty {
                    target.ask_for_flush(&channel);
                }
                target.send_now(&channel);
                Some(target.asked)
            },
        );
        let Some(answers) = ask else { return self.flush_without_requests(rank, level) };
        self.wait(
            #[inline(always)]
            |locked| {
                let target = &mut locked.state.targets[rank];
                if target.answered() < answers {
                    return Ok(false);
                }
                target.is_stale = false;
                target.check().and(target.take_refusal()).map(|()| true)
            },
        )
    }

    #[inline(never)]
    fn flush_without_requests(&self, rank: usize, level: Level) -> Result {
        let has_only_direct = self.try_alone(|Locked { state, .. }| {
            let target = state.targets.get_mut(rank).filter(|_| state.epoch.is_passive())?;
            let is_plain = target.gate == Gate::Open && target.memory.is_none();
            (is_plain && !target.direct.is_flushed() && target.is_settled_by_requests(level))
                .then_some(())
        });
        if has_only_direct.is_some() { self.flush_direct(rank) } else { self.flush(rank, level) }
    }

    #[inline(always)]
    fn try_alone<R>(&self, work: impl FnOnce(&mut Locked) -> Option<R>) -> Option<R> {
        self.locked_in(self.engine.only_context()?, work)
    }
}

impl Locked<'_> {
    #[inline(always)]
    fn try_short(&mut self, access: Short) -> Option<()> {
        let (Short { kernel, rank, displacement, size, from: lent, into }, window) =
            (access, self.window);
        let from = lent.buffer();
        let context: &Context = self.context;
        let mut target =
            self.state.targets.get_mut(rank).filter(|_| size.wrapping_sub(1) < LOCAL_PART)?;
        if target.gate == Gate::Closed {
            target = self.admit(rank).ok()?;
        }
        let offset = (displacement as u64).checked_mul(target.unit as u64)?;
        let path = target.path(kernel, size);
        match (path, &target.memory) {
            (Path::Mapped, Some(memory)) => {
                let overlaps = kernel.fetches() && from.as_ptr() == into.buffer().as_ptr();
                let block = memory
                    .block(offset, size)
                    .filter(|_| target.gate == Gate::Open && !overlaps)?;
                memory.apply(
                    kernel,
                    std::iter::once(block),
                    from,
                    into.buffer(),
                    &window.client.library,
                );
            }
            (Path::Requests, _) => {
                let end = offset.checked_add(size as u64)?;
                ((end <= target.handle.len || window.is_dynamic) && !target.is_lost())
                    .then_some(())?;
                let (channel, len) =
                    (context.channel(&target.peer), wire::Request::LONGEST + from.len());
                let is_short =
                    wire::Request::LONGEST + size.max(from.len()) <= channel.max_shared();
                (is_short && target.can_take(&channel, len)).then_some(())?;
                let blocks = Strided::one_block(size);
                let head = target
                    .encode(wire::Request::Access { action: kernel.action, offset, blocks }, false);
                target.append(
                    &channel,
                    len,
                    #[inline(always)]
                    |frame| {
                        head.append_to(frame);
                        from.append_to(frame);
                    },
                );
                channel.send(SendMode::Aggregate);
                match kernel.fetches() {
                    true => target.expect(Awaited::Bytes(into)),
                    false => target.is_dirty = true,
                }
            }
            _ => {
                let end = offset.checked_add(size as u64)?;
                let is_plain = target.gate == Gate::Open && !(target.is_stale || window.is_dynamic);
                (is_plain && end <= target.handle.len).then_some(())?;
                self.try_direct(
                    Short { kernel, rank, displacement, size, from: lent, into },
                    offset,
                )?
            }
        }
        count(context, path);
        Some(())
    }
}
