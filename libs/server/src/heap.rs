//! The one thing that is asked of the system's allocator.

/// glibc gives freed memory back at once, so each converted fetch would fault all its pages in again, which is a
/// third of its cost. Once it has seen a block of some size freed, it keeps up to twice that in each arena: see
/// M_MMAP_THRESHOLD in mallopt(3).
pub fn keep_freed_memory() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(4 << 20)));
}
