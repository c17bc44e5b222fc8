use super::*;
use crate::diff::summarise;

const TIDES: &str = "\
diff --git a/src/tide.py b/src/tide.py
index 1111111..2222222 100644
--- a/src/tide.py
+++ b/src/tide.py
@@ -1,4 +1,5 @@ class Tide:
 HIGH = 3
 
-LOW = 0
+LOW = -1
+SLACK = 1
 END = True
";

fn listing(patch: impl AsRef<[u8]>) -> Result<String, PatchError> {
    let files = summarise(&Patch::read(patch.as_ref())?.into_files());
    let line = |file: &prosecute_protocol::case::FileSummary| {
        let from = file
            .old_path
            .as_ref()
            .map(|old| format!(" from {old}"))
            .unwrap_or_default();
        let counts = file
            .added
            .zip(file.removed)
            .map(|(added, removed)| format!(" +{added} -{removed}"));
        format!("{} {}{from}{}", file.status, file.path, counts.unwrap_or_default())
    };
    Ok(files.iter().map(line).collect::<Vec<_>>().join("; "))
}

#[test]
fn packaging_does_not_change_the_patch() {
    let coloured: String = TIDES.lines().map(|line| format!("\x1b[1;32m{line}\x1b[m\n")).collect();
    let utf16 = format!("\u{feff}{}", TIDES.replace('\n', "\r\n"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let forms: [Vec<u8>; 9] = [
        TIDES.into(),
        TIDES.trim_end().into(),
        coloured.into(),
        utf16,
        format!("\u{feff}{TIDES}").into(),
        TIDES.replace("\n \n", "\n\n").into(),
        TIDES.replace("a/src", "src").replace("b/src", "src").into(),
        format!("See this:\n\n```diff\n{TIDES}```\n\n- done\n").into(),
        format!("Subject: [PATCH] Tides\n\n- one\n+ two\n---\n src/tide.py | 3 ++-\n\n{TIDES}-- \n2.47.0\n").into(),
    ];
    let plain = Patch::read(TIDES.as_bytes()).unwrap().into_files();
    for form in forms {
        assert_eq!(
            Patch::read(&form).unwrap().into_files(),
            plain,
            "{}",
            String::from_utf8_lossy(&form)
        );
    }
    assert_eq!(listing(TIDES).unwrap(), "modified src/tide.py +2 -1");
}

#[test]
fn any_prefixes_are_taken_off_and_git_gets_the_usual_ones() {
    for (old, new) in [
        ("src://", "dst://"),
        ("old:", "new:"),
        ("base/v1/", "head/"),
        ("/tmp/old/", "/tmp/new/"),
        ("", "new/"),
    ] {
        let text = TIDES
            .replace("a/src", &format!("{old}src"))
            .replace("b/src", &format!("{new}src"));
        assert_eq!(listing(&text).unwrap(), "modified src/tide.py +2 -1", "{text}");
        let patch = Patch::read(text.as_bytes()).unwrap();
        assert_eq!(patch.sections[0].for_git(&patch.bytes), TIDES.as_bytes(), "{text}");
    }
}

#[test]
fn without_a_git_header_only_prefixes_that_are_alike_are_taken_off() {
    for (old, new, path) in [
        ("src://lib/x", "dst://lib/x", "lib/x"),
        ("/tmp/old/lib/x", "/tmp/new/lib/x", "lib/x"),
        ("/tmp/x", "src/lib/x", "src/lib/x"),
        ("a/one/x", "b/two/x", "two/x"),
    ] {
        let patch = format!("--- {old}\n+++ {new}\n@@ -1 +1 @@\n-1\n+2\n");
        assert_eq!(listing(patch).unwrap(), format!("modified {path} +1 -1"));
    }
    let added = "--- /dev/null\n+++ dst://lib/x\n@@ -0,0 +1 @@\n+1\n";
    assert_eq!(listing(added).unwrap(), "added lib/x +1 -0");
}

#[test]
fn carriage_returns_and_escapes_in_content_are_kept() {
    let patch = "--- a/x.bat\n+++ b/x.bat\n@@ -1 +1 @@\n-echo\r\n+echo \x1b[31m\r\n";
    assert_eq!(Patch::read(patch.as_bytes()).unwrap().bytes, patch.as_bytes());
}

#[test]
fn every_kind_of_change_is_named() {
    let cases = [
        (
            "diff --git a/go.sh b/go.sh\nold mode 100644\nnew mode 100755\n",
            "mode go.sh +0 -0",
        ),
        (
            "diff --git a/a b b/a b\nnew file mode 100644\nindex 0000000..e69de29\n",
            "added a b +0 -0",
        ),
        (
            "diff --git a/x b/y\nsimilarity index 100%\nrename from x\nrename to y\n",
            "renamed y from x +0 -0",
        ),
        (
            "diff --git a/x b/y\nsimilarity index 100%\ncopy from x\ncopy to y\n",
            "copied y from x +0 -0",
        ),
        (
            "diff --git a/i.png b/i.png\nindex 1..2 100644\nBinary files a/i.png and b/i.png differ\n",
            "binary i.png",
        ),
        (
            "diff --git a/i b/i\nindex 1..2 100644\nGIT binary patch\nliteral 1\nIcmZ\n\nliteral 0\nHcmV\n\n",
            "binary i",
        ),
        ("Binary files old/i.png and new/i.png differ\n", "binary i.png"),
        (
            "diff --git a/l b/l\nindex 1..2 120000\n--- a/l\n+++ b/l\n@@ -1 +1 @@\n-x\n\\ No newline\n+y\n",
            "symlink l +1 -1",
        ),
        (
            "diff --git a/m b/m\nindex 1..2 160000\n--- a/m\n+++ b/m\n@@ -1 +1 @@\n-1\n+2\n",
            "submodule m +1 -1",
        ),
        (
            "diff --git \"a/\\303\\251\\t\" \"b/\\303\\251\\t\"\nnew file mode 100644\n",
            "added é\t +0 -0",
        ),
        (
            "--- v1/n\t1969-12-31 16:00:00 -0800\n+++ v2/n\t2025-01-01 00:00:00\n@@ -0,0 +1 @@\n+x\n",
            "added n +1 -0",
        ),
        ("--- a/n\n+++ /dev/null\n@@ -1 +0,0 @@\n-x\n", "deleted n +0 -1"),
        (
            "--- n.orig\n+++ n\n@@ -1,2 +1,2 @@\n--- a/x\n+++ b/x\n same\n",
            "modified n +1 -1",
        ),
        (&format!("{TIDES}\nFrom 1234\n\n{TIDES}"), "modified src/tide.py +4 -2"),
        (" \n", ""),
    ];
    for (patch, expected) in cases {
        assert_eq!(listing(patch).as_deref(), Ok(expected), "{patch}");
    }
}

#[test]
fn a_patch_that_would_be_misread_is_refused() {
    let cases = [
        ("Here is my change.\n".to_owned(), PatchError::NotADiff),
        (
            "diff --cc x\n--- a/x\n+++ b/x\n@@@ -1 -1 +1 @@@\n".to_owned(),
            PatchError::Combined(1),
        ),
        (TIDES.replace(" END = True\n", ""), PatchError::Truncated(5)),
        (TIDES.replace(" END = True\n", "") + TIDES, PatchError::Truncated(5)),
        (format!("{TIDES} more\n+unread\n"), PatchError::Overlong(5)),
        (
            TIDES.replace("+SLACK = 1\n", "+SLACK = 1\n+EXTRA = 2\n"),
            PatchError::Overlong(5),
        ),
        (
            "diff --git a/x b/x\nindex 1..2 100644\n".to_owned(),
            PatchError::Truncated(1),
        ),
        ("@@ -1 +1 @@\n-x\n+y\n".to_owned(), PatchError::BadHeader(1)),
        (
            format!("{TIDES}*** a/x\n--- b/x\n***************\n*** 1 ****\n! x\n"),
            PatchError::BadHeader(15),
        ),
        (format!("Only in new/src: added.py\n{TIDES}"), PatchError::OnlyIn(1)),
    ];
    for (patch, expected) in cases {
        assert_eq!(listing(&patch), Err(expected), "{patch}");
    }
}

#[test]
fn damage_never_panics() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut refused = 0;
    for _ in 0..5000 {
        let mut bytes = TIDES.as_bytes().to_vec();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..bytes.len());
            bytes[at] = *random.choice(b"\n\\\"@-+ ,9\xff\xe3").unwrap();
        }
        bytes.truncate(random.usize(bytes.len() / 2..bytes.len() * 2));
        refused += usize::from(listing(&bytes).is_err());
    }
    assert!(
        (500..4500).contains(&refused),
        "the damage should be of both kinds, and {refused} were refused"
    );
}

