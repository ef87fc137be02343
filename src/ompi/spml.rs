//! The `mca_spml_uct_*` entry points, for Open MPI's OpenSHMEM.

use super::compat::oshmem;
use super::error::Error;
use super::global::Global;
use super::types::text;
use super::{output, report, runtime, shim};
use crate::engine;
use crate::mem::{Atomic, AtomicOp, Buffer, BufferMut, Lent, Width};
use crate::shmem::{Context, Library, Shmem, Signal};
use std::ffi::{c_char, c_int, c_void};
use std::fmt::Arguments;
use std::ptr;

static SHMEM: Global<Shmem<ShmemHost>> = Global::new();

pub struct ShmemContext {
    inner: Context,
    /// The shim's team, and for any but the world's its PEs.
    team: *mut c_void,
    pes: Option<Box<[c_int]>>,
}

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

/// The functions of Open MPI's OpenSHMEM that we call.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ShmemHost {
    /// Gathers this many bytes from each PE.
    pub allgather: unsafe extern "C" fn(*mut c_void, *mut c_void, c_int) -> c_int,
    /// Has Open MPI pass a PE's key for an address to [`mca_spml_uct_learn_key`].
    pub fetch_key: extern "C" fn(*const c_void, c_int) -> c_int,
    /// The OpenSHMEM routine that the program is in, or null.
    pub calling_routine: extern "C" fn() -> *const c_char,
}

impl Library for ShmemHost {
    #[inline]
    fn progress(&self) {
        shim::btl_uct_shim_progress();
    }

    fn fetch_key(&self, address: u64, pe: usize) {
        (self.fetch_key)(ptr::with_exposed_provenance(address as usize), pe as c_int);
    }

    fn report(&self, line: Arguments) {
        report::print(line);
    }

    fn abort(&self, error: &engine::Error) -> ! {
        output::abort(error)
    }

    #[cold]
    fn refuse(&self, routine: &str, why: Arguments) -> ! {
        // SAFETY: the shim returns a C string or null.
        let called = unsafe { text((self.calling_routine)()) };
        let routine = if called.is_empty() { routine.into() } else { called };
        output::abort(&Error::Argument { routine, why: why.to_string() })
    }
}

impl ShmemHost {
    fn gather(&self, ours: &mut [u8], pes: usize) -> Vec<u8> {
        let (mut all, len) = (vec![0u8; ours.len() * pes], ours.len() as c_int);
        // SAFETY: there is room for as many bytes from each PE.
        let status =
            unsafe { (self.allgather)(ours.as_mut_ptr().cast(), all.as_mut_ptr().cast(), len) };
        assert_eq!(status, 0, "MPI failed to gather from the PEs");
        all
    }
}

/// Collective. An error ends the process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_spml_uct_open(host: ShmemHost, threads: bool) {
    let was_published = runtime::with_engine(|_| ()).is_some();
    // SAFETY: Open MPI is opening the component, and makes no other call meanwhile.
    unsafe {
        let (engine, pes) = runtime::join("spml/uct");
        if threads {
            engine.lock_contexts();
        }
        let address = if was_published { Vec::new() } else { engine.address() };
        let shmem = Shmem::new(engine, host, pes);
        exchange_addresses(&shmem, address);
        SHMEM.change(|global| *global = Some(shmem));
    }
}

/// An engine that opens after MPI has started has missed the launcher's exchange.
fn exchange_addresses(shmem: &Shmem<ShmemHost>, mut ours: Vec<u8>) {
    let lengths = shmem.library.gather(&mut ours.len().to_le_bytes(), shmem.pes());
    let lengths = lengths.as_chunks().0.iter().map(|&bytes| usize::from_le_bytes(bytes));
    let Some(longest @ 1..) = lengths.clone().max() else { return };
    ours.resize(longest, 0);
    let all = shmem.library.gather(&mut ours, shmem.pes());
    let sent = all.chunks(longest).zip(lengths).enumerate().filter(|(_, (_, len))| *len > 0);
    runtime::add_addresses(
        sent.map(|(pe, (padded, len))| (shmem.name_of(pe), padded[..len].to_vec())),
    );
}

