//! Where a filter is, and how to log in there.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo};

use crate::Error;

const FORM: &str = "the form is redis[s]://[USER@]HOST[:PORT]/NAME";
const MAX_NAME_BYTES: usize = 200;

/// `redis[s]://[USER@]HOST[:PORT]/NAME`, where the host is any node. `valkey[s]://` means the same.
///
/// A password is given apart from the text, and neither `Display` nor `Debug` shows it.
#[derive(Clone)]
pub struct Address {
    text: String,
    name: String,
    server: ConnectionInfo,
    patience: Duration,
}

impl Address {
    /// The filter's name, which starts all its keys.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Logs in with `password`.
    #[must_use]
    pub fn with_password(mut self, password: &str) -> Self {
        let settings = self.server.redis_settings().clone().set_password(password);
        self.server = self.server.set_redis_settings(settings);
        self
    }

    /// How long to keep trying a request while a node is down, its slots are moving or its replicas
    /// are behind, and how long an add waits for a build. The default, 30 seconds, outlasts a
    /// failover at the servers' default settings.
    #[must_use]
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    pub(crate) fn patience(&self) -> Duration {
        self.patience
    }

    /// The host and port that were named.
    pub(crate) fn seed(&self) -> (String, u16) {
        match self.server.addr() {
            ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
                (host.clone(), *port)
            }
            _ => unreachable!("only TCP addresses are parsed"),
        }
    }

    /// The same login and encryption, for another node.
    pub(crate) fn for_node(&self, (host, port): (String, u16)) -> ConnectionInfo {
        self.server.clone().set_addr(match self.server.addr() {
            ConnectionAddr::Tcp(..) => ConnectionAddr::Tcp(host, port),
            _ => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
        })
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bad = |fault| Err(Error::Address(fault));
        let Some((scheme, rest)) = text.split_once("://") else { return bad(FORM) };
        if rest.rsplit_once('@').is_some_and(|(login, _)| login.contains(':')) {
            return bad("it must not hold a password, which others could then read");
        }
        let scheme = match &*scheme.to_ascii_lowercase() {
            "redis" | "valkey" => "redis",
            "rediss" | "valkeys" if cfg!(feature = "tls") => "rediss",
            "rediss" | "valkeys" => return bad("this build has no TLS"),
            _ => return bad(FORM),
        };
        let Some((server, name)) = rest.split_once('/') else { return bad(FORM) };
        // Braces would make a hash tag of their own, and put all the shards in one slot.
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:/".contains(&byte);
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.bytes().all(is_allowed) {
            return bad("a filter's name is 1 to 200 letters, digits or any of - _ . : /");
        }
        match format!("{scheme}://{server}").into_connection_info() {
            Ok(info) if !server.contains(['?', '#']) => Ok(Self {
                text: text.to_owned(),
                name: name.to_owned(),
                server: info,
                patience: Duration::from_secs(30),
            }),
            _ => bad(FORM),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Address").field(&self.text).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_names_a_server_and_a_filter() {
        let address: Address = "VALKEY://ada@[::1]:7000/lists/seen:v2".parse().unwrap();
        assert_eq!((address.seed(), address.name()), (("::1".to_owned(), 7000), "lists/seen:v2"));
        assert_eq!(address.server.redis_settings().username(), Some("ada"));
        for text in ["redis://db", "redis://db/", "redis:///a", "redis://db/{a}", "http://db/a"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_password_is_never_shown() {
        for text in [
            "redis://:secret@db/a",
            "redis://ada:secret/secret@secret@db/a",
            "redis:/:secret@db/a",
            "redis://db/a?pass=secret",
        ] {
            assert!(text.contains("secret"));
            let error = text.parse::<Address>().unwrap_err();
            assert!(!format!("{error} {error:?}").contains("secret"), "{text}");
        }
        let address = "redis://db/a".parse::<Address>().unwrap().with_password("secret");
        assert_eq!(format!("{address} {address:?}"), r#"redis://db/a Address("redis://db/a")"#);
    }
}
