//! What a webhook says, in each of its three forms.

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

pub struct Notice {
    pub case: Option<CaseId>,
    pub(crate) kind: &'static str,
    pub(crate) at: Timestamp,
    pub(crate) is_urgent: bool,
    pub(crate) headline: String,
    pub(crate) sections: Vec<(&'static str, String)>,
    pub(crate) data: Value,
}

impl Notice {
    /// `period` is a day or a month.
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

    pub fn standard(&self) -> Value {
        json!({"type": self.kind, "timestamp": rfc3339(self.at), "data": self.data})
    }

    /// Blocks of plain text, in which no mention, link or markup comes alive.
    pub fn slack(&self) -> Value {
        let block = |kind, text: &str, bytes| json!({"type": kind, "text": {"type": "plain_text", "text": escaped(text, bytes), "emoji": false}});
        let sections = self.sections.iter().filter(|(_, text)| !text.is_empty());
        let sections = sections
            .map(|(title, text)| block("section", &format!("{title}:\n{}", inert(text)), SLACK_SECTION_BYTES_MAX));
        let blocks: Vec<_> =
            [block("header", &self.headline(), SLACK_HEADER_BYTES_MAX)].into_iter().chain(sections).collect();
        json!({"text": escaped(&self.headline(), SLACK_SECTION_BYTES_MAX), "mrkdwn": false, "unfurl_links": false, "blocks": blocks})
    }

    /// Without the routing key, which is added as it is sent.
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

/// For Slack, in at most `bytes`.
fn escaped(text: &str, bytes: usize) -> String {
    clip(&text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"), bytes)
}
