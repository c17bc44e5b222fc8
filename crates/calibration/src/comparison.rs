//! Two stacks on the same plants. Only a plant that one caught and the other did not says which is better.

use prosecute_protocol::calibration::{Comparison, Measurement, Outcome, ScoredPlant};

const SIGNIFICANCE: f64 = 0.05;

pub(crate) fn compare(plants: &[ScoredPlant], other: &Measurement) -> Comparison {
    let is_caught =
        |plant: &ScoredPlant| (plant.outcome != Outcome::Spoiled).then_some(plant.outcome == Outcome::Caught);
    let pair =
        |ours: &ScoredPlant| is_caught(ours).zip(is_caught(other.plants.iter().find(|theirs| theirs.id == ours.id)?));
    let pairs: Vec<_> = plants.iter().filter_map(pair).collect();
    let [only_this, only_other] =
        [(true, false), (false, true)].map(|which| pairs.iter().filter(|it| **it == which).count() as u32);
    let p = chance_of_luck(only_this, only_other);
    Comparison {
        other_stack: other.stack.clone(),
        this: pairs.iter().map(|(ours, _)| *ours).collect(),
        other: pairs.iter().map(|(_, theirs)| *theirs).collect(),
        only_this,
        only_other,
        p,
        beyond_noise: p < SIGNIFICANCE,
    }
}

/// McNemar's exact test: the chance that a fair coin splits so many tosses at least so unevenly.
fn chance_of_luck(one: u32, other: u32) -> f64 {
    let (tosses, mut ways, mut tail) = (one + other, 1.0, 0.0);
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
        for (one, other, expected) in
            [(0, 0, 1.0), (3, 3, 1.0), (5, 0, 2.0 / 32.0), (0, 6, 2.0 / 64.0), (8, 2, 112.0 / 1024.0)]
        {
            assert!((chance_of_luck(one, other) - expected).abs() < 1e-12, "{one} {other}");
        }
    }
}
