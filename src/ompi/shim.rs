//! What the shim in `ompi-plugin/` defines for us. Every difference between series is behind these.

use super::types::*;
use crate::proto::wire::Name;
use std::ffi::{c_char, c_int, c_void};

/// Where a convertor keeps what tells its next byte, so that a small send needs no call to find it.
#[repr(C)]
pub struct ConvertorLayout {
    pub flags: u32,
    /// The data is in one piece of host memory if the flags, under `mask`, equal `gapless`.
    pub mask: u32,
    pub gapless: u32,
    pub base: u32,
    pub converted: u32,
    pub datatype: u32,
    /// Within the datatype.
    pub lower_bound: u32,
}

impl ConvertorLayout {
    /// Where the convertor's next byte lies, if the rest follows it in host memory.
    ///
    /// # Safety
    /// `convertor` is prepared for sending.
    #[inline(always)]
    pub unsafe fn contiguous(&self, convertor: *mut opal_convertor_t) -> Option<*const u8> {
        // SAFETY: the shim took each offset from Open MPI's headers.
        unsafe {
            let field = |offset: u32| convertor.byte_add(offset as usize);
            (*field(self.flags).cast::<u32>() & self.mask == self.gapless).then(|| {
                let lower_bound = *(*field(self.datatype).cast::<*const isize>())
                    .byte_add(self.lower_bound as usize);
                (*field(self.base).cast::<*const u8>())
                    .wrapping_add(*field(self.converted).cast())
                    .wrapping_offset(lower_bound)
            })
        }
    }
}

/// Tells without a call that no buffer can be on a device.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Accelerator {
    /// Where Open MPI keeps its function that asks where a buffer is.
    pub check_addr: *const usize,
    /// That function in a job without an accelerator, and otherwise 0.
    pub without_devices: usize,
}

