//! Reads what an interface can do from its attributes.

use crate::proto::select::{AtomicCode, AtomicSet, Caps, Sizes};
use crate::proto::wire::flow::TAG;
use ucx_sys as sys;

const _: () = assert!(
    AtomicCode::Add as u32 == sys::UCT_ATOMIC_OP_ADD
        && AtomicCode::And as u32 == sys::UCT_ATOMIC_OP_AND
        && AtomicCode::Or as u32 == sys::UCT_ATOMIC_OP_OR
        && AtomicCode::Xor as u32 == sys::UCT_ATOMIC_OP_XOR
        && AtomicCode::Swap as u32 == sys::UCT_ATOMIC_OP_SWAP
        && AtomicCode::CompareSwap as u32 == sys::UCT_ATOMIC_OP_CSWAP
);

pub(super) fn read(iface: &sys::uct_iface_attr, domain: &sys::uct_md_attr) -> Caps {
    let cap = &iface.cap;
    let when = |flag: u32, len: usize| if cap.flags & u64::from(flag) == 0 { 0 } else { len };
    Caps {
        am_short: when(sys::UCT_IFACE_FLAG_AM_SHORT, cap.am.max_short),
        am_bcopy: when(sys::UCT_IFACE_FLAG_AM_BCOPY, cap.am.max_bcopy),
        am_zcopy: Sizes {
            min: cap.am.min_zcopy,
            max: when(sys::UCT_IFACE_FLAG_AM_ZCOPY, cap.am.max_zcopy),
        },
        am_header: cap.am.max_hdr,
        put_short: when(sys::UCT_IFACE_FLAG_PUT_SHORT, cap.put.max_short),
        put_bcopy: when(sys::UCT_IFACE_FLAG_PUT_BCOPY, cap.put.max_bcopy),
        put_zcopy: Sizes {
            min: cap.put.min_zcopy,
            max: when(sys::UCT_IFACE_FLAG_PUT_ZCOPY, cap.put.max_zcopy),
        },
        get_bcopy: when(sys::UCT_IFACE_FLAG_GET_BCOPY, cap.get.max_bcopy),
        get_zcopy: Sizes {
            min: cap.get.min_zcopy,
            max: when(sys::UCT_IFACE_FLAG_GET_ZCOPY, cap.get.max_zcopy),
        },
        atomics32: AtomicSet(cap.atomic32.fop_flags),
        atomics64: AtomicSet(cap.atomic64.fop_flags),
        connects_to_iface: cap.flags & sys::UCT_IFACE_FLAG_CONNECT_TO_IFACE != 0,
        is_srd: false,
        places_payloads: false,
        // Older tcp domains ask for a key, which is empty and ignored.
        needs_key: domain.cap.flags & u64::from(sys::UCT_MD_FLAG_NEED_RKEY) != 0
            && domain.rkey_packed_size > 0,
        key_len: domain.rkey_packed_size,
        reaches_gpus: domain.cap.reg_mem_types & !(1 << sys::UCS_MEMORY_TYPE_HOST) != 0,
        latency: iface.latency.c,
        bandwidth: iface.bandwidth.dedicated + iface.bandwidth.shared,
        is_far: is_far(&domain.local_cpus.ucs_bits),
    }
}

/// What is left of a NIC's frames behind their tags.
pub(super) fn behind_tags(caps: Caps) -> Caps {
    let [am_short, am_bcopy, max, am_header] =
        [caps.am_short, caps.am_bcopy, caps.am_zcopy.max, caps.am_header]
            .map(|len| len.saturating_sub(TAG));
    Caps { am_short, am_bcopy, am_zcopy: Sizes { max, ..caps.am_zcopy }, am_header, ..caps }
}

/// Whether this thread may run on none of a device's own cores.
fn is_far(local_cpus: &[u64]) -> bool {
    let Ok(ours) = nix::sched::sched_getaffinity(nix::unistd::Pid::from_raw(0)) else {
        return false;
    };
    let is_local = |cpu: &usize| local_cpus[cpu / 64] >> (cpu % 64) & 1 == 1;
    !(0..64 * local_cpus.len()).filter(is_local).any(|cpu| ours.is_set(cpu) == Ok(true))
}
