//! The end of a command's help.

/// One or more command lines.
macro_rules! examples {
    ($($line:literal),+ $(,)?) => { concat!("Examples:", $("\n  ", $line),+) };
}
pub(super) use examples;
