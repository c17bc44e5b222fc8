use std::path::PathBuf;
use std::process::Command;

use prosecute_testkit::{Api, FakeVendor, NatsServers, Process, free_port, wait_until};
use serde_json::Value;

use super::{Outcome, Project};

pub(crate) const WEBHOOK_SECRET: &str = "whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYX";
pub(crate) const ROUTING_KEY: &str = "0123456789abcdef0123456789abcdef";

/// The real binary in each role, on real NATS.
pub(crate) struct Fleet {
    pub(crate) coordinators: Vec<Process>,
    pub(crate) workers: Vec<Process>,
    pub(crate) verifiers: Vec<Process>,
    pub(crate) nats: NatsServers,
    /// The operator's machine, which holds no repository.
    pub(crate) machine: Project,
    ports: Vec<u16>,
}

pub(crate) struct RpcReply {
    pub(crate) status: u16,
    pub(crate) body: String,
}

impl RpcReply {
    #[track_caller]
    pub(crate) fn is(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        serde_json::from_str(&self.body).unwrap_or(Value::String(self.body))
    }
}

impl Fleet {
    pub(crate) fn on(nats: NatsServers) -> Self {
        let (machine, none) = (Project::bare(), Vec::new);
        Self { coordinators: none(), workers: none(), verifiers: none(), nats, machine, ports: Vec::new() }
    }

    /// One server, and one coordinator with these arguments.
    pub(crate) fn with(arguments: &[&str]) -> Self {
        let mut fleet = Self::on(NatsServers::start(1));
        fleet.coordinator(arguments);
        fleet
    }

    /// The same, with this as its `teams.toml`.
    pub(crate) fn with_teams(teams: &str, arguments: &[&str]) -> Self {
        let mut fleet = Self::on(NatsServers::start(1));
        fleet.machine.write("teams.toml", teams);
        fleet.coordinator(&[&["--teams", "teams.toml"], arguments].concat());
        fleet
    }

    /// And a worker and a verifier.
    pub(crate) fn serving(vendor: &FakeVendor, arguments: &[&str]) -> Self {
        let mut fleet = Self::with(arguments);
        fleet.worker(vendor, &[]).verifier(&[]);
        fleet
    }

    pub(crate) fn role(&self, role: &str, arguments: &[&str]) -> Command {
        let mut command = self.machine.command(&[role, "--nats", &self.nats.url()]);
        command
            .args(arguments)
            .env("PROSECUTE_WEBHOOK_SECRET", WEBHOOK_SECRET)
            .env("PROSECUTE_PAGERDUTY_KEY", ROUTING_KEY);
        // What a killed verifier leaves goes with the test.
        command.env("TMPDIR", self.nats.directory());
        command
    }

    pub(crate) fn state_dir(&self, coordinator: usize) -> PathBuf {
        self.machine.home().join(format!("coordinator-{coordinator}"))
    }

    pub(crate) fn coordinator(&mut self, arguments: &[&str]) -> &mut Self {
        self.start_coordinator(self.role("coordinator", arguments))
    }

    /// Starts one more coordinator from this command, and waits until it is ready.
    pub(crate) fn start_coordinator(&mut self, command: Command) -> &mut Self {
        let index = self.ports.len();
        self.ports.push(free_port());
        self.coordinators.push(self.spawn_coordinator(index, command));
        self.wait_until_ready(index);
        self
    }

    /// Starts a coordinator on the port and in the state directory of one that the test has killed.
    pub(crate) fn replace_coordinator(&mut self, index: usize, arguments: &[&str]) {
        self.coordinators[index] = self.spawn_coordinator(index, self.role("coordinator", arguments));
        self.wait_until_ready(index);
    }

    fn spawn_coordinator(&self, index: usize, mut command: Command) -> Process {
        command.args(["--listen", &format!("127.0.0.1:{}", self.ports[index])]);
        command.arg("--state-dir").arg(self.state_dir(index));
        Process::start(command)
    }

    pub(crate) fn wait_until_ready(&self, coordinator: usize) {
        wait_until(|| self.http_at(coordinator, "/readyz", &[]).status == 200);
    }

    pub(crate) fn worker_command(&self, vendor: &FakeVendor, arguments: &[&str]) -> Command {
        let mut command = self.role("worker", &["--base-url", &vendor.base_url()]);
        if !arguments.contains(&"--model") {
            command.args(["--model", &format!("anthropic/{}", Api::Anthropic.model())]);
        }
        command.args(arguments);
        command
    }

    pub(crate) fn worker(&mut self, vendor: &FakeVendor, arguments: &[&str]) -> &mut Self {
        self.workers.push_mut(Process::start(self.worker_command(vendor, arguments))).wait_for("serving");
        self
    }

    pub(crate) fn verifier(&mut self, arguments: &[&str]) -> &mut Self {
        self.verifiers.push_mut(Process::start(self.role("verifier", arguments))).wait_for("serving");
        self
    }

    pub(crate) fn url_of(&self, coordinator: usize) -> String {
        format!("http://127.0.0.1:{}", self.ports[coordinator])
    }

    /// All coordinators, joined by commas.
    pub(crate) fn url(&self) -> String {
        (0..self.ports.len()).map(|index| self.url_of(index)).collect::<Vec<_>>().join(",")
    }

    /// By curl, which shares nothing with our client.
    pub(crate) fn http_at(&self, coordinator: usize, path: &str, arguments: &[&str]) -> RpcReply {
        let mut curl = self.machine.program("curl");
        curl.args(["--silent", "--max-time", "100", "--write-out", "%{http_code}"]).args(arguments);
        let mut body =
            String::from_utf8_lossy(&curl.arg(self.url_of(coordinator) + path).output().unwrap().stdout).into_owned();
        RpcReply { status: body.split_off(body.len() - 3).parse().unwrap(), body }
    }

    pub(crate) fn http(&self, path: &str, arguments: &[&str]) -> RpcReply {
        self.http_at(0, path, arguments)
    }

    pub(crate) fn open_cases(&self) -> Vec<String> {
        let list = self.http("/v1/cases?state=open", &[]).is(200);
        list["cases"].as_array().unwrap().iter().map(|case| case["case"].as_str().unwrap().to_owned()).collect()
    }
}

impl Project {
    /// A command on the service, with its result in JSON unless the arguments name a format.
    pub(crate) fn on_service(&self, fleet: &Fleet, arguments: &[&str]) -> Command {
        let mut command = self.command(arguments);
        command.args(["--server", &fleet.url()]);
        // As if no case had come before it.
        command.args((arguments[0] == "submit").then_some("--fresh"));
        if !arguments.contains(&"--format") {
            command.args(["--format", "json"]);
        }
        command
    }

    pub(crate) fn submit(&self, fleet: &Fleet, arguments: &[&str]) -> Outcome {
        Outcome::of(&mut self.on_service(fleet, &[&["submit"], arguments].concat()))
    }

    /// As the team whose token is `TEAM-token`.
    pub(crate) fn call_as(&self, team: &str, fleet: &Fleet, arguments: &[&str]) -> Outcome {
        Outcome::of(self.on_service(fleet, arguments).env("PROSECUTE_TOKEN", format!("{team}-token")))
    }

    pub(crate) fn start_submitting(&self, fleet: &Fleet, arguments: &[&str]) -> std::process::Child {
        self.on_service(fleet, &[&["submit"], arguments].concat()).spawn().unwrap()
    }
}

pub(crate) fn outcome(child: std::process::Child) -> Outcome {
    child.wait_with_output().unwrap().into()
}
