//! Descriptors and sends.

use super::host::Ompi;
use super::parcel::Parcel;
use super::shim::btl_uct_shim_convertor as CONVERTOR;
use super::types::*;
use super::{engine, limits, peer_of, shim, threads};
use crate::engine::{Context, Message, Peer};
use crate::uct::Span;
use std::ffi::{c_int, c_void};
use std::ptr;

/// Shorter payloads are copied into their descriptor rather than sent from where they lie.
const IN_PLACE_FROM: usize = 256;
/// ob1's ACK and FIN fit in this.
const LONGEST_CONTROL: usize = 48;

fn take(
    context: &Context<Ompi>,
    peer: &Peer,
    len: usize,
    flags: u32,
    is_control: bool,
) -> Option<*mut Parcel> {
    (is_control || context.has_room(peer))
        .then(|| context.local.take(len, flags))
        .filter(|parcel| !parcel.is_null())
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
    // SAFETY: the host passes one of our endpoints.
    let peer = unsafe { peer_of(endpoint) };
    engine()
        .with_context(|context| take(context, peer, size, flags, is_control))
        .map_or(ptr::null_mut(), Parcel::descriptor)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_btl_uct_free(
    _module: *mut mca_btl_base_module_t,
    descriptor: *mut mca_btl_base_descriptor_t,
) -> c_int {
    // SAFETY: the host gives up a descriptor of ours.
    engine().with_context(|context| unsafe { context.local.give_back(Parcel::of(descriptor)) });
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
    // SAFETY: the host passes one of our endpoints, and a convertor with `size` bytes to give.
    let (peer, size) = unsafe { (peer_of(endpoint), &mut *size) };
    let in_place = if *size >= IN_PLACE_FROM {
        // SAFETY: as above.
        unsafe { shim::btl_uct_shim_contiguous(convertor) }
    } else {
        ptr::null_mut()
    };
    let parcel = engine().with_context(|context| {
        *size = context.trim(peer, reserve, *size, limits::eager_limit());
        let len = reserve + if in_place.is_null() { *size } else { 0 };
        take(context, peer, len, flags, false)
    });
    let Some(parcel) = parcel else { return ptr::null_mut() };
    // SAFETY: the parcel is ours until we return it, and has room for what is packed into it.
    unsafe {
        let [head, body] = &mut (*parcel).segments;
        if !in_place.is_null() {
            *size = shim::btl_uct_shim_pack(convertor, ptr::null_mut(), *size);
            *body = Segment { address: in_place, len: *size as u64 };
            (*parcel).fields.segment_count = 2;
        } else if *size > 0 {
            *size = shim::btl_uct_shim_pack(convertor, head.address.add(reserve), *size);
            head.len = (reserve + *size) as u64;
        }
    }
    Parcel::descriptor(parcel)
}

/// Returns 1 if the message has left and no callback follows, and otherwise 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_btl_uct_send(
    _module: *mut mca_btl_base_module_t,
    endpoint: *mut mca_btl_base_endpoint_t,
    descriptor: *mut mca_btl_base_descriptor_t,
    tag: u8,
) -> c_int {
    let parcel = Parcel::of(descriptor);
    // SAFETY: the host hands over a descriptor of ours, whose segments stay valid until it completes.
    let (peer, message, flags) = unsafe {
        (*parcel).endpoint = endpoint;
        let Parcel { fields, segments, .. } = &*parcel;
        let span = |index: usize| {
            if index < fields.segment_count {
                Span::new(segments[index].address, segments[index].len as usize)
            } else {
                Span::EMPTY
            }
        };
        (
            peer_of(endpoint),
            Message {
                tag,
                head: span(0),
                body: span(1),
                weight: (*parcel).weight(),
                token: parcel,
            },
            fields.flags,
        )
    };
    engine().with_context(|context| {
        let pool = &context.local;
        if !context.send(peer, message, tag == BTL_UCT_TAG_MATCH) {
            return 0;
        }
        match (
            flags & BTL_UCT_DES_SEND_ALWAYS_CALLBACK != 0,
            flags & BTL_UCT_DES_FLAGS_BTL_OWNERSHIP != 0,
        ) {
            // Each callback may start another send, so nesting them could exhaust the stack.
            (true, _) if pool.completing.get() => {
                context.complete_later(parcel);
                return 0;
            }
            // SAFETY: the message has left.
            (true, _) => unsafe { pool.complete(parcel, BTL_UCT_SUCCESS) },
            // SAFETY: the message has left, and the host leaves the descriptor to us.
            (false, true) => unsafe { pool.give_back(parcel) },
            (false, false) => {}
        }
        1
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
    threads::follow();
    // SAFETY: the host passes one of our endpoints and a header, and a convertor if there is a payload.
    unsafe {
        let body =
            if payload_size == 0 { Some(ptr::dangling()) } else { CONVERTOR.gapless(convertor) };
        let head = std::slice::from_raw_parts(header.cast(), header_size);
        let body = body.map(|body| std::slice::from_raw_parts(body, payload_size));
        match body.and_then(|body| peer_of(endpoint).send_express(tag, head, body)) {
            Some(true) => return BTL_UCT_SUCCESS,
            Some(false) => {
                return hand_back(endpoint, header_size + payload_size, flags, descriptor);
            }
            None => {}
        }
        send_immediately(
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
        )
    }
}

/// # Safety
/// As for [`mca_btl_uct_sendi`].
#[inline(never)]
unsafe extern "C" fn send_immediately(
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
    // SAFETY: the host passes one of our endpoints and a header, and a convertor if there is a payload.
    let (peer, head, body) = unsafe {
        let body = if payload_size == 0 {
            ptr::dangling_mut()
        } else {
            shim::btl_uct_shim_contiguous(convertor)
        };
        let bytes = |start: *mut u8, len| {
            (!start.is_null()).then(|| std::slice::from_raw_parts(start, len))
        };
        (
            peer_of(endpoint),
            bytes(header.cast(), header_size).unwrap_or_default(),
            bytes(body, payload_size),
        )
    };
    let (engine, patient) = (engine(), tag == BTL_UCT_TAG_MATCH);
    engine.keep_others_moving();
    let sent = engine.with_context(
        #[inline(always)]
        move |context| match body {
            Some(body) => context.send_now(peer, tag, head, body, patient),
            // SAFETY: the convertor has the payload.
            None => unsafe { pack_and_send(context, peer, tag, head, convertor, payload_size) },
        },
    );
    if sent {
        return BTL_UCT_SUCCESS;
    }
    // SAFETY: from the caller.
    unsafe { hand_back(endpoint, header_size + payload_size, flags, descriptor) }
}

/// Refuses an immediate send.
///
/// # Safety
/// The endpoint is ours, and `descriptor` is null or a place for one.
#[inline(never)]
unsafe fn hand_back(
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
    context: &Context<Ompi>,
    peer: &Peer,
    tag: u8,
    head: &[u8],
    convertor: *mut opal_convertor_t,
    len: usize,
) -> bool {
    context.send_packed_now(peer, tag, head.len() + len, tag == BTL_UCT_TAG_MATCH, |mut frame| {
        frame.take(head.len()).write(head);
        // SAFETY: the rest of the frame is `len` bytes.
        let packed = unsafe { shim::btl_uct_shim_pack(convertor, frame.as_ptr(), len) };
        assert_eq!(packed, len, "the convertor gave less than the host announced");
    })
}
