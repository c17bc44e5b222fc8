//! Reads the acceptance criteria that a spec lists, in JSON or in Markdown.

use std::collections::HashSet;
use std::sync::LazyLock;

use prosecute_protocol::case::{Criterion, Level};
use prosecute_protocol::text::{clip, fold};
use regex::Regex;
use serde_json::{Map, Value};

use crate::dossier::document::Document;
use crate::text::mask::mask;

const ID_BYTES_MAX: usize = 40;
const TEXT_BYTES_MAX: usize = 1024;
const LIST_WORDS: [&str; 3] = ["criteri", "acceptance", "requirement"];
const TEXT_KEYS: [&str; 6] = ["text", "criterion", "requirement", "statement", "description", "title"];
const LEVEL_KEYS: [&str; 6] = ["level", "priority", "strength", "keyword", "type", "kind"];

/// A criterion as the spec writes it, before it is numbered, masked and clipped.
struct ParsedCriterion {
    id: Option<String>,
    level: Option<Level>,
    text: String,
}

/// Makes a criterion. Without a level it is a MUST, unless its first clause says SHOULD or MAY in capitals and no
/// clause says MUST or SHALL.
pub fn criterion(id: &str, level: Option<Level>, text: &str) -> Criterion {
    static WORDS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        [
            r"\b(?:MUST|SHALL|REQUIRED|must|shall)\b",
            r"^[^;]*\b(?:SHOULD\b|MAY(?:$|\W+[^\W\d]))",
        ]
        .map(|pattern| Regex::new(pattern).expect("a fixed pattern"))
    });
    let [must, should] = &*WORDS;
    let is_softer = !must.is_match(text) && should.is_match(text);
    Criterion {
        id: clip(&fold(&mask(id)), ID_BYTES_MAX),
        level: level.unwrap_or(if is_softer { Level::Should } else { Level::Must }),
        text: clip(&fold(&mask(text)), TEXT_BYTES_MAX),
    }
}

/// Returns the criteria that the spec lists, each with an id of its own.
pub(crate) fn listed(spec: &Document) -> Vec<Criterion> {
    let mut entries = Vec::new();
    match serde_json::from_str::<Value>(&spec.text) {
        Ok(value) if value.is_array() => from_json(&value, JsonPlace::AmongCriteria { key: None }, &mut entries),
        Ok(value) => from_json(&value, JsonPlace::Elsewhere, &mut entries),
        Err(_) => entries = from_markdown(spec),
    }
    let mut ids = HashSet::new();
    entries.retain(|entry| !entry.text.trim().is_empty());
    let mut criteria = Vec::new();
    for (ParsedCriterion { id, level, text }, number) in entries.into_iter().zip(1_usize..) {
        let mut criterion = criterion(&id.unwrap_or(format!("C-{number}")), level, &text);
        if !ids.insert(criterion.id.to_lowercase()) {
            criterion.id = format!("{} ({number})", criterion.id);
        }
        criteria.push(criterion);
    }
    criteria
}

/// Returns a field of a JSON object, whatever the letter case of its key.
fn field<'a>(object: &'a Map<String, Value>, name: &str) -> Option<&'a Value> {
    object
        .iter()
        .find(|(key, _)| key.eq_ignore_ascii_case(name))
        .map(|(_, value)| value)
}

/// Where a JSON value stands in the spec.
#[derive(Clone, Copy)]
enum JsonPlace<'a> {
    /// The value is in a list or a map of criteria. In a map, `key` serves as the criterion's id.
    AmongCriteria { key: Option<&'a str> },
    /// The value is anywhere else, where only an object with a level is a criterion.
    Elsewhere,
}

