//! Two endpoints under any schedule of calls, faults and time.

#![no_main]

use sheetbend_tests::{Choices, schedule};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| schedule::run(Choices(bytes)));
