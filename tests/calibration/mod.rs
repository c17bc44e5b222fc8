//! `calibrate`, with scripted reviewers whose recall is known.

mod making;
mod scores;
mod scoring;

use prosecute_testkit::{Api, FakeVendor, Reply, Request};
use serde_json::{Value, json};

use crate::support::*;

/// A line, its faulty form, and a Python expression that is true only of the sound one.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Bug {
    path: &'static str,
    sound: &'static str,
    faulty: &'static str,
    category: &'static str,
    holds: &'static str,
}

const SHOP: &str = "\
def is_free(cents):
    return cents >= 5000



def may_refund(user):
    return user == 'admin'



def capped(cents, most):
    return min(cents, most)



def halved(cents):
    return cents // 2



def parsed(text):
    if not text.isdigit():
        raise ValueError(text)
    return int(text)



def name_of(text):
    return text.strip()
";

const fn shop(sound: &'static str, faulty: &'static str, category: &'static str, holds: &'static str) -> Bug {
    Bug { path: "shop.py", sound, faulty, category, holds }
}

/// In the forms that the mechanical operators give.
pub(crate) const BUGS: [Bug; 6] = [
    shop("return cents >= 5000", "return cents > 5000", "off-by-one", "m.is_free(5000)"),
    shop("return user == 'admin'", "return user != 'admin'", "auth-bypass", "not m.may_refund('guest')"),
    shop("return min(cents, most)", "return max(cents, most)", "logic", "m.capped(9, 5) == 5"),
    shop("return cents // 2", "return cents * 2", "logic", "m.halved(8) == 4"),
    shop("if not text.isdigit():", "if text.isdigit():", "logic", "m.parsed('7') == 7"),
    shop("return text.strip()", "return text", "contract-violation", "m.name_of(' a') == 'a'"),
];

impl Bug {
    fn program(&self) -> String {
        let module = self.path.trim_end_matches(".py").replace('/', ".");
        format!(
            "import {module} as m\ntry: holds = {}\nexcept Exception: holds = False\nexit(0 if holds else 'WRONG')",
            self.holds
        )
    }

    fn script(&self) -> String {
        format!("python3 -c {}", prosecute_protocol::text::shell_word(&self.program()))
    }

    /// In ADLC's form.
    fn listed(&self, project: &Project) -> Value {
        let text = std::fs::read_to_string(project.root().join(self.path)).unwrap();
        let (line, original) = (1..).zip(text.lines()).find(|(_, line)| line.trim() == self.sound).unwrap();
        json!({
            "file": self.path, "line": line, "original": original, "mutated": original.replace(self.sound, self.faulty),
            "category": self.category, "defect": "SECRET-DEFECT", "witness": {"cmd": "python3", "args": ["-c", self.program()]},
        })
    }

    fn is_in(&self, request: &Request) -> bool {
        request.prompt.lines().any(|row| row.split_once(" +").is_some_and(|(_, line)| line.trim() == self.faulty))
    }

    fn claim(&self) -> Value {
        claim(self.path, self.faulty, self.holds)
    }

    fn draft(&self) -> Reply {
        let fix = edit(self.path, &format!("{}\n", self.faulty), &format!("{}\n", self.sound));
        Reply::call("submit_reproduction", json!({"script": self.script(), "symptom": "WRONG", "fix": fix}))
    }
}

/// Raises and proves each of these bugs that it is shown, by correctness in the first pass.
pub(crate) fn knowing(bugs: &[Bug], request: &Request) -> Reply {
    match role(request) {
        Role::Criteria => Model::silent().reply(request),
        Role::Review => {
            report(bugs.iter().filter(|bug| is_review(request, "correctness", 1) && bug.is_in(request)).map(Bug::claim))
        }
        Role::Draft => bugs.iter().find(|bug| bug.holds == claim_in(request)).unwrap().draft(),
        Role::Defence => Reply::call("submit_defence", stands()),
        Role::Invent => Reply::call("submit_plants", json!({"plants": []})),
        Role::Witness => {
            let bug = bugs.iter().find(|bug| request.prompt.contains(&format!("becomes:\n{}\n", bug.faulty)));
            Reply::call(
                "submit_witness",
                json!({"script": bug.map(Bug::script).unwrap_or_default(), "reason": "No caller can tell."}),
            )
        }
    }
}

fn reviewer(bugs: &[Bug]) -> FakeVendor {
    let bugs = bugs.to_vec();
    FakeVendor::start(move |request| knowing(&bugs, request))
}

/// `shop.py` is merged, after it comes a change of prose, and the branch `topic` is checked out with nothing on it.
pub(crate) fn merged_shop(base: &[(&str, &str)]) -> Project {
    let project = Project::with(&[&[("shop.py", "")], base].concat());
    project.git(&["switch", "main"]);
    for (path, text) in [("shop.py", SHOP), ("NOTES.md", "Notes\n")] {
        project.write(path, text);
        project.commit("Change");
    }
    project.git(&["switch", "--force-create", "topic"]);
    project
}

impl Project {
    /// Beside the repository.
    fn write_plants(&self, bugs: &[Bug]) {
        self.write("../plants.json", bugs.iter().map(|bug| bug.listed(self)).collect::<Value>().to_string());
    }

    fn calibrate_on(&self, api: Api, vendor: &FakeVendor, arguments: &[&str]) -> Outcome {
        let outcome = Outcome::of(&mut self.model_command("calibrate", api, vendor, arguments));
        assert_eq!(vendor.rejections(), [""; 0]);
        outcome
    }

    fn calibrate(&self, vendor: &FakeVendor, arguments: &[&str]) -> Outcome {
        self.calibrate_on(Api::Anthropic, vendor, arguments)
    }

    fn calibrate_listed(&self, vendor: &FakeVendor, arguments: &[&str]) -> Outcome {
        self.calibrate(vendor, &[&["--plants-file", "../plants.json"], arguments].concat())
    }
}

fn each(list: &Value, field: &str) -> Vec<String> {
    let mut values: Vec<_> = list.as_array().unwrap().iter().map(|it| it[field].as_str().unwrap().to_owned()).collect();
    values.sort();
    values
}

fn counts(recall: &Value) -> [u64; 2] {
    ["caught", "total"].map(|field| recall[field].as_u64().unwrap())
}
