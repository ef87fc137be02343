//! Hands messages to the callbacks that Open MPI has registered for their tags.

use super::{BTL, endpoint_of};
use crate::engine::Message;
use crate::ompi::compat::ob1;
use crate::ompi::shim;
use crate::ompi::types::mca_btl_base_endpoint_t;
use crate::proto::wire::{Malformed, Name};
use std::ptr;

/// The BTL's handler for active messages.
#[inline(always)]
pub fn deliver(Message { tag, data, from }: Message) -> Result<(), Malformed> {
    let endpoint = from.map_or(ptr::null_mut(), endpoint_named);
    // SAFETY: the message outlives the call, which is all that the callbacks ask.
    let has_callback = ob1::with_room_for_any_header(tag, data, move |data| unsafe {
        shim::btl_uct_shim_deliver(tag, data.cast(), data.len(), endpoint)
    });
    if has_callback { Ok(()) } else { Err(Malformed::Field("tag")) }
}

#[cold]
fn endpoint_named(name: Name) -> *mut mca_btl_base_endpoint_t {
    BTL.with(|btl| btl.engine.peer(name).map_or(ptr::null_mut(), |peer| endpoint_of(&peer)))
}
