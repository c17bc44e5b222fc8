//! Runs the git binary. New objects and indexes go to a temporary directory, so the repository is only read.

pub(crate) mod checkout;
pub(crate) mod sides;
pub(crate) mod tree_diff;

use std::ffi::OsStr;
use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};
use std::thread;

use prosecute_protocol::case::Snapshot;
use prosecute_protocol::limits::{DIFF_BYTES_MAX, MIB};
use tempfile::TempDir;

use crate::{RepoError, clean_path};

const LISTING_BYTES_MAX: usize = 512 * MIB;
const MEMORY_BYTES_MAX: usize = 1024 * MIB;
const LINK_MODE: &str = "120000";
const SUBMODULE_MODE: &str = "160000";
const SUBMODULE_DEPTH_MAX: usize = 4;
const STDERR_BYTES_KEPT: u64 = 2048;
/// Set by git for its hooks, where they would override `--repo`.
const REDIRECTIONS: [&str; 5] = ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX"];

#[derive(Clone, Copy, PartialEq)]
enum Memory {
    Free,
    /// For work whose memory a change can choose: git keeps a record for each line that it compares, and expands a
    /// binary patch whole. Only Linux can cap a child that has started.
    Capped,
}

/// A file in a tree, as `git ls-tree` lists it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Listed {
    pub(crate) path: String,
    pub(crate) mode: String,
    pub(crate) object: String,
    pub(crate) size: usize,
}

impl Listed {
    /// Anything with content, which a submodule has not.
    pub(crate) fn is_file(&self) -> bool {
        self.mode != SUBMODULE_MODE
    }

    pub(crate) fn is_link(&self) -> bool {
        self.mode == LINK_MODE
    }
}

pub(crate) struct Git {
    /// None for a bare repository.
    pub(crate) root: Option<PathBuf>,
    git_dir: PathBuf,
    objects: PathBuf,
    pub(crate) is_shallow: bool,
    /// Whether a file is taken as unchanged where the user's index says so.
    pub(crate) trusts_index: bool,
    scratch: TempDir,
}

/// The top of the working tree that holds `directory`.
pub fn work_tree_root(directory: &Path) -> Option<PathBuf> {
    text(git_in(directory).args(["rev-parse", "--show-toplevel"])).ok().map(PathBuf::from)
}

/// What git ignores in a working tree, from its top. A directory ends in a slash, and stands for all within it.
pub fn ignored_paths(root: &Path) -> Result<Vec<String>, RepoError> {
    let listing =
        text(git_in(root).args(["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"]))?;
    Ok(listing.split('\0').filter(|path| !path.is_empty()).map(str::to_owned).collect())
}

/// Whether any repository tracks a file under these names in the directory.
pub fn tracks_any(directory: &Path, names: &[&str]) -> bool {
    directory.is_dir() && text(git_in(directory).args(["ls-files", "--"]).args(names)).is_ok_and(|it| !it.is_empty())
}

/// The name that git gives the person at work here.
pub fn user_name(directory: &Path) -> Option<String> {
    ["user.email", "user.name"].iter().find_map(|key| text(git_in(directory).args(["config", key])).ok())
}

/// The path of `origin`, such as `acme/shop`, or else the name of the working tree.
pub fn repository_name(directory: &Path) -> Option<String> {
    origin_path(directory).or_else(|| Some(work_tree_root(directory)?.file_name()?.to_string_lossy().into_owned()))
}

/// Equal for the clones and working trees of one repository, and not for two that only share a directory's name.
pub fn repository_identity(directory: &Path) -> Option<String> {
    let own = || text(git_in(directory).args(["rev-parse", "--path-format=absolute", "--git-common-dir"])).ok();
    origin_path(directory).or_else(own)
}

fn origin_path(directory: &Path) -> Option<String> {
    path_of_remote(&text(git_in(directory).args(["config", "remote.origin.url"])).ok()?)
}

/// Without the host, and so without any password before it.
fn path_of_remote(url: &str) -> Option<String> {
    let path = match url.split_once("://") {
        Some((_, address)) => address.rsplit('@').next()?.split_once('/')?.1,
        None => url.rsplit_once(':').map_or(url.trim_end_matches('/').rsplit('/').next()?, |(_, path)| path),
    };
    let path = path.split(['?', '#']).next()?.trim_matches('/').trim_end_matches(".git");
    (!path.is_empty()).then(|| path.to_owned())
}

pub fn has_commit(directory: &Path, name: &str) -> bool {
    peel(directory, name, "commit").is_some()
}

