//! What the algorithms write their steps with.

use super::steps::{Area, Rows, Schedule, Send, Span, Step, Task};
use std::ops::Range;

/// The ranks that take part in one phase, as *members* that count from its root.
#[derive(Clone, Copy)]
pub struct Group<'a> {
    ranks: &'a [u32],
    /// The root's place among `ranks`, and the rank that stands there.
    root: (usize, usize),
    /// This rank's member.
    pub own: usize,
}

impl<'a> Group<'a> {
    /// `own` is a place among `ranks`.
    pub fn new(ranks: &'a [u32], own: usize, root: (usize, usize)) -> Self {
        Self { ranks, root, own: (own + ranks.len() - root.0) % ranks.len() }
    }

    pub fn size(self) -> usize {
        self.ranks.len()
    }

    /// Members wrap around.
    pub fn rank(self, member: usize) -> usize {
        match member % self.size() {
            0 => self.root.1,
            member => self.ranks[(self.root.0 + member) % self.size()] as usize,
        }
    }
}

/// Where the part of each member starts in a vector, and after them where the last ends.
#[derive(Clone, Copy)]
pub enum Parts<'a> {
    /// About equal ones, of whole `grain`s except the last.
    Even { len: usize, grain: usize, members: usize },
    /// These offsets, less the first.
    Listed(&'a [usize]),
}

impl Parts<'_> {
    /// Whole elements and whole cache lines.
    pub fn even(len: usize, element: usize, members: usize) -> Self {
        Self::Even { len, grain: element << 6u32.saturating_sub(element.trailing_zeros()), members }
    }

    pub fn of(self, whole: Span, members: Range<usize>) -> Span {
        let start = |member| match self {
            Self::Even { len, members, .. } if member == members => len,
            Self::Even { len, grain, members } => len / grain * member / members * grain,
            Self::Listed(starts) => starts[member] - starts[0],
        };
        whole.part(start(members.start)..start(members.end))
    }
}

/// 1, radix, radix² and so on, below `size`: one for each round.
pub fn distances(size: usize, radix: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(1), move |distance| Some(distance * radix))
        .take_while(move |&distance| distance < size)
}

/// The multiples of a round's distance that lie below `size` and below the next round's.
pub fn hops(distance: usize, size: usize, radix: usize) -> impl DoubleEndedIterator<Item = usize> {
    (distance..size.min(radix * distance)).step_by(distance)
}

pub struct Builder {
    schedule: Schedule,
    step: Step,
    /// Both ends leave an empty message out, except in a barrier.
    keeps_empty: bool,
}

impl Builder {
    pub fn new(keeps_empty: bool) -> Self {
        let (schedule, step) = (
            Schedule { steps: Vec::new(), scratch: 0 },
            Step { sends: Vec::new(), tasks: Vec::new() },
        );
        Self { schedule, step, keeps_empty }
    }

    pub fn finish(mut self) -> Schedule {
        self.end_step();
        self.schedule
    }

    pub fn end_step(&mut self) {
        let Step { sends, tasks } = &mut self.step;
        if !sends.is_empty() || !tasks.is_empty() {
            self.schedule
                .steps
                .push(Step { sends: std::mem::take(sends), tasks: std::mem::take(tasks) });
        }
    }

    pub fn scratch(&mut self, len: usize) -> Span {
        let at = self.schedule.scratch;
        self.schedule.scratch += len.next_multiple_of(64);
        Span { area: Area::Scratch, at, len }
    }

    pub fn send(&mut self, to: usize, from: Span) {
        if from.len > 0 || self.keeps_empty {
            self.step.sends.push(Send { to, from });
        }
    }

    pub fn receive(&mut self, from: usize, into: Span) {
        if into.len > 0 || self.keeps_empty {
            self.step.tasks.push(Task::Receive { from, into });
        }
    }

    /// `into` becomes `own` combined with the message.
    pub fn reduce(&mut self, from: usize, into: Span, own: Span) {
        self.reduce_in_order(from, into, own, true);
    }

    pub fn reduce_in_order(&mut self, from: usize, into: Span, own: Span, is_own_first: bool) {
        match into.len {
            0 => self.receive(from, into),
            _ => self.step.tasks.push(Task::Reduce { from, into, own, is_own_first }),
        }
    }

    pub fn combine(&mut self, into: Span, with: Span) {
        self.step.tasks.extend((into.len > 0).then_some(Task::Combine { into, with }));
    }

    pub fn copy(&mut self, into: Span, from: Span) {
        self.copy_rows(into, from, Rows::ONE);
    }

    pub fn copy_rows(&mut self, into: Span, from: Span, rows: Rows) {
        self.step.tasks.extend((into.len * rows.count > 0 && into != from).then_some(Task::Copy {
            into,
            from,
            rows,
        }));
    }

    /// A copy in a step of its own.
    pub fn move_to(&mut self, into: Span, from: Span) {
        self.copy(into, from);
        self.end_step();
    }
}
