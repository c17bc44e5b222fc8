//! One conversation: look things up within bounds, then answer with the one ending call.

use prosecute_backend::Assignment;
use prosecute_protocol::blob::BlobError;
use prosecute_protocol::job::{Conversation, Failure, FailureKind, Job, Output};
use prosecute_protocol::limits::KIB;
use prosecute_repo::StoredChange;
use prosecute_repo::mask::mask;
use serde_json::Value;
use tokio::task::block_in_place;

use crate::roles::{self, Refusal, misquotes};
use crate::tools::Toolbox;
use crate::transcript::{Exchange, Reply, ToolResult, Transcript};
use crate::{Replies, Voice, Worker, driving, storage_failure};

const LOOKUP_BYTES_MAX: usize = 160 * KIB;
/// Answers that were sent back, for being prose or malformed, before the job fails.
const CORRECTIONS_MAX: u32 = 2;
const JSON_STARTS_TRIED_MAX: usize = 64;

pub(crate) async fn hold(
    worker: &Worker,
    voice: &Voice,
    assignment: &Assignment<Conversation>,
) -> Result<Output, Failure> {
    let job = &assignment.job;
    let stored_changes = worker.stored_changes.of_case(&job.case, assignment.blobs.clone());
    let load = || Ok((stored_changes.load(&job.stored_change)?, stored_changes.dossier(&job.task.dossier)?));
    let (stored_change, dossier) = block_in_place(load).map_err(|error: BlobError| storage_failure(error))?;
    let role = &job.task.role;
    let mut transcript = Transcript {
        system: include_str!("../prompts/system.md"),
        tools: roles::tools(role),
        dossier: roles::shared(role, stored_change.stage(), dossier),
        task: mask(&roles::task(role, &stored_change)?).into_owned()
            + if job.after == Some(FailureKind::Undriven) { driving::SECOND_TRY } else { "" },
        exchanges: Vec::new(),
    };
    // What did not fit the model's context last time may fit with less looked up.
    let shrinking = if job.after == Some(FailureKind::TooLong) { 3 * job.attempt.saturating_sub(1).min(2) } else { 0 };
    let mut talk = Talk {
        assignment,
        job,
        stored_change: &stored_change,
        toolbox: Toolbox::new(&stored_change, assignment, LOOKUP_BYTES_MAX >> shrinking),
        ending: transcript.tools.last().map_or("", |tool| tool.name),
        corrections: 0,
        last_problem: String::new(),
        misquoting_review: None,
    };
    let mut counted = None;
    let lookup_turns = roles::lookup_turns(role);
    // The last lookups carry a warning, and a model that ignores it gets one more turn. Misquotes earn another.
    for turn in 0..lookup_turns + 3 {
        if turn == lookup_turns + 2 && talk.misquoting_review.is_none() {
            break;
        }
        let (reply, can_ask_again) = match &voice.replies {
            Replies::Live(caller) => (caller.reply(assignment, &transcript, &mut counted).await?, true),
            Replies::Command(agent) => (agent.reply(assignment, &transcript).await?, true),
            Replies::Recorded(recording) => {
                block_in_place(|| recording.reply(&job.id, &stored_change.fingerprint(), turn))?
            }
        };
        let mut exchange = match talk.hear(reply, turn < lookup_turns, can_ask_again).await? {
            Heard::Answer(output, last) => {
                if let Some(recorder) = &worker.recorder {
                    let replies = transcript.exchanges.into_iter().map(|exchange| exchange.reply).chain([last]);
                    block_in_place(|| {
                        recorder.write(&job.id, voice.name.to_string(), stored_change.fingerprint(), replies.collect())
                    })?;
                }
                return Ok(*output);
            }
            Heard::More(exchange) => exchange,
        };
        if talk.corrections > CORRECTIONS_MAX {
            break;
        }
        if !exchange.reply.paused && (turn + 1 >= lookup_turns || talk.toolbox.is_spent()) {
            // Forcing the call, or taking tools away, is an error on models that sign their thinking.
            exchange
                .note
                .get_or_insert(format!("No lookups are left. Call `{}` now, with what you know.", talk.ending));
        }
        transcript.exchanges.push(exchange);
    }
    let problem = if talk.corrections > CORRECTIONS_MAX { &talk.last_problem } else { "it went on calling tools" };
    let message = format!("the model gave no usable `{}` ({problem}); use a model that can call tools", talk.ending);
    Err(Failure::new(FailureKind::NoAnswer, message))
}

enum Heard {
    Answer(Box<Output>, Reply),
    More(Exchange),
}

struct Talk<'a> {
    assignment: &'a Assignment<Conversation>,
    job: &'a Job<Conversation>,
    stored_change: &'a StoredChange,
    toolbox: Toolbox<'a>,
    ending: &'static str,
    corrections: u32,
    last_problem: String,
    /// The review whose misquotes were sent back. None of its claims is lost, whatever the next answer leaves out.
    misquoting_review: Option<Output>,
}

