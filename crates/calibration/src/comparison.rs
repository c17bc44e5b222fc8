//! Compares two stacks on the same plants. Only a plant that exactly one stack caught says which stack is better.

use prosecute_protocol::calibration::{Comparison, Measurement, Outcome, ScoredPlant};

const SIGNIFICANCE: f64 = 0.05;

/// Whether each of the two stacks caught one plant.
struct Catches {
    by_this: bool,
    by_other: bool,
}

/// Compares this calibration's plants with another measurement. A plant counts only if both have scored it.
pub(crate) fn compare(plants: &[ScoredPlant], other: &Measurement) -> Comparison {
    let mut catches = Vec::new();
    for plant in plants {
        if let Some(counterpart) = other.plants.iter().find(|candidate| candidate.id == plant.id)
            && plant.outcome != Outcome::Spoiled
            && counterpart.outcome != Outcome::Spoiled
        {
            catches.push(Catches {
                by_this: plant.outcome == Outcome::Caught,
                by_other: counterpart.outcome == Outcome::Caught,
            });
        }
    }
    let only_this = catches
        .iter()
        .filter(|caught| caught.by_this && !caught.by_other)
        .count() as u32;
    let only_other = catches
        .iter()
        .filter(|caught| caught.by_other && !caught.by_this)
        .count() as u32;
    let p = p_value(only_this, only_other);
    Comparison {
        other_stack: other.stack.clone(),
        this: catches.iter().map(|caught| caught.by_this).collect(),
        other: catches.iter().map(|caught| caught.by_other).collect(),
        only_this,
        only_other,
        p,
        beyond_noise: p < SIGNIFICANCE,
    }
}

/// Applies McNemar's exact test. Returns the chance that `one + other` tosses of a fair coin split at least this
/// unevenly.
fn p_value(one: u32, other: u32) -> f64 {
    let tosses = one + other;
    // `ways` is the number of ways to toss exactly `heads` heads, and `tail` is the sum of those numbers so far.
    let mut ways = 1.0;
    let mut tail = 0.0;
    for heads in 0..=one.min(other) {
        tail += ways;
        ways *= f64::from(tosses - heads) / f64::from(heads + 1);
    }
    (2.0 * tail * 0.5_f64.powi(tosses as i32)).min(1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn six_to_none_is_the_least_difference_that_counts() {
        for (one, other, expected) in [
            (0, 0, 1.0),
            (3, 3, 1.0),
            (5, 0, 2.0 / 32.0),
            (0, 6, 2.0 / 64.0),
            (8, 2, 112.0 / 1024.0),
        ] {
            assert!((p_value(one, other) - expected).abs() < 1e-12, "{one} {other}");
        }
    }
}
