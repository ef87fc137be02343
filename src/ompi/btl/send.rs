//! The entry points for descriptors and sends.

use super::frag::{self, Frag};
use super::{Btl, with_btl};
use crate::engine::{Context, Outgoing, Peer, SendMode};
use crate::mem::Buffer;
use crate::ompi::runtime;
use crate::ompi::shim::{self, btl_uct_shim_convertor as CONVERTOR};
use crate::ompi::types::*;
use crate::proto::wire::{AmId, Client};
use std::ffi::{c_int, c_void};
use std::ptr;

/// Shorter payloads are copied into their descriptor rather than sent from where they lie.
const IN_PLACE_FROM: usize = 256;
/// ob1's ACK and FIN fit in this.
const LONGEST_CONTROL: usize = 48;

#[inline(always)]
fn am_id(tag: u8) -> AmId {
    AmId { client: Client::Btl, tag }
}

/// A whole message may wait for the next progress, because its sender has to wait for its completion
/// anyway. Control messages and the fragments of long ones must not.
#[inline(always)]
fn mode_of(tag: u8) -> SendMode {
    if tag == BTL_UCT_TAG_MATCH { SendMode::Aggregate } else { SendMode::Now }
}

/// Returns null while too much is queued for the peer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_btl_uct_alloc(
    _module: *mut mca_btl_base_module_t,
    endpoint: *mut mca_btl_base_endpoint_t,
    _order: u8,
    size: usize,
    flags: u32,
) -> *mut mca_btl_base_descriptor_t {
    // ob1 retries an acknowledgement only on a completion, and there might be no other.
    let is_control = flags & BTL_UCT_DES_FLAGS_SIGNAL != 0 && size <= LONGEST_CONTROL;
    // SAFETY: Open MPI passes one of our endpoints.
    let has_room =
        |btl: &Btl| btl.engine.with_context(|c| c.am.has_room(unsafe { btl.peer(endpoint) }));
    let frag = (is_control || with_btl(has_room)).then(|| Frag::new(size, flags)).flatten();
    frag.map_or(ptr::null_mut(), Frag::into_descriptor)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_btl_uct_free(
    _module: *mut mca_btl_base_module_t,
    descriptor: *mut mca_btl_base_descriptor_t,
) -> c_int {
    // SAFETY: Open MPI gives up a descriptor of ours.
    unsafe { Frag::from_descriptor(descriptor) }.free();
    BTL_UCT_SUCCESS
}

/// Contiguous data stays where it is, as a second segment.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_btl_uct_prepare_src(
    _module: *mut mca_btl_base_module_t,
    endpoint: *mut mca_btl_base_endpoint_t,
    convertor: *mut opal_convertor_t,
    _order: u8,
    reserve: usize,
    size: *mut usize,
    flags: u32,
) -> *mut mca_btl_base_descriptor_t {
    // What ob1 has to send whole is within the eager limit. Anything longer is cut to one frame.
    let longest = with_btl(|btl| {
        // SAFETY: Open MPI passes one of our endpoints.
        let peer = unsafe { btl.peer(endpoint) };
        let max_frame =
            |context: &Context| context.am.has_room(peer).then(|| context.am.max_frame(peer));
        Some(btl.engine.with_context(max_frame)?.max(btl.eager_limit.get()))
    });
    let Some(longest) = longest else { return ptr::null_mut() };
    // SAFETY: the convertor has `size` bytes to give, and the frag has room for what is packed into it.
    unsafe {
        let len = (*size).min(longest.saturating_sub(reserve).max(1));
        let in_place = if len >= IN_PLACE_FROM {
            shim::btl_uct_shim_contiguous(convertor)
        } else {
            ptr::null_mut()
        };
        let copied = if in_place.is_null() { len } else { 0 };
        let Some(mut frag) = Frag::new(reserve + copied, flags) else { return ptr::null_mut() };
        if !in_place.is_null() {
            *size = shim::btl_uct_shim_pack(convertor, ptr::null_mut(), len);
            frag.append_in_place(in_place, *size);
        } else if len > 0 {
            *size = shim::btl_uct_shim_pack(convertor, frag.start().add(reserve), len);
            frag.truncate(reserve + *size);
        }
        frag.into_descriptor()
    }
}

/// Returns 1 if the message has left and no callback follows, and otherwise 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_btl_uct_send(
    _module: *mut mca_btl_base_module_t,
    endpoint: *mut mca_btl_base_endpoint_t,
    descriptor: *mut mca_btl_base_descriptor_t,
    tag: u8,
) -> c_int {
    // SAFETY: Open MPI hands over a descriptor of ours. Each call of `frag` aliases it, and only one
    // alias is freed or completed.
    let frag = || unsafe { Frag::from_descriptor(descriptor) };
    // SAFETY: its segments stay valid until it completes.
    let [head, body] = unsafe { frag().lend_to(endpoint) };
    let (flags, weight, completion) = (frag().flags(), frag().weight(), frag().into_completion());
    let message = Outgoing { id: am_id(tag), head, body, weight, completion };
    with_btl(|btl| {
        btl.engine.with_context(|context| {
            // SAFETY: Open MPI passes one of our endpoints.
            if !context.am.send(unsafe { btl.peer(endpoint) }, message, mode_of(tag)) {
                return 0;
            }
            if flags & BTL_UCT_DES_SEND_ALWAYS_CALLBACK == 0 {
                if flags & BTL_UCT_DES_FLAGS_BTL_OWNERSHIP != 0 {
                    frag().free();
                }
            } else if frag::is_in_callback() {
                // Each callback may start another send, so nesting them could exhaust the stack.
                context.defer(frag().into_completion());
                return 0;
            } else {
                frag().complete(Ok(()));
            }
            1
        })
    })
}

