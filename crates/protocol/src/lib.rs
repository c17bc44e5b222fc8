//! The types that cross a process boundary or reach a disk, and the limits on them.
//!
//! Invariant: this crate has no I/O and no rules. Formats only grow: a new field has a default, and no serialised name
//! ever changes.

pub mod api;
pub mod blob;
pub mod calibration;
pub mod case;
pub mod finding;
pub mod fleet;
pub mod ids;
pub mod job;
pub mod limits;
pub mod money;
pub mod rails;
pub mod report;
pub mod text;
pub mod time;
mod v1_names;
pub mod versioned;
mod words;

pub use crate::v1_names::*;
