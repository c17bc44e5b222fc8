//! Says what is being waited for, and for how long.

use std::time::{Duration, Instant};

use crate::style::one_line;

/// A log gets its first line about a wait after this time, so that quick steps leave none.
const FIRST_LINE_AFTER: Duration = Duration::from_secs(5);
const LINE_INTERVAL: Duration = Duration::from_secs(30);
const NAMED_MAX: usize = 4;

/// Remembers when each wait was first seen.
#[derive(Default)]
pub struct Waits {
    current: Vec<Wait>,
}

struct Wait {
    what: String,
    began: Instant,
    /// When the next line about this wait is due in a log.
    due: Instant,
}

impl Waits {
    /// Takes the list of what is being waited for now.
    pub fn update(&mut self, waiting_for: &[String], now: Instant) {
        let mut earlier = std::mem::take(&mut self.current);
        for what in waiting_for {
            let known = earlier.iter().position(|wait| wait.what == *what);
            self.current
                .push(known.map(|position| earlier.remove(position)).unwrap_or(Wait {
                    what: what.clone(),
                    began: now,
                    due: now + FIRST_LINE_AFTER,
                }));
        }
    }

    /// One line that names the waits, or None if there are none.
    pub fn line(&self, now: Instant) -> Option<String> {
        let describe = |wait: &Wait| format!("{} ({})", one_line(&wait.what), minutes_and_seconds(now - wait.began));
        let mut parts: Vec<_> = self.current.iter().take(NAMED_MAX).map(describe).collect();
        if self.current.len() > NAMED_MAX {
            parts.push(format!("and {} more", self.current.len() - NAMED_MAX));
        }
        (!parts.is_empty()).then(|| format!("waiting for {}", parts.join(", ")))
    }

    /// As [`Self::line`], but only as often as suits a log.
    pub fn line_if_due(&mut self, now: Instant) -> Option<String> {
        if self.current.iter().all(|wait| now < wait.due) {
            return None;
        }
        for wait in &mut self.current {
            wait.due = now + LINE_INTERVAL;
        }
        self.line(now)
    }
}

fn minutes_and_seconds(time: Duration) -> String {
    format!("{}:{:02}", time.as_secs() / 60, time.as_secs() % 60)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_names_each_long_wait_with_its_own_time_and_is_not_flooded() {
        let start = Instant::now();
        let mut waits = Waits::default();
        let mut lines = Vec::new();
        for second in 0..80 {
            let now = start + Duration::from_secs(second);
            let step = match second {
                0..3 => "a copy",
                3..20 => "the set-up",
                _ => "the build",
            };
            waits.update(&[step.to_owned(), "the tests".to_owned()], now);
            lines.extend(waits.line_if_due(now));
        }
        assert_eq!(
            lines,
            [
                "waiting for the set-up (0:02), the tests (0:05)",
                "waiting for the build (0:05), the tests (0:25)",
                "waiting for the build (0:35), the tests (0:55)",
            ]
        );
        waits.update(&[], start);
        assert_eq!(waits.line(start), None);
    }
}
