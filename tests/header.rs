//! The committed header is what cbindgen writes. `make header` runs this with `WRITE_HEADER` set.

use std::{env, fs};

#[test]
fn committed_header_equals_cbindgens_output() {
    let config = cbindgen::Config::from_file("cbindgen.toml").unwrap();
    let sources = cbindgen::Builder::new()
        .with_config(config)
        .with_src("src/ompi/mod.rs")
        .with_src("src/window/error.rs")
        .with_src("src/mem/reduce.rs")
        .with_src("src/proto/schedule/kind.rs")
        .with_src("src/proto/wire/name.rs");
    let mut written = Vec::new();
    sources.generate().unwrap().write(&mut written);
    if env::var_os("WRITE_HEADER").is_some() {
        fs::write("include/btl_uct.h", &written).unwrap();
    }
    let committed = fs::read_to_string("include/btl_uct.h").unwrap();
    assert_eq!(committed, String::from_utf8(written).unwrap(), "run `make header`");
}