/// False if either commit is not here.
pub fn have_one_tree(directory: &Path, commits: [&str; 2]) -> bool {
    let [one, other] = commits.map(|name| peel(directory, name, "tree"));
    one.is_some() && one == other
}

fn peel(directory: &Path, name: &str, kind: &str) -> Option<String> {
    text(git_in(directory).args([
        "rev-parse",
        "--verify",
        "--quiet",
        "--end-of-options",
        &format!("{name}^{{{kind}}}"),
    ]))
    .ok()
}

/// None on a detached head.
pub fn branch_name(directory: &Path) -> Option<String> {
    text(git_in(directory).args(["symbolic-ref", "--quiet", "--short", "HEAD"])).ok()
}

impl Git {
    /// None if the directory is in no repository.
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
        let (is_shallow, git_dir, objects) = (fact() == "true", fact().into(), fact().into());
        let scratch = tempfile::Builder::new().prefix("prosecute-git-").tempdir().map_err(RepoError::Scratch)?;
        let git = Self { root: work_tree_root(directory), git_dir, objects, is_shallow, trusts_index: true, scratch };
        git.prepare_scratch().map_err(RepoError::Scratch)?;
        Ok(Some(git))
    }

    fn prepare_scratch(&self) -> io::Result<()> {
        let info = self.scratch.path().join("objects/info");
        fs::create_dir_all(&info)?;
        fs::write(info.join("alternates"), [self.objects.as_os_str().as_encoded_bytes(), b"\n"].concat())?;
        fs::create_dir(self.scratch.path().join("empty"))
    }

    /// A command with the scratch index.
    fn command<S: AsRef<OsStr>>(&self, arguments: impl IntoIterator<Item = S>) -> Command {
        let mut command = git_in(self.root.as_ref().unwrap_or(&self.git_dir));
        command.env("GIT_OBJECT_DIRECTORY", self.scratch.path().join("objects"));
        command.env("GIT_INDEX_FILE", self.scratch.path().join("index"));
        command.args(arguments);
        command
    }

    /// A command that sees no working tree and no index, and so none of head's `.gitattributes`.
    fn command_without_attributes(&self, arguments: &[&str]) -> Command {
        let empty = self.scratch.path().join("empty");
        let mut command = self.command(arguments);
        command.current_dir(&empty).env("GIT_DIR", &self.git_dir).env("GIT_WORK_TREE", &empty);
        command.env("GIT_INDEX_FILE", empty.join("index")).env_remove("GIT_ATTR_SOURCE");
        command
    }

    pub(crate) fn text(&self, arguments: &[&str]) -> Result<String, RepoError> {
        text(&mut self.command(arguments))
    }

    /// For questions that git answers with "no" by failing.
    pub(crate) fn ask(&self, arguments: &[&str]) -> Option<String> {
        self.text(arguments).ok()
    }

    pub(crate) fn feed(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>, RepoError> {
        output(&mut self.command(arguments), input, LISTING_BYTES_MAX, Memory::Free)
    }

    /// To the scratch index.
    pub(crate) fn apply(&self, options: &[&str], patch: &[u8]) -> Result<(), RepoError> {
        let mut command = self.command(["apply", "--cached", "--whitespace=nowarn"]);
        output(command.args(options), patch, LISTING_BYTES_MAX, Memory::Capped).map(drop)
    }

    /// Starts the scratch index from the user's, whose file times save reading every file.
    pub(crate) fn borrow_index(&self) -> Result<(), RepoError> {
        let (theirs, ours) = (self.git_dir.join("index"), self.scratch.path().join("index"));
        let Ok(modified) = fs::metadata(&theirs).and_then(|metadata| metadata.modified()) else { return Ok(()) };
        fs::copy(&theirs, &ours).map_err(RepoError::Scratch)?;
        if !self.trusts_index {
            // The same entries, with no times and no flags such as assume-unchanged.
            let entries = self.feed(&["ls-files", "-z", "--stage"], b"")?;
            fs::remove_file(&ours).map_err(RepoError::Scratch)?;
            return self.feed(&["update-index", "-z", "--index-info"], &entries).map(drop);
        }
        // Git rereads files that are as new as the index. With a later time it would miss quick edits.
        fs::File::open(&ours).and_then(|index| index.set_modified(modified)).map_err(RepoError::Scratch)
    }

    pub(crate) fn snapshot(&self, object: &str) -> Result<Snapshot, RepoError> {
        let tree = self.text(&["rev-parse", &format!("{object}^{{tree}}")])?;
        Ok(Snapshot { commit: (tree != object).then(|| object.to_owned()), tree })
    }

    pub(crate) fn list(&self, tree: &str) -> Result<Vec<Listed>, RepoError> {
        self.list_some(&[tree])
    }

    pub(crate) fn list_one(&self, tree: &str, path: &str) -> Result<Option<Listed>, RepoError> {
        if clean_path(path).is_none_or(|clean| clean != path || clean.is_empty()) {
            return Ok(None);
        }
        Ok(self.list_some(&[tree, "--", &format!(":(literal){path}")])?.into_iter().find(|listed| listed.path == path))
    }

    pub(crate) fn read(&self, file: &Listed) -> Result<Vec<u8>, RepoError> {
        self.feed(&["cat-file", "blob", &file.object], b"")
    }

    fn list_some(&self, which: &[&str]) -> Result<Vec<Listed>, RepoError> {
        let listing = self.feed(&[&["ls-tree", "-r", "-z", "-l", "--full-tree"], which].concat(), b"")?;
        let listed = |record: &[u8]| {
            let record = String::from_utf8_lossy(record);
            let (facts, path) = record.split_once('\t')?;
            let [mode, _, object, size] = facts.split_whitespace().collect::<Vec<_>>()[..] else { return None };
            Some(Listed {
                path: path.into(),
                mode: mode.into(),
                object: object.into(),
                size: size.parse().unwrap_or(0),
            })
        };
        Ok(listing.split(|&byte| byte == 0).filter_map(listed).collect())
    }

    /// Puts each submodule's files in its place, where its commit is on this machine.
    pub(crate) fn with_submodules(&self, mut listing: Vec<Listed>) -> Result<Vec<Listed>, RepoError> {
        for _ in 0..SUBMODULE_DEPTH_MAX {
            if listing.iter().all(|listed| listed.mode != SUBMODULE_MODE) {
                break;
            }
            let mut expanded = Vec::new();
            for listed in listing {
                match self.submodule(&listed)? {
                    Some(files) => expanded.extend(files),
                    None => expanded.push(listed),
                }
            }
            listing = expanded;
        }
        Ok(listing)
    }

    fn submodule(&self, listed: &Listed) -> Result<Option<Vec<Listed>>, RepoError> {
        let Some(root) = self.root.as_ref().filter(|_| listed.mode == SUBMODULE_MODE) else { return Ok(None) };
        let query = ["rev-parse", "--path-format=absolute", "--git-path", "objects"];
        if let Ok(objects) = text(git_in(&root.join(&listed.path)).args(query)) {
            let alternates = fs::File::options().append(true).open(self.scratch.path().join("objects/info/alternates"));
            alternates.and_then(|mut file| writeln!(file, "{objects}")).map_err(RepoError::Scratch)?;
        }
        let placed = |file: Listed| Listed { path: format!("{}/{}", listed.path, file.path), ..file };
        Ok(self.list(&listed.object).ok().map(|files| files.into_iter().map(placed).collect()))
    }

    /// With `as_text`, only those paths, and even if they hold NUL bytes.
    pub(crate) fn diff(&self, base: &str, head: &str, as_text: &[&str]) -> Result<Vec<u8>, RepoError> {
        let options = ["-r", "-p", "-M", "-U5", "--no-ext-diff", "--no-textconv", "--ignore-submodules=none"];
        let mut command = self.command_without_attributes(&["diff-tree"]);
        command.args(options).args((!as_text.is_empty()).then_some("--text")).args([base, head, "--"]).args(as_text);
        output(
            command.env("GIT_LITERAL_PATHSPECS", "1").env_remove("GIT_DIFF_OPTS"),
            b"",
            DIFF_BYTES_MAX,
            Memory::Capped,
        )
    }

    /// Hands each file's content to `take`, in order, through one process.
    pub(crate) fn read_each(
        &self,
        files: &[&Listed],
        mut take: impl FnMut(usize, Vec<u8>) -> Result<(), RepoError>,
    ) -> Result<(), RepoError> {
        if files.is_empty() {
            return Ok(());
        }
        let requests: String = files.iter().map(|file| format!("{}\n", file.object)).collect();
        stream(&mut self.command(["cat-file", "--batch"]), requests.as_bytes(), Memory::Free, |stdout| {
            let mut reader = BufReader::with_capacity(MIB / 16, stdout);
            files.iter().enumerate().try_for_each(|(index, file)| {
                let content = read_object(&mut reader, file.size).map_err(|error| RepoError::Git {
                    command: "cat-file".to_owned(),
                    stderr: format!("cannot read {}: {error}; check the repository with `git fsck`", file.path),
                })?;
                take(index, content)
            })
        })
    }
}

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

