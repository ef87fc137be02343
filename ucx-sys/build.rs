//! Reads the headers of the UCX under `UCX_PREFIX`, or the system's. No UCX library is linked.

use std::{env, path::PathBuf};

/// The functions that are looked up when UCX is loaded. UCX 1.13 has them all.
const FUNCTIONS: &[&str] = &[
    "ucm_set_event_handler",
    "ucm_set_external_event",
    "ucm_unset_external_event",
    "ucm_vm_munmap",
    "ucs_async_context_create",
    "ucs_async_context_destroy",
    "ucs_log_push_handler",
    "ucs_status_string",
    "uct_component_query",
    "uct_config_get",
    "uct_config_modify",
    "uct_config_release",
    "uct_ep_connect_to_ep",
    "uct_ep_create",
    "uct_ep_destroy",
    "uct_ep_get_address",
    "uct_iface_close",
    "uct_iface_event_arm",
    "uct_iface_event_fd_get",
    "uct_iface_get_address",
    "uct_iface_get_device_address",
    "uct_iface_is_reachable",
    "uct_iface_mem_alloc",
    "uct_iface_open",
    "uct_iface_query",
    "uct_iface_set_am_handler",
    "uct_md_close",
    "uct_md_config_read",
    "uct_md_iface_config_read",
    "uct_md_mem_dereg",
    "uct_md_mem_reg",
    "uct_md_mkey_pack",
    "uct_md_open",
    "uct_md_query",
    "uct_md_query_tl_resources",
    "uct_mem_free",
    "uct_query_components",
    "uct_release_component_list",
    "uct_release_tl_resource_list",
    "uct_rkey_ptr",
    "uct_rkey_release",
    "uct_rkey_unpack",
    "uct_worker_create",
    "uct_worker_destroy",
    "vsnprintf",
];

fn main() {
    println!("cargo:rerun-if-changed=wrapper.h");
    println!("cargo:rerun-if-env-changed=UCX_PREFIX");
    let mut builder = bindgen::builder()
        .header("wrapper.h")
        .allowlist_type("(uct|ucm)_.*")
        .allowlist_var("(UCT|UCM)_.*")
        .allowlist_function(FUNCTIONS.join("|"))
        .dynamic_library_name("Ucx")
        .dynamic_link_require_all(true)
        .prepend_enum_name(false)
        .derive_default(true)
        .generate_comments(false)
        .layout_tests(false)
        .clang_macro_fallback()
        .clang_macro_fallback_build_dir(out_dir());
    if let Ok(prefix) = env::var("UCX_PREFIX") {
        builder = builder.clang_arg(format!("-I{prefix}/include"));
    }
    builder
        .generate()
        .expect("UCX's headers were not found: install libucx-dev, or set UCX_PREFIX")
        .write_to_file(out_dir().join("bindings.rs"))
        .expect("the build directory is writable");
}

fn out_dir() -> PathBuf {
    env::var_os("OUT_DIR").expect("cargo sets OUT_DIR").into()
}
