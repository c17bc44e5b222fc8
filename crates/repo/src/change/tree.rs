//! A tree of files, stored as blobs.
//!
//! A pack is one blob that holds a few hundred files. The hashes of the paths decide where packs end, so that two
//! versions of a tree share every pack in which nothing changed.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use prosecute_ecosystem::paths::clean_path;
use prosecute_protocol::blob::{BlobError, BlobStore};
use prosecute_protocol::ids::BlobId;
use prosecute_protocol::limits::{FILE_BYTES_MAX, MIB, TREE_BYTES_MAX, TREE_FILES_MAX};
use prosecute_protocol::versioned;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::RepoError;
use crate::git::{Git, TreeEntry};

const PACK_FILES_USUAL: u32 = 256;
/// The most bytes of a pack with several files. A file that is larger than this has a pack to itself.
const PACK_BYTES_MAX: usize = 4 * MIB;
const PACKS_CACHED_MAX: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FileKind {
    File,
    Executable,
    /// The content of a link is the link's target.
    Symlink,
    /// A submodule has no content.
    Submodule,
}

#[derive(Serialize, Deserialize)]
struct Pack {
    /// The files' contents, one after another.
    blob: BlobId,
    /// The path, kind and size of each file.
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
    /// The files, sorted by path.
    files: Vec<TreeFile>,
    packs: Vec<BlobId>,
    blobs: Arc<dyn BlobStore>,
    /// The packs that were read last, by their index.
    recent: Mutex<VecDeque<(usize, Arc<Vec<u8>>)>>,
}

pub(crate) fn load_record<T: DeserializeOwned>(blobs: &dyn BlobStore, id: &BlobId) -> Result<T, BlobError> {
    versioned::decode(&blobs.get(id)?).map_err(|error| BlobError::Damaged {
        id: id.clone(),
        cause: error.to_string(),
    })
}

impl Tree {
    pub(crate) fn load(blobs: Arc<dyn BlobStore>, id: &BlobId) -> Result<Self, BlobError> {
        let mut files = Vec::new();
        let mut packs = Vec::new();
        for (pack, Pack { blob, files: packed }) in load_record::<Vec<Pack>>(&*blobs, id)?.into_iter().enumerate() {
            let mut offset = 0_usize;
            for (path, kind, size) in packed {
                files.push(TreeFile {
                    path,
                    kind,
                    size,
                    pack,
                    offset,
                });
                offset = offset.saturating_add(size);
            }
            packs.push(blob);
        }
        files.sort_by(|one, other| one.path.cmp(&other.path));
        let tree = Self {
            id: id.clone(),
            files,
            packs,
            blobs,
            recent: Mutex::default(),
        };
        match tree.files.iter().find(|file| !tree.has_safe_path(file)) {
            Some(file) => Err(BlobError::Damaged {
                id: id.clone(),
                cause: format!("{:?} leaves the tree", file.path),
            }),
            None => Ok(tree),
        }
    }

    /// Whether the file's path stays inside the tree. Git never makes a path that has `..` or runs through a link, but
    /// a crafted tree can have such a path.
    fn has_safe_path(&self, file: &TreeFile) -> bool {
        clean_path(&file.path).is_some_and(|clean| clean == file.path && !clean.is_empty())
            && self.file_above(&file.path).is_none()
    }

    /// Returns the file that stands where `path` would need a directory.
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
        self.files
            .binary_search_by(|file| file.path.as_str().cmp(path))
            .ok()
            .map(|index| &self.files[index])
    }

    /// Reads a file's content. Reading is quickest in the order of [`Tree::files`], because whole packs are cached.
    pub fn read(&self, file: &TreeFile) -> Result<Vec<u8>, BlobError> {
        let pack = self.pack(file.pack)?;
        let content = pack.get(file.offset..).and_then(|rest| rest.get(..file.size));
        let cause = || format!("it is too short to hold {}", file.path);
        content.map(<[u8]>::to_vec).ok_or_else(|| BlobError::Damaged {
            id: self.packs[file.pack].clone(),
            cause: cause(),
        })
    }

    fn pack(&self, index: usize) -> Result<Arc<Vec<u8>>, BlobError> {
        let mut recent = self.recent.lock();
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
    stored: HashMap<&'a [TreeEntry], BlobId>,
}

