//! Runs the git binary. New objects and indexes go to a temporary directory, so the repository is only read.

pub(crate) mod checkout;
pub(crate) mod lfs;
mod partial_clone;
mod process;
pub(crate) mod queries;
pub(crate) mod sides;
pub(crate) mod tree_diff;

use std::ffi::OsStr;
use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use prosecute_protocol::case::Snapshot;
use prosecute_protocol::limits::{DIFF_BYTES_MAX, MIB};
use tempfile::TempDir;

use self::lfs::LfsContent;
use self::process::{LISTING_BYTES_MAX, MemoryLimit, git_in, output, stream, text};
use self::queries::work_tree_root;
use crate::{RepoError, clean_path};

const LINK_MODE: &str = "120000";
const SUBMODULE_MODE: &str = "160000";
const SUBMODULE_DEPTH_MAX: usize = 4;
/// A file in a tree, as `git ls-tree` lists it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct TreeEntry {
    pub(crate) path: String,
    pub(crate) mode: String,
    pub(crate) object: String,
    pub(crate) size: usize,
    /// The content that a stored tree holds in place of the object, which is then a Git LFS pointer.
    pub(crate) lfs: Option<LfsContent>,
}

impl TreeEntry {
    /// Whether the entry has content, as everything but a submodule has.
    pub(crate) fn is_file(&self) -> bool {
        self.mode != SUBMODULE_MODE
    }

    pub(crate) fn is_link(&self) -> bool {
        self.mode == LINK_MODE
    }

    /// Returns the size that the file has in a stored tree.
    pub(crate) fn stored_size(&self) -> usize {
        self.lfs.as_ref().map_or(self.size, LfsContent::size)
    }
}

/// A repository, with a scratch directory that takes the objects and the index that git writes.
pub(crate) struct Git {
    /// The top of the working tree. A bare repository has none.
    pub(crate) root: Option<PathBuf>,
    git_dir: PathBuf,
    objects: PathBuf,
    pub(crate) is_shallow: bool,
    is_partial_clone: OnceLock<bool>,
    /// Whether a file is taken as unchanged where the user's index says so.
    pub(crate) trusts_index: bool,
    scratch: TempDir,
}

impl Git {
    /// Finds the repository that holds `directory`. Returns None if the directory is in no repository.
    pub(crate) fn discover(directory: &Path) -> Result<Option<Self>, RepoError> {
        if !directory.is_dir() {
            return Err(RepoError::NoDirectory(directory.to_owned()));
        }
        let mut query = git_in(directory);
        query.args(["rev-parse", "--is-shallow-repository", "--path-format=absolute"]);
        let facts = match text(query.args(["--git-dir", "--git-path", "objects"])) {
            Err(RepoError::Git { stderr, .. }) if stderr.contains("not a git repository") => return Ok(None),
            facts => facts?,
        };
        let mut facts = facts.lines();
        let mut fact = || facts.next().unwrap_or_default();
        let is_shallow = fact() == "true";
        let git_dir = fact().into();
        let objects = fact().into();
        let scratch = tempfile::Builder::new()
            .prefix("prosecute-git-")
            .tempdir()
            .map_err(RepoError::Scratch)?;
        let git = Self {
            root: work_tree_root(directory),
            git_dir,
            objects,
            is_shallow,
            is_partial_clone: OnceLock::new(),
            trusts_index: true,
            scratch,
        };
        git.prepare_scratch().map_err(RepoError::Scratch)?;
        Ok(Some(git))
    }

    /// Makes the scratch object store, which can also read the repository's objects, and an empty directory.
    fn prepare_scratch(&self) -> io::Result<()> {
        let info = self.scratch.path().join("objects/info");
        fs::create_dir_all(&info)?;
        fs::write(
            info.join("alternates"),
            [self.objects.as_os_str().as_encoded_bytes(), b"\n"].concat(),
        )?;
        fs::create_dir(self.scratch.path().join("empty"))
    }

    /// Returns a command that uses the scratch index and object store.
    fn command<S: AsRef<OsStr>>(&self, arguments: impl IntoIterator<Item = S>) -> Command {
        let mut command = git_in(self.root.as_ref().unwrap_or(&self.git_dir));
        command.env("GIT_OBJECT_DIRECTORY", self.scratch.path().join("objects"));
        command.env("GIT_INDEX_FILE", self.scratch.path().join("index"));
        command.args(arguments);
        command
    }

