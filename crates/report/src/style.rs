//! Colours, and the escaping of text that is not ours.

use std::fmt::Display;

use anstyle::{AnsiColor, Style};
use prosecute_protocol::report::{Spend, Verdict};

pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const DIM: Style = Style::new().dimmed();
pub(crate) const RED: Style = AnsiColor::Red.on_default();
pub(crate) const GREEN: Style = AnsiColor::Green.on_default();
pub(crate) const YELLOW: Style = AnsiColor::Yellow.on_default();

pub(crate) fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

pub(crate) fn verdict_style(verdict: Verdict) -> Style {
    match verdict {
        Verdict::Pass => GREEN,
        Verdict::Fail => RED,
        Verdict::Blocked | Verdict::Escalated => YELLOW,
    }
    .bold()
}

/// Control characters, and those that turn the direction of text.
pub(crate) fn is_active(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// GitHub Actions obeys this anywhere in a line of a log, and `::` at the start of one.
pub(crate) const OLD_COMMAND: &str = "##[";

fn without_commands(text: &str) -> String {
    let line =
        |line: &str| if line.trim_start().starts_with("::") { line.replacen("::", r"\::", 1) } else { line.to_owned() };
    text.split_inclusive('\n').map(line).collect::<String>().replace(OLD_COMMAND, r"##\[")
}

/// The text with every active character but line ends and tabs spelled out, and no command for a runner of CI.
pub fn inert(text: &str) -> String {
    let mut safe = String::new();
    for character in text.replace("\r\n", "\n").chars() {
        match character {
            '\n' | '\t' => safe.push(character),
            _ if is_active(character) => safe.extend(character.escape_default()),
            _ => safe.push(character),
        }
    }
    without_commands(&safe)
}

pub(crate) fn one_line(text: &str) -> String {
    inert(&prosecute_protocol::text::fold(text))
}

/// A paragraph after a label, with its later lines indented to match.
pub(crate) fn labelled(label: &str, text: &str, width: usize) -> String {
    let indent = " ".repeat(textwrap::core::display_width(label));
    let options = textwrap::Options::new(width).initial_indent(&indent).subsequent_indent(&indent).break_words(false);
    let filled = textwrap::fill(&one_line(text), options.word_splitter(textwrap::WordSplitter::NoHyphenation));
    // Any word may have come to start a line.
    format!("{label}{}\n", without_commands(&filled).trim_start())
}

/// `12,345`.
pub(crate) fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// Dollars, or tokens where the model has no price.
pub(crate) fn spent(spend: &Spend) -> String {
    let tokens = spend.input_tokens.saturating_add(spend.output_tokens);
    if spend.priced { spend.usd.to_string() } else { format!("{} tokens", grouped(tokens)) }
}
