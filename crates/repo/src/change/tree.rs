//! A tree of files, stored as blobs.
//!
//! Files are packed some hundreds to a blob. A pack ends where a path's hash says so, so that two versions of a tree
//! share every pack in which nothing changed.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};

use prosecute_ecosystem::paths::clean_path;
use prosecute_protocol::blob::{BlobError, BlobStore};
use prosecute_protocol::ids::BlobId;
use prosecute_protocol::limits::{FILE_BYTES_MAX, MIB, TREE_BYTES_MAX, TREE_FILES_MAX};
use prosecute_protocol::versioned;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::RepoError;
use crate::git::{Git, Listed};

const PACK_FILES_USUAL: u32 = 256;
/// A file that is larger has a pack to itself.
const PACK_BYTES_MAX: usize = 4 * MIB;
const PACKS_CACHED_MAX: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FileKind {
    File,
    Executable,
    /// Its content is its target.
    Symlink,
    /// It has no content.
    Submodule,
}

#[derive(Serialize, Deserialize)]
struct Pack {
    /// The files' contents, one after another.
    blob: BlobId,
    files: Vec<(String, FileKind, usize)>,
}

#[derive(Debug, Clone)]
pub struct TreeFile {
    pub path: String,
    pub kind: FileKind,
    pub size: usize,
    pack: usize,
    offset: usize,
}

pub struct Tree {
    id: BlobId,
    /// Sorted by path.
    files: Vec<TreeFile>,
    packs: Vec<BlobId>,
    blobs: Arc<dyn BlobStore>,
    recent: Mutex<VecDeque<(usize, Arc<Vec<u8>>)>>,
}

pub(crate) fn load_record<T: DeserializeOwned>(blobs: &dyn BlobStore, id: &BlobId) -> Result<T, BlobError> {
    versioned::decode(&blobs.get(id)?).map_err(|error| BlobError::Damaged { id: id.clone(), cause: error.to_string() })
}

impl Tree {
    pub(crate) fn load(blobs: Arc<dyn BlobStore>, id: &BlobId) -> Result<Self, BlobError> {
        let (mut files, mut packs) = (Vec::new(), Vec::new());
        for (pack, Pack { blob, files: packed }) in load_record::<Vec<Pack>>(&*blobs, id)?.into_iter().enumerate() {
            let mut offset = 0_usize;
            for (path, kind, size) in packed {
                files.push(TreeFile { path, kind, size, pack, offset });
                offset = offset.saturating_add(size);
            }
            packs.push(blob);
        }
        files.sort_by(|one, other| one.path.cmp(&other.path));
        let tree = Self { id: id.clone(), files, packs, blobs, recent: Mutex::default() };
        match tree.files.iter().find(|file| !tree.has_safe_path(file)) {
            Some(file) => Err(BlobError::Damaged { id: id.clone(), cause: format!("{:?} leaves the tree", file.path) }),
            None => Ok(tree),
        }
    }

    /// Git never makes a path with `..`, or one that runs through a link. A crafted tree can.
    fn has_safe_path(&self, file: &TreeFile) -> bool {
        clean_path(&file.path).is_some_and(|clean| clean == file.path && !clean.is_empty())
            && self.file_above(&file.path).is_none()
    }

    /// The entry that stands where `path` would need a directory.
    pub fn file_above(&self, path: &str) -> Option<&TreeFile> {
        path.match_indices('/').find_map(|(end, _)| self.file(&path[..end]))
    }

    pub fn id(&self) -> &BlobId {
        &self.id
    }

    pub fn files(&self) -> &[TreeFile] {
        &self.files
    }

    pub fn file(&self, path: &str) -> Option<&TreeFile> {
        self.files.binary_search_by(|file| file.path.as_str().cmp(path)).ok().map(|index| &self.files[index])
    }

    /// Quickest when files are read in their order.
    pub fn read(&self, file: &TreeFile) -> Result<Vec<u8>, BlobError> {
        let pack = self.pack(file.pack)?;
        let content = pack.get(file.offset..).and_then(|rest| rest.get(..file.size));
        let cause = || format!("it is too short to hold {}", file.path);
        content
            .map(<[u8]>::to_vec)
            .ok_or_else(|| BlobError::Damaged { id: self.packs[file.pack].clone(), cause: cause() })
    }

    fn pack(&self, index: usize) -> Result<Arc<Vec<u8>>, BlobError> {
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, pack)) = recent.iter().find(|(cached, _)| *cached == index) {
            return Ok(pack.clone());
        }
        let pack = Arc::new(self.blobs.get(&self.packs[index])?);
        if pack.len() <= PACK_BYTES_MAX {
            recent.truncate(PACKS_CACHED_MAX - 1);
            recent.push_front((index, pack.clone()));
        }
        Ok(pack)
    }
}