    /// Returns a command that sees no working tree and no index, and so none of head's `.gitattributes`.
    fn command_without_attributes(&self, arguments: &[&str]) -> Command {
        let empty = self.scratch.path().join("empty");
        let mut command = self.command(arguments);
        command
            .current_dir(&empty)
            .env("GIT_DIR", &self.git_dir)
            .env("GIT_WORK_TREE", &empty);
        command
            .env("GIT_INDEX_FILE", empty.join("index"))
            .env_remove("GIT_ATTR_SOURCE");
        command
    }

    /// Runs git, and returns its output without the final line end.
    pub(crate) fn text(&self, arguments: &[&str]) -> Result<String, RepoError> {
        text(&mut self.command(arguments))
    }

    /// Runs git, and returns None if it fails. Git answers "no" to some questions by failing.
    pub(crate) fn try_text(&self, arguments: &[&str]) -> Option<String> {
        self.text(arguments).ok()
    }

    pub(crate) fn run_with_input(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>, RepoError> {
        output(
            &mut self.command(arguments),
            input,
            LISTING_BYTES_MAX,
            MemoryLimit::Unlimited,
        )
    }

    /// Applies a patch to the scratch index.
    pub(crate) fn apply(&self, options: &[&str], patch: &[u8]) -> Result<(), RepoError> {
        let mut command = self.command(["apply", "--cached", "--whitespace=nowarn"]);
        output(command.args(options), patch, LISTING_BYTES_MAX, MemoryLimit::Capped).map(drop)
    }

    /// Copies the user's index to the scratch index. The file times in the index save git from reading every file.
    pub(crate) fn copy_user_index(&self) -> Result<(), RepoError> {
        let user_index = self.git_dir.join("index");
        let scratch_index = self.scratch.path().join("index");
        let Ok(modified) = fs::metadata(&user_index).and_then(|metadata| metadata.modified()) else {
            return Ok(());
        };
        fs::copy(&user_index, &scratch_index).map_err(RepoError::Scratch)?;
        if !self.trusts_index {
            // The index is rebuilt from the same entries, with no times and no flags such as assume-unchanged.
            let entries = self.run_with_input(&["ls-files", "-z", "--stage"], b"")?;
            fs::remove_file(&scratch_index).map_err(RepoError::Scratch)?;
            return self
                .run_with_input(&["update-index", "-z", "--index-info"], &entries)
                .map(drop);
        }
        // The copy keeps the time of the user's index. Git rereads files that are as new as the index, so with a later
        // time on the copy it would miss edits made just after the index was written.
        fs::File::open(&scratch_index)
            .and_then(|index| index.set_modified(modified))
            .map_err(RepoError::Scratch)
    }

    /// Returns the tree of an object, and the object itself if it is a commit.
    pub(crate) fn snapshot(&self, object: &str) -> Result<Snapshot, RepoError> {
        let tree = self.text(&["rev-parse", &format!("{object}^{{tree}}")])?;
        Ok(Snapshot {
            commit: (tree != object).then(|| object.to_owned()),
            tree,
        })
    }

    pub(crate) fn list(&self, tree: &str) -> Result<Vec<TreeEntry>, RepoError> {
        // A listing has the size of each file, for which git needs the file.
        self.fetch_missing(&[tree])?;
        self.list_some(&[tree])
    }

    pub(crate) fn list_one(&self, tree: &str, path: &str) -> Result<Option<TreeEntry>, RepoError> {
        if clean_path(path).is_none_or(|clean| clean != path || clean.is_empty()) {
            return Ok(None);
        }
        Ok(self
            .list_some(&[tree, "--", &format!(":(literal){path}")])?
            .into_iter()
            .find(|entry| entry.path == path))
    }

    pub(crate) fn read(&self, file: &TreeEntry) -> Result<Vec<u8>, RepoError> {
        self.run_with_input(&["cat-file", "blob", &file.object], b"")
    }

    fn list_some(&self, which: &[&str]) -> Result<Vec<TreeEntry>, RepoError> {
        let listing = self.run_with_input(&[&["ls-tree", "-r", "-z", "-l", "--full-tree"], which].concat(), b"")?;
        let parse_entry = |record: &[u8]| {
            let record = String::from_utf8_lossy(record);
            let (facts, path) = record.split_once('\t')?;
            let [mode, _, object, size] = facts.split_whitespace().collect::<Vec<_>>()[..] else {
                return None;
            };
            Some(TreeEntry {
                path: path.into(),
                mode: mode.into(),
                object: object.into(),
                size: size.parse().unwrap_or(0),
                lfs: None,
            })
        };
        Ok(listing.split(|&byte| byte == 0).filter_map(parse_entry).collect())
    }

    /// Replaces each submodule in the listing with the submodule's files, if its commit is on this machine.
    pub(crate) fn with_submodules(&self, mut listing: Vec<TreeEntry>) -> Result<Vec<TreeEntry>, RepoError> {
        for _ in 0..SUBMODULE_DEPTH_MAX {
            if listing.iter().all(|entry| entry.mode != SUBMODULE_MODE) {
                break;
            }
            let mut expanded = Vec::new();
            for entry in listing {
                match self.submodule(&entry)? {
                    Some(files) => expanded.extend(files),
                    None => expanded.push(entry),
                }
            }
            listing = expanded;
        }
        Ok(listing)
    }

    /// Lists the files of a submodule. Returns None if the entry is no submodule, or its commit is not here.
    fn submodule(&self, entry: &TreeEntry) -> Result<Option<Vec<TreeEntry>>, RepoError> {
        if entry.mode != SUBMODULE_MODE {
            return Ok(None);
        }
        let Some(root) = &self.root else { return Ok(None) };
        let query = ["rev-parse", "--path-format=absolute", "--git-path", "objects"];
        if let Ok(objects) = text(git_in(&root.join(&entry.path)).args(query)) {
            let alternates = fs::File::options()
                .append(true)
                .open(self.scratch.path().join("objects/info/alternates"));
            alternates
                .and_then(|mut file| writeln!(file, "{objects}"))
                .map_err(RepoError::Scratch)?;
        }
        let placed = |file: TreeEntry| TreeEntry {
            path: format!("{}/{}", entry.path, file.path),
            ..file
        };
        Ok(self
            .list(&entry.object)
            .ok()
            .map(|files| files.into_iter().map(placed).collect()))
    }

    /// Returns the patch from base to head. If `as_text` names paths, the patch covers only those, and shows them as
    /// text even if they hold NUL bytes.
    pub(crate) fn diff(&self, base: &str, head: &str, as_text: &[&str]) -> Result<Vec<u8>, RepoError> {
        let options = [
            "-r",
            "-p",
            "-M",
            "-U5",
            "--no-ext-diff",
            "--no-textconv",
            "--ignore-submodules=none",
        ];
        let mut command = self.command_without_attributes(&["diff-tree"]);
        command.args(options);
        if !as_text.is_empty() {
            command.arg("--text");
        }
        command.args([base, head, "--"]).args(as_text);
        output(
            command.env("GIT_LITERAL_PATHSPECS", "1").env_remove("GIT_DIFF_OPTS"),
            b"",
            DIFF_BYTES_MAX,
            MemoryLimit::Capped,
        )
    }

    /// Hands each file's content to `take`, in order, through one process.
    pub(crate) fn read_each(
        &self,
        files: &[&TreeEntry],
        mut take: impl FnMut(usize, Vec<u8>) -> Result<(), RepoError>,
    ) -> Result<(), RepoError> {
        if files.is_empty() {
            return Ok(());
        }
        let requests: String = files.iter().map(|file| format!("{}\n", file.object)).collect();
        stream(
            &mut self.command(["cat-file", "--batch"]),
            requests.as_bytes(),
            MemoryLimit::Unlimited,
            |stdout| {
                let mut reader = BufReader::with_capacity(MIB / 16, stdout);
                files.iter().enumerate().try_for_each(|(index, file)| {
                    let content = read_object(&mut reader, file.size).map_err(|error| RepoError::Git {
                        command: "cat-file".to_owned(),
                        stderr: format!(
                            "cannot read {}: {error}; check the repository with `git fsck`",
                            file.path
                        ),
                    })?;
                    take(index, content)
                })
            },
        )
    }
}

/// Reads one blob of the given size from the output of `git cat-file --batch`.
fn read_object(reader: &mut impl BufRead, size: usize) -> io::Result<Vec<u8>> {
    let mut header = String::new();
    reader.by_ref().take(256).read_line(&mut header)?;
    if !header.ends_with(&format!(" blob {size}\n")) {
        return Err(io::Error::other(header.trim_end().to_owned()));
    }
    let mut content = vec![0; size + 1];
    reader.read_exact(&mut content)?;
    content.pop();
    Ok(content)
}
