//! Builds the body of a webhook, in the standard form or in the form that Slack or PagerDuty takes.

use prosecute_protocol::ids::{CaseId, Team};
use prosecute_protocol::money::Usd;
use prosecute_protocol::text::clip;
use prosecute_protocol::time::Timestamp;
use prosecute_protocol::time::rfc3339;
use serde_json::{Value, json};

use crate::style::{inert, one_line};

const SLACK_HEADER_BYTES_MAX: usize = 150;
const SLACK_SECTION_BYTES_MAX: usize = 3000;
const PAGERDUTY_SUMMARY_BYTES_MAX: usize = 1024;

/// An event that people are told of by webhook.
pub struct Notice {
    pub case: Option<CaseId>,
    pub(crate) kind: &'static str,
    pub(crate) at: Timestamp,
    pub(crate) is_urgent: bool,
    pub(crate) headline: String,
    /// The title and text of each section of a Slack message.
    pub(crate) sections: Vec<(&'static str, String)>,
    /// The details for programs, which the standard form and PagerDuty's form carry.
    pub(crate) data: Value,
}

impl Notice {
    /// Warns that a team is close to its budget for `period`, which names a day or a month.
    pub fn budget_warning(team: &Team, period: &str, spent: Usd, budget: Usd, at: Timestamp) -> Self {
        Self {
            case: None,
            kind: "budget.warning",
            at,
            is_urgent: false,
            headline: format!("team {team} has spent {spent} of its {budget} for {period}"),
            sections: vec![(
                "Next",
                "Once it is spent, the team's cases are escalated until it is raised or renewed.".into(),
            )],
            data: json!({"team": team, "period": period, "spent_usd": spent.as_f64(), "budget_usd": budget.as_f64()}),
        }
    }

    pub fn headline(&self) -> String {
        one_line(&self.headline)
    }

    /// Returns the body in the Standard Webhooks form.
    pub fn standard(&self) -> Value {
        json!({"type": self.kind, "timestamp": rfc3339(self.at), "data": self.data})
    }

    /// Returns a Slack message. Its blocks are plain text, so Slack reads no mention, link or markup in them.
    pub fn slack(&self) -> Value {
        let headline = self.headline();
        let mut blocks = vec![slack_block("header", &headline, SLACK_HEADER_BYTES_MAX)];
        for (title, text) in &self.sections {
            if !text.is_empty() {
                blocks.push(slack_block(
                    "section",
                    &format!("{title}:\n{}", inert(text)),
                    SLACK_SECTION_BYTES_MAX,
                ));
            }
        }
        let text = escape_for_slack(&headline, SLACK_SECTION_BYTES_MAX);
        json!({"text": text, "mrkdwn": false, "unfurl_links": false, "blocks": blocks})
    }

    /// Returns a PagerDuty event. The event lacks the routing key, which the sender adds.
    pub fn pagerduty(&self, id: &str) -> Value {
        json!({
            "event_action": "trigger",
            "dedup_key": id,
            "payload": {
                "summary": clip(&self.headline(), PAGERDUTY_SUMMARY_BYTES_MAX),
                "source": "prosecute",
                "severity": if self.is_urgent { "error" } else { "warning" },
                "timestamp": rfc3339(self.at),
                "class": self.kind,
                "custom_details": self.data,
            },
        })
    }
}

fn slack_block(kind: &str, text: &str, bytes_max: usize) -> Value {
    json!({"type": kind, "text": {"type": "plain_text", "text": escape_for_slack(text, bytes_max), "emoji": false}})
}

/// Escapes the characters that Slack reads as markup, and shortens the result to `bytes_max`.
fn escape_for_slack(text: &str, bytes_max: usize) -> String {
    clip(
        &text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"),
        bytes_max,
    )
}
