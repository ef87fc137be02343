//! Starts puts, gets and accumulating calls: on mapped memory, or as requests to the target's service.

use super::error::{Error, Result};
use super::kernel::Kernel;
use super::memory::Memory;
use super::origin::{Locked, Window};
use super::request::Request;
use super::settle::Level;
use super::target::{Awaited, Fetch, Gate, Target};
use super::transfer::{Access, Layouts};
use crate::engine::{Channel, Counter, SendMode};
use crate::mem::{self, Buffer, BufferMut, Element, Layout, LentMut, Operator, Strided};
use crate::proto::wire::window as wire;

/// A contiguous access up to this size fits in one request on every lane.
const SHORT: usize = 64;
/// The CPU accumulates at most this much under one hold of the lock.
const LOCAL_PART: usize = 16 << 10;
/// Rows from this length on are worth an operation of the engine each.
const LONG_ROW: usize = 4 << 10;
/// The most that one request checks.
const CHECKED_PART: usize = 1 << 30;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Path {
    Mapped,
    Requests,
    Direct,
    NativeAtomics,
}

impl Target {
    /// `row` is how long the access's blocks are, as far as that matters to the engine.
    #[inline(always)]
    fn path(&self, kernel: Kernel, row: usize) -> Path {
        match self.memory {
            _ if self.has_native_atomics && kernel.is_on_words => Path::NativeAtomics,
            Some(_) => Path::Mapped,
            None if row >= self.direct_from && !kernel.is_atomic() => Path::Direct,
            None => Path::Requests,
        }
    }
}

impl Window {
    /// Starts an access whose bytes are contiguous on every side.
    #[inline(always)]
    pub fn access(&self, mut access: Access) -> Result {
        let is_done = self.locked(
            #[inline(always)]
            |locked| locked.try_at_once(&mut access),
        )?;
        if is_done { Ok(()) } else { self.access_contiguous(access) }
    }

    #[inline(never)]
    fn access_contiguous(&self, access: Access) -> Result {
        let layouts = Layouts::contiguous(&access);
        self.access_with(access, layouts, None)
    }

    /// Starts any access. It may wait for a lock or a post, and for room on the lane.
    pub fn access_with(
        &self,
        access: Access,
        layouts: Layouts,
        request: Option<Request>,
    ) -> Result {
        let Access { kernel, rank, displacement, size, .. } = access;
        let local = if kernel.fetches() { &layouts.into } else { &layouts.from };
        let row = match local.is_contiguous() && layouts.target.is_contiguous() {
            true => size,
            false if kernel.is_atomic() => 0,
            false => Some(local.mean_block().min(layouts.target.mean_block()))
                .filter(|&row| row >= LONG_ROW)
                .unwrap_or(0),
        };
        let (number, offset, path) = self.locked(|locked| -> Result<_> {
            let number = locked.admit(rank)?;
            let (target, extent) = (&locked.targets[number], layouts.target.extent());
            let locate = || target.locate((displacement, layouts.lower), extent, self.is_dynamic);
            let (offset, path) = ((size > 0).then(locate).transpose()?, target.path(kernel, row));
            count(locked, path);
            Ok((number, offset, path))
        })?;
        let Some(offset) = offset else { return Ok(()) };
        if path != Path::Requests || request.is_some() {
            self.open_gate(number)?;
        }
        if matches!(path, Path::Direct | Path::NativeAtomics)
            && self.locked(|locked| locked.targets[number].is_stale)
        {
            self.settle(number, Level::Remote)?;
        }
        match path {
            Path::Mapped => self.locked(|locked| {
                let memory = locked.targets[number].memory.as_deref().expect("it is mapped");
                self.access_mapped(memory, offset, access, layouts)
            }),
            Path::Requests => self.send_requests(number, offset, access, layouts, request),
            Path::Direct => self.start_direct(number, offset, &access, &layouts, request),
            Path::NativeAtomics => self.run_native_atomics(number, offset, &access, &layouts),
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
            let (sent, got) = lengths(kernel, blocks);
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
                    &*self.client.library,
                );
                fetch.store(done, fetched.as_slice().into());
            } else {
                let into = fetch.into.buffer().slice(done.min(fetch.into.len()), got);
                reach(part)?.apply(kernel, data, into, &*self.client.library);
            }
            done += blocks.size();
        }
        Ok(())
    }

    fn send_requests(
        &self,
        number: usize,
        offset: u64,
        access: Access,
        layouts: Layouts,
        request: Option<Request>,
    ) -> Result {
        let Access { kernel, size, from, into, .. } = access;
        let Layouts { from: source, into: result, target: blocks, .. } = layouts;
        let whole =
            Whole { kernel, size, offset, from: from.buffer(), source: &source, blocks: &blocks };
        if self.is_dynamic {
            self.check_attached(number, whole)?;
        }
        let (mut fetch, mut key, mut done) =
            (Some(fetch_of(kernel, into, result, size, request)), None, 0);
        self.wait(|locked| {
            let target = &mut locked.targets[number];
            target.check()?;
            if let Some(fetch) = fetch.take_if(|_| kernel.fetches()) {
                key = Some(target.fetches.insert(fetch));
            }
            whole.send_some(locked, number, key, &mut done)
        })
    }

    /// A refused request changes nothing. So an access that takes several has them all checked first.
    #[inline(never)]
    fn check_attached(&self, number: usize, whole: Whole) -> Result {
        let limit = self
            .locked(|locked| whole.limit(&locked.context.channel(&locked.targets[number].peer)));
        if whole.blocks.part(0, limit).1.size() >= whole.size {
            return Ok(());
        }
        let (check, mut done) = (Whole { kernel: Kernel::CHECK, ..whole }, 0);
        self.wait(|locked| check.send_some(locked, number, None, &mut done))?;
        self.settle(number, Level::Remote)
    }
}

