//! Shows our HTML pages in a real browser.

use std::path::PathBuf;

use prosecute_testkit::{Process, free_port};
use serde_json::{Value, json};

use super::{Outcome, Project};

/// A headless Chromium, driven through WebDriver.
pub(crate) struct Browser<'a> {
    project: &'a Project,
    /// The address of the WebDriver session.
    session: String,
    _driver: Process,
}

impl<'a> Browser<'a> {
    pub(crate) fn start(project: &'a Project) -> Self {
        let port = free_port();
        let mut command = project.program("chromedriver");
        command.arg(format!("--port={port}"));
        let driver = Process::start(command);
        driver.wait_for("started successfully");
        let mut browser = Self {
            project,
            session: format!("http://127.0.0.1:{port}/session"),
            _driver: driver,
        };
        // Chromium's own sandbox does not start as root. Going without is safe, since the browser opens only our pages.
        let flags = [
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-background-networking",
            "--disable-component-update",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        let session = browser.send(
            "",
            json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": flags}}}}),
        );
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    fn send(&self, route: &str, body: Value) -> Value {
        let url = format!("{}{route}", self.session);
        let arguments = [
            "--silent",
            "--fail-with-body",
            "--max-time",
            "100",
            "--data-raw",
            &body.to_string(),
            &url,
        ];
        Outcome::of(self.project.program("curl").args(arguments))
            .exits(0)
            .json()["value"]
            .take()
    }

    /// Writes the page to a file, and shows that file.
    pub(crate) fn open(&self, html: &str) {
        let file: PathBuf = self.project.home().join("page.html");
        std::fs::write(&file, html).unwrap();
        self.visit(&format!("file://{}", file.display()));
    }

    pub(crate) fn visit(&self, url: &str) {
        self.send("/url", json!({"url": url}));
    }

    pub(crate) fn evaluate(&self, expression: &str) -> Value {
        self.send(
            "/execute/sync",
            json!({"script": format!("return {expression}"), "args": []}),
        )
    }

    /// Sets the width of the window in pixels, and the preferred colour scheme: `light` or `dark`.
    pub(crate) fn emulate(&self, width: u32, scheme: &str) {
        let metrics = json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false});
        let media = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        for (name, parameters) in [("setDeviceMetricsOverride", metrics), ("setEmulatedMedia", media)] {
            self.send(
                "/goog/cdp/execute",
                json!({"cmd": format!("Emulation.{name}"), "params": parameters}),
            );
        }
    }

    pub(crate) fn press(&self, key: char) {
        let actions = ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}));
        self.send(
            "/actions",
            json!({"actions": [{"type": "key", "id": "keys", "actions": actions}]}),
        );
    }
}

impl Drop for Browser<'_> {
    /// Ends the session, since the browser would otherwise outlive its driver.
    fn drop(&mut self) {
        let _ = self
            .project
            .program("curl")
            .args(["--silent", "--max-time", "30", "--request", "DELETE", &self.session])
            .output();
    }
}
