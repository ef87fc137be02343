//! Binds the UCX under `UCX_PREFIX`, or the system's.

use std::{env, path::PathBuf};

fn main() {
    println!("cargo:rerun-if-changed=wrapper.h");
    println!("cargo:rerun-if-env-changed=UCX_PREFIX");
    let mut builder = bindgen::builder()
        .header("wrapper.h")
        .allowlist_item("(uct|UCT|ucm|UCM)_.*")
        .allowlist_function("ucs_(status_string|async_context_.*|log_push_handler)|vsnprintf")
        .prepend_enum_name(false)
        .derive_default(true)
        .generate_comments(false)
        .layout_tests(false)
        .clang_macro_fallback()
        .clang_macro_fallback_build_dir(out_dir());
    if let Ok(prefix) = env::var("UCX_PREFIX") {
        builder = builder.clang_arg(format!("-I{prefix}/include"));
        println!("cargo:rustc-link-search=native={prefix}/lib");
    }
    for library in ["uct", "ucs", "ucm"] {
        println!("cargo:rustc-link-lib={library}");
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
