//! Holds the keys that are proposed for one project, and rewrites variables and commands so that they work in the
//! sandbox.

use std::collections::BTreeSet;

use prosecute_ecosystem::frameworks::without_environment_runner;

use super::servers::Server;
use super::shell::Command;
use super::variables::{Rewriter, Variables, is_unfit_to_copy, with_plain_references};

/// Applications often name their user, and their database, by one of these variables.
const ACCOUNT_VARIABLES: [[&str; 3]; 2] = [
    ["DB_USER", "DB_USERNAME", "DATABASE_USER"],
    ["DB_NAME", "DB_DATABASE", "DATABASE_NAME"],
];

/// The keys to write under one `[[project]]`.
#[derive(Default)]
pub(super) struct Proposal {
    pub(super) services: BTreeSet<Server>,
    /// The path is relative to the project.
    pub(super) env_file: Option<String>,
    pub(super) env: Variables,
    pub(super) before: Option<String>,
    /// The variables that were found, but cannot be written.
    pub(super) left_out: BTreeSet<String>,
    /// The files that the proposal comes from, other than those of a framework.
    pub(super) sources: BTreeSet<String>,
}

impl Proposal {
    pub(super) fn has_settings(&self) -> bool {
        !self.services.is_empty() || self.env_file.is_some() || !self.env.is_empty() || self.before.is_some()
    }

    /// Sets the `wanted` variables, and corrects the addresses among those of the file.
    pub(super) fn set_variables(&mut self, rewriter: &Rewriter, of_file: &Variables, wanted: Variables) {
        if !self.services.is_empty() {
            for (name, value) in of_file {
                let local = rewriter.local_address(name, value).filter(|local| local != value);
                self.env.extend(local.map(|local| (name.clone(), local)));
            }
        }
        for (name, value) in &wanted {
            self.env
                .extend(rewriter.rewrite(name, value).map(|value| (name.clone(), value)));
        }
        self.settle_references(of_file);
        let is_left_out = |name: &String| !self.env.contains_key(name) && !of_file.contains_key(name);
        self.left_out = wanted.into_keys().filter(is_left_out).collect();
        self.name_accounts(of_file);
    }

    /// Writes each reference as `${NAME}`. A variable that refers to one which is not set is removed.
    fn settle_references(&mut self, of_file: &Variables) {
        // A removal may leave another reference unset. Each round but the last removes a variable.
        for _ in 0..=self.env.len() {
            let plain = |(name, value): (&String, &String)| {
                let is_set =
                    |other: &str| other != name && (self.env.contains_key(other) || of_file.contains_key(other));
                Some((name.clone(), with_plain_references(value, is_set)?))
            };
            let kept: Variables = self.env.iter().filter_map(plain).collect();
            if kept.len() == self.env.len() {
                self.env = kept;
                return;
            }
            self.env.retain(|name, _| kept.contains_key(name));
        }
    }

    /// Sets a variable such as `POSTGRES_USER` to the application's own variable, such as `${DB_USER}`, so that the
    /// sandbox creates that user. The same is done for the database.
    fn name_accounts(&mut self, of_file: &Variables) {
        let officials = self
            .services
            .iter()
            .filter_map(|server| server.user_and_database_variables());
        for (official, own_names) in officials.flat_map(|names| names.into_iter().zip(ACCOUNT_VARIABLES)) {
            let is_set = |name: &&str| {
                self.env
                    .get(*name)
                    .or(of_file.get(*name))
                    .is_some_and(|value| !value.is_empty())
            };
            if !is_set(&official)
                && let Some(own) = own_names.into_iter().find(is_set)
            {
                self.env.insert(official.to_owned(), format!("${{{own}}}"));
            }
        }
    }

    /// Joins the commands into one that runs in the project's directory. Returns None unless all of them can be copied.
    pub(super) fn join_commands(&self, project: &str, commands: &[&Command], of_file: &Variables) -> Option<String> {
        let is_set = |name: &str| self.env.contains_key(name) || of_file.contains_key(name);
        let mut parts = Vec::new();
        for command in commands {
            let text = without_environment_runner(&command.text);
            let needs_ci = command.needs_docker() || with_plain_references(text, is_set).is_none();
            if needs_ci || is_unfit_to_copy(text) {
                return None;
            }
            parts.push(match relative(project, &command.directory) {
                directory if directory.is_empty() => text.to_owned(),
                directory => format!("(cd '{}' && {text})", directory.replace('\'', r"'\''")),
            });
        }
        (!parts.is_empty()).then(|| parts.join(" && "))
    }
}

/// Returns a path in the tree as seen from the directory.
pub(super) fn relative(directory: &str, path: &str) -> String {
    let from: Vec<_> = directory.split_terminator('/').collect();
    let to: Vec<_> = path.split_terminator('/').collect();
    let shared = from.iter().zip(&to).take_while(|(one, other)| one == other).count();
    let upwards = vec![".."; from.len() - shared];
    [&upwards, &to[shared..]].concat().join("/")
}
