//! An established endpoint fed any packets that get past its tokens and sequence numbers.

#![no_main]

use sheetbend_tests::{Choices, intruder};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| intruder::run(Choices(bytes)));
