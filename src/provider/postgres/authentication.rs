//! `require_auth`: lets through only those of the server's requests for credentials that the user allows.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::parameters::Parameters;
use crate::model::Result;

const METHODS: [&str; 7] = ["none", "password", "md5", "gss", "sspi", "scram-sha-256", "oauth"];
/// Far more than any message of the sign-in needs.
const MAX_MESSAGE_BYTES: u32 = 1 << 20;

/// The methods that the server may use.
pub(super) struct Methods(Vec<&'static str>);

impl Methods {
    pub fn read(parameters: &Parameters) -> Result<Option<Self>> {
        let Some(given) = parameters.get("require_auth") else { return Ok(None) };
        let excludes = given.value.starts_with('!');
        let known = |word: &str| {
            METHODS.into_iter().find(|name| word.strip_prefix(if excludes { "!" } else { "" }) == Some(name))
        };
        let Some(listed) = given.value.split(',').map(known).collect::<Option<Vec<_>>>() else {
            return Err(given.refuse(format_args!("must list some of {}, all or none with !", METHODS.join(", "))));
        };
        Ok(Some(Self(METHODS.into_iter().filter(|name| listed.contains(name) != excludes).collect())))
    }

    /// Passes on the server's messages until it is ready for queries. One that is not allowed is invalid data.
    pub async fn supervise(
        &self,
        server: &mut (impl AsyncRead + Unpin),
        client: &mut (impl AsyncWrite + Unpin),
    ) -> io::Result<()> {
        let mut asked = false;
        loop {
            let kind = server.read_u8().await?;
            let message = read_message(server).await?;
            let method = match (kind, &message[4..]) {
                (b'R', [0, 0, 0, 0]) | (b'Z', _) => (!asked).then_some("none"),
                (b'R', [0, 0, 0, 3, ..]) => Some("password"),
                (b'R', [0, 0, 0, 5, ..]) => Some("md5"),
                // sqlx answers only with SCRAM, and then insists on the server's proof.
                (b'R', [0, 0, 0, 10, ..]) => Some("scram-sha-256"),
                // sqlx gives no credentials for any other.
                _ => None,
            };
            if let Some(method) = method.filter(|method| !self.0.contains(method)) {
                let problem = format!("the server uses the method {method:?} to sign in, which require_auth rules out");
                return Err(io::Error::new(io::ErrorKind::InvalidData, problem));
            }
            asked |= method.is_some();
            client.write_all(&[&[kind], &message[..]].concat()).await?;
            if kind == b'Z' {
                return Ok(());
            }
        }
    }
}

/// A message of the sign-in, from its length on.
pub(super) async fn read_message(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let length = stream.read_u32().await?;
    if !(4..=MAX_MESSAGE_BYTES).contains(&length) {
        return Err(io::Error::other("the server does not speak PostgreSQL's protocol"));
    }
    let mut message = length.to_be_bytes().to_vec();
    message.resize(length as usize, 0);
    stream.read_exact(&mut message[4..]).await?;
    Ok(message)
}
