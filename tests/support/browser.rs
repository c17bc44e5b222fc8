use std::path::PathBuf;

use prosecute_testkit::{Process, free_port};
use serde_json::{Value, json};

use super::{Outcome, Project};

/// Real Chromium, through WebDriver.
pub(crate) struct Browser<'a> {
    project: &'a Project,
    session: String,
    _driver: Process,
}

impl<'a> Browser<'a> {
    pub(crate) fn start(project: &'a Project) -> Self {
        let (port, mut command) = (free_port(), project.program("chromedriver"));
        command.arg(format!("--port={port}"));
        let driver = Process::start(command);
        driver.wait_for("started successfully");
        let mut browser = Self { project, session: format!("http://127.0.0.1:{port}/session"), _driver: driver };
        // Its own sandbox does not start as root, and it opens only our page.
        let flags = [
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-background-networking",
            "--disable-component-update",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        let session =
            browser.send("", json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": flags}}}}));
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    fn send(&self, route: &str, body: Value) -> Value {
        let url = format!("{}{route}", self.session);
        let arguments = ["--silent", "--fail-with-body", "--max-time", "100", "--data-raw", &body.to_string(), &url];
        Outcome::of(self.project.program("curl").args(arguments)).exits(0).json()["value"].take()
    }

    pub(crate) fn open(&self, html: &str) {
        let file: PathBuf = self.project.home().join("page.html");
        std::fs::write(&file, html).unwrap();
        self.visit(&format!("file://{}", file.display()));
    }

    pub(crate) fn visit(&self, url: &str) {
        self.send("/url", json!({"url": url}));
    }

    pub(crate) fn evaluate(&self, expression: &str) -> Value {
        self.send("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    pub(crate) fn emulate(&self, width: u32, scheme: &str) {
        let metrics = json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false});
        let media = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        for (name, parameters) in [("setDeviceMetricsOverride", metrics), ("setEmulatedMedia", media)] {
            self.send("/goog/cdp/execute", json!({"cmd": format!("Emulation.{name}"), "params": parameters}));
        }
    }

    pub(crate) fn press(&self, key: char) {
        let actions = ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}));
        self.send("/actions", json!({"actions": [{"type": "key", "id": "keys", "actions": actions}]}));
    }
}

impl Drop for Browser<'_> {
    /// The browser would outlive its driver.
    fn drop(&mut self) {
        let _ = self
            .project
            .program("curl")
            .args(["--silent", "--max-time", "30", "--request", "DELETE", &self.session])
            .output();
    }
}
