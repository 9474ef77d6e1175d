//! Tests with real processes and real databases: one module for each scenario.

mod api;
mod chaos;
mod cli;
mod conformance;
mod daemon;
mod dashboard;
mod demo;
mod fixtures;
mod harness;
mod host;
mod limits;
mod manual;
mod messages;
mod moved_file;
mod procedures;
mod properties;
mod repairs;
mod settings;
mod shared_file;
mod store_faults;
mod support;
mod upgrade;
