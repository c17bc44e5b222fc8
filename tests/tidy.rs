//! The tree keeps to what docs/architecture.md says of it.

use std::fs;
use std::path::{Path, PathBuf};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

#[test]
fn each_crate_uses_only_what_it_may() {
    let allowed = [
        ("protocol", ""),
        ("case", "protocol"),
        ("repo", "protocol"),
        ("report", "protocol"),
        ("guard", "repo"),
        ("fuzz", "guard repo worker"),
        ("http", "reqwest"),
        ("process", "tokio"),
        ("telemetry", "http protocol reqwest tokio"),
        ("backend", "protocol telemetry tokio"),
        ("worker", "backend http process protocol repo reqwest telemetry tokio"),
        ("verifier", "backend protocol repo tokio"),
        ("coordinator", "backend case http protocol repo report reqwest telemetry tokio"),
        ("client", "http protocol reqwest tokio"),
        ("calibration", "protocol repo"),
        (
            "cli",
            "backend calibration client coordinator guard process protocol repo report telemetry tokio verifier worker",
        ),
        ("testkit", "tokio"),
    ];
    assert_eq!(fs::read_dir(root().join("crates")).unwrap().count(), allowed.len());
    for (name, expected) in allowed {
        let manifest = fs::read_to_string(root().join(format!("crates/{name}/Cargo.toml"))).unwrap();
        let section = manifest.split("dependencies]").nth(1).unwrap().split("\n[").next().unwrap();
        let names = section.lines().filter_map(|line| line.split(['.', ' ']).next());
        let watched =
            names.filter_map(|it| it.strip_prefix("prosecute-").or(["tokio", "reqwest"].contains(&it).then_some(it)));
        let mut used: Vec<_> = watched.collect();
        used.sort_unstable();
        assert_eq!(used.join(" "), expected, "{name}");
    }
}

#[test]
fn the_paths_that_docs_name_exist() {
    let pages = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    let mut checked = 0;
    for page in pages.chain([root().join("README.md")]) {
        let text = fs::read_to_string(&page).unwrap();
        let is_path = |word: &&str| {
            ["crates/", "deploy/", "docs/", "examples/", "helm/", "scripts/"].iter().any(|top| word.starts_with(top))
        };
        for path in text.split(|it: char| it.is_whitespace() || "`()[],#".contains(it)).filter(is_path) {
            assert!(root().join(path.trim_end_matches(['.', ':'])).exists(), "{} names {path}", page.display());
            checked += 1;
        }
    }
    assert!(checked > 5);
}
