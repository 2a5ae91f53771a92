//! A stream fed completions that no sound device would give.

#![no_main]

use sheetbend_tests::{Choices, completions};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| completions::run_forged(Choices(bytes)));
