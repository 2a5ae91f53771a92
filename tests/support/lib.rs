//! What the tests across crates share.

mod choices;
pub mod completions;
pub mod intruder;
mod pattern;
pub mod scenarios;
mod scene;
pub mod schedule;

pub use choices::{Choices, sweep};
pub use pattern::{Flow, pattern};
pub use scene::{End, Scene, name, scene, seconds, small};
