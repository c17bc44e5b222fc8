//! Chooses the entries of /etc that runs may read. /etc is not lent whole, because it also holds keys and passwords.

use std::collections::HashSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use prosecute_ecosystem::names::system_settings;

use super::secrets::{contains_secret, has_secret_name};
use crate::files::{entries, walk};
use crate::sandbox::HostView;

const SETTINGS: &str = "/etc";
/// The entries that the C library and other common libraries read.
const OF_LIBRARIES: &str = "alternatives debian_version fonts gai.conf gitconfig group host.conf hosts ld.so.cache \
                            ld.so.conf ld.so.conf.d locale.alias localtime mime.types nsswitch.conf os-release passwd \
                            pki/ca-trust pki/tls/certs protocols services ssl/certs ssl/openssl.cnf timezone";
/// The further entries that a set-up may read if it has the network. They name the machine's mirrors and name servers.
const FOR_NETWORK: &str = "npmrc pip.conf resolv.conf uv";
/// No test needs these entries, although a program has their name. They hold the keys of the machine and of its
/// services, ours among them, in forms that the mask may not know.
const OF_SERVICES: [&str; 5] = ["apt", "opt", "prosecute", "ssh", "systemd"];
/// A directory with more entries than this is not searched for secrets, and so not lent.
const ENTRIES_MAX: usize = 2000;

pub(crate) fn lend_network_settings(view: &mut HostView) {
    for name in FOR_NETWORK.split_whitespace() {
        view.add(Path::new(SETTINGS).join(name));
    }
}

/// Lends the settings of the common libraries, and each entry that is named after a program in these directories.
pub(super) fn lend_settings_of_programs(directories: &[PathBuf], view: &mut HostView) {
    for name in OF_LIBRARIES.split_whitespace() {
        view.add(Path::new(SETTINGS).join(name));
    }
    let programs = directories.iter().flat_map(|directory| entries(directory));
    let mut owners: HashSet<_> = programs.map(|program| name_of(&program)).collect();
    owners.extend(system_settings().map(str::to_owned));
    for name in OF_SERVICES {
        owners.remove(name);
    }
    for entry in entries(SETTINGS.as_ref()) {
        if possible_owners(&name_of(&entry)).any(|owner| owners.contains(owner)) && !view.covers(&entry) {
            lend_public_part(&entry, view);
        }
    }
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Returns the programs that an entry of /etc may be named after. For example, `java-17-openjdk` gives `java`, and
/// `wgetrc` gives `wget`.
fn possible_owners(name: &str) -> impl Iterator<Item = &str> {
    let is_version = |rest: &str| {
        rest.trim_start_matches('-')
            .starts_with(|first: char| first.is_ascii_digit())
    };
    let before_version = name
        .char_indices()
        .find(|(at, _)| is_version(&name[*at..]))
        .map(|(at, _)| &name[..at]);
    let before_ending = ["rc", ".conf", ".cfg", ".ini", ".toml"].map(|ending| name.strip_suffix(ending));
    [Some(name), before_version].into_iter().chain(before_ending).flatten()
}

/// Lends an entry, without the files in it that are not for everyone to read, or that have a secret.
fn lend_public_part(entry: &Path, view: &mut HostView) {
    let is_public = |path: &Path| {
        let is_for_everyone = path
            .metadata()
            .is_ok_and(|metadata| metadata.permissions().mode() & 0o004 != 0);
        is_for_everyone && !has_secret_name(path) && !contains_secret(path)
    };
    if entry.is_symlink() || !is_public(entry) {
        return;
    }
    let mut count = 0;
    let mut private = Vec::new();
    if entry.is_dir() {
        let searched = walk(entry, |path, metadata| {
            count += 1;
            let path = entry.join(path);
            // A link is harmless, since a run can read through it only if its target is lent too.
            let is_lent = metadata.is_symlink() || is_public(&path);
            if !is_lent {
                private.push(path);
            }
            Ok(is_lent && count <= ENTRIES_MAX)
        });
        if searched.is_err() || count > ENTRIES_MAX {
            return;
        }
    }
    view.add(entry.to_owned());
    for path in private {
        view.hold_back(path);
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn an_entry_is_matched_with_its_program_and_not_with_one_that_begins_alike() {
        for (entry, program, is_match) in [
            ("php", "php", true),
            ("java-17-openjdk", "java", true),
            ("python3.11", "python3.11", true),
            ("wgetrc", "wget", true),
            ("sudo.conf", "sudo", true),
            ("environment", "env", false),
            ("git-credentials", "git", false),
        ] {
            assert_eq!(
                possible_owners(entry).any(|owner| owner == program),
                is_match,
                "{entry}"
            );
        }
    }

    #[test]
    fn settings_are_lent_without_what_is_private_or_has_a_secret() {
        let directory = tempfile::tempdir().unwrap();
        let tool = directory.path().join("tool");
        fs::create_dir_all(tool.join("closed")).unwrap();
        for (name, text, mode) in [
            ("plain.ini", "memory = 1", 0o644),
            ("mirror.ini", "url = https://user:hunter22@mirror.invalid", 0o644),
            ("key", "anything", 0o640),
            ("closed/file", "anything", 0o644),
        ] {
            fs::write(tool.join(name), text).unwrap();
            fs::set_permissions(tool.join(name), fs::Permissions::from_mode(mode)).unwrap();
        }
        fs::set_permissions(&tool, fs::Permissions::from_mode(0o755)).unwrap();
        fs::set_permissions(tool.join("closed"), fs::Permissions::from_mode(0o700)).unwrap();
        let mut view = HostView::default();
        lend_public_part(&tool, &mut view);
        assert_eq!(view.readable_around_held_back(), [tool.join("plain.ini")]);
    }
}
