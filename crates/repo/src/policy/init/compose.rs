//! Reads Compose files, and finds what they say of one project.

use prosecute_ecosystem::paths::{directory_of, join, resolve};
use serde_json::{Value, json};

use super::servers::Container;
use super::variables::{Variables, hosts_in, server_of_url};
use super::{Directories, Files, yaml};

/// The directories of a project in which its Compose files are looked for.
const PLACES: [&str; 3] = ["", "docker", ".devcontainer"];
/// The files that are laid over the main file, in this order.
const OVERLAYS: [&str; 3] = [".override", ".ci", ".test"];
/// The variants that serve if there is no main file.
const SUBSTITUTES: [&str; 3] = [".dev", ".local", ".example"];

/// The merged Compose files of one directory.
pub(super) struct Compose {
    pub(super) paths: Vec<String>,
    /// The directory that the files are for. They lie there, or in one of its [`PLACES`].
    pub(super) home: String,
    services: Vec<Service>,
}

struct Service {
    container: Container,
    /// The directories that the service is built from, or mounts as its source.
    sources: Vec<String>,
    depends_on: Vec<String>,
    env_files: Vec<String>,
}

/// The part of the Compose files that runs a project.
#[derive(Default)]
pub(super) struct Usage {
    /// Whether the files lie in the project's directory, but give their servers only to other projects.
    pub(super) is_for_others: bool,
    /// The containers of the servers that the project uses.
    pub(super) servers: Vec<Container>,
    pub(super) variables: Variables,
    pub(super) env_files: Vec<String>,
}

impl Compose {
    /// Reads the files of the project's directory, or else those of the nearest directory above it.
    pub(super) fn nearest(files: &Files, project: &str) -> Option<Self> {
        let mut homes = std::iter::successors(Some(project), |home| (!home.is_empty()).then(|| directory_of(home)));
        homes.find_map(|home| PLACES.iter().find_map(|place| Self::read(files, home, place)))
    }

    fn read(files: &Files, home: &str, place: &str) -> Option<Self> {
        let directory = resolve(home, place)?;
        let find = |variant: &str| {
            let names =
                ["compose", "docker-compose"].map(|stem| ["yaml", "yml"].map(|end| format!("{stem}{variant}.{end}")));
            let mut paths = names.as_flattened().iter().map(|name| join(&directory, name));
            paths.find(|path| files.paths.contains(path.as_str()))
        };
        let main = find("").or_else(|| SUBSTITUTES.into_iter().find_map(find));
        let paths: Vec<_> = main.into_iter().chain(OVERLAYS.into_iter().filter_map(find)).collect();
        if paths.is_empty() {
            return None;
        }
        let mut merged = json!({});
        for path in &paths {
            let document = yaml::read(files, path);
            if !document.is_null() && !document["services"].is_object() {
                files.warn(format!(
                    "Nothing is proposed from {path}, which has no `services` at its top; add any that the tests need \
                     to prosecute.toml"
                ));
            }
            for (name, service) in yaml::entries(&document["services"]).filter(|(_, service)| service.is_object()) {
                // Compose merges variables by name, even where they are written as a list.
                let mut service = service.clone();
                service["environment"] = json!(yaml::variables(&service["environment"]));
                yaml::merge(&mut merged[name], &service);
            }
        }
        let services = yaml::entries(&merged).map(|(name, service)| Service::read(&directory, name, service));
        Some(Self {
            services: services.collect(),
            home: home.to_owned(),
            paths,
        })
    }

    pub(super) fn containers(&self) -> impl Iterator<Item = &Container> {
        self.services.iter().map(|service| &service.container)
    }

    /// Returns what the files say of the project. If the files build no other project, all their servers are for the
    /// project in [`Self::home`].
    pub(super) fn usage(&self, project: &str, directories: &Directories) -> Usage {
        let applications = || {
            self.services
                .iter()
                .filter(|service| service.container.server.is_none())
        };
        let built: Vec<_> = applications()
            .filter_map(|service| Some((service, service.project(directories)?)))
            .collect();
        let is_only_project = self.home == project && built.iter().all(|(_, built)| *built == project);
        let mut candidates: Vec<_> = built
            .iter()
            .filter(|(_, built)| *built == project)
            .map(|built| built.0)
            .collect();
        if candidates.is_empty() && is_only_project {
            // No service is built from the project, but one may run its published image. Such a service is told from an
            // unrelated tool by having the URL of a database or a cache.
            candidates.extend(applications().filter(|service| service.has_url_of_server()));
        }
        let servers = || self.containers().filter(|container| container.server.is_some());
        let uses_server = |service: &&&Service| servers().any(|server| service.uses(server));
        let application = candidates.iter().find(uses_server).or(candidates.first());
        let is_used = |server: &&Container| is_only_project || application.is_some_and(|service| service.uses(server));
        let used: Vec<_> = servers().filter(is_used).cloned().collect();
        Usage {
            is_for_others: self.home == project && !is_only_project && used.is_empty(),
            servers: used,
            variables: application
                .map(|service| service.container.variables.clone())
                .unwrap_or_default(),
            env_files: application.map(|service| service.env_files.clone()).unwrap_or_default(),
        }
    }
}

impl Service {
    fn read(directory: &str, name: &str, service: &Value) -> Self {
        let build = &service["build"];
        let context = yaml::short_or(build, "context").or_else(|| build.is_object().then(|| ".".to_owned()));
        let context = context.and_then(|context| resolve(directory, &context));
        let dockerfile = context.as_ref().zip(build["dockerfile"].as_str());
        let beside_dockerfile = dockerfile.and_then(|(context, file)| resolve(context, directory_of(file)));
        let mount = yaml::items(&service["volumes"]).iter().find_map(|volume| {
            let volume = yaml::short_or(volume, "source")?;
            let source = volume.split(':').next()?.trim_end_matches('/');
            matches!(source, "." | "..").then(|| resolve(directory, source))?
        });
        let listed = yaml::items(&service["depends_on"]).iter().filter_map(yaml::scalar);
        let mapped = yaml::entries(&service["depends_on"]).map(|(name, _)| name.clone());
        let env_file = |file| resolve(directory, &yaml::short_or(file, "path")?);
        Self {
            container: Container::read(name, service, yaml::variables(&service["environment"])),
            sources: context.into_iter().chain(beside_dockerfile).chain(mount).collect(),
            depends_on: listed.chain(mapped).collect(),
            env_files: yaml::items(&service["env_file"]).iter().filter_map(env_file).collect(),
        }
    }

    /// Returns the directory of the project that the service runs.
    fn project<'a>(&self, directories: &'a Directories) -> Option<&'a str> {
        let owners = self.sources.iter().filter_map(|source| directories.owner(source));
        owners.max_by_key(|directory| directory.len())
    }

    fn uses(&self, server: &Container) -> bool {
        let named = hosts_in(&self.container.variables);
        let mut hosts = self.depends_on.iter().chain(&named);
        hosts.any(|host| server.hosts.contains(host))
    }

    fn has_url_of_server(&self) -> bool {
        let mut values = self.container.variables.values();
        values.any(|value| server_of_url(value).is_some())
    }
}
