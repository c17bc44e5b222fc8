//! Stands in for the sandbox on systems other than Linux. No sandbox can be found there, so nothing is ever run.

use std::path::{Path, PathBuf};

use super::{Observed, RunSpec, SandboxKind};
use crate::VerifierError;
use crate::scratch::Scratch;

pub(crate) enum Sandbox {}

pub(crate) fn serve_as_helper() {}

impl Sandbox {
    pub(crate) fn find(_: Option<SandboxKind>, _: &Scratch) -> Result<Self, VerifierError> {
        Err(VerifierError::NoSandbox("both need Linux".to_owned()))
    }

    pub(crate) fn backend(&self) -> SandboxKind {
        match *self {}
    }

    pub(crate) fn can_reach(&self, _: &Path) -> bool {
        match *self {}
    }

    pub(crate) fn place_of(&self, _: &Path, _: Option<&Path>) -> PathBuf {
        match *self {}
    }

    pub(crate) fn name_of_lent(&self, _: &Path, _: &Path) -> PathBuf {
        match *self {}
    }

    pub(crate) fn run(&self, _: &Scratch, _: &RunSpec) -> Result<Observed, VerifierError> {
        match *self {}
    }
}
