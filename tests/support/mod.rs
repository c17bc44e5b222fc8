//! What the end-to-end tests and the benchmark share: a scratch repository, a scripted model, and ways to run the binary on
//! them, either alone or as a service.

mod browser;
mod fleet;
mod hosts;
mod model;
mod outcome;
mod project;

pub(crate) use browser::*;
pub(crate) use fleet::*;
pub(crate) use hosts::*;
pub(crate) use model::*;
pub(crate) use outcome::*;
pub(crate) use project::*;
pub(crate) use prosecute_testkit::wait_until;
