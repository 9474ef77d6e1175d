//! A loan from application to repayment, a nightly job, and a portfolio of loans.

pub mod bank;

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use wfms::{Post, Procedure, ProcedureContext, Schedule, Step, host::Builder, model::Json};

const DAY: Duration = Duration::from_hours(24);

pub fn workflows(host: Builder) -> Builder {
    let nightly = Schedule::new("nightly", "0 2 * * *", Nightly::NAME, Json::null()).tz("Europe/Prague");
    host.procedure::<Loan>().procedure::<Nightly>().procedure::<Portfolio>().schedule(nightly)
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename = "decision")]
pub struct Decision {
    pub approved: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename = "payment")]
pub struct Payment {
    pub amount: u32,
}

pub struct Loan;

impl Procedure for Loan {
    const NAME: &str = "loan";
    type Input = bank::Application;
    type Output = String;

    async fn run(cx: &ProcedureContext, loan: bank::Application) -> Step<String> {
        let check = |kind| cx.step(kind, bank::check, (kind, loan.clone())).attempts(5);
        if cx.all(["credit", "fraud", "identity"].map(check)).await?.contains(&false) {
            return Ok("declined".into());
        }
        match cx.race(cx.receive_within("decision", 5 * DAY), remind_daily(cx, &loan)).await? {
            None => return Ok("expired".into()),
            Some(Decision { approved: false }) => return Ok("declined".into()),
            Some(_) => cx.step("pay", bank::pay_out, loan.clone()).attempts(5).undo(bank::refund).await?,
        };
        let mut owed = loan.amount;
        while owed > 0 {
            owed -= i64::from(cx.receive::<Payment>("payment").await?.amount);
        }
        Ok("repaid".into())
    }
}

async fn remind_daily<T>(cx: &ProcedureContext, loan: &bank::Application) -> Step<T> {
    loop {
        cx.sleep("reminder", DAY).await?;
        cx.step("remind", bank::remind, loan.clone()).attempts(5).await?;
    }
}

pub struct Nightly;

impl Procedure for Nightly {
    const NAME: &str = "nightly";
    type Input = ();
    type Output = ();

    async fn run(cx: &ProcedureContext, (): ()) -> Step {
        cx.step("interest", bank::accrue_interest, ()).attempts(5).await
    }
}

pub struct Portfolio;

impl Procedure for Portfolio {
    const NAME: &str = "portfolio";
    type Input = String;
    type Output = BTreeMap<String, u32>;

    async fn run(cx: &ProcedureContext, name: String) -> Step<Self::Output> {
        let loan = async |id: String, amount| -> Step<String> {
            let post = Post::starting::<Loan>(format!("loan:{id}"), bank::Application { id: id.clone(), amount })?;
            let child = cx.spawn(&id, post).await?;
            Ok(child.result().unwrap_or_else(|_| child.status.to_string()))
        };
        let mut counts = BTreeMap::new();
        for result in cx.all((1..=200).map(|number| loan(format!("{name}-{number}"), 500 * number))).await? {
            *counts.entry(result).or_default() += 1;
        }
        Ok(counts)
    }
}
