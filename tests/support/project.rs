use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use prosecute_testkit::{Api, FakeVendor, KEY};
use serde_json::Value;
use tempfile::TempDir;

const SEARCH_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

pub(crate) const PAGES: &str = "\
def pages(items, size):
    return (items + size - 1) // size


def last_page(items, size):
    return max(pages(items, size), 1)
";
/// The line that [`Project::with_defect`] brings in. It drops a last page that is not full.
pub(crate) const DEFECT: &str = "return items // size";
pub(crate) const SOUND: &str = "return (items + size - 1) // size";

pub(crate) struct Project {
    home: TempDir,
    /// Directories that come first on PATH.
    programs: Vec<PathBuf>,
    /// Whether the tests run as root, and the binary must not.
    drops_root: bool,
}

pub(crate) const SANDBOXES: [&str; 2] = ["bubblewrap", "landlock"];
const NOBODY: u32 = 65534;

impl Project {
    /// A directory that is no repository.
    pub(crate) fn bare() -> Self {
        let project = Self { home: tempfile::tempdir().unwrap(), programs: Vec::new(), drops_root: false };
        // As a real home is, which a script that runs as another user could not enter.
        fs::set_permissions(project.home(), fs::Permissions::from_mode(0o700)).unwrap();
        fs::create_dir(project.root()).unwrap();
        project
    }

    /// A repository with these files on `main`, and the branch `topic` checked out.
    pub(crate) fn with(files: &[(&str, &str)]) -> Self {
        let project = Self::bare();
        project.git(&["init", "--initial-branch=main"]);
        files.iter().for_each(|(path, content)| project.write(path, content));
        project.commit("Start");
        project.git(&["switch", "--create", "topic"]);
        project
    }

    pub(crate) fn with_defect() -> Self {
        Self::with_defect_and(&[])
    }

    /// The files are in base.
    pub(crate) fn with_defect_and(files: &[(&str, &str)]) -> Self {
        let project = Self::with(&[&[("pager.py", PAGES)], files].concat());
        project.write("pager.py", PAGES.replace(SOUND, DEFECT));
        project
    }

    /// From now on the home, and all that runs in it, belong to an ordinary user.
    pub(crate) fn for_ordinary_user(mut self) -> Self {
        if rustix::process::geteuid().is_root() {
            Outcome::of(Command::new("chown").args(["-Rh", &format!("{NOBODY}:{NOBODY}")]).arg(self.home())).exits(0);
            self.drops_root = true;
        }
        self
    }

    /// Links where it can, so call it after [`for_ordinary_user`](Self::for_ordinary_user), which would change the originals.
    pub(crate) fn mirror(&self, from: &Path, name: &str) -> PathBuf {
        let to = self.home().join(name);
        let copy = |how| {
            Command::new("cp")
                .args([how, "--no-target-directory"])
                .arg(from)
                .arg(&to)
                .output()
                .unwrap()
                .status
                .success()
        };
        assert!(to.exists() || copy("-al") || copy("-a"), "cannot copy {}", from.display());
        to
    }

    pub(crate) fn put_on_path(&mut self, directory: PathBuf) {
        self.programs.push(directory);
    }

