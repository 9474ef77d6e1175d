//! Asks before an action, then starts it. The address names the action and its target; the form adds the rest.

use axum::{
    Extension,
    body::Bytes,
    response::{IntoResponse, Redirect},
};
use maud::{Markup, html};

use super::progress;
use crate::{
    model::{Action, Code, Error, Filter, InstanceId, NewBulk, Operation, Request, Result, limits::quoted},
    web::{
        params::Params,
        view::{layout, parts, selection::is_destructive, words},
        visit::{PAGE_SIZE, Reply, Visit},
    },
};

enum Target {
    Selection(Vec<InstanceId>),
    Matches(Box<Filter>),
}

/// An operation and what it is for.
struct Plan {
    operation: Operation,
    target: Target,
}

impl Plan {
    fn of(visit: &Visit) -> Result<Self> {
        visit.require_operator()?;
        let operation: Operation = visit.params.get("action").unwrap_or_default().parse()?;
        Request::new(operation, &visit.token.name).check()?;
        let filter = visit.params.without(&["action", "id"]).filter(visit.now)?;
        let mut ids = visit.params.all("id").map(str::parse).collect::<Result<Vec<InstanceId>>>()?;
        ids.sort_by(|a, b| b.cmp(a));
        ids.dedup();
        let target = match (ids.len(), filter.is_empty()) {
            (0, false) => Target::Matches(Box::new(filter)),
            (1..=PAGE_SIZE, true) => Target::Selection(ids),
            (0, true) => return Err(Error::invalid("nothing is selected; tick some instances, or filter them")),
            (_, true) => return Err(Error::new(Code::TooLarge, format!("select at most {PAGE_SIZE} instances"))),
            (_, false) => return Err(Error::invalid("an action takes instances or a filter, not both")),
        };
        Ok(Self { operation, target })
    }

    /// The target with ages such as `7d` turned into times, so that what is confirmed is what was counted.
    fn params(&self) -> Params {
        match &self.target {
            Target::Selection(ids) => ids.iter().map(|id| ("id", id.to_string())).collect(),
            Target::Matches(filter) => Params::from(&**filter),
        }
    }

    fn way_back(&self) -> String {
        match &self.target {
            Target::Selection(ids) if ids.len() == 1 => words::instance_url(ids[0]),
            Target::Selection(_) => "/instances".to_owned(),
            Target::Matches(_) => self.params().url("/instances"),
        }
    }

    /// Starts it, and gives the address at which to watch it.
    async fn start(&self, visit: &Visit, form: &Params) -> Result<String> {
        let request = Request {
            reason: form.get("reason").map(str::to_owned),
            force: form.get("force").is_some(),
            ..Request::new(self.operation, &visit.token.name)
        };
        request.check()?;
        match &self.target {
            Target::Selection(ids) => {
                let receipts = visit.providers.control.operate(&request, ids).await?;
                let watch_itself = matches!(receipts[..], [Ok(_)]) && self.operation != Operation::Delete;
                Ok(if watch_itself { self.way_back() } else { progress::url(self.operation, ids, &receipts) })
            }
            Target::Matches(filter) => {
                let limit = form.get("limit").map(parse_limit).transpose()?;
                let bulk = NewBulk { request, filter: (**filter).clone(), limit, rate: form.parsed("rate")? };
                Ok(format!("/bulk/{}", visit.providers.bulks.start(&bulk).await?.id))
            }
        }
    }
}

fn parse_limit(text: &str) -> Result<u64> {
    let limit = text.parse().ok().filter(|limit| *limit > 0);
    limit.ok_or_else(|| Error::invalid(format!("the limit {} is not a whole number above zero", quoted(text))))
}

pub async fn confirm(Extension(visit): Extension<Visit>) -> Reply {
    question(&visit, &Plan::of(&visit)?, &Params::default(), None).await
}

