//! A run is three processes of ours deep: we start a warden, the warden starts a cell, and the cell gives up its
//! rights and becomes the sandbox. Both are this binary again, since only a fresh process can safely do their work.

mod bubblewrap;
mod cell;
mod landlock;
mod metadata;
mod process;
mod seccomp;
mod warden;
mod watchdog;

use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use prosecute_protocol::finding::Ending;
use prosecute_protocol::text::{clip, fold, shell_word};
use serde::{Deserialize, Serialize};

use super::{Backend, Limits, MARKS, Observed, RESULTS, Setting, TREE, replace_bytes};
use crate::VerifierError;
use crate::files::{copy_entry, hand_over, has_less_free, read_files, write_entry};
use crate::scratch::{Scratch, script_user};

const PROBE_LIMITS: Limits = Limits { time: Duration::from_secs(30), memory_bytes: 1 << 30, disk_bytes: 1 << 30 };
/// With less left, a run that failed may have failed for that.
const FREE_BYTES_MIN: u64 = 256 * 1024;
const MARKS_READ_MAX: usize = 64;
const RESULT_FILES_MAX: usize = 4096;
const RESULT_BYTES_MAX: u64 = 128 << 20;
const STARTED: &str = "started";
/// A warden that cannot write how the run ended says so by its exit code.
const EXIT_DISK_FULL: i32 = 2;
const SYSTEM_DIRECTORIES: [&str; 6] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"];
/// Named one by one, since /etc also holds keys and passwords.
const SYSTEM_SETTINGS: &str = "alternatives debian_version gitconfig group hosts ld.so.cache ld.so.conf ld.so.conf.d \
                               locale.alias localtime mime.types nsswitch.conf os-release passwd perl protocols \
                               services ssl/certs ssl/openssl.cnf timezone";
const NETWORK_SETTINGS: &str = "gai.conf host.conf npmrc pip.conf pki/ca-trust pki/tls/certs resolv.conf";

/// What the warden and the cell are to do, in the file `plan` of the run's directory.
#[derive(Debug, Serialize, Deserialize)]
struct Plan {
    command: Vec<String>,
    environment: Vec<(String, String)>,
    directory: PathBuf,
    /// Whom to become, if we are root.
    user: Option<u32>,
    /// What that user must be able to reach, though it lies behind a directory closed to others.
    exposed: Vec<PathBuf>,
    /// None under bubblewrap.
    confinement: Option<landlock::Confinement>,
    /// Where the run can write to a disk.
    written: Vec<PathBuf>,
    /// The mark that the sandbox leaves when it is up. The time counts from then.
    started: PathBuf,
    limits: Limits,
}

/// Where a run's parts lie on this machine.
struct Places {
    tree: PathBuf,
    /// Laid over the tree by an overlay. None where the tree is the run's own.
    layer: Option<PathBuf>,
    script: PathBuf,
    marks: PathBuf,
    temporary: PathBuf,
}

pub(crate) struct Sandbox {
    /// None for Landlock.
    bubblewrap: Option<PathBuf>,
    /// Overlays need bubblewrap 0.10 and Linux 5.11. Without them each run copies the tree.
    has_overlays: bool,
    /// Whether we are root and may mount, and so can show `nobody` what lies under a closed directory.
    can_expose: bool,
}

/// Never returns in a warden or a cell.
pub(crate) fn serve_as_helper() {
    let mut arguments = std::env::args_os().skip(1);
    let (Some(role), Some(run)) = (arguments.next(), arguments.next()) else { return };
    let outcome = match role.to_str() {
        Some(warden::ARGUMENT) => warden::keep(run.as_ref()),
        Some(cell::ARGUMENT) => cell::enter(run.as_ref()),
        _ => return,
    };
    let Err(error) = outcome else { std::process::exit(0) };
    eprintln!("{error}");
    std::process::exit(if error.kind() == ErrorKind::StorageFull { EXIT_DISK_FULL } else { 1 })
}

fn read_plan(run: &Path) -> std::io::Result<Plan> {
    Ok(serde_json::from_slice(&fs::read(run.join("plan"))?)?)
}

