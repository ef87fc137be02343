//! OpenSHMEM's puts, gets and atomics: by the CPU where the target is mapped, and else by the engine.

use super::context::{ShmemContext, complete};
use super::space;
use super::space::Place;
use crate::abi::engine;
use crate::engine::{COPIED_PUT, Manner, Operation, apply_atomic};
use crate::uct::Span;
use crate::wire::{Atomic, AtomicOp, Width};
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::{Ordering::Release, fence};

#[derive(Clone, Copy)]
#[repr(C)]
#[allow(dead_code, reason = "the shim makes them")]
pub enum ShmemAtomic {
    Add,
    And,
    Or,
    Xor,
    Swap,
    CompareSwap,
}

#[inline(always)]
fn valid<'a>(context: Option<&'a ShmemContext>, what: &str) -> &'a ShmemContext {
    context
        .unwrap_or_else(|| space().refuse(what, format_args!("its context is SHMEM_CTX_INVALID")))
}

/// `None` for no bytes, which may be at any address.
#[inline(always)]
fn range(what: &str, address: *const c_void, len: usize, pe: c_int) -> Option<Place<'static>> {
    if len == 0 {
        space().pe(what, pe);
        return None;
    }
    Some(space().place(what, address, len, pe))
}

/// A `blocking` put has let go of its source when it returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_spml_uct_put(
    context: Option<&ShmemContext>,
    target: *mut c_void,
    len: usize,
    source: *mut c_void,
    pe: c_int,
    blocking: bool,
) {
    let Some(place) = range("shmem_put", target, len, pe) else { return };
    // SAFETY: the program keeps the source for the call, or if it is not blocking until a quiet.
    let (context, from) = (valid(context, "shmem_put"), unsafe { Span::new(source.cast(), len) });
    match space().near(place) {
        Some(to) => {
            to.copy_from(from);
            context.count_mapped();
        }
        None if blocking && len > COPIED_PUT && !engine().keeps_order(space().peer(place.pe)) => {
            complete(place, Operation::Put(from))
        }
        None => {
            context.start(place, Operation::Put(from), Manner { patient: true, stays: blocking })
        }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_spml_uct_get(
    context: Option<&ShmemContext>,
    source: *mut c_void,
    len: usize,
    target: *mut c_void,
    pe: c_int,
    blocking: bool,
) {
    let Some(place) = range("shmem_get", source, len, pe) else { return };
    // SAFETY: the program keeps the target for the call, or if it is not blocking until a quiet.
    let (context, into) = (valid(context, "shmem_get"), unsafe { Span::new(target.cast(), len) });
    match space().near(place) {
        Some(from) => {
            into.copy_from(from);
            context.count_mapped_read();
        }
        None if blocking => complete(place, Operation::Get(into)),
        None => context.start(place, Operation::Get(into), Manner { patient: true, stays: false }),
    }
}

/// The old value goes to `fetched` unless that is null: by the return if `blocking`, or by a quiet.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_spml_uct_atomic(
    context: Option<&ShmemContext>,
    target: *mut c_void,
    fetched: *mut c_void,
    operand: u64,
    size: usize,
    pe: c_int,
    op: ShmemAtomic,
    expected: u64,
    blocking: bool,
) {
    const WHAT: &str = "shmem_atomic";
    let width = match size {
        4 => Width::Bits32,
        8 => Width::Bits64,
        _ => {
            space().refuse(WHAT, format_args!("its word has {size} bytes, and atomics take 4 or 8"))
        }
    };
    let op = match op {
        ShmemAtomic::Add => AtomicOp::Add,
        ShmemAtomic::And => AtomicOp::And,
        ShmemAtomic::Or => AtomicOp::Or,
        ShmemAtomic::Xor => AtomicOp::Xor,
        ShmemAtomic::Swap => AtomicOp::Swap,
        ShmemAtomic::CompareSwap => AtomicOp::CompareSwap(expected),
    };
    let (context, place) = (valid(context, WHAT), space().place(WHAT, target, size, pe));
    // SAFETY: the program keeps the place for the old value until it is filled in.
    let into = unsafe { Span::new(fetched.cast(), if fetched.is_null() { 0 } else { size }) };
    let atomic = Atomic { op, width, operand };
    // The host's ticket lock starts its release with one, and does not complete the holder's puts.
    if blocking && matches!(op, AtomicOp::CompareSwap(_)) {
        context.finish();
    }
    if !apply_if_near(context, place, atomic, into) {
        let operation = Operation::Atomic(atomic, into);
        if blocking && !into.is_empty() {
            complete(place, operation);
        } else {
            context.start(place, operation, Manner { patient: true, stays: blocking });
        }
    }
}

/// The CPU must keep off a word that a NIC acts on, and off one that only the target's lock protects.
#[inline(always)]
fn apply_if_near(context: &ShmemContext, place: Place, atomic: Atomic, into: Span) -> bool {
    let Some(word) = space().near(place).filter(|word| {
        word.address() & (word.len() as u64 - 1) == 0
            && !space().peer(place.pe).route.atomics.is_native(atomic.width, 0)
    }) else {
        return false;
    };
    into.write(&apply_atomic(atomic, word).to_le_bytes()[..into.len()]);
    if into.is_empty() {
        context.count_mapped();
    } else {
        context.count_mapped_read();
    }
    true
}

/// A put, and once it has landed an addition to the 64-bit word at `signal` or a store into it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_spml_uct_put_signal(
    context: Option<&ShmemContext>,
    target: *mut c_void,
    len: usize,
    source: *mut c_void,
    signal: *mut c_void,
    operand: u64,
    adds: bool,
    pe: c_int,
    blocking: bool,
) {
    const WHAT: &str = "shmem_put_signal";
    let word = space().place(WHAT, signal, 8, pe);
    let is_ordered = engine().keeps_order(space().peer(word.pe));
    // SAFETY: as for a put.
    unsafe {
        match range(WHAT, target, len, pe)
            .filter(|&data| !is_ordered && space().near(data).is_none())
        {
            Some(data) => complete(data, Operation::Put(Span::new(source.cast(), len))),
            None => mca_spml_uct_put(context, target, len, source, pe, blocking),
        }
    }
    fence(Release);
    let op = if adds { AtomicOp::Add } else { AtomicOp::Swap };
    let (context, atomic) = (valid(context, WHAT), Atomic { op, width: Width::Bits64, operand });
    if !apply_if_near(context, word, atomic, Span::EMPTY) {
        let manner = Manner { patient: false, stays: blocking };
        context.start(word, Operation::Atomic(atomic, Span::EMPTY), manner);
    }
}

