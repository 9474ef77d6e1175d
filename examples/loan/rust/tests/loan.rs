//! The loan on the test kit, which skips time.

use std::time::Duration;

use loan::{Decision, Loan, Payment, Portfolio, bank::Application};
use wfms::{
    Post, SendError,
    host::testing::TestHost,
    model::{Action, Filter, PageRequest, Status},
};

const DAY: Duration = Duration::from_hours(24);

fn application() -> Application {
    Application { id: "7".into(), amount: 900 }
}

#[tokio::test]
async fn payments_may_come_early_twice_or_during_a_suspension() -> Result<(), SendError> {
    let test = TestHost::new(loan::workflows).await?;
    let loan = test.procedure::<Loan>("loan:7");
    let pay = async |id| test.post(Post::to_procedure::<Loan>("loan:7", Payment { amount: 300 })?.id(id)).await;
    pay("early").await?;
    loan.start(application()).await?;
    test.advance(2 * DAY).await?;
    loan.post(Decision { approved: true }).await?;
    pay("twice").await?;
    pay("twice").await?;
    loan.command(Action::Suspend).await?;
    pay("suspended").await?;
    assert_eq!(loan.result().await?, None);
    loan.command(Action::Resume).await?;
    assert_eq!(loan.result().await?.unwrap(), "repaid");
    assert!(test.dead_letters().await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_cancel_takes_the_money_back() -> Result<(), SendError> {
    let test = TestHost::new(loan::workflows).await?;
    let loan = test.procedure::<Loan>("loan:7");
    loan.start(application()).await?;
    loan.post(Decision { approved: true }).await?;
    loan.command(Action::Cancel).await?;
    let instance = loan.instance().await?;
    assert!(instance.status == Status::Canceled && instance.state.unwrap().text().contains("undo:pay"));
    Ok(())
}

#[tokio::test]
async fn a_portfolio_counts_200_loans_while_the_nightly_job_runs() -> Result<(), SendError> {
    let test = TestHost::new(loan::workflows).await?;
    let portfolio = test.procedure::<Portfolio>("spring");
    portfolio.start("spring".into()).await?;
    test.procedure::<Loan>("loan:spring-1").post(Decision { approved: false }).await?;
    test.advance(5 * DAY + Duration::from_secs(60)).await?;
    assert_eq!(portfolio.result().await?.unwrap(), [("declined".into(), 101), ("expired".into(), 99)].into());
    let nightly = Filter { workflow: Some("nightly".into()), status: vec![Status::Completed], ..Filter::default() };
    assert!(test.host().client().list(&nightly, PageRequest::first(9)).await?.items.len() >= 4);
    Ok(())
}
