//! Who may do what through the HTTP API.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantNames};

use super::{Error, Result, Timestamp, error::parse_word};

/// What a token allows.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, Display, EnumString, IntoStaticStr, VariantNames,
)]
#[serde(rename_all = "snake_case", try_from = "String")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// Reads everything but state.
    Viewer,
    /// Also reads state and controls instances.
    Operator,
    /// Registers owners, locks, saves and posts.
    Host,
    /// Posts messages and awaits results, and nothing else.
    Client,
}

impl TryFrom<String> for Role {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        parse_word("role", &text)
    }
}

/// What the store knows of a token. The token itself is never stored.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Token {
    /// The name under which its holder appears in the history.
    pub name: String,
    /// What it allows.
    pub role: Role,
    /// When it was made.
    pub created_at: Timestamp,
    /// The token's hash.
    #[serde(skip)]
    pub hash: String,
}
