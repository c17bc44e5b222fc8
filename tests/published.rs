//! Tests reviews of published packages: a regression that was really released, and a planted defect in each language.

use std::path::PathBuf;
use std::process::Command;

use prosecute_testkit::Reply;
use serde_json::{Value, json};

use crate::support::*;

/// Returns the path of this release of `humanize`, which is fetched from PyPI once.
fn wheel(version: &str) -> PathBuf {
    let directory = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("wheels");
    let wheel = directory.join(format!("humanize-{version}-py3-none-any.whl"));
    if !wheel.exists() {
        let mut pip = Command::new("python3");
        pip.args([
            "-m",
            "pip",
            "download",
            "--no-deps",
            "--only-binary=:all:",
            &format!("humanize=={version}"),
            "--dest",
        ]);
        Outcome::of(pip.arg(directory)).exits(0);
    }
    wheel
}

/// Makes a project in which each of these releases of `humanize` is a commit, tagged with its version.
pub(crate) fn humanize(versions: [&str; 2]) -> Project {
    static DOWNLOADING: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let project = Project::with(&[]);
    let _download_lock = DOWNLOADING.lock().unwrap();
    for version in versions {
        project.git(&["rm", "-r", "--quiet", "--ignore-unmatch", "."]);
        Outcome::of(
            project
                .program("python3")
                .args(["-m", "zipfile", "-e"])
                .arg(wheel(version))
                .arg("."),
        )
        .exits(0);
        project.commit(version);
        project.git(&["tag", version]);
    }
    project
}

/// Version 4.12.0 of `humanize` began to print "3.0 Bytes".
#[test]
fn a_regression_between_two_releases_is_reproduced() {
    let project = humanize(["4.11.0", "4.12.0"]);
    let path = "humanize/filesize.py";
    let line = r#"return f"{bytes_}B" if gnu else f"{bytes_} Bytes""#;
    let script =
        "python3 -c 'import humanize; size = humanize.naturalsize(\"3\"); print(size); exit(size != \"3 Bytes\")'";
    let draft = json!({"script": script, "symptom": "3.0 Bytes", "fix": edit(path, line, &line.replace("bytes_", "int(bytes_)"))});
    let model = Model {
        claims: vec![claim(path, line, "Small sizes get a fraction")],
        ..Model::drafting(draft)
    };
    let outcome = project
        .run(&model.serve(), &["--base", "4.11.0", "--head", "4.12.0"])
        .exits(2)
        .finds(&["verified executed"]);
    let trial = &outcome.finding()["reproduction"]["trial"];
    assert_eq!(trial["accused"]["sample"]["output"], "3.0 Bytes");
    assert_eq!(trial["control"]["sample"]["output"], "3 Bytes");
}

/// A defect to plant in a package, and a false claim to raise beside it.
struct PlantedDefect {
    path: &'static str,
    /// The text as it was published.
    sound: &'static str,
    /// The text that replaces `sound`.
    faulty: &'static str,
    /// A script that prints `WRONG` only with the faulty text.
    script: String,
    /// The correct code that the false claim quotes.
    innocent: &'static str,
    /// A script that really runs the innocent code, and passes.
    innocent_script: String,
}

/// Asserts that the true claim is verified and the false claim is killed, under both sandboxes, with no configuration
/// of how the project runs. Returns the rails of the last run.
fn check(project: &Project, defect: PlantedDefect) -> Value {
    let PlantedDefect {
        path,
        sound,
        faulty,
        script,
        innocent,
        innocent_script,
    } = defect;
    let claims = vec![claim(path, faulty, "true"), claim(path, innocent, "false")];
    let vendor = Model {
        claims,
        ..Model::default()
    }
    .serve_unless(move |request| {
        if role(request) != Role::Draft {
            return None;
        }
        let script = if claim_in(request) == "true" {
            &script
        } else {
            &innocent_script
        };
        Some(Reply::call(
            "submit_reproduction",
            json!({"script": script, "symptom": "WRONG", "fix": edit(path, faulty, sound)}),
        ))
    });
    let run = |sandbox| {
        let report = project
            .run(&vendor, &["--sandbox", sandbox])
            .exits(2)
            .finds(&["verified executed", "killed not-reproduced"])
            .json();
        assert_eq!(
            report["findings"][0]["reproduction"]["trial"]["tripwire"], "fired",
            "{sandbox}"
        );
        assert_eq!(
            report["findings"][1]["detail"], "the script uses the accused code, and passes",
            "{sandbox}"
        );
        report["rails"].clone()
    };
    let [first, second] = SANDBOXES.map(run);
    assert_eq!(first["status"], second["status"], "{first}\n{second}");
    second
}

/// Makes a project for an ordinary user. Its base is what `script` fetches, and its change plants the defect.
fn package(script: &str, defect: &PlantedDefect) -> Project {
    let project = Project::with(&[("prosecute.toml", "[rails]\naudit_time = '0s'\n")]);
    project.fetch(script);
    project.git(&["switch", "main"]);
    project.commit("The release");
    project.replace(defect.path, defect.sound, defect.faulty);
    project.for_ordinary_user()
}

