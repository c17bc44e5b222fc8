//! A scratch repository, a scripted model, and the binary between them.

mod model;
mod project;

pub(crate) use model::*;
pub(crate) use project::*;
