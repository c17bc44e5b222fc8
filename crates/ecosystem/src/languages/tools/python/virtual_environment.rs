//! How packages lie in a Python virtual environment.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::{env, fs};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use sha2::{Digest, Sha256};

use crate::host_file::entries;
use crate::{DirectoryElsewhere, InstalledPackages, Interpreter};

/// A virtual environment may have any name, and has this file.
pub(super) const MARKER: &str = "pyvenv.cfg";

pub(super) struct VirtualEnvironments;

fn is_environment(directory: &Path) -> bool {
    directory.join(MARKER).is_file()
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

    fn directory_elsewhere(&self, project: &Path) -> Option<DirectoryElsewhere> {
        let active = env::var_os("VIRTUAL_ENV").map(PathBuf::from);
        let mut candidates = active.into_iter().chain(managed_environments(project));
        Some(DirectoryElsewhere {
            directory: candidates.find(|directory| is_environment(directory))?,
            path_in_project: ".venv",
        })
    }

    fn interpreter_of(&self, directory: &Path) -> Option<Interpreter> {
        if !is_environment(directory) {
            return None;
        }
        Some(Interpreter {
            program: directory.join("bin/python"),
            launchers: "bin",
        })
    }
}

/// The environments that Poetry and Pipenv keep for the project in the user's home, with the newest first.
fn managed_environments(project: &Path) -> Vec<PathBuf> {
    let place = |variable, default| {
        env::var_os(variable)
            .map(PathBuf::from)
            .or(Some(env::home_dir()?.join(default)))
    };
    let poetry_cache = env::var_os("POETRY_CACHE_DIR")
        .map(PathBuf::from)
        .or(place("XDG_CACHE_HOME", ".cache").map(|cache| cache.join("pypoetry")));
    let poetry_home = env::var_os("POETRY_VIRTUALENVS_PATH")
        .map(PathBuf::from)
        .or(poetry_cache.map(|cache| cache.join("virtualenvs")));
    let project: PathBuf = project.components().collect();
    let poetry_tag = poetry_tag(&project);
    let of_poetry = poetry_home.into_iter().flat_map(entries);
    let mut found: Vec<_> = of_poetry
        .filter(|path| path.to_string_lossy().contains(&poetry_tag))
        .collect();

    // Pipenv writes the project's path into the environment.
    let of_pipenv = place("WORKON_HOME", ".local/share/virtualenvs")
        .into_iter()
        .flat_map(entries);
    let is_for_project = |path: &PathBuf| {
        fs::read_to_string(path.join(".project")).is_ok_and(|text| Path::new(text.trim_end()) == project)
    };
    found.extend(of_pipenv.filter(is_for_project));
    found.sort_by_cached_key(|path| Reverse(path.metadata().and_then(|metadata| metadata.modified()).ok()));
    found
}

/// Poetry names an environment `PACKAGE-HASH-pyVERSION`, where the hash is of the project's path.
fn poetry_tag(project: &Path) -> String {
    let hash = URL_SAFE.encode(Sha256::digest(project.as_os_str().as_encoded_bytes()));
    format!("-{}-py", &hash[..8])
}
