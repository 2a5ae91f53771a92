//! Decisions read from bytes, so that a seed and a fuzzer can drive the same test.

use std::panic::{AssertUnwindSafe, catch_unwind};

use sheetbend_core::socket::Settings;

/// Bytes to decide by. Once they run out, every decision is zero.
#[derive(Debug)]
pub struct Choices<'a>(pub &'a [u8]);

impl<'a> Choices<'a> {
    /// Whether the bytes have run out.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Up to `count` bytes.
    pub fn bytes(&mut self, count: usize) -> &'a [u8] {
        self.0.split_off(..count.min(self.0.len())).unwrap()
    }

    /// A number below `limit`, from as few bytes as hold it.
    pub fn below(&mut self, limit: usize) -> usize {
        let width = (usize::BITS - limit.saturating_sub(1).leading_zeros()).div_ceil(8);
        let number = self.bytes(width as usize).iter().fold(0, |n, &it| n << 8 | usize::from(it));
        number % limit.max(1)
    }

    /// True about once in `times`, and never once the bytes have run out.
    pub fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == times - 1
    }

    /// One of `options`.
    pub fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())]
    }

    /// Valid settings with a small window.
    pub fn settings(&mut self, buffer_size: u32) -> Settings {
        let window = 1 + self.below(8);
        let mut settings = Settings::new(buffer_size, window as u16, 1 + self.below(window) as u16);
        settings.signal_batch = 1 + self.below(window) as u16;
        settings
    }
}

/// Runs `test` on the choices of `quick` seeds. `SHEETBEND_SEEDS` gives another count, or a range
/// such as `17..18`.
pub fn sweep(quick: u64, test: impl Fn(Choices<'_>)) {
    let seeds = std::env::var("SHEETBEND_SEEDS").map_or(0..quick, |text| {
        let (start, end) = text.split_once("..").unwrap_or(("0", &text));
        let number = |text: &str| text.parse().expect("SHEETBEND_SEEDS is COUNT or START..END");
        number(start)..number(end)
    });
    assert!(!seeds.is_empty(), "SHEETBEND_SEEDS names no seed");
    for seed in seeds {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut bytes = vec![0; rng.usize(50..1500)];
        rng.fill(&mut bytes);
        let outcome = catch_unwind(AssertUnwindSafe(|| test(Choices(&bytes))));
        assert!(outcome.is_ok(), "replay with SHEETBEND_SEEDS={seed}..{}", seed + 1);
    }
}
