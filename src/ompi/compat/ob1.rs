//! A receive callback of ob1 takes its message for the union of all headers, and may write to fields
//! past its end. It does so to its 32-byte reply about a context id. On every lane, the next message lies
//! there.

use crate::ompi::types::BTL_UCT_TAG_MATCH;
use std::ptr;
use zerocopy::IntoBytes;

/// No header of ob1's is longer.
const LONGEST_HEADER: usize = 128;

/// Calls `deliver` with the message, or with a copy that has room behind it.
#[inline(always)]
pub fn with_room_for_any_header<R>(
    tag: u8,
    message: &[u8],
    deliver: impl FnOnce(*const [u8]) -> R,
) -> R {
    // The MATCH callback, which must be fast, writes nothing to its message.
    if tag == BTL_UCT_TAG_MATCH || message.len() >= LONGEST_HEADER {
        deliver(message)
    } else {
        with_copy(message, deliver)
    }
}

#[inline(never)]
fn with_copy<R>(message: &[u8], deliver: impl FnOnce(*const [u8]) -> R) -> R {
    let mut room = [0u64; LONGEST_HEADER / 8];
    let bytes = room.as_mut_bytes();
    bytes[..message.len()].copy_from_slice(message);
    deliver(ptr::slice_from_raw_parts(bytes.as_mut_ptr(), message.len()))
}
