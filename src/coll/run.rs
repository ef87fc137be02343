//! Carries out one plan. It calls the MPI library only if it is given the [`Program`], so the helper thread
//! can do most of it.

use super::error::Error;
use super::link::{DIGEST_BITS, Link, Sent, Transport};
use super::program::{Envelope, Program, Token};
use crate::engine::Counter;
use crate::mem::{self, Buffer, BufferMut, Combine, Element, Operator};
use crate::proto::schedule::{Area, Pass, Rows, Send, Span, Step, Task};
use crate::proto::wire::Name;
use std::sync::Arc;
use std::task::Poll;

/// Combines the second buffer into the first, for the elements that [Rust lacks](mem::is_wide_float).
pub type WideFloats = fn(Operator, Element, usize, BufferMut, Buffer);

/// A reduction's operation on its type.
#[derive(Clone, Copy)]
pub struct Arithmetic {
    /// If Rust has it.
    combine: Option<Combine>,
    wide: WideFloats,
    operator: Operator,
    element: Element,
    size: u8,
}

impl Arithmetic {
    /// `None` if the type lacks the operation.
    #[inline]
    pub fn new(
        operator: Operator,
        element: Element,
        size: usize,
        wide: WideFloats,
    ) -> Option<Self> {
        let combine = mem::combine(operator, element, size);
        let exists = operator != Operator::Replace
            && (combine.is_some() || mem::is_wide_float(operator, element, size));
        exists.then_some(Self { combine, wide, operator, element, size: size as u8 })
    }

    /// `into` may be `left`.
    #[inline(always)]
    fn apply(self, into: BufferMut, left: Buffer, right: Buffer) {
        match self.combine {
            Some(combine) => combine(into, left, right),
            None => {
                into.put_from(left);
                (self.wide)(self.operator, self.element, self.size.into(), into, right);
            }
        }
    }
}

/// How a message travels.
pub enum Way {
    /// In pieces of this many bytes.
    Banks {
        link: Arc<Link>,
        piece: usize,
    },
    Library {
        envelope: Envelope,
        name: Name,
    },
}

/// A call's schedules, with the way of each message.
pub struct Plan {
    pub passes: Vec<Pass<Way>>,
    /// The bytes of the input and of the output, and of the scratch.
    pub extents: (usize, usize),
    pub scratch: usize,
    /// Where in the scratch a message of the library's waits to be reduced.
    pub staging: usize,
    pub digest: u64,
    /// Whether a sender may have to wait for this rank to take its pieces.
    pub is_long: bool,
    pub sequence: SequenceId,
}

/// Tells a sequence from all others of the process: its communicator, and its number there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SequenceId(pub Token, pub u64);

pub struct Buffers<'a> {
    pub input: Buffer<'a>,
    pub output: BufferMut<'a>,
    pub scratch: BufferMut<'a>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Finished,
    /// It got further, and now waits.
    Moved,
    /// It waits for a store by a rank of this node.
    AwaitsStore,
    /// It waits for a frame, which the service alone can bring.
    AwaitsFrame,
    AwaitsProgress,
}

/// What a step has begun, and must see the end of.
enum Pending {
    Link(Arc<Link>),
    /// A message of the library's, and its length if it is a receive.
    Message(Token, Option<usize>, Name),
}

/// A send or a task of a step, and how many of its bytes are done.
#[derive(Clone, Copy, Default)]
struct Cursor {
    index: usize,
    done: usize,
}

impl Cursor {
    #[inline(always)]
    fn advance(&mut self, by: usize, len: usize) {
        self.done += by;
        if self.done == len {
            *self = Self { index: self.index + 1, done: 0 };
        }
    }
}

#[derive(Default)]
pub struct Run {
    digest: u64,
    arithmetic: Option<Arithmetic>,
    /// The pass, its repetition, where that starts in the program's buffers, and its step.
    pass: usize,
    repetition: usize,
    base: usize,
    step: usize,
    send: Cursor,
    task: Cursor,
    /// Whether the message of the task has been asked for.
    is_staging: bool,
    pending: Vec<Pending>,
}

/// What one call of [`Run::advance`] works with.
#[derive(Clone, Copy)]
struct Means<'a> {
    buffers: &'a Buffers<'a>,
    transport: &'a Transport,
    program: Option<&'a Program<'a>>,
    staging: usize,
}

impl Run {
    #[inline]
    pub fn new(plan: &Plan, arithmetic: Option<Arithmetic>) -> Self {
        let code = arithmetic.map_or(0, |it| {
            u64::from(it.size) << 8 | (it.element as u64) << 4 | it.operator as u64
        });
        let digest = (plan.digest ^ code) & ((1 << DIGEST_BITS) - 1);
        Self { digest, arithmetic, ..Self::default() }
    }

