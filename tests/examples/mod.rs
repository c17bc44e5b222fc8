//! Runs each example by the commands that examples/README.md gives for it.

mod builder;
mod casting;
mod command;
mod criteria;
mod lenses;
mod stages;

use std::path::Path;
use std::process::Command;

use prosecute_testkit::{Api, FakeVendor, KEY};

use crate::support::*;

/// An example's repository, with the README's commands that review it.
struct Example {
    project: Project,
    commands: Vec<&'static str>,
}

impl Example {
    /// Reads the first block of commands in the example's section, and runs the first command, which makes the repository.
    fn named(name: &str) -> Self {
        let section = include_str!("../../examples/README.md")
            .split_once(&format!("\n## {name}\n"))
            .unwrap()
            .1;
        let mut commands: Vec<_> = section.split("```").nth(1).unwrap().lines().skip(1).collect();
        let mut project = Project::bare();
        project.put_on_path(Path::new(env!("CARGO_BIN_EXE_prosecute")).parent().unwrap().into());
        std::fs::remove_dir(project.root()).unwrap();
        let setup = commands.remove(0).replace("../try", "\"$HOME/repo\"");
        let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
        Outcome::of(project.program("sh").args(["-c", &setup]).current_dir(top)).exits(0);
        Self { project, commands }
    }

    /// Prepares one of the README's commands, with these further arguments.
    fn command(&self, index: usize, arguments: &[&str]) -> Command {
        let mut shell = self.project.program("sh");
        shell
            .args([
                "-c",
                &format!("exec {} --format json \"$@\"", self.commands[index]),
                "sh",
            ])
            .args(arguments);
        shell.env("PROSECUTE_MODEL", format!("anthropic/{}", Api::Anthropic.model()));
        shell.envs(["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"].map(|name| (name, KEY)));
        shell
    }

    /// Runs the first reviewing command as a fresh case, and asserts that the vendor rejected no request.
    fn run(&self, vendor: &FakeVendor, arguments: &[&str]) -> Outcome {
        let outcome = Outcome::of(
            self.command(0, arguments)
                .args(["--fresh", "--base-url", &vendor.base_url()]),
        );
        assert_eq!(vendor.rejections(), [""; 0]);
        outcome
    }

    /// Submits to a service with the flags of the first reviewing command.
    fn submit(&self, fleet: &Fleet, arguments: &[&str]) -> Outcome {
        let flags: Vec<_> = self.commands[0].split(' ').skip(2).collect();
        self.project.submit(fleet, &[&flags[..], arguments].concat())
    }
}
