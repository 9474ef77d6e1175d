//! Identifiers, each a type of its own so that they cannot be mixed up.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Code, Error, blank::is_blank, text::quoted};

/// Strips what comes along when an id is pasted from JSON, a table or a web page.
fn unwrapped(text: &str) -> &str {
    text.trim_matches(|c: char| is_blank(c) || "\"'`,;“”‘’".contains(c))
}

macro_rules! uuid_id {
    ($(#[$doc:meta])* $name:ident, $what:literal) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        #[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
        pub struct $name(pub Uuid);

        impl $name {
            /// Makes up a new id. Later ids sort after earlier ones.
            pub fn generate() -> Self {
                Self(Uuid::now_v7())
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self, Error> {
                Uuid::try_parse(unwrapped(text)).map(Self).map_err(|_| {
                    Error::invalid(format!(
                        "{} is not {}: expected a UUID such as 01941f29-7c00-7a3e-8d52-6b1f0c9e4a77",
                        quoted(text),
                        $what
                    ))
                })
            }
        }

        impl TryFrom<String> for $name {
            type Error = Error;

            fn try_from(text: String) -> Result<Self, Error> {
                text.parse()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

macro_rules! number_id {
    ($(#[$doc:meta])* $name:ident, $what:literal) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
        pub struct $name(pub i64);

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self, Error> {
                unwrapped(text).trim_start_matches('#').parse().map(Self).map_err(|_| {
                    Error::invalid(format!("{} is not {}: expected a whole number", quoted(text), $what))
                })
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

uuid_id!(
    /// Names one run of a workflow.
    InstanceId,
    "an instance id"
);
uuid_id!(
    /// Names one lock. Its taker makes it up, so that asking twice is safe.
    LockId,
    "a lock id"
);
uuid_id!(
    /// Names one host process's registration.
    OwnerId,
    "an owner id"
);
number_id!(
    /// Names a command. Later commands have higher ids.
    CommandId,
    "a command id"
);
number_id!(
    /// Names a posted message. Later posts have higher numbers.
    PostId,
    "a posted message's number"
);
number_id!(
    /// Names an action on a filter.
    BulkId,
    "a bulk action's number"
);
number_id!(
    /// A store's short name for a site and virtual path.
    ServiceId,
    "a service id"
);
number_id!(
    /// Rises with every lock and save of an instance. A save must name the current one.
    Fence,
    "a fence"
);

impl Error {
    /// The [`Code::NotFound`] error for a host's registration.
    pub fn no_owner(id: OwnerId) -> Self {
        Self::new(Code::NotFound, format!("owner {id} is not registered"))
    }

    /// The [`Code::NotFound`] error for an instance.
    pub fn no_instance(id: InstanceId) -> Self {
        Self::new(Code::NotFound, format!("instance {id} does not exist"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_accepted_as_people_paste_them() {
        let id: InstanceId = "01941f29-7c00-7a3e-8d52-6b1f0c9e4a77".parse().unwrap();
        for pasted in [
            " 01941F29-7C00-7A3E-8D52-6B1F0C9E4A77\r",
            "\"01941f29-7c00-7a3e-8d52-6b1f0c9e4a77\",",
            "{01941f29-7c00-7a3e-8d52-6b1f0c9e4a77}",
            "01941f297c007a3e8d526b1f0c9e4a77",
        ] {
            assert_eq!(pasted.parse::<InstanceId>().unwrap(), id, "{pasted}");
        }
        assert!("01941f29".parse::<InstanceId>().unwrap_err().message.contains("\"01941f29\" is not an instance id"));
    }
}
