//! The `sheetbend` command.

fn main() {}
