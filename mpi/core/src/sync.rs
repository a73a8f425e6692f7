//! What the lock is built from. It takes them from here so that a model checker can stand in.

pub use core::hint::spin_loop;
pub use core::sync::atomic::{AtomicBool, Ordering};
