//! Faults of the store and of the way to it, each with the real thing: F1 to F9, F11, F12, F21 and F22.

mod clocks;
mod connections;
mod contention;
mod disk;
mod farm;
mod growth;
mod outages;
mod plans;
mod poolers;
mod replication;
mod schema;
mod servers;
mod steps;
mod tls;
mod urls;
