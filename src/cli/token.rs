//! `token`: making, listing and revoking the tokens of the HTTP API and the dashboard.

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;

use super::{
    examples::examples,
    output::{
        Column::{Text, Whole},
        note,
    },
    paging::Listing,
    session::{Session, Why},
};
use crate::{
    api::tokens,
    model::{Page, Role, Token},
};

#[derive(Subcommand)]
pub(super) enum TokenCommand {
    /// Make a token and print it; the store keeps only its hash
    #[command(after_help = examples!("wfms token create alice --role operator", "wfms token create shop --role host > shop.token"))]
    Create {
        /// The name under which its holder appears in the history
        name: String,
        /// viewer (reads all but state), operator (also state and control), host (runs steps) or client (posts, awaits results)
        #[arg(long, value_parser = |role: &str| Role::try_from(role.to_owned()))]
        role: Role,
    },
    /// List the tokens' names and roles
    #[command(after_help = examples!("wfms token list"))]
    List,
    /// Make a token stop working, on every daemon within two seconds
    #[command(after_help = examples!("wfms token revoke alice"))]
    Revoke {
        /// Its name
        name: String,
    },
}

pub(super) async fn run(command: TokenCommand, why: Why, session: &Session) -> Result<ExitCode> {
    let (providers, out) = (&session.acting(why)?, &session.out);
    match command {
        TokenCommand::Create { name, role } => {
            let token = tokens::create(providers, &name, role).await?;
            out.result(&json!({"name": name, "role": role, "token": token}), || out.line(token.as_str()))?;
        }
        TokenCommand::List => {
            let columns = &[Text("NAME"), Whole("ROLE"), Whole("CREATED")];
            let row = |token: &Token| {
                vec![token.name.as_str().into(), token.role.to_string().into(), session.time(token.created_at)]
            };
            let listing = Listing { out, limit: None, columns, if_empty: "There are no tokens." };
            listing.print(async |_| Ok(Page { items: providers.admin.tokens().await?, next: None }), row).await?;
        }
        TokenCommand::Revoke { name } => {
            providers.admin.revoke_token(&name).await?;
            out.result(&json!({"revoked": name}), || {
                note(format_args!("Revoked {name:?}."));
                Ok(())
            })?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
