//! Starts puts, gets and accumulating calls: on mapped memory, or as requests to the target's service.

use super::error::{Error, Result};
use super::kernel::Kernel;
use super::memory::Memory;
use super::origin::{Locked, Window};
use super::request::Request;
use super::settle::Level;
use super::target::{Awaited, Fetch, Gate, Target};
use super::transfer::{Access, Layouts};
use crate::engine::{Channel, Context, Counter, SendMode};
use crate::mem::{self, Buffer, Element, Layout, LentMut, Operator, Strided};
use crate::proto::wire::window as wire;

/// The CPU accumulates at most this much under one hold of the lock.
pub(super) const LOCAL_PART: usize = 16 << 10;
/// A request has at most this much, so that the target works on one while the next travels.
const REMOTE_PART: usize = 64 << 10;
/// Rows from this length on are worth an operation of the engine each.
const LONG_ROW: usize = 4 << 10;
/// The most that one request checks.
const CHECKED_PART: usize = 1 << 30;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Path {
    Mapped,
    Requests,
    Direct,
    NativeAtomics,
}

impl Target {
    /// `row` is how long the access's blocks are, as far as that matters to the engine.
    #[inline(always)]
    pub(super) fn path(&self, kernel: Kernel, row: usize) -> Path {
        match self.memory {
            _ if self.has_native_atomics && kernel.is_on_words => Path::NativeAtomics,
            Some(_) => Path::Mapped,
            None if row >= self.direct_from && !kernel.is_atomic() => Path::Direct,
            None => Path::Requests,
        }
    }
}

impl Window {
    /// Starts any access. It may wait for a lock or a post, and for room on the lane.
    pub fn access(&self, access: Access, layouts: Layouts, request: Option<Request>) -> Result {
        let Access { kernel, rank, displacement, size, .. } = access;
        let local = if kernel.fetches() { &layouts.into } else { &layouts.from };
        let row = match local.is_contiguous() && layouts.target.is_contiguous() {
            true => size,
            false if kernel.is_atomic() => 0,
            false => Some(local.mean_block().min(layouts.target.mean_block()))
                .filter(|&row| row >= LONG_ROW)
                .unwrap_or(0),
        };
        let (offset, path) = self.locked(|locked| -> Result<_> {
            let context = locked.context;
            let (target, extent) = (locked.admit(rank)?, layouts.target.extent());
            let locate = || target.locate((displacement, layouts.lower), extent, self.is_dynamic);
            let (offset, mut path) =
                ((size > 0).then(locate).transpose()?, target.path(kernel, row));
            // Over TCP a further copy costs less than the round trips for the lock and the unlock.
            if path == Path::Direct && target.gate == Gate::NeedsLock {
                let channel = context.channel(&target.peer);
                if channel.is_tcp() && target.can_guard(&channel, wire::Request::LONGEST + size) {
                    path = Path::Requests;
                }
            }
            count(context, path);
            Ok((offset, path))
        })?;
        let Some(offset) = offset else { return Ok(()) };
        if access.is_on_device && path != Path::Direct {
            return self.stage(access, layouts, request);
        }
        if path != Path::Requests || request.is_some() {
            self.open_gate(rank)?;
        }
        if matches!(path, Path::Direct | Path::NativeAtomics)
            && self.locked(|locked| locked.state.targets[rank].is_stale)
        {
            self.settle(rank, Level::Remote)?;
        }
        match path {
            Path::Mapped => self.locked(|locked| {
                let memory = locked.state.targets[rank].memory.as_deref().expect("it is mapped");
                self.access_mapped(memory, offset, access, layouts)
            }),
            Path::Requests => self.send_requests(offset, access, layouts, request),
            Path::Direct => self.start_direct(offset, &access, &layouts, request),
            Path::NativeAtomics => self.run_native_atomics(offset, &access, &layouts),
        }
    }

