//! A scratch repository, a scripted model, and the binary between them, alone or as a service.

mod browser;
mod fleet;
mod hosts;
mod model;
mod project;

pub(crate) use browser::*;
pub(crate) use fleet::*;
pub(crate) use hosts::*;
pub(crate) use model::*;
pub(crate) use project::*;
pub(crate) use prosecute_testkit::wait_until;
