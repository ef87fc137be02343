//! How bytes that may be longer than a frame are cut into frames.

use super::id::{self, AmId};
use super::message::Fragment;
use super::name::SenderId;
use super::rma::{Request, Target};
use crate::mem::Buffer;

/// Both kinds of fragment have a header of this length.
const HEADER: usize = size_of::<Fragment>();

#[derive(Clone, Copy, Debug)]
pub enum Framing {
    /// One frame with this id. The bytes fit.
    Whole(u8),
    /// Fragments of a message, which the receiver puts together again.
    Message { sender: SenderId, id: AmId },
    /// Fragments of a put, which the target writes as they come.
    Put { sender: SenderId, target: Target },
}

impl Framing {
    /// The shortest framing for a message of `len` bytes.
    pub fn of_message(sender: SenderId, id: AmId, len: usize, max_frame: usize) -> Self {
        assert!(len <= Fragment::MAX_TOTAL);
        id.frame_id().filter(|_| len <= max_frame).map_or(Self::Message { sender, id }, Self::Whole)
    }

    /// Offers the frames for `head` and `body` to `send`, from byte `sent` on, until it refuses one.
    /// Each frame is an id and three parts. True once the last has been taken.
    #[inline]
    pub fn split(
        self,
        head: Buffer,
        body: Buffer,
        max_frame: usize,
        sent: &mut usize,
        mut send: impl FnMut(u8, [Buffer; 3]) -> bool,
    ) -> bool {
        let total = head.len() + body.len();
        loop {
            let len = (total - *sent).min(max_frame - HEADER);
            let (id, header): (u8, [u8; HEADER]) = match self {
                Self::Whole(id) => return send(id, [Buffer::EMPTY, head, body]),
                Self::Message { sender, id: AmId { client, tag } } => {
                    let (total, offset, client) = (total as u32, *sent as u32, client as u8);
                    let header = Fragment { sender, total, offset, client, tag, padding: [0; 6] };
                    (id::FRAGMENT, zerocopy::transmute!(header))
                }
                Self::Put { sender, target } => {
                    let target = Target { address: target.address + *sent as u64, ..target };
                    let request = Request::put_head(target, len, *sent + len == total);
                    let [first, second]: [u64; 2] = zerocopy::transmute!(request);
                    let sender: u64 = zerocopy::transmute!(sender);
                    (id::REQUESTS, zerocopy::transmute!([sender, first, second]))
                }
            };
            let (mut head, mut body) = (head, body);
            body.take(*sent - head.take(*sent).len());
            let head = head.take(len);
            if !send(id, [Buffer::from(&header[..]), head, body.take(len - head.len())]) {
                return false;
            }
            *sent += len;
            if *sent == total {
                return true;
            }
        }
    }
}
