//! Carries out origins' requests, in the service.

use super::exposure::{Exposure, Exposures};
use super::kernel::{Kernel, Library};
use crate::engine::{Channel, Held, Server};
use crate::mem::{Buffer, BufferMut};
use crate::proto::wire::Malformed;
use crate::proto::wire::window::{Envelope, Received, Reply, Request, Requests};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Up to this many fetched bytes take a detour through the stack, and not through the open frame.
const SHORT_REPLY: usize = 24;

pub struct WindowServer {
    pub exposures: Exposures,
    pub library: Arc<dyn Library>,
}

impl Server for WindowServer {
    #[inline]
    fn serve(&self, held: Held, frame: &[u8], replies: &Channel) -> Result<usize, Malformed> {
        let (exposures, library) = (&*self.exposures.borrow_mut(held), &self.library);
        let mut serving = Serving {
            exposures,
            library,
            replies,
            last: (0, None),
            accesses: 0,
            will_release: false,
        };
        serving.handle_all(Requests::of(frame)).map(|()| serving.accesses)
    }
}

/// The serving of one frame.
struct Serving<'a> {
    exposures: &'a FxHashMap<u32, Arc<Exposure>>,
    library: &'a Arc<dyn Library>,
    replies: &'a Channel<'a>,
    /// The window of the last request.
    last: (u32, Option<&'a Exposure>),
    accesses: usize,
    /// Whether the requests are guarded by a lock that is released after them, with a reply of its own.
    will_release: bool,
}

impl Serving<'_> {
    #[inline(always)]
    fn handle_all(&mut self, mut requests: Requests) -> Result<(), Malformed> {
        while !requests.is_at_end() {
            requests.handle_next(
                #[inline(always)]
                |received, rest| self.handle(received, rest),
            )?;
        }
        Ok(())
    }

    #[inline(always)]
    fn handle(&mut self, received: Received, rest: &mut Requests) -> Result<(), Malformed> {
        let Received { envelope: Envelope { window, target }, request, mut wants_reply, data } =
            received;
        if self.last.0 != window {
            self.last = (window, self.exposures.get(&window).map(|exposure| &**exposure));
        }
        // Only a rank that is ending frees a window without its peers, and they need no answer then.
        let Some(exposure) = self.last.1 else { return Ok(()) };
        match request {
            Request::Access { action, offset, blocks } => {
                let kernel = Kernel::of(action).ok_or(Malformed::Field("operation"))?;
                let Some(reach) = exposure.memory.reach(offset, blocks) else {
                    let (len, answers) = (blocks.extent() as u64, wants_reply || action.fetches());
                    self.append(target, Reply::Refused { offset, len, answers });
                    return Ok(());
                };
                self.accesses += 1;
                if action.fetches() {
                    return self.reply_with(
                        target,
                        blocks.size(),
                        rest,
                        #[inline(always)]
                        |fetched| reach.apply(kernel, data.into(), fetched, self.library),
                    );
                }
                reach.apply(kernel, data.into(), Buffer::EMPTY, self.library);
            }
            Request::Lock { .. } if self.will_release => return Err(Malformed::Field("lock")),
            Request::Lock { lock, guarded, .. } if !exposure.memory.try_lock(lock) => {
                rest.split_off(guarded)?;
                self.append(target, Reply::Busy);
            }
            Request::Lock { releases: false, .. } => self.append(target, Reply::Granted),
            Request::Lock { lock, guarded, .. } => {
                self.will_release = true;
                let outcome = rest.split_off(guarded).and_then(|guarded| self.handle_all(guarded));
                exposure.memory.unlock(lock);
                (self.will_release, wants_reply) = (false, true);
                outcome?;
            }
            _ => exposure.note(request),
        }
        if wants_reply { self.reply_with(target, 0, rest, |_| {}) } else { Ok(()) }
    }

    /// Answers with `len` bytes that `fill` writes. A short answer that nothing follows leaves at once.
    #[inline(always)]
    fn reply_with(
        &self,
        target: u32,
        len: usize,
        rest: &Requests,
        fill: impl Fn(BufferMut),
    ) -> Result<(), Malformed> {
        let head = Reply::done(target, len);
        if len <= SHORT_REPLY {
            let mut reply = [0; Reply::HEAD + SHORT_REPLY];
            let reply = &mut reply[..Reply::HEAD + len];
            reply[..Reply::HEAD].copy_from_slice(&head);
            fill((&mut reply[Reply::HEAD..]).into());
            if !(rest.is_at_end() && !self.will_release && self.replies.try_send(reply)) {
                self.replies.append(reply.len(), |frame| Buffer::from(&*reply).append_to(frame));
            }
        } else if len <= self.replies.max_record() - Reply::HEAD {
            self.replies.write(Reply::HEAD + len, |mut reply| {
                reply.take(Reply::HEAD).write(&head);
                fill(reply);
            });
        } else {
            return Err(Malformed::Field("length"));
        }
        Ok(())
    }

    #[inline(never)]
    fn append(&self, target: u32, reply: Reply) {
        self.replies.append(Reply::LONGEST, |frame| reply.append(target, frame));
    }
}
