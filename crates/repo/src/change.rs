//! From what the user typed to the charge that opens a case.

use std::io;
use std::path::{Path, PathBuf};

use prosecute_protocol::limits::{
    CONFIG_BYTES_MAX, CONTRACTS_MAX, DIFF_BYTES_MAX, DIFF_LINES_MAX, DOCUMENT_BYTES_MAX, KIB,
};
use prosecute_protocol::text::clip;
use prosecute_protocol::{BlobId, BlobStore, Charge, Chunk, Compared, FileStatus, FileSummary, Lens, Rails, versioned};

use crate::diff::{FileDiff, summarise};
use crate::document::Document;
use crate::dossier::{self, Contents, Dossier};
use crate::git::{Git, Listed};
use crate::kinds::is_source;
use crate::left_out::{self, Declared};
use crate::mask::mask;
use crate::patch::{self, Patch};
use crate::policy::{CapsPolicy, POLICY_FILE, Policy};
use crate::sides::{Sides, working_tree};
use crate::subject::SubjectRecord;
use crate::tree::Packer;
use crate::{RepoError, text_file};

const DESCRIPTION_BYTES_MAX: usize = 6 * KIB;

#[derive(Debug, Clone)]
pub enum DiffSource {
    File(PathBuf),
    Stdin,
}

#[derive(Debug, Clone)]
pub struct Input {
    pub directory: PathBuf,
    pub base: Option<String>,
    pub head: Option<String>,
    pub diff: Option<DiffSource>,
    pub spec: Option<PathBuf>,
    pub contracts: Vec<PathBuf>,
    pub rails_command: Option<String>,
    /// Changed lines to a chunk.
    pub chunk_lines: usize,
    /// The tool's own files. Where they lie untracked in the working tree, they are no part of the change.
    pub own_files: Vec<PathBuf>,
}

struct Trees {
    git: Git,
    base: Vec<Listed>,
    head: Vec<Listed>,
}

/// The diff and where it came from.
struct Comparison {
    /// None for a bare diff.
    trees: Option<Trees>,
    files: Vec<FileDiff>,
    declared: Declared,
    compared: Compared,
    description: String,
}

/// A change that has been read and checked. Nothing is stored until [`Change::store`].
pub struct Change {
    comparison: Comparison,
    policy: Policy,
    rails: Rails,
    spec: Option<Document>,
    contracts: Vec<Document>,
    summaries: Vec<FileSummary>,
    dossiers: Vec<Dossier>,
    notes: Vec<String>,
}

impl Change {
    pub fn gather(input: &Input) -> Result<Self, RepoError> {
        let spec = input.spec.as_deref().map(Document::read).transpose()?;
        let mut comparison = compare(input)?;
        let mut notes = Vec::new();
        let policy = read_policy(&comparison, &mut notes)?;
        let contracts = read_contracts(input, &policy, comparison.trees.as_ref())?;
        left_out::mark(&mut comparison.files, &policy.review, &comparison.declared);
        let files = &comparison.files;
        if files.iter().filter(|file| file.left_out.is_none()).map(FileDiff::changed_lines).sum::<usize>()
            > DIFF_LINES_MAX
        {
            let (limit, remedy) = (format!("{DIFF_LINES_MAX} changed lines"), "split it, or check --base");
            return Err(RepoError::TooLarge { what: "the change".to_owned(), limit, remedy });
        }
        let summaries = summarise(files);
        let contents = Contents {
            files,
            summaries: &summaries,
            spec: spec.as_ref(),
            contracts: &contracts,
            description: &comparison.description,
            is_bare: comparison.trees.is_none(),
        };
        let dossiers = dossier::compile(&contents, input.chunk_lines);
        if spec.is_none() && !dossiers.is_empty() {
            notes.push("no --spec was given, so spec-diff had only the change's own words to hold it to".to_owned());
        }
        let command = input.rails_command.clone().or(policy.rails.command.clone());
        let rails = Rails { command, edited: edited_rails(&comparison, &policy) };
        Ok(Self { comparison, policy, rails, spec, contracts, summaries, dossiers, notes })
    }

    pub fn is_bare(&self) -> bool {
        self.comparison.trees.is_none()
    }

    /// The top of the working tree.
    pub fn root(&self) -> Option<&Path> {
        self.comparison.trees.as_ref()?.git.root.as_deref()
    }

