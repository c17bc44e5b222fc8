//! Calibration's checks: where bugs can be planted, whether a plant is a bug, and which plant a script is about.

use std::collections::HashMap;

use prosecute_ecosystem::paths::directory_of;
use prosecute_ecosystem::{Grammar, Source};
use prosecute_protocol::calibration::{CalibrationOutput, Flaw, Plant, PlantCheck, PlantSource, Proof, Splice};
use prosecute_protocol::finding::{Ending, Side};
use prosecute_protocol::limits::PROSE_BYTES_MAX;
use prosecute_protocol::text::digest;
use prosecute_repo::mask::mask;
use prosecute_repo::{Kind, spliced};

use crate::audit::fair_time;
use crate::bench::{Bench, script_of};
use crate::decoy::{syntax_check, try_both_sides};
use crate::edits::Variant;
use crate::sandbox::{Limits, Observed};
use crate::trial::Decoy;
use crate::workspace::in_directory;
use crate::{Lack, VerifierError};

const PROPOSED_MAX: usize = 400;
const LINE_BYTES_MAX: usize = PROSE_BYTES_MAX / 4;
const RUNS: u32 = 3;
const RUNS_IF_FLAKY: u32 = 20;

pub(crate) fn check(bench: &Bench, check: &PlantCheck) -> Result<CalibrationOutput, VerifierError> {
    Ok(match check {
        PlantCheck::Propose { seed, most } => {
            CalibrationOutput::Plants(propose(bench, *seed, PROPOSED_MAX.min(*most))?)
        }
        PlantCheck::Prove(plant) => CalibrationOutput::Proof(prove(bench, plant)?),
        PlantCheck::Blame { script, flaky, plants } => CalibrationOutput::Blamed(blame(bench, script, *flaky, plants)?),
    })
}

/// Categories take turns, so that the common operators do not crowd out the rare.
fn propose(bench: &Bench, seed: u64, most: usize) -> Result<Vec<Plant>, VerifierError> {
    let (head, mut plants) = (bench.stored_change.tree(Side::Head).ok_or(VerifierError::NoTree)?, Vec::new());
    for file in bench.stored_change.files().iter().filter_map(|diff| head.file(&diff.path)) {
        let lines = bench.stored_change.plantable_lines(&file.path)?;
        let content = if lines.is_empty() { continue } else { head.read(file)? };
        let Some(source) = Source::parse(&file.path, &content) else { continue };
        for (category, mutation) in source.plants(|line| lines.binary_search(&line).is_ok()) {
            let (before, after) = (&content[..mutation.range.start], &content[mutation.range.end..]);
            let is_break = |byte: &u8| *byte == b'\n';
            let (before, after) =
                (before.rsplit(is_break).next().unwrap_or(before), after.split(is_break).next().unwrap_or(after));
            let line =
                |middle: &[u8]| String::from_utf8([before, middle, after].concat()).map(|it| it.trim().to_owned());
            let (Ok(original), Ok(mutated)) = (line(&content[mutation.range.clone()]), line(mutation.text.as_bytes()))
            else {
                continue;
            };
            if original.len() <= LINE_BYTES_MAX && mask(&original) == original {
                let defect = format!("`{mutated}` stands for `{original}`");
                let edits = vec![Splice { path: file.path.clone(), line: mutation.line, original, mutated }];
                plants.push(Plant {
                    source: PlantSource::Mechanical,
                    category: category.to_string(),
                    defect,
                    edits,
                    witness: None,
                    fix: None,
                });
            }
        }
    }
    plants.sort_by_cached_key(|plant| digest([seed.to_string().as_str(), &plant.id()]));
    let mut turns = HashMap::<String, usize>::new();
    let mut turn = |plant: &Plant| *turns.entry(plant.category.clone()).and_modify(|turn| *turn += 1).or_default();
    let mut plants: Vec<_> = plants.into_iter().map(|plant| (turn(&plant), plant)).collect();
    plants.sort_by_key(|(turn, _)| *turn);
    Ok(plants.into_iter().take(most).map(|(_, plant)| plant).collect())
}

