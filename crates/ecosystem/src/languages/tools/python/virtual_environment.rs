//! How packages lie in a Python virtual environment.

use std::fs;
use std::path::{Path, PathBuf};

use crate::{ActiveDirectory, InstalledPackages, Interpreter};

/// A virtual environment may have any name, and has this file.
pub(super) const MARKER: &str = "pyvenv.cfg";

pub(super) struct VirtualEnvironments;

fn is_environment(directory: &Path) -> bool {
    directory.join(MARKER).is_file()
}

fn entries(directory: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(directory)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

impl InstalledPackages for VirtualEnvironments {
    fn version_of(&self, project: &Path, package: &str) -> Option<String> {
        let environments = entries(project.to_owned()).filter(|directory| is_environment(directory));
        let libraries = environments.flat_map(|environment| entries(environment.join("lib")));
        let mut installed = libraries.flat_map(|library| entries(library.join("site-packages")));
        let prefix = format!("{}-", package.to_lowercase().replace(['-', '.'], "_"));
        installed.find_map(|path| {
            let name = path.file_name()?.to_str()?.to_lowercase();
            Some(name.strip_prefix(&prefix)?.strip_suffix(".dist-info")?.to_owned())
        })
    }

    fn program_directories(&self) -> &'static [&'static str] {
        &[".venv/bin", "venv/bin", "env/bin", ".env/bin"]
    }

    fn has_programs(&self, directory: &Path) -> bool {
        directory.is_dir() && directory.parent().is_some_and(is_environment)
    }

    fn active_directory(&self) -> Option<ActiveDirectory> {
        Some(ActiveDirectory {
            variable: "VIRTUAL_ENV",
            path_in_tree: ".venv",
        })
    }

    fn interpreter_of(&self, directory: &Path) -> Option<Interpreter> {
        if !is_environment(directory) {
            return None;
        }
        Some(Interpreter {
            program: directory.join("bin/python").canonicalize().ok()?,
            launchers: "bin",
        })
    }

    fn groups_packages(&self, directory: &Path, entry: &Path) -> bool {
        let parts: Vec<_> = entry.iter().map(|part| part.to_str().unwrap_or_default()).collect();
        matches!(
            parts[..],
            ["bin" | "lib" | "lib64"] | ["lib" | "lib64", _] | ["lib" | "lib64", _, "site-packages"]
        ) && is_environment(directory)
    }

    /// The environment's settings, its scripts and the files of an editable install all hold absolute paths.
    fn may_name_tree(&self, directory: &Path, entry: &Path) -> bool {
        let name = entry.file_name().unwrap_or_default().to_string_lossy();
        let is_setting_or_script = entry
            .parent()
            .is_some_and(|parent| parent.as_os_str().is_empty() || parent.ends_with("bin"));
        let is_editable_install =
            name.ends_with(".pth") || name.ends_with(".egg-link") || name.starts_with("__editable__");
        (is_setting_or_script || is_editable_install) && is_environment(directory)
    }

    /// The activation scripts are a usual place for keys.
    fn private_scripts(&self, directory: &Path) -> Option<PathBuf> {
        is_environment(directory).then(|| directory.join("bin"))
    }
}
