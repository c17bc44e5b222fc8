//! The types that cross a process boundary or reach a disk, and the limits on them.
//!
//! Invariant: no I/O and no rules. Formats only grow: a new field has a default, and nothing is renamed.

mod api;
mod blob;
mod case;
mod cast;
mod cause;
mod criteria;
mod decision;
mod event;
mod finding;
mod fleet;
mod history;
mod ids;
mod job;
pub mod limits;
mod measurement;
mod money;
mod plant;
mod progress;
mod provenance;
mod rails;
mod report;
mod score;
mod test_count;
pub mod text;
pub mod time;
mod trial;
pub mod versioned;

pub use api::*;
pub use blob::*;
pub use case::*;
pub use cast::*;
pub use cause::*;
pub use criteria::*;
pub use decision::*;
pub use event::*;
pub use finding::*;
pub use fleet::*;
pub use history::*;
pub use ids::*;
pub use job::*;
pub use measurement::*;
pub use money::*;
pub use plant::*;
pub use progress::*;
pub use provenance::*;
pub use rails::*;
pub use report::*;
pub use score::*;
pub use test_count::TestCounts;
pub use time::Timestamp;
pub use trial::*;