impl Talk<'_> {
    /// Claims excuse nothing, since a result is clean once they are killed. They earn one reminder.
    async fn check_driving(
        &self,
        output: &Output,
        obstacle: Option<String>,
        is_first_try: bool,
    ) -> Result<(), Refusal> {
        let (Output::Review(claims) | Output::Assessment { claims, .. }) = output else { return Ok(()) };
        if !self.job.task.role.may_run() {
            return Ok(());
        }
        let has_driven = driving::has_driven(self.assignment, self.stored_change, &self.toolbox.scripts)
            .await
            .map_err(Refusal::Failed)?;
        if has_driven && obstacle.is_none() {
            Ok(())
        } else if is_first_try && claims.iter().any(|claim| claim.found.is_some()) {
            Err(if has_driven { driving::NO_OBSTACLE } else { driving::REMINDER }.to_owned().into())
        } else {
            Err(Refusal::Failed(driving::refusal(self.job, obstacle.as_deref())))
        }
    }

    /// Sends a review's misquotes back, once. The answer to that is joined with the review.
    fn check_quotes(&mut self, output: Output, can_ask_again: bool) -> Result<Output, Refusal> {
        if let Some(first) = &self.misquoting_review {
            return Ok(misquotes::join(first.clone(), output));
        }
        match block_in_place(|| misquotes::complaint(&output, self.stored_change))? {
            Some(complaint) if can_ask_again => {
                self.misquoting_review = Some(output);
                Err(complaint.into())
            }
            _ => Ok(output),
        }
    }

    async fn hear(&mut self, reply: Reply, may_look: bool, can_ask_again: bool) -> Result<Heard, Failure> {
        let mut answers: Vec<_> =
            reply.calls.iter().filter(|call| call.name == self.ending).map(|call| call.arguments.clone()).collect();
        let is_plain_text = reply.calls.is_empty() && !reply.paused;
        if is_plain_text {
            answers = objects_with_key(&reply.text, roles::answer_key(&self.job.task.role));
        }
        let mut problem = None;
        if is_plain_text || !answers.is_empty() {
            let is_first_try = self.corrections == 0 && may_look && can_ask_again;
            let obstacle = answers.iter().find_map(|answer| roles::remark(&answer["obstacle"]));
            let accepted = match block_in_place(|| {
                roles::accept(&self.job.task.role, answers, self.stored_change, is_first_try)
            }) {
                Ok(output) => self.check_driving(&output, obstacle, is_first_try).await.map(|()| output),
                refused => refused,
            };
            let had_misquoted = self.misquoting_review.is_some();
            match accepted.and_then(|output| self.check_quotes(output, can_ask_again)) {
                Ok(output) => return Ok(Heard::Answer(Box::new(output), reply)),
                Err(Refusal::Failed(failure)) => return Err(failure),
                Err(Refusal::Correct(what)) => {
                    let is_for_misquotes = self.misquoting_review.is_some() && !had_misquoted;
                    self.corrections += u32::from(!is_for_misquotes);
                    self.last_problem = mask(&what).into_owned();
                    problem = Some(self.last_problem.clone());
                }
            }
        }
        let mut results = Vec::new();
        for (position, call) in reply.calls.iter().enumerate() {
            results.push(ToolResult::from(match &problem {
                Some(problem) if call.name == self.ending => Err(format!("{problem}. Call `{}` again.", self.ending)),
                _ if may_look => self.toolbox.serve(call, position).await?,
                _ => Err("no lookups are left".to_owned()),
            }));
        }
        let reminder =
            |problem| format!("Error: {problem}. Call `{}`, or reply with only its arguments as JSON.", self.ending);
        Ok(Heard::More(Exchange { note: problem.filter(|_| is_plain_text).map(reminder), reply, results }))
    }
}

/// The answers in plain text, for models without tools: each JSON object with the key, bare or written as a call.
pub(crate) fn objects_with_key(text: &str, keys: &[&str]) -> Vec<Value> {
    // What a model only considered is not its answer.
    let mut rest = text.rsplit_once("</think>").map_or(text, |(_, after)| after);
    let mut found = Vec::new();
    for _ in 0..JSON_STARTS_TRIED_MAX {
        let Some(start) = rest.find('{') else { return found };
        let mut values = serde_json::Deserializer::from_str(&rest[start..]).into_iter::<Value>();
        let Some(Ok(value)) = values.next() else {
            if keys.iter().any(|key| rest[start + 1..].trim_start().starts_with(&format!("\"{key}\""))) {
                // A broken answer beside a whole one may be the one with the findings.
                return Vec::new();
            }
            rest = &rest[start + 1..];
            continue;
        };
        let (before, after) = (&rest[..start], &rest[start + values.byte_offset()..]);
        rest = after;
        let stands_alone = [before.rsplit('\n').next(), after.split('\n').next()]
            .into_iter()
            .flatten()
            .all(|beside| ["", "```", "```json", "<tool_call>", "</tool_call>"].contains(&beside.trim()));
        let has_key = |object: &&Value| keys.iter().any(|key| object.get(key).is_some());
        match [&value, &value["arguments"]].into_iter().find(has_key) {
            Some(answer) if stands_alone => found.push(answer.clone()),
            // Inside a sentence it is being talked about, not given.
            Some(_) => return Vec::new(),
            None => {}
        }
    }
    Vec::new()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_is_found_in_text_and_nothing_else_is() {
        for (text, answers) in [
            (r#"{"findings": []}"#, 1),
            ("In `fn f() { g() }` all is well.\n```json\n{\"findings\": []}\n```", 1),
            (r#"<tool_call>{"name": "report_findings", "arguments": {"findings": []}}</tool_call>"#, 1),
            ("Looks good to me! No findings.", 0),
            (r#"I cannot review this. The format would be {"findings": []} if I could."#, 0),
            (r#"{"verdict": "approve"}"#, 0),
            (r#"<think>I could say {"findings": []}</think>There is a bug."#, 0),
            ("{\"findings\": []}\n{\"findings\": [{\"path\": \"a.py\", ", 0),
        ] {
            assert_eq!(objects_with_key(text, &["findings"]).len(), answers, "{text}");
        }
    }
}
