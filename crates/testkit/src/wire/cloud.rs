//! The routes of Bedrock and Vertex, and the rules in which they differ from the model makers' own APIs.

use axum::http::{HeaderMap, Uri};
use serde_json::{Value, json};

use super::{Answer, Parsed, Problem, anthropic, gemini, require};
use crate::{Api, KEY};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Route {
    Bedrock,
    Vertex(Api),
}

impl Route {
    pub(crate) fn of(uri: &Uri) -> Option<Self> {
        let claude = Api::Anthropic.model();
        let gemini = Api::Gemini.model();
        let vertex = "/v1/projects/acme/locations/global/publishers";
        let routes = [
            (format!("/v1/model/global.anthropic.{claude}/invoke"), Self::Bedrock),
            (
                format!("{vertex}/anthropic/models/{claude}:streamRawPredict"),
                Self::Vertex(Api::Anthropic),
            ),
            (
                format!("{vertex}/google/models/{gemini}:streamGenerateContent?alt=sse"),
                Self::Vertex(Api::Gemini),
            ),
        ];
        routes
            .into_iter()
            .find(|(path, _)| *uri == **path)
            .map(|(_, route)| route)
    }

    pub(crate) fn api(self) -> Api {
        if let Self::Vertex(api) = self {
            api
        } else {
            Api::Anthropic
        }
    }

    pub(crate) fn parse(self, headers: &HeaderMap, mut body: Value) -> Result<Parsed, Problem> {
        if headers
            .get("authorization")
            .is_none_or(|value| *value != format!("Bearer {KEY}"))
        {
            return Err(Problem::BadKey);
        }
        if self.api() == Api::Gemini {
            return gemini::parse(body);
        }
        require(
            body["model"].is_null() && body["cache_control"].is_null(),
            "extra inputs are not permitted",
        )?;
        require(
            body["stream"].is_null() == (self == Self::Bedrock),
            "`stream` does not fit the route",
        )?;
        let version = body
            .as_object_mut()
            .and_then(|fields| fields.shift_remove("anthropic_version"));
        anthropic::parse(version.as_ref().and_then(Value::as_str), body)
    }
}

/// Writes an answer as the single JSON body that Bedrock returns.
pub(crate) fn whole(answer: &Answer) -> Value {
    let mut content = vec![json!({"type": "thinking", "thinking": "", "signature": answer.signature})];
    content.push(json!({"type": "text", "text": answer.text}));
    let call = |(id, name, input)| json!({"type": "tool_use", "id": id, "name": name, "input": input});
    content.extend(answer.identified_calls().map(call));
    let usage = answer.bill.map(|bill| anthropic::usage(bill, bill.output));
    json!({"type": "message", "model": answer.model, "content": content, "stop_reason": anthropic::stop_reason(answer), "usage": usage})
}
