//! Compiles the C shim into the library, for the Open MPI whose headers the Makefile names.

use std::env;

const SHIM: [&str; 10] = [
    "btl/accelerator.c",
    "btl/component.c",
    "btl/help.c",
    "btl/host.c",
    "btl/modex.c",
    "btl/module.c",
    "btl/parameters.c",
    "btl/upcalls.c",
    "common/host_symbols.c",
    "compat/osc_rdma.c",
];

fn main() {
    println!("cargo:rerun-if-changed=build.rs");
    let has = |feature: &str| env::var_os(format!("CARGO_FEATURE_{feature}")).is_some();
    if !has("OMPI_4_1") && !has("OMPI_5_0") {
        return;
    }
    println!("cargo:rerun-if-changed=ompi-plugin");
    println!("cargo:rerun-if-changed=include");
    println!("cargo:rerun-if-env-changed=OMPI_CFLAGS");
    let flags = env::var("OMPI_CFLAGS")
        .expect("OMPI_CFLAGS names Open MPI's headers: build with `make plugin`");
    let mut shim = cc::Build::new();
    flags.split_whitespace().for_each(|flag| _ = shim.flag(flag));
    shim.files(SHIM.map(|name| format!("ompi-plugin/{name}")))
        .include("include")
        .std("gnu11")
        .force_frame_pointer(false)
        .flag("-fvisibility=hidden")
        .extra_warnings(true)
        .warnings_into_errors(true)
        .link_lib_modifier("+whole-archive")
        .compile("shim");
    // Open MPI 5.0 exports the stock BTL's functions under our names, so ours must bind to ours.
    println!("cargo:rustc-cdylib-link-arg=-Wl,-Bsymbolic");
    // UCX and thread-local destructors keep pointers into the library.
    println!("cargo:rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // Python loads the host privately, so each of its symbols must go through btl/host.h.
    println!("cargo:rustc-cdylib-link-arg=-Wl,-z,defs");
}
