//! What a schedule is made of.

use std::ops::Range;

/// The program's two buffers, and memory of the schedule's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area {
    Input,
    Output,
    Scratch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub area: Area,
    pub at: usize,
    pub len: usize,
}

impl Span {
    #[inline]
    pub fn part(self, Range { start, end }: Range<usize>) -> Self {
        debug_assert!(start <= end && end <= self.len);
        Self { at: self.at + start, len: end - start, ..self }
    }

    /// The `index`th part of `len` bytes.
    pub(super) fn block(self, index: usize, len: usize) -> Self {
        self.part(index * len..(index + 1) * len)
    }
}

/// Repeats a copy, with both of its spans so much further on each time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rows {
    pub count: usize,
    pub into_stride: usize,
    pub from_stride: usize,
}

impl Rows {
    pub(super) const ONE: Self = Self { count: 1, into_stride: 0, from_stride: 0 };
}

#[derive(Clone, Copy, Debug)]
pub struct Send<Peer = usize> {
    pub to: Peer,
    pub from: Span,
}

#[derive(Clone, Copy, Debug)]
pub enum Task<Peer = usize> {
    Receive {
        from: Peer,
        into: Span,
    },
    /// Combines a message with `own`, which is `into` itself only if it comes first.
    Reduce {
        from: Peer,
        into: Span,
        own: Span,
        is_own_first: bool,
    },
    /// `into` becomes itself combined with `with`, in that order.
    Combine {
        into: Span,
        with: Span,
    },
    Copy {
        into: Span,
        from: Span,
        rows: Rows,
    },
}

/// The sends are done in order, and so are the tasks, but neither list waits for the other. So no task
/// writes what a send of its step reads. A send may have to wait until its receiver is at the matching task.
#[derive(Clone, Debug)]
pub struct Step<Peer = usize> {
    pub sends: Vec<Send<Peer>>,
    pub tasks: Vec<Task<Peer>>,
}

#[derive(Clone, Debug)]
pub struct Schedule<Peer = usize> {
    pub steps: Vec<Step<Peer>>,
    /// The bytes of [`Area::Scratch`].
    pub scratch: usize,
}

impl Schedule {
    /// Replaces the rank of each message by what `way` gives for that rank and the message's length.
    pub fn route<Peer, E>(
        self,
        mut way: impl FnMut(usize, usize) -> Result<Peer, E>,
    ) -> Result<Schedule<Peer>, E> {
        let mut steps = Vec::with_capacity(self.steps.len());
        for Step { sends, tasks } in self.steps {
            let sends = sends
                .into_iter()
                .map(|Send { to, from }| Ok(Send { to: way(to, from.len)?, from }));
            let sends = sends.collect::<Result<_, E>>()?;
            let tasks = tasks.into_iter().map(|task| {
                Ok(match task {
                    Task::Receive { from, into } => {
                        Task::Receive { from: way(from, into.len)?, into }
                    }
                    Task::Reduce { from, into, own, is_own_first } => {
                        Task::Reduce { from: way(from, into.len)?, into, own, is_own_first }
                    }
                    Task::Combine { into, with } => Task::Combine { into, with },
                    Task::Copy { into, from, rows } => Task::Copy { into, from, rows },
                })
            });
            steps.push(Step { sends, tasks: tasks.collect::<Result<_, E>>()? });
        }
        Ok(Schedule { steps, scratch: self.scratch })
    }
}
