//! Hands libFuzzer's inputs to the invariants that the seeded tests check too.
#![no_main]

#[path = "../tests/integration/properties/invariants.rs"]
mod invariants;

/// A panic cannot leave this function, so it aborts the process, and libFuzzer keeps the input.
#[unsafe(export_name = "LLVMFuzzerTestOneInput")]
unsafe extern "C" fn test_one_input(bytes: *const u8, length: usize) -> i32 {
    // SAFETY: libFuzzer passes an allocation of this length, also an empty one, that outlives the call.
    invariants::read_bytes(unsafe { std::slice::from_raw_parts(bytes, length) });
    0
}
