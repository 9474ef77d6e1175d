//! The conformance suite: the behaviour that every store must have, as cases that run against any [`Providers`].
//!
//! [`conformance_tests!`](crate::conformance_tests) makes one test of each case:
//!
//! ```
//! use wfms::provider::{Memory, conformance::Subject};
//!
//! async fn fresh_store() -> Subject {
//!     Subject::new(Memory::open().await.unwrap().providers)
//! }
//!
//! wfms::conformance_tests!(fresh_store);
//! # fn main() {}
//! ```
//!
//! [`Providers`]: super::Providers

mod admin;
mod audit;
mod bad_input;
mod bulks;
mod cases;
mod children;
mod farm;
mod inbox;
mod inbox_steps;
mod journal;
mod leases;
mod lock_races;
mod locks;
mod procedures;
mod queries;
mod queue;
mod queue_races;
mod repairs;
mod reports;
mod saves;
mod sessions;
mod signals;
mod steps;
mod subject;
mod values;
mod wakes;

use futures_util::future::LocalBoxFuture;

pub use self::subject::Subject;
use crate::model::Result;

/// One check of a store's behaviour.
pub struct Case {
    /// Its area and what it checks, as in `queue::q1_delete_is_carried_out_at_once`.
    pub name: &'static str,
    check: fn(&Subject) -> LocalBoxFuture<'_, Result<()>>,
}

impl Case {
    /// Runs the case, then closes the store.
    ///
    /// # Panics
    ///
    /// If the store does not conform.
    pub async fn run(&self, subject: Subject) {
        if let Err(error) = (self.check)(&subject).await {
            panic!("{} failed with {}: {error}", self.name, error.code);
        }
        subject.peer.admin.close().await;
        subject.admin.close().await;
    }
}

macro_rules! table {
    ({} $($area:ident: [$($case:ident),+ $(,)?])+) => {
        &[$($(Case {
            name: concat!(stringify!($area), "::", stringify!($case)),
            check: |subject| Box::pin($area::$case(subject)),
        }),+),+]
    };
}

/// Every case, for a test harness other than the standard one.
pub const CASES: &[Case] = crate::__conformance_cases!(table {});

/// Makes a module for each area of the [conformance suite](crate::provider::conformance), with a `#[tokio::test]` for
/// each case.
///
/// The argument names an `async fn() -> Subject`, in scope where the macro is called, that opens a fresh, empty store.
#[macro_export]
macro_rules! conformance_tests {
    ($open:ident) => {
        use $crate::conformance_tests as conformance_tests_of_each_case;
        $crate::__conformance_cases!(conformance_tests_of_each_case { $open });
    };
    ({ $open:ident } $($area:ident: [$($case:ident),+ $(,)?])+) => {$(
        mod $area {$(
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $case() {
                let name = concat!(stringify!($area), "::", stringify!($case));
                let case = $crate::provider::conformance::CASES.iter().find(|case| case.name == name);
                case.expect("both come from one list").run(super::$open().await).await;
            }
        )+}
    )+};
}
