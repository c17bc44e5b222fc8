//! A handle to a registered ecosystem, which can be compared.

use std::fmt;
use std::ops::Deref;

use crate::languages::ECOSYSTEMS;
use crate::{Ecosystem, FileType};

/// One of the registered ecosystems. Kinds are ordered as in the registry.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind(usize);

impl Kind {
    pub fn all() -> impl DoubleEndedIterator<Item = Self> {
        (0..ECOSYSTEMS.len()).map(Self)
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|kind| kind.name() == name)
    }

    /// The ecosystem whose source file this is, by its extension.
    pub fn of_source(path: &str) -> Option<Self> {
        FileType::of(path)?.kind()
    }
}

impl Deref for Kind {
    type Target = dyn Ecosystem;

    fn deref(&self) -> &Self::Target {
        ECOSYSTEMS[self.0]
    }
}

impl fmt::Debug for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
