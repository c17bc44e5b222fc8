//! Comments on a pull request. Each starts with a mark that no reader sees, by which a later run knows it.

use prosecute_protocol::limits::KIB;
use prosecute_protocol::text::{clip, digest, fold};
use prosecute_protocol::{FindingReport, Report, Side, Status};

use crate::markdown::{escaped, fenced, folded, markdown, proven};
use crate::style::inert;

const MARK_START: &str = "<!-- prosecute 1 ";
const MARK_END: &str = " -->";
/// Both parts of an inline comment, and what marks it as settled, fit GitHub's 65,536 characters.
const PART_BYTES_MAX: usize = 28 * KIB;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mark<'a> {
    /// With its case, or `none`.
    Summary(&'a str),
    Finding {
        id: &'a str,
        place: &'a str,
        is_settled: bool,
    },
}

impl<'a> Mark<'a> {
    /// With the rest of the comment.
    pub fn read(body: &'a str) -> Option<(Self, &'a str)> {
        let (words, rest) = body.strip_prefix(MARK_START)?.split_once(MARK_END)?;
        let mark = match words.split(' ').collect::<Vec<_>>()[..] {
            ["summary", case] => Self::Summary(case),
            [state @ ("open" | "settled"), id, place] => Self::Finding { id, place, is_settled: state == "settled" },
            _ => return None,
        };
        Some((mark, rest.trim_start()))
    }
}

/// The same while the quoted code stays, wherever it moves in its file.
pub fn place(finding: &FindingReport) -> String {
    digest([finding.path.as_str(), &fold(&finding.quote)])[..10].to_owned()
}

fn marked(state: &str, finding: &FindingReport, text: &str) -> String {
    format!("{MARK_START}{state} {} {}{MARK_END}\n{}", finding.id, place(finding), text.trim_end())
}

pub fn summary(report: &Report) -> String {
    let case = report.case.as_ref().map_or("none", |case| case.as_str());
    format!("{MARK_START}summary {case}{MARK_END}\n{}", markdown(report).trim_end())
}

/// `suggestion` is what [`suggestion`] gave, where the comment stands on its lines.
pub fn inline(finding: &FindingReport, suggestion: &str) -> String {
    let too_long = || format!("{}\n\nIts evidence is too long to show.\n\n", escaped(&clip(&finding.claim, KIB)));
    let text = Some(proven(finding)).filter(|text| text.len() <= PART_BYTES_MAX).unwrap_or_else(too_long);
    let id = &finding.id;
    marked("open", finding, &format!("{text}{suggestion}Not a bug? Comment `/prosecute dismiss {id}` and the reason."))
}

/// Its first and last line, and its block. None unless the fix is in one place of the accused file, and can be shown.
pub fn suggestion(finding: &FindingReport) -> Option<(u32, u32, String)> {
    let [replacement] = finding.proven_fix() else { return None };
    let (first, length, lines) = replacement.with_an_old_line()?;
    let text = lines.concat().replace("\r\n", "\n");
    let is_whole = text.len() <= PART_BYTES_MAX && inert(&text) == text;
    let last = first.checked_add(u32::try_from(length).ok()?)?.checked_sub(1)?;
    (is_whole && replacement.path == finding.path && finding.side == Side::Head)
        .then(|| (first, last, fenced("suggestion", text.strip_suffix('\n').unwrap_or(&text))))
}

/// What an inline comment becomes once its finding no longer stands. `before` is without its mark.
pub fn settled(finding: &FindingReport, before: &str) -> String {
    let word = match finding.status {
        Status::Fixed => "✅ **Fixed:**",
        Status::Dismissed => "**Dismissed**",
        Status::PreExisting => "**Base has it too.**",
        _ => "**No longer reproduced:**",
    };
    let detail = escaped(&clip(finding.detail.as_deref().unwrap_or_default(), KIB));
    marked("settled", finding, &format!("{word} {detail}\n\n{}", folded("The finding", before)))
}
