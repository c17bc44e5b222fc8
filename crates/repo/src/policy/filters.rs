//! What the path filters of policy spare a change: some lenses, and some projects' tests. Each saving leaves a note.

use std::collections::{HashMap, HashSet};

use prosecute_protocol::ids::Lens;
use prosecute_protocol::text::count;

use crate::RepoError;
use crate::change::comparison::Trees;
use crate::diff::FileDiff;
use crate::dossier::Dossier;
use crate::policy::{POLICY_FILE, Policy};
use crate::project::Project;

/// For each dossier, the lenses that have no file in it.
pub(crate) fn excused_lenses(
    dossiers: &[Dossier],
    reviewed: &[&FileDiff],
    (policy, lenses): (&Policy, &[Lens]),
    notes: &mut Vec<String>,
) -> Vec<Vec<Lens>> {
    let mut excused = vec![Vec::new(); dossiers.len()];
    let mut by_number = HashMap::<usize, Vec<String>>::new();
    for lens in lenses {
        let read: HashSet<_> =
            reviewed.iter().filter(|file| policy.lets_read(lens, file)).map(|file| &file.path).collect();
        // The view of the whole change names no paths.
        let has_none = |dossier: &Dossier| {
            read.is_empty() || !(dossier.paths.is_empty() || dossier.paths.iter().any(|path| read.contains(path)))
        };
        let spared = excused.iter_mut().zip(dossiers).filter(|(_, dossier)| has_none(dossier));
        let number = spared.map(|(lenses, _)| lenses.push(lens.clone())).count();
        by_number.entry(number).or_default().push(lens.to_string());
    }
    let all = dossiers.len();
    notes.extend((1..=all).filter_map(|number| {
        let what =
            if number == all { "this change".to_owned() } else { format!("{number} of {}", count(all, "chunk")) };
        Some(format!("path filters in {POLICY_FILE} keep {} from {what}", by_number.get(&number)?.join(", ")))
    }));
    // The product is one, however many parts its diff has.
    let parts = excused.iter_mut().zip(dossiers).filter(|(_, dossier)| all > 1 && !dossier.paths.is_empty());
    for (excused, _) in parts.filter(|(excused, _)| excused.len() + 1 < lenses.len()) {
        excused.extend(lenses.iter().find(|lens| lens.drives_product() && !excused.contains(lens)).cloned());
    }
    excused
}

/// A spared project stays, since a reproduction may need its set-up.
pub(crate) fn spare_tests(
    projects: &mut [Project],
    changed: &[&str],
    trees: &Trees,
    (policy, command): (&Policy, Option<&str>),
    notes: &mut Vec<String>,
) -> Result<(), RepoError> {
    let admitted: Vec<_> = changed.iter().copied().filter(|path| policy.rails.when.admits(path)).collect();
    if admitted.len() == changed.len() {
        return Ok(());
    }
    let due = if admitted.is_empty() { Vec::new() } else { trees.projects(policy, command, Some(&admitted))? };
    for project in projects.iter_mut().filter(|project| due.iter().all(|it| it.suite != project.suite)) {
        notes.extend(project.suite.take().map(|suite| {
            let place = if suite.project.is_empty() { String::new() } else { format!(" in {}", suite.project) };
            format!(
                "`{}`{place} was not run: `rails.when` in {POLICY_FILE} lets none of its changed files in",
                suite.command
            )
        }));
    }
    Ok(())
}