unsafe extern "C" {
    pub static mut btl_uct_shim_accelerator: Accelerator;
    pub safe static btl_uct_shim_convertor: ConvertorLayout;
    /// Where `des_segments` lies in Open MPI's descriptor.
    pub safe static btl_uct_shim_fields_offset: usize;

    pub fn btl_uct_shim_adopt(component: *mut mca_btl_base_component_3_0_0_t);

    /// Finds Open MPI's symbols and returns this process's rank. An Open MPI of the wrong series ends the process.
    pub safe fn btl_uct_shim_bind_host() -> u32;
    /// Finds Open MPI's symbols. Returns null, or why it cannot run the plugin. Its parameters may be
    /// readable all the same.
    pub safe fn btl_uct_shim_misfit(reads_parameters: &mut bool) -> *const c_char;
    /// Prints `why` and ends the job, at a time when Open MPI may not have started.
    pub fn btl_uct_shim_refuse(why: *const c_char) -> !;
    /// For a component other than the BTL.
    pub safe fn btl_uct_shim_describe_job() -> Job;
    pub safe fn btl_uct_shim_register_counters();
    /// Has Open MPI call `progress` whenever it makes progress, for as long as it runs.
    pub safe fn btl_uct_shim_add_progress(progress: extern "C" fn() -> c_int);
    pub safe fn btl_uct_shim_progress();

    /// Calls Open MPI's handler for `tag`. False if there is none.
    pub fn btl_uct_shim_deliver(
        tag: u8,
        message: *const u8,
        len: usize,
        endpoint: *mut mca_btl_base_endpoint_t,
    ) -> bool;
    /// Where the convertor's next byte lies, if the rest follows it in host memory; else null.
    pub fn btl_uct_shim_contiguous(convertor: *mut opal_convertor_t) -> *mut u8;
    /// Moves the convertor on by up to `len` bytes, copying them unless `into` is null. Returns how many.
    pub fn btl_uct_shim_pack(convertor: *mut opal_convertor_t, into: *mut u8, len: usize) -> usize;
    /// Gives a convertor that is prepared for receiving its next bytes.
    pub fn btl_uct_shim_unpack(convertor: *mut opal_convertor_t, from: *const u8, len: usize);

    pub fn btl_uct_shim_name(process: *mut opal_proc_t) -> Name;
    pub safe fn btl_uct_shim_process(name: Name) -> *mut opal_proc_t;
    pub fn btl_uct_shim_set_bit(bitmap: *mut opal_bitmap_t, index: usize);
    pub fn btl_uct_shim_publish(key: *const c_char, value: *const u8, len: usize) -> bool;
    /// What a peer published, to be freed; or null. Unless it `may_wait`, only what is here already.
    pub fn btl_uct_shim_look_up(
        key: *const c_char,
        name: Name,
        may_wait: bool,
        len: *mut usize,
    ) -> *mut u8;

    /// The parameter files that `mca_base_<name>` lists, between commas; or null.
    pub fn btl_uct_shim_file_list(name: *const c_char) -> *const c_char;
    /// Calls `on_line` with each name and value of a parameter file, if it exists.
    pub fn btl_uct_shim_parse_file(
        path: *const c_char,
        on_line: extern "C" fn(*const c_char, *const c_char),
    );
    /// Reads a value of `btl_uct_flags`. False if it is none.
    pub fn btl_uct_shim_parse_flags(text: *const c_char, flags: *mut u32) -> bool;

    /// A framework's list of components, or null unless Open MPI has read it.
    pub fn btl_uct_shim_registered_list(framework: *const c_char) -> *const c_char;
    /// Replaces it. Call it before the framework opens.
    pub fn btl_uct_shim_set_list(
        project: *const c_char,
        framework: *const c_char,
        list: *const c_char,
    );
    /// Adds to the component path.
    pub fn btl_uct_shim_search_folders(path: *const c_char);
    /// Whether the name `uct` means a BTL that is built into Open MPI.
    pub safe fn btl_uct_shim_has_stock_btl() -> bool;
    pub safe fn btl_uct_shim_has_openshmem() -> bool;
    pub safe fn btl_uct_shim_selected_pml() -> *const c_char;
    /// The name of an osc component that can take windows, or null past the last.
    pub safe fn btl_uct_shim_available_osc(index: usize) -> *const c_char;
    /// Call it only under ob1.
    pub safe fn btl_uct_shim_has_our_btl() -> bool;
    /// The name of an open BTL that ranks as high as ours, or null past the last. Ours must be open.
    pub safe fn btl_uct_shim_rival_btl(index: usize) -> *const c_char;
    /// The class of the module that does `MPI_COMM_WORLD`'s barriers, or null.
    pub safe fn btl_uct_shim_world_coll_class() -> *const c_char;

    /// Has the osc components register their parameters, unless they have.
    pub safe fn btl_uct_shim_register_osc();
    /// Gives `osc_rdma_<name>` the `value` unless the user set it, and writes back the one in force.
    /// False if there is no such parameter.
    pub fn btl_uct_shim_set_osc_default(name: *const c_char, value: *mut u64) -> bool;
    /// Follows osc/rdma's later windows. With `lock_swaps`, their compare-and-swap takes the lock of
    /// the other accumulating calls.
    pub safe fn btl_uct_shim_watch_windows(lock_swaps: bool);
    /// Whether this thread is in `MPI_Win_attach`, on such a window.
    pub safe fn btl_uct_shim_is_attaching() -> bool;

    /// Fills in `btl_uct_shim_accelerator`. Call it while a component opens.
    pub safe fn btl_uct_shim_bind_accelerator();
    pub safe fn btl_uct_shim_is_on_device(buffer: *const c_void) -> bool;
    /// Sets the number of the allocation that holds a device's buffer. False if its pages migrate.
    pub safe fn btl_uct_shim_allocation_at(buffer: *const c_void, id: &mut u64) -> bool;
    /// Copies between device memory and host memory. Returns Open MPI's status.
    pub fn btl_uct_shim_device_copy(to: *mut c_void, from: *const c_void, len: usize) -> c_int;

    /// Shows `text` at most once on a node for each topic.
    pub fn btl_uct_shim_show(topic: *const c_char, text: *const c_char, ends_job: bool);
    pub safe fn btl_uct_shim_is_verbose() -> bool;
    pub safe fn btl_uct_shim_is_in_mpi_init() -> bool;
    /// Whether MPI_Init has returned, and other ranks' MPI_Finalize still waits for ours.
    pub safe fn btl_uct_shim_is_running() -> bool;
    /// Whether we are in an MPI_Finalize that waits for every rank before it closes the BTLs.
    pub safe fn btl_uct_shim_is_finalizing() -> bool;
    /// The same, once the program's callbacks on `MPI_COMM_SELF` have run too.
    pub safe fn btl_uct_shim_has_finished() -> bool;
    /// Whether the job goes on after a rank has failed, as under ULFM.
    pub safe fn btl_uct_shim_tolerates_failures() -> bool;
    /// `opal_uses_threads`.
    pub safe fn btl_uct_shim_threads_flag() -> *const bool;
    pub safe fn btl_uct_shim_yields() -> bool;

    /// Has Open MPI's memory hooks call `released`, or stop. False if it has none.
    pub safe fn btl_uct_shim_watch_memory(
        released: extern "C" fn(*mut c_void, usize, *mut c_void, bool),
        on: bool,
    ) -> bool;
}
