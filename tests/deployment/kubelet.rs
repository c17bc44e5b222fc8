//! Starts a Pod's containers as plain processes, with the command, environment and files that Kubernetes would give.
//!
//! Only two things differ from a cluster. Each Pod gets a loopback address, which replaces `0.0.0.0` and the Pod's host
//! names, and a directory, under which its volumes are mounted.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use prosecute_testkit::{NatsServers, Process};
use serde_json::Value;

use super::kubernetes::Kubernetes;
use super::{list, text};
use crate::support::*;

#[derive(Clone)]
pub(super) struct Pod {
    pub(super) name: String,
    pub(super) address: String,
    /// The Pod's template, with both its `metadata` and its `spec`.
    pub(super) template: Value,
}

pub(super) struct Kubelet {
    /// The Pods of all workloads. The NATS servers come first.
    pub(super) pods: Vec<Pod>,
    /// Each host name with the loopback address that replaces it. The Pods' long names come before the Services' names.
    hosts: Vec<(String, String)>,
    /// The cluster's Secrets and ConfigMaps.
    stores: Vec<Value>,
    node: Project,
}

impl Pod {
    /// Returns the Pod's main container.
    pub(super) fn container(&self) -> &Value {
        &self.template["spec"]["containers"][0]
    }

    pub(super) fn is_selected_by(&self, labels: &Value) -> bool {
        labels
            .as_object()
            .unwrap()
            .iter()
            .all(|(name, value)| self.template["metadata"]["labels"][name] == *value)
    }

    /// Returns `ADDRESS:PORT` for a port of the main container, given by its name or its number.
    pub(super) fn socket(&self, port: &Value) -> String {
        let ports = list(&self.container()["ports"]);
        let found = ports
            .iter()
            .find(|declared| declared["name"] == *port || declared["containerPort"] == *port);
        let found = found.unwrap_or_else(|| panic!("{} has no port {port}", self.name));
        format!("{}:{}", self.address, found["containerPort"])
    }
}

impl Kubelet {
    /// Reads the cluster's workloads, and gives each of their Pods an address. No process starts yet.
    pub(super) fn of(cluster: &Kubernetes) -> Self {
        let mut pods = Vec::new();
        let mut hosts = Vec::new();
        let network = fastrand::u16(256..);
        for workload in cluster.objects("statefulsets,deployments") {
            for ordinal in 0..workload["spec"]["replicas"].as_u64().unwrap() {
                let name = format!("{}-{ordinal}", text(&workload["metadata"]["name"]));
                let address = format!("127.{}.{}.{}", network >> 8, network & 255, pods.len() + 1);
                if let Some(service) = workload["spec"]["serviceName"].as_str() {
                    let namespace = text(&workload["metadata"]["namespace"]);
                    hosts.push((format!("{name}.{service}.{namespace}.svc:"), format!("{address}:")));
                }
                pods.push(Pod {
                    name,
                    address,
                    template: workload["spec"]["template"].clone(),
                });
            }
        }
        for service in cluster.objects("services") {
            let pod = pods
                .iter()
                .find(|pod| pod.is_selected_by(&service["spec"]["selector"]))
                .expect("it selects a Pod");
            for port in list(&service["spec"]["ports"]) {
                let name = format!("//{}:{}", text(&service["metadata"]["name"]), port["port"]);
                let address = format!("//{}", pod.socket(&port["targetPort"]));
                hosts.push((name, address));
            }
        }
        let mut node = Project::bare();
        node.put_on_path(Path::new(env!("CARGO_BIN_EXE_prosecute")).parent().unwrap().into());
        node.put_on_path(NatsServers::program_or("trixie").parent().unwrap().into());
        Self {
            pods,
            hosts,
            stores: cluster.objects("secrets,configmaps"),
            node,
        }
    }

    /// Replaces each of the cluster's host names in the text with its loopback address.
    pub(super) fn resolve(&self, text: &str) -> String {
        self.hosts
            .iter()
            .fold(text.to_owned(), |text, (name, address)| text.replace(name, address))
    }

    /// Returns the decoded data of a Secret or a ConfigMap.
    pub(super) fn content(&self, kind: &str, name: &Value) -> BTreeMap<String, String> {
        let store = self
            .stores
            .iter()
            .find(|store| store["kind"] == kind && store["metadata"]["name"] == *name);
        let decoded = |value: &str| match kind {
            "Secret" => String::from_utf8(BASE64_STANDARD.decode(value).unwrap()).unwrap(),
            _ => value.to_owned(),
        };
        let data = store.unwrap_or_else(|| panic!("there is no {kind} {name}"))["data"]
            .as_object()
            .unwrap();
        data.iter()
            .map(|(key, value)| (key.clone(), decoded(text(value))))
            .collect()
    }

