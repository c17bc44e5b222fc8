//! Finds out whether a script tests the behaviour of the code, or only searches its text.
//!
//! A decoy is a copy of the other side's code, put into a file at a place where it cannot run. A decoy changes what a
//! search of the file finds, and nothing else. So a script whose result changes with a decoy reads the source.

use bstr::ByteSlice;
use prosecute_ecosystem::{Grammar, Source, inert_block};
use prosecute_protocol::text::shell_word;

use crate::VerifierError;
use crate::edits::Variant;
use crate::runner::ChangeRunner;
use crate::trial::Decoy;

/// These bytes are invalid in every language and data format.
const GARBAGE: &[u8] = b"<?php )]}> ((( \x01 not valid ' \"\n";

/// A side of a trial, and a function that runs the script on a variant of that side. The function returns whether
/// the script still gives the usual result of that side.
type SideWithRun<'a> = (&'a Variant, &'a dyn Fn(&Variant) -> Result<bool, VerifierError>);

/// The side whose text a decoy holds.
#[derive(Clone, Copy, PartialEq)]
enum DecoyText {
    /// The file's own text. A search finds nothing new in such a decoy, so a changed result shows that the mere
    /// presence of a decoy disturbs the script.
    SameSide,
    OtherSide,
}

/// Tries decoys on each side of a trial. `Fooled` on either side outweighs `Unusable`, which outweighs `Ignored`.
pub(crate) fn try_both_sides(
    runner: &ChangeRunner,
    one: SideWithRun,
    other: SideWithRun,
) -> Result<Decoy, VerifierError> {
    let first = try_side(runner, one, other.0)?;
    if first == Decoy::Fooled {
        return Ok(first);
    }
    let second = try_side(runner, other, one.0)?;
    Ok(if second == Decoy::Ignored { first } else { second })
}

fn try_side(runner: &ChangeRunner, side: SideWithRun, other: &Variant) -> Result<Decoy, VerifierError> {
    let (variant, is_as_usual) = side;
    let decoyed = with_decoys(variant, other, DecoyText::OtherSide);
    let has_decoy = decoyed
        .files
        .iter()
        .zip(&variant.files)
        .any(|(new, old)| new.content != old.content);
    if !has_decoy || is_as_usual(&decoyed)? {
        return Ok(Decoy::Ignored);
    }
    let check = syntax_check(variant);
    if runner.run(variant, &check)?.passed() != runner.run(&decoyed, &check)?.passed() {
        return Ok(Decoy::Unusable);
    }
    if is_as_usual(&with_decoys(variant, other, DecoyText::SameSide))? {
        return Ok(Decoy::Fooled);
    }
    // Even a decoy with the side's own text changes the result. Either decoys break the file, or the script measures or
    // hashes the file. In the second case, one added blank changes the result too, wherever that blank is.
    for blanked in with_a_blank(variant) {
        if is_as_usual(&blanked)? {
            return Ok(Decoy::Unusable);
        }
    }
    Ok(Decoy::Fooled)
}

/// Returns a script that passes if the interpreters accept the variant's files.
pub(crate) fn syntax_check(variant: &Variant) -> String {
    let mut script = "true".to_owned();
    for file in &variant.files {
        let Some(command) = Grammar::of(&file.path, &file.content).and_then(|grammar| grammar.syntax_check) else {
            continue;
        };
        script += &format!(" && {command} {}", shell_word(&format!("./{}", file.path)));
    }
    script
}

/// Returns two copies of the variant. In one, each file has a further line end. In the other, the first line of each
/// file ends with a further space.
fn with_a_blank(variant: &Variant) -> [Variant; 2] {
    let mut longer = variant.clone();
    for file in &mut longer.files {
        file.content.push(b'\n');
    }
    let mut wider = variant.clone();
    for file in &mut wider.files {
        let line_end = file.content.find_byteset(b"\r\n").unwrap_or(file.content.len());
        file.content.insert(line_end, b' ');
    }
    [longer, wider]
}

/// Returns the variant with decoys in each file that `other` has too.
fn with_decoys(variant: &Variant, other: &Variant, text: DecoyText) -> Variant {
    let mut decoyed = variant.clone();
    for file in &mut decoyed.files {
        let Some(counterpart) = other.files.iter().find(|counterpart| counterpart.path == file.path) else {
            continue;
        };
        let first_difference = file
            .content
            .iter()
            .zip(&counterpart.content)
            .take_while(|(byte, other_byte)| byte == other_byte)
            .count();
        let source = if text == DecoyText::SameSide {
            file.content.clone()
        } else {
            counterpart.content.clone()
        };
        let parsed = Source::parse(&file.path, &file.content);
        if let Some(dead_code) = parsed.and_then(|parsed| parsed.function_decoy(&source, first_difference)) {
            dead_code.apply(&mut file.content);
        }
        if let Some(block) = inert_block(&file.path, &file.content, &source) {
            block.apply(&mut file.content);
        }
    }
    decoyed
}

/// Returns the variant with garbage in its files, so that loading any of them fails. A source file keeps its text after
/// the garbage, so that a script which only searches the file notices nothing.
pub(crate) fn spoiled(variant: &Variant) -> Variant {
    let mut spoiled = Variant {
        is_broken_on_purpose: true,
        ..variant.clone()
    };
    for file in &mut spoiled.files {
        let is_program = inert_block(&file.path, &file.content, b"").is_some();
        file.content = if is_program {
            [GARBAGE, &file.content].concat()
        } else {
            GARBAGE.to_vec()
        };
    }
    spoiled
}
