#![no_main]

#[expect(dead_code, reason = "the other targets use the rest")]
#[path = "../../tests/support/decoders.rs"]
mod decoders;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| decoders::check_records(bytes));
