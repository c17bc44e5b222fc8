//! What the four APIs have in common, and the choice among them.

mod anthropic;
mod chat;
pub(crate) mod cloud;
mod gemini;
mod openai;
#[cfg(test)]
mod tests;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use axum::http::{HeaderMap, Uri};
use serde_json::Value;

use crate::ledger::{Bill, Block};
use crate::{Api, KEY, Request};

#[derive(Debug)]
pub(crate) enum Problem {
    Invalid(String),
    BadKey,
    NoModel,
    Throttled(Duration),
    OutOfCredit,
    Overloaded,
    TooLong,
}

pub(crate) struct Parsed {
    pub(crate) request: Request,
    pub(crate) blocks: Vec<Block>,
    /// For the thinking in the reply. It binds all that came before.
    pub(crate) signature: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Ending {
    Whole,
    CutOff,
    Refused,
    Dropped,
    Broken,
}

pub(crate) struct Answer {
    pub(crate) model: &'static str,
    pub(crate) text: String,
    pub(crate) calls: Vec<(&'static str, Value)>,
    pub(crate) ending: Ending,
    pub(crate) bill: Option<Bill>,
    pub(crate) signature: String,
}

impl Answer {
    /// Each with an id that no other turn has.
    fn identified_calls(&self) -> impl Iterator<Item = (String, &'static str, &Value)> {
        self.calls
            .iter()
            .enumerate()
            .map(|(index, (name, arguments))| (format!("call_{}_{index}", self.signature), *name, arguments))
    }
}

/// A conversation as it is read, turn by turn.
#[derive(Default)]
struct Reading {
    tools: Vec<String>,
    blocks: Vec<Block>,
    prompt: String,
    later: Vec<String>,
    turn: usize,
    unanswered: Vec<String>,
}

impl Reading {
    fn push(&mut self, text: impl ToString, is_breakpoint: bool) {
        self.blocks.push(Block { text: text.to_string(), is_breakpoint });
    }

    fn signature(&self) -> String {
        let mut hasher = DefaultHasher::new();
        self.blocks.iter().for_each(|block| block.text.hash(&mut hasher));
        format!("{:016x}", hasher.finish())
    }

    fn tool(&mut self, name: &Value, schema: &Value) -> Result<(), Problem> {
        let name = text(name);
        let is_name =
            (1..=64).contains(&name.len()) && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-".contains(&it));
        require(is_name && !self.tools.iter().any(|known| known == name), "a tool needs a plain name of its own")?;
        require(schema["type"] == "object", "a tool's schema must be an object")?;
        self.tools.push(name.to_owned());
        Ok(())
    }

    fn user_text(&mut self, text: &str, is_breakpoint: bool) -> Result<(), Problem> {
        require(!text.is_empty(), "text must not be empty")?;
        self.all_answered()?;
        if self.turn == 0 {
            self.prompt += text
        } else {
            self.later.push(text.to_owned())
        }
        self.push(text, is_breakpoint);
        Ok(())
    }

    fn result(&mut self, id: &str, output: &str) -> Result<(), Problem> {
        let position = self.unanswered.iter().position(|call| call == id);
        self.unanswered.remove(position.ok_or(Problem::Invalid(format!("no call {id:?} awaits a result")))?);
        self.later.push(output.to_owned());
        self.push(output, false);
        Ok(())
    }

    fn all_answered(&self) -> Result<(), Problem> {
        require(self.unanswered.is_empty(), "each tool call needs its result, ahead of any text")
    }

    /// Starts a turn of the model, which must carry the signature that it was given.
    fn model_turn(&mut self, signature: &Value) -> Result<(), Problem> {
        self.all_answered()?;
        require(*signature == self.signature(), "the thinking is missing, or bound to a different conversation")?;
        self.turn += 1;
        Ok(())
    }

    fn mark_end(&mut self) {
        self.blocks.last_mut().into_iter().for_each(|block| block.is_breakpoint = true);
    }