/// None if the edits do not apply.
fn planted<'a>(
    bench: &Bench,
    edits: impl Iterator<Item = &'a Splice> + Clone,
) -> Result<Option<Variant>, VerifierError> {
    let (head, mut variant) =
        (bench.stored_change.tree(Side::Head).ok_or(VerifierError::NoTree)?, Variant::plain(Side::Head));
    for path in edits.clone().map(|edit| &edit.path).collect::<std::collections::BTreeSet<_>>() {
        let Some(Ok(file)) = head.file(path).map(|_| variant.open(head, path)).transpose()? else { return Ok(None) };
        let Some(content) = spliced(&file.content, edits.clone().filter(|edit| edit.path == *path)) else {
            return Ok(None);
        };
        file.content = content;
    }
    Ok(Some(variant))
}

/// The first of some runs that fails.
fn first_failure(
    bench: &Bench,
    variant: &Variant,
    script: &str,
    flaky: bool,
) -> Result<Option<Observed>, VerifierError> {
    for _ in 0..if flaky { RUNS_IF_FLAKY } else { RUNS } {
        let observed = bench.run_within(variant, script, bench.verifier.options.limits_for_projects())?;
        if !observed.passed() {
            return Ok(Some(observed));
        }
    }
    Ok(None)
}

fn blame(bench: &Bench, script: &str, flaky: bool, plants: &[Vec<Splice>]) -> Result<Vec<usize>, VerifierError> {
    let fails_without = |undone: Option<usize>| {
        let kept = plants.iter().enumerate().filter(|(index, _)| Some(*index) != undone).flat_map(|(_, edits)| edits);
        let variant = planted(bench, kept)?.ok_or(Lack::new("the plants do not apply together", "calibrate again"))?;
        Ok::<_, VerifierError>(first_failure(bench, &variant, script, flaky)?.is_some())
    };
    bench.trust(Side::Head)?;
    let mut blamed = Vec::new();
    if fails_without(None)? {
        for index in 0..plants.len() {
            blamed.extend((!fails_without(Some(index))?).then_some(index));
        }
    }
    Ok(blamed)
}

fn prove(bench: &Bench, plant: &Plant) -> Result<Proof, VerifierError> {
    let flawed = |flaw, detail: String| Ok(Proof::Flawed { flaw, detail });
    let Some(planted) = planted(bench, plant.edits.iter())? else {
        return flawed(Flaw::DoesNotApply, "head has no such line".to_owned());
    };
    if plant.source == PlantSource::Subtle && tells_of_itself(plant, &planted) {
        return flawed(Flaw::Telltale, "a comment or a name gives it away".to_owned());
    }
    bench.trust(Side::Head)?;
    if let Some(why) = why_it_does_not_build(bench, &planted)? {
        return flawed(Flaw::DoesNotBuild, why);
    }
    let mut tests = None;
    if let Some(suite) = bench.green_suite_of(plant.path())? {
        let limits =
            Limits { time: fair_time(bench.baseline(suite)?.time), ..bench.verifier.options.limits_for_projects() };
        let run = || bench.run_within(&planted, &script_of(suite), limits);
        let first = run()?;
        if first.ending == Ending::TimedOut {
            return flawed(Flaw::Hangs, format!("`{}` does not end with it", suite.command));
        }
        // Twice, so that a flaky test is not taken for a witness.
        tests = Some((script_of(suite), !first.passed() && !run()?.passed()));
    }
    let caught_by_tests = tests.as_ref().map(|(_, caught)| *caught);
    let suite = tests.filter(|(_, caught)| *caught).map(|(script, _)| script);
    let objection = match &plant.witness {
        Some(witness) if Some(witness) != suite.as_ref() => objection_to(bench, witness, plant, &planted)?,
        Some(_) => None,
        None => Some(format!(
            "it has none, and {}",
            if caught_by_tests.is_some() { "the tests pass with it" } else { "there are no green tests" }
        )),
    };
    // The tests may include a linter, so they do not overrule a witness that sees no difference.
    match if plant.witness.is_some() { plant.witness.clone().filter(|_| objection.is_none()) } else { suite } {
        Some(witness) => Ok(Proof::Valid { witness, caught_by_tests }),
        None => flawed(Flaw::NoWitness, objection.unwrap_or_default()),
    }
}