/// Returns the key to give to other PEs, which lives until the close. The first segment is the heap,
/// and nothing is in it yet.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_spml_uct_register(
    start: *mut c_void,
    len: usize,
    key_len: &mut usize,
) -> *const u8 {
    // SAFETY: OpenSHMEM is starting, and keeps the segment until it deregisters it.
    unsafe {
        SHMEM.change(|shmem| {
            let key =
                shmem.as_mut().expect("it is open").add_segment(BufferMut::new(start.cast(), len));
            *key_len = key.len();
            key.as_ptr()
        })
    }
}

/// Collective. Open MPI's last quiet covers only the default context, so all PEs first finish the rest.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_spml_uct_deregister(start: *mut c_void) {
    SHMEM.with(|shmem| {
        if !shmem.has_removed_a_segment() {
            shmem.quiet_all();
            shmem.library.gather(&mut [0], shmem.pes());
        }
    });
    // SAFETY: OpenSHMEM is ending, and makes no other call meanwhile.
    unsafe {
        SHMEM.change(|shmem| shmem.as_mut().map(|shmem| shmem.remove_segment(start.addr() as u64)))
    };
}

/// Segments count from 0, in order of registration.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_spml_uct_learn_key(
    segment: u32,
    pe: c_int,
    key: *const u8,
    len: usize,
) {
    // SAFETY: Open MPI passes `len` bytes, or null.
    let key: Buffer = unsafe { Buffer::new(key, if key.is_null() { 0 } else { len }) };
    SHMEM.with(|shmem| shmem.learn_key(segment as usize, pe as usize, &key.to_vec()));
}

/// Call it before OpenSHMEM's last barrier: any PE that has passed that may close its engine.
#[unsafe(no_mangle)]
pub extern "C" fn mca_spml_uct_prepare_close() {
    runtime::expect_peers_to_close();
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_spml_uct_close() {
    // SAFETY: Open MPI is closing the component.
    unsafe {
        if SHMEM.change(Option::take).map(drop).is_some() {
            runtime::close(true);
        }
    }
}

/// The context numbers PEs as the `size` entries of `pes` do, unless that is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_spml_uct_create_context(
    threads: bool,
    team: *mut c_void,
    pes: *const c_int,
    size: c_int,
) -> *mut ShmemContext {
    // SAFETY: as above.
    let pes =
        (!pes.is_null()).then(|| unsafe { std::slice::from_raw_parts(pes, size as usize) }.into());
    Box::into_raw(Box::new(ShmemContext {
        inner: SHMEM.with(|shmem| shmem.create_context(threads)),
        team,
        pes,
    }))
}

