//! Sheetbend's core behind a C ABI. `include/sheetbend.h` is generated from this source, and opens
//! with the rules that every caller must keep: those are the safety contract of each function.

#![no_std]
#![cfg_attr(not(test), warn(unused_crate_dependencies))]
#![expect(non_camel_case_types, reason = "each name is the same in Rust and in C")]
#![expect(missing_debug_implementations, reason = "no Rust code uses a static library")]
#![expect(clippy::missing_safety_doc, reason = "the header states one contract for all")]
#![cfg_attr(not(test), deny(clippy::indexing_slicing, clippy::unwrap_used, clippy::panic))]

// Only for its panic handler, which a hosted static library has to take from there.
#[cfg(not(target_os = "none"))]
extern crate std;

mod argument;
mod config;
mod connection;
mod driving;
mod handle;
mod message;
mod object;
mod peer;
mod queue_pair;
mod status;
mod stream;
mod terms;
#[cfg(test)]
mod tests;

pub use config::*;
pub use connection::*;
pub use driving::*;
pub use handle::*;
pub use message::*;
pub use object::SHEETBEND_ALIGNMENT;
pub use peer::*;
pub use queue_pair::*;
pub use status::*;
pub use stream::*;
pub use terms::*;

/// An optimised build never reaches this, so firmware that links without `sheetbend_panic` has
/// proved that it cannot panic. One with debug assertions must supply it.
///
/// cbindgen:ignore
#[cfg(target_os = "none")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    // SAFETY: it takes nothing, and whoever defines it must not return.
    unsafe extern "C" {
        safe fn sheetbend_panic() -> !;
    }
    sheetbend_panic()
}
