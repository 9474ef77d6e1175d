//! The journal, repairs, the record of acts and traces, through each interface.

mod command_line;
mod http;
mod incident;
mod library;
mod traces;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use wfms::host::Builder;
use wfms::{Child, Context, Host, Settings, Step, StepError, Workflow};

/// Its rate is text, which a bad release has filled with "4,5".
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Loan {
    rate: String,
    payments: Vec<u64>,
    rounds: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Event {
    Pay {
        number: u64,
    },
    /// Starts a child, and sets a timer when that has ended.
    Check,
    Close,
    /// Starts work that never ends.
    Spin,
    Refuse,
    Panic,
}

impl Workflow for Loan {
    const NAME: &str = "loan";
    type Message = Event;
    type Reply = ();

    async fn on_message(&mut self, cx: &mut Context, event: Event) -> Step {
        match event {
            Event::Pay { number } => {
                let _rate: f64 = format!("0{}", self.rate).parse()?;
                self.payments.push(number);
            }
            Event::Check => _ = cx.spawn::<Self>(format!("check:{}", cx.id()), Event::Close),
            Event::Close => cx.complete(),
            Event::Spin => cx.run_on(),
            Event::Refuse => return Err(StepError::reject("no", "it said so")),
            Event::Panic => panic!("it said so"),
        }
        Ok(())
    }

    async fn on_run(&mut self, cx: &mut Context) -> Step {
        self.rounds += 1;
        cx.run_on();
        Ok(())
    }

    async fn on_child(&mut self, cx: &mut Context, _: Child) -> Step {
        cx.set_timer("close", Duration::from_millis(10));
        Ok(())
    }

    async fn on_timer(&mut self, cx: &mut Context, _: &str) -> Step {
        cx.complete();
        Ok(())
    }
}

fn host(url: &str) -> Builder {
    Host::builder(Settings::for_store(url), "bank", "/loans").workflow::<Loan>().pull()
}

/// The start of the place of the line in this file that has `text`.
fn place_of(text: &str) -> String {
    format!("{}:{}:", file!(), include_str!("mod.rs").lines().position(|line| line.contains(text)).unwrap() + 1)
}
