//! JSON schemas, for the OpenAPI document, of the types whose JSON is not derived from their fields.

use utoipa::{
    PartialSchema, ToSchema,
    openapi::{
        ArrayBuilder, ObjectBuilder, RefOr, Schema, Type,
        schema::{AdditionalProperties, SchemaType},
    },
};

use super::{Cursor, Filter, Group, Json, Operation, Schedule, ScheduleInfo, TraceParent};

macro_rules! schema {
    ($name:ty, $description:literal, $builder:expr) => {
        impl PartialSchema for $name {
            fn schema() -> RefOr<Schema> {
                $builder.description(Some($description)).into()
            }
        }

        impl ToSchema for $name {}
    };
}

fn of_type(kind: impl Into<SchemaType>) -> ObjectBuilder {
    ObjectBuilder::new().schema_type(kind.into())
}

fn filter() -> ObjectBuilder {
    let closed = of_type(Type::Object).additional_properties(Some(AdditionalProperties::FreeForm(false)));
    Filter::NAMES.iter().fold(closed, |filter, &name| match name {
        "where" => filter.property(name, ArrayBuilder::new().items(of_type(Type::String))),
        _ => filter.property(name, of_type(Type::String)),
    })
}

/// A schedule's own schema admits no further fields, so it cannot be one of two parts.
fn schedule_info() -> ObjectBuilder {
    let RefOr::T(Schema::Object(schedule)) = Schedule::schema() else { unreachable!("a schedule is a struct") };
    let time = || of_type(SchemaType::from_iter([Type::String, Type::Null]));
    let info = ObjectBuilder::from(schedule).property("paused", of_type(Type::Boolean)).required("paused");
    info.property("next_at", time()).property("last_at", time())
}

schema!(ScheduleInfo, "A schedule, with whether it is paused and its next and last ticks.", schedule_info());
schema!(Json, "Any JSON value, kept byte for byte.", of_type(SchemaType::AnyValue));
schema!(
    TraceParent,
    "A span in a trace, as in a W3C `traceparent` header.",
    of_type(Type::String).examples(["00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"])
);
schema!(Cursor, "Pass it as `cursor` to get the next page.", of_type(Type::String));
schema!(Filter, "Tests that an instance must all pass, named as the parameters of a list.", filter());
schema!(
    Operation,
    "Something an operator does to instances.",
    of_type(Type::String).enum_values(Some(Operation::ALL.map(<&str>::from)))
);
schema!(
    Group,
    "The fields counted by, each with its value, and the number of instances.",
    of_type(Type::Object).property("count", of_type(Type::Integer)).required("count")
);
