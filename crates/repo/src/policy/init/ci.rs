//! Reads the jobs of GitHub Actions and GitLab CI into one form.

use std::sync::LazyLock;

use prosecute_ecosystem::paths::{directory_of, resolve};
use regex::Regex;
use serde_json::{Value, json};

use super::servers::{Container, Server};
use super::shell::{self, Command};
use super::{Files, yaml};

const GITHUB_DIRECTORY: &str = ".github/workflows";
const GITLAB_FILE: &str = ".gitlab-ci.yml";
const WORKFLOWS_MAX: usize = 100;
const JOBS_OF_A_FILE_MAX: usize = 200;
/// The most templates and references that are followed for one GitLab job. They may form a cycle.
const TEMPLATES_MAX: usize = 32;

pub(super) struct Job {
    /// The path of the file that defines the job.
    pub(super) path: String,
    pub(super) containers: Vec<Container>,
    pub(super) commands: Vec<Command>,
}

pub(super) fn jobs(files: &Files) -> Vec<Job> {
    let is_workflow =
        |path: &&&str| directory_of(path) == GITHUB_DIRECTORY && (path.ends_with(".yml") || path.ends_with(".yaml"));
    let mut jobs = Vec::new();
    for path in files.paths.iter().filter(is_workflow).take(WORKFLOWS_MAX) {
        let workflow = yaml::read(files, path);
        let own = yaml::entries(&workflow["jobs"]).take(JOBS_OF_A_FILE_MAX);
        jobs.extend(own.map(|(_, job)| github_job(path, &workflow, job)));
    }
    let pipeline = yaml::read(files, GITLAB_FILE);
    let own = yaml::entries(&pipeline).filter(|(name, _)| !name.starts_with('.'));
    jobs.extend(
        own.take(JOBS_OF_A_FILE_MAX)
            .filter_map(|(_, job)| gitlab_job(&pipeline, job)),
    );
    jobs
}

fn github_job(path: &str, workflow: &Value, job: &Value) -> Job {
    let variables = |holder: &Value| {
        let mut variables = yaml::variables(&holder["env"]);
        variables
            .values_mut()
            .for_each(|value| *value = without_known_expressions(value));
        variables
    };
    let container = |(name, service): (&String, &Value)| Container::read(name, service, variables(service));
    let mut containers: Vec<_> = yaml::entries(&job["services"]).map(container).collect();
    let mut commands = Vec::new();
    for step in yaml::items(&job["steps"]) {
        // Such a step runs in only some variants of the job, so the tests can do without it.
        let is_optional = step["if"]
            .as_str()
            .is_some_and(|condition| condition.contains("matrix."));
        let script = without_known_expressions(step["run"].as_str().unwrap_or_default());
        if !is_optional {
            containers.extend(started_servers(step["uses"].as_str().unwrap_or(&script)));
        }
        let places = [step, &job["defaults"]["run"], &workflow["defaults"]["run"]];
        let directory = places.iter().find_map(|place| place["working-directory"].as_str());
        let Some(directory) = resolve("", &without_known_expressions(directory.unwrap_or_default())) else {
            continue;
        };
        let exported = [workflow, job, &job["container"], step].into_iter().flat_map(variables);
        commands.extend(shell::commands(&script, directory, exported.collect()));
    }
    Job {
        path: path.to_owned(),
        containers,
        commands,
    }
}

/// Replaces those expressions of GitHub Actions whose meaning in the sandbox is known.
fn without_known_expressions(text: &str) -> String {
    static RULES: LazyLock<[(Regex, &str); 4]> = LazyLock::new(|| {
        [
            (
                r#"\$\{\{\s*job\.services\.[\w-]+\.ports\[['"]?(\d+)['"]?\]\s*\}\}"#,
                "$1",
            ),
            (r"\$\{\{\s*env\.(\w+)\s*\}\}", "$${$1}"),
            (r"^\$\{\{\s*github\.workspace\s*\}\}", "."),
            // The name of a program may end in the version that the job tries.
            (r"(?m)^(\s*[a-z]+)\$\{\{\s*matrix\.[\w-]+\s*\}\} ", "$1 "),
        ]
        .map(|(pattern, replacement)| (Regex::new(pattern).expect("a fixed pattern"), replacement))
    });
    let apply = |text: String, (pattern, replacement): &(Regex, &str)| pattern.replace_all(&text, *replacement).into();
    RULES.iter().fold(text.to_owned(), apply)
}

