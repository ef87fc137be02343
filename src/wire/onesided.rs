//! Software put, get and atomics.
//!
//! An origin greets a target's service once, then sends frames of requests. The service answers in
//! order, with frames that count finished requests and hold the bytes that those fetched.

use super::cursor::{Reader, Writer};
use super::{Address, Malformed, Pair, Sender};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Opens a session.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Greeting {
    pub sender: Sender,
    /// What replies must quote.
    pub session: u32,
    /// The lanes in use, as the sender sees them, and where to reply.
    pub lanes: Pair,
    pub address: Address,
}

impl Greeting {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Writer::versioned();
        out.field(self.sender).field(self.session).field(self.lanes);
        self.address.write(&mut out);
        out.0
    }

    pub fn decode(frame: &[u8]) -> Result<Self, Malformed> {
        let mut input = Reader::versioned(frame)?;
        let sender = input.field::<Sender>()?.checked()?;
        let (session, lanes, address) =
            (input.field()?, input.field()?, Address::read(&mut input)?);
        input.finish(Self { sender, session, lanes, address })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    Bits32 = 4,
    Bits64 = 8,
}

impl Width {
    pub fn bytes(self) -> usize {
        self as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtomicOp {
    Add,
    And,
    Or,
    Xor,
    Swap,
    /// Swaps if the word holds this value.
    CompareSwap(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Atomic {
    pub op: AtomicOp,
    pub width: Width,
    pub operand: u64,
}

impl Atomic {
    /// The word's value after the operation. Bits above the width are ignored, and come out zero.
    #[inline]
    pub fn apply(self, old: u64) -> u64 {
        let mask = u64::MAX >> (64 - 8 * self.width.bytes());
        mask & match self.op {
            AtomicOp::Add => old.wrapping_add(self.operand),
            AtomicOp::And => old & self.operand,
            AtomicOp::Or => old | self.operand,
            AtomicOp::Xor => old ^ self.operand,
            AtomicOp::CompareSwap(expected) if (old ^ expected) & mask != 0 => old,
            AtomicOp::Swap | AtomicOp::CompareSwap(_) => self.operand,
        }
    }
}

/// A place in a registration of the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub region: u32,
    pub address: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request<'a> {
    Put(&'a [u8]),
    /// The reply holds `len` bytes.
    Get {
        len: u32,
    },
    /// The target puts `len` bytes at the origin's address `to`, then replies.
    Push {
        len: u32,
        to: u64,
    },
    /// The reply holds the word's old value.
    Atomic(Atomic),
}

const PUT: u32 = 0;
const GET: u32 = 1;
const PUSH: u32 = 2;
const ATOMIC: u32 = 3;

/// What every request starts with. `word` is its kind, under a length or an atomic's details.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Head {
    word: u32,
    region: u32,
    address: u64,
}

impl Request<'_> {
    /// The longest transfer of one request.
    pub const MAX_LEN: usize = 1 << 28;
    /// The length of a put without its bytes.
    pub const HEAD: usize = size_of::<Head>();
    /// The longest request other than a put.
    pub const LONGEST: usize = Self::HEAD + 16;

    /// The start of a put of `len` bytes, for a sender that gathers them from elsewhere.
    #[inline]
    pub fn put_head(target: Target, len: usize) -> [u8; Request::HEAD] {
        head(PUT, len as u32, target)
    }

    #[inline]
    pub fn append(self, target: Target, frame: &mut Vec<u8>) {
        match self {
            Self::Put(bytes) => {
                frame.extend_from_slice(&Self::put_head(target, bytes.len()));
                frame.extend_from_slice(bytes);
            }
            Self::Get { len } => frame.extend_from_slice(&head(GET, len, target)),
            Self::Push { len, to } => {
                frame.extend_from_slice(&head(PUSH, len, target));
                frame.extend_from_slice(to.as_bytes());
            }
            Self::Atomic(Atomic { op, width, operand }) => {
                let code = match op {
                    AtomicOp::Add => 0,
                    AtomicOp::And => 1,
                    AtomicOp::Or => 2,
                    AtomicOp::Xor => 3,
                    AtomicOp::Swap => 4,
                    AtomicOp::CompareSwap(_) => 5,
                };
                frame.extend_from_slice(&head(ATOMIC, code << 8 | width as u32, target));
                frame.extend_from_slice(operand.as_bytes());
                if let AtomicOp::CompareSwap(expected) = op {
                    frame.extend_from_slice(expected.as_bytes());
                }
            }
        }
    }

    /// How many of the target's bytes it touches.
    #[inline]
    pub fn extent(&self) -> usize {
        match *self {
            Self::Put(bytes) => bytes.len(),
            Self::Get { len } | Self::Push { len, .. } => len as usize,
            Self::Atomic(atomic) => atomic.width.bytes(),
        }
    }
}

#[inline]
fn head(kind: u32, detail: u32, target: Target) -> [u8; Request::HEAD] {
    zerocopy::transmute!(Head {
        word: detail << 2 | kind,
        region: target.region,
        address: target.address
    })
}

/// A frame of requests, after its [`Sender`].
#[derive(Clone, Debug)]
pub struct Requests<'a>(Reader<'a>);

impl<'a> Requests<'a> {
    #[inline]
    pub fn decode(frame: &'a [u8]) -> Result<(Sender, Self), Malformed> {
        let mut input = Reader(frame);
        Ok((input.field()?, Self(input)))
    }

