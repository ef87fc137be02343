//! The `mca_spml_uct_*` entry points: OpenSHMEM's start, its segments and its end.

mod context;
mod operations;
mod space;

use super::host::{LATE_CARDS, PEERS_MAY_LEAVE};
use super::{lifetime, running};
use crate::uct::Span;
use space::Space;
use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// What the shim lends us of the host's OpenSHMEM.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ShmemHost {
    /// Gathers so many bytes from each PE.
    pub allgather: unsafe extern "C" fn(*mut c_void, *mut c_void, c_int) -> c_int,
    /// Has the host pass a PE's key for an address to [`mca_spml_uct_learn_key`].
    pub fetch_key: extern "C" fn(*const c_void, c_int) -> c_int,
    /// The OpenSHMEM routine that the program is in, or null.
    pub name_call: extern "C" fn() -> *const c_char,
}

/// Set from open to close. Only the host's start and end change it, and no other call runs then.
static SPACE: AtomicPtr<Space> = AtomicPtr::new(ptr::null_mut());

#[inline(always)]
fn space() -> &'static Space {
    // SAFETY: see `SPACE`.
    unsafe { SPACE.load(Relaxed).as_ref() }.expect("the host calls spml/uct only while it is open")
}

/// Collective. A fault ends the process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_spml_uct_open(host: ShmemHost) {
    let was_published = running().is_some();
    let (engine, pes) = lifetime::join("spml/uct");
    engine.lock_contexts();
    let space = Space::new(engine.name(), pes, host);
    exchange_cards(&space, if was_published { Vec::new() } else { engine.card() });
    SPACE.store(Box::into_raw(Box::new(space)), Relaxed);
}

fn gather(space: &Space, ours: &mut [u8]) -> Vec<u8> {
    let mut all = vec![0; ours.len() * space.pes()];
    // SAFETY: there is room for as many bytes from each PE.
    let status = unsafe {
        (space.host.allgather)(
            ours.as_mut_ptr().cast(),
            all.as_mut_ptr().cast(),
            ours.len() as c_int,
        )
    };
    assert_eq!(status, 0, "MPI failed to gather from the PEs");
    all
}

/// An engine that opens after MPI has started has missed the launcher's exchange.
fn exchange_cards(space: &Space, mut card: Vec<u8>) {
    let lengths = gather(space, &mut card.len().to_le_bytes());
    let lengths = lengths.as_chunks().0.iter().map(|&bytes| usize::from_le_bytes(bytes));
    let Some(longest @ 1..) = lengths.clone().max() else { return };
    card.resize(longest, 0);
    let all = gather(space, &mut card);
    let cards = all.chunks(longest).zip(lengths).enumerate().filter(|(_, (_, len))| *len > 0);
    LATE_CARDS.lock().extend(cards.map(|(pe, (card, len))| (space.name(pe), card[..len].to_vec())));
}

/// Returns the key to give to other PEs, which lives until the close. The first segment is the heap,
/// and nothing is in it yet.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_spml_uct_register(
    start: *mut c_void,
    len: usize,
    key_len: &mut usize,
) -> *const u8 {
    // SAFETY: the host is starting, and keeps the segment until it deregisters it.
    let key = unsafe { (*SPACE.load(Relaxed)).add(Span::new(start.cast(), len)) };
    *key_len = key.len();
    key.as_ptr()
}

/// Collective. The host's last quiet covers only the default context, so all PEs first finish the rest.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_spml_uct_deregister(start: *mut c_void) {
    if space().is_whole() {
        super::engine().flush();
        gather(space(), &mut [0]);
    }
    // SAFETY: the host is ending.
    unsafe { (*SPACE.load(Relaxed)).withdraw(start.addr() as u64) }
}

/// Segments count from 0, in order of registration.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_spml_uct_learn_key(
    segment: u32,
    pe: c_int,
    key: *const u8,
    len: usize,
) {
    let span = if key.is_null() { 0 } else { len };
    // SAFETY: the host passes `len` bytes, which are only read.
    space().learn(
        segment as usize,
        pe as usize,
        unsafe { Span::new(key.cast_mut(), span) }.bytes(),
    );
}

/// Before the host's last barrier: any PE that has passed it may close its engine.
#[unsafe(no_mangle)]
pub extern "C" fn mca_spml_uct_take_leave() {
    PEERS_MAY_LEAVE.store(lifetime::is_only_user(), Relaxed);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_spml_uct_close() {
    let space = SPACE.swap(ptr::null_mut(), Relaxed);
    if !space.is_null() {
        // SAFETY: the pointer came from a box, and the host is ending.
        drop(unsafe { Box::from_raw(space) });
        lifetime::close(true);
    }
}
