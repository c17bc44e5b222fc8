//! Finds the installation that a program belongs to, and lends it.
//!
//! A program is followed through its links and its `#!` line. A program at `PREFIX/bin/NAME` brings the usual parts of
//! that prefix, such as `lib`, and never the whole prefix, since tools keep their tokens beside those parts.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use bstr::ByteSlice;
use prosecute_ecosystem::names::{is_dependency_directory, toolchain_parts};

use super::secrets::{contains_secret, hold_back_in};
use crate::files::entries;
use crate::sandbox::{HostView, Sandbox, is_in_system_directory};

/// The names of the directories in which an installation keeps its programs.
const PROGRAM_DIRECTORIES: [&str; 4] = ["bin", "sbin", "libexec", "shims"];
/// The parts of a prefix that hold a tool's settings and data, and Homebrew's packages. In `~/.local`, they hold the data
/// of all the user's programs.
const DATA_PARTS: [&str; 4] = ["conf", "share", "Cellar", "opt"];
/// The packages in these stores link to each other's libraries, so a store is lent whole.
const PACKAGE_STORES: [&str; 2] = ["/nix/store", "/gnu/store"];
/// The most links and interpreters that are followed from one program.
const STEPS_MAX: usize = 16;
const FIRST_LINE_BYTES_MAX: u64 = 256;

/// Lends parts of this machine, and knows which parts must not be lent.
pub(crate) struct Lender {
    pub(crate) sandbox: Arc<Sandbox>,
    pub(crate) home: Option<PathBuf>,
    pub(crate) checkout: Option<PathBuf>,
    /// The verifier's own directories.
    pub(crate) own_directories: Vec<PathBuf>,
}