/// Copies trees out of git, each pack once.
pub(crate) struct Packer<'a> {
    git: &'a Git,
    blobs: &'a dyn BlobStore,
    stored: HashMap<&'a [Listed], BlobId>,
}

impl<'a> Packer<'a> {
    pub(crate) fn new(git: &'a Git, blobs: &'a dyn BlobStore) -> Self {
        Self { git, blobs, stored: HashMap::new() }
    }

    pub(crate) fn store(&mut self, listing: &'a [Listed]) -> Result<BlobId, RepoError> {
        check_size(listing)?;
        let groups = group(listing);
        let new = groups.iter().copied().filter(|group| !self.stored.contains_key(group));
        let mut wanted = Vec::new();
        let mut ends = HashMap::new();
        for group in new.collect::<Vec<_>>() {
            let before = wanted.len();
            wanted.extend(group.iter().filter(|file| kind(file) != FileKind::Submodule));
            if wanted.len() == before {
                self.stored.insert(group, self.blobs.put(b"")?);
            } else {
                ends.insert(wanted.len() - 1, group);
            }
        }
        let mut pack = Vec::new();
        self.git.read_each(&wanted, |index, content| {
            pack.extend(content);
            if let Some(group) = ends.get(&index) {
                self.stored.insert(group, self.blobs.put(&pack)?);
                pack.clear();
            }
            Ok(())
        })?;
        let files = |group: &[Listed]| group.iter().map(|file| (file.path.clone(), kind(file), file.size)).collect();
        let packs: Vec<_> =
            groups.iter().map(|group| Pack { blob: self.stored[group].clone(), files: files(group) }).collect();
        Ok(self.blobs.put(&versioned::encode(&packs))?)
    }
}

fn kind(file: &Listed) -> FileKind {
    match file.mode.as_str() {
        "100755" => FileKind::Executable,
        _ if file.is_link() => FileKind::Symlink,
        "160000" => FileKind::Submodule,
        _ => FileKind::File,
    }
}

const SMALLER_TREE: &str = "git-ignore large files, or keep them in Git LFS";

pub(crate) fn file_too_large(path: &str) -> RepoError {
    RepoError::TooLarge { what: path.to_owned(), limit: format!("{} MiB", FILE_BYTES_MAX / MIB), remedy: SMALLER_TREE }
}

fn check_size(listing: &[Listed]) -> Result<(), RepoError> {
    if let Some(file) = listing.iter().find(|file| file.size > FILE_BYTES_MAX) {
        return Err(file_too_large(&file.path));
    }
    if listing.len() > TREE_FILES_MAX || listing.iter().map(|file| file.size as u64).sum::<u64>() > TREE_BYTES_MAX {
        let limit = format!("{TREE_FILES_MAX} files or {} MiB", TREE_BYTES_MAX / MIB as u64);
        return Err(RepoError::TooLarge { what: "the tree".to_owned(), limit, remedy: SMALLER_TREE });
    }
    Ok(())
}

fn group(listing: &[Listed]) -> Vec<&[Listed]> {
    let (mut groups, mut start, mut bytes) = (Vec::new(), 0, 0);
    for (index, file) in listing.iter().enumerate() {
        if index > start && (bytes + file.size > PACK_BYTES_MAX || fnv(&file.path).is_multiple_of(PACK_FILES_USUAL)) {
            groups.push(&listing[start..index]);
            (start, bytes) = (index, 0);
        }
        bytes += file.size;
    }
    groups.extend((start < listing.len()).then(|| &listing[start..]));
    groups
}

/// The standard hasher may change between releases, which would change every pack.
fn fnv(path: &str) -> u32 {
    path.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)) >> 8
}

#[cfg(test)]
mod tests {
    use super::*;

    struct OneBlob(Vec<u8>);

    impl BlobStore for OneBlob {
        fn put(&self, bytes: &[u8]) -> Result<BlobId, BlobError> {
            Ok(BlobId::of(bytes))
        }

        fn get(&self, _: &BlobId) -> Result<Vec<u8>, BlobError> {
            Ok(self.0.clone())
        }
    }

    #[test]
    fn a_crafted_tree_cannot_name_a_place_outside_itself() {
        let load = |path: &str| {
            let files = vec![("door".to_owned(), FileKind::Symlink, 0), (path.to_owned(), FileKind::File, 0)];
            let id = BlobId::of(b"");
            Tree::load(Arc::new(OneBlob(versioned::encode(&[Pack { blob: id.clone(), files }]))), &id)
        };
        assert!(load("doors/file").is_ok());
        for path in ["../file", "/etc/file", "a/../../file", "door/file", ""] {
            assert!(matches!(load(path), Err(BlobError::Damaged { .. })), "{path}");
        }
    }
}
