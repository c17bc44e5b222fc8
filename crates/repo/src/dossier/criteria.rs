//! Reads the acceptance criteria that a spec lists, and checks what is said to meet one.

use std::collections::HashSet;
use std::sync::LazyLock;

use prosecute_ecosystem::is_prose;
use prosecute_ecosystem::names::is_test_path;
use prosecute_protocol::blob::BlobError;
use prosecute_protocol::case::{Criterion, Level, Support};
use prosecute_protocol::finding::Side;
use prosecute_protocol::text::{clip, fold};
use regex::Regex;
use serde_json::{Map, Value};

use crate::change::stored::StoredChange;
use crate::diff::FileDiff;
use crate::dossier::document::Document;
use crate::rails::test_lines::new_tests;
use crate::text::mask::mask;

const ID_BYTES_MAX: usize = 40;
const TEXT_BYTES_MAX: usize = 1024;
const FILES_SEARCHED_MAX: usize = 2000;
const LIST_WORDS: [&str; 3] = ["criteri", "acceptance", "requirement"];
const TEXT_KEYS: [&str; 6] = ["text", "criterion", "requirement", "statement", "description", "title"];
const LEVEL_KEYS: [&str; 6] = ["level", "priority", "strength", "keyword", "type", "kind"];

struct Entry {
    id: Option<String>,
    level: Option<Level>,
    text: String,
}

/// One with no level is a MUST, unless its first clause says SHOULD or MAY in capitals, and none says MUST or SHALL.
pub fn criterion(id: &str, level: Option<Level>, text: &str) -> Criterion {
    static WORDS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        [r"\b(?:MUST|SHALL|REQUIRED|must|shall)\b", r"^[^;]*\b(?:SHOULD\b|MAY(?:$|\W+[^\W\d]))"]
            .map(|pattern| Regex::new(pattern).expect("a fixed pattern"))
    });
    let is_softer = !WORDS[0].is_match(text) && WORDS[1].is_match(text);
    Criterion {
        id: clip(&fold(&mask(id)), ID_BYTES_MAX),
        level: level.unwrap_or(if is_softer { Level::Should } else { Level::Must }),
        text: clip(&fold(&mask(text)), TEXT_BYTES_MAX),
    }
}

pub(crate) fn listed(spec: &Document) -> Vec<Criterion> {
    let mut entries = Vec::new();
    match serde_json::from_str::<Value>(&spec.text) {
        Ok(value) => from_json(&value, value.is_array(), None, &mut entries),
        // The check list of a pull request is mostly its template's.
        Err(_) => entries = from_markdown(&spec.text, !spec.is_authors),
    }
    let mut ids = HashSet::new();
    let mut named = |(Entry { id, level, text }, number): (Entry, usize)| {
        let mut it = criterion(&id.unwrap_or(format!("C-{number}")), level, &text);
        if !ids.insert(it.id.to_lowercase()) {
            it.id = format!("{} ({number})", it.id);
        }
        it
    };
    entries.into_iter().filter(|entry| !entry.text.trim().is_empty()).zip(1..).map(&mut named).collect()
}

fn field<'a>(object: &'a Map<String, Value>, name: &str) -> Option<&'a Value> {
    object.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

/// `name` is its key in a map of criteria. The parser has bounded the depth.
fn from_json(value: &Value, is_listed: bool, name: Option<&str>, entries: &mut Vec<Entry>) {
    let object = match value {
        Value::String(text) if is_listed => {
            return entries.push(Entry { id: name.map(str::to_owned), level: None, text: text.clone() });
        }
        Value::Array(items) => return items.iter().for_each(|item| from_json(item, is_listed, None, entries)),
        Value::Object(object) => object,
        _ => return,
    };
    let level = LEVEL_KEYS.iter().find_map(|key| {
        let word = field(object, key)?.as_str()?.split([' ', '_']).next()?.to_lowercase();
        match word.as_str() {
            "may" | "optional" => Some(Level::Should),
            "shall" | "required" => Some(Level::Must),
            word => Level::from_word(word),
        }
    });
    let text = TEXT_KEYS.iter().find_map(|key| field(object, key)?.as_str());
    if let Some(text) = text.filter(|_| is_listed || level.is_some()) {
        let id = field(object, "id")
            .and_then(|id| id.as_str().map(str::to_owned).or(id.as_number().map(|it| it.to_string())));
        let id = id.filter(|id| !id.trim().is_empty()).or(name.map(str::to_owned));
        entries.push(Entry { id, level, text: text.to_owned() });
    }
    for (key, inner) in object {
        let is_id = is_listed && text.is_none() && key.contains(|it: char| it.is_ascii_digit());
        let is_list = LIST_WORDS.iter().any(|word| key.to_lowercase().contains(word));
        from_json(inner, is_id || is_list, is_id.then_some(key), entries);
    }
}

