//! Copies files from one place to another, and makes the absolute paths in them point at the new place.
//!
//! Installers and build tools write absolute paths into launchers, links, autoloaders and makefiles. A copy that kept
//! those paths would run the code of the old place.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use regex::bytes::Regex;

use crate::files::{copy_one, write_copy};

/// The size of the largest file in which paths are replaced. A larger file is copied unchanged.
const REWRITTEN_BYTES_MAX: u64 = 16 << 20;

/// Directories that have moved. The default is a relocation in which nothing has moved.
#[derive(Default)]
pub(crate) struct Relocation {
    /// The old and the new path of each directory, with the longest old path first.
    moves: Vec<(Vec<u8>, Vec<u8>)>,
    /// Finds any of the old paths.
    finder: Option<Regex>,
    /// Whether a short old path counts only where it leads to something on this machine.
    checks_short_paths: bool,
}

impl Relocation {
    pub(crate) fn new(moves: &[(&Path, &Path)]) -> Self {
        let bytes = |path: &Path| path.as_os_str().as_bytes().to_vec();
        let real_moves = moves.iter().filter(|(old, new)| old != new && old.parent().is_some());
        let mut moves: Vec<_> = real_moves.map(|(old, new)| (bytes(old), bytes(new))).collect();
        if moves.is_empty() {
            return Self::default();
        }
        moves.sort_by_key(|(old, _)| std::cmp::Reverse(old.len()));
        let pattern_of = |old: &[u8]| old.iter().map(|byte| format!(r"\x{byte:02x}")).collect::<String>();
        let patterns: Vec<_> = moves.iter().map(|(old, _)| pattern_of(old)).collect();
        let finder = Regex::new(&format!("(?-u){}", patterns.join("|"))).ok();
        Self {
            moves,
            finder,
            checks_short_paths: false,
        }
    }

    /// As [`Self::new`], for other people's code. Such code may well contain a short path such as `/app` or `/src` that
    /// does not mean the directory which has moved.
    pub(crate) fn for_packages(moves: &[(&Path, &Path)]) -> Self {
        Self {
            checks_short_paths: true,
            ..Self::new(moves)
        }
    }

    /// Whether the old path at this place in the text stands for the directory that has moved.
    fn is_meant(&self, text: &[u8], place: Range<usize>) -> bool {
        let before = &text[..place.start];
        let after = &text[place.end..];
        if !can_precede_path(before) || after.first().is_some_and(is_in_name) {
            return false;
        }
        let old = Path::new(OsStr::from_bytes(&text[place]));
        if !self.checks_short_paths || old.parent() != Some(Path::new("/")) {
            return true;
        }
        let is_whole_line = matches!(before.last(), None | Some(b'\n')) && matches!(after.first(), None | Some(b'\n'));
        let child = after
            .strip_prefix(b"/")
            .and_then(|rest| rest.split(|byte| !is_in_name(byte)).next());
        is_whole_line || child.is_some_and(|child| !child.is_empty() && old.join(OsStr::from_bytes(child)).exists())
    }

    /// Replaces each old path in the text, where it stands alone or begins a longer path. So `/app` is replaced in
    /// `/app/src`, and not in `/apple`.
    pub(crate) fn apply(&self, text: Vec<u8>) -> Vec<u8> {
        let Some(finder) = self.finder.as_ref().filter(|finder| finder.is_match(&text)) else {
            return text;
        };
        let mut rewritten = Vec::new();
        let mut copied = 0;
        for found in finder.find_iter(&text) {
            if self.is_meant(&text, found.range())
                && let Some((_, new)) = self.moves.iter().find(|(old, _)| old == found.as_bytes())
            {
                rewritten.extend_from_slice(&text[copied..found.start()]);
                rewritten.extend_from_slice(new);
                copied = found.end();
            }
        }
        rewritten.extend_from_slice(&text[copied..]);
        rewritten
    }

    /// Copies one file or link, or makes one empty directory. A file keeps its modification time, since build tools
    /// compare such times. A binary file keeps its old paths, since a path of another length would break the file.
    pub(crate) fn copy_one(&self, from: &Path, to: &Path, metadata: &Metadata) -> io::Result<()> {
        if metadata.is_symlink() {
            let target = self.apply(fs::read_link(from)?.into_os_string().into_vec());
            return symlink(PathBuf::from(OsString::from_vec(target)), to);
        }
        let Some(finder) = &self.finder else {
            return copy_one(from, to, metadata);
        };
        if !metadata.is_file() || metadata.len() > REWRITTEN_BYTES_MAX {
            return copy_one(from, to, metadata);
        }
        let mut content = fs::read(from)?;
        if finder.is_match(&content) && !content.contains(&0) {
            content = self.apply(content);
        }
        write_copy(content.as_slice(), to, metadata)
    }
}

fn is_in_name(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_.-".contains(byte)
}

/// Whether an absolute path can begin after this text. It can after an option of one letter, as in `-I/usr/include`.
fn can_precede_path(text: &[u8]) -> bool {
    matches!(text, [.., b' ' | b'"', b'-', _]) || !text.last().is_some_and(is_in_name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_paths_and_their_children_are_rewritten() {
        let relocation = Relocation::new(&[
            ("/app".as_ref(), "/new".as_ref()),
            ("/app/env".as_ref(), "/new/.venv".as_ref()),
        ]);
        for (old, new) in [
            ("/app:/app/src", "/new:/new/src"),
            ("#!/app/env/bin/python", "#!/new/.venv/bin/python"),
            ("cc -I/app/include 'file:///app'", "cc -I/new/include 'file:///new'"),
            ("/app/src/app/a.py", "/new/src/app/a.py"),
            ("/apple /app.js /app-2 ./app", "/apple /app.js /app-2 ./app"),
        ] {
            assert_eq!(relocation.apply(old.into()), new.as_bytes(), "{old}");
        }
    }

    #[test]
    fn in_packages_a_short_path_is_rewritten_only_where_it_leads_somewhere() {
        let relocation = Relocation::for_packages(&[("/usr".as_ref(), "/new".as_ref())]);
        for (old, new) in [
            ("/usr\n#!/usr/bin/python", "/new\n#!/new/bin/python"),
            (
                "base + '/usr', get('/usr/profile')",
                "base + '/usr', get('/usr/profile')",
            ),
        ] {
            assert_eq!(relocation.apply(old.into()), new.as_bytes(), "{old}");
        }
    }

    #[test]
    fn a_copy_has_new_paths_in_text_and_links_and_keeps_its_time() {
        let directory = tempfile::tempdir().unwrap();
        let path = |name: &str| directory.path().join(name);
        fs::write(path("text"), "/old/a").unwrap();
        fs::write(path("binary"), "\0/old/a").unwrap();
        symlink("/old/a", path("link")).unwrap();
        let long_ago = std::time::UNIX_EPOCH;
        fs::File::open(path("text")).unwrap().set_modified(long_ago).unwrap();
        let relocation = Relocation::new(&[("/old".as_ref(), "/newer".as_ref())]);
        for name in ["text", "binary", "link"] {
            let metadata = path(name).symlink_metadata().unwrap();
            let copy = path(&format!("{name}-copy"));
            relocation.copy_one(&path(name), &copy, &metadata).unwrap();
        }
        assert_eq!(fs::read(path("text-copy")).unwrap(), b"/newer/a");
        assert_eq!(path("text-copy").metadata().unwrap().modified().unwrap(), long_ago);
        assert_eq!(fs::read(path("binary-copy")).unwrap(), b"\0/old/a");
        assert_eq!(fs::read_link(path("link-copy")).unwrap(), Path::new("/newer/a"));
    }
}
