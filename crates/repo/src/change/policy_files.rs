//! Reads the policy of a change, and the charters and contracts that the policy names.

use std::collections::BTreeMap;

use prosecute_protocol::ids::Lens;
use prosecute_protocol::limits::{CONFIG_BYTES_MAX, CONTRACTS_MAX, DOCUMENT_BYTES_MAX};

use crate::RepoError;
use crate::change::Input;
use crate::change::resolve::ResolvedDiff;
use crate::dossier::document::Document;
use crate::git::TreeEntry;
use crate::policy::schema::ProjectPolicy;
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
    let is_in = |listing: &[TreeEntry], path: &str| listing.iter().any(|entry| entry.path == path);
    let own_tree = resolved.policy_tree.as_ref().unwrap_or(&trees.base);
    check_env_files(policy.as_ref(), base, |path| {
        is_in(own_tree, path) || is_in(&trees.head, path)
    })?;
    // Head's policy does not apply yet. It is parsed anyway, because a mistake in it would block every later change.
    if resolved.files.iter().any(|file| file.path == POLICY_FILE) {
        let head_policy = parse(
            trees.read(&trees.head, POLICY_FILE, CONFIG_BYTES_MAX)?,
            &resolved.compared.head,
        )?;
        check_env_files(head_policy.as_ref(), &resolved.compared.head, |path| {
            is_in(&trees.head, path)
        })?;
        if head_policy.is_some() {
            notes.push(format!("this change's {POLICY_FILE} takes effect once it is in base"));
        }
    } else {
        let is_kept = |path: &str| is_in(&trees.head, path) || !is_in(&trees.base, path);
        check_env_files(policy.as_ref(), &resolved.compared.head, is_kept)?;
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

/// Refuses a policy that names an `env_file` which does not exist. `side` says where the policy is, for the error.
fn check_env_files(policy: Option<&Policy>, side: &str, exists: impl Fn(&str) -> bool) -> Result<(), RepoError> {
    let projects = policy.iter().flat_map(|policy| &policy.projects);
    let mut paths = projects.filter_map(ProjectPolicy::env_file_in_tree);
    match paths.find(|path| !exists(path)) {
        None => Ok(()),
        Some(path) => Err(RepoError::Policy {
            side: side.to_owned(),
            problem: format!(
                "its env_file leads to {path:?}, and git has no such file there. Name a file that git does not \
                 ignore, such as \".env.example\", by its path from the project's directory"
            ),
        }),
    }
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