fn system_settings(network: bool) -> Vec<PathBuf> {
    let named = SYSTEM_SETTINGS.split_whitespace().chain(NETWORK_SETTINGS.split_whitespace().filter(|_| network));
    let versioned = fs::read_dir("/etc").into_iter().flatten().flatten().map(|entry| entry.path());
    let is_runtime = |path: &PathBuf| {
        ["/etc/java", "/etc/python3"].iter().any(|it| path.as_os_str().as_bytes().starts_with(it.as_bytes()))
    };
    named
        .map(|name| Path::new("/etc").join(name))
        .filter(|path| path.exists())
        .chain(versioned.filter(is_runtime))
        .collect()
}

/// The outermost directory above `path` that others may not pass through. Our scratch lets the script's group pass.
fn closed_above(path: &Path) -> Option<&Path> {
    let is_closed = |above: &&Path| {
        let passes = |it: fs::Metadata| it.permissions().mode() & 0o001 != 0 || Some(it.gid()) == script_user();
        fs::metadata(above).is_ok_and(|metadata| !passes(metadata))
    };
    path.ancestors().skip(1).filter(is_closed).last()
}

impl Sandbox {
    /// The first that really starts.
    pub(crate) fn find(wanted: Option<Backend>, scratch: &Scratch) -> Result<Self, VerifierError> {
        let mut causes = Vec::new();
        for backend in
            [Backend::Bubblewrap, Backend::Landlock].into_iter().filter(|it| wanted.is_none_or(|wanted| wanted == *it))
        {
            match Self::start(backend, scratch) {
                Ok(sandbox) => return Ok(sandbox),
                Err(VerifierError::Sandbox(cause)) => causes.push(cause),
                Err(other) => return Err(other),
            }
        }
        Err(VerifierError::NoSandbox(causes.join("; ")))
    }

    fn start(backend: Backend, scratch: &Scratch) -> Result<Self, VerifierError> {
        let missing = || VerifierError::Sandbox("bubblewrap is not installed".to_owned());
        let bubblewrap =
            (backend == Backend::Bubblewrap).then(|| bubblewrap::find().ok_or_else(missing)).transpose()?;
        let mut sandbox = Self { has_overlays: bubblewrap.is_some(), bubblewrap, can_expose: cell::can_mount() };
        let empty = scratch.temporary()?;
        hand_over(empty.path(), script_user())?;
        let probe = Setting::new(empty.path(), "true", PROBE_LIMITS);
        if !sandbox.has_overlays || sandbox.run(scratch, &probe).is_err() {
            sandbox.has_overlays = false;
            sandbox.run(scratch, &probe)?;
        }
        Ok(sandbox)
    }

    pub(crate) fn backend(&self) -> Backend {
        if self.bubblewrap.is_some() { Backend::Bubblewrap } else { Backend::Landlock }
    }

    pub(crate) fn can_reach(&self, path: &Path) -> bool {
        script_user().is_none() || self.can_expose || closed_above(path).is_none()
    }

    /// What a run in place calls this tree.
    pub(crate) fn name_in_place(&self, tree: &Path) -> PathBuf {
        if self.bubblewrap.is_some() { bubblewrap::TREE.into() } else { tree.to_owned() }
    }

