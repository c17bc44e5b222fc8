//! The benchmark. It prints each figure beside its target, and fails only if a case goes wrong.

mod cluster;
mod latency;
mod load;
mod peer;
mod quota;
mod routine;
mod sandbox;
mod size;
#[path = "../../../../tests/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
mod support;
mod workload;

const PARTS: [(&str, fn()); 10] = [
    ("latency", latency::run),
    ("bill", latency::bill),
    ("peer", peer::run),
    ("routine", routine::run),
    ("cluster", cluster::at_once),
    ("retention", cluster::over_time),
    ("workers", cluster::scaling),
    ("size", size::run),
    ("sandbox", sandbox::run),
    ("quota", quota::run),
];

enum Target {
    AtMost(f64),
    AtLeast(f64),
}

impl Target {
    fn judge(self, what: &str, ours: f64, other: f64) {
        let ratio = ours / other;
        let (is_met, target) = match self {
            Self::AtMost(most) => (ratio <= most, format!("at most {most}")),
            Self::AtLeast(least) => (ratio >= least, format!("at least {least}")),
        };
        println!("{what}: {ours:.3} / {other:.3} = {ratio:.3}; {target}: {}", if is_met { "met" } else { "MISSED" });
    }
}

fn main() {
    prosecute_verifier::serve_as_helper();
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let names = PARTS.map(|(name, _)| name);
    assert!(wanted.iter().all(|word| names.contains(&word.as_str())), "the parts are {}", names.join(", "));
    for (name, run) in PARTS.into_iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|it| it == name)) {
        println!("\n# {name}");
        run();
    }
}
