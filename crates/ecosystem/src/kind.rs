//! A handle to a registered ecosystem, which can be compared and stored.

use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::languages::ECOSYSTEMS;
use crate::paths::file_name;
use crate::{Ecosystem, FileType};

/// One of the registered ecosystems. Kinds are ordered as in the registry, and stored as their names.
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

    /// The ecosystem whose packages lie in the directory at this path. A directory that no ecosystem knows by name goes
    /// to the first ecosystem whose directories may have any name.
    pub fn of_dependency_directory(path: &str) -> Option<Self> {
        let by_name = Self::all().find(|kind| kind.names().dependency_directories.contains(&file_name(path)));
        by_name.or_else(|| Self::all().find(|kind| !kind.names().dependency_markers.is_empty()))
    }

    /// Reads a stored `Option<Kind>`. A name from a later release reads as `None`, so that its project is still run
    /// by its stored commands, as a project in an unknown language is.
    pub fn deserialize_if_known<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Self>, D::Error> {
        let name = Option::<String>::deserialize(deserializer)?;
        Ok(name.as_deref().and_then(Self::named))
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

impl Serialize for Kind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
