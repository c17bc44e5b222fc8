//! Runs one test body twice: with `prosecute run`, and with `prosecute submit` against a real service.

use std::cell::RefCell;
use std::ops::Deref;
use std::process::Command;

use prosecute_testkit::{Api, FakeVendor};

use super::{Fleet, Outcome, Project};

/// Declares the tests `on_this_machine::NAME` and `in_a_service::NAME` for each function, which takes a [`Host`].
macro_rules! on_both_hosts {
    ($($name:ident),+ $(,)?) => {
        mod on_this_machine {
            $(#[test]
            fn $name() {
                super::$name(crate::support::Host::ThisMachine);
            })+
        }

        mod in_a_service {
            $(#[test]
            fn $name() {
                super::$name(crate::support::Host::Service);
            })+
        }
    };
}
pub(crate) use on_both_hosts;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Host {
    ThisMachine,
    Service,
}

/// A project whose pushes are reviewed on one host.
pub(crate) struct Hosted {
    project: Project,
    service: Option<RefCell<Service>>,
}

struct Service {
    fleet: Fleet,
    /// The vendor's address and the flags that the fleet's one worker was started with.
    worker_arguments: Vec<String>,
}

impl Host {
    pub(crate) fn reviewing(self, project: Project) -> Hosted {
        let service = match self {
            Self::ThisMachine => None,
            Self::Service => {
                let mut fleet = Fleet::with(&[]);
                fleet.verifier(&[]);
                Some(RefCell::new(Service {
                    fleet,
                    worker_arguments: Vec::new(),
                }))
            }
        };
        Hosted { project, service }
    }
}

impl Service {
    /// Replaces the worker, unless it talks to this vendor with these flags already.
    fn use_worker(&mut self, vendor: &FakeVendor, flags: &[&str]) {
        let arguments: Vec<_> = flags
            .iter()
            .map(ToString::to_string)
            .chain([vendor.base_url()])
            .collect();
        if arguments != self.worker_arguments {
            self.fleet.workers.clear();
            self.fleet.worker(vendor, flags);
            self.worker_arguments = arguments;
        }
    }
}

impl Hosted {
    /// Returns `run` or `submit` with these arguments. In a service, a final `--effort LEVEL` goes to the worker.
    pub(crate) fn push_command(&self, vendor: &FakeVendor, arguments: &[&str]) -> Command {
        let Some(service) = &self.service else {
            return self.model_command("run", Api::Anthropic, vendor, arguments);
        };
        let effort_at = arguments
            .iter()
            .position(|argument| *argument == "--effort")
            .unwrap_or(arguments.len());
        let (arguments, worker_flags) = arguments.split_at(effort_at);
        let mut service = service.borrow_mut();
        service.use_worker(vendor, worker_flags);
        let mut command = self.command(&["submit", "--format", "json", "--server", &service.fleet.url()]);
        command.args(arguments);
        command
    }

    pub(crate) fn push(&self, vendor: &FakeVendor, arguments: &[&str]) -> Outcome {
        Outcome::of(&mut self.push_command(vendor, arguments))
    }

    /// Runs a command that takes `--server`, with that flag if the host is a service.
    pub(crate) fn call_on_host(&self, arguments: &[&str]) -> Outcome {
        let mut command = self.command(arguments);
        if let Some(service) = &self.service {
            command.args(["--server", &service.borrow().fleet.url()]);
        }
        Outcome::of(&mut command)
    }
}

impl Deref for Hosted {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}