pub async fn perform(Extension(visit): Extension<Visit>, form: Bytes) -> Reply {
    let (plan, form) = (Plan::of(&visit)?, Params::parse(form).filled_in());
    match plan.start(&visit, &form).await {
        Ok(url) => Ok(Redirect::to(&url).into_response()),
        Err(mistake) if matches!(mistake.code, Code::Invalid | Code::TooLarge) => {
            Ok((layout::status_of(&mistake), question(&visit, &plan, &form, Some(&mistake)).await?).into_response())
        }
        Err(error) => Err(error.into()),
    }
}

async fn question(visit: &Visit, plan: &Plan, form: &Params, mistake: Option<&Error>) -> Reply {
    // Never a shared count: this is the number that the operator agrees to.
    let (count, target) = match &plan.target {
        Target::Selection(ids) => {
            let names = visit.names(ids.clone()).await;
            (ids.len() as u64, html! { span.chips { @for id in ids { span.chip { (names.of(*id)) } } } })
        }
        Target::Matches(filter) => {
            let request = Request::new(plan.operation, &visit.token.name);
            let bulk = NewBulk { request, filter: (**filter).clone(), limit: None, rate: None };
            let planned = visit.providers.plan(&bulk).await?;
            (planned.total, parts::filter_chips(&Params::from(&planned.asked.filter)))
        }
    };
    let title = format!("{} {}", words::label(plan.operation), words::counted(count, "instance"));
    let content = html! {
        form.card.padded.stack.dialog method="post" action=(plan.params().with("action", plan.operation).url("/act")) {
            h1 { @if count == 0 { "Nothing to " (plan.operation) } @else { (title) "?" } }
            @if let Some(mistake) = mistake { p.notice.bad role="alert" { (words::capitalized(&mistake.message)) } }
            p.muted { @if count == 0 { "No instance matches now." } @else { (consequence(plan.operation)) } }
            (target)
            @if count > 0 { (fields(plan, form)) }
            div.actions {
                a.button href=(plan.way_back()) { "Go back" }
                @if count > 0 { button #confirm .button.primary.danger[is_destructive(plan.operation)] { (title) } }
            }
        }
    };
    Ok(layout::page(visit, &title, content))
}

fn fields(plan: &Plan, form: &Params) -> Markup {
    let field = |text: &str, name: &str, example: &str| {
        // Where there is no way back, a reason is required: a stray Enter must not confirm.
        let is_reason = name == "reason";
        html! {
            label.field {
                span { (text) }
                input type="text" name=(name) value=[form.get(name)] placeholder=(example)
                    autofocus[is_reason] required[is_reason && is_destructive(plan.operation)];
            }
        }
    };
    html! {
        (field("Reason", "reason", "Why, for whoever looks later"))
        @if let Target::Matches(_) = plan.target {
            div.fields { (field("At most", "limit", "All of them")) (field("Rate", "rate", "Such as 20/s")) }
        }
        @if plan.operation == Operation::Command(Action::Terminate) {
            label.switch {
                input type="checkbox" name="force" checked[form.get("force").is_some()];
                "Force: replace a command that is being delivered"
            }
        }
    }
}

fn consequence(operation: Operation) -> &'static str {
    match operation {
        Operation::Command(Action::Suspend) => {
            "Each stops after its current step, and takes no messages until resumed."
        }
        Operation::Command(Action::Resume) => "Each carries on from its last saved state. Timers that fell due fire.",
        Operation::Command(Action::Cancel) => "Each runs its cancel handler and finishes. This cannot be undone.",
        Operation::Command(Action::Terminate) => "Each finishes at once, and no handler runs. This cannot be undone.",
        Operation::Delete => "Each is removed from the store at once, with its state. This cannot be undone.",
        Operation::Retry => "Each command that the daemon gave up on is queued again.",
        Operation::Withdraw => "Each one's command is taken back, unless it is being delivered.",
        Operation::Patch | Operation::Rewind | Operation::Move => "Each is changed between two of its steps.",
    }
}
