//! A conversation in no vendor's form. It is only ever appended to, since signed thinking binds all that came before.

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Debug, Clone)]
pub(crate) struct Tool {
    pub(crate) name: &'static str,
    pub(crate) description: &'static str,
    pub(crate) parameters: Value,
}

#[derive(Debug, Clone)]
pub(crate) struct Transcript {
    pub(crate) system: &'static str,
    /// The last one ends the conversation.
    pub(crate) tools: Vec<Tool>,
    /// Shared by many conversations, so it comes first and is cached.
    pub(crate) dossier: String,
    pub(crate) task: String,
    pub(crate) exchanges: Vec<Exchange>,
}

#[derive(Debug, Clone)]
pub(crate) struct Exchange {
    pub(crate) reply: Reply,
    /// One for each call in the reply.
    pub(crate) results: Vec<ToolResult>,
    pub(crate) note: Option<String>,
}

impl Exchange {
    pub(crate) fn answered_calls(&self) -> impl Iterator<Item = (&ToolCall, &ToolResult)> {
        self.reply.calls.iter().zip(&self.results)
    }
}

/// One whole turn of the model.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reply {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) calls: Vec<ToolCall>,
    /// The vendor asks to be called again with nothing added.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) paused: bool,
    /// The turn as the vendor sent it, to be sent back untouched.
    #[serde(skip)]
    pub(crate) raw: Vec<Value>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ToolCall {
    #[serde(skip)]
    pub(crate) id: Option<String>,
    pub(crate) name: String,
    /// A string, if what the model wrote is not JSON.
    pub(crate) arguments: Value,
}

#[derive(Debug, Clone)]
pub(crate) struct ToolResult {
    pub(crate) text: String,
    pub(crate) is_error: bool,
}

impl From<Result<String, String>> for ToolResult {
    fn from(result: Result<String, String>) -> Self {
        Self { is_error: result.is_err(), text: result.unwrap_or_else(|problem| format!("Error: {problem}")) }
    }
}