    pub(crate) fn run(&self, scratch: &Scratch, setting: &Setting) -> Result<Observed, VerifierError> {
        let (run, cell) = (scratch.temporary()?, scratch.temporary()?);
        let within = |name| cell.path().join(name);
        let is_copied = !setting.in_place && !self.has_overlays;
        let places = Places {
            tree: if is_copied { within("tree") } else { setting.tree.to_owned() },
            layer: (!setting.in_place && self.has_overlays).then(|| within("layer")),
            script: within("script"),
            marks: within("marks"),
            temporary: within("tmp"),
        };
        let seen = if self.bubblewrap.is_some() { &bubblewrap::places() } else { &places };
        let resolve = |text: &[u8]| {
            let text = replace_bytes(text, TREE.as_bytes(), seen.tree.as_os_str().as_bytes());
            replace_bytes(&text, MARKS.as_bytes(), seen.marks.as_os_str().as_bytes())
        };
        for directory in [&places.marks, &places.temporary].into_iter().chain(&places.layer) {
            fs::create_dir(directory)?;
        }
        fs::write(&places.script, format!("{}\n", setting.script))?;
        if is_copied {
            copy_entry(setting.tree, &places.tree)?;
        }
        for file in setting.files {
            let content = resolve(&file.content);
            let content = file.wide.map(|wide| wide.encode(&content)).unwrap_or(content);
            write_entry(places.layer.as_ref().unwrap_or(&places.tree), &file.path, file.kind, &content)?;
        }
        for directory in setting
            .writable
            .iter()
            .map(PathBuf::as_path)
            .chain([cell.path()])
            .chain(setting.in_place.then_some(setting.tree))
        {
            hand_over(directory, script_user())?;
        }
        let plan =
            self.plan(setting, &places, seen, |text| String::from_utf8_lossy(&resolve(text.as_bytes())).into_owned());
        fs::write(run.path().join("plan"), serde_json::to_vec(&plan).map_err(std::io::Error::from)?)?;
        let failed = |cause: &str| {
            VerifierError::Sandbox(format!("{:?}: {}", self.backend(), clip(&fold(cause), 300)).to_lowercase())
        };
        let (ending, output) =
            process::supervise(run.path(), setting.limits.time).map_err(|cause| match cause.kind() {
                ErrorKind::StorageFull => VerifierError::Scratch(cause),
                _ => failed(&cause.to_string()),
            })?;
        if ending != Some(Ending::Exit(0)) && has_less_free(&places.temporary, FREE_BYTES_MIN) {
            return Err(VerifierError::Scratch(ErrorKind::StorageFull.into()));
        }
        let as_text =
            |bytes: &[u8]| String::from_utf8_lossy(bytes).replace(&*seen.tree.to_string_lossy(), bubblewrap::TREE);
        let output = as_text(&output);
        let results = read_files(&places.temporary.join(RESULTS), RESULT_FILES_MAX, RESULT_BYTES_MAX);
        let results = results.into_iter().map(|(name, content)| (name, as_text(&content))).collect();
        let marks = fs::read_dir(&places.marks).into_iter().flatten().flatten().take(MARKS_READ_MAX);
        let marks: Vec<_> = marks.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
        // A sandbox's own failures have exit codes like a script's, so the script's start is what tells them apart.
        match ending {
            Some(ending) if marks.iter().any(|mark| mark == STARTED) => Ok(Observed { ending, output, marks, results }),
            _ => Err(failed(&output)),
        }
    }

    fn plan(&self, setting: &Setting, places: &Places, seen: &Places, resolve: impl Fn(&str) -> String) -> Plan {
        let Setting { before, after, network, .. } = *setting;
        let script = shell_word(&seen.script.to_string_lossy());
        let start =
            format!("exec </dev/null\n: >'{MARKS}/{STARTED}'\n{before}\nsh {script}\nstatus=$?\n{after}\nexit $status");
        let temporary = seen.temporary.to_string_lossy();
        let loopback = if self.bubblewrap.is_some() { "127.0.0.1" } else { "" };
        let usual = [
            ("PATH", "/usr/local/bin:/usr/bin:/bin"),
            ("HOME", &temporary),
            ("TMPDIR", &temporary),
            ("LANG", "C.UTF-8"),
        ];
        let usual = usual.into_iter().chain([
            ("TZ", "UTC"),
            ("NO_COLOR", "1"),
            ("CI", "true"),
            ("PROSECUTE_LOOPBACK", loopback),
        ]);
        let given = setting.environment.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let readable: Vec<_> = system_settings(network).into_iter().chain(setting.readable.iter().cloned()).collect();
        let mut written = vec![places.marks.clone(), places.temporary.clone()];
        written.extend(setting.writable.iter().chain(places.layer.is_none().then_some(&places.tree)).cloned());
        let (sandbox, confinement) = match &self.bubblewrap {
            Some(program) => (bubblewrap::command(program, places, &readable, setting.writable, network), None),
            None => {
                let readable = readable.into_iter().chain([places.script.clone()]).collect();
                (Vec::new(), Some(landlock::Confinement { readable, writable: written.clone(), network }))
            }
        };
        let ours = [&places.tree, &places.script, &places.marks, &places.temporary]
            .into_iter()
            .chain(&places.layer)
            .chain(&self.bubblewrap);
        let exposed = setting.readable.iter().chain(setting.writable).chain(ours).filter(|_| self.can_expose);
        Plan {
            command: sandbox.into_iter().chain(["/bin/sh".to_owned(), "-c".to_owned(), resolve(&start)]).collect(),
            environment: usual.chain(given).map(|(name, value)| (name.to_owned(), resolve(value))).collect(),
            directory: if self.bubblewrap.is_some() { "/".into() } else { places.tree.clone() },
            user: script_user(),
            exposed: exposed.filter(|path| closed_above(path).is_some()).cloned().collect(),
            confinement,
            written,
            started: places.marks.join(STARTED),
            limits: setting.limits,
        }
    }
}
