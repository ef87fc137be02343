//! Software put, get and atomics.
//!
//! An origin opens a stream to a target's service, then sends frames of requests. The service answers in
//! order, with frames that count finished requests and hold the bytes that those fetched.

use super::cursor::{Reader, Writer};
use super::{IfaceAddress, LanePair, Malformed, PackedKey, Process, SenderId};
use crate::mem::{Atomic, AtomicOp, Width};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The first frame of a stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpenStream {
    pub sender: SenderId,
    pub process: Process,
    /// The number by which replies name the stream.
    pub stream: u32,
    /// The lanes in use, as the sender sees them, and where to reply.
    pub lanes: LanePair,
    pub address: IfaceAddress,
}

impl OpenStream {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Writer::versioned();
        out.field(self.sender).field(self.process).field(self.stream).field(self.lanes);
        self.address.write(&mut out);
        out.0
    }

    pub fn decode(frame: &[u8]) -> Result<Self, Malformed> {
        let mut input = Reader::versioned(frame)?;
        let sender = input.field::<SenderId>()?.checked()?;
        let (process, stream, lanes, address) =
            (input.field()?, input.field()?, input.field()?, IfaceAddress::read(&mut input)?);
        input.finish(Self { sender, process, stream, lanes, address })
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
    /// A fragment of a long put. Only the last fragment is a [`Self::Put`], and counts in a reply.
    PutFragment(&'a [u8]),
    /// The reply holds `len` bytes.
    Get {
        len: u32,
    },
    /// A reply of its own brings `len` bytes as its payload.
    GetInPlace {
        len: u32,
    },
    /// It is alone in its frame, which brings `len` bytes as its payload.
    PutInPlace {
        len: u32,
    },
    /// The reply holds the word's old value.
    Atomic(Atomic),
    /// Ends the validity of a key of the device in this slot, so that no put which a failed NIC still
    /// holds can land after the requests that follow. It counts in no reply.
    Revoke {
        slot: u8,
        key: PackedKey,
    },
}

const PUT: u32 = 0;
const GET: u32 = 1;
const GET_IN_PLACE: u32 = 2;
const ATOMIC: u32 = 3;
const PUT_FRAGMENT: u32 = 4;
const PUT_IN_PLACE: u32 = 5;
const REVOKE: u32 = 6;
const KIND_BITS: u32 = 3;

/// What every request starts with. The low bits of `word` are its kind. The rest are its length, or
/// an atomic's operation and width.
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
    /// The longest request, without the bytes that it puts.
    pub const LONGEST: usize = Self::HEAD + 16;

    /// The start of a put of `len` bytes, for a sender that gathers them from elsewhere.
    #[inline]
    pub fn put_head(target: Target, len: usize, is_last: bool) -> [u8; Request::HEAD] {
        head(if is_last { PUT } else { PUT_FRAGMENT }, len as u32, target)
    }

    #[inline]
    pub fn append(self, target: Target, frame: &mut Vec<u8>) {
        match self {
            Self::Put(bytes) | Self::PutFragment(bytes) => {
                let is_last = matches!(self, Self::Put(_));
                frame.extend_from_slice(&Self::put_head(target, bytes.len(), is_last));
                frame.extend_from_slice(bytes);
            }
            Self::Get { len } => frame.extend_from_slice(&head(GET, len, target)),
            Self::GetInPlace { len } => frame.extend_from_slice(&head(GET_IN_PLACE, len, target)),
            Self::PutInPlace { len } => frame.extend_from_slice(&head(PUT_IN_PLACE, len, target)),
            Self::Revoke { slot, key } => {
                frame.extend_from_slice(&head(REVOKE, slot.into(), target));
                frame.extend_from_slice(&key);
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
            Self::Put(bytes) | Self::PutFragment(bytes) => bytes.len(),
            Self::Get { len } | Self::GetInPlace { len } | Self::PutInPlace { len } => len as usize,
            Self::Atomic(atomic) => atomic.width.bytes(),
            Self::Revoke { .. } => 0,
        }
    }
}

#[inline]
fn head(kind: u32, detail: u32, target: Target) -> [u8; Request::HEAD] {
    let word = detail << KIND_BITS | kind;
    zerocopy::transmute!([u64::from(target.region) << 32 | u64::from(word), target.address])
}

/// A frame of requests, after its [`SenderId`].
#[derive(Clone, Debug)]
pub struct Requests<'a>(Reader<'a>);

impl<'a> Requests<'a> {
    #[inline]
    pub fn decode(frame: &'a [u8]) -> Result<(SenderId, Self), Malformed> {
        let mut input = Reader(frame);
        Ok((input.field()?, Self(input)))
    }

    #[inline]
    pub fn is_at_end(&self) -> bool {
        self.0.0.is_empty()
    }

    #[inline(always)]
    pub fn next_request(&mut self) -> Result<Option<(Target, Request<'a>)>, Malformed> {
        let input = &mut self.0;
        if input.0.is_empty() {
            return Ok(None);
        }
        let Head { word, region, address } = input.field()?;
        let detail = word >> KIND_BITS;
        let request = match word % (1 << KIND_BITS) {
            PUT => Request::Put(input.bytes(detail as usize)?),
            GET => Request::Get { len: detail },
            GET_IN_PLACE => Request::GetInPlace { len: detail },
            ATOMIC => Request::Atomic(read_atomic(detail, input)?),
            PUT_FRAGMENT => Request::PutFragment(input.bytes(detail as usize)?),
            PUT_IN_PLACE => Request::PutInPlace { len: detail },
            REVOKE if detail <= u8::MAX.into() => {
                Request::Revoke { slot: detail as u8, key: input.field()? }
            }
            _ => return Err(Malformed::Field("kind")),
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
    pub stream: u32,
    pub finished: u32,
}

impl Replies {
    /// It is built as one word, because a load of both fields would have to wait for two stores.
    #[inline]
    pub fn encode(self) -> [u8; 8] {
        (u64::from(self.finished) << 32 | u64::from(self.stream)).to_le_bytes()
    }

    /// Adds to the count in the header that starts `frame`.
    #[inline]
    pub fn add_finished(frame: &mut [u8], more: u32) {
        let count = frame[4..].first_chunk_mut().expect("the frame starts with its header");
        *count = (u32::from_le_bytes(*count) + more).to_le_bytes();
    }

    #[inline]
    pub fn decode(frame: &[u8]) -> Result<(Self, &[u8]), Malformed> {
        let mut input = Reader(frame);
        Ok((input.field()?, input.0))
    }
}

/// The answer to a request outside every live registration. It ends the stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Refusal {
    pub stream: u32,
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
pub struct CopyRequest {
    pub sender: SenderId,
    /// The transfer's start in the sender, and in the receiver.
    pub origin: u64,
    pub address: u64,
    pub len: u64,
    /// Tells the transfer from earlier ones that used the same words of the sender's shared page.
    pub sequence: u64,
    pub region: u32,
    /// 1 if the bytes flow to the receiver, and 0 if from it.
    pub inward: u32,
}

impl CopyRequest {
    pub fn decode(frame: &[u8]) -> Result<Self, Malformed> {
        let copy_request: Self = whole(frame)?;
        let from_context = copy_request.sender.checked()?.worker() != super::WorkerId::SERVICE;
        (from_context && copy_request.inward <= 1)
            .then_some(copy_request)
            .ok_or(Malformed::Field("copy request"))
    }
}

fn whole<T: FromBytes>(frame: &[u8]) -> Result<T, Malformed> {
    let mut input = Reader(frame);
    let value = input.field()?;
    input.finish(value)
}