    /// Whether another rank may still wait for this one.
    pub fn is_awaited(&self, plan: &Plan) -> bool {
        let Some(pass) = plan.passes.get(self.pass) else { return false };
        let sends = pass.schedule.steps[self.step..].iter().map(|step| step.sends.len());
        plan.is_long || sends.sum::<usize>() > self.send.index
    }

    /// Goes on until it has to wait.
    ///
    /// # Safety
    /// Each call gets the same plan and buffers, which stay valid until one has returned [`Outcome::Finished`].
    #[inline]
    pub unsafe fn advance(
        &mut self,
        plan: &Plan,
        buffers: &Buffers,
        transport: &Transport,
        program: Option<&Program>,
    ) -> Result<Outcome, Box<Error>> {
        let (means, mut has_moved) =
            (Means { buffers, transport, program, staging: plan.staging }, false);
        while let Some(pass) = plan.passes.get(self.pass) {
            while let Some(step) = pass.schedule.steps.get(self.step) {
                // SAFETY: from the caller.
                let moves = unsafe { self.work_on(step, &means) }?;
                has_moved |= moves;
                if self.send.index == step.sends.len()
                    && self.task.index == step.tasks.len()
                    && self.has_settled(true, &means)?
                {
                    (self.step, self.send, self.task) =
                        (self.step + 1, Cursor::default(), Cursor::default());
                } else if !moves {
                    return Ok(if has_moved { Outcome::Moved } else { self.awaited(step) });
                }
            }
            (self.step, self.repetition, self.base) =
                (0, self.repetition + 1, self.base + pass.len);
            if self.repetition == pass.count {
                (self.pass, self.repetition) = (self.pass + 1, 0);
            }
        }
        Ok(Outcome::Finished)
    }

    #[inline]
    fn awaited(&self, step: &Step<Way>) -> Outcome {
        let way = match step.tasks.get(self.task.index) {
            Some(Task::Receive { from, .. } | Task::Reduce { from, .. }) => Some(from),
            _ => step.sends.get(self.send.index).map(|send| &send.to),
        };
        match way {
            Some(Way::Banks { link, .. }) if link.is_mapped() => Outcome::AwaitsStore,
            Some(Way::Banks { .. }) if self.pending.is_empty() => Outcome::AwaitsFrame,
            _ => Outcome::AwaitsProgress,
        }
    }

    /// Fills every free bank, and then takes one piece, which keeps both directions of an exchange full. True
    /// if either got further.
    ///
    /// # Safety
    /// As for [`Self::advance`].
    #[inline(always)]
    unsafe fn work_on(&mut self, step: &Step<Way>, means: &Means) -> Result<bool, Box<Error>> {
        let mut has_moved = false;
        // SAFETY: from the caller.
        unsafe {
            while let Some(send) = step.sends.get(self.send.index)
                && self.send(send, means)?
            {
                has_moved = true;
            }
            while let Some(task) = step.tasks.get(self.task.index)
                && self.perform(task, means)?
            {
                has_moved = true;
                if self.task.done > 0 {
                    break;
                }
            }
        }
        Ok(has_moved)
    }

