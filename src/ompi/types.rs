//! Open MPI's types and values, as far as they are the same in every series, and the types that
//! the shim shares with us. The shim checks each against Open MPI's headers.

use crate::proto::wire::Name;
use std::ffi::{CStr, c_char, c_int, c_void};

#[repr(C)]
pub struct mca_btl_base_module_t([u8; 0]);
#[repr(C)]
pub struct mca_btl_base_endpoint_t([u8; 0]);
#[repr(C)]
pub struct mca_btl_base_descriptor_t([u8; 0]);
#[repr(C)]
pub struct mca_btl_base_registration_handle_t([u8; 0]);
#[repr(C)]
pub struct mca_btl_base_component_3_0_0_t([u8; 0]);
#[repr(C)]
pub struct opal_bitmap_t([u8; 0]);
#[repr(C)]
pub struct opal_convertor_t([u8; 0]);
#[repr(C)]
pub struct opal_proc_t([u8; 0]);

pub const BTL_UCT_SUCCESS: c_int = 0;
pub const BTL_UCT_ERR_OUT_OF_RESOURCE: c_int = -2;
pub const BTL_UCT_ERR_NOT_SUPPORTED: c_int = -8;
pub const BTL_UCT_ERR_UNREACH: c_int = -12;

/// pml/ob1's tag for a whole message that awaits matching.
pub const BTL_UCT_TAG_MATCH: u8 = 0x41;

pub const BTL_UCT_DES_FLAGS_BTL_OWNERSHIP: u32 = 0x2;
pub const BTL_UCT_DES_SEND_ALWAYS_CALLBACK: u32 = 0x4;
pub const BTL_UCT_DES_FLAGS_SIGNAL: u32 = 0x40;

/// From 5.0 on: ob1 may have a receiver get a message from a GPU's memory, or into it.
pub const BTL_UCT_FLAGS_ACCELERATOR_GET: u32 = 0x800;
pub const BTL_UCT_FLAGS_ATOMIC_OPS: u32 = 0x8000;
pub const BTL_UCT_FLAGS_ATOMIC_FOPS: u32 = 0x10000;

pub const BTL_UCT_REG_FLAG_REMOTE_READ: u32 = 0x2;
pub const BTL_UCT_REG_FLAG_REMOTE_WRITE: u32 = 0x4;
pub const BTL_UCT_REG_FLAG_GPU: u32 = 0x10000;

pub const BTL_UCT_ATOMIC_ADD: u32 = 0x01;
pub const BTL_UCT_ATOMIC_AND: u32 = 0x11;
pub const BTL_UCT_ATOMIC_OR: u32 = 0x12;
pub const BTL_UCT_ATOMIC_XOR: u32 = 0x14;
pub const BTL_UCT_ATOMIC_SWAP: u32 = 0x1a;
pub const BTL_UCT_ATOMIC_FLAG_32BIT: c_int = 0x1;
pub const BTL_UCT_ATOMIC_FLAG_FLOAT: c_int = 0x2;

pub type SendCallback = Option<
    unsafe extern "C" fn(
        *mut mca_btl_base_module_t,
        *mut mca_btl_base_endpoint_t,
        *mut mca_btl_base_descriptor_t,
        c_int,
    ),
>;

pub type RdmaCallback = Option<
    unsafe extern "C" fn(
        *mut mca_btl_base_module_t,
        *mut mca_btl_base_endpoint_t,
        *mut c_void,
        *mut mca_btl_base_registration_handle_t,
        *mut c_void,
        *mut c_void,
        c_int,
    ),
>;

pub type ErrorCallback =
    Option<unsafe extern "C" fn(*mut mca_btl_base_module_t, i32, *mut opal_proc_t, *mut c_char)>;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Segment {
    pub address: *mut u8,
    pub len: u64,
}

/// The fields of a descriptor, from `des_segments` on.
#[repr(C)]
pub struct DescriptorFields {
    pub segments: *mut Segment,
    pub segment_count: usize,
    pub callback: SendCallback,
    pub callback_data: *mut c_void,
    pub context: *mut c_void,
    pub flags: u32,
    pub order: u8,
}

/// The numbers in a module, from `btl_eager_limit` on.
#[repr(C)]
pub struct ModuleLimits {
    pub eager_limit: usize,
    pub rndv_eager_limit: usize,
    pub max_send_size: usize,
    pub rdma_pipeline_send_length: usize,
    pub rdma_pipeline_frag_size: usize,
    pub min_rdma_pipeline_size: usize,
    pub exclusivity: u32,
    pub latency: u32,
    pub bandwidth: u32,
    pub flags: u32,
    pub atomic_flags: u32,
    pub registration_handle_size: usize,
    pub get_limit: usize,
    pub get_alignment: usize,
    pub put_limit: usize,
    pub put_alignment: usize,
    pub get_local_registration_threshold: usize,
    pub put_local_registration_threshold: usize,
}

/// What the shim knows of the job.
#[repr(C)]
pub struct Job {
    pub name: Name,
    pub host_name: *const c_char,
    pub host_version: *const c_char,
    /// The folder of Open MPI's own components.
    pub host_components: *const c_char,
    /// The value of the `btl` parameter, and the name under which we were loaded.
    pub btl_list: *const c_char,
    pub component_name: *const c_char,
    pub ranks: u32,
    pub local_ranks: u32,
    pub local_rank: u32,
    pub threads: bool,
}

/// A parameter or a counter.
#[repr(C)]
pub struct Description {
    pub name: *const c_char,
    pub help: *const c_char,
    /// Null for a counter.
    pub default_value: *const c_char,
    /// The `ompi_info` level, from 1.
    pub level: u8,
}

/// The text of a C string. Null is empty.
///
/// # Safety
/// `start` is a C string or null.
pub unsafe fn text(start: *const c_char) -> String {
    // SAFETY: from the caller.
    let string = (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) });
    string.unwrap_or_default().to_string_lossy().into()
}
