//! A workflow management service: it stores, locks, wakes and controls the long-lived workflows that run in your own
//! processes.
//!
//! A [`Workflow`] is a type whose value is one instance's state and whose methods are its steps. A [`Host`] runs them
//! inside your application and saves the state after each step, in PostgreSQL or SQLite. Nothing is replayed, so steps
//! are ordinary async code. The `wfms` daemon wakes instances for their timers and after a crash, and delivers
//! operators' commands, through the routes of [`Host::control_router`]. A process that reads from top to bottom can be a
//! [`Procedure`] instead.
//!
//! ```
//! use std::time::Duration;
//! use wfms::{Context, Host, Settings, Step, StepError, Workflow};
//!
//! #[derive(Default, serde::Serialize, serde::Deserialize)]
//! struct Basket {
//!     items: Vec<String>,
//! }
//!
//! impl Workflow for Basket {
//!     const NAME: &str = "basket";
//!     type Message = String;
//!     type Reply = usize;
//!
//!     async fn on_message(&mut self, cx: &mut Context, item: String) -> Step<usize> {
//!         if self.items.contains(&item) {
//!             return Err(StepError::reject("duplicate", "that is in the basket already"));
//!         }
//!         self.items.push(item);
//!         cx.set_timer("expire", Duration::from_hours(24));
//!         Ok(self.items.len())
//!     }
//!
//!     async fn on_timer(&mut self, cx: &mut Context, _name: &str) -> Step {
//!         cx.complete();
//!         Ok(())
//!     }
//! }
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let settings = Settings::for_store("memory:"); // or Settings::load()?, which reads wfms.toml
//! let host = Host::builder(settings, "shop", "/baskets").workflow::<Basket>().start().await?;
//! let app = axum::Router::new().merge(host.control_router());
//!
//! assert_eq!(host.start::<Basket>("basket:ada", "tea".into()).await?, 1);
//! assert_eq!(host.send::<Basket>("basket:ada", "tea".into()).await.unwrap_err().code(), "duplicate");
//! host.shutdown().await;
//! # Ok(())
//! # }
//! ```
//!
//! | module | for |
//! | --- | --- |
//! | [`host`] | running workflows; [`host::testing`] tests them without a database or waiting |
//! | [`settings`] | `wfms.toml` and the `WFMS_*` variables |
//! | [`model`] | instances, commands, filters and error codes |
//! | [`provider`] | reading and controlling a store from code, and adding a kind of store |
//!
//! | feature | adds |
//! | --- | --- |
//! | `postgres` | stores in PostgreSQL |
//! | `sqlite` | stores in a SQLite file or in memory, and [`host::testing`] |
//! | `opentelemetry` | spans of steps that join the application's traces |
//! | `cli` (the default) | all three, and the command line, the daemon, the HTTP API and the dashboard |
//! | `conformance` | the test suite for a new kind of store |
//!
//! An application that only runs workflows sets `default-features = false`, and names its store.

// The hidden modules are public only for the tests and benchmarks.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod api;
#[cfg(feature = "cli")]
pub mod cli;
mod client;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod daemon;
mod dispatch;
mod engine;
pub mod host;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod logging;
#[cfg(feature = "cli")]
mod metrics;
pub mod model;
mod outage;
pub mod provider;
#[cfg(feature = "cli")]
mod readable;
pub mod settings;
mod suggest;
#[cfg(feature = "cli")]
mod telemetry;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod tls;
#[cfg(feature = "cli")]
mod web;

pub use client::Client;
pub use host::{Context, Host, Procedure, ProcedureContext, SendError, Step, StepError, Workflow};
pub use model::{Child, Post, Schedule};
pub use settings::Settings;

/// Has the examples of the guide compiled.
#[cfg(doctest)]
#[doc = include_str!("../docs/workflows.md")]
struct WorkflowGuide;

/// Has the examples of the guide to messages compiled.
#[cfg(doctest)]
#[doc = include_str!("../docs/messages.md")]
struct MessageGuide;

/// Runs the README's Rust code as a test.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

/// Runs the example of the guide to procedures as a test.
#[cfg(doctest)]
#[doc = include_str!("../docs/procedures.md")]
struct ProcedureGuide;