    pub(crate) fn write_executable(&self, path: &str, content: &str) {
        self.write(path, content);
        fs::set_permissions(self.root().join(path), fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub(crate) fn replace(&self, path: &str, from: &str, to: &str) {
        let text = fs::read_to_string(self.root().join(path)).unwrap();
        assert!(text.contains(from), "{path} has no {from}");
        self.write(path, text.replacen(from, to, 1));
    }

    /// Puts this machine's Rust toolchain under the home directory, and on PATH.
    pub(crate) fn install_rust(&mut self) {
        let sysroot = Outcome::of(Command::new("rustc").args(["--print", "sysroot"])).exits(0).stdout;
        fs::create_dir(self.home().join("toolchain")).unwrap();
        self.mirror(&Path::new(sysroot.trim()).join("lib"), "toolchain/lib");
        self.put_on_path(self.mirror(&Path::new(sysroot.trim()).join("bin"), "toolchain/bin"));
    }

    /// A push that has nothing to do with the defect.
    pub(crate) fn move_lines(&self) {
        self.replace("pager.py", "def pages(", "# One more line.\ndef pages(");
    }

    /// With this machine's own environment, which knows the way to the package registries.
    pub(crate) fn fetch(&self, script: &str) {
        Outcome::of(Command::new("sh").args(["-ec", script]).env("PROJECT_HOME", self.home()).current_dir(self.root()))
            .exits(0);
    }

    pub(crate) fn home(&self) -> &Path {
        self.home.path()
    }

    pub(crate) fn root(&self) -> PathBuf {
        self.home().join("repo")
    }

    pub(crate) fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.root().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub(crate) fn commit(&self, message: &str) {
        self.git(&["add", "--all"]);
        self.git(&["commit", "--allow-empty", "--message", message]);
    }

    pub(crate) fn git(&self, arguments: &[&str]) -> String {
        let identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"];
        let output = self.program("git").args(identity).args(arguments).output().unwrap();
        assert!(output.status.success(), "git {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// With a cleared environment, so that no key of this machine can be used.
    pub(crate) fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        if self.drops_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        let search_path =
            self.programs.iter().map(|directory| format!("{}:", directory.display())).collect::<String>() + SEARCH_PATH;
        command.env_clear().env("PATH", search_path).env("HOME", self.home()).env("GIT_CONFIG_NOSYSTEM", "1");
        command.current_dir(self.root()).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let built = Path::new(env!("CARGO_BIN_EXE_prosecute"));
        let mut command =
            self.program(if self.drops_root { self.mirror(built, "prosecute") } else { built.to_owned() });
        command.envs(["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"].map(|name| (name, KEY))).args(arguments);
        command
    }

    /// For commands that name no vendor, or take it from a stored case.
    pub(crate) fn call(&self, arguments: &[&str]) -> Outcome {
        Outcome::of(&mut self.command(arguments))
    }

    /// As if no case had come before it.
    pub(crate) fn run_command(&self, api: Api, vendor: &FakeVendor, arguments: &[&str]) -> Command {
        self.model_command("run", api, vendor, &[arguments, &["--fresh"]].concat())
    }

    /// With its result in JSON unless the arguments ask for text.
    pub(crate) fn model_command(&self, name: &str, api: Api, vendor: &FakeVendor, arguments: &[&str]) -> Command {
        let provider = match api {
            Api::Anthropic => "anthropic",
            Api::OpenAi => "openai",
            Api::Gemini => "gemini",
            Api::Chat => "compat",
        };
        let mut command = self.command(&[name, "--base-url", &vendor.base_url(), "--model"]);
        command.arg(format!("{provider}/{}", api.model())).args(arguments);
        if api == Api::Chat {
            command.args(["--price", "1,3"]);
        }
        if !arguments.contains(&"--format") {
            command.args(["--format", "json"]);
        }
        command
    }

    pub(crate) fn run_on(&self, api: Api, vendor: &FakeVendor, arguments: &[&str]) -> Outcome {
        let outcome = Outcome::of(&mut self.run_command(api, vendor, arguments));
        assert_eq!(vendor.rejections(), [""; 0], "{api:?} rejected a request");
        outcome
    }

    pub(crate) fn run(&self, vendor: &FakeVendor, arguments: &[&str]) -> Outcome {
        self.run_on(Api::Anthropic, vendor, arguments)
    }

    /// Runs under a cap on time that ends the case soon after its first call, and returns the vendor that got that call.
    /// On a busy machine the cap can pass before any call is made. Such a run proves nothing, so it is repeated with more time.
    pub(crate) fn run_out_of_time(
        &self,
        api: Api,
        start_vendor: impl Fn() -> FakeVendor,
        arguments: &[&str],
    ) -> (Outcome, FakeVendor) {
        for time in ["2s", "8s", "30s"] {
            let vendor = start_vendor();
            let outcome = self.run_on(api, &vendor, &[arguments, &["--max-time", time]].concat());
            if !vendor.requests().is_empty() {
                return (outcome, vendor);
            }
        }
        panic!("no run made a call before its time was up");
    }

    /// The files of `--dry-run`, as `status path` with the reason for leaving it out.
    pub(crate) fn planned(&self, arguments: &[&str]) -> Vec<String> {
        let plan = self.call(&[&["run", "--dry-run", "--format", "json"], arguments].concat()).exits(0).json();
        let words = |file: &Value| {
            ["status", "path", "left_out"].iter().filter_map(|it| file[it].as_str()).collect::<Vec<_>>().join(" ")
        };
        plan["files"].as_array().unwrap().iter().map(words).collect()
    }
}

pub(crate) struct Outcome {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Outcome {
    pub(crate) fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.stderr, self.stdout);
        self
    }

    /// On either stream, however the lines were wrapped.
    #[track_caller]
    pub(crate) fn says(self, words: &str) -> Self {
        let all = format!("{} {}", self.stdout, self.stderr).split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(all.contains(words), "no {words:?} in:\n{}\n{}", self.stderr, self.stdout);
        self
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{}\n{}", self.stderr, self.stdout))
    }

    /// Each finding as its status, with its evidence or the reason for its death.
    #[track_caller]
    pub(crate) fn finds(self, expected: &[&str]) -> Self {
        let words = |it: &Value| {
            ["status", "evidence", "kill_reason"]
                .iter()
                .filter_map(|field| it[field].as_str())
                .collect::<Vec<_>>()
                .join(" ")
        };
        let found: Vec<_> = self.json()["findings"].as_array().unwrap().iter().map(words).collect();
        assert_eq!(found, expected, "\n{}", self.stdout);
        self
    }

    /// It is blocked by one finding, which is undecided for this cause.
    #[track_caller]
    pub(crate) fn blocks_as_undecided(self, cause: &str) -> Self {
        let outcome = self.exits(1).finds(&["undecided"]);
        let (report, finding) = (outcome.json(), outcome.finding());
        assert_eq!([&report["reason_code"], &finding["cause"]], ["undecided-finding", cause], "\n{}", outcome.stdout);
        assert!(finding["remedy"].as_str().is_some_and(|remedy| !remedy.is_empty()));
        outcome
    }

    pub(crate) fn finding(&self) -> Value {
        self.json()["findings"][0].take()
    }
}

/// Checks that newer JSON has all that older JSON had. A release may add fields, but never changes or removes one.
#[track_caller]
pub(crate) fn assert_holds(newer: &Value, older: &Value) {
    match (newer, older) {
        (_, Value::Object(fields)) => {
            for (name, value) in fields {
                assert_holds(&newer[name], value);
            }
        }
        (Value::Array(newer), Value::Array(older)) if newer.len() == older.len() => {
            for (newer, older) in newer.iter().zip(older) {
                assert_holds(newer, older);
            }
        }
        _ => assert_eq!(newer, older),
    }
}