fn objection_to(
    bench: &Bench,
    witness: &str,
    plant: &Plant,
    planted: &Variant,
) -> Result<Option<String>, VerifierError> {
    let (sound, is_race) =
        (planted.undone(), plant.category == prosecute_protocol::calibration::Category::Race.as_str());
    let failure = |variant: &Variant| first_failure(bench, variant, witness, is_race);
    if let Some(run) = failure(&sound)? {
        return Ok(Some(format!("its witness fails without it ({})", run.gist())));
    }
    if failure(planted)?.is_none() {
        return Ok(Some("its witness passes with it".to_owned()));
    }
    // A model that is told to tell two texts apart can always do so by reading them.
    if plant.source == PlantSource::File {
        return Ok(None);
    }
    let fails = |variant: &Variant| Ok(failure(variant)?.is_some());
    let passes = |variant: &Variant| Ok(bench.run_tests(variant, witness)?.passed());
    let decoy = try_both_sides(bench, (planted, &fails), (&sound, &passes))?;
    let reads_source = decoy == Decoy::Fooled || !fails(&shifted(planted, plant))? || !passes(&shifted(&sound, plant))?;
    Ok(reads_source.then(|| "its witness tests the text, not the behaviour".to_owned()))
}

/// With an empty line before the plant's, for a script that would read that line by its number.
fn shifted(variant: &Variant, plant: &Plant) -> Variant {
    let mut variant = variant.clone();
    for file in variant.files.iter_mut().filter(|file| file.path == plant.path()) {
        let above = file.content.split_inclusive(|&byte| byte == b'\n').take(plant.line().saturating_sub(1) as usize);
        file.content.insert(above.map(<[u8]>::len).sum(), b'\n');
    }
    variant
}

/// Whether the model has left a comment, or a word, that points at its plant.
fn tells_of_itself(plant: &Plant, planted: &Variant) -> bool {
    fn comments<'a>(path: &str, content: &'a [u8]) -> Vec<&'a [u8]> {
        Source::parse(path, content).map(|source| source.comments()).unwrap_or_default()
    }
    let adds = |edit: &Splice, word: &str| {
        edit.mutated.to_lowercase().contains(word) && !edit.original.to_lowercase().contains(word)
    };
    plant.edits.iter().any(|edit| ["bug", "plant"].iter().any(|word| adds(edit, word)))
        || planted
            .files
            .iter()
            .any(|it| comments(&it.path, &it.content) != comments(&it.path, it.original.as_deref().unwrap_or_default()))
}

fn why_it_does_not_build(bench: &Bench, planted: &Variant) -> Result<Option<String>, VerifierError> {
    // A project's own build runs before any script.
    let mut script = syntax_check(planted);
    for file in &planted.files {
        let grammar = Grammar::of(&file.path, &file.content);
        let has_error = |content: &[u8]| {
            grammar.and_then(|grammar| grammar.parse(content)).is_some_and(|source| source.has_error())
        };
        if has_error(&file.content) && !has_error(file.original.as_deref().unwrap_or_default()) {
            return Ok(Some(format!("{} does not parse", file.path)));
        }
        if let Some(check) = Kind::of_source(&file.path).and_then(|kind| kind.compile_check()) {
            script += &format!(" && ({})", in_directory(directory_of(&file.path), check));
        }
    }
    let built = bench.run_within(planted, &script, bench.verifier.options.limits_for_projects())?;
    Ok((!built.passed() && bench.run_tests(&planted.undone(), &script)?.passed()).then(|| built.gist()))
}
