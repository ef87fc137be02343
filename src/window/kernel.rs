//! What an access does to each block of its target.

use super::error::{Error, Result};
use crate::mem::{self, Buffer, BufferMut, Combine, Element, Operator};
use crate::proto::wire::window::{Action, Reduction};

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

    #[inline(always)]
    pub fn accumulate(how: Reduction, fetches: bool) -> Result<Self> {
        let Reduction { operator, element, size } = how;
        let write = match operator {
            Operator::NoOp => Write::Nothing,
            Operator::Replace if element != Element::ShortPair => Write::Copy,
            _ => match mem::combine(operator, element, size.into()) {
                Some(combine) => Write::Combine(combine),
                None => by_library(how)?,
            },
        };
        let action = if fetches { Action::GetAccumulate(how) } else { Action::Accumulate(how) };
        Ok(Self { action, write, is_on_words: is_word(element, size) })
    }

    /// It compares bytes, so it also takes a float of up to 8.
    #[inline]
    pub fn compare_swap(element: Element, size: u8) -> Result<Self> {
        match (element, size) {
            (Element::Signed | Element::Unsigned | Element::Logical, _)
            | (Element::Float, ..=8) => {
                Ok(Self { is_on_words: is_word(element, size), ..Self::COMPARE_SWAP })
            }
            _ => Error::Type("the datatype does not have compare-and-swap").raise(),
        }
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
                Self::accumulate(how, action.fetches()).ok()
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
        library: &dyn Library,
    ) {
        if !fetched.is_empty() {
            let mut rest = fetched;
            blocks.clone().for_each(|block| rest.take(block.len()).copy_from(block));
        }
        match self.write {
            Write::Nothing => {}
            Write::Copy => blocks.for_each(|block| block.put_from(data.take(block.len()))),
            Write::Combine(combine) => {
                blocks.for_each(|block| combine(block, data.take(block.len())))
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

#[cold]
fn by_library(Reduction { operator, element, size }: Reduction) -> Result<Write> {
    use Operator::*;
    match (element, size, operator) {
        (Element::Float, 2 | 16, Sum | Product | Min | Max)
        | (Element::LongDouble, _, Sum | Product | Min | Max)
        | (Element::Complex, 4 | 32, Sum | Product)
        | (Element::LongDoubleComplex, _, Sum | Product)
        | (Element::LongDoublePair, _, MinLocation | MaxLocation) => Ok(Write::ByLibrary),
        _ => Error::Operation(match operator {
            Sum => "MPI_SUM",
            Min => "MPI_MIN",
            Max => "MPI_MAX",
            Product => "MPI_PROD",
            LogicalAnd => "MPI_LAND",
            LogicalOr => "MPI_LOR",
            LogicalXor => "MPI_LXOR",
            BitAnd => "MPI_BAND",
            BitOr => "MPI_BOR",
            BitXor => "MPI_BXOR",
            MinLocation => "MPI_MINLOC",
            MaxLocation => "MPI_MAXLOC",
            Replace => "MPI_REPLACE",
            NoOp => "MPI_NO_OP",
        })
        .raise(),
    }
}