#[unsafe(no_mangle)]
pub extern "C" fn mca_spml_uct_team_of(context: &ShmemContext) -> *mut c_void {
    context.team
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_spml_uct_destroy_context(context: *mut ShmemContext) {
    if !context.is_null() {
        // SAFETY: Open MPI gives up a context that we made from a box.
        let ShmemContext { inner: context, .. } = *unsafe { Box::from_raw(context) };
        SHMEM.with(|shmem| shmem.destroy_context(context));
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn mca_spml_uct_quiet(context: Option<&ShmemContext>) {
    inner(context).inspect(|context| SHMEM.with(|shmem| shmem.quiet(context)));
}

#[unsafe(no_mangle)]
pub extern "C" fn mca_spml_uct_fence(context: Option<&ShmemContext>) {
    inner(context).inspect(|context| SHMEM.with(|shmem| shmem.fence(context)));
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
    // SAFETY: the program keeps the source for the call, or if it is not blocking until a quiet.
    let from = unsafe { Lent::new(Buffer::new(source.cast(), len)) };
    SHMEM.with(move |shmem| {
        shmem.put(inner(context), target.addr(), from, in_world(context, pe), blocking)
    });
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
    // SAFETY: the program keeps the target for the call, or if it is not blocking until a quiet.
    let into = unsafe { Lent::new(BufferMut::new(target.cast(), len)) };
    SHMEM.with(move |shmem| {
        shmem.get(inner(context), source.addr(), into, in_world(context, pe), blocking)
    });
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
    let pe = in_world(context, pe);
    let op = match op {
        ShmemAtomic::Add => AtomicOp::Add,
        ShmemAtomic::And => AtomicOp::And,
        ShmemAtomic::Or => AtomicOp::Or,
        ShmemAtomic::Xor => AtomicOp::Xor,
        ShmemAtomic::Swap => AtomicOp::Swap,
        ShmemAtomic::CompareSwap => AtomicOp::CompareSwap(expected),
    };
    SHMEM.with(move |shmem| {
        let width = match size {
            4 => Width::Bits32,
            8 => Width::Bits64,
            _ => shmem.library.refuse(
                "shmem_atomic",
                format_args!("its word has {size} bytes, and atomics take 4 or 8"),
            ),
        };
        let (context, len) = (inner(context), if fetched.is_null() { 0 } else { size });
        if let Some(context) = context.filter(|_| oshmem::may_release_lock(op, blocking)) {
            shmem.wait_for_started(context);
        }
        // SAFETY: the program keeps the place for the old value until it is filled in.
        let fetched = unsafe { Lent::new(BufferMut::new(fetched.cast(), len)) };
        shmem.atomic(
            context,
            target.addr(),
            (Atomic { op, width, operand }, fetched),
            pe,
            blocking,
        );
    });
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
    // SAFETY: as for a put.
    let from = unsafe { Lent::new(Buffer::new(source.cast(), len)) };
    let op = if adds { AtomicOp::Add } else { AtomicOp::Swap };
    let signal = Signal { address: signal.addr(), op, operand };
    SHMEM.with(|shmem| {
        shmem.put_signal(
            inner(context),
            (target.addr(), from),
            signal,
            in_world(context, pe),
            blocking,
        )
    });
}

/// Where a PE's copy of a symmetric address is mapped, or null.
#[unsafe(no_mangle)]
pub extern "C" fn mca_spml_uct_pointer(address: *const c_void, pe: c_int) -> *mut c_void {
    SHMEM.with(|shmem| shmem.pointer(address.addr(), pe)).unwrap_or(ptr::null_mut()).cast()
}

/// Ends the job unless a wait or a test could ever see another PE's store to `address`.
#[unsafe(no_mangle)]
pub extern "C" fn mca_spml_uct_check_wait(
    address: *const c_void,
    len: usize,
    comparison: c_int,
    is_valid: bool,
) {
    const ROUTINE: &str = "shmem_wait_until";
    SHMEM.with(|shmem| {
        shmem.check_symmetric(ROUTINE, address.addr(), len);
        if !is_valid {
            shmem.library.refuse(
                ROUTINE,
                format_args!("the comparison {comparison} is none of SHMEM_CMP_*"),
            );
        }
    });
}

/// Ends the job with a message that names the running routine.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_spml_uct_refuse(routine: *const c_char, why: *const c_char) -> ! {
    // SAFETY: the shim passes C strings.
    let (routine, why) = unsafe { (text(routine), text(why)) };
    SHMEM.with(|shmem| shmem.library).refuse(&routine, format_args!("{why}"))
}

#[inline(always)]
fn inner(context: Option<&ShmemContext>) -> Option<&Context> {
    context.map(|context| &context.inner)
}

/// Ends the job unless the context's team has the PE.
#[inline(always)]
fn in_world(context: Option<&ShmemContext>, pe: c_int) -> c_int {
    #[cold]
    fn refuse(pe: c_int, last: usize) -> ! {
        let why = format!("PE {pe} is not in the context's team, whose PEs are 0 to {last}");
        SHMEM.with(|shmem| shmem.library).refuse("OpenSHMEM", format_args!("{why}"))
    }
    let Some(pes) = context.and_then(|context| context.pes.as_deref()) else { return pe };
    pes.get(pe as usize).copied().unwrap_or_else(|| refuse(pe, pes.len() - 1))
}