impl<'a> Packer<'a> {
    pub(crate) fn new(git: &'a Git, blobs: &'a dyn BlobStore) -> Self {
        Self {
            git,
            blobs,
            stored: HashMap::new(),
        }
    }

    /// Stores the packs that are new, and returns the id of the tree.
    pub(crate) fn store(&mut self, listing: &'a [TreeEntry]) -> Result<BlobId, RepoError> {
        check_size(listing)?;
        let groups = split_into_packs(listing);
        let new = groups.iter().copied().filter(|group| !self.stored.contains_key(group));
        let mut wanted: Vec<&TreeEntry> = Vec::new();
        // Maps the index in `wanted` of the last file of each pack to the files of that pack.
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
            match &wanted[index].lfs {
                Some(lfs) => pack.extend(lfs.read()?),
                None => pack.extend(content),
            }
            if let Some(group) = ends.get(&index) {
                self.stored.insert(group, self.blobs.put(&pack)?);
                pack.clear();
            }
            Ok(())
        })?;
        let files = |group: &[TreeEntry]| {
            group
                .iter()
                .map(|file| (file.path.clone(), kind(file), file.stored_size()))
                .collect()
        };
        let packs: Vec<_> = groups
            .iter()
            .map(|group| Pack {
                blob: self.stored[group].clone(),
                files: files(group),
            })
            .collect();
        Ok(self.blobs.put(&versioned::encode(&packs))?)
    }
}

fn kind(file: &TreeEntry) -> FileKind {
    match file.mode.as_str() {
        "100755" => FileKind::Executable,
        _ if file.is_link() => FileKind::Symlink,
        "160000" => FileKind::Submodule,
        _ => FileKind::File,
    }
}

const TOO_LARGE_REMEDY: &str = "git-ignore large files, or keep them in Git LFS";

pub(crate) fn file_too_large(path: &str) -> RepoError {
    RepoError::TooLarge {
        what: path.to_owned(),
        limit: format!("{} MiB", FILE_BYTES_MAX / MIB),
        remedy: TOO_LARGE_REMEDY,
    }
}

fn check_size(listing: &[TreeEntry]) -> Result<(), RepoError> {
    if let Some(file) = listing.iter().find(|file| file.size > FILE_BYTES_MAX) {
        return Err(file_too_large(&file.path));
    }
    if listing.len() > TREE_FILES_MAX || listing.iter().map(|file| file.size as u64).sum::<u64>() > TREE_BYTES_MAX {
        let limit = format!("{TREE_FILES_MAX} files or {} MiB", TREE_BYTES_MAX / MIB as u64);
        return Err(RepoError::TooLarge {
            what: "the tree".to_owned(),
            limit,
            remedy: TOO_LARGE_REMEDY,
        });
    }
    Ok(())
}

/// Splits a listing into the files of each pack.
fn split_into_packs(listing: &[TreeEntry]) -> Vec<&[TreeEntry]> {
    let mut groups = Vec::new();
    let mut start = 0;
    let mut bytes = 0;
    for (index, file) in listing.iter().enumerate() {
        let size = file.stored_size();
        if index > start && (bytes + size > PACK_BYTES_MAX || fnv(&file.path).is_multiple_of(PACK_FILES_USUAL)) {
            groups.push(&listing[start..index]);
            start = index;
            bytes = 0;
        }
        bytes += size;
    }
    if start < listing.len() {
        groups.push(&listing[start..]);
    }
    groups
}

/// Hashes a path with FNV-1a. The standard hasher may change between releases, which would change every pack.
fn fnv(path: &str) -> u32 {
    path.bytes().fold(0x811c_9dc5, |hash, byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    }) >> 8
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
            let files = vec![
                ("door".to_owned(), FileKind::Symlink, 0),
                (path.to_owned(), FileKind::File, 0),
            ];
            let id = BlobId::of(b"");
            Tree::load(
                Arc::new(OneBlob(versioned::encode(&[Pack {
                    blob: id.clone(),
                    files,
                }]))),
                &id,
            )
        };
        assert!(load("doors/file").is_ok());
        for path in ["../file", "/etc/file", "a/../../file", "door/file", ""] {
            assert!(matches!(load(path), Err(BlobError::Damaged { .. })), "{path}");
        }
    }
}