    pub fn caps(&self) -> CapsPolicy {
        self.policy.caps
    }

    pub fn compared(&self) -> &Compared {
        &self.comparison.compared
    }

    pub fn files(&self) -> &[FileSummary] {
        &self.summaries
    }

    pub fn lenses(&self) -> Vec<Lens> {
        Lens::built_in()
    }

    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    pub fn dossier_sizes(&self) -> Vec<usize> {
        self.dossiers.iter().map(|dossier| dossier.text.len()).collect()
    }

    /// Copies all that the case needs, so that the user may go on editing.
    pub fn store(self, blobs: &dyn BlobStore) -> Result<Charge, RepoError> {
        let lenses = self.lenses();
        let Comparison { trees, mut files, compared, description, .. } = self.comparison;
        let trees = match &trees {
            Some(Trees { git, base, head }) if !files.is_empty() => {
                let mut packer = Packer::new(git, blobs);
                Some((packer.store(base)?, packer.store(head)?))
            }
            _ => None,
        };
        for file in files.iter_mut().filter(|file| file.left_out.is_some()) {
            file.hunks.clear();
        }
        let (has_spec, has_contracts) = (self.spec.is_some(), !self.contracts.is_empty());
        let record = SubjectRecord { trees, files, spec: self.spec, contracts: self.contracts, description };
        let chunk = |Dossier { paths, text }| Ok(Chunk { dossier: blobs.put(&versioned::encode(&text))?, paths });
        Ok(Charge {
            subject: blobs.put(&versioned::encode(&record))?,
            chunks: self.dossiers.into_iter().map(chunk).collect::<Result<_, RepoError>>()?,
            lenses,
            gate: self.policy.gate(),
            rails: self.rails,
            has_spec,
            has_contracts,
            compared,
            files: self.summaries,
            notes: self.notes,
        })
    }
}

/// Stores the working tree as a subject with no diff, for scripts to be run on.
pub fn store_working_tree(directory: &Path, blobs: &dyn BlobStore) -> Result<BlobId, RepoError> {
    let git = Git::discover(directory)?.ok_or(RepoError::NoRepository(directory.to_owned()))?;
    let listing = git.list(&working_tree(&git, &[])?)?;
    let tree = Packer::new(&git, blobs).store(&listing)?;
    Ok(blobs
        .put(&versioned::encode(&SubjectRecord { trees: Some((tree.clone(), tree)), ..SubjectRecord::default() }))?)
}

fn compare(input: &Input) -> Result<Comparison, RepoError> {
    let patch = input.diff.as_ref().map(read_patch).transpose()?;
    let (base, head) = (input.base.as_deref(), input.head.as_deref());
    let describe = |text: &str| clip(&mask(text.trim()), DESCRIPTION_BYTES_MAX);
    let Some(git) = Git::discover(&input.directory)? else {
        let (patch, name) = patch.filter(|_| base.is_none()).ok_or(RepoError::NoRepository(input.directory.clone()))?;
        let (compared, description) = (Compared { base: None, head: name }, describe(&patch.preamble()));
        return Ok(Comparison {
            trees: None,
            files: patch.into_files(),
            declared: Declared::new(),
            compared,
            description,
        });
    };
    let sides = match &patch {
        Some((patch, name)) => Sides::of_patch(&git, base, patch, name)?,
        None => Sides::of_refs(&git, base, head, &input.own_files)?,
    };
    let mut files = diff(&git, &sides)?;
    if files.is_empty() && git.is_shallow && base.is_none() && patch.is_none() {
        return Err(RepoError::Shallow("the commits to compare with are not in it".to_owned()));
    }
    if let Some((patch, _)) = patch {
        files.extend(patch.sections.into_iter().filter(|section| !section.has_content).map(|section| section.file));
    }
    let (base, head) = (git.list(&sides.base)?, git.list(&sides.head)?);
    Ok(Comparison {
        declared: left_out::declared_by(&git, &sides.base, &base, &files)?,
        trees: Some(Trees { git, base, head }),
        files,
        compared: Compared { base: Some(sides.base_label), head: sides.head_label },
        description: describe(&sides.description),
    })
}