/// Returns the servers that a script starts on the runner itself, or that an action is named for.
fn started_servers(step: &str) -> Vec<Container> {
    static START: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"systemctl start (\w+)|(?:service |init\.d/)(\w+) start|^[\w-]+/(?:actions?-)?(?:setup-)?([a-z]+)(?:-github)?(?:-action)?@";
        Regex::new(pattern).expect("a fixed pattern")
    });
    let names = START.captures_iter(step).map(|found| found.extract::<1>().1[0]);
    let container = |server| Container {
        server: Some(server),
        ..Container::default()
    };
    names.filter_map(Server::named).map(container).collect()
}

/// Reads a GitLab job. Returns None if this entry of the pipeline is not a job.
fn gitlab_job(pipeline: &Value, job: &Value) -> Option<Job> {
    let mut merged = json!({});
    for layer in templates(pipeline, job).into_iter().rev() {
        yaml::merge(&mut merged, layer);
    }
    merged.get("script")?;
    let inherited = |key| {
        let holders = [&merged, &pipeline["default"], pipeline];
        holders
            .into_iter()
            .find_map(|holder| holder.get(key))
            .unwrap_or(&Value::Null)
    };
    let holders = [pipeline, &merged].into_iter();
    let variables = holders.flat_map(|holder| yaml::variables(&holder["variables"]));
    let script = gitlab_script(pipeline, inherited("before_script")) + &gitlab_script(pipeline, &merged["script"]);
    Some(Job {
        path: GITLAB_FILE.to_owned(),
        containers: yaml::items(inherited("services"))
            .iter()
            .filter_map(gitlab_service)
            .collect(),
        commands: shell::commands(&script, String::new(), variables.collect()),
    })
}

/// Returns the job and all that it extends. An earlier item takes precedence over a later one.
fn templates<'a>(pipeline: &'a Value, job: &'a Value) -> Vec<&'a Value> {
    let mut layers = Vec::new();
    let mut pending = vec![job];
    while layers.len() < TEMPLATES_MAX
        && let Some(layer) = pending.pop()
    {
        let names = yaml::items(&layer["extends"]).iter().filter_map(Value::as_str);
        pending.extend(names.filter_map(|name| pipeline.get(name)));
        layers.push(layer);
    }
    layers
}

/// Joins the lines of a script. A nested list is an anchor's lines, or else the path that a `!reference` tag names.
fn gitlab_script(pipeline: &Value, script: &Value) -> String {
    let mut text = String::new();
    let mut pending = vec![script];
    let mut references = 0;
    while let Some(item) = pending.pop() {
        let Value::Array(items) = item else {
            text += item.as_str().unwrap_or_default();
            text.push('\n');
            continue;
        };
        let target = items.iter().try_fold(pipeline, |holder, key| holder.get(key.as_str()?));
        match target {
            Some(target) if references < TEMPLATES_MAX => {
                references += 1;
                pending.push(target);
            }
            Some(_) => {}
            None => pending.extend(items.iter().rev()),
        }
    }
    text
}

/// A service is reached by its aliases, and by the name of its image with each slash replaced.
fn gitlab_service(service: &Value) -> Option<Container> {
    let image = yaml::short_or(service, "name")?;
    let name = image.split(':').next()?;
    let aliases = service["alias"].as_str().unwrap_or_default().split([',', ' ']);
    let aliases = aliases.filter(|alias| !alias.is_empty()).map(str::to_owned);
    Some(Container {
        server: Server::of_image(&image),
        hosts: aliases
            .chain(["-", "__"].map(|separator| name.replace('/', separator)))
            .collect(),
        ports: Vec::new(),
        variables: yaml::variables(&service["variables"]),
    })
}
