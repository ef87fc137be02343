//! Joins the state of matching to the engine's dedicated context.

use super::outbound::Address;
use super::remote::Remotes;
use super::request::Request;
use super::state::{Inbound, Sink, State};
use crate::engine::{Completion, Dedicated, Status};
use crate::mem::Lent;
use crate::proto::wire::matching::{CANCEL, EAGER, NOTICE, OFFER, PIECE, PieceFrame, STREAM};
use crossbeam_queue::SegQueue;
use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;
use std::sync::Arc;

/// While sends are unfinished, their endpoints are checked once in this many polls that find nothing.
const CHECK_EVERY: u32 = 1 << 14;

pub struct Worker<R: Request> {
    /// Declared first, so that no lane holds a request's buffer once that is dropped.
    pub context: Dedicated,
    state: Rc<RefCell<State<R>>>,
    /// The transfers that are being read, and those of them that have been.
    reading: Cell<usize>,
    read: Arc<SegQueue<u32>>,
    idle_polls: Cell<u32>,
}

// SAFETY: every `Rc` in it points to something that it alone reaches, and none is ever handed out. Any
// thread may have a request.
unsafe impl<R: Request> Send for Worker<R> {}

impl<R: Request> Worker<R> {
    pub fn new(context: Dedicated, credit: usize) -> Self {
        let state = State::new(Remotes::new(context.sender(), credit), context.counters());
        let state = Rc::new(RefCell::new(state));
        let [eager, offers, notices, cancels] = [(); 4].map(|()| state.clone());
        context.register(EAGER, move |frame| eager.borrow_mut().receive_eager(frame));
        context.register(OFFER, move |frame| offers.borrow_mut().receive_offer(frame));
        context.register(NOTICE, move |frame| notices.borrow_mut().receive_notice(frame));
        context.register(CANCEL, move |frame| cancels.borrow_mut().receive_cancel(frame));
        for id in [STREAM, PIECE] {
            let (receiver, placer) = (state.clone(), state.clone());
            context.register(id, move |frame| {
                receiver.borrow_mut().receive_piece(PieceFrame::decode(id, frame)?)
            });
            context.register_placer(id, move |frame, len, fill| {
                if let Ok(frame) = PieceFrame::decode(id, frame) {
                    placer.borrow_mut().place(frame, len, fill);
                }
            });
        }
        let (reading, read, idle_polls) = Default::default();
        Self { context, state, reading, read, idle_polls }
    }