type ContentsByPath = std::collections::BTreeMap<String, String>;

fn random_files(random: &mut fastrand::Rng, before: &ContentsByPath) -> ContentsByPath {
    const NAMES: [&str; 8] = [
        "a.py",
        "b/a.py",
        "a b.txt",
        "é\".c",
        "tab\there",
        "a/b/c",
        "-- x",
        "b/a b/a",
    ];
    const LINES: [&str; 12] = [
        "",
        " ",
        "x",
        "-- a/x",
        "++ b/x",
        "@@ -1 +1 @@",
        "diff --git a/x b/x",
        "\\ No",
        "crlf\r",
        "-",
        "é",
        "- ",
    ];
    let mut files = ContentsByPath::new();
    for name in NAMES {
        // A file that takes the content of another file makes a rename.
        let source = if random.u8(..4) == 0 {
            random.choice(NAMES).unwrap()
        } else {
            name
        };
        let mut lines: Vec<_> = before
            .get(source)
            .map(|text| text.split('\n').collect())
            .unwrap_or_default();
        for _ in 0..random.usize(..3) {
            let at = random.usize(..=lines.len());
            let end = lines.len().min(at + random.usize(..3));
            let added = random.usize(..15);
            lines.splice(at..end, (0..added).map(|_| random.choice(LINES).unwrap()));
        }
        if random.u8(..3) > 0 {
            files.insert(name.to_owned(), lines.join("\n"));
        }
    }
    files
}

