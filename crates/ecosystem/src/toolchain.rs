//! Describes toolchains: where they live, which variables they read, and where they keep downloads and builds.

use std::path::PathBuf;

/// The name and the value of an environment variable.
pub type Variable = (&'static str, &'static str);

/// The environment variables of an ecosystem. They apply to every tree, since any project may call any tool.
#[derive(Default)]
pub struct Variables {
    /// These are set for every command.
    pub always: &'static [Variable],
    /// These keep the tools off the network. They are set except in a set-up that is granted the network.
    pub offline: &'static [Variable],
    /// Each of these is set to the path of a directory, of the given name, in the verifier's own part of the tree.
    pub state_directories: &'static [Variable],
    /// Shell text that runs before every command, after the other variables are set. It exports those whose values
    /// depend on the run, such as on its `$HOME` or `$TMPDIR`.
    pub script: &'static str,
    /// The variables that say where tools or their packages are installed. Every command gets the user's values, and
    /// can read the directories that they name.
    pub locations: &'static [&'static str],
    /// These name a mirror. A set-up with the network gets the user's values.
    pub mirrors: &'static [&'static str],
    /// These name a file of certificates. A set-up with the network gets the user's values, and can read the files.
    pub certificates: &'static [&'static str],
}

/// A command that prints where a toolchain lives, as one path a line. It runs outside the sandbox, so nothing from a
/// repository may make it fetch or run anything.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Query {
    pub program: &'static str,
    pub arguments: &'static [&'static str],
    pub variables: Vec<(&'static str, String)>,
}

/// A toolchain on this machine.
pub struct Toolchain {
    /// The main program, at `PREFIX/bin/NAME`.
    pub program: PathBuf,
    pub packages: Option<UserPackages>,
}

/// A directory of packages that the user has installed for all projects.
pub struct UserPackages {
    pub directory: PathBuf,
    /// The variable that tells the toolchain of the directory.
    pub variable: &'static str,
}

/// A tool's directory in the user's home. Scripts get a stand-in with the downloads, and without the credentials.
pub struct ToolHome {
    /// The beginning of the stand-in's name in the cache.
    pub name: &'static str,
    /// The variable that tells the tool of the directory.
    pub variable: &'static str,
    pub directory: PathBuf,
    /// The subdirectories that hold downloads.
    pub downloads: &'static [&'static str],
    pub settings: Settings,
}

/// A file with those of the user's settings that a tool needs in the sandbox. The verifier empties a text that holds a
/// secret.
pub struct Settings {
    pub file_name: &'static str,
    pub text: String,
}

/// A directory of the cache for a tool's downloads, which all set-ups of a repository share.
pub struct Downloads {
    /// The directory's name in the cache.
    pub name: &'static str,
    /// The variable that tells the tool of the directory.
    pub variable: &'static str,
    /// Other variables to set while the directory is in use.
    pub other_variables: &'static [Variable],
    /// A file to put in the directory when it is made.
    pub settings: Option<Settings>,
}

/// A build whose output is cached. The tool must be able to bring an older output up to date.
pub struct WarmBuild {
    pub command: String,
    pub output: BuildOutput,
}

/// The directory that a build fills.
pub enum BuildOutput {
    /// A directory of the project.
    InProject(&'static str),
    /// One of [`Variables::state_directories`].
    InState(&'static str),
}