impl Locked<'_> {
    /// Does the commonest accesses without waiting. False if this is not one.
    #[inline(always)]
    fn try_at_once(&mut self, access: &mut Access) -> Result<bool> {
        let (&mut Access { kernel, rank, displacement, size, .. }, window) =
            (&mut *access, self.window);
        let number = self.admit(rank)?;
        let (target, blocks) = (&mut self.targets[number], Strided::one_block(size));
        let (path, from) = (target.path(kernel, size), access.from.buffer());
        if size.wrapping_sub(1) >= LOCAL_PART {
            return Ok(false);
        }
        let offset = target.locate((displacement, 0), size, window.is_dynamic)?;
        match (path, &target.memory) {
            (Path::Mapped, Some(memory))
                if target.gate == Gate::Open && from.as_ptr() != access.into.buffer().as_ptr() =>
            {
                let Some(reach) = memory.reach(offset, blocks) else { return Ok(false) };
                reach.apply(kernel, from, access.into.buffer(), &*window.client.library);
            }
            (Path::Requests, _) if size <= SHORT => {
                let (channel, len) =
                    (self.context.channel(&target.peer), wire::Request::LONGEST + from.len());
                target.check()?;
                if !target.can_take(&channel, len) {
                    return Ok(false);
                }
                let request = wire::Request::Access { action: kernel.action, offset, blocks };
                let head = target.encode(request, false);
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
                    true => target.expect(Awaited::Bytes(access.into.take(size))),
                    false => target.is_dirty = true,
                }
            }
            _ => return Ok(false),
        }
        count(self, path);
        Ok(true)
    }
}

impl Target {
    #[inline(always)]
    fn can_take(&self, channel: &Channel, len: usize) -> bool {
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
            _ => self.kernel.whole_elements(channel.max_record() - wire::Request::LONGEST),
        }
    }

    /// Sends the packed bytes from `done` on, as far as there is room. True if that was all.
    fn send_some(
        self,
        locked: &mut Locked,
        number: usize,
        fetch: Option<usize>,
        done: &mut usize,
    ) -> Result<bool> {
        let (target, action) = (&mut locked.targets[number], self.kernel.action);
        let channel = locked.context.channel(&target.peer);
        let limit = self.limit(&channel);
        target.check()?;
        while *done < self.size {
            let (displacement, blocks) = self.blocks.part(*done, limit.min(self.size - *done));
            let (sent, len) = (lengths(self.kernel, blocks).0, blocks.size());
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
            let fill = |mut request: BufferMut| {
                request.take(head.len()).write(head);
                self.source.pack(self.from, *done, request);
            };
            if target.gate == Gate::NeedsLock {
                target.append(&channel, 0, |frame| fill(mem::extend(frame, head.len() + sent)));
            } else if sent > 0 && self.source.is_contiguous() {
                channel.write_parts(head, self.from.slice(*done, sent));
            } else {
                channel.write(head.len() + sent, fill);
            }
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

/// The bytes that an access of these blocks sends, and those that it fetches.
#[inline]
fn lengths(kernel: Kernel, blocks: Strided) -> (usize, usize) {
    (blocks.size() * kernel.action.operands(), blocks.size() * usize::from(kernel.fetches()))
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
fn count(locked: &Locked, path: Path) {
    let counters = locked.context.held().counters();
    counters.add(Counter::WindowOperations, 1);
    if path == Path::Mapped {
        counters.add(Counter::MappedOperations, 1);
    }
}