fn git_in(directory: &Path) -> Command {
    let mut command = Command::new("git");
    command.current_dir(directory).env("LC_ALL", "C").env("GIT_TERMINAL_PROMPT", "0").env("GIT_OPTIONAL_LOCKS", "0");
    for setting in ["core.fsmonitor=false", "core.splitIndex=false", "core.safecrlf=false", "core.hooksPath=/dev/null"]
    {
        command.args(["-c", setting]);
    }
    for name in REDIRECTIONS {
        command.env_remove(name);
    }
    command
}

fn text(command: &mut Command) -> Result<String, RepoError> {
    let bytes = output(command, b"", LISTING_BYTES_MAX, Memory::Free)?;
    Ok(String::from_utf8_lossy(&bytes).trim_end_matches('\n').to_owned())
}

fn output(command: &mut Command, input: &[u8], limit: usize, memory: Memory) -> Result<Vec<u8>, RepoError> {
    let what = format!("the output of `git {}`", verb(command));
    stream(command, input, memory, |stdout| {
        let mut bytes = Vec::new();
        stdout.take(limit as u64 + 1).read_to_end(&mut bytes).map_err(RepoError::NoGit)?;
        if bytes.len() > limit {
            let limit = format!("{} MiB", limit / MIB);
            return Err(RepoError::TooLarge { what, limit, remedy: "split the change, or git-ignore large files" });
        }
        Ok(bytes)
    })
}

