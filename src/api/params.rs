//! Reads a request's path and query, and describes the parameters that many routes share.

use std::str::FromStr;

use axum::{
    extract::{FromRequestParts, Path},
    http::request::Parts,
};
use utoipa::{
    IntoParams,
    openapi::{
        ArrayBuilder, ObjectBuilder, RefOr, Schema, Type,
        path::{Parameter, ParameterBuilder, ParameterIn},
    },
};

use super::limits::PAGE_ITEMS;
use crate::{
    model::{
        Actor, Error, Filter, PageRequest, Result, Token,
        limits::{check_name, quoted},
    },
    provider::Providers,
    suggest::did_you_mean,
};

const DEFAULT_PAGE_ITEMS: usize = 50;

/// The id in a route's path.
pub(super) struct Id<T>(pub(super) T);

impl<T: FromStr<Err = Error>, S: Send + Sync> FromRequestParts<S> for Id<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let text = Path::<String>::from_request_parts(parts, state).await;
        text.map_err(|rejection| Error::invalid(rejection.body_text()))?.parse().map(Self)
    }
}

/// A query. The handler takes what it knows; anything left over is refused, since ignoring it would widen a result.
pub(super) struct Params {
    left: Vec<(String, String)>,
    known: Vec<&'static str>,
}

impl<S: Send + Sync> FromRequestParts<S> for Params {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let query = parts.uri.query().unwrap_or_default();
        if percent_encoding::percent_decode_str(query).decode_utf8().is_err() {
            return Err(Error::invalid("the query is not percent-encoded UTF-8"));
        }
        Ok(Self { left: url::form_urlencoded::parse(query.as_bytes()).into_owned().collect(), known: Vec::new() })
    }
}

impl Params {
    /// A parameter that may be given once.
    pub(super) fn take<T>(&mut self, name: &'static str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        match self.take_all(name).as_slice() {
            [] => Ok(None),
            [value] => parse(value).map(Some).map_err(|error| error.at(name)),
            _ => Err(Error::invalid("it is given more than once").at(name)),
        }
    }

    pub(super) fn take_all(&mut self, name: &'static str) -> Vec<String> {
        self.known.push(name);
        self.left.extract_if(.., |(given, _)| given == name).map(|(_, value)| value).collect()
    }

    /// A name, which may not be empty.
    pub(super) fn text(&mut self, name: &'static str) -> Result<Option<String>> {
        self.take(name, |text| check_name("it", text).map(|()| text.to_owned()))
    }

    pub(super) fn flag(&mut self, name: &'static str) -> Result<Option<bool>> {
        self.take(name, |text| text.parse().map_err(|_| Error::invalid("it must be true or false")))
    }

    pub(super) fn limit(&mut self, most: usize) -> Result<Option<usize>> {
        self.take("limit", |text| {
            let limit = text.parse().ok().filter(|limit| (1..=most).contains(limit));
            limit.ok_or_else(|| Error::invalid(format!("{} is not a whole number from 1 to {most}", quoted(text))))
        })
    }

    pub(super) fn page(&mut self) -> Result<PageRequest> {
        let limit = self.limit(PAGE_ITEMS)?.unwrap_or(DEFAULT_PAGE_ITEMS);
        Ok(PageRequest { limit, after: self.take("cursor", str::parse)? })
    }

    /// Who acts, and the `reason`, for a route that has no other parameters left.
    pub(super) fn actor(mut self, token: &Token) -> Result<Actor> {
        let reason = self.take("reason", |text| Ok(text.to_owned()))?;
        self.finish().and_then(|()| Actor::new(&token.name, reason))
    }

    /// For a list that has no other parameters.
    pub(super) fn only_page(mut self) -> Result<PageRequest> {
        let page = self.page()?;
        self.finish().map(|()| page)
    }

    /// Reads the rest as a filter.
    pub(super) async fn filter(mut self, providers: &Providers) -> Result<Filter> {
        let pairs: Vec<_> =
            self.left.extract_if(.., |(name, _)| Filter::NAMES.contains(&&*name.replace('-', "_"))).collect();
        self.known.extend(Filter::NAMES);
        self.finish()?;
        Filter::parse(pairs, providers.query.now().await?)
    }

    pub(super) fn finish(self) -> Result<()> {
        let Some((name, _)) = self.left.first() else { return Ok(()) };
        let hint = match did_you_mean(name, self.known.iter().copied()) {
            hint if hint.is_empty() && !self.known.is_empty() => format!("; use one of {}", self.known.join(", ")),
            hint => hint,
        };
        Err(Error::invalid(format!("unknown parameter {}{hint}", quoted(name))))
    }
}

/// For a route that has no query parameters. A `?dry_run=true` that went unnoticed would let a write through.
pub(super) struct NoParams;

impl<S: Send + Sync> FromRequestParts<S> for NoParams {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        Params::from_request_parts(parts, state).await?.finish().map(|()| Self)
    }
}

/// Who acts, for a route whose only parameter is `reason`.
pub(super) struct Acting(pub(super) Actor);

impl<S: Send + Sync> FromRequestParts<S> for Acting {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let params = Params::from_request_parts(parts, state).await?;
        params.actor(parts.extensions.get().expect("the route is behind a token")).map(Self)
    }
}

impl IntoParams for Acting {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        vec![query("reason", "Why, for the record.", text())]
    }
}

/// Documents [`Params::page`].
pub(super) struct PageParams;

impl IntoParams for PageParams {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let limit = ObjectBuilder::new().schema_type(Type::Integer).minimum(Some(1)).maximum(Some(PAGE_ITEMS));
        vec![
            query("limit", "The most items.", limit.default(Some(DEFAULT_PAGE_ITEMS.into()))),
            query("cursor", "The `next` of the page before.", text()),
        ]
    }
}

/// Documents [`Params::filter`].
pub(super) struct FilterParams;

impl IntoParams for FilterParams {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let describe = |&name: &&str| match name {
            "where" => query(name, "A test on a property, such as `total>100`.", ArrayBuilder::new().items(text())),
            "status" => query(name, "Statuses separated by commas; also `running` and `finished`.", text()),
            _ if Filter::SWITCHES.contains(&name) => {
                query(name, "Only such instances.", text().enum_values(Some(["true"])))
            }
            _ if name.ends_with("_before") || name.ends_with("_after") => {
                query(name, "A time, a date, or an age such as `7d`.", text())
            }
            _ => query(name, &format!("As `--{}` on the command line.", name.replace('_', "-")), text()),
        };
        Filter::NAMES.iter().map(describe).collect()
    }
}

fn text() -> ObjectBuilder {
    ObjectBuilder::new().schema_type(Type::String).min_length(Some(1))
}

fn query(name: &str, description: &str, schema: impl Into<RefOr<Schema>>) -> Parameter {
    let parameter = ParameterBuilder::new().name(name).parameter_in(ParameterIn::Query);
    parameter.description(Some(description)).schema(Some(schema)).build()
}