    fn access_mapped(
        &self,
        memory: &Memory,
        offset: u64,
        access: Access,
        layouts: Layouts,
    ) -> Result {
        let (Access { kernel, rank, size, from, into, .. }, mut done) = (access, 0);
        let Layouts { from: source, into: result, target, .. } = layouts;
        let reach = |(displacement, blocks): (usize, Strided)| {
            let (address, len) = (offset.wrapping_add(displacement as u64), blocks.extent() as u64);
            memory.reach(address, blocks).ok_or(Error::Unattached { rank, address, len })
        };
        if self.is_dynamic {
            target.parts(usize::MAX).try_for_each(|part| reach(part).map(drop))?;
        }
        let (from, fetch) = (from.buffer(), fetch_of(kernel, into, result, size, None));
        // What cannot be used where it lies takes a detour through a packed copy.
        let overlaps = from.as_ptr() == fetch.into.buffer().as_ptr();
        let packs = kernel.sends() && (overlaps || !source.is_contiguous());
        let unpacks = kernel.fetches() && !fetch.is_plain();
        let is_one_copy = !(packs || unpacks || kernel.is_atomic());
        let limit = if is_one_copy { size } else { kernel.whole_elements(LOCAL_PART) };
        let (mut packed, mut fetched) = (Vec::new(), Vec::new());
        while done < size {
            let part @ (_, blocks) = target.part(done, limit.min(size - done));
            let (sent, got) = kernel.lengths(blocks.size());
            let data = if packs {
                packed.resize(sent, 0);
                source.pack(from, done, packed.as_mut_slice().into());
                packed.as_slice().into()
            } else {
                from.slice(done.min(from.len()), sent)
            };
            if unpacks {
                fetched.resize(got, 0);
                reach(part)?.apply(
                    kernel,
                    data,
                    fetched.as_mut_slice().into(),
                    &self.client.library,
                );
                fetch.store(done, fetched.as_slice().into());
            } else {
                let into = fetch.into.buffer().slice(done.min(fetch.into.len()), got);
                reach(part)?.apply(kernel, data, into, &self.client.library);
            }
            done += blocks.size();
        }
        Ok(())
    }

    fn send_requests(
        &self,
        offset: u64,
        access: Access,
        layouts: Layouts,
        request: Option<Request>,
    ) -> Result {
        let Access { kernel, rank, size, from, into, .. } = access;
        let Layouts { from: source, into: result, target: blocks, .. } = layouts;
        let whole =
            Whole { kernel, size, offset, from: from.buffer(), source: &source, blocks: &blocks };
        if self.is_dynamic {
            self.check_attached(rank, whole)?;
        }
        let (mut fetch, mut key, mut done) =
            (Some(fetch_of(kernel, into, result, size, request)), None, 0);
        self.wait(|locked| {
            let target = &mut locked.state.targets[rank];
            target.check()?;
            if let Some(fetch) = fetch.take_if(|_| kernel.fetches()) {
                key = Some(target.fetches.insert(fetch));
            }
            whole.send_some(locked, rank, key, &mut done)
        })
    }

    /// A refused request changes nothing. So an access that takes several has them all checked first.
    #[inline(never)]
    fn check_attached(&self, rank: usize, whole: Whole) -> Result {
        let limit = self.locked(|locked| {
            whole.limit(&locked.context.channel(&locked.state.targets[rank].peer))
        });
        if whole.blocks.part(0, limit).1.size() >= whole.size {
            return Ok(());
        }
        let (check, mut done) = (Whole { kernel: Kernel::CHECK, ..whole }, 0);
        self.wait(|locked| check.send_some(locked, rank, None, &mut done))?;
        self.settle(rank, Level::Remote)
    }
}

impl Target {
    #[inline(always)]
    pub(super) fn can_take(&self, channel: &Channel, len: usize) -> bool {
        self.has_credit()
            && if self.gate == Gate::Open {
                channel.has_room(len)
            } else {
                self.can_guard(channel, len)
            }
    }
}

