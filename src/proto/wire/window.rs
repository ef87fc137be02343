//! What the ranks of a window tell each other: their parts of it, an origin's requests, and the replies.
//!
//! A frame holds any number of requests, or of replies. A target answers in order, and only what asks.

use super::cursor::Reader;
use super::{Handle, Malformed};
use crate::mem::{Element, Operator, SharedFile, Strided};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// One rank's part of a new window.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Offer {
    pub job: u32,
    pub rank: u32,
    /// Its region's number also names the window in requests to this rank.
    pub handle: Handle,
    /// The displacement unit, or 0 if the rank has failed to make its part.
    pub unit: u32,
    pub flags: u32,
    /// Equal among the ranks of a node.
    pub machine: u64,
    pub arena: SharedFile,
}

impl Offer {
    /// The memory lies in `arena`.
    pub const MAPPABLE: u32 = 1;
    /// A NIC does all accumulating calls on its 64-bit integers.
    pub const NATIVE_ATOMICS: u32 = 2;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reduction {
    pub operator: Operator,
    pub element: Element,
    pub size: u8,
}

/// What an access does to the target's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Put,
    Get,
    Accumulate(Reduction),
    GetAccumulate(Reduction),
    /// Its data is the new value, and then the one to compare with.
    CompareSwap,
    /// Nothing, but it is refused like a put.
    Check,
}

impl Action {
    #[inline(always)]
    pub fn fetches(self) -> bool {
        matches!(self, Self::Get | Self::GetAccumulate(_) | Self::CompareSwap)
    }

    /// How many bytes the origin sends for each of the target's.
    #[inline(always)]
    pub fn operands(self) -> usize {
        match self {
            Self::Accumulate(how) | Self::GetAccumulate(how) => {
                (how.operator != Operator::NoOp).into()
            }
            Self::Put => 1,
            Self::Get | Self::Check => 0,
            Self::CompareSwap => 2,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    Shared,
    Exclusive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// Its data follows. `offset` counts from the window's base, which in a dynamic window is 0.
    Access {
        action: Action,
        offset: u64,
        blocks: Strided,
    },
    /// Does nothing, for the sake of its reply.
    Flush,
    /// Tries the lock. If that is busy, the target skips the `guarded` bytes of requests that follow. If it
    /// `releases` the lock after them, it says so by a [`Reply::Done`], and sends no [`Reply::Granted`].
    Lock {
        lock: Lock,
        guarded: u32,
        releases: bool,
    },
    Unlock(Lock),
    /// The sender, which has this rank in the window, has called `MPI_Win_post`.
    Post {
        rank: u32,
    },
    /// The same for `MPI_Win_complete`.
    Complete {
        rank: u32,
    },
    /// One round of a barrier. `lost` is a rank that the sender knows to be gone.
    Barrier {
        round: u8,
        lost: Option<u32>,
    },
}

/// Whom a request is for, and where its reply goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Envelope {
    /// The target's number for the window.
    pub window: u32,
    /// The origin's number for its state of that window and target.
    pub target: u32,
}

/// A barrier has fewer rounds than this.
pub const ROUNDS: usize = 32;

// A request starts with a kind and three bytes that depend on it.
const PUT: u8 = 0;
const GET: u8 = 1;
const ACCUMULATE: u8 = 2;
const GET_ACCUMULATE: u8 = 3;
const COMPARE_SWAP: u8 = 4;
const CHECK: u8 = 5;
const FLUSH: u8 = 6;
const LOCK: u8 = 7;
const UNLOCK: u8 = 8;
const POST: u8 = 9;
const COMPLETE: u8 = 10;
const BARRIER: u8 = 11;
const STRIDED: u8 = 0x40;
const WANTS_REPLY: u8 = 0x80;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
struct Head {
    kind: u8,
    details: [u8; 3],
    envelope: Envelope,
    word: u32,
    offset: u64,
    count: u32,
    stride: u64,
}

/// The lengths of a [`Head`] up to and with `envelope`, `word` and `offset`.
const BARE: usize = 12;
const WITH_WORD: usize = 16;
const WITH_OFFSET: usize = 24;

/// A request as it travels, without its data.
pub struct Encoded {
    pub bytes: [u8; Request::LONGEST],
    pub len: usize,
}

impl Request {
    pub const LONGEST: usize = size_of::<Head>();