    /// Returns a container's variables, with references to Secrets, to the Pod's name and to earlier variables filled in.
    pub(super) fn environment(&self, pod: &Pod, container: &Value) -> BTreeMap<String, String> {
        let mut all: BTreeMap<_, _> = list(&container["envFrom"])
            .iter()
            .flat_map(|source| self.content("Secret", &source["secretRef"]["name"]))
            .collect();
        for variable in list(&container["env"]) {
            let field = &variable["valueFrom"]["fieldRef"]["fieldPath"];
            let secret = &variable["valueFrom"]["secretKeyRef"];
            let value = match variable["value"].as_str() {
                Some(value) => all.iter().fold(value.to_owned(), |value, (name, known)| {
                    value.replace(&format!("$({name})"), known)
                }),
                None if field == "metadata.name" => pod.name.clone(),
                None => self.content("Secret", &secret["name"])[text(&secret["key"])].clone(),
            };
            all.insert(text(&variable["name"]).to_owned(), value);
        }
        all
    }

    /// Writes the files that a container mounts, and prepares its command.
    pub(super) fn command(&self, pod: &Pod, container: &Value) -> Command {
        let root = self.node.home().join(&pod.name).display().to_string();
        let mounts = list(&container["volumeMounts"]);
        // Rewrites the paths and addresses in an argument, a variable or a file, so that they work on this machine.
        let local = |value: &str| {
            // A path is moved only at the start of the value or after a quote. A leading quote makes those cases alike.
            let mut moved = format!("\"{value}");
            for mount in mounts {
                let path = text(&mount["mountPath"]);
                moved = moved.replace(&format!("\"{path}"), &format!("\"{root}{path}"));
            }
            self.resolve(&moved[1..].replace("0.0.0.0", &pod.address))
        };
        for mount in mounts {
            let directory = format!("{root}{}", text(&mount["mountPath"]));
            fs::create_dir_all(&directory).unwrap();
            let volume = list(&pod.template["spec"]["volumes"])
                .iter()
                .find(|volume| volume["name"] == mount["name"]);
            let Some(volume) = volume else { continue };
            let sources = [
                ("Secret", &volume["secret"]["secretName"]),
                ("ConfigMap", &volume["configMap"]["name"]),
            ];
            for (kind, name) in sources.into_iter().filter(|(_, name)| name.is_string()) {
                for (file, content) in self.content(kind, name) {
                    fs::write(Path::new(&directory).join(file), local(&content)).unwrap();
                }
            }
        }
        let mut words = list(&container["command"])
            .iter()
            .chain(list(&container["args"]))
            .map(|word| local(text(word)));
        let mut command = self.node.program(words.next().unwrap());
        command.args(words).envs(
            self.environment(pod, container)
                .iter()
                .map(|(name, value)| (name, local(value))),
        );
        command
    }

    pub(super) fn start(&self, pod: &Pod) -> Process {
        let mut command = self.command(pod, pod.container());
        // On several threads NATS 2.10.27 can lose a race as it starts, and then never speaks to its cluster.
        command.env("GOMAXPROCS", "1");
        Process::start(command)
    }

    /// Waits until each of the Pod's probes succeeds. Every Pod must have a liveness probe and a readiness probe.
    pub(super) fn wait_for_probes(&self, pod: &Pod) {
        let probes =
            ["startupProbe", "livenessProbe", "readinessProbe"].map(|probe| &pod.container()[probe]["httpGet"]);
        assert!(probes[1..].iter().all(|probe| probe.is_object()), "{}", pod.name);
        for probe in probes.into_iter().filter(|probe| probe.is_object()) {
            wait_until(|| self.get(&(pod.socket(&probe["port"]) + text(&probe["path"]))).code == Some(0));
        }
    }

    /// Fetches an address with curl, which exits with 22 if the status is an error.
    pub(super) fn get(&self, address: &str) -> Outcome {
        Outcome::of(
            self.node
                .program("curl")
                .args(["--silent", "--fail", "--max-time", "5", address]),
        )
    }

    /// Runs a Pod that ends by itself, such as a Job's. Returns the outcome of its main container.
    pub(super) fn run(&self, template: &Value) -> Outcome {
        let pod = Pod {
            name: format!("job-{}", fastrand::u32(..)),
            address: String::new(),
            template: template.clone(),
        };
        for container in list(&template["spec"]["initContainers"]) {
            Outcome::of(&mut self.command(&pod, container)).exits(0);
        }
        Outcome::of(&mut self.command(&pod, pod.container()))
    }
}