fn from_markdown(text: &str, takes_check_lists: bool) -> Vec<Entry> {
    static LINE: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = concat!(
            r"(?i)^[\s>]*(?<mark>[-*+]\s|\d+[.)]\s|#+\s|\|)?\s*(?<box>\[[ x]\]\s)?\s*",
            r"(?:[*_`\[(]*(?<id>AC(?:[-_ ]?|[-_][a-z]+[-_])\d+(?:\.\d+)*[a-z]?)\b[*_`\])]*[\s:.|–—-]*[*_]*)?(?<text>.*)$",
        );
        Regex::new(pattern).expect("a fixed pattern")
    });
    static UNWANTED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)out.of.scope|non.goal|not in scope|future|later|follow.up").expect("a fixed pattern")
    });
    // Word processors put in hyphens of their own.
    let (text, mut is_wanted) = (text.replace(['\u{2010}', '\u{2011}'], "-"), true);
    let (mut entries, mut ids) = (Vec::<Entry>::new(), HashSet::new());
    // A heading's criterion goes on to the next heading, and any other to the end of its paragraph.
    let (mut is_fenced, mut is_open, mut is_section) = (false, false, false);
    for line in text.lines() {
        let is_fence = ["```", "~~~"].iter().any(|fence| line.trim_start().starts_with(fence));
        is_fenced ^= is_fence;
        let Some(parts) = LINE.captures(line).filter(|_| !is_fenced && !is_fence) else { continue };
        let (mark, text) =
            (parts.name("mark").map_or("", |it| it.as_str()), parts["text"].trim_end_matches(['|', ' ']));
        if mark.starts_with('#') {
            is_wanted = !UNWANTED.is_match(text);
        }
        // A later line that begins with the same id only refers to it, unless it is an item of a list or demands something.
        let id = parts.name("id").map(|id| id.as_str().to_uppercase());
        let is_listed = !mark.is_empty() && ((is_open && !is_section) || !mark.starts_with(['#', '|']));
        let is_own =
            (is_listed && !line.starts_with([' ', '\t'])) || ["MUST", "SHALL"].iter().any(|it| text.contains(it));
        let is_box = parts.name("box").is_some() && takes_check_lists && is_wanted;
        let is_new = id.as_ref().map_or(is_box, |id| ids.insert(id.clone()) || is_own);
        let lacks_text = entries.last().is_some_and(|it| it.text.trim().is_empty());
        let is_within = lacks_text || line.starts_with([' ', '\t']) || (mark.is_empty() && !line.trim().is_empty());
        if is_new {
            entries.push(Entry { id, level: None, text: text.to_owned() });
            (is_open, is_section) = (true, mark.starts_with('#'));
        } else if let Some(last) =
            entries.last_mut().filter(|_| is_open && !mark.starts_with('#') && (is_within || is_section))
        {
            last.text.extend([" ", line.trim()]);
        } else {
            is_open = false;
        }
    }
    entries
}

impl StoredChange {
    /// The test of that name in head, or else the place of the quote.
    pub fn support(&self, path: &str, line: u32, quote: &str, test: &str) -> Result<Option<Support>, BlobError> {
        if let Some(test) = self.find_test(path, test)? {
            return Ok(Some(test));
        }
        // The spec, which may lie in the tree, does not meet itself.
        let is_spec = |path: &str| self.record.spec.as_ref().is_some_and(|it| crate::file_name(path) == it.name);
        let located = self.locate(path, line, quote)?.filter(|it| it.found.side == Side::Head && !is_spec(&it.path));
        Ok(located.map(|it| Support { path: it.path, line: it.line, test: None }))
    }

