//! Webhooks from one machine, which has no process to keep trying: a run tries for a while, and the next run again.

use std::time::{Duration, Instant};

use prosecute_backend::{BackendError, now};
use prosecute_coordinator::{Outbox, Target, Webhooks};
use prosecute_report::{Notice, inert};

use crate::args::WebhookArgs;
use crate::error::CliError;
use crate::output;

const TRYING_TIME: Duration = Duration::from_secs(12);

pub(crate) fn prepare(given: &WebhookArgs, warn: fn(&str)) -> Result<Webhooks, CliError> {
    // Not read by clap, which would print an address that it refuses, and with it the secret in its path.
    let targets = given.webhook.iter().flat_map(|addresses| addresses.split_whitespace()).map(str::parse::<Target>);
    let webhooks = Webhooks::prepare(&targets.collect::<Result<Vec<_>, _>>()?, |name| std::env::var(name).ok())?;
    webhooks.warning().inspect(|it| warn(it));
    Ok(webhooks)
}

/// Also what earlier runs left. A webhook that fails changes no verdict.
pub(crate) async fn send(outbox: &Outbox, notice: Option<(String, Notice)>) {
    let problem = match try_for_a_while(outbox, notice).await {
        Ok(None) => return,
        Ok(Some(refusal)) => format!("{refusal}; it is kept, and the next run with this --webhook tries again"),
        Err(error) => format!("a webhook was not sent: {error}"),
    };
    output::tell(format_args!("warning: {}", inert(&problem)));
}

async fn try_for_a_while(outbox: &Outbox, notice: Option<(String, Notice)>) -> Result<Option<String>, BackendError> {
    let (started, mut refusal) = (Instant::now(), None);
    if let Some((occasion, notice)) = notice {
        outbox.post(&occasion, &notice).await?;
    }
    outbox.hasten().await?;
    loop {
        refusal = outbox.deliver().await?.pop().or(refusal);
        let Some(due) = outbox.next_due().await? else { return Ok(None) };
        let wait = Duration::from_millis(due.saturating_sub(now()));
        if started.elapsed() + wait > TRYING_TIME {
            return Ok(refusal);
        }
        tokio::time::sleep(wait).await;
    }
}