#[test]
fn python_with_a_src_layout_an_editable_install_and_pytest() {
    let script_expecting = |call: &str, expected: &str| {
        format!("python -c 'import humanize as h; exit(0 if h.{call} == \"{expected}\" else \"WRONG\")'")
    };
    let defect = PlantedDefect {
        path: "src/humanize/filesize.py",
        sound: "abs_bytes == 1 and not gnu",
        faulty: "abs_bytes <= 1 and not gnu",
        script: script_expecting("naturalsize(0)", "0 Bytes"),
        innocent: "abs_bytes = abs(bytes_)",
        innocent_script: script_expecting("naturalsize(-3000)", "-3.0 kB"),
    };
    let fetch = "python3 -m pip download -q --no-deps --no-binary humanize humanize==4.12.0 -d ..
                 tar -xzf ../humanize-4.12.0.tar.gz --strip-components=1
                 /usr/bin/python3 -m venv .venv
                 .venv/bin/pip install -q -e . pytest==8.3.4 pytest-cov==6.0.0 freezegun==1.5.1";
    let rails = check(&package(fetch, &defect), defect);
    assert_eq!(rails["status"], "green", "{rails}");
    assert_eq!(rails["suites"][0]["command"], "python3 -m pytest -q", "{rails}");
}

#[test]
fn node_with_its_node_modules() {
    let script_expecting = |condition: &str| {
        let start =
            "import pLimit from \"./index.js\"; const limit = pLimit(1), later = () => new Promise(setImmediate);";
        format!(
            "node --input-type=module -e '{start} limit(later); limit(later); await 0; await 0; if (!({condition})) throw \"WRO\" + \"NG\"'"
        )
    };
    let defect = PlantedDefect {
        path: "index.js",
        sound: "activeCount < concurrency",
        faulty: "activeCount <= concurrency",
        script: script_expecting("limit.activeCount === 1"),
        innocent: "resolve(result);",
        innocent_script: script_expecting("await limit(() => 7) === 7"),
    };
    let fetch = "npm pack --silent --pack-destination .. p-limit@5.0.0
                 tar -xzf ../p-limit-5.0.0.tgz --strip-components=1
                 echo node_modules >.gitignore
                 npm install --silent --prefix ../dependencies yocto-queue@1.1.1
                 mv ../dependencies/node_modules .";
    // The published package has neither its tests nor what runs them.
    assert_eq!(check(&package(fetch, &defect), defect)["status"], "skipped");
}

#[test]
fn typescript_is_compiled_before_each_script() {
    let script_expecting = |items: u8, pages: u8| {
        format!("node -e 'if (require(\"./dist/pager\").pages({items}) !== {pages}) throw \"WRO\" + \"NG\"'")
    };
    let defect = PlantedDefect {
        path: "pager.ts",
        sound: "Math.ceil",
        faulty: "Math.floor",
        script: script_expecting(11, 2),
        innocent: "const size = 10",
        innocent_script: script_expecting(20, 2),
    };
    let fetch = r#"printf 'const size = 10\nexport function pages(items: number) {\n  return Math.ceil(items / size)\n}\n' >pager.ts
                   echo '{"compilerOptions": {"outDir": "dist", "lib": ["es5"], "skipLibCheck": true}}' >tsconfig.json
                   echo '{"scripts": {"build": "tsc", "test": "node dist/pager.js"}}' >package.json
                   printf 'node_modules\ndist\n' >.gitignore
                   npm install --silent --save-dev typescript@5.6.3"#;
    assert_eq!(check(&package(fetch, &defect), defect)["status"], "green");
}

#[test]
fn rust_with_a_toolchain_and_crates_under_the_home_directory() {
    let script_expecting = |input: &str, expected: &str| {
        let encoded = format!("form_urlencoded::byte_serialize(b\"{input}\").collect::<String>()");
        let main = format!("fn main() {{ assert!({encoded} == \"{expected}\", \"{{}}NG\", \"WRO\") }}");
        format!("mkdir examples && echo '{main}' >examples/a.rs && cargo run -q --example a")
    };
    let defect = PlantedDefect {
        path: "src/lib.rs",
        sound: "matches!(byte, b'*' |",
        faulty: "matches!(byte, b'&' | b'*' |",
        script: script_expecting("a&b", "a%26b"),
        innocent: "if first == b' ' {",
        innocent_script: script_expecting("a b", "a+b"),
    };
    let fetch = "export CARGO_HOME=$PROJECT_HOME/.cargo
                 cargo init -q --name getter --vcs none ../getter
                 (cd ../getter && cargo add -q form_urlencoded@=1.2.1 && cargo fetch -q)
                 cp -R $CARGO_HOME/registry/src/*/form_urlencoded-1.2.1/. .
                 cargo fetch -q";
    let mut project = package(fetch, &defect);
    project.install_rust();
    // The crate's own tests catch this defect too, so the rails must build base as well.
    let rails = check(&project, defect);
    let output = rails["suites"][0]["run"]["output"].as_str().unwrap();
    assert_eq!(rails["status"], "red", "head's build must not stand in for base's");
    assert!(output.contains("Finished"), "a dependency was built again: {output}");
    assert!(
        !output.contains("Compiling percent-encoding"),
        "a dependency was built again: {output}"
    );
}

#[test]
fn go_from_its_module() {
    let script_expecting = |condition: &str| {
        let test = format!(
            "package uuid; import \"testing\"; func TestIt(t *testing.T) {{ if !({condition}) {{ t.Fatal(\"WRO\" + \"NG\") }} }}"
        );
        format!("echo '{test}' >it_test.go && go test -vet=off -run TestIt .")
    };
    let defect = PlantedDefect {
        path: "uuid.go",
        sound: "return \"Future\"",
        faulty: "return \"Reserved \"",
        script: script_expecting("Future.String() == \"Future\""),
        innocent: "return Version(uuid[6] >> 4)",
        innocent_script: script_expecting("New().Version() == 4"),
    };
    // The module comes from Debian's package, which scripts/setup installs.
    let rails = check(
        &package("cp -RL /usr/share/gocode/src/github.com/google/uuid/. .", &defect),
        defect,
    );
    assert_eq!(rails["suites"][0]["command"], "go test ./...");
}
