//! The greeting that opens a TCP connection. Both ends prove that they know the listener's secret.
//!
//! ```text
//! dialler                                   listener
//!   Hello: both names, a nonce, a MAC   ->           a stranger is closed here, unanswered
//!                                       <-  Challenge: a nonce, a MAC
//!   Proof: a MAC                        ->           a replay is closed here
//!                                       <-  Verdict
//! ```
//!
//! Each MAC covers its role, both names and every nonce so far, so none can stand in for another.

use super::{Name, SenderId, VERSION, record};
use hmac::{Hmac, Mac};
use sha2::Sha256;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub type Nonce = [u8; 16];
pub type Proof = [u8; 32];

/// Drawn by each process. It travels in the worker address, and never on a lane.
#[derive(Clone, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Secret(pub [u8; 32]);

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Secret")
    }
}

#[derive(Clone, Copy)]
enum Role {
    Hello,
    Challenge,
    Proof,
}

impl Secret {
    fn mac(&self, role: Role, dial: &Dial, listeners_nonce: &[u8]) -> Hmac<Sha256> {
        let mac = Hmac::new_from_slice(&self.0).expect("HMAC takes a key of any length");
        mac.chain_update([role as u8]).chain_update(dial.as_bytes()).chain_update(listeners_nonce)
    }

    fn sign(&self, role: Role, dial: &Dial, listeners_nonce: &[u8]) -> Proof {
        self.mac(role, dial, listeners_nonce).finalize().into_bytes().into()
    }

    /// It takes the same time wherever the MACs differ.
    fn verifies(&self, role: Role, dial: &Dial, listeners_nonce: &[u8], mac: &Proof) -> bool {
        self.mac(role, dial, listeners_nonce).verify_slice(mac).is_ok()
    }
}

/// What a connection is made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A new socket that stays on its interfaces.
    Fixed,
    /// A new one whose ends keep what they send, because it may have to move.
    Movable,
    /// It takes the place of a movable one.
    Move,
}

/// Who dials whom. Each end is a process's service, or its first context, which stands for all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Dial {
    version: u16,
    /// 0 for a link's main socket, and otherwise the number of a stripe.
    pub socket: u8,
    purpose: u8,
    padding: [u8; 4],
    pub from: SenderId,
    pub to: SenderId,
    nonce: Nonce,
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Hello {
    dial: Dial,
    mac: Proof,
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Challenge {
    nonce: Nonce,
    mac: Proof,
}

/// The listener's last word. Frames may follow it at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Accepted,
    /// Both ends dialled, and the listener's own connection stands.
    Duplicate,
    /// The listener has no descriptor to keep the connection in.
    Full,
}

impl Verdict {
    pub fn decode(byte: u8) -> Option<Self> {
        [Self::Accepted, Self::Duplicate, Self::Full].get(usize::from(byte)).copied()
    }
}

impl Dial {
    /// `nonce` is fresh.
    pub fn new(from: SenderId, to: SenderId, socket: u8, nonce: Nonce) -> Self {
        Self {
            version: VERSION,
            socket,
            purpose: Purpose::Fixed as u8,
            padding: [0; 4],
            from,
            to,
            nonce,
        }
    }

    pub fn with(self, purpose: Purpose) -> Self {
        Self { purpose: purpose as u8, ..self }
    }

    pub fn is_for(&self, purpose: Purpose) -> bool {
        self.purpose == purpose as u8
    }

    pub fn hello(&self, secret: &Secret) -> Hello {
        Hello { dial: *self, mac: secret.sign(Role::Hello, self, &[]) }
    }

    /// `None` if whoever answered does not know the secret.
    pub fn prove(&self, secret: &Secret, challenge: &Challenge) -> Option<Proof> {
        let Challenge { nonce, mac } = challenge;
        let is_listener = secret.verifies(Role::Challenge, self, nonce, mac);
        is_listener.then(|| secret.sign(Role::Proof, self, nonce))
    }
}

/// The listener's end, between its challenge and the proof.
#[derive(Clone, Copy, Debug)]
pub struct Challenged {
    pub dial: Dial,
    nonce: Nonce,
}

impl Challenged {
    /// `None` unless the hello was made for the process `us`, with its secret. `nonce` is fresh.
    pub fn new(secret: &Secret, us: Name, hello: &Hello, nonce: Nonce) -> Option<Self> {
        let Hello { dial, mac } = *hello;
        let is_end = |end: SenderId| end.worker().is_published();
        let is_valid = secret.verifies(Role::Hello, &dial, &[], &mac)
            && dial.version == VERSION
            && dial.to.name() == us
            && (is_end(dial.from) && is_end(dial.to))
            && usize::from(dial.socket) < record::SOCKETS;
        is_valid.then_some(Self { dial, nonce })
    }

    pub fn challenge(&self, secret: &Secret) -> Challenge {
        Challenge { nonce: self.nonce, mac: secret.sign(Role::Challenge, &self.dial, &self.nonce) }
    }

    pub fn admits(&self, secret: &Secret, proof: &Proof) -> bool {
        secret.verifies(Role::Proof, &self.dial, &self.nonce, proof)
    }
}
