//! Reads the policy of a change, and the charters and contracts that the policy names.

use std::collections::BTreeMap;

use prosecute_protocol::ids::Lens;
use prosecute_protocol::limits::{CONFIG_BYTES_MAX, CONTRACTS_MAX, DOCUMENT_BYTES_MAX};

use crate::RepoError;
use crate::change::Input;
use crate::change::resolve::ResolvedDiff;
use crate::dossier::document::Document;
use crate::git::TreeEntry;
use crate::policy::{POLICY_FILE, Policy};

/// Returns base's policy, or the default policy if base has none.
pub(super) fn read_policy(resolved: &ResolvedDiff, notes: &mut Vec<String>) -> Result<Policy, RepoError> {
    let Some(trees) = &resolved.trees else {
        notes.push(
            "a bare diff cannot be run, so all evidence is traced; run inside the repository to execute".to_owned(),
        );
        return Ok(Policy::default());
    };
    let parse = |bytes: Option<Vec<u8>>, side| bytes.map(|bytes| Policy::parse(&bytes, side)).transpose();
    let base = resolved.compared.base.as_deref().unwrap_or_default();
    let policy = parse(resolved.read_from_policy_tree(POLICY_FILE, CONFIG_BYTES_MAX)?, base)?;
    let is_misnamed = |entry: &&TreeEntry| entry.path != POLICY_FILE && entry.path.eq_ignore_ascii_case(POLICY_FILE);
    if let Some(misnamed) = trees.head.iter().find(is_misnamed) {
        let problem = format!(
            "it is saved as {}, which would not be read; name it in lower case",
            misnamed.path
        );
        return Err(RepoError::Policy {
            side: resolved.compared.head.clone(),
            problem,
        });
    }
    if policy.is_none() {
        notes.push(format!("base has no {POLICY_FILE}, so the default policy applies"));
    }
    // Head's policy does not apply yet. It is parsed anyway, because a mistake in it would block every later change.
    if resolved.files.iter().any(|file| file.path == POLICY_FILE) {
        let head_policy = parse(
            trees.read(&trees.head, POLICY_FILE, CONFIG_BYTES_MAX)?,
            &resolved.compared.head,
        )?;
        if head_policy.is_some() {
            notes.push(format!("this change's {POLICY_FILE} takes effect once it is in base"));
        }
    }
    let policy = policy.unwrap_or_default();
    let paths = trees.base.iter().chain(&trees.head).map(|entry| entry.path.as_str());
    for pattern in policy.rails.frozen.unmatched(paths) {
        notes.push(format!(
            "the frozen pattern {pattern:?} matches no file; check it in {POLICY_FILE}"
        ));
    }
    Ok(policy)
}

/// Reads a document that the policy names. `kind` says what the document is, for the error.
fn read_named(resolved: &ResolvedDiff, kind: &str, path: &str) -> Result<Document, RepoError> {
    let Some(bytes) = resolved.read_from_policy_tree(path, DOCUMENT_BYTES_MAX)? else {
        let problem = format!("it names the {kind} {path:?}, and base has no such file");
        return Err(RepoError::Policy {
            side: "base".to_owned(),
            problem,
        });
    };
    Document::from_bytes(path, &bytes)
}

/// Returns the charter of each of `lenses` that the team has defined itself.
pub(super) fn read_charters(
    policy: &Policy,
    lenses: &[Lens],
    resolved: &ResolvedDiff,
) -> Result<BTreeMap<Lens, String>, RepoError> {
    let active = policy.charters().filter(|(lens, _)| lenses.contains(lens));
    active
        .map(|(lens, path)| Ok((lens.clone(), read_named(resolved, "charter", path)?.text)))
        .collect()
}

/// Returns the contracts that the policy names, and then those that the user gave.
pub(super) fn read_contracts(
    input: &Input,
    policy: &Policy,
    resolved: &ResolvedDiff,
) -> Result<Vec<Document>, RepoError> {
    if input.contracts.len() + policy.review.contracts.len() > CONTRACTS_MAX {
        return Err(RepoError::TooLarge {
            what: "the number of contracts".to_owned(),
            limit: CONTRACTS_MAX.to_string(),
            remedy: "name fewer",
        });
    }
    let mut contracts = Vec::new();
    for path in &policy.review.contracts {
        contracts.push(read_named(resolved, "contract", path)?);
    }
    for path in &input.contracts {
        contracts.push(Document::read(path)?);
    }
    Ok(contracts)
}