/// Serves all three pipes at once, since git blocks on any that is full.
fn stream<T>(
    command: &mut Command,
    input: &[u8],
    memory: Memory,
    read: impl FnOnce(ChildStdout) -> Result<T, RepoError>,
) -> Result<T, RepoError> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(RepoError::NoGit)?;
    #[cfg(target_os = "linux")]
    if memory == Memory::Capped {
        cap_memory(&child);
    }
    let (Some(mut stdin), Some(stdout), Some(mut stderr)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        unreachable!("all three were asked for")
    };
    let mut complaint = Vec::new();
    let result = thread::scope(|scope| {
        // If git stops reading, its exit status says why.
        scope.spawn(move || stdin.write_all(input));
        scope.spawn(|| {
            stderr.by_ref().take(STDERR_BYTES_KEPT).read_to_end(&mut complaint)?;
            io::copy(&mut stderr, &mut io::sink())
        });
        read(stdout).inspect_err(|_| drop(child.kill()))
    });
    let status = child.wait().map_err(RepoError::NoGit)?;
    if result.is_ok() && !status.success() {
        let (command, stderr) = (verb(command), String::from_utf8_lossy(&complaint).trim().to_owned());
        if memory == Memory::Capped && stderr.lines().any(|line| line.starts_with("fatal: Out of memory")) {
            let (what, limit) = (format!("the memory of `git {command}`"), format!("{} MiB", MEMORY_BYTES_MAX / MIB));
            return Err(RepoError::TooLarge { what, limit, remedy: "take very large files out of the change" });
        }
        return Err(RepoError::Git { command, stderr });
    }
    result
}

#[cfg(target_os = "linux")]
fn cap_memory(git: &std::process::Child) {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
    let cap = Some(getrlimit(Resource::Data).current.unwrap_or(u64::MAX).min(MEMORY_BYTES_MAX as u64));
    // It may have ended already.
    let _ = prlimit(Some(Pid::from_child(git)), Resource::Data, Rlimit { current: cap, maximum: cap });
}

fn verb(command: &Command) -> String {
    let mut words = command.get_args().map(OsStr::to_string_lossy);
    words.find(|word| word != "-c" && !word.contains('=')).unwrap_or_default().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repository_has_one_name_however_it_was_cloned() {
        for url in [
            "https://forge.example/acme/shop.git",
            "https://ci:se/cret@forge.example:8443/acme/shop/",
            "git@forge.example:acme/shop.git",
            "ssh://git@forge.example:22/acme/shop",
        ] {
            assert_eq!(path_of_remote(url).as_deref(), Some("acme/shop"), "{url}");
        }
        assert_eq!(path_of_remote("/srv/git/shop.git/").as_deref(), Some("shop"));
    }
}
