//! Which changed files no lens reads. Only base has a say in that.

use std::collections::HashMap;

use prosecute_protocol::limits::MIB;
use prosecute_protocol::{FileStatus, LeftOut, Lens};

use crate::RepoError;
use crate::diff::FileDiff;
use crate::git::{Git, Listed};
use crate::kinds::{directories, file_name};
use crate::lockfile::is_lock_file;
use crate::policy::{POLICY_FILE, Policy, ReviewPolicy};

const VENDOR_DIRECTORIES: [&str; 5] = ["vendor", "node_modules", "third_party", "third-party", "bower_components"];
const GENERATED_SUFFIXES: &str = ".min.js .min.css .js.map .css.map .pb.go .pb.cc .pb.h _pb2.py _pb2.pyi _pb2_grpc.py";
const MARKER_LINES: usize = 5;
const MARKED_FILE_BYTES_MAX: usize = 16 * MIB;

/// What base says of paths, in its attributes or in the files' own first lines.
pub(crate) type Declared = HashMap<String, LeftOut>;

pub(crate) fn mark(files: &mut [FileDiff], policy: &Policy, lenses: &[Lens], declared: &Declared) {
    for file in files {
        let reason = |path| reason(path, &policy.review, declared);
        let has_no_lens = lenses.iter().all(|lens| !policy.lets_read(lens, file));
        let left_out = match file.status {
            FileStatus::Binary => Some(LeftOut::Binary),
            FileStatus::Submodule => policy.review.exclude.matches(&file.path).then_some(LeftOut::Policy),
            // Moving a file into a directory that is left out must not hide the move.
            _ => reason(file.base_path()).and(reason(&file.path)),
        };
        file.left_out = left_out.or(has_no_lens.then_some(LeftOut::Policy));
    }
}

fn reason(path: &str, policy: &ReviewPolicy, declared: &Declared) -> Option<LeftOut> {
    if path == POLICY_FILE || policy.include.matches(path) {
        None
    } else if policy.exclude.matches(path) {
        Some(LeftOut::Policy)
    } else if is_lock_file(file_name(path)) {
        Some(LeftOut::LockFile)
    } else if directories(path).any(|directory| VENDOR_DIRECTORIES.contains(&directory)) {
        Some(LeftOut::Vendored)
    } else if policy.generated.matches(path) || GENERATED_SUFFIXES.split(' ').any(|suffix| path.ends_with(suffix)) {
        Some(LeftOut::Generated)
    } else {
        declared.get(path).copied()
    }
}

pub(crate) fn declared_by(
    git: &Git,
    base: &str,
    listing: &[Listed],
    files: &[FileDiff],
) -> Result<Declared, RepoError> {
    let mut declared = Declared::new();
    let by_path: HashMap<_, _> = listing.iter().map(|listed| (listed.path.as_str(), listed)).collect();
    let changed = files.iter().filter_map(|file| by_path.get(file.path.as_str()).copied());
    let changed: Vec<_> = changed.filter(|listed| (1..=MARKED_FILE_BYTES_MAX).contains(&listed.size)).collect();
    git.read_each(&changed, |index, content| {
        if has_generated_marker(&content) {
            declared.insert(changed[index].path.clone(), LeftOut::Generated);
        }
        Ok(())
    })?;
    if listing.iter().any(|listed| file_name(&listed.path) == ".gitattributes") {
        git.text(&["read-tree", base])?;
        let paths: String = files.iter().flat_map(|file| [file.base_path(), "\0", &file.path, "\0"]).collect();
        let query = ["check-attr", "--cached", "--stdin", "-z", "linguist-generated", "linguist-vendored"];
        let answers = git.feed(&query, paths.as_bytes())?;
        let answers = String::from_utf8_lossy(&answers);
        for answer in answers.split('\0').collect::<Vec<_>>().chunks_exact(3) {
            if matches!(answer[2], "set" | "true") {
                let reason = if answer[1] == "linguist-vendored" { LeftOut::Vendored } else { LeftOut::Generated };
                declared.insert(answer[0].to_owned(), reason);
            }
        }
    }
    Ok(declared)
}

fn has_generated_marker(content: &[u8]) -> bool {
    let start = String::from_utf8_lossy(&content[..content.len().min(1024)]).to_lowercase();
    let mut comments =
        start.lines().take(MARKER_LINES).filter(|line| line.trim_start().starts_with(['#', '/', '*', '-', '<']));
    comments.any(|line| line.contains("@generated") || (line.contains("generated") && line.contains("do not edit")))
}
