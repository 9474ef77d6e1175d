//! What a daemon counts and times, and the farm's state, in Prometheus's text format.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use prometheus::{
    GaugeVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts, Registry, TextEncoder,
    core::Collector,
};

use crate::model::{FarmStatus, Service, Timestamp, site_key};

/// Services come from the store, so only this many get labels of their own. The rest share one set.
const LABELLED_SERVICES: usize = 250;
/// No service can be mistaken for it, since a path begins with a slash.
const OTHER: &str = "other";
const SECONDS: [f64; 12] = [0.001, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 60.0, 300.0];

/// One daemon's measurements. Cloning is cheap.
#[derive(Clone)]
pub struct Metrics(Arc<Instruments>);

struct Instruments {
    registry: Registry,
    labelled: Mutex<HashSet<[String; 2]>>,
    attempts: IntCounterVec,
    attempt_seconds: HistogramVec,
    not_applied: IntCounterVec,
    timer_lag: Histogram,
    store_errors: IntCounter,
    lock_waits: HistogramVec,
    requests: IntCounterVec,
    refusals: IntCounterVec,
}

impl Default for Metrics {
    fn default() -> Self {
        Self::new()
    }
}

impl Metrics {
    /// Starts from zero.
    pub fn new() -> Self {
        let registry = Registry::new();
        let counter = |name, help, labels: &[&str]| add(&registry, IntCounterVec::new(Opts::new(name, help), labels));
        let seconds = |name, help| HistogramOpts::new(name, help).buckets(SECONDS.to_vec());
        let timed = |name, help, labels: &[&str]| add(&registry, HistogramVec::new(seconds(name, help), labels));
        let lag = seconds("wfms_timer_lag_seconds", "Time from when an instance fell due until it was sent run.");
        let store_errors = IntCounter::new("wfms_store_errors_total", "Calls to the store that failed.");
        Self(Arc::new(Instruments {
            labelled: Mutex::default(),
            attempts: counter("wfms_attempts_total", "Calls to hosts, by outcome.", &["site", "path", "outcome"]),
            attempt_seconds: timed("wfms_attempt_duration_seconds", "Time that hosts took.", &["site", "path"]),
            not_applied: counter("wfms_not_applied_total", "Answers of 2xx that changed nothing.", &["site", "path"]),
            timer_lag: add(&registry, Histogram::with_opts(lag)),
            store_errors: add(&registry, store_errors),
            lock_waits: timed("wfms_lock_wait_seconds", "Time to get a lock through the API.", &["outcome"]),
            requests: counter("wfms_api_requests_total", "Requests answered by the API.", &["operation", "status"]),
            refusals: counter("wfms_api_refusals_total", "Clients turned away at a limit of the API.", &["limit"]),
            registry,
        }))
    }

    /// The measurements of one service. Keep them: finding its labels costs more than recording a call.
    pub fn of(&self, service: &Service) -> ServiceMetrics {
        let labels = self.labels(service);
        let seconds = self.0.attempt_seconds.with_label_values(&labels);
        let not_applied = self.0.not_applied.with_label_values(&labels);
        ServiceMetrics { labels, attempts: self.0.attempts.clone(), seconds, not_applied }
    }

    /// Records how late an instance was woken.
    pub fn timer_lag(&self, lag: Duration) {
        self.0.timer_lag.observe(lag.as_secs_f64());
    }

    /// Counts a failed call to the store.
    pub fn store_error(&self) {
        self.0.store_errors.inc();
    }

    /// Records how long a lock request took to be granted or refused.
    pub fn lock_wait(&self, outcome: &'static str, waited: Duration) {
        self.0.lock_waits.with_label_values(&[outcome]).observe(waited.as_secs_f64());
    }

    /// Counts an answer of the API. `operation` must come from a fixed set.
    pub fn request(&self, operation: &str, status: &str) {
        self.0.requests.with_label_values(&[operation, status]).inc();
    }

    /// Counts a client that was turned away at one of the API's limits.
    pub fn refusal(&self, limit: &'static str) {
        self.0.refusals.with_label_values(&[limit]).inc();
    }

    /// The page for a scrape. `farm` is `None` while the store does not answer.
    pub fn render(&self, farm: Option<&FarmStatus>) -> String {
        let now = Registry::new();
        gauge(&now, "wfms_store_up", "Whether the store answers.", [], [([], f64::from(farm.is_some()))]);
        gauge(&now, "wfms_build_info", "The daemon's release.", ["version"], [([env!("CARGO_PKG_VERSION")], 1.0)]);
        if let Some(status) = farm {
            describe_farm(&now, status);
            self.describe_services(&now, status);
        }
        let families = [self.0.registry.gather(), now.gather()].concat();
        TextEncoder::new().encode_to_string(&families).expect("gathered families have a name and a sample")
    }

    fn labels(&self, service: &Service) -> [String; 2] {
        let labels = [site_key(&service.site), service.path.normalized()];
        let mut labelled = self.0.labelled.lock();
        if labelled.contains(&labels) || (labelled.len() < LABELLED_SERVICES && labelled.insert(labels.clone())) {
            return labels;
        }
        [OTHER; 2].map(str::to_owned)
    }

