//! The proven fixes, as one patch that `git apply` takes.

use std::collections::BTreeMap;
use std::fmt::Write;

use prosecute_protocol::finding::Replacement;
use prosecute_protocol::ids::FindingId;
use prosecute_protocol::report::FindingReport;

pub struct Patch {
    pub text: String,
    /// Verified findings whose fix is not in it: they have none, it touches a secret, or it meets another's lines.
    pub left_out: Vec<FindingId>,
}

fn end(replacement: &Replacement) -> usize {
    (replacement.line as usize).saturating_add(replacement.removed.len())
}

fn clash(one: &Replacement, other: &Replacement) -> bool {
    let overlap = (one.line as usize) < end(other) && (other.line as usize) < end(one);
    one.path == other.path && one != other && (overlap || one.line == other.line)
}

/// Of the verified findings among these, the first winning where two meet.
pub fn patch(findings: &[FindingReport]) -> Patch {
    let (mut taken, mut left_out) = (Vec::<&Replacement>::new(), Vec::new());
    for finding in findings.iter().filter(|finding| finding.status == prosecute_protocol::finding::Status::Verified) {
        let fix = finding.proven_fix();
        if fix.is_empty() || fix.iter().any(|one| taken.iter().any(|other| clash(one, other))) {
            left_out.push(finding.id.clone());
        } else {
            taken.extend(fix);
        }
    }
    taken.sort_by_key(|it| (&it.path, it.line));
    taken.dedup();
    Patch { text: taken.chunk_by(|one, next| one.path == next.path).map(file).collect(), left_out }
}

/// As git quotes a name.
fn quoted(name: &str) -> String {
    let escaped = |byte: u8| match byte {
        b'"' | b'\\' => format!("\\{}", byte as char),
        b' '..=b'~' => (byte as char).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    let text: String = name.bytes().map(escaped).collect();
    if text == name && !name.contains(' ') { text } else { format!("\"{text}\"") }
}

fn file(replacements: &[&Replacement]) -> String {
    let [old, new] = ["a", "b"].map(|side| quoted(&format!("{side}/{}", replacements[0].path)));
    let mut text = match replacements[0].is_new_file {
        true => format!("diff --git {old} {new}\nnew file mode 100644\n--- /dev/null\n+++ {new}\n"),
        false => format!("diff --git {old} {new}\n--- {old}\n+++ {new}\n"),
    };
    // Fixes whose context meets share a hunk, or the second would look for lines that the first has changed.
    let meet =
        |one: &&Replacement, next: &&Replacement| next.line as usize <= end(one) + one.after.len() + next.before.len();
    let mut moved = 0;
    for group in replacements.chunk_by(meet) {
        let mut context = BTreeMap::new();
        for it in group {
            context.extend(
                ((it.line as usize).saturating_sub(it.before.len())..)
                    .zip(&it.before)
                    .chain((end(it)..).zip(&it.after)),
            );
        }
        let (mut rows, mut next) = (Vec::new(), 0);
        for it in group {
            rows.extend(context.range(next.min(it.line as usize)..it.line as usize).map(|(_, line)| (' ', *line)));
            rows.extend(it.removed.iter().map(|line| ('-', line)).chain(it.added.iter().map(|line| ('+', line))));
            next = end(it);
        }
        rows.extend(context.range(next..).map(|(_, line)| (' ', *line)));
        let [removed, added] = ['+', '-'].map(|other| rows.iter().filter(|(mark, _)| *mark != other).count() as i64);
        let start = i64::from(group[0].line) - group[0].before.len() as i64;
        let [old_start, new_start] =
            [(start, removed), (start + moved, added)].map(|(start, lines)| start - i64::from(lines == 0));
        let _ = writeln!(text, "@@ -{old_start},{removed} +{new_start},{added} @@");
        for (mark, line) in rows {
            let _ = write!(
                text,
                "{mark}{line}{}",
                if line.ends_with('\n') { "" } else { "\n\\ No newline at end of file\n" }
            );
        }
        moved += added - removed;
    }
    text
}