    #[inline(always)]
    fn read<'a>(&self, span: Span, buffers: &Buffers<'a>) -> Buffer<'a> {
        match span.area {
            Area::Input => buffers.input.slice(self.base + span.at, span.len),
            _ => self.write(span, buffers).read_only(),
        }
    }

    #[inline(always)]
    fn write<'a>(&self, span: Span, buffers: &Buffers<'a>) -> BufferMut<'a> {
        match span.area {
            Area::Output => buffers.output.slice(self.base + span.at, span.len),
            Area::Scratch => buffers.scratch.slice(span.at, span.len),
            Area::Input => unreachable!("no schedule writes the input"),
        }
    }

    /// # Safety
    /// As for [`Self::advance`].
    #[inline(always)]
    unsafe fn send(
        &mut self,
        Send { to, from }: &Send<Way>,
        means: &Means,
    ) -> Result<bool, Box<Error>> {
        let (all, done) = (self.read(*from, means.buffers), self.send.done);
        match (to, means.program) {
            (Way::Banks { link, piece }, program) => {
                let piece = all.slice(done, (from.len - done).min(*piece));
                // SAFETY: the step does not end before a link that has posted something has sent all.
                match unsafe { link.send(piece, self.digest, means.transport, program) }? {
                    Sent::NoRoom => return Ok(false),
                    Sent::Posted if !link.has_sent_all(means.transport)? => {
                        self.pending.push(Pending::Link(link.clone()))
                    }
                    Sent::Posted | Sent::Stored => {}
                }
                self.send.advance(piece.len(), from.len);
            }
            (Way::Library { envelope, name }, Some(Program { messages, engine, counters, .. })) => {
                counters.add_among(engine.is_locking(), Counter::CollectiveMessages, 1);
                // SAFETY: the step does not end before the message.
                self.pending.push(Pending::Message(
                    unsafe { messages.send(*envelope, all) },
                    None,
                    *name,
                ));
                self.send.advance(from.len, from.len);
            }
            (Way::Library { .. }, None) => return Ok(false),
        }
        Ok(true)
    }

    /// # Safety
    /// As for [`Self::advance`].
    #[inline(always)]
    unsafe fn perform(&mut self, task: &Task<Way>, means: &Means) -> Result<bool, Box<Error>> {
        // The library's receives end later, and any other task may need what they bring.
        if !matches!(task, Task::Receive { .. }) && !self.has_settled(false, means)? {
            return Ok(false);
        }
        let (buffers, arithmetic) = (means.buffers, self.arithmetic);
        let (way, into, own) = match *task {
            Task::Receive { ref from, into } => (from, into, None),
            Task::Reduce { ref from, into, own, is_own_first } => {
                (from, into, Some((self.read(own, buffers), is_own_first)))
            }
            Task::Combine { into, with } => {
                arithmetic.expect("a reduction has an operator").apply(
                    self.write(into, buffers),
                    self.read(into, buffers),
                    self.read(with, buffers),
                );
                self.task.index += 1;
                return Ok(true);
            }
            Task::Copy { into, from, rows } => {
                self.copy(into, from, rows, buffers);
                self.task.index += 1;
                return Ok(true);
            }
        };
        let (all, done) = (self.write(into, buffers), self.task.done);
        let take = |piece: Buffer| {
            let (into, len) = (all.slice(done, piece.len()), piece.len());
            match own.zip(arithmetic) {
                None => into.copy_from(piece),
                Some(((own, true), arithmetic)) => {
                    arithmetic.apply(into, own.slice(done, len), piece)
                }
                Some(((own, false), arithmetic)) => {
                    arithmetic.apply(into, piece, own.slice(done, len))
                }
            }
        };
        let len = match (way, means.program) {
            (Way::Banks { link, piece }, _) => {
                let len = (into.len - done).min(*piece);
                if !link.receive(len, self.digest, means.transport, take)? {
                    return Ok(false);
                }
                len
            }
            (Way::Library { .. }, _) if std::mem::take(&mut self.is_staging) => {
                take(buffers.scratch.slice(means.staging, into.len).read_only());
                into.len
            }
            (Way::Library { envelope, name }, Some(Program { messages, .. })) => {
                self.is_staging = own.is_some();
                let place = if self.is_staging {
                    buffers.scratch.slice(means.staging, into.len)
                } else {
                    all
                };
                // SAFETY: the step does not end before the message.
                self.pending.push(Pending::Message(
                    unsafe { messages.receive(*envelope, place) },
                    Some(into.len),
                    *name,
                ));
                if self.is_staging { 0 } else { into.len }
            }
            (Way::Library { .. }, None) => return Ok(false),
        };
        self.task.advance(len, into.len);
        Ok(true)
    }

    #[inline]
    fn copy(
        &self,
        into: Span,
        from: Span,
        Rows { count, into_stride, from_stride }: Rows,
        buffers: &Buffers,
    ) {
        for row in 0..count {
            let (into, from) = (
                Span { at: into.at + row * into_stride, ..into },
                Span { at: from.at + row * from_stride, ..from },
            );
            self.write(into, buffers).copy_from(self.read(from, buffers));
        }
    }

    /// Whether the library's receives have ended, and with `all` everything else that is pending.
    #[inline(always)]
    fn has_settled(&mut self, all: bool, means: &Means) -> Result<bool, Box<Error>> {
        if self.pending.is_empty() { Ok(true) } else { self.settle(all, means) }
    }

    #[inline(never)]
    fn settle(&mut self, all: bool, means: &Means) -> Result<bool, Box<Error>> {
        for index in (0..self.pending.len()).rev() {
            let has_ended = match (&self.pending[index], means.program) {
                (Pending::Link(_) | Pending::Message(_, None, _), _) if !all => continue,
                (Pending::Link(link), _) => link.has_sent_all(means.transport)?,
                (&Pending::Message(message, expected, name), Some(program)) => {
                    match program.messages.test(message) {
                        Poll::Ready(None) => return Err(Error::Undelivered(name).into()),
                        Poll::Ready(len) if expected.is_some() && len != expected => {
                            return Err(Error::OtherCollective(name).into());
                        }
                        outcome => outcome.is_ready(),
                    }
                }
                (Pending::Message(..), None) => false,
            };
            if !has_ended {
                return Ok(false);
            }
            self.pending.remove(index);
        }
        Ok(true)
    }
}