    /// A request that fetches is answered in any case, and so is a lock.
    #[inline(always)]
    pub fn encode(self, envelope: Envelope, wants_reply: bool) -> Encoded {
        let bare = |kind, detail: u8| Head {
            kind,
            details: [detail, 0, 0],
            envelope,
            word: 0,
            offset: 0,
            count: 0,
            stride: 0,
        };
        let (mut head, len) = match self {
            Self::Access { action, offset, blocks } => {
                let of = |how: Reduction| [how.operator as u8, how.element as u8, how.size];
                let (kind, details) = match action {
                    Action::Put => (PUT, [0; 3]),
                    Action::Get => (GET, [0; 3]),
                    Action::Accumulate(how) => (ACCUMULATE, of(how)),
                    Action::GetAccumulate(how) => (GET_ACCUMULATE, of(how)),
                    Action::CompareSwap => (COMPARE_SWAP, [0; 3]),
                    Action::Check => (CHECK, [0; 3]),
                };
                let (word, count) = (blocks.block() as u32, blocks.count() as u32);
                let (kind, len) =
                    if count == 1 { (kind, WITH_OFFSET) } else { (kind | STRIDED, Self::LONGEST) };
                let stride = blocks.stride() as u64;
                (Head { kind, details, envelope, word, offset, count, stride }, len)
            }
            Self::Flush => (bare(FLUSH, 0), BARE),
            Self::Lock { lock, guarded, releases } => {
                let details = [lock as u8, releases.into(), 0];
                (Head { details, word: guarded, ..bare(LOCK, 0) }, WITH_WORD)
            }
            Self::Unlock(lock) => (bare(UNLOCK, lock as u8), BARE),
            Self::Post { rank } => (Head { word: rank, ..bare(POST, 0) }, WITH_WORD),
            Self::Complete { rank } => (Head { word: rank, ..bare(COMPLETE, 0) }, WITH_WORD),
            Self::Barrier { round, lost } => {
                (Head { word: lost.unwrap_or(u32::MAX), ..bare(BARRIER, round) }, WITH_WORD)
            }
        };
        head.kind |= if wants_reply { WANTS_REPLY } else { 0 };
        Encoded { bytes: zerocopy::transmute!(head), len }
    }
}

impl Encoded {
    /// Has a request that is in a frame already ask for a reply.
    #[inline(always)]
    pub fn ask_for_reply(request: &mut [u8]) {
        request[0] |= WANTS_REPLY;
    }

    /// Copies a fixed length, which takes a few moves and no call.
    #[inline(always)]
    pub fn append_to(&self, frame: &mut Vec<u8>) {
        let end = frame.len() + self.len;
        frame.extend_from_slice(&self.bytes);
        frame.truncate(end);
    }
}

#[derive(Debug)]
pub struct Received<'a> {
    pub envelope: Envelope,
    pub request: Request,
    pub wants_reply: bool,
    pub data: &'a [u8],
}

pub struct Requests<'a>(Reader<'a>);

impl<'a> Requests<'a> {
    pub fn of(frame: &'a [u8]) -> Self {
        Self(Reader(frame))
    }

    #[inline(always)]
    pub fn is_at_end(&self) -> bool {
        self.0.0.is_empty()
    }

    /// Takes those in the next `len` bytes.
    #[inline]
    pub fn split_off(&mut self, len: u32) -> Result<Self, Malformed> {
        self.0.bytes(len as usize).map(Self::of)
    }

    /// Gives `handle` the next request, and the rest. Each of the commonest kinds gets a function with a
    /// copy of it, in which the compiler knows the kind.
    #[inline(always)]
    pub fn handle_next<H>(&mut self, handle: H) -> Result<(), Malformed>
    where
        H: FnOnce(Received<'a>, &mut Self) -> Result<(), Malformed>,
    {
        const ANY: u8 = u8::MAX;
        #[inline(never)]
        fn handle_kind<'a, const KIND: u8>(
            requests: &mut Requests<'a>,
            kind: u8,
            handle: impl FnOnce(Received<'a>, &mut Requests<'a>) -> Result<(), Malformed>,
        ) -> Result<(), Malformed> {
            handle(requests.decode(if KIND == ANY { kind } else { KIND })?, requests)
        }
        macro_rules! by_kind {
            ($($common:expr),*) => {
                match self.0.field::<u8>()? {
                    $(kind if kind == $common => handle_kind::<{ $common }>(self, kind, handle),)*
                    other => handle_kind::<ANY>(self, other, handle),
                }
            };
        }
        by_kind!(
            PUT,
            PUT | WANTS_REPLY,
            GET,
            ACCUMULATE,
            ACCUMULATE | WANTS_REPLY,
            GET_ACCUMULATE,
            LOCK,
            UNLOCK | WANTS_REPLY,
            POST,
            COMPLETE,
            BARRIER
        )
    }