fn read_patch(source: &DiffSource) -> Result<(Patch, String), RepoError> {
    let (bytes, name) = match source {
        DiffSource::File(path) => (text_file::read_bytes(path, DIFF_BYTES_MAX)?, path.display().to_string()),
        DiffSource::Stdin => {
            let name = "the patch on stdin";
            (text_file::read_from(io::stdin().lock(), name, DIFF_BYTES_MAX)?, name.to_owned())
        }
    };
    match Patch::read(&bytes) {
        Ok(patch) => Ok((patch, name)),
        Err(source) => Err(RepoError::Patch { name, source }),
    }
}

fn diff(git: &Git, sides: &Sides) -> Result<Vec<FileDiff>, RepoError> {
    let run = |as_text: &[&str]| {
        let output = git.diff(&sides.base, &sides.head, as_text)?;
        patch::files_of(&output).map_err(|source| RepoError::Patch { name: "git's diff".to_owned(), source })
    };
    // One NUL byte in a comment makes git call a program binary, and must not hide it from review.
    let is_disguised = |file: &FileDiff| file.status == FileStatus::Binary && is_source(&file.path);
    let (disguised, mut files): (Vec<_>, Vec<_>) = run(&[])?.into_iter().partition(is_disguised);
    if !disguised.is_empty() {
        files.extend(run(&disguised.iter().flat_map(|file| [file.base_path(), &file.path]).collect::<Vec<_>>())?);
    }
    Ok(files)
}

fn read_from_tree(git: &Git, listing: &[Listed], path: &str, limit: usize) -> Result<Option<Vec<u8>>, RepoError> {
    let Some(listed) = listing.iter().find(|listed| listed.path == path) else { return Ok(None) };
    if listed.size > limit {
        return Err(text_file::TextError::TooLarge { name: path.to_owned(), limit }.into());
    }
    let mut content = None;
    git.read_each(&[listed], |_, bytes| {
        content = Some(bytes);
        Ok(())
    })?;
    Ok(content)
}

fn read_policy(comparison: &Comparison, notes: &mut Vec<String>) -> Result<Policy, RepoError> {
    let Some(Trees { git, base, head }) = &comparison.trees else {
        notes.push(
            "a bare diff cannot be run, so all evidence is traced; run inside the repository to execute".to_owned(),
        );
        return Ok(Policy::default());
    };
    let read = |listing, side| {
        read_from_tree(git, listing, POLICY_FILE, CONFIG_BYTES_MAX)?
            .map(|bytes| Policy::parse(&bytes, side))
            .transpose()
    };
    let policy = read(base, comparison.compared.base.as_deref().unwrap_or_default())?;
    if policy.is_none() {
        notes.push(format!("base has no {POLICY_FILE}, so the default policy applies"));
    }
    // Head's policy has no say, but a mistake in it would block every change after this one.
    if comparison.files.iter().any(|file| file.path == POLICY_FILE) && read(head, &comparison.compared.head)?.is_some()
    {
        notes.push(format!("this change's {POLICY_FILE} takes effect once it is in base"));
    }
    Ok(policy.unwrap_or_default())
}

fn read_contracts(input: &Input, policy: &Policy, trees: Option<&Trees>) -> Result<Vec<Document>, RepoError> {
    if input.contracts.len() + policy.review.contracts.len() > CONTRACTS_MAX {
        let (what, limit) = ("the number of contracts".to_owned(), CONTRACTS_MAX.to_string());
        return Err(RepoError::TooLarge { what, limit, remedy: "name fewer" });
    }
    let mut contracts = Vec::new();
    if let Some(Trees { git, base, .. }) = trees {
        for path in &policy.review.contracts {
            let problem = format!("it names the contract {path:?}, and base has no such file");
            let missing = RepoError::Policy { side: "base".to_owned(), problem };
            let bytes = read_from_tree(git, base, path, DOCUMENT_BYTES_MAX)?.ok_or(missing)?;
            contracts.push(Document::from_bytes(path, &bytes)?);
        }
    }
    for path in &input.contracts {
        contracts.push(Document::read(path)?);
    }
    Ok(contracts)
}

/// Frozen files of base that the change edits, deletes or renames. New ones are allowed.
fn edited_rails(comparison: &Comparison, policy: &Policy) -> Vec<String> {
    let Some(trees) = &comparison.trees else { return Vec::new() };
    let frozen = comparison.files.iter().map(FileDiff::base_path).filter(|path| policy.rails.frozen.matches(path));
    let mut edited: Vec<_> =
        frozen.filter(|path| trees.base.iter().any(|listed| listed.path == *path)).map(str::to_owned).collect();
    edited.dedup();
    edited
}
