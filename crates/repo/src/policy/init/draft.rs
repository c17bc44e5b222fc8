//! Writes the text of the first policy. What is detected appears only in comments, so that detection stays in force.

use prosecute_ecosystem::paths::is_within;
use prosecute_protocol::text::name_some;

use super::proposal::Proposal;

/// The content of one `[[project]]` table.
pub(super) struct Table {
    pub(super) path: String,
    /// The detected test command of each ecosystem in the directory.
    pub(super) tests: Vec<String>,
    /// Whether those commands are still detected when a `[[project]]` names the directory.
    pub(super) is_detected_once_named: bool,
    pub(super) proposal: Proposal,
}

pub(super) fn render(tables: &[Table]) -> String {
    let mut text =
        String::from("# Read from the base of each change, so it takes effect once it is merged.\nversion = 1\n");
    for table in tables {
        let is_covered = tables
            .iter()
            .any(|above| above.proposal.has_settings() && is_within(&table.path, &above.path));
        if table.proposal.has_settings() {
            text += &format!("\n{}", table.in_force());
        } else if is_covered {
            text +=
                "\n# No project is detected below a directory that another table names, so this one is named too.\n";
            text += &table.in_force();
        } else if !table.tests.is_empty() {
            text += "\n# This project is detected. Uncomment a line only to change it.\n";
            text += &comment(&(table.heading() + &table.rails()));
        }
    }
    if tables.iter().all(|table| table.tests.is_empty()) {
        text += "\n# No tests were detected. Say how to get the dependencies, and how to run the tests.\n\
                 # [[project]]\n# path = \".\"\n# setup = \"make dependencies\"\n# rails = \"make test\"\n";
    }
    text + "\n[rails]\n# Files that a change may not edit, delete or rename, such as [\"tests\"].\nfrozen = []\n"
}

impl Table {
    fn heading(&self) -> String {
        let path = if self.path.is_empty() { "." } else { &self.path };
        format!("[[project]]\n{}", setting("path", path))
    }

    fn rails(&self) -> String {
        setting("rails", &self.tests.join(" && "))
    }

    fn in_force(&self) -> String {
        let proposal = &self.proposal;
        let mut text = String::new();
        if proposal.has_settings() && !proposal.sources.is_empty() {
            let sources = Vec::from_iter(proposal.sources.iter().map(String::as_str)).join(", ");
            text += &comment(&format!("Proposed from {sources}."));
        }
        text += &self.heading();
        if !self.is_detected_once_named {
            text += &self.rails();
        } else if !self.tests.is_empty() {
            text += &comment(&format!("Detected: {}", self.rails()));
        }
        if !proposal.services.is_empty() {
            let names = Vec::from_iter(proposal.services.iter().map(|service| service.name()));
            text += &format!("services = {}\n", toml::Value::from(names));
        }
        if let Some(path) = &proposal.env_file {
            text += &setting("env_file", path);
        }
        if let Some(command) = &proposal.before {
            text += &setting("before", command);
        }
        if !proposal.env.is_empty() {
            text += "\n[project.env]\n";
            text.extend(proposal.env.iter().map(|(name, value)| setting(name, value)));
        }
        if !proposal.left_out.is_empty() {
            let names = name_some(&Vec::from_iter(proposal.left_out.iter().cloned()));
            text += &comment(&format!("Left out, as secret or of no use in the sandbox: {names}."));
        }
        text
    }
}

fn setting(key: &str, value: &str) -> String {
    format!("{key} = {}\n", toml::Value::from(value))
}

/// Turns each line into a comment. TOML allows no control character in a comment, although a path may have one.
fn comment(text: &str) -> String {
    let line = |line: &str| format!("# {}\n", line.replace(char::is_control, " "));
    text.lines().map(line).collect()
}