/// Returns 0 if the message has left. If not, the convertor has not moved, and `descriptor`, unless
/// null, gets one to send it with, or null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_btl_uct_sendi(
    module: *mut mca_btl_base_module_t,
    endpoint: *mut mca_btl_base_endpoint_t,
    convertor: *mut opal_convertor_t,
    header: *mut c_void,
    header_size: usize,
    payload_size: usize,
    order: u8,
    flags: u32,
    tag: u8,
    descriptor: *mut *mut mca_btl_base_descriptor_t,
) -> c_int {
    runtime::follow_threads();
    // SAFETY: Open MPI passes one of our endpoints and a header, and a convertor if there is a payload.
    unsafe {
        let body =
            if payload_size == 0 { Some(ptr::null()) } else { CONVERTOR.contiguous(convertor) };
        let (peer, head) = (&*endpoint.cast::<Peer>(), Buffer::new(header.cast(), header_size));
        match body
            .and_then(|body| peer.send_inline(am_id(tag), head, Buffer::new(body, payload_size)))
        {
            Some(true) => BTL_UCT_SUCCESS,
            Some(false) => refuse_sendi(endpoint, header_size + payload_size, flags, descriptor),
            None => sendi_from_context(
                module,
                endpoint,
                convertor,
                header,
                header_size,
                payload_size,
                order,
                flags,
                tag,
                descriptor,
            ),
        }
    }
}

/// It has the same signature as its caller, so that the call is a jump.
///
/// # Safety
/// As for [`mca_btl_uct_sendi`].
#[inline(never)]
unsafe extern "C" fn sendi_from_context(
    _module: *mut mca_btl_base_module_t,
    endpoint: *mut mca_btl_base_endpoint_t,
    convertor: *mut opal_convertor_t,
    header: *mut c_void,
    header_size: usize,
    payload_size: usize,
    _order: u8,
    flags: u32,
    tag: u8,
    descriptor: *mut *mut mca_btl_base_descriptor_t,
) -> c_int {
    // SAFETY: Open MPI passes one of our endpoints and a header, and a convertor if there is a payload.
    let was_sent = with_btl(|btl| unsafe {
        let (peer, head) = (btl.peer(endpoint), Buffer::new(header.cast(), header_size));
        let start = if payload_size == 0 {
            ptr::dangling()
        } else {
            shim::btl_uct_shim_contiguous(convertor)
        };
        btl.engine.keep_others_moving();
        btl.engine.with_context(
            #[inline(always)]
            move |context| match start.is_null() {
                true => pack_and_send(context, peer, tag, head, convertor, payload_size),
                false => {
                    let body = Buffer::new(start, payload_size);
                    context.am.try_send(peer, am_id(tag), head, body, mode_of(tag))
                }
            },
        )
    });
    match was_sent {
        true => BTL_UCT_SUCCESS,
        // SAFETY: from the caller.
        false => unsafe { refuse_sendi(endpoint, header_size + payload_size, flags, descriptor) },
    }
}

/// # Safety
/// The endpoint is ours, and `descriptor` is null or a place for one.
#[inline(never)]
unsafe fn refuse_sendi(
    endpoint: *mut mca_btl_base_endpoint_t,
    len: usize,
    flags: u32,
    descriptor: *mut *mut mca_btl_base_descriptor_t,
) -> c_int {
    if !descriptor.is_null() {
        // SAFETY: from the caller.
        unsafe { *descriptor = mca_btl_uct_alloc(ptr::null_mut(), endpoint, 0, len, flags) };
    }
    BTL_UCT_ERR_OUT_OF_RESOURCE
}

/// # Safety
/// `convertor` has exactly `len` bytes to give.
#[inline(never)]
unsafe fn pack_and_send(
    context: &Context,
    peer: &Peer,
    tag: u8,
    head: Buffer,
    convertor: *mut opal_convertor_t,
    len: usize,
) -> bool {
    context.am.try_send_packed(
        peer,
        am_id(tag),
        head.len() + len,
        mode_of(tag),
        &mut |mut frame| {
            frame.take(head.len()).copy_from(head);
            // SAFETY: the rest of the frame is `len` bytes.
            let packed = unsafe { shim::btl_uct_shim_pack(convertor, frame.as_ptr(), len) };
            assert_eq!(packed, len, "the convertor gave less than Open MPI announced");
        },
    )
}
