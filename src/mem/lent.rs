//! A buffer that outlives the call that starts an operation on it.

use super::buffer::{Buffer, ReadOnly, Writable};

/// A buffer that is lent to one operation, until its completion.
///
/// No lifetime can say when that is, so the loan is a value that cannot be copied. Starting the
/// operation consumes it, and its bytes are reached only by borrowing from it.
#[derive(Debug)]
pub struct Lent<A: 'static = ReadOnly>(Buffer<'static, A>);

pub type LentMut = Lent<Writable>;

// SAFETY: the lender's promise holds on every thread.
unsafe impl<A> Send for Lent<A> {}

impl<A> Lent<A> {
    pub const EMPTY: Self = Self(Buffer::EMPTY);

    /// # Safety
    /// `buffer` stays valid, beyond its lifetime if need be, until the operation that gets the loan
    /// has completed or has been refused. The loan is used for nothing else.
    #[inline(always)]
    pub unsafe fn new(buffer: Buffer<'_, A>) -> Self {
        // SAFETY: from the caller. `buffer` hands out only borrows of the loan.
        Self(unsafe { Buffer::new(buffer.as_ptr(), buffer.len()) })
    }

    #[inline(always)]
    pub fn buffer(&self) -> Buffer<'_, A> {
        self.0
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The same loan for some of the bytes, for one part of the same operation.
    pub(crate) fn part(&self, offset: usize, len: usize) -> Self {
        Self(self.0.slice(offset, len))
    }

    /// Splits up to `len` bytes off the front, for one part of the same operation.
    #[inline(always)]
    pub(crate) fn take(&mut self, len: usize) -> Self {
        Self(self.0.take(len))
    }
}