/// An access that travels as requests.
#[derive(Clone, Copy)]
struct Whole<'a> {
    kernel: Kernel,
    size: usize,
    offset: u64,
    from: Buffer<'a>,
    source: &'a Layout,
    blocks: &'a Layout,
}

impl Whole<'_> {
    /// The most packed bytes in one request, or in its reply.
    fn limit(self, channel: &Channel) -> usize {
        match self.kernel.action {
            wire::Action::Check => CHECKED_PART,
            _ => self
                .kernel
                .whole_elements(REMOTE_PART.min(channel.max_record() - wire::Request::LONGEST)),
        }
    }

    /// Adds one request, with `len` packed bytes from `offset` on.
    fn write(
        self,
        target: &mut Target,
        channel: &Channel,
        head: &[u8],
        (offset, len): (usize, usize),
    ) {
        let whole = head.len() + len;
        if target.keeps_requests() || whole <= channel.max_shared() {
            return target.append(channel, whole, |frame| {
                Buffer::from(head).append_to(frame);
                match self.source.is_contiguous() && len > 0 {
                    true => self.from.slice(offset, len).append_to(frame),
                    false => self.source.pack(self.from, offset, mem::extend(frame, len)),
                }
            });
        }
        target.last_request = None;
        if self.source.is_contiguous() {
            return channel.send_parts(head, self.from.slice(offset, len));
        }
        channel.write(whole, |mut request| {
            request.take(head.len()).write(head);
            self.source.pack(self.from, offset, request);
        });
    }

    /// Sends the packed bytes from `done` on, as far as there is room. True if that was all.
    fn send_some(
        self,
        locked: &mut Locked,
        rank: usize,
        fetch: Option<usize>,
        done: &mut usize,
    ) -> Result<bool> {
        let (target, action) = (&mut locked.state.targets[rank], self.kernel.action);
        let channel = locked.context.channel(&target.peer);
        let limit = self.limit(&channel);
        target.check()?;
        while *done < self.size {
            let (displacement, blocks) = self.blocks.part(*done, limit.min(self.size - *done));
            let (sent, len) = (self.kernel.lengths(blocks.size()).0, blocks.size());
            if !target.can_take(&channel, wire::Request::LONGEST + sent) {
                if target.gate != Gate::Open
                    && target.open_gate(locked.context, &locked.window.own)?
                {
                    continue;
                }
                break;
            }
            // A flush could not share this frame, and over TCP one of its own costs a system call.
            let wants_reply =
                channel.is_tcp() && sent > channel.max_shared() && *done + len == self.size;
            let offset = self.offset.wrapping_add(displacement as u64);
            let head = target.encode(wire::Request::Access { action, offset, blocks }, wants_reply);
            let head = &head.bytes[..head.len];
            self.write(target, &channel, head, (*done, sent));
            match fetch {
                Some(fetch) => target.expect(Awaited::Part { fetch, offset: *done, len }),
                None if wants_reply => target.expect(Awaited::Bytes(LentMut::EMPTY)),
                None => target.is_dirty = true,
            }
            *done += len;
        }
        channel.send(SendMode::Aggregate);
        Ok(*done == self.size)
    }
}

fn fetch_of(
    kernel: Kernel,
    into: LentMut,
    layout: Layout,
    size: usize,
    request: Option<Request>,
) -> Fetch {
    let has_gap = kernel.reduction().filter(|how| how.element == Element::ShortPair);
    let replace =
        has_gap.and_then(|how| mem::combine(Operator::Replace, how.element, how.size.into()));
    Fetch { into, layout, replace, unanswered: size, request }
}

impl Fetch {
    /// Whether its packed bytes can be written where they belong.
    fn is_plain(&self) -> bool {
        self.layout.is_contiguous() && self.replace.is_none()
    }
}

#[inline(always)]
pub(super) fn count(context: &Context, path: Path) {
    let counters = context.counters();
    counters.add(Counter::WindowOperations, 1);
    if path == Path::Mapped {
        counters.add(Counter::MappedOperations, 1);
    }
}
