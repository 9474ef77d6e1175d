//! Decides when a service is down, so that a deployment does not use up the attempts of its whole backlog.

use super::delivery::Health;

const FAILURES_IN_A_ROW: u32 = 20;

#[derive(Default)]
pub(super) struct Breaker {
    failures: u32,
}

impl Breaker {
    pub fn is_down(&self) -> bool {
        self.failures >= FAILURES_IN_A_ROW
    }

    /// Counts an answer, and says whether the service has gone down or come back with it.
    pub fn record(&mut self, health: Health) -> bool {
        let was_down = self.is_down();
        match health {
            Health::Up => self.failures = 0,
            Health::Down => self.failures = self.failures.saturating_add(1),
            Health::Unknown => {}
        }
        self.is_down() != was_down
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn twenty_failures_in_a_row_mean_down_until_a_host_answers() {
        let mut breaker = Breaker::default();
        let almost = [Health::Down; 19];
        for health in almost.into_iter().chain([Health::Up]).chain(almost).chain([Health::Unknown]) {
            assert!(!breaker.record(health));
        }
        assert!(breaker.record(Health::Down) && breaker.is_down());
        assert!(!breaker.record(Health::Unknown));
        assert!(breaker.record(Health::Up) && !breaker.is_down());
    }
}
