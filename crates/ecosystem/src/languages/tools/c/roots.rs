//! Decides whether a directory with a build file is a project in C or C++. Projects in every language have Makefiles,
//! and many have a native extension that their own tools build.

use std::sync::LazyLock;

use regex::Regex;

use super::{C, CMAKE_FILE, MAKEFILES, MESON_FILE};
use crate::names::{is_among_dependencies, is_test_path};
use crate::patterns::compile;
use crate::{Ecosystem, Kind, ProjectFiles};

/// The tool that builds a project.
pub(super) enum Tool {
    CMake,
    Meson,
    Make { makefile: String },
}

/// Returns None if the directory's build files are only parts of another build, or compile nothing.
pub(super) fn tool_of(project: &ProjectFiles) -> Option<Tool> {
    static DECLARES_PROJECT: LazyLock<Regex> = LazyLock::new(|| compile(r"(?mi)^\s*project\s*\("));
    static COMPILES: LazyLock<Regex> = LazyLock::new(|| {
        compile(r"\b(?:CC|CXX|CFLAGS|CXXFLAGS|cc|gcc|clang)\b|[gc]\+\+|\.(?:c|cc|cpp|cxx|o)\b|\$[({]MAKE[)}]")
    });
    if DECLARES_PROJECT.is_match(&project.read(CMAKE_FILE)) {
        return Some(Tool::CMake);
    }
    if DECLARES_PROJECT.is_match(&project.read(MESON_FILE)) {
        return Some(Tool::Meson);
    }
    let makefile = project.read(MAKEFILES.iter().find(|name| project.has(name))?);
    COMPILES.is_match(&makefile).then_some(Tool::Make { makefile })
}

pub(super) fn is_project(project: &ProjectFiles) -> bool {
    match tool_of(project) {
        Some(Tool::CMake | Tool::Meson) => {
            !other_manifests(project).any(|name| starts_native_build(&project.read(name)))
        }
        Some(Tool::Make { .. }) => is_mostly_c(project),
        None => false,
    }
}

/// The manifests of other ecosystems that lie in the project's own directory.
fn other_manifests<'a>(project: &'a ProjectFiles) -> impl Iterator<Item = &'a str> {
    let names = project.paths().filter(|path| !path.contains('/'));
    names.filter(|name| !C.marks_project(name) && Kind::all().any(|kind| kind.marks_project(name)))
}

/// Whether the project has more sources in C and C++ than in all other ecosystems' languages.
fn is_mostly_c(project: &ProjectFiles) -> bool {
    let paths = project
        .paths()
        .filter(|path| !is_among_dependencies(path) && !is_test_path(path));
    let (own, other): (Vec<_>, Vec<_>) = paths
        .filter_map(Kind::of_source)
        .partition(|kind| kind.name() == C.name());
    own.len() > other.len()
}

/// Whether another ecosystem's manifest has its own tool run CMake or Meson, with settings that only that tool knows.
fn starts_native_build(manifest: &str) -> bool {
    static BACKEND: LazyLock<Regex> = LazyLock::new(|| {
        compile(r#"(?m)scikit.build|skbuild|mesonpy|py.build.cmake|cmake-js|CMakeExtension|^cmake *= *["{]"#)
    });
    BACKEND.is_match(manifest)
}
