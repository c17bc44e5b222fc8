//! Planted bugs, the measurements that are made with them, and the scores that result.

mod measurement;
mod plant;
mod score;

pub use self::measurement::*;
pub use self::plant::*;
pub use self::score::*;
