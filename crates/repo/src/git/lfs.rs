//! Finds the content of Git LFS files on this machine. A git tree holds only a pointer to such a file.
//!
//! Invariant: nothing is downloaded, and content is used only if it has the hash that its pointer names.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use prosecute_ecosystem::paths::file_name;
use prosecute_protocol::ids::BlobId;
use prosecute_protocol::limits::{FILE_BYTES_MAX, MIB, TREE_BYTES_MAX};
use prosecute_protocol::text::name_some;
use regex::Regex;

use super::process::{LISTING_BYTES_MAX, MemoryLimit, git_in, output, text};
use super::{Git, TreeEntry};
use crate::RepoError;
use crate::text::text_file;

/// The specification of Git LFS allows no larger pointer.
const POINTER_BYTES_MAX: usize = 1024;
/// The most LFS content that one stored tree takes. Every review copies that content, and `submit` uploads it.
const CONTENT_BYTES_MAX: u64 = 1024 * MIB as u64;

/// The hash and the size that a Git LFS pointer gives for its content.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Pointer {
    sha256: String,
    size: u64,
}

impl Pointer {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        static POINTER: LazyLock<Regex> = LazyLock::new(|| {
            let pattern = r"^version https://\S+/spec/v1\r?\noid sha256:([0-9a-f]{64})\r?\nsize ([0-9]+)\s*$";
            Regex::new(pattern).expect("a fixed pattern")
        });
        let found = POINTER.captures(text)?;
        Some(Self {
            sha256: found[1].to_owned(),
            size: found[2].parse().ok()?,
        })
    }
}

/// A file on this machine that holds the content of a pointer.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct LfsContent {
    pointer: Pointer,
    file: PathBuf,
}

impl LfsContent {
    pub(crate) fn size(&self) -> usize {
        self.pointer.size as usize
    }

    /// Reads the content, and checks it against the pointer.
    pub(crate) fn read(&self) -> Result<Vec<u8>, RepoError> {
        let bytes = text_file::read_bytes(&self.file, FILE_BYTES_MAX)?;
        if BlobId::of(&bytes).as_str() != self.pointer.sha256 {
            return Err(RepoError::ChangedWhileRead(self.file.clone()));
        }
        Ok(bytes)
    }

    fn is_intact(&self) -> bool {
        let metadata = self.file.metadata();
        let has_size = metadata.is_ok_and(|metadata| metadata.is_file() && metadata.len() == self.pointer.size);
        has_size && self.read().is_ok()
    }
}

/// Looks for the content of the pointers in listings, and remembers the files that are left as pointers.
pub(crate) struct LfsFinder<'a> {
    git: &'a Git,
    found: HashMap<Pointer, LfsContent>,
    /// The LFS store of each repository, by the repository's directory. A submodule has a store of its own.
    stores: HashMap<PathBuf, Option<PathBuf>>,
    missing: BTreeSet<String>,
    too_large: BTreeSet<String>,
}

impl<'a> LfsFinder<'a> {
    pub(crate) fn new(git: &'a Git) -> Self {
        Self {
            git,
            found: HashMap::new(),
            stores: HashMap::new(),
            missing: BTreeSet::new(),
            too_large: BTreeSet::new(),
        }
    }

    /// Gives each pointer in the listing its content, if the content is here and fits. The smallest files come first.
    pub(crate) fn with_content(&mut self, mut listing: Vec<TreeEntry>) -> Result<Vec<TreeEntry>, RepoError> {
        let mut pointers = self.pointers(&listing)?;
        pointers.sort_by_key(|(_, pointer)| pointer.size);
        let used: u64 = listing.iter().map(|entry| entry.size as u64).sum();
        let mut room = TREE_BYTES_MAX.saturating_sub(used).min(CONTENT_BYTES_MAX);
        for (index, pointer) in pointers {
            let entry = &mut listing[index];
            if pointer.size > room.min(FILE_BYTES_MAX as u64) {
                self.too_large.insert(entry.path.clone());
            } else if let Some(content) = self.find(&entry.path, &pointer) {
                room -= pointer.size;
                entry.lfs = Some(content);
            } else {
                self.missing.insert(entry.path.clone());
            }
        }
        Ok(listing)
    }

    /// Returns the report's notes on the files that are left as pointers.
    pub(crate) fn notes(self) -> Vec<String> {
        let mut notes = Vec::new();
        if !self.missing.is_empty() {
            notes.push(format!(
                "the sandbox has only the Git LFS pointer of {}, on one side or both, because the content is not on \
                 this machine; get it with `git lfs fetch origin BASE HEAD`",
                name_some(&Vec::from_iter(self.missing))
            ));
        }
        if !self.too_large.is_empty() {
            notes.push(format!(
                "the sandbox has only the Git LFS pointer of {}, because a review takes at most {} MiB of one file \
                 and {} MiB of all LFS files",
                name_some(&Vec::from_iter(self.too_large)),
                FILE_BYTES_MAX / MIB,
                CONTENT_BYTES_MAX / MIB as u64
            ));
        }
        notes
    }

