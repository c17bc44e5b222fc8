//! Starts a Pod's containers as plain processes, with the command, environment and files that Kubernetes would give.
//!
//! All that is changed: each Pod has a loopback address for `0.0.0.0` and for its names, and a directory for its mounts.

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
    /// With its metadata.
    pub(super) template: Value,
}

pub(super) struct Kubelet {
    /// NATS comes first.
    pub(super) pods: Vec<Pod>,
    /// The longest first.
    hosts: Vec<(String, String)>,
    stores: Vec<Value>,
    node: Project,
}

impl Pod {
    pub(super) fn container(&self) -> &Value {
        &self.template["spec"]["containers"][0]
    }

    pub(super) fn is_selected_by(&self, labels: &Value) -> bool {
        labels.as_object().unwrap().iter().all(|(name, value)| self.template["metadata"]["labels"][name] == *value)
    }

    pub(super) fn socket(&self, port: &Value) -> String {
        let found =
            list(&self.container()["ports"]).iter().find(|it| it["name"] == *port || it["containerPort"] == *port);
        format!(
            "{}:{}",
            self.address,
            found.unwrap_or_else(|| panic!("{} has no port {port}", self.name))["containerPort"]
        )
    }
}

impl Kubelet {
    pub(super) fn of(cluster: &Kubernetes) -> Self {
        let (mut pods, mut hosts, network) = (Vec::new(), Vec::new(), fastrand::u16(256..));
        for workload in cluster.objects("statefulsets,deployments") {
            for ordinal in 0..workload["spec"]["replicas"].as_u64().unwrap() {
                let name = format!("{}-{ordinal}", text(&workload["metadata"]["name"]));
                let address = format!("127.{}.{}.{}", network >> 8, network & 255, pods.len() + 1);
                hosts.extend(workload["spec"]["serviceName"].as_str().map(|it| {
                    (format!("{name}.{it}.{}.svc:", text(&workload["metadata"]["namespace"])), format!("{address}:"))
                }));
                pods.push(Pod { name, address, template: workload["spec"]["template"].clone() });
            }
        }
        for service in cluster.objects("services") {
            let pod =
                pods.iter().find(|pod| pod.is_selected_by(&service["spec"]["selector"])).expect("it selects a Pod");
            let host = |port: &Value| {
                (
                    format!("//{}:{}", text(&service["metadata"]["name"]), port["port"]),
                    format!("//{}", pod.socket(&port["targetPort"])),
                )
            };
            hosts.extend(list(&service["spec"]["ports"]).iter().map(host));
        }
        let mut node = Project::bare();
        node.put_on_path(Path::new(env!("CARGO_BIN_EXE_prosecute")).parent().unwrap().into());
        node.put_on_path(NatsServers::program_or("trixie").parent().unwrap().into());
        Self { pods, hosts, stores: cluster.objects("secrets,configmaps"), node }
    }

    pub(super) fn resolve(&self, text: &str) -> String {
        self.hosts.iter().fold(text.to_owned(), |text, (name, address)| text.replace(name, address))
    }

    pub(super) fn content(&self, kind: &str, name: &Value) -> BTreeMap<String, String> {
        let store = self.stores.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == *name);
        let decoded = |value: &str| match kind {
            "Secret" => String::from_utf8(BASE64_STANDARD.decode(value).unwrap()).unwrap(),
            _ => value.to_owned(),
        };
        let data = store.unwrap_or_else(|| panic!("there is no {kind} {name}"))["data"].as_object().unwrap();
        data.iter().map(|(key, value)| (key.clone(), decoded(text(value)))).collect()
    }

    pub(super) fn environment(&self, pod: &Pod, container: &Value) -> BTreeMap<String, String> {
        let mut all: BTreeMap<_, _> = list(&container["envFrom"])
            .iter()
            .flat_map(|it| self.content("Secret", &it["secretRef"]["name"]))
            .collect();
        for variable in list(&container["env"]) {
            let (field, secret) =
                (&variable["valueFrom"]["fieldRef"]["fieldPath"], &variable["valueFrom"]["secretKeyRef"]);
            let value = match variable["value"].as_str() {
                Some(value) => all
                    .iter()
                    .fold(value.to_owned(), |value, (name, known)| value.replace(&format!("$({name})"), known)),
                None if field == "metadata.name" => pod.name.clone(),
                None => self.content("Secret", &secret["name"])[text(&secret["key"])].clone(),
            };
            all.insert(text(&variable["name"]).to_owned(), value);
        }
        all
    }

    pub(super) fn command(&self, pod: &Pod, container: &Value) -> Command {
        let (root, mounts) = (self.node.home().join(&pod.name).display().to_string(), list(&container["volumeMounts"]));
        let local = |value: &str| {
            let moved =
                mounts.iter().map(|mount| text(&mount["mountPath"])).fold(format!("\"{value}"), |value, path| {
                    value.replace(&format!("\"{path}"), &format!("\"{root}{path}"))
                });
            self.resolve(&moved[1..].replace("0.0.0.0", &pod.address))
        };
        for mount in mounts {
            let directory = format!("{root}{}", text(&mount["mountPath"]));
            fs::create_dir_all(&directory).unwrap();
            let volume = list(&pod.template["spec"]["volumes"]).iter().find(|volume| volume["name"] == mount["name"]);
            let sources = volume
                .into_iter()
                .flat_map(|it| [("Secret", &it["secret"]["secretName"]), ("ConfigMap", &it["configMap"]["name"])]);
            for (name, content) in
                sources.filter(|(_, name)| name.is_string()).flat_map(|(kind, name)| self.content(kind, name))
            {
                fs::write(Path::new(&directory).join(name), local(&content)).unwrap();
            }
        }
        let mut words =
            list(&container["command"]).iter().chain(list(&container["args"])).map(|word| local(text(word)));
        let mut command = self.node.program(words.next().unwrap());
        command.args(words).envs(self.environment(pod, container).iter().map(|(name, value)| (name, local(value))));
        command
    }

    pub(super) fn start(&self, pod: &Pod) -> Process {
        let mut command = self.command(pod, pod.container());
        // On several threads NATS 2.10.27 can lose a race as it starts, and then never speaks to its cluster.
        command.env("GOMAXPROCS", "1");
        Process::start(command)
    }

    pub(super) fn wait_for_probes(&self, pod: &Pod) {
        let probes =
            ["startupProbe", "livenessProbe", "readinessProbe"].map(|probe| &pod.container()[probe]["httpGet"]);
        assert!(probes[1..].iter().all(|probe| probe.is_object()), "{}", pod.name);
        for probe in probes.into_iter().filter(|probe| probe.is_object()) {
            wait_until(|| self.get(&(pod.socket(&probe["port"]) + text(&probe["path"]))).code == Some(0));
        }
    }

    pub(super) fn get(&self, address: &str) -> Outcome {
        Outcome::of(self.node.program("curl").args(["--silent", "--fail", "--max-time", "5", address]))
    }

    /// For a Pod that ends. Returns what its last container said.
    pub(super) fn run(&self, template: &Value) -> Outcome {
        let pod =
            Pod { name: format!("job-{}", fastrand::u32(..)), address: String::new(), template: template.clone() };
        for container in list(&template["spec"]["initContainers"]) {
            Outcome::of(&mut self.command(&pod, container)).exits(0);
        }
        Outcome::of(&mut self.command(&pod, pod.container()))
    }
}