    #[inline(always)]
    fn decode(&mut self, kind: u8) -> Result<Received<'a>, Malformed> {
        let input = &mut self.0;
        let ([first, second, size], envelope) = (input.field::<[u8; 3]>()?, input.field()?);
        let (wants_reply, mut data) = (kind & WANTS_REPLY != 0, &[][..]);
        let lock = || [Lock::Shared, Lock::Exclusive].get(usize::from(first)).copied();
        let reduction = || {
            let operator = Operator::ALL.get(usize::from(first)).copied();
            let known = operator.zip(Element::ALL.get(usize::from(second)).copied());
            let (operator, element) = known.ok_or(Malformed::Field("operation"))?;
            Ok(Reduction { operator, element, size })
        };
        let request = match kind & !WANTS_REPLY {
            FLUSH => Request::Flush,
            LOCK => {
                let lock = lock().ok_or(Malformed::Field("lock"))?;
                Request::Lock { lock, guarded: input.field()?, releases: second != 0 }
            }
            UNLOCK => Request::Unlock(lock().ok_or(Malformed::Field("lock"))?),
            POST => Request::Post { rank: input.field()? },
            COMPLETE => Request::Complete { rank: input.field()? },
            BARRIER if usize::from(first) < ROUNDS => {
                let lost = Some(input.field()?).filter(|&rank| rank != u32::MAX);
                Request::Barrier { round: first, lost }
            }
            access => {
                let action = match access & !STRIDED {
                    PUT => Action::Put,
                    GET => Action::Get,
                    ACCUMULATE => Action::Accumulate(reduction()?),
                    GET_ACCUMULATE => Action::GetAccumulate(reduction()?),
                    COMPARE_SWAP => Action::CompareSwap,
                    CHECK => Action::Check,
                    _ => return Err(Malformed::Field("kind")),
                };
                let (block, offset) = (input.field::<u32>()? as usize, input.field()?);
                let blocks = if access & STRIDED == 0 {
                    Strided::one_block(block)
                } else {
                    let (count, stride) = (input.field::<u32>()?, input.field::<u64>()?);
                    Strided::new(count as usize, block, stride as usize)
                        .filter(|blocks| blocks.size() > 0)
                        .ok_or(Malformed::Field("layout"))?
                };
                data = input.bytes(blocks.size().saturating_mul(action.operands()))?;
                Request::Access { action, offset, blocks }
            }
        };
        Ok(Received { envelope, request, wants_reply, data })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply<'a> {
    /// Answers the oldest request that awaits one, with what it fetched.
    Done(&'a [u8]),
    Granted,
    Busy,
    /// An access lies outside the window. With `answers`, this takes the place of its [`Self::Done`].
    Refused {
        offset: u64,
        len: u64,
        answers: bool,
    },
}

const GRANTED: u32 = u32::MAX;
const BUSY: u32 = u32::MAX - 1;
const REFUSED: u32 = u32::MAX - 2;

impl<'a> Reply<'a> {
    pub const HEAD: usize = 8;
    /// Apart from fetched bytes.
    pub const LONGEST: usize = Self::HEAD + 17;

    /// What precedes the `len` bytes of a [`Self::Done`].
    #[inline(always)]
    pub fn done(target: u32, len: usize) -> [u8; Reply::HEAD] {
        zerocopy::transmute!([target, len as u32])
    }

    #[inline(always)]
    pub fn append(self, target: u32, frame: &mut Vec<u8>) {
        let mut add = |bytes: &[u8]| frame.extend_from_slice(bytes);
        match self {
            Self::Done(fetched) => {
                [&Self::done(target, fetched.len())[..], fetched].into_iter().for_each(add)
            }
            Self::Granted => add([target, GRANTED].as_bytes()),
            Self::Busy => add([target, BUSY].as_bytes()),
            Self::Refused { offset, len, answers } => {
                add([target, REFUSED].as_bytes());
                add([offset, len].as_bytes());
                add(answers.as_bytes());
            }
        }
    }

    /// Takes the first reply off `frame`. Returns it with its [`Envelope::target`].
    #[inline(always)]
    pub fn decode(frame: &mut &'a [u8]) -> Result<(u32, Self), Malformed> {
        let mut input = Reader(frame);
        let [target, word] = input.field::<[u32; 2]>()?;
        let reply = match word {
            GRANTED => Self::Granted,
            BUSY => Self::Busy,
            REFUSED => Self::Refused {
                offset: input.field()?,
                len: input.field()?,
                answers: input.flag()?,
            },
            len => Self::Done(input.bytes(len as usize)?),
        };
        *frame = input.0;
        Ok((target, reply))
    }
}