    /// Returns each pointer with its index in the listing.
    fn pointers(&self, listing: &[TreeEntry]) -> Result<Vec<(usize, Pointer)>, RepoError> {
        let filtered = self.small_filtered_files(listing)?;
        let entries: Vec<_> = filtered.iter().map(|index| &listing[*index]).collect();
        let mut pointers = Vec::new();
        self.git.read_each(&entries, |position, content| {
            if let Some(pointer) = Pointer::parse(&String::from_utf8_lossy(&content)) {
                pointers.push((filtered[position], pointer));
            }
            Ok(())
        })?;
        Ok(pointers)
    }

    /// Returns the index of each file that is small enough to be a pointer, and that has `filter=lfs` in the listing's
    /// own `.gitattributes`. Git checks out any other file unchanged, even if it looks like a pointer.
    fn small_filtered_files(&self, listing: &[TreeEntry]) -> Result<Vec<usize>, RepoError> {
        let is_plain = |entry: &TreeEntry| entry.is_file() && !entry.is_link();
        let attribute_files: String = listing
            .iter()
            .filter(|entry| is_plain(entry) && file_name(&entry.path) == ".gitattributes")
            .map(|entry| format!("{} {}\t{}\0", entry.mode, entry.object, entry.path))
            .collect();
        if attribute_files.is_empty() {
            return Ok(Vec::new());
        }
        let directory = tempfile::tempdir_in(self.git.scratch.path()).map_err(RepoError::Scratch)?;
        let run = |arguments: &[&str], input: &str| {
            let mut command = self.git.command(["-c", "core.sparseCheckout=false"]);
            command.args(arguments);
            command.env("GIT_INDEX_FILE", directory.path().join("index"));
            command.env_remove("GIT_ATTR_SOURCE");
            output(
                &mut command,
                input.as_bytes(),
                LISTING_BYTES_MAX,
                MemoryLimit::Unlimited,
            )
        };
        run(&["update-index", "-z", "--index-info"], &attribute_files)?;
        let is_small = |index: &usize| is_plain(&listing[*index]) && listing[*index].size <= POINTER_BYTES_MAX;
        let small: Vec<_> = (0..listing.len()).filter(is_small).collect();
        let paths: String = small.iter().flat_map(|index| [&listing[*index].path, "\0"]).collect();
        let answers = run(&["check-attr", "--cached", "-z", "--stdin", "filter"], &paths)?;
        // Each answer has three fields: the path, the attribute and its value.
        let filters = answers.split(|byte| *byte == 0).skip(2).step_by(3);
        let filtered = small.into_iter().zip(filters).filter(|(_, filter)| filter == b"lfs");
        Ok(filtered.map(|(index, _)| index).collect())
    }

    /// Looks in the LFS store, and then at the file's place in the checkout.
    fn find(&mut self, path: &str, pointer: &Pointer) -> Option<LfsContent> {
        if let Some(content) = self.found.get(pointer) {
            return Some(content.clone());
        }
        let hash = &pointer.sha256;
        let checked_out = self.git.root.as_ref().map(|root| root.join(path));
        let repository = checked_out
            .iter()
            .flat_map(|file| file.ancestors())
            .find(|directory| directory.join(".git").exists())
            .unwrap_or(&self.git.git_dir);
        let store = self.stores.entry(repository.to_owned());
        let store = store.or_insert_with(|| store_of(repository)).as_ref();
        let stored = store.map(|store| store.join(&hash[..2]).join(&hash[2..4]).join(hash));
        let candidate = |file| LfsContent {
            pointer: pointer.clone(),
            file,
        };
        let mut candidates = stored.into_iter().chain(checked_out).map(candidate);
        let content = candidates.find(LfsContent::is_intact)?;
        self.found.insert(pointer.clone(), content.clone());
        Some(content)
    }
}

/// Returns the directory in which Git LFS keeps the objects of a repository. All its working trees share that
/// directory.
fn store_of(repository: &Path) -> Option<PathBuf> {
    let common = text(git_in(repository).args(["rev-parse", "--path-format=absolute", "--git-common-dir"])).ok()?;
    let storage = text(git_in(repository).args(["config", "lfs.storage"])).unwrap_or_else(|_| "lfs".to_owned());
    Some(Path::new(&common).join(storage).join("objects"))
}