    fn finish(self, api: Api, output_limit: u64, body: Value) -> Result<Parsed, Problem> {
        self.all_answered()?;
        require(!self.prompt.is_empty(), "there is no user turn")?;
        require((1..=128_000).contains(&output_limit), "the limit on output is missing or out of range")?;
        let signature = self.signature();
        let Self { tools, blocks, prompt, later, turn, .. } = self;
        Ok(Parsed {
            request: Request { api, tools, prompt, later, turn, output_limit, body, at: std::time::Instant::now() },
            blocks,
            signature,
        })
    }
}

pub(crate) fn parse(api: Api, uri: &Uri, headers: &HeaderMap, body: Value) -> Result<Parsed, Problem> {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let bearer = header("authorization").and_then(|value| value.strip_prefix("Bearer "));
    let key = match api {
        Api::Anthropic => header("x-api-key").xor(bearer),
        Api::OpenAi => bearer,
        Api::Gemini => header("x-goog-api-key"),
        Api::Chat => bearer.or(Some(KEY)),
    };
    if key != Some(KEY) {
        return Err(Problem::BadKey);
    }
    let route = format!("/v1/models/{}:streamGenerateContent?alt=sse", api.model());
    if if api == Api::Gemini { *uri != *route } else { body["model"] != api.model() } {
        return Err(Problem::NoModel);
    }
    require(header("content-type") == Some("application/json"), "the body must be declared as JSON")?;
    require(api == Api::Gemini || body["stream"] == true, "this fake only streams")?;
    match api {
        Api::Anthropic => anthropic::parse(header("anthropic-version"), body),
        Api::OpenAi => openai::parse(body),
        Api::Gemini => gemini::parse(body),
        Api::Chat => chat::parse(body),
    }
}

pub(crate) fn stream(api: Api, answer: &Answer, request: &Value) -> String {
    let (mut events, last_events) = match api {
        Api::Anthropic => anthropic::events(answer),
        Api::OpenAi => openai::events(answer),
        Api::Gemini => gemini::events(answer),
        Api::Chat => chat::events(answer, request),
    };
    match answer.ending {
        Ending::Dropped => {}
        Ending::Broken => events.push(error(api, &Problem::Overloaded).1),
        _ => events.extend(last_events),
    }
    let frame = |event: &Value| match (event["type"].as_str(), event.as_str()) {
        (Some(name), _) => format!("event: {name}\ndata: {event}\n\n"),
        (_, Some(word)) => format!("data: {word}\n\n"),
        _ => format!("data: {event}\r\n\r\n"),
    };
    events.iter().map(frame).collect()
}

/// The bytes of one whole reply, of 50 tokens.
pub fn sample_stream(api: Api, text: &str, call: (&'static str, Value)) -> String {
    let bill = Some(Bill { uncached: 100, output: 50, ..Bill::default() });
    let (text, calls, signature) = (text.to_owned(), vec![call], "signed".to_owned());
    let answer = Answer { model: api.model(), text, calls, ending: Ending::Whole, bill, signature };
    stream(
        api,
        &answer,
        &serde_json::json!({"stream_options": {"include_usage": true}, "include": ["reasoning.encrypted_content"]}),
    )
}

pub(crate) fn error(api: Api, problem: &Problem) -> (u16, Value) {
    match api {
        Api::Anthropic => anthropic::error(problem),
        Api::OpenAi | Api::Chat => openai::error(problem),
        Api::Gemini => gemini::error(problem),
    }
}

fn require(holds: bool, otherwise: &str) -> Result<(), Problem> {
    if holds { Ok(()) } else { Err(Problem::Invalid(otherwise.to_owned())) }
}

fn only_keys(object: &Value, allowed: &str) -> Result<(), Problem> {
    let mut keys = object.as_object().ok_or(Problem::Invalid(format!("{object} is not an object")))?.keys();
    match keys.find(|key| !allowed.split_whitespace().any(|known| known == *key)) {
        Some(key) => Err(Problem::Invalid(format!("unsupported parameter: {key}"))),
        None => Ok(()),
    }
}

fn one_of(value: &Value, allowed: &str) -> Result<(), Problem> {
    require(
        value.is_null() || allowed.split(' ').any(|word| *value == word),
        &format!("{value} is not one of: {allowed}"),
    )
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn halves(text: &str) -> [&str; 2] {
    text.split_at(text.floor_char_boundary(text.len() / 2)).into()
}
