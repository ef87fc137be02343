//! Compiles the C shim into the library, for the Open MPI whose headers the Makefile names.

use std::env;

const SHIM: [&str; 9] = [
    "btl/component.c",
    "btl/help.c",
    "btl/host.c",
    "btl/module.c",
    "btl/parameters.c",
    "btl/selection.c",
    "btl/upcalls.c",
    "common/host_symbols.c",
    "compat/osc_rdma.c",
];
/// In the folder of the series.
const SERIES_SHIM: [&str; 3] = ["accelerator.c", "launcher_log.c", "modex.c"];

/// The series that a feature such as `ompi-5-0` names.
fn series() -> Option<String> {
    env::vars_os().find_map(|(name, _)| {
        Some(name.to_str()?.strip_prefix("CARGO_FEATURE_OMPI_")?.replace('_', "."))
    })
}

fn main() {
    println!("cargo:rerun-if-changed=build.rs");
    let Some(series) = series() else { return };
    println!("cargo:rerun-if-changed=ompi-plugin");
    println!("cargo:rerun-if-changed=include");
    println!("cargo:rerun-if-env-changed=OMPI_CFLAGS");
    let flags = env::var("OMPI_CFLAGS")
        .expect("OMPI_CFLAGS names Open MPI's headers: build with `make plugin`");
    let mut shim = cc::Build::new();
    flags.split_whitespace().for_each(|flag| _ = shim.flag(flag));
    shim.files(SHIM.map(|name| format!("ompi-plugin/{name}")))
        .files(SERIES_SHIM.map(|name| format!("ompi-plugin/series/{series}/{name}")))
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
