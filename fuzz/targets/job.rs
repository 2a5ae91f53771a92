//! IMPI clients and their server, over damaged pipes.

#![no_main]

use sheetbend_tests::{Choices, job};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| job::run(Choices(bytes)));
