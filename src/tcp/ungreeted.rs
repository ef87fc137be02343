//! A socket during its greeting.

use super::socket::Socket;
use crate::proto::wire::greeting::Nonce;
use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use std::io;
use std::sync::Arc;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub fn nonce() -> io::Result<Nonce> {
    let mut nonce = Nonce::default();
    getrandom::fill(&mut nonce).map(|()| nonce).map_err(|cause| io::Error::other(cause.to_string()))
}

/// For as long as it exists, the greeter's epoll has it under its descriptor.
pub struct Ungreeted {
    /// `None` only once it has been taken.
    socket: Option<Socket>,
    /// The start of the message that is awaited.
    received: Vec<u8>,
    epoll: Arc<Epoll>,
}

impl Ungreeted {
    pub fn new(socket: Socket, epoll: &Arc<Epoll>) -> io::Result<Self> {
        // Each event is reported once: that a connect has finished, or that new bytes have come.
        let edges = EpollFlags::EPOLLIN | EpollFlags::EPOLLOUT | EpollFlags::EPOLLET;
        epoll.add(&socket, EpollEvent::new(edges, socket.fd() as u64))?;
        Ok(Self { socket: Some(socket), received: Vec::new(), epoll: epoll.clone() })
    }

    pub fn socket(&self) -> &Socket {
        self.socket.as_ref().expect("only `into_socket` takes it")
    }

    /// A new socket has room for a whole greeting.
    pub fn send(&self, message: &(impl IntoBytes + Immutable)) -> io::Result<()> {
        let sent = self.socket().send(message.as_bytes().into())?;
        (sent == size_of_val(message)).then_some(()).ok_or(io::ErrorKind::WriteZero.into())
    }

    /// `None` until all of the message has come. It reads nothing that follows.
    pub fn receive<T: FromBytes>(&mut self) -> io::Result<Option<T>> {
        while self.received.len() < size_of::<T>() {
            let mut more = vec![0; size_of::<T>() - self.received.len()];
            match self.socket().receive(more.as_mut_slice().into())? {
                0 => return Ok(None),
                len => self.received.extend(&more[..len]),
            }
        }
        Ok(T::read_from_bytes(&std::mem::take(&mut self.received)).ok())
    }

    pub fn into_socket(mut self) -> Socket {
        self.take().expect("it is taken once")
    }

    /// A close would not take the socket out of the epoll while a forked child has it too.
    fn take(&mut self) -> Option<Socket> {
        self.socket.take().inspect(|socket| _ = self.epoll.delete(socket))
    }
}

impl Drop for Ungreeted {
    fn drop(&mut self) {
        self.take();
    }
}