/// Collects the criteria in a JSON value. The recursion is safe, because the JSON parser has bounded the depth.
fn from_json(value: &Value, place: JsonPlace, entries: &mut Vec<ParsedCriterion>) {
    let is_listed = matches!(place, JsonPlace::AmongCriteria { .. });
    let name = match place {
        JsonPlace::AmongCriteria { key } => key,
        JsonPlace::Elsewhere => None,
    };
    let object = match value {
        Value::String(text) if is_listed => {
            entries.push(ParsedCriterion {
                id: name.map(str::to_owned),
                level: None,
                text: text.clone(),
            });
            return;
        }
        Value::Array(items) => {
            let place = if is_listed {
                JsonPlace::AmongCriteria { key: None }
            } else {
                JsonPlace::Elsewhere
            };
            for item in items {
                from_json(item, place, entries);
            }
            return;
        }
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
    if let Some(text) = text
        && (is_listed || level.is_some())
    {
        let id = field(object, "id").and_then(|id| {
            id.as_str()
                .map(str::to_owned)
                .or(id.as_number().map(|number| number.to_string()))
        });
        let id = id.filter(|id| !id.trim().is_empty()).or(name.map(str::to_owned));
        entries.push(ParsedCriterion {
            id,
            level,
            text: text.to_owned(),
        });
    }
    for (key, inner) in object {
        let is_id = is_listed && text.is_none() && key.contains(|character: char| character.is_ascii_digit());
        let is_list = LIST_WORDS.iter().any(|word| key.to_lowercase().contains(word));
        let place = if is_id {
            JsonPlace::AmongCriteria { key: Some(key) }
        } else if is_list {
            JsonPlace::AmongCriteria { key: None }
        } else {
            JsonPlace::Elsewhere
        };
        from_json(inner, place, entries);
    }
}

/// Collects the lines that start with an id such as `AC-1`, and the items of check lists, with the text that follows
/// each.
fn from_markdown(spec: &Document) -> Vec<ParsedCriterion> {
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
    // The check list of a pull request comes mostly from its template, so it holds no criteria.
    let takes_check_lists = !spec.is_authors;
    // Word processors put in hyphens of their own.
    let text = spec.text.replace(['\u{2010}', '\u{2011}'], "-");
    let mut entries = Vec::<ParsedCriterion>::new();
    let mut ids = HashSet::new();
    // This is false under a heading such as "Out of scope".
    let mut is_wanted = true;
    let mut is_fenced = false;
    // The last criterion is open while more lines may join it. A criterion in a heading is a section, and goes on to
    // the next heading. Any other criterion goes on to the end of its paragraph.
    let mut is_open = false;
    let mut is_section = false;
    for line in text.lines() {
        let is_fence = ["```", "~~~"].iter().any(|fence| line.trim_start().starts_with(fence));
        is_fenced ^= is_fence;
        if is_fenced || is_fence {
            continue;
        }
        let Some(parts) = LINE.captures(line) else { continue };
        let mark = parts.name("mark").map_or("", |mark| mark.as_str());
        let text = parts["text"].trim_end_matches(['|', ' ']);
        if mark.starts_with('#') {
            is_wanted = !UNWANTED.is_match(text);
        }
        // A line that begins with an id that was seen before only refers to the earlier criterion. It is a criterion of
        // its own if it is an item of a list, or says MUST or SHALL.
        let id = parts.name("id").map(|id| id.as_str().to_uppercase());
        let is_listed = !mark.is_empty() && ((is_open && !is_section) || !mark.starts_with(['#', '|']));
        let is_own =
            (is_listed && !line.starts_with([' ', '\t'])) || ["MUST", "SHALL"].iter().any(|word| text.contains(word));
        let is_box = parts.name("box").is_some() && takes_check_lists && is_wanted;
        let is_new = id.as_ref().map_or(is_box, |id| ids.insert(id.clone()) || is_own);
        let lacks_text = entries.last().is_some_and(|last| last.text.trim().is_empty());
        let is_within = lacks_text || line.starts_with([' ', '\t']) || (mark.is_empty() && !line.trim().is_empty());
        if is_new {
            entries.push(ParsedCriterion {
                id,
                level: None,
                text: text.to_owned(),
            });
            is_open = true;
            is_section = mark.starts_with('#');
        } else if is_open
            && !mark.starts_with('#')
            && (is_within || is_section)
            && let Some(last) = entries.last_mut()
        {
            last.text.extend([" ", line.trim()]);
        } else {
            is_open = false;
        }
    }
    entries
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
            (
                r#"{"parts": [{"items": [{"id": "x", "type": "must", "text": "a"}]}]}"#,
                "x must a",
            ),
            (
                "- **AC-1:** a\n  b\n- AC-2 (SHOULD) c\n\nProse.\n\nAC-1 is hard.",
                "AC-1 must a b; AC-2 should (SHOULD) c",
            ),
            (
                "### ac1\n\nIt should.\n\n- So.\n## Other\nProse.",
                "AC1 must It should. - So.",
            ),
            (
                "| id | text |\n|---|---|\n| AC-1.2 | a |\n| other | b |",
                "AC-1.2 must a",
            ),
            (
                "- [ ] a\n- [X] b\n- c\n```\n- [ ] d\n```\n1. [ ] AC-9. e",
                "C-1 must a; C-2 must b; AC-9 must e",
            ),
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
            (
                r#"{"criteria": {"R1": "a", "R2": {"level": "MAY", "text": "b"}}}"#,
                "R1 must a; R2 should b",
            ),
            ("AC-1 a\n\x1b[1;32mAC-2\x1b[0m b", "AC-1 must a; AC-2 must b"),
            ("Access is denied.\n\nAC-DC is a band.", ""),
        ] {
            let found = listed(&Document::from_bytes("spec", spec.as_bytes()).unwrap());
            let found: Vec<_> = found
                .iter()
                .map(|Criterion { id, level, text }| format!("{id} {level} {text}"))
                .collect();
            assert_eq!(found.join("; "), expected, "{spec}");
        }
    }

    #[test]
    fn the_check_list_of_a_pull_request_is_no_spec() {
        assert_eq!(
            listed(&Document::of_author("- [x] I ran the tests\n\nAC-1: a").unwrap()).len(),
            1
        );
    }
}
