//! Comments on a pull request. Each starts with a mark that no reader sees, by which a later run knows it.

use base64::prelude::{BASE64_STANDARD, Engine};
use prosecute_protocol::finding::{Side, Status};
use prosecute_protocol::limits::KIB;
use prosecute_protocol::report::{FindingReport, Report};
use prosecute_protocol::text::{clip, digest, fold};
use prosecute_protocol::versioned;

use crate::markdown::{escaped, fenced, folded, markdown, proven};
use crate::style::inert;

const MARK_START: &str = "<!-- prosecute 1 ";
const MARK_END: &str = " -->";
const NO_RECORD: &str = "none";
/// Both parts of an inline comment, and what marks it as settled, fit GitHub's 65,536 characters.
const PART_BYTES_MAX: usize = 28 * KIB;
const COMMENT_BYTES_MAX: usize = 60 * KIB;
const SUMMARY_BYTES_MAX: usize = 64 * KIB;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mark<'a> {
    Summary(Shown<'a>),
    Finding(Posted<'a>),
}

/// What a summary is of. Each part is `none` where there is none.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Shown<'a> {
    pub case: &'a str,
    pub head: &'a str,
    pub overridden_at: &'a str,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Posted<'a> {
    pub id: &'a str,
    pub place: &'a str,
    pub status: Status,
    record: &'a str,
}

impl<'a> Mark<'a> {
    /// With the rest of the comment.
    pub fn read(body: &'a str) -> Option<(Self, &'a str)> {
        let (words, rest) = body.strip_prefix(MARK_START)?.split_once(MARK_END)?;
        let mark = match words.split(' ').collect::<Vec<_>>()[..] {
            ["summary", case] => Self::Summary(Shown { case, head: NO_RECORD, overridden_at: NO_RECORD }),
            ["summary", case, head, overridden_at] => Self::Summary(Shown { case, head, overridden_at }),
            [status, id, place, record] => {
                Self::Finding(Posted { id, place, status: Status::from_word(status)?, record })
            }
            _ => return None,
        };
        Some((mark, rest.trim_start()))
    }
}

/// The findings that a summary holds unseen. They come before its text, in which a mark could be quoted.
pub fn held(after_its_mark: &str) -> impl Iterator<Item = Posted<'_>> {
    let marks = std::iter::successors(Mark::read(after_its_mark), |(_, rest)| Mark::read(rest));
    marks.filter_map(|(mark, _)| if let Mark::Finding(posted) = mark { Some(posted) } else { None })
}

impl Posted<'_> {
    /// As much as a later case needs to try it again. It holds no dismissal, which only a person's own comment can give.
    pub fn finding(&self) -> Option<FindingReport> {
        let finding: FindingReport = versioned::decode(&BASE64_STANDARD.decode(self.record).ok()?).ok()?;
        (finding.id.as_str() == self.id).then(|| bare(finding))
    }
}

fn bare(mut finding: FindingReport) -> FindingReport {
    finding.reproduction.iter_mut().for_each(|reproduction| reproduction.trial = None);
    let (defences, merged) = Default::default();
    let (excerpt, detail, dismissal) = Default::default();
    let status = if finding.status == Status::Fixed { Status::Fixed } else { Status::Verified };
    FindingReport { status, excerpt, detail, dismissal, defences, merged, ..finding }
}

/// The same while the quoted code stays, wherever it moves in its file.
pub fn place(finding: &FindingReport) -> String {
    digest([finding.path.as_str(), &fold(&finding.quote)])[..10].to_owned()
}

fn marked(finding: &FindingReport, text: &str) -> String {
    let encode = |finding: FindingReport| BASE64_STANDARD.encode(versioned::encode(&bare(finding)));
    let mut record = encode(finding.clone());
    if record.len() + text.len() > COMMENT_BYTES_MAX {
        record = encode(FindingReport { also_raised: Vec::new(), ..finding.clone() });
    }
    let is_kept = (finding.evidence.is_some() || finding.status == Status::Fixed)
        && record.len() + text.len() <= COMMENT_BYTES_MAX;
    let (FindingReport { status, id, .. }, record) = (finding, if is_kept { &record } else { NO_RECORD });
    format!("{MARK_START}{status} {id} {} {record}{MARK_END}\n{}", place(finding), text.trim_end())
}

/// It holds as many of `uncommented` as there is room for.
pub fn summary(report: &Report, head: &str, uncommented: &[FindingReport]) -> String {
    let case = report.case.as_ref().map_or(NO_RECORD, |case| case.as_str());
    let overridden_at = report.overridden.as_ref().map_or(NO_RECORD, |decision| &decision.at);
    let (mut marks, text) =
        (format!("{MARK_START}summary {case} {head} {overridden_at}{MARK_END}\n"), markdown(report));
    for mark in uncommented.iter().map(|finding| marked(finding, "")) {
        if marks.len() + mark.len() + text.len() <= SUMMARY_BYTES_MAX {
            marks += &mark;
        }
    }
    marks + text.trim_end()
}

/// `suggestion` is what [`suggestion`] gave, where the comment stands on its lines.
pub fn inline(finding: &FindingReport, suggestion: &str) -> String {
    let too_long = || format!("{}\n\nIts evidence is too long to show.\n\n", escaped(&clip(&finding.claim, KIB)));
    let text = Some(proven(finding)).filter(|text| text.len() <= PART_BYTES_MAX).unwrap_or_else(too_long);
    let id = &finding.id;
    marked(finding, &format!("{text}{suggestion}Not a bug? Comment `/prosecute dismiss {id}` and the reason."))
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
    marked(finding, &format!("{word} {detail}\n\n{}", folded("The finding", before)))
}