impl Lender {
    pub(super) fn path_in_checkout<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        // In a checkout that holds the home, the user's tools are not part of the project.
        let holds_home = |checkout: &&PathBuf| self.home.as_ref().is_some_and(|home| home.starts_with(checkout));
        let checkout = self.checkout.as_ref().filter(|checkout| !holds_home(checkout))?;
        path.strip_prefix(checkout).ok()
    }

    /// Lends a directory, without the secrets at its top. Returns whether scripts can now read it.
    pub(crate) fn lend_directory(&self, directory: &Path, view: &mut HostView) -> bool {
        let is_new = !view.covers(directory);
        let is_lent = self.lend(directory, view);
        if is_lent && is_new {
            hold_back_in(directory, view);
        }
        is_lent
    }

    /// Lends a directory of `PATH`, with the installation of each of its programs. Returns whether scripts can now read
    /// the directory.
    pub(crate) fn lend_programs(&self, directory: &Path, view: &mut HostView) -> bool {
        let is_of_system = is_in_system_directory(directory);
        if !directory.is_dir() || !self.lend(directory, view) {
            return false;
        }
        if !is_of_system {
            hold_back_in(directory, view);
        }
        // The system's directories are readable already, so only a link in one of them can lead to more to lend.
        let may_lead_elsewhere = |program: &PathBuf| !is_of_system || leaves_system(program);
        let programs = entries(directory).filter(may_lead_elsewhere);
        let mut seen = HashSet::new();
        for program in programs {
            self.follow(program, &mut seen, view);
        }
        true
    }

    /// Lends a program with its installation. Returns whether scripts can now run it.
    pub(crate) fn lend_program(&self, program: &Path, view: &mut HostView) -> bool {
        self.follow(program.to_owned(), &mut HashSet::new(), view);
        program.canonicalize().is_ok_and(|real| view.covers(&real))
    }

    /// Lends the program, and each link target and interpreter that it leads to, with their installations. `seen` holds
    /// the directories whose installations have been lent already.
    fn follow(&self, mut program: PathBuf, seen: &mut HashSet<PathBuf>, view: &mut HostView) {
        for _ in 0..STEPS_MAX {
            let Some(directory) = program.parent().filter(|_| program.is_file()) else {
                return;
            };
            // Tools find their own files through either name of a linked directory.
            if !seen.contains(directory) {
                for name in [directory.to_owned()].into_iter().chain(directory.canonicalize().ok()) {
                    if seen.insert(name.clone()) && !is_in_system_directory(&name) {
                        self.lend_installation(&name, view);
                    }
                }
            }
            if !program.is_symlink() && !is_in_system_directory(&program) {
                if contains_secret(&program) {
                    view.hold_back(program);
                    return;
                }
                self.lend(&program, view);
            }
            let Some(next) = link_target(&program).or_else(|| interpreter(&program)) else {
                return;
            };
            program = next;
        }
    }

    /// Lends the installation of the programs in `directory`.
    fn lend_installation(&self, directory: &Path, view: &mut HostView) {
        if let Some(packages) = directory
            .ancestors()
            .filter(|above| is_dependency_directory(above))
            .last()
        {
            self.lend_directory(packages, view);
        }
        let is_program_directory = PROGRAM_DIRECTORIES.iter().any(|name| directory.ends_with(name));
        for store in PACKAGE_STORES.iter().filter(|store| directory.starts_with(store)) {
            self.lend(store.as_ref(), view);
        }
        // Any other directory, such as one of downloads or /etc, may hold anything beside a program.
        let is_of_one_program = directory.parent().is_some_and(|parent| parent.starts_with("/opt"));
        if (is_program_directory || is_of_one_program) && self.lend(directory, view) {
            hold_back_in(directory, view);
        }
        let Some(prefix) = directory
            .parent()
            .filter(|prefix| is_program_directory && !self.holds_private_files(prefix))
        else {
            return;
        };
        for part in toolchain_parts() {
            self.lend(&prefix.join(part), view);
        }
        if !prefix.ends_with(".local") {
            for part in DATA_PARTS {
                self.lend_directory(&prefix.join(part), view);
            }
        }
    }

    /// Lends a path, unless it is private, lies in the checkout, or is closed to the scripts' user. Returns whether
    /// scripts can now read the path.
    fn lend(&self, path: &Path, view: &mut HostView) -> bool {
        let Ok(real) = path.canonicalize() else { return false };
        if self.holds_private_files(&real) || self.path_in_checkout(&real).is_some() || !self.sandbox.can_reach(&real) {
            return false;
        }
        view.add(path.to_owned());
        true
    }

    /// Whether the directory is the home, the checkout or one of the verifier's, or holds one of those.
    fn holds_private_files(&self, directory: &Path) -> bool {
        let mut private = self.home.iter().chain(&self.checkout).chain(&self.own_directories);
        !is_in_system_directory(directory) && private.any(|private| private.starts_with(directory))
    }
}

/// Whether a program of the system is a link to something outside it. Most links only give a neighbour a second name.
fn leaves_system(program: &Path) -> bool {
    let leaves_directory = fs::read_link(program).is_ok_and(|target| target.parent() != Some(Path::new("")));
    leaves_directory && program.canonicalize().is_ok_and(|real| !is_in_system_directory(&real))
}

fn link_target(link: &Path) -> Option<PathBuf> {
    let target = fs::read_link(link).ok()?;
    Some(without_dots(&link.parent()?.canonicalize().ok()?.join(target)))
}

/// The program that a script's `#!` line names, unless that is one of the system's.
fn interpreter(script: &Path) -> Option<PathBuf> {
    if is_in_system_directory(script) {
        return None;
    }
    let mut start = Vec::new();
    let file = File::open(script).ok()?;
    file.take(FIRST_LINE_BYTES_MAX).read_to_end(&mut start).ok()?;
    let word = start.strip_prefix(b"#!")?.fields_with(char::is_whitespace).next()?;
    let program = Path::new(std::ffi::OsStr::from_bytes(word));
    (program.is_absolute() && !is_in_system_directory(program)).then(|| without_dots(program))
}

/// Resolves `.` and `..` in a path by its text alone.
pub(super) fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(component);
        }
    }
    plain
}