/// Where a PE's copy of a symmetric address is mapped, or null.
#[unsafe(no_mangle)]
pub extern "C" fn mca_spml_uct_pointer(address: *const c_void, pe: c_int) -> *mut c_void {
    let near = space().near(space().place("shmem_ptr", address, 1, pe));
    near.map_or(ptr::null_mut(), |span| span.as_ptr().cast())
}

/// Stops the job unless a wait or a test could ever see another PE's store to `address`.
#[unsafe(no_mangle)]
pub extern "C" fn mca_spml_uct_check_wait(
    address: *const c_void,
    comparison: c_int,
    is_valid: bool,
) {
    const WHAT: &str = "shmem_wait_until";
    space().place(WHAT, address, 1, space().me.rank as c_int);
    if !is_valid {
        space().refuse(WHAT, format_args!("the comparison {comparison} is none of SHMEM_CMP_*"));
    }
}

/// Stops the job with a message that names the running call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_spml_uct_refuse(
    what: *const std::ffi::c_char,
    why: *const std::ffi::c_char,
) -> ! {
    // SAFETY: the shim passes C strings.
    let (what, why) =
        unsafe { (crate::abi::lifetime::text(what), crate::abi::lifetime::text(why)) };
    space().refuse(&what, format_args!("{why}"))
}
