//! Lets a socket's two streams of bytes continue on another connection.
//!
//! What the peer's kernel has acknowledged can be read there whatever happens to the network, so a sender keeps
//! only the rest. At a move each end reads the old connection dry, and first writes to the new one how many bytes
//! it has had in all. Its peer then sends again from there.

use super::kept::Kept;
use super::syscalls;
use crate::mem::{Buffer, BufferMut};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

/// The kernel is asked what it still holds after this many bytes.
const ASKED_AFTER: usize = 32 << 10;

#[derive(Default)]
pub struct Movable {
    phase: Phase,
    /// Set between this end's last word in the greeting and its move. The peer may have moved already, and its kernel
    /// would acknowledge bytes that it will never read.
    pub is_paused: bool,
    kept: Kept,
    sent: u64,
    /// `sent` when the kernel was last asked.
    asked_at: u64,
    /// What has been read from the kernel, and the end of that which the reader has yet to get.
    received: u64,
    carried: Vec<u8>,
    handed_on: usize,
}

#[derive(Default)]
enum Phase {
    #[default]
    Flowing,
    /// The start of the peer's count. The old connection stays open, because its reset could overtake the move.
    AwaitsCount { start: Vec<u8>, _old: socket2::Socket },
    /// This many of the kept bytes have been sent again.
    Resending(usize),
}

impl Movable {
    /// Has `write` give the start of `parts` to the kernel, unless a move is under way. With `last_stays`,
    /// the last part will not change until the peer has it.
    pub fn write(
        &mut self,
        socket: RawFd,
        (parts, last_stays): (&[Buffer], bool),
        write: impl FnOnce() -> io::Result<usize>,
    ) -> io::Result<usize> {
        if !self.advance(socket)? || self.is_paused {
            return Ok(0);
        }
        let written = write()?;
        self.sent += written as u64;
        let mut needed = self.kept.len() + written;
        if self.sent - self.asked_at >= ASKED_AFTER as u64 {
            (self.asked_at, needed) = (self.sent, needed.min(syscalls::unacknowledged(socket)));
            self.kept.keep_last(needed.saturating_sub(written));
        }
        let (mut rest, mut skipped) = (written, written.saturating_sub(needed));
        for (at, mut part) in parts.iter().copied().enumerate() {
            part = part.take(rest);
            rest -= part.len();
            skipped -= part.take(skipped).len();
            match last_stays && at + 1 == parts.len() {
                _ if part.is_empty() => {}
                true => self.kept.add_in_place(part),
                false => self.kept.add_copy(part),
            }
        }
        Ok(written)
    }

    pub fn receive(&mut self, socket: RawFd, mut into: BufferMut) -> io::Result<usize> {
        if self.has_carried_bytes() {
            let into = into.take(self.carried.len() - self.handed_on);
            into.write(&self.carried[self.handed_on..][..into.len()]);
            self.handed_on += into.len();
            if !self.has_carried_bytes() {
                (self.carried, self.handed_on) = (Vec::new(), 0);
            }
            return Ok(into.len());
        }
        if !self.advance(socket)? && matches!(self.phase, Phase::AwaitsCount { .. }) {
            return Ok(0);
        }
        syscalls::receive(socket, into).inspect(|&len| self.received += len as u64)
    }

    /// Whether there is something to read although the socket is not readable.
    pub fn has_carried_bytes(&self) -> bool {
        self.handed_on < self.carried.len()
    }

    pub fn is_flowing(&self) -> bool {
        matches!(self.phase, Phase::Flowing)
    }

    /// Has `socket` continue on the connection `new`, which has been greeted.
    pub fn move_to(&mut self, socket: &socket2::Socket, new: &socket2::Socket) -> io::Result<()> {
        let (fd, old) = (socket.as_raw_fd(), socket.try_clone()?);
        // An error of the old connection no longer matters.
        _ = self.read_count(fd);
        let mut more = vec![0; 64 << 10];
        while !matches!(self.phase, Phase::AwaitsCount { .. })
            && let Ok(len @ 1..) = syscalls::receive(fd, more.as_mut_slice().into())
        {
            self.carried.extend(&more[..len]);
            self.received += len as u64;
        }
        old.set_linger(Some(Duration::ZERO))?;
        syscalls::replace(socket, new)?;
        self.phase = Phase::AwaitsCount { start: Vec::new(), _old: old };
        let count = self.received.to_le_bytes();
        (syscalls::send(fd, count[..].into())? == count.len())
            .then_some(())
            .ok_or(io::ErrorKind::WriteZero.into())
    }

    /// Does what it can of a move. True once none is under way.
    #[inline]
    pub fn advance(&mut self, socket: RawFd) -> io::Result<bool> {
        if self.is_flowing() { Ok(true) } else { self.resend(socket) }
    }

    #[cold]
    fn resend(&mut self, socket: RawFd) -> io::Result<bool> {
        self.read_count(socket)?;
        while let Phase::Resending(done) = &mut self.phase {
            if *done == self.kept.len() {
                self.phase = Phase::Flowing;
                break;
            }
            match syscalls::send_parts(socket, &mut [self.kept.at(*done)])? {
                0 => break,
                len => *done += len,
            }
        }
        Ok(self.is_flowing())
    }

    fn read_count(&mut self, socket: RawFd) -> io::Result<()> {
        let Phase::AwaitsCount { start, .. } = &mut self.phase else { return Ok(()) };
        let mut more = [0; size_of::<u64>()];
        let len = syscalls::receive(socket, (&mut more[start.len()..]).into())?;
        start.extend_from_slice(&more[start.len()..][..len]);
        if let Some(&count) = start.first_chunk() {
            let missing = self.sent.checked_sub(u64::from_le_bytes(count));
            let missing = missing.filter(|&missing| missing <= self.kept.len() as u64);
            self.kept
                .keep_last(missing.ok_or(io::Error::other("bytes were lost in a move"))? as usize);
            self.phase = Phase::Resending(0);
        }
        Ok(())
    }

    /// Gives back the memory that an idle socket holds.
    pub fn shrink(&mut self, socket: RawFd) {
        if self.is_flowing() && !self.is_paused && self.kept.len() > 0 {
            self.kept.keep_last(syscalls::unacknowledged(socket));
            self.kept.shrink();
        }
    }
}
