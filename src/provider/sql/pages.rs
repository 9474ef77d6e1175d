//! Keeps pages of states and messages to a few megabytes.

/// A page ends once it holds this much.
const PAGE_BYTES: u64 = 8 << 20;

/// How many items of these sizes make a page: at least one, if there is any.
pub(super) fn fitting_count(sizes: impl IntoIterator<Item = u64>) -> usize {
    let before = sizes.into_iter().scan(0, |total, bytes| Some(std::mem::replace(total, *total + bytes)));
    before.take_while(|before| *before < PAGE_BYTES).count()
}
