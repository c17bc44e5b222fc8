//! `demo`: the example under examples/demo, prosecuted with recorded replies.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::{fs, io};

use clap::Parser;
use include_dir::{Dir, include_dir};
use prosecute_backend::embedded::StateDir;
use prosecute_protocol::report::Verdict;

use crate::args::{DemoArgs, Format, RunArgs};
use crate::error::CliError;
use crate::{output, run};

static BASE: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../examples/demo/base");
static HEAD: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../examples/demo/head");
static REPLIES: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../examples/demo/replies");
const SPEC: &str = "SPEC.md";

pub(crate) fn demo(arguments: DemoArgs, state: &StateDir, format: Format) -> Result<u8, CliError> {
    state.create()?;
    let failure =
        |directory: &Path, cause: io::Error| CliError::Demo { directory: directory.into(), cause: cause.to_string() };
    let scratch = tempfile::Builder::new()
        .prefix("prosecute-demo-")
        .tempdir()
        .map_err(|cause| failure("TMPDIR".as_ref(), cause))?;
    let repository = arguments.keep.unwrap_or_else(|| scratch.path().join("shop"));
    // Kept, so that a demo that was blocked can be resumed like any case.
    let replies = state.cache().join("demo-replies");
    unpack(&REPLIES, &replies).map_err(|cause| failure(&replies, cause))?;
    make_repository(&repository).map_err(|cause| failure(&repository, cause))?;
    output::tell(
        "This demo prosecutes a change that adds coupons to a small shop. The model's replies are recorded;\n\
         the loop and every sandbox run are live.\n",
    );
    let mut model = OsString::from("replay/");
    model.push(&replies);
    let words = [
        "run".into(),
        "--repo".into(),
        repository.clone().into(),
        "--spec".into(),
        repository.join(SPEC).into(),
        "--model".into(),
        model,
    ];
    let arguments =
        RunArgs::try_parse_from::<_, OsString>(words).map_err(|cause| failure(&repository, io::Error::other(cause)))?;
    let report = run::prosecute(&arguments, state)?;
    output::print(&crate::reporting::render(&report, format))?;
    output::suggest(&report, None, true);
    if report.verdict != Verdict::Fail {
        return Ok(Verdict::Blocked.exit_code());
    }
    output::tell("The example's defects were caught, so the demo exits 0. `prosecute run` would exit 2.");
    Ok(0)
}

fn unpack(files: &Dir, directory: &Path) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    for file in files.files() {
        let (path, content) = (directory.join(file.path().file_name().unwrap_or_default()), file.contents());
        // Another demo may be reading it.
        if fs::read(&path).ok().as_deref() != Some(content) {
            let written = tempfile::NamedTempFile::new_in(directory)?;
            fs::write(&written, content)?;
            written.persist(path)?;
        }
    }
    files.dirs().try_for_each(|inner| unpack(inner, &directory.join(inner.path().file_name().unwrap_or_default())))
}

fn make_repository(directory: &Path) -> io::Result<()> {
    if fs::read_dir(directory).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(io::Error::other("it is not empty; give --keep a new directory"));
    }
    unpack(&BASE, directory)?;
    begin_repository(directory, "Price an order")?;
    git(directory, &["switch", "--create", "coupons"])?;
    unpack(&HEAD, directory)?;
    commit(directory, "Add coupons")
}

/// With all that is there, on `main`.
pub(crate) fn begin_repository(directory: &Path, message: &str) -> io::Result<()> {
    git(directory, &["init", "--initial-branch=main"])?;
    commit(directory, message)
}

fn commit(directory: &Path, message: &str) -> io::Result<()> {
    git(directory, &["add", "--all"])?;
    git(directory, &["commit", "--message", message])
}

fn git(directory: &Path, arguments: &[&str]) -> io::Result<()> {
    let mut command = Command::new("git");
    // The user's own settings could sign, hook or rewrite these commits.
    command.current_dir(directory).env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.env("GIT_CONFIG_NOSYSTEM", "1").args(["-c", "user.name=demo", "-c", "user.email=demo@example.invalid"]);
    let output = command
        .args(arguments)
        .output()
        .map_err(|cause| io::Error::other(format!("cannot run git: {cause}; install it")))?;
    output.status.success().then_some(()).ok_or_else(|| io::Error::other(String::from_utf8_lossy(&output.stderr)))
}
