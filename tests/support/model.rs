use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use prosecute_testkit::{FakeVendor, Reply, Request};
use serde_json::{Value, json};

use super::{DEFECT, SOUND};

pub(crate) const SCRIPT: &str =
    "python3 -c 'import pager; n = pager.pages(11, 10); print(\"pages:\", n); exit(n != 2)'";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Review,
    Draft,
    Defence,
    Invent,
    Witness,
    Criteria,
}

pub(crate) fn role(request: &Request) -> Role {
    match request.tools.last().map(String::as_str) {
        Some("submit_reproduction") => Role::Draft,
        Some("submit_defence") => Role::Defence,
        Some("submit_plants") => Role::Invent,
        Some("submit_witness") => Role::Witness,
        Some("submit_criteria") => Role::Criteria,
        _ => Role::Review,
    }
}

pub(crate) fn asked(vendor: &FakeVendor, wanted: Role) -> Vec<Request> {
    vendor.requests().into_iter().filter(|request| role(request) == wanted).collect()
}

pub(crate) fn ran(vendor: &FakeVendor) -> Vec<String> {
    asked(vendor, Role::Draft).remove(1).later
}

pub(crate) fn is_review(request: &Request, lens: &str, pass: u32) -> bool {
    request.prompt.contains(&format!("# Your lens: {lens}\n")) && pass_of(request) == pass
}

pub(crate) fn pass_of(request: &Request) -> u32 {
    let after = request.prompt.rsplit_once("This is pass ").map(|(_, after)| after);
    after.and_then(|after| after.split_once('.')?.0.parse().ok()).unwrap_or(0)
}

/// The words of the claim that a drafter or a defence is given.
pub(crate) fn claim_in(request: &Request) -> &str {
    request.prompt.split_once("\nclaim: ").unwrap().1.lines().next().unwrap()
}

pub(crate) fn claim(path: &str, quote: &str, claim: &str) -> Value {
    json!({"path": path, "line": 99, "quote": quote, "severity": "high", "claim": claim, "trigger": "11 items, 10 a page"})
}

pub(crate) fn true_claim() -> Value {
    claim("pager.py", DEFECT, "The last page is lost")
}

pub(crate) fn edit(path: &str, find: &str, replace: &str) -> Value {
    json!([{"path": path, "find": find, "replace": replace}])
}

/// With the true fix, so that only the script is in question.
pub(crate) fn draft(script: &str) -> Value {
    json!({"script": script, "symptom": "pages: 1", "fix": edit("pager.py", DEFECT, SOUND)})
}

pub(crate) fn report(findings: impl IntoIterator<Item = Value>) -> Reply {
    Reply::call("report_findings", json!({"findings": findings.into_iter().collect::<Vec<_>>()}))
}

pub(crate) fn stands() -> Value {
    json!({"stands": true, "reason": "It is a defect."})
}

/// An objection that counts against any claim on [`DEFECT`], since it cites code that is there.
pub(crate) fn refuting() -> Value {
    let citation = json!({"path": "pager.py", "quote": "return max(pages(items, size), 1)"});
    json!({"stands": false, "ground": "unfounded", "reason": "Callers add the last page.", "citation": citation})
}

/// A model for which one lens raises some claims in the first pass.
#[derive(Clone)]
pub(crate) struct Model {
    pub(crate) lens: &'static str,
    pub(crate) claims: Vec<Value>,
    pub(crate) draft: Value,
    pub(crate) defence: Value,
}

impl Default for Model {
    /// Finds and proves the defect of [`Project::with_defect`](super::Project::with_defect).
    fn default() -> Self {
        Self { lens: "correctness", claims: vec![true_claim()], draft: draft(SCRIPT), defence: stands() }
    }
}

impl Model {
    pub(crate) fn drafting(draft: Value) -> Self {
        Self { draft, ..Self::default() }
    }

    pub(crate) fn silent() -> Self {
        Self { claims: Vec::new(), ..Self::default() }
    }

    pub(crate) fn reply(&self, request: &Request) -> Reply {
        match role(request) {
            Role::Review if is_review(request, self.lens, 1) => report(self.claims.clone()),
            Role::Review => report([]),
            Role::Draft => Reply::call("submit_reproduction", self.draft.clone()),
            Role::Defence => Reply::call("submit_defence", self.defence.clone()),
            Role::Criteria => Reply::call("submit_criteria", json!({"criteria": []})),
            Role::Invent | Role::Witness => Reply::Refuse,
        }
    }

    /// Its drafter first runs each script. [`ran`] returns what it was shown.
    pub(crate) fn running(self, scripts: &[&str]) -> FakeVendor {
        let calls: Vec<_> = scripts.iter().map(|script| ("run", json!({"script": script}))).collect();
        self.serve_unless(move |it| (role(it) == Role::Draft && it.turn == 0).then(|| Reply::Calls(calls.clone())))
    }

    pub(crate) fn serve(self) -> FakeVendor {
        self.serve_unless(|_| None)
    }

    pub(crate) fn serve_unless(
        self,
        instead: impl Fn(&Request) -> Option<Reply> + Send + Sync + 'static,
    ) -> FakeVendor {
        FakeVendor::start(move |request| instead(request).unwrap_or_else(|| self.reply(request)))
    }
}

/// Its defences hang until the flag is cleared.
pub(crate) fn hanging_defence() -> (FakeVendor, Arc<AtomicBool>) {
    let hangs = Arc::new(AtomicBool::new(true));
    let is_hanging = hangs.clone();
    let vendor = Model::default().serve_unless(move |request| {
        let is_held = role(request) == Role::Defence && is_hanging.load(Ordering::SeqCst);
        is_held.then(|| Reply::Refuse.after(Duration::from_secs(3600)))
    });
    (vendor, hangs)
}
