//! What an access does to each block of its target.

use crate::mem::{self, Buffer, BufferMut, Combine, Element, Operator};
use crate::proto::wire::window::{Action, Reduction};
use std::sync::Arc;

/// The MPI library around the windows.
pub trait Library: Send + Sync {
    /// Makes progress on the program's messages, which a peer may be waiting for.
    fn progress(&self);
    /// Reduces floating-point types that Rust lacks. The helper thread calls it too.
    fn combine(&self, how: Reduction, into: BufferMut, from: Buffer);
}

#[derive(Clone, Copy)]
pub struct Kernel {
    pub(super) action: Action,
    write: Write,
    /// Whether it is an accumulating call on 64-bit integers, which a NIC could do.
    pub(super) is_on_words: bool,
}

#[derive(Clone, Copy)]
enum Write {
    Nothing,
    Copy,
    Combine(Combine),
    ByLibrary,
    CompareSwap,
}

impl Kernel {
    pub const PUT: Self = Self { action: Action::Put, write: Write::Copy, is_on_words: false };
    pub const GET: Self = Self { action: Action::Get, write: Write::Nothing, is_on_words: false };
    pub(super) const CHECK: Self = Self { action: Action::Check, ..Self::GET };

    /// `None` if the type lacks the operation.
    #[inline(always)]
    pub fn accumulate(how: Reduction, fetches: bool) -> Option<Self> {
        let Reduction { operator, element, size } = how;
        let write = match operator {
            Operator::NoOp => Write::Nothing,
            Operator::Replace if element != Element::ShortPair => Write::Copy,
            _ => match mem::combine(operator, element, size.into()) {
                Some(combine) => Write::Combine(combine),
                None => mem::is_wide_float(operator, element, size.into())
                    .then_some(Write::ByLibrary)?,
            },
        };
        let action = if fetches { Action::GetAccumulate(how) } else { Action::Accumulate(how) };
        Some(Self { action, write, is_on_words: is_word(element, size) })
    }

    /// The same, for an operation that [`mem::combine`] has given.
    #[inline(always)]
    pub fn combining(how: Reduction, combine: Combine, fetches: bool) -> Self {
        let action = if fetches { Action::GetAccumulate(how) } else { Action::Accumulate(how) };
        Self { action, write: Write::Combine(combine), is_on_words: is_word(how.element, how.size) }
    }

    /// It compares bytes, so it also takes a float of up to 8.
    #[inline(always)]
    pub fn compare_swap(element: Element, size: u8) -> Option<Self> {
        let is_integer = matches!(element, Element::Signed | Element::Unsigned | Element::Logical);
        (is_integer || (element == Element::Float && size <= 8))
            .then_some(Self { is_on_words: is_word(element, size), ..Self::COMPARE_SWAP })
    }

    const COMPARE_SWAP: Self =
        Self { action: Action::CompareSwap, write: Write::CompareSwap, is_on_words: false };

    /// For a request. `None` if no origin would send it.
    #[inline(always)]
    pub(super) fn of(action: Action) -> Option<Self> {
        match action {
            Action::Put => Some(Self::PUT),
            Action::Get => Some(Self::GET),
            Action::Accumulate(how) | Action::GetAccumulate(how) => {
                Self::accumulate(how, action.fetches())
            }
            Action::CompareSwap => Some(Self::COMPARE_SWAP),
            Action::Check => Some(Self::CHECK),
        }
    }

    #[inline(always)]
    pub fn fetches(self) -> bool {
        self.action.fetches()
    }

    #[inline(always)]
    pub fn sends(self) -> bool {
        self.action.operands() > 0
    }

    /// The bytes that it sends, and those that it fetches, for `len` of the target's.
    #[inline(always)]
    pub fn lengths(self, len: usize) -> (usize, usize) {
        let operands =
            if matches!(self.write, Write::Combine(_)) { 1 } else { self.action.operands() };
        (len * operands, if self.fetches() { len } else { 0 })
    }

    #[inline(always)]
    pub fn reduction(self) -> Option<Reduction> {
        match self.action {
            Action::Accumulate(how) | Action::GetAccumulate(how) => Some(how),
            _ => None,
        }
    }

    /// Whether it must exclude the other accumulating calls.
    #[inline(always)]
    pub(super) fn is_atomic(self) -> bool {
        !matches!(self.action, Action::Put | Action::Get | Action::Check)
    }

    /// The greatest length up to `limit` that splits no element.
    pub(super) fn whole_elements(self, limit: usize) -> usize {
        limit - self.reduction().map_or(0, |how| limit % usize::from(how.size.max(1)))
    }

    /// `data` and `fetched` are packed, and empty if the action has none.
    #[inline(always)]
    pub(super) fn apply<'a>(
        self,
        blocks: impl Iterator<Item = BufferMut<'a>> + Clone,
        mut data: Buffer,
        mut fetched: BufferMut,
        library: &Arc<dyn Library>,
    ) {
        // Plain loops, because `for_each` would stay a call.
        if !fetched.is_empty() {
            let mut rest = fetched;
            for block in blocks.clone() {
                rest.take(block.len()).copy_from(block);
            }
        }
        match self.write {
            Write::Nothing => {}
            Write::Copy => {
                for block in blocks {
                    block.put_from(data.take(block.len()));
                }
            }
            Write::Combine(combine) => {
                for block in blocks {
                    combine(block, block.read_only(), data.take(block.len()));
                }
            }
            Write::ByLibrary => {
                let how = self.reduction().expect("it is one");
                blocks.for_each(|block| library.combine(how, block, data.take(block.len())))
            }
            Write::CompareSwap => blocks.for_each(|block| {
                let (new, expected) = (data.take(block.len()), data.take(block.len()));
                if fetched.take(block.len()).has_same_bytes(expected) {
                    block.put_from(new);
                }
            }),
        }
    }
}

#[inline(always)]
fn is_word(element: Element, size: u8) -> bool {
    size == 8 && matches!(element, Element::Signed | Element::Unsigned)
}
