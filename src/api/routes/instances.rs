//! Finding, counting, exporting and importing instances.

use axum::{Extension, Json, extract::State, http::StatusCode};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    api::{
        Shared,
        body::{SentInstance, reply},
        limits::GROUPS,
        params::{FilterParams, Id, NoParams, PageParams, Params},
        refusal::Answer,
    },
    model::{Code, Error, Explained, Field, Group, Instance, InstanceId, NewInstance, Page, Role, Token},
    provider::Imported,
};

/// Lists instances, newest first, without their state.
#[utoipa::path(get, path = "/v1/instances", tag = "instances", params(FilterParams, PageParams), responses(
    (status = 200, description = "A page of instances.", body = Page<Instance>),
))]
pub(super) async fn list_instances(State(shared): State<Shared>, mut params: Params) -> Answer {
    let (providers, page) = (shared.providers()?, params.page()?);
    let filter = params.filter(&providers).await?;
    reply(&shared, &providers.query.list(&filter, page).await?)
}

/// Lists instances with their state and remembered replies.
#[utoipa::path(get, path = "/v1/export", tag = "instances", params(FilterParams, PageParams), responses(
    (status = 200, description = "A page, which ends early if states are large.", body = Page<Instance>),
))]
pub(super) async fn export_instances(State(shared): State<Shared>, mut params: Params) -> Answer {
    let (providers, page) = (shared.providers()?, params.page()?);
    let filter = params.filter(&providers).await?;
    reply(&shared, &providers.query.export(&filter, page).await?)
}

/// Shows one instance, with its lock, its command and what it waits for.
#[utoipa::path(get, path = "/v1/instances/{id}", tag = "instances",
    params(
        ("id" = InstanceId, Path),
        ("state" = Option<bool>, Query, description = "Whether to include the state. By default an operator gets it."),
    ),
    responses((status = 200, description = "The instance.", body = Explained)),
)]
pub(super) async fn show_instance(
    State(shared): State<Shared>,
    Extension(token): Extension<Token>,
    Id(id): Id<InstanceId>,
    mut params: Params,
) -> Answer {
    let may_see_state = token.role == Role::Operator;
    let with_state = params.flag("state")?.unwrap_or(may_see_state);
    params.finish()?;
    if with_state && !may_see_state {
        return Err(Error::new(Code::Forbidden, "reading state needs the role operator").into());
    }
    let mut shown = shared.providers()?.show(id, with_state).await?;
    shown.detail.instance.result.take_if(|_| !may_see_state);
    reply(&shared, &shown)
}

/// Counts instances, largest group first.
#[utoipa::path(get, path = "/v1/counts", tag = "instances",
    params(
        ("by" = Option<String>, Query, description = "Fields separated by commas, such as `status,property.region`."),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 10000, description = "Only this many, the largest."),
        FilterParams,
    ),
    responses((status = 200, description = "The groups, in one page.", body = Page<Group>)),
)]
pub(super) async fn count_instances(State(shared): State<Shared>, mut params: Params) -> Answer {
    let (providers, limit) = (shared.providers()?, params.limit(GROUPS)?);
    let by = Field::parse_lists(params.take_all("by"))?;
    let filter = params.filter(&providers).await?;
    let items = providers.query.count(&filter, &by, Some(limit.unwrap_or(GROUPS + 1))).await?;
    if items.len() > GROUPS {
        let message = format!("there are over {GROUPS} groups; narrow the filter, or give a limit for the largest");
        return Err(Error::new(Code::TooLarge, message).into());
    }
    reply(&shared, &Page { items, next: None })
}

/// The instance that an import created or found.
#[derive(Serialize, ToSchema)]
pub(super) struct ImportReceipt {
    /// Its id.
    id: InstanceId,
}

/// Imports one instance, as an export gives it. It never overwrites. A repeat never makes a second instance.
#[utoipa::path(post, path = "/v1/instances", tag = "instances", request_body = NewInstance, responses(
    (status = 201, description = "It is now in the store.", body = ImportReceipt),
    (status = 200, description = "The store had an instance with this id, or with these keys and this content, and kept it.", body = ImportReceipt),
))]
pub(super) async fn import_instance(
    State(shared): State<Shared>,
    _: NoParams,
    SentInstance { mut instance, fingerprint, _share }: SentInstance,
) -> Answer<(StatusCode, Json<ImportReceipt>)> {
    let is_anonymous = instance.is_anonymous();
    instance.id = instance.id.or(fingerprint.map(|fingerprint| fingerprint.id(0)));
    let imported = shared.providers()?.admin.import(vec![instance]).await?.pop();
    Ok(match imported.ok_or_else(|| Error::new(Code::Internal, "the store gave no answer for the instance"))?? {
        Imported::Created(id) => (StatusCode::CREATED, Json(ImportReceipt { id })),
        Imported::Exists(id) if is_anonymous => {
            let message = format!("an equal instance was imported as {id}; to add another, give it an id or a key");
            return Err(Error::new(Code::KeyTaken, message).into());
        }
        Imported::Exists(id) => (StatusCode::OK, Json(ImportReceipt { id })),
    })
}
