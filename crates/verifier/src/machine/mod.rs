//! What this machine lends to every run: the tools on the user's `PATH`, their installations and their settings.
//!
//! Invariant: the user's home, the checkout and the verifier's own directories are never lent whole.

mod installations;
pub(crate) mod secrets;
mod settings;

use std::env;
use std::path::{Path, PathBuf};

use prosecute_ecosystem::Kind;
use prosecute_ecosystem::names::home_directories;

pub(crate) use self::installations::Lender;
pub(crate) use self::settings::lend_network_settings;
use crate::sandbox::{HostView, TREE};

/// The directories that are appended to every script's `PATH`, unless the user's `PATH` has them already.
const SYSTEM_SEARCH_PATH: [&str; 3] = ["/usr/local/bin", "/usr/bin", "/bin"];
/// The variables of compilers and linkers that say where things are installed. Each ecosystem adds its own.
const LOCATION_VARIABLES: [&str; 4] = ["LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "PKG_CONFIG_PATH"];

#[derive(Default)]
pub(crate) struct Machine {
    pub(crate) view: HostView,
    /// The user's `PATH`, without the directories that scripts cannot read.
    pub(crate) search_path: Vec<String>,
    /// The user's values of the variables that say where tools are installed.
    pub(crate) locations: Vec<(&'static str, String)>,
    /// The user's directories of packages, each with its path relative to the home.
    pub(crate) home_directories: Vec<(&'static str, PathBuf)>,
}

impl Machine {
    pub(crate) fn discover(lender: &Lender) -> Self {
        let mut machine = Self::default();
        let system_directories = SYSTEM_SEARCH_PATH.map(PathBuf::from);
        let mut directories = Vec::new();
        for directory in paths_in("PATH").into_iter().chain(system_directories) {
            if !directories.contains(&directory) {
                directories.push(directory);
            }
        }
        let lend = |directory: &Path| lender.lend_programs(directory, &mut machine.view);
        machine.search_path = paths_for_scripts(&directories, lender, lend);
        settings::lend_settings_of_programs(&directories, &mut machine.view);
        machine.add_locations(lender);
        machine.add_home_directories(lender);
        machine
    }

    fn add_locations(&mut self, lender: &Lender) {
        let of_ecosystems = Kind::all().flat_map(|kind| kind.variables().locations.iter().copied());
        for name in of_ecosystems.chain(LOCATION_VARIABLES) {
            let lend = |directory: &Path| lender.lend_directory(directory, &mut self.view);
            let places = paths_for_scripts(&paths_in(name), lender, lend);
            if !places.is_empty() {
                self.locations.push((name, places.join(":")));
            }
        }
    }

    fn add_home_directories(&mut self, lender: &Lender) {
        let Some(home) = env::home_dir() else { return };
        for name in home_directories() {
            if let Ok(directory) = home.join(name).canonicalize()
                && lender.lend_directory(&directory, &mut self.view)
            {
                self.home_directories.push((name, directory));
            }
        }
    }
}

/// Returns the path under which scripts find each directory. A directory of the checkout is found in the tree. Any other
/// is passed to `lend`, and is left out if that returns false.
fn paths_for_scripts(directories: &[PathBuf], lender: &Lender, mut lend: impl FnMut(&Path) -> bool) -> Vec<String> {
    let mut paths = Vec::new();
    for directory in directories {
        if let Some(inside) = lender.path_in_checkout(directory) {
            paths.push(format!("{TREE}/{}", inside.display()));
        } else if lend(directory) {
            paths.push(directory.display().to_string());
        }
    }
    paths
}

/// The absolute paths in one of this process's variables. A relative path would let the repository choose what is lent.
fn paths_in(variable: &str) -> Vec<PathBuf> {
    let value = env::var_os(variable).unwrap_or_default();
    let paths = env::split_paths(&value).filter(|path| path.is_absolute());
    paths.map(|path| installations::without_dots(&path)).collect()
}

/// Finds a program on the user's `PATH`.
pub(crate) fn find_program(name: &str) -> Option<PathBuf> {
    let mut candidates = paths_in("PATH").into_iter().map(|directory| directory.join(name));
    candidates.find(|program| Path::is_file(program))
}
