//! Every parser, with an encode and parse round trip.

#![no_main]

use sheetbend_tests::{Choices, parsers};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| parsers::run(Choices(bytes)));