    #[inline(always)]
    pub fn state(&self) -> RefMut<'_, State<R>> {
        self.state.borrow_mut()
    }

    pub fn send(&self, to: Address, request: R, is_synchronous: bool) {
        if self.state().lacks_credit(to, request.size()) {
            self.progress();
        }
        let state = &mut *self.state();
        if let Some(remote) = state.submit(to, request, is_synchronous) {
            state.pump(&self.context, remote);
            // Only the helper would send the copy while the program waits outside our calls.
            if self.context.engine().settings().async_progress {
                state.copy_if_connecting(remote);
            }
            state.remotes.list(remote);
            state.has_work = true;
        }
    }

    /// After a match or a cancellation: tells the other side at once. True if that request has ended.
    #[inline(never)]
    pub fn answer(&self, state: &mut State<R>, id: usize) -> bool {
        let has_ended = R::take_if_last(&mut state.ends.finished, id);
        if state.remotes.has_unsent() {
            self.pump_all(state);
        }
        has_ended
    }

    #[inline(never)]
    pub fn pump_all(&self, state: &mut State<R>) -> u32 {
        let (mut index, mut count) = (0, 0);
        while let Some(remote) = state.remotes.listed(index) {
            count += state.pump(&self.context, remote);
            index += 1;
        }
        state.remotes.unlist_idle();
        count
    }

    /// Returns how many things happened.
    pub fn progress(&self) -> u32 {
        self.progress_and_borrow().0
    }

    #[inline(always)]
    pub fn progress_and_borrow(&self) -> (u32, RefMut<'_, State<R>>) {
        let (mut count, mut state) = (self.context.progress(), self.state());
        if state.has_work || state.remotes.has_unsent() {
            count += self.advance(&mut state, count);
        }
        (count, state)
    }

    pub fn progress_as_helper(&self) -> u32 {
        self.state().ends.is_on_helper = true;
        let (polled, mut state) = (self.context.progress_deeply(), self.state());
        let count = polled + self.advance(&mut state, polled);
        state.ends.is_on_helper = false;
        count
    }

    /// Does what handlers have left. `polled` is the count of the poll that has just ended, which has also
    /// released the frames that lanes held.
    #[inline(never)]
    fn advance(&self, state: &mut State<R>, polled: u32) -> u32 {
        let mut count = state.held.len() as u32;
        while let Some((request, outcome)) = state.held.pop() {
            state.ends.finish(request, outcome);
        }
        if !state.ends.is_on_helper {
            count += take_over_from_helper(state);
        }
        count += self.advance_reads(state);
        count += self.pump_all(state);
        while let Some((registration, request, outcome)) = state.exposed.pop() {
            self.context.engine().deregister(registration);
            state.ends.finish(request, outcome);
        }
        if count + polled == 0 {
            self.check_endpoints(state);
        }
        state.has_work = !state.sends.is_empty()
            || self.reading.get() > 0
            || !(state.unread.is_empty() && state.postponed.is_empty())
            || state.has_staged;
        count
    }

    fn advance_reads(&self, state: &mut State<R>) -> u32 {
        let mut count = 0;
        while let Some(key) = (self.reading.get() > 0).then(|| self.read.pop()).flatten() {
            self.reading.set(self.reading.get() - 1);
            state.finish_read(key);
            count += 1;
        }
        while let Some((key, handle)) = state.unread.pop_front() {
            let Inbound { from, expected, sink, .. } = &state.inbound[key as usize];
            let (Sink::Receive(receive), remote) = (sink, &mut state.remotes[*from]) else {
                unreachable!("only a matched message is read");
            };
            remote.connect(&self.context);
            let Some(endpoint) = remote.endpoint.as_ref().filter(|to| to.can_read()) else {
                state.ask_for_pieces(key);
                continue;
            };
            let into = receive
                .destination()
                .or_else(|| receive.on_device())
                .expect("it is contiguous")
                .slice(0, *expected);
            // A read that fails has ended the job.
            let read = self.read.clone();
            let completion =
                Completion::new(move |status: Status| status.map_or((), |()| read.push(key)));
            // SAFETY: the receive ends only after the completion.
            if !self.context.get((endpoint.peer(), &handle), unsafe { Lent::new(into) }, completion)
            {
                state.unread.push_front((key, handle));
                break;
            }
            self.reading.set(self.reading.get() + 1);
            count += 1;
        }
        count
    }

    /// A peer of another job may end at any time, so the engine does not take that for an error. It is one
    /// if a send still waits for that peer a whole round later, when all that the peer sent has been read.
    fn check_endpoints(&self, state: &mut State<R>) {
        self.idle_polls.set(self.idle_polls.get().wrapping_add(1));
        if !self.idle_polls.get().is_multiple_of(CHECK_EVERY) {
            return;
        }
        for remote in state.remotes.iter_mut().filter(|remote| remote.sends > 0) {
            if let Some(endpoint) = remote.endpoint.as_ref().filter(|to| to.has_failed()) {
                remote.checks_failed += 1;
                if remote.checks_failed > 1 {
                    endpoint.report_loss();
                }
            }
        }
    }
}

/// Does what only a thread of the program may.
fn take_over_from_helper<R: Request>(state: &mut State<R>) -> u32 {
    let mut count = 0;
    if !state.postponed.is_empty() {
        for (receive, matched) in std::mem::take(&mut state.postponed) {
            state.accept(receive, matched);
            count += 1;
        }
    }
    if std::mem::take(&mut state.has_staged) {
        let staged = state.inbound.iter().filter(|(_, inbound)| !inbound.staged.is_empty());
        let keys: Vec<_> = staged.map(|(key, _)| key as u32).collect();
        keys.into_iter().for_each(|key| state.settle(key));
    }
    count
}