    #[inline]
    pub fn next_request(&mut self) -> Result<Option<(Target, Request<'a>)>, Malformed> {
        let input = &mut self.0;
        if input.0.is_empty() {
            return Ok(None);
        }
        let Head { word, region, address } = input.field()?;
        let detail = word >> 2;
        let request = match word & 3 {
            PUT => Request::Put(input.bytes(detail as usize)?),
            GET => Request::Get { len: detail },
            PUSH => Request::Push { len: detail, to: input.field()? },
            _ => Request::Atomic(read_atomic(detail, input)?),
        };
        Ok(Some((Target { region, address }, request)))
    }
}

#[inline]
fn read_atomic(detail: u32, input: &mut Reader) -> Result<Atomic, Malformed> {
    let operand = input.field()?;
    let width = match detail & 0xff {
        4 => Width::Bits32,
        8 => Width::Bits64,
        _ => return Err(Malformed::Field("width")),
    };
    let op = match detail >> 8 {
        0 => AtomicOp::Add,
        1 => AtomicOp::And,
        2 => AtomicOp::Or,
        3 => AtomicOp::Xor,
        4 => AtomicOp::Swap,
        5 => AtomicOp::CompareSwap(input.field()?),
        _ => return Err(Malformed::Field("atomic operation")),
    };
    Ok(Atomic { op, width, operand })
}

/// The header of a reply. What the finished requests fetched follows it, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Replies {
    pub session: u32,
    pub finished: u32,
}

impl Replies {
    #[inline]
    pub fn decode(frame: &[u8]) -> Result<(Self, &[u8]), Malformed> {
        let mut input = Reader(frame);
        Ok((input.field()?, input.0))
    }
}

/// The answer to a request outside every live registration. It ends the session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Refusal {
    pub session: u32,
    pub len: u32,
    pub address: u64,
}

impl Refusal {
    pub fn decode(frame: &[u8]) -> Result<Self, Malformed> {
        whole(frame)
    }
}

/// Asks a process of the same node to copy part of a large transfer, if it has time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Invitation {
    pub sender: Sender,
    /// The transfer's start in the sender, and in the receiver.
    pub origin: u64,
    pub address: u64,
    pub len: u64,
    /// Names the transfer on the sender's board.
    pub turn: u64,
    pub region: u32,
    /// 1 if the bytes flow to the receiver, and 0 if from it.
    pub inward: u32,
}

impl Invitation {
    pub fn decode(frame: &[u8]) -> Result<Self, Malformed> {
        let invitation: Self = whole(frame)?;
        let from_context = invitation.sender.port().index() < super::MAX_CONTEXTS;
        (from_context && invitation.inward <= 1)
            .then_some(invitation)
            .ok_or(Malformed::Field("invitation"))
    }
}

fn whole<T: FromBytes>(frame: &[u8]) -> Result<T, Malformed> {
    let mut input = Reader(frame);
    let value = input.field()?;
    input.finish(value)
}