    fn describe_services(&self, registry: &Registry, status: &FarmStatus) {
        let age = |since: Option<Timestamp>| since.map_or(0.0, |since| (status.farm.now - since).as_seconds_f64());
        let mut totals = HashMap::<_, Totals>::new();
        for load in &status.farm.services {
            let total = totals.entry(self.labels(&load.service)).or_default();
            total.queued += load.queued;
            total.locked += load.locked;
            total.pending += load.pending;
            total.overdue += load.overdue;
            total.faulted += load.faulted;
            total.retrying += load.retrying;
            total.queue_age = total.queue_age.max(age(load.oldest_queued_at));
            total.overdue_age = total.overdue_age.max(age(load.oldest_due_at));
            total.unserved |= status.unserved_sites.contains(&load.service.site);
        }
        for service in &status.down_services {
            totals.entry(self.labels(service)).or_default().down = true;
        }
        let depths = totals.iter().flat_map(|([site, path], total)| {
            [("queued", total.queued), ("locked", total.locked), ("pending", total.pending)]
                .map(|(state, count)| ([site.as_str(), path, state], count as f64))
        });
        gauge(registry, "wfms_queue_depth", "Commands in the queue.", ["site", "path", "state"], depths);
        let each = |name, help, value: fn(&Totals) -> f64| {
            let samples = totals.iter().map(|([site, path], total)| ([site.as_str(), path], value(total)));
            gauge(registry, name, help, ["site", "path"], samples);
        };
        each("wfms_queue_age_seconds", "Age of the oldest command in the queue.", |total| total.queue_age);
        each("wfms_overdue_instances", "Instances whose timer or work is overdue.", |total| total.overdue as f64);
        each("wfms_overdue_age_seconds", "How late the longest overdue instance is.", |total| total.overdue_age);
        each("wfms_faulted_instances", "Instances that wait for an operator.", |total| total.faulted as f64);
        each("wfms_retrying_instances", "Instances with a step to try again.", |total| total.retrying as f64);
        each("wfms_service_down", "Whether some daemon finds the service down.", |total| total.down.into());
        each("wfms_service_unserved", "Whether no daemon serves the service's site.", |total| total.unserved.into());
    }
}

/// One service's part of [`Metrics`].
pub struct ServiceMetrics {
    labels: [String; 2],
    attempts: IntCounterVec,
    seconds: Histogram,
    not_applied: IntCounter,
}

impl ServiceMetrics {
    /// Counts one delivery of a command.
    pub fn attempt(&self, outcome: &'static str) {
        let [site, path] = &self.labels;
        self.attempts.with_label_values(&[site, path, outcome]).inc();
    }

    /// Records how long the host took over a command.
    pub fn took(&self, took: Duration) {
        self.seconds.observe(took.as_secs_f64());
    }

    /// Counts a 2xx that left its command unapplied or its instance unrun.
    pub fn not_applied(&self) {
        self.not_applied.inc();
    }
}

/// The load of the services that share one set of labels.
#[derive(Default)]
struct Totals {
    queued: u64,
    locked: u64,
    pending: u64,
    overdue: u64,
    faulted: u64,
    retrying: u64,
    queue_age: f64,
    overdue_age: f64,
    unserved: bool,
    down: bool,
}

fn describe_farm(registry: &Registry, FarmStatus { farm, .. }: &FarmStatus) {
    let single = |name, help, value: u64| gauge(registry, name, help, [], [([], value as f64)]);
    single("wfms_daemons", "Daemons that are alive.", farm.daemons.len() as u64);
    single("wfms_hosts", "Hosts whose lease runs.", farm.hosts.iter().filter(|host| host.live).count() as u64);
    single("wfms_locks", "Locks that hosts hold.", farm.hosts.iter().map(|host| host.locks).sum());
    single("wfms_error_log_entries", "Instances with an entry in the error log.", farm.errors);
    single("wfms_inbox_depth", "Posted messages whose time has come.", farm.inbox.waiting);
    single("wfms_inbox_delayed", "Posted messages whose time has not come.", farm.inbox.delayed);
    single("wfms_dead_letters", "Posted messages that will not be handled.", farm.inbox.dead);
    let age = farm.inbox.oldest_at.map_or(0.0, |at| (farm.now - at).as_seconds_f64().max(0.0));
    gauge(
        registry,
        "wfms_inbox_age_seconds",
        "Age of the oldest posted message that waits for a host.",
        [],
        [([], age)],
    );
    let takeovers = IntCounter::new("wfms_takeovers_total", "Locks taken from hosts whose lease had run out.");
    add(registry, takeovers).inc_by(farm.takeovers);
}

fn gauge<'a, const N: usize>(
    registry: &Registry,
    name: &str,
    help: &str,
    labels: [&str; N],
    samples: impl IntoIterator<Item = ([&'a str; N], f64)>,
) {
    let gauges = add(registry, GaugeVec::new(Opts::new(name, help), &labels));
    for (labels, value) in samples {
        gauges.with_label_values(&labels).set(value);
    }
}

fn add<C: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<C>) -> C {
    let registered = metric.and_then(|metric| registry.register(Box::new(metric.clone())).map(|()| metric));
    registered.expect("the names in this file are valid and distinct")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn services_past_the_limit_share_one_series() {
        let metrics = Metrics::new();
        for number in 0..LABELLED_SERVICES + 40 {
            metrics.of(&Service::new("Shop", &format!("tenant/{number}/")).unwrap()).attempt("applied");
        }
        let page = metrics.render(None);
        assert_eq!(page.lines().filter(|line| line.starts_with("wfms_attempts_total{")).count(), LABELLED_SERVICES + 1);
        assert!(page.contains("wfms_attempts_total{outcome=\"applied\",path=\"/tenant/0\",site=\"shop\"} 1\n"));
        assert!(page.contains("wfms_attempts_total{outcome=\"applied\",path=\"other\",site=\"other\"} 40\n"));
        assert!(page.contains("wfms_store_up 0\n"));
    }
}
