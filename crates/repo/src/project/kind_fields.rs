//! Stores a project's ecosystem so that every release can read the project.
//!
//! A release that does not know the ecosystem reads it as none, and still runs the project by its stored commands.

use prosecute_ecosystem::Kind;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The names that the first release accepts in `kind`. It refuses a project with any other name there, so newer
/// ecosystems are stored in the field `ecosystem`.
const KINDS_OF_FIRST_RELEASE: [&str; 4] = ["python", "node", "rust", "go"];

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Fields {
    kind: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ecosystem: Option<String>,
}

pub(super) fn serialize<S: Serializer>(kind: &Option<Kind>, serializer: S) -> Result<S::Ok, S::Error> {
    let mut fields = Fields::default();
    match kind.map(|kind| kind.name()) {
        Some(name) if KINDS_OF_FIRST_RELEASE.contains(&name) => fields.kind = Some(name.to_owned()),
        Some(name) => fields.ecosystem = Some(name.to_owned()),
        None => {}
    }
    fields.serialize(serializer)
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Kind>, D::Error> {
    let fields = Fields::deserialize(deserializer)?;
    Ok(fields.kind.or(fields.ecosystem).as_deref().and_then(Kind::named))
}