/// Applies the diff to the text of base, and checks the numbers of its rows on the way.
fn applied(file: &FileDiff, before: &str) -> String {
    let old: Vec<_> = before.split_inclusive('\n').collect();
    let mut new = String::new();
    let mut next = 0;
    for hunk in &file.hunks {
        let is_insertion = hunk.rows().all(|row| matches!(row.mark, '+' | '\\'));
        let start = hunk.old_start as usize - usize::from(!is_insertion);
        let mut last_mark = ' ';
        new += &old[next..start].concat();
        next = start;
        for row in hunk.rows() {
            if matches!(row.mark, ' ' | '-') {
                assert_eq!(
                    (old[next].trim_end_matches('\n'), row.old as usize),
                    (row.text, next + 1)
                );
                next += 1;
            }
            match (row.mark, std::mem::replace(&mut last_mark, row.mark)) {
                ('-', _) | ('\\', '-') => {}
                ('\\', _) => assert_eq!(new.pop(), Some('\n')),
                _ => {
                    assert_eq!(row.new as usize, new.matches('\n').count() + 1);
                    new.extend([row.text, "\n"]);
                }
            }
        }
    }
    new + &old[next..].concat()
}

#[test]
fn what_is_read_from_real_git_turns_base_into_head() {
    let root = tempfile::tempdir().unwrap();
    let git = |arguments: &[&str]| {
        let mut command = std::process::Command::new("git");
        command
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env("GIT_CONFIG_NOSYSTEM", "1");
        let output = command.args(arguments).current_dir(&root).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        output.stdout
    };
    git(&["init"]);
    let mut before = ContentsByPath::new();
    let mut tree = git(&["write-tree"]);
    let mut renames = 0;
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let after = random_files(&mut random, &before);
        for name in before.keys() {
            std::fs::remove_file(root.path().join(name)).unwrap();
        }
        for (name, content) in &after {
            std::fs::create_dir_all(root.path().join(name).parent().unwrap()).unwrap();
            std::fs::write(root.path().join(name), content).unwrap();
        }
        git(&["add", "--all"]);
        let base = String::from_utf8(std::mem::replace(&mut tree, git(&["write-tree"]))).unwrap();
        let mut arguments = vec!["diff", "--cached"];
        for option in ["-U0", "-U1", "-U5", "--no-renames", "--patience", "--color"] {
            if random.u8(..4) == 0 {
                arguments.push(option);
            }
        }
        arguments.push(base.trim());
        let files = Patch::read(&git(&arguments))
            .unwrap_or_else(|error| panic!("seed {seed}: {error}"))
            .into_files();
        let mut made = before.clone();
        made.retain(|name, _| files.iter().all(|file| file.base_path() != name));
        for file in files
            .iter()
            .filter(|file| file.status != prosecute_protocol::case::FileStatus::Deleted)
        {
            made.insert(
                file.path.clone(),
                applied(file, before.get(file.base_path()).map_or("", String::as_str)),
            );
            renames += usize::from(file.old_path.is_some());
        }
        assert_eq!(made, after, "seed {seed}");
        before = after;
    }
    assert!(renames > 10, "{renames}");
}
