//! An open case: as a grid that is redrawn, or as lines for a log.

use std::collections::HashMap;

use prosecute_protocol::finding::Status;
use prosecute_protocol::report::{FindingProgress, LensProgress, PassProgress, Progress};
use prosecute_protocol::text::count;

use crate::style::{DIM, GREEN, RED, YELLOW, one_line, paint, spent};

const CELL_WIDTH: usize = 13;

pub fn progress_view(progress: &Progress) -> String {
    let lenses = progress.passes.first().map(|pass| pass.lenses.as_slice()).unwrap_or_default();
    let names: String = lenses.iter().map(|lens| format!("{:<CELL_WIDTH$}", lens.lens)).collect();
    let mut text = paint(DIM, format!("{:8}{names}", "")) + "\n";
    for pass in &progress.passes {
        text +=
            &format!("pass {:<3}{}{}\n", pass.number, pass.lenses.iter().map(cell).collect::<String>(), outcome(pass));
    }
    let counts =
        [Status::Verified, Status::Fixed, Status::Dismissed, Status::Killed, Status::PreExisting, Status::Undecided];
    for status in [None].into_iter().chain(counts.map(Some)) {
        let findings = progress.findings.iter().filter(|finding| finding.status == status).count();
        if findings > 0 {
            text += &format!("{findings} {}, ", status.map_or("on trial", Status::as_str));
        }
    }
    text + &spent(&progress.spend) + " spent"
}

fn cell(lens: &LensProgress) -> String {
    let (style, text) = match lens {
        LensProgress { failed: 1.., .. } => (RED, "failed".to_owned()),
        LensProgress { chunks: 1, finished: 0, .. } => (DIM, "reading".to_owned()),
        LensProgress { chunks, finished, .. } if finished < chunks => (DIM, format!("{finished} of {chunks}")),
        LensProgress { claims: 0, .. } => (GREEN, "nothing".to_owned()),
        LensProgress { claims, .. } => (YELLOW, count(*claims, "claim")),
    };
    paint(style, format!("{text:<CELL_WIDTH$}"))
}

fn outcome(pass: &PassProgress) -> String {
    pass.dry.map(|dry| if dry { paint(GREEN, "dry") } else { paint(RED, "not dry") }).unwrap_or_default()
}

/// One line for each thing that has happened between two glances.
pub fn progress_lines(before: &Progress, now: &Progress) -> Vec<String> {
    let (mut reviews, mut outcomes) = (Vec::new(), Vec::new());
    for (index, pass) in now.passes.iter().enumerate() {
        let earlier = before.passes.get(index);
        if earlier.is_none() {
            reviews.push(format!("pass {}: started", pass.number));
        }
        let is_over = |lens: &LensProgress| lens.finished + lens.failed == lens.chunks;
        for (position, lens) in pass.lenses.iter().enumerate() {
            if is_over(lens) && !earlier.and_then(|earlier| earlier.lenses.get(position)).is_some_and(is_over) {
                let result = if lens.failed > 0 { "failed".to_owned() } else { count(lens.claims, "claim") };
                reviews.push(format!("pass {} {}: {result}", pass.number, lens.lens));
            }
        }
        if pass.dry.is_some() && pass.dry != earlier.and_then(|earlier| earlier.dry) {
            outcomes.push(format!("pass {}: {}", pass.number, outcome(pass)));
        }
    }
    let known: HashMap<_, _> = before.findings.iter().map(|it| (&it.id, it.status)).collect();
    let ruling = |FindingProgress { id, path, line, status, .. }: &FindingProgress| {
        format!("{id} {}:{line}: {}", one_line(path), status.map_or("on trial", Status::as_str))
    };
    let rulings = now.findings.iter().filter(|finding| known.get(&finding.id) != Some(&finding.status)).map(ruling);
    reviews.into_iter().chain(rulings).chain(outcomes).map(|line| format!("[{}] {line}", spent(&now.spend))).collect()
}
