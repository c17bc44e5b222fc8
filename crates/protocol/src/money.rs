//! Money and tokens, as integers.

use std::fmt;
use std::ops::{Add, AddAssign};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const NANOS_PER_DOLLAR: u64 = 1_000_000_000;

/// Billionths of a dollar. Sums saturate instead of wrapping, so an absurd figure can only make a case reach its cap
/// sooner.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Usd(pub u64);

impl Usd {
    pub const fn dollars(dollars: u64) -> Self {
        Self(dollars * NANOS_PER_DOLLAR)
    }

    pub fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    /// Returns the amount in dollars, for output only.
    pub fn as_f64(self) -> f64 {
        self.0 as f64 / NANOS_PER_DOLLAR as f64
    }
}

impl Add for Usd {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not an amount of dollars; write it like 5 or 0.25")]
pub struct BadAmount(String);

impl FromStr for Usd {
    type Err = BadAmount;

    fn from_str(text: &str) -> Result<Self, BadAmount> {
        let number = text.trim().trim_start_matches('$');
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits_only = whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
        if !digits_only || fraction.len() > 9 || whole.len() + fraction.len() == 0 {
            return Err(BadAmount(text.to_owned()));
        }
        format!("{whole}{fraction:0<9}")
            .parse()
            .map(Self)
            .map_err(|_| BadAmount(text.to_owned()))
    }
}

impl fmt::Display for Usd {
    /// Writes the amount with two decimal places, or with more if two would hide a small amount.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let places = match self.0 {
            1..100_000 => 6,
            100_000..100_000_000 if !self.0.is_multiple_of(10_000_000) => 4,
            _ => 2,
        };
        write!(formatter, "${:.places$}", self.as_f64())
    }
}

/// An amount that is written as a number of dollars.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Dollars(#[serde(with = "as_dollars")] pub Usd);

/// Tokens in one vendor-neutral form. The four counts do not overlap.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub uncached_input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    /// The output tokens, including those of reasoning.
    pub output: u64,
}

impl Usage {
    pub fn input(&self) -> u64 {
        self.uncached_input
            .saturating_add(self.cache_read)
            .saturating_add(self.cache_write)
    }

    pub fn total(&self) -> u64 {
        self.input().saturating_add(self.output)
    }
}

/// What a call cost, or the most that it may cost.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cost {
    pub usd: Usd,
    pub usage: Usage,
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            usd: self.usd + other.usd,
            usage: Usage {
                uncached_input: self.usage.uncached_input.saturating_add(other.usage.uncached_input),
                cache_read: self.usage.cache_read.saturating_add(other.usage.cache_read),
                cache_write: self.usage.cache_write.saturating_add(other.usage.cache_write),
                output: self.usage.output.saturating_add(other.usage.output),
            },
        }
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

/// Writes dollars as a JSON number, for reports. Exact for any amount below a million dollars.
pub(crate) mod as_dollars {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::{NANOS_PER_DOLLAR, Usd};

    pub(crate) fn serialize<S: Serializer>(usd: &Usd, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(usd.as_f64())
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Usd, D::Error> {
        let dollars = f64::deserialize(deserializer)?;
        if dollars >= 0.0 {
            Ok(Usd((dollars * NANOS_PER_DOLLAR as f64).round() as u64))
        } else {
            Err(serde::de::Error::custom("an amount of dollars is 0 or more"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_parse_exactly() {
        for (text, nanos) in [
            ("5", 5_000_000_000),
            ("$0.10", 100_000_000),
            (".075", 75_000_000),
            ("0.000000001", 1),
        ] {
            assert_eq!(text.parse::<Usd>().unwrap(), Usd(nanos), "{text}");
        }
        for text in [
            "",
            ".",
            "-1",
            "+1",
            "1e3",
            "NaN",
            "1,50",
            "0.0000000001",
            "99999999999999",
        ] {
            assert!(text.parse::<Usd>().is_err(), "{text}");
        }
    }

    #[test]
    fn sums_are_exact_or_stick_at_the_top_and_amounts_survive_text_and_json() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100_000 {
            let [one, other] = [(); 2].map(|()| Usd(random.u64(..) >> random.u8(..64)));
            assert_eq!(
                u128::from((one + other).0),
                (u128::from(one.0) + u128::from(other.0)).min(u64::MAX.into())
            );
            assert_eq!(one.saturating_sub(other) + other, one.max(other));
            let text = format!("{}.{:09}", one.0 / NANOS_PER_DOLLAR, one.0 % NANOS_PER_DOLLAR);
            assert_eq!(text.parse::<Usd>().unwrap(), one);
            let reported = Dollars(Usd(one.0 % Usd::dollars(1_000_000).0));
            assert_eq!(
                serde_json::from_str::<Dollars>(&serde_json::to_string(&reported).unwrap()).unwrap(),
                reported
            );
        }
    }

    #[test]
    fn small_amounts_stay_visible() {
        let texts = [0, 42_000, 4_200_000, 50_000_000, 1_234_000_000].map(|nanos| Usd(nanos).to_string());
        assert_eq!(texts, ["$0.00", "$0.000042", "$0.0042", "$0.05", "$1.23"]);
    }
}
