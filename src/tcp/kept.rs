//! The bytes that a socket has taken, for as long as the peer's kernel may lack them.

use crate::mem::Buffer;
use std::collections::VecDeque;
use std::ptr;

/// Room beyond this is given back when a socket is idle.
const SPARE: usize = 16 << 10;

#[derive(Default)]
pub struct Kept {
    runs: VecDeque<Run>,
    /// The copied runs, one after the other, behind `dropped` bytes that are no longer needed.
    copies: Vec<u8>,
    dropped: usize,
    /// The bytes of all runs.
    len: usize,
}

struct Run {
    len: usize,
    /// Where it lies, if it was not copied.
    address: Option<usize>,
}

impl Kept {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn add_copy(&mut self, bytes: Buffer) {
        if self.dropped >= 3 * (self.copies.len() - self.dropped) {
            self.copies.drain(..std::mem::take(&mut self.dropped));
        }
        bytes.append_to(&mut self.copies);
        match self.runs.back_mut() {
            Some(Run { len, address: None }) => *len += bytes.len(),
            _ => self.runs.push_back(Run { len: bytes.len(), address: None }),
        }
        self.len += bytes.len();
    }

    /// For bytes that stay as they are until the peer has them.
    pub fn add_in_place(&mut self, bytes: Buffer) {
        self.runs.push_back(Run { len: bytes.len(), address: Some(bytes.address() as usize) });
        self.len += bytes.len();
    }

    /// Drops all but the last `len` bytes.
    pub fn keep_last(&mut self, len: usize) {
        while self.len > len
            && let Some(run) = self.runs.front_mut()
        {
            let gone = run.len.min(self.len - len);
            (run.len, self.len) = (run.len - gone, self.len - gone);
            match &mut run.address {
                Some(address) => *address += gone,
                None => self.dropped += gone,
            }
            if run.len == 0 {
                self.runs.pop_front();
            }
        }
    }

    /// What is contiguous from `offset` on. Only the kernel may read it, because the program may have
    /// unmapped what was not copied.
    pub fn at(&self, mut offset: usize) -> libc::iovec {
        let mut copied = self.dropped;
        for &Run { len, address } in &self.runs {
            if offset < len {
                let start = address
                    .map_or_else(|| self.copies[copied..].as_ptr(), ptr::with_exposed_provenance);
                return libc::iovec {
                    iov_base: start.wrapping_add(offset).cast_mut().cast(),
                    iov_len: len - offset,
                };
            }
            (offset, copied) = (offset - len, copied + if address.is_none() { len } else { 0 });
        }
        unreachable!("the offset is within the runs")
    }

    pub fn shrink(&mut self) {
        if self.len == 0 && self.copies.capacity() > SPARE {
            *self = Self::default();
        }
    }
}
