//! Actions on a filter. They are only recorded here; the daemons carry them out.

use std::{fmt, num::NonZeroU64};

use axum::{
    Extension, Json,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
};
use serde::{Deserialize, Deserializer, de};
use serde_json::{Value, value::RawValue};
use utoipa::ToSchema;

use crate::{
    api::{
        Shared,
        access::Traced,
        body::{Sent, reply},
        params::{Acting, Id, NoParams, PageParams, Params},
        refusal::Answer,
    },
    model::{
        Bulk, BulkId, BulkPlan, Error, Filter, NewBulk, Operation, Page, Rate, Repair, Request, Result, Role, Token,
        limits::quoted,
    },
};

/// What to do, to which instances, and how fast.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"action": "resume", "filter": {"fault": "bad-total"}, "rate": "20/s"})))]
pub(super) struct BulkBody {
    action: Operation,
    #[schema(value_type = Filter)]
    filter: FilterBody,
    /// What a patch, a rewind or a move does.
    with: Option<Repair>,
    /// Why, for the record.
    reason: Option<String>,
    /// Lets a terminate replace commands that are being delivered.
    force: Option<bool>,
    /// The most instances to take up, newest first.
    #[schema(value_type = Option<u64>, minimum = 1)]
    limit: Option<NonZeroU64>,
    rate: Option<RateBody>,
    /// Only counts the instances, and shows what a repair would do to the first ten.
    dry_run: Option<bool>,
}

/// How fast to take instances up, across the farm: a number a second, or text such as `100/m`.
#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected a number a second, or text such as \"100/m\"")]
enum RateBody {
    PerSecond(f64),
    Text(String),
}

impl RateBody {
    fn read(self) -> Result<Rate> {
        match self {
            Self::PerSecond(number) => number.try_into(),
            Self::Text(text) => text.parse(),
        }
    }
}

/// Starts an action on every instance that matches a filter.
#[utoipa::path(post, path = "/v1/bulk", tag = "bulk", request_body = BulkBody, responses(
    (status = 202, description = "The action is recorded.", body = Bulk),
    (status = 200, description = "A dry run; nothing was changed.", body = BulkPlan),
))]
pub(super) async fn start_bulk(
    State(shared): State<Shared>,
    _: NoParams,
    Extension(token): Extension<Token>,
    Extension(Traced(traceparent)): Extension<Traced>,
    Sent(body, _): Sent<BulkBody>,
) -> Answer {
    let providers = shared.providers()?;
    let now = providers.query.now().await?;
    let bulk = NewBulk {
        request: Request {
            action: body.action,
            actor: token.name,
            reason: body.reason,
            force: body.force == Some(true),
            repair: body.with,
            traceparent,
        },
        filter: body.filter.pairs().and_then(|pairs| Filter::parse(pairs, now)).map_err(|error| error.at("filter"))?,
        limit: body.limit.map(u64::from),
        rate: body.rate.map(RateBody::read).transpose()?,
    };
    if body.dry_run == Some(true) {
        return reply(&shared, &providers.plan(&bulk).await?);
    }
    let bulk = providers.bulks.start(&bulk).await?;
    Ok((StatusCode::ACCEPTED, [(header::LOCATION, format!("/v1/bulk/{}", bulk.id))], Json(bulk)).into_response())
}

/// The members of a filter as they were written. A map would keep only the last of two `where`, and widen the action.
#[derive(Default)]
struct FilterBody(Vec<(String, Box<RawValue>)>);

impl FilterBody {
    /// A list stands for a repeated parameter. Null and an empty list are refused, since skipping them widens the action.
    fn pairs(&self) -> Result<Vec<(&str, String)>> {
        let mut pairs = Vec::new();
        for (name, value) in &self.0 {
            let list = serde_json::from_str::<Vec<&RawValue>>(value.get()).ok().filter(|list| !list.is_empty());
            for value in list.unwrap_or_else(|| vec![value]) {
                let text = match serde_json::from_str(value.get()) {
                    Ok(Value::String(text)) => text,
                    Ok(Value::Number(_) | Value::Bool(_)) => value.get().to_owned(),
                    _ => return Err(Error::invalid(format!("{} needs a value, or a list of values", quoted(name)))),
                };
                pairs.push((name.as_str(), text));
            }
        }
        Ok(pairs)
    }
}

impl<'de> Deserialize<'de> for FilterBody {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> de::Visitor<'de> for FilterBody {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of filters")
    }

    fn visit_map<A: de::MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some(member) = members.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

/// Lists actions on a filter and their progress, newest first.
#[utoipa::path(get, path = "/v1/bulk", tag = "bulk", params(PageParams), responses(
    (status = 200, description = "A page of actions.", body = Page<Bulk>),
))]
pub(super) async fn list_bulks(
    State(shared): State<Shared>,
    Extension(token): Extension<Token>,
    params: Params,
) -> Answer {
    let Page { items, next } = shared.providers()?.bulks.list(params.only_page()?).await?;
    reply(&shared, &Page { items: items.into_iter().map(|bulk| seen_by(&token, bulk)).collect(), next })
}

/// A patch holds a part of a state.
fn seen_by(token: &Token, mut bulk: Bulk) -> Bulk {
    bulk.asked.request.repair.take_if(|_| token.role != Role::Operator);
    bulk
}

/// Shows the progress of an action on a filter.
#[utoipa::path(get, path = "/v1/bulk/{id}", tag = "bulk", params(("id" = BulkId, Path)), responses(
    (status = 200, description = "The action.", body = Bulk),
))]
pub(super) async fn show_bulk(
    State(shared): State<Shared>,
    _: NoParams,
    Extension(token): Extension<Token>,
    Id(id): Id<BulkId>,
) -> Answer<Json<Bulk>> {
    Ok(Json(seen_by(&token, shared.providers()?.bulks.get(id).await?)))
}

/// Stops an action on a filter, and withdraws its commands that are not being delivered.
#[utoipa::path(post, path = "/v1/bulk/{id}/stop", tag = "bulk", params(("id" = BulkId, Path), Acting), responses(
    (status = 200, description = "The action.", body = Bulk),
))]
pub(super) async fn stop_bulk(
    State(shared): State<Shared>,
    Acting(actor): Acting,
    Id(id): Id<BulkId>,
) -> Answer<Json<Bulk>> {
    Ok(Json(shared.providers()?.acting_as(actor).bulks.stop(id).await?))
}
