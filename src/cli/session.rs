//! What a subcommand works with: an open store, its time and the output.

use std::env;

use clap::Args;

use super::output::{Cell, Output, text};
use crate::{
    model::{Actor, Result, Timestamp, TraceParent},
    provider::Providers,
};

pub(super) struct Session {
    pub providers: Providers,
    pub out: Output,
    /// The store's time when the command began. Ages are counted from it (F12).
    pub now: Timestamp,
    /// The span that posts and commands carry on, from the variable that tracing tools set for a program that they run.
    pub traceparent: Option<TraceParent>,
}

#[derive(Args)]
pub(super) struct Why {
    /// Why, for the record that `wfms audit` shows
    #[arg(long, global = true, value_name = "TEXT")]
    reason: Option<String>,
}

impl Why {
    /// Who the record says asked: the person, even behind `sudo`.
    pub fn actor(self) -> Result<Actor> {
        let behind_sudo = env::var("SUDO_USER").ok().filter(|name| !name.is_empty());
        Actor::new(
            &behind_sudo.or_else(|| whoami::username().ok()).unwrap_or_else(|| "unknown".to_owned()),
            self.reason,
        )
    }
}

impl Session {
    pub async fn new(providers: Providers, out: Output) -> Result<Self> {
        let traceparent = env::var("TRACEPARENT").ok().and_then(|text| text.parse().ok());
        Ok(Self { now: providers.query.now().await?, providers, out, traceparent })
    }

    /// The store, with the user and the reason on record for what is done.
    pub fn acting(&self, why: Why) -> Result<Providers> {
        Ok(self.providers.clone().acting_as(why.actor()?))
    }

    /// A time for a table: relative on a terminal, exact elsewhere.
    pub fn time(&self, time: Timestamp) -> Cell {
        if self.out.is_terminal() { text::relative(time, self.now) } else { text::exact(time) }.into()
    }

    /// An exact time, followed on a terminal by the relative one.
    pub fn full_time(&self, time: Timestamp) -> String {
        let exact = text::exact(time);
        if self.out.is_terminal() { format!("{exact} ({})", text::relative(time, self.now)) } else { exact }
    }
}
