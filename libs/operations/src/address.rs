//! A host and a port to listen on.

use std::io;

use tokio::net::{TcpListener, TcpSocket};

pub const LOOPBACK: &str = "127.0.0.1";
const BACKLOG: u32 = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    /// Reads `host:port` or `[ipv6]:port`. The host may be empty.
    pub fn parse(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        let legal = host.chars().all(|c| c.is_ascii_alphanumeric() || "-._:%".contains(c));
        legal.then_some(Self { host: host.into(), port: port.parse().ok()? })
    }

    /// Like [`Self::parse`], but a port with no host is on loopback.
    pub fn parse_private(text: &str) -> Option<Self> {
        let address =
            Self::parse(text).or_else(|| Self::parse(&format!(":{text}")).filter(|_| !text.contains(':')))?;
        Some(if address.host.is_empty() { Self { host: LOOPBACK.into(), ..address } } else { address })
    }

    /// Whether it stands for every interface.
    pub fn is_wildcard(&self) -> bool {
        ["", "0.0.0.0", "::"].contains(&&*self.host)
    }

    pub async fn listen(&self) -> io::Result<TcpListener> {
        // "Every interface" is IPv6 and IPv4 where the machine has both.
        let hosts = if self.host.is_empty() { vec!["::", "0.0.0.0"] } else { vec![self.host.as_str()] };
        let mut failure = io::Error::from(io::ErrorKind::AddrNotAvailable);
        for host in hosts {
            let mut candidates: Vec<_> = tokio::net::lookup_host((host, self.port)).await?.collect();
            // Java takes a name's IPv4 address first, and clients will look there.
            candidates.sort_by_key(|candidate| candidate.is_ipv6());
            let Some(candidate) = candidates.first() else { continue };
            let attempt = if candidate.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }
                .and_then(|socket| {
                    socket.set_reuseaddr(true)?;
                    socket.bind(*candidate)?;
                    socket.listen(BACKLOG)
                });
            match attempt {
                Ok(listener) => return Ok(listener),
                Err(cause) => failure = cause,
            }
        }
        Err(failure)
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_private_address_leaves_loopback_only_when_it_names_a_host() {
        let read = |text| Address::parse_private(text).map(|address| address.to_string());
        assert_eq!(["9404", ":9404"].map(read), [(); 2].map(|()| Some("127.0.0.1:9404".into())));
        assert_eq!(read("[::]:1").as_deref(), Some("[::]:1"));
        assert_eq!(["", "host", "host:", "99999"].map(read), [const { None }; 4]);
    }
}
