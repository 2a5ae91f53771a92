//! What the tests across crates share.

mod pattern;
pub mod scenarios;
mod scene;

pub use pattern::{Flow, pattern};
pub use scene::{End, Scene, name, scene, seconds, small};
