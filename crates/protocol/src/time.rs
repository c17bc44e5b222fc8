//! Moments, and the UTC days and months that they fall in.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Milliseconds since the Unix epoch.
pub type Timestamp = u64;

/// The end of the year 9999, beyond which a date has no standard form.
const TIMESTAMP_MAX: Timestamp = 253_402_300_799_999;

pub fn milliseconds(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

pub fn timestamp(time: SystemTime) -> Timestamp {
    time.duration_since(UNIX_EPOCH).map_or(0, milliseconds)
}

/// Formats a moment like `2031-04-01T09:30:00Z`.
pub fn rfc3339(at: Timestamp) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(at.min(TIMESTAMP_MAX))).to_string()
}

/// Formats a moment's day like `2031-04-01`. These texts sort in the order of time.
pub fn day(at: Timestamp) -> String {
    rfc3339(at)[..10].to_owned()
}

/// Formats a moment's month like `2031-04`.
pub fn month(at: Timestamp) -> String {
    rfc3339(at)[..7].to_owned()
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a day or a month; write it like 2031-04-01 or 2031-04")]
pub struct BadDate(String);

/// A UTC day or month.
#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Date(String);

impl Date {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns whether this day or month lies before a moment, contains the moment, or lies after it.
    fn compared_to(&self, at: Timestamp) -> std::cmp::Ordering {
        self.0.as_str().cmp(&rfc3339(at)[..self.0.len()])
    }
}

/// A range of days or months, which includes both its ends.
#[derive(Debug, Clone, Default)]
pub struct Span {
    pub since: Option<Date>,
    pub until: Option<Date>,
}

impl Span {
    pub fn contains(&self, at: Timestamp) -> bool {
        self.since.as_ref().is_none_or(|since| since.compared_to(at).is_le())
            && self.until.as_ref().is_none_or(|until| until.compared_to(at).is_ge())
    }
}

impl TryFrom<String> for Date {
    type Error = BadDate;

    fn try_from(text: String) -> Result<Self, BadDate> {
        let rest = if text.len() == 7 { "-01T00:00:00Z" } else { "T00:00:00Z" };
        let is_date = matches!(text.len(), 7 | 10) && humantime::parse_rfc3339(&format!("{text}{rest}")).is_ok();
        if is_date { Ok(Self(text)) } else { Err(BadDate(text)) }
    }
}

impl std::str::FromStr for Date {
    type Err = BadDate;

    fn from_str(text: &str) -> Result<Self, BadDate> {
        text.to_owned().try_into()
    }
}

#[cfg(test)]
mod tests {
    use std::cmp::Ordering::{Equal, Greater, Less};

    use super::*;

    #[test]
    fn a_day_or_a_month_holds_all_its_moments() {
        let last_of_april = timestamp(humantime::parse_rfc3339("2031-04-30T23:59:59.999Z").unwrap());
        let compare = |date: &str, at| date.parse::<Date>().unwrap().compared_to(at);
        assert_eq!(
            ["2031-04", "2031-04-30", "2031-05"].map(|date| compare(date, last_of_april)),
            [Equal, Equal, Greater]
        );
        assert_eq!(
            ["2031-04", "2031-04-30", "2031-05"].map(|date| compare(date, last_of_april + 1)),
            [Less, Less, Equal]
        );
        for text in ["", "2031", "2031-13", "2031-02-30", "2031-4-1", "yesterday!", "２０３1"] {
            assert!(text.parse::<Date>().is_err(), "{text}");
        }
        assert_eq!(day(u64::MAX), "9999-12-31");
    }
}