    fn find_test(&self, hint: &str, name: &str) -> Result<Option<Support>, BlobError> {
        let name = name.trim().trim_end_matches("()");
        let last = name.rsplit([':', '.']).next().unwrap_or(name);
        let find_in = |files: &[FileDiff]| {
            let found = new_tests(files).into_iter().find(|(.., known)| [name, last].contains(known));
            found.map(|(path, line, name)| Support { path: path.to_owned(), line, test: Some(name.to_owned()) })
        };
        let Some(tree) = self.tree(Side::Head).filter(|_| !last.is_empty()) else { return Ok(find_in(self.files())) };
        let others = tree.files().iter().map(|file| file.path.as_str()).filter(|it| is_test_path(it) && !is_prose(it));
        let paths = [hint].into_iter().chain(self.files().iter().map(|file| file.path.as_str())).chain(others);
        for path in paths.take(FILES_SEARCHED_MAX) {
            let text = self.text(Side::Head, path)?.filter(|text| text.contains(last));
            if let Some(found) = text.and_then(|text| find_in(&[FileDiff::whole(path, &text)])) {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn criteria_are_read_as_people_write_them() {
        for (spec, expected) in [
            (
                r#"{"Criteria": [{"ID": 7, "Level": "Should", "Text": "a"}, "b"], "tasks": [{"id": 1, "text": "c"}]}"#,
                "7 should a; C-2 must b",
            ),
            (
                r#"[{"id": "x", "text": "It MAY"}, {"id": "X", "priority": "MUST NOT", "text": "b"}]"#,
                "x should It MAY; X (2) must b",
            ),
            (r#"{"parts": [{"items": [{"id": "x", "type": "must", "text": "a"}]}]}"#, "x must a"),
            (
                "- **AC-1:** a\n  b\n- AC-2 (SHOULD) c\n\nProse.\n\nAC-1 is hard.",
                "AC-1 must a b; AC-2 should (SHOULD) c",
            ),
            ("### ac1\n\nIt should.\n\n- So.\n## Other\nProse.", "AC1 must It should. - So."),
            ("| id | text |\n|---|---|\n| AC-1.2 | a |\n| other | b |", "AC-1.2 must a"),
            ("- [ ] a\n- [X] b\n- c\n```\n- [ ] d\n```\n1. [ ] AC-9. e", "C-1 must a; C-2 must b; AC-9 must e"),
            (
                "- AC-2a: a\n- AC-AUTH-1: b\n- AC-2a: c\n\n> AC\u{2011}3 d",
                "AC-2A must a; AC-AUTH-1 must b; AC-2A (3) must c; AC-3 must d",
            ),
            (
                "# A\n- AC-1 SHOULD a\n# B\n- AC-1 b\n# C\nAC-1 MUST c\n# Tests\n| AC-1 | test_a |",
                "AC-1 should SHOULD a; AC-1 (2) must b; AC-1 (3) must MUST c",
            ),
            ("**AC-1**\n\na\n\n## Out of scope\n- [ ] b", "AC-1 must a"),
            (
                "AC-1 It SHALL, and MAY\n\nAC-2 By MAY 2025\n\nAC-3 a; it MAY b",
                "AC-1 must It SHALL, and MAY; AC-2 must By MAY 2025; AC-3 must a; it MAY b",
            ),
            (r#"{"criteria": {"R1": "a", "R2": {"level": "MAY", "text": "b"}}}"#, "R1 must a; R2 should b"),
            ("AC-1 a\n\x1b[1;32mAC-2\x1b[0m b", "AC-1 must a; AC-2 must b"),
            ("Access is denied.\n\nAC-DC is a band.", ""),
        ] {
            let found = listed(&Document::from_bytes("spec", spec.as_bytes()).unwrap());
            let found: Vec<_> = found.iter().map(|it| format!("{} {} {}", it.id, it.level, it.text)).collect();
            assert_eq!(found.join("; "), expected, "{spec}");
        }
    }

    #[test]
    fn the_check_list_of_a_pull_request_is_no_spec() {
        assert_eq!(listed(&Document::of_author("- [x] I ran the tests\n\nAC-1: a").unwrap()).len(), 1);
    }
}
