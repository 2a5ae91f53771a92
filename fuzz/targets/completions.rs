//! Two streams on strict queue pairs, under any order of calls and completions.

#![no_main]

use sheetbend_tests::{Choices, completions};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| completions::run(Choices(bytes)));
