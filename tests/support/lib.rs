//! What the tests across crates share.

#![allow(missing_debug_implementations, reason = "only tests use these types")]

mod choices;
pub mod completions;
pub mod intruder;
pub mod job;
mod mishaps;
pub mod parsers;
mod paths;
mod pattern;
mod post;
pub mod scenarios;
mod scene;
pub mod schedule;

pub use choices::{Choices, sweep};
pub use mishaps::{MISHAPS, befall_each};
pub use paths::{Watch, compare_paths};
pub use pattern::{Flow, all_of, pattern};
pub use scene::{End, Scene, name, scene, seconds, small};
