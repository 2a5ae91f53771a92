//! Addresses as people type them.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV6, ToSocketAddrs};
use std::str::FromStr;

use sheetbend_core::Name;
use sheetbend_core::wire::QueuePairAddress;

use super::device::DeviceInfo;
use super::error::Error;

/// What carries the traffic. There is no fallback from one to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scheme {
    /// `udp://`: everything over UDP.
    Udp,
    /// `ud://`: everything over a UD queue pair.
    Ud,
    /// `rc://`: each stream over its own RC queue pair, and the rest over UDP.
    Rc,
}

/// `SCHEME://HOST:PORT/NAME`, or `ud://QPN.LID.PORT/NAME?gid=GID` on a fabric without IP.
///
/// Without `:PORT`, a listener picks one and a client asks the host's directory. In `NAME`, `%xx`
/// stands for any byte.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub(crate) scheme: Scheme,
    pub(crate) place: Place,
    pub(crate) name: Name,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    Host { host: String, port: Option<u16> },
    QueuePair { number: u32, lid: u16, port: u8, gid: Option<Ipv6Addr> },
}

/// What is wrong with an address.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not an address: {problem}")]
pub struct AddressError {
    text: String,
    problem: &'static str,
}

/// An [`Address`], or text that parses as one.
pub trait ToAddress {
    /// The address.
    fn to_address(&self) -> Result<Address, AddressError>;
}

impl ToAddress for Address {
    fn to_address(&self) -> Result<Address, AddressError> {
        Ok(self.clone())
    }
}

impl ToAddress for str {
    fn to_address(&self) -> Result<Address, AddressError> {
        self.parse()
    }
}

impl ToAddress for String {
    fn to_address(&self) -> Result<Address, AddressError> {
        self.parse()
    }
}

impl<T: ToAddress + ?Sized> ToAddress for &T {
    fn to_address(&self) -> Result<Address, AddressError> {
        T::to_address(self)
    }
}

impl Address {
    /// The address of a UDP socket, with no name.
    pub fn new(scheme: Scheme, socket: SocketAddr) -> Self {
        let host = match socket {
            SocketAddr::V6(it) if it.scope_id() != 0 => format!("{}%{}", it.ip(), it.scope_id()),
            _ => socket.ip().to_canonical().to_string(),
        };
        Self { scheme, place: Place::Host { host, port: Some(socket.port()) }, name: Name::EMPTY }
    }

    /// The same place with another name.
    pub fn with_name(self, name: impl AsRef<[u8]>) -> Result<Self, Error> {
        Ok(Self { name: Name::new(name.as_ref())?, ..self })
    }

    /// What carries the traffic.
    pub fn scheme(&self) -> Scheme {
        self.scheme
    }

    /// The name.
    pub fn name(&self) -> &[u8] {
        self.name.as_bytes()
    }

    /// The IP address and port, if the address has both.
    pub fn socket_addr(&self) -> Option<SocketAddr> {
        let Place::Host { host, port: Some(port) } = &self.place else { return None };
        let scoped = || format!("[{host}]:{port}").parse::<SocketAddrV6>().ok().map(SocketAddr::V6);
        host.parse::<IpAddr>().ok().map(|ip| SocketAddr::new(ip, *port)).or_else(scoped)
    }

    pub(crate) fn of_device(queue_pair: &QueuePairAddress, device: &DeviceInfo) -> Self {
        let (number, lid) = (queue_pair.number.get(), queue_pair.lid.get());
        let place = Place::QueuePair { number, lid, port: device.port, gid: Some(device.gid) };
        Self { scheme: Scheme::Ud, place, name: Name::EMPTY }
    }

    pub(crate) fn on_queue_pair(address: &sheetbend_core::Address, port: u8) -> Self {
        let gid = Some(Ipv6Addr::from(address.host)).filter(|gid| !gid.is_unspecified());
        let place = Place::QueuePair { number: address.port, lid: address.link, port, gid };
        Self { scheme: Scheme::Ud, place, name: Name::EMPTY }
    }
}

/// The addresses of `host`, of which there is at least one.
pub(crate) fn resolve(host: &str, port: u16) -> Result<Vec<SocketAddr>, Error> {
    let found = (host, port).to_socket_addrs().map(Vec::from_iter);
    let found = found.and_then(|it| {
        if it.is_empty() { Err(std::io::ErrorKind::NotFound.into()) } else { Ok(it) }
    });
    found.map_err(|cause| Error::Resolve { host: host.into(), cause })
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        parse(text.trim()).map_err(|problem| AddressError { text: text.into(), problem })
    }
}

impl FromStr for Scheme {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        parse_scheme(text.trim()).map_err(|problem| AddressError { text: text.into(), problem })
    }
}

fn parse_scheme(text: &str) -> Result<Scheme, &'static str> {
    let is_named = |scheme: &Scheme| scheme.to_string().eq_ignore_ascii_case(text);
    [Scheme::Udp, Scheme::Ud, Scheme::Rc]
        .into_iter()
        .find(is_named)
        .ok_or("the scheme must be udp, ud or rc")
}

fn parse(text: &str) -> Result<Address, &'static str> {
    let (scheme, rest) = text.split_once("://").ok_or("write it as udp://HOST:PORT/NAME")?;
    let scheme = parse_scheme(scheme)?;
    let (rest, query) = rest.split_once('?').map_or((rest, None), |(rest, it)| (rest, Some(it)));
    let (place, name) = rest.split_once('/').unwrap_or((rest, ""));
    let place = match place.split('.').collect::<Vec<_>>()[..] {
        [number, lid, port] if [number, lid, port].iter().all(|it| is_number(it)) => {
            if scheme != Scheme::Ud {
                return Err("an IPv4 address has four parts, and QPN.LID.PORT is for ud:// alone");
            }
            parse_queue_pair(number, lid, port, query)?
        }
        _ if query.is_some() => {
            return Err("only ud://QPN.LID.PORT takes ?gid=; write ? in a name as %3F");
        }
        _ => parse_host(place)?,
    };
    let name = Name::new(&unescape(name)?).map_err(|_| "a name has at most 64 bytes")?;
    Ok(Address { scheme, place, name })
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn parse_queue_pair(
    number: &str,
    lid: &str,
    port: &str,
    query: Option<&str>,
) -> Result<Place, &'static str> {
    let parse_gid = |query: &str| query.strip_prefix("gid=")?.parse().ok();
    Ok(Place::QueuePair {
        number: number
            .parse()
            .ok()
            .filter(|&it| it < 1 << 24)
            .ok_or("a queue-pair number has 24 bits")?,
        lid: lid.parse().map_err(|_| "a LID has 16 bits")?,
        port: port.parse().map_err(|_| "a device's port has 8 bits")?,
        gid: query
            .map(|it| parse_gid(it).ok_or("write the GID as ?gid= and an IPv6 address"))
            .transpose()?,
    })
}

fn parse_host(text: &str) -> Result<Place, &'static str> {
    let (host, port) = if let Some(rest) = text.strip_prefix('[') {
        let (host, rest) = rest.split_once(']').ok_or("the ] after the IPv6 address is missing")?;
        let ip = host.split_once('%').map_or(host, |(ip, _zone)| ip);
        ip.parse::<Ipv6Addr>().map_err(|_| "that is not an IPv6 address in the brackets")?;
        (host, Some(rest).filter(|it| !it.is_empty()).map(|it| it.strip_prefix(':').unwrap_or("")))
    } else if text.matches(':').count() > 1 {
        return Err("an IPv6 address goes in brackets, as in udp://[::1]:PORT/NAME");
    } else {
        let (host, port) = text.split_once(':').map_or((text, None), |(host, it)| (host, Some(it)));
        if host.is_empty() {
            return Err("the host is missing; to listen on every address, use 0.0.0.0 or [::]");
        } else if !host.chars().all(|it| it.is_alphanumeric() || "-._".contains(it)) {
            return Err("a host name has only letters, digits, dots, hyphens and underscores");
        } else if host.split('.').all(is_number) && host.parse::<IpAddr>().is_err() {
            // The resolver would read 010.1 as 8.0.0.1.
            return Err("an IPv4 address is four numbers from 0 to 255, without leading zeros");
        }
        (host, port)
    };
    let parse_port = |port: &str| port.parse().ok().filter(|_| is_number(port));
    let port = port.map(|it| parse_port(it).ok_or("the port must be a number from 0 to 65535"));
    Ok(Place::Host { host: host.into(), port: port.transpose()? })
}

fn unescape(text: &str) -> Result<Vec<u8>, &'static str> {
    let mut pieces = text.split('%');
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let digits = piece.get(..2).filter(|it| it.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let byte = digits.and_then(|it| u8::from_str_radix(it, 16).ok());
        bytes.push(byte.ok_or("% in a name needs two hexadecimal digits; write % itself as %25")?);
        bytes.extend(&piece.as_bytes()[2..]);
    }
    Ok(bytes)
}

impl fmt::Display for Scheme {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Udp => "udp",
            Self::Ud => "ud",
            Self::Rc => "rc",
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}://", self.scheme)?;
        match &self.place {
            Place::Host { host, .. } if host.contains(':') => write!(formatter, "[{host}]")?,
            Place::Host { host, .. } => write!(formatter, "{host}")?,
            Place::QueuePair { number, lid, port, .. } => {
                write!(formatter, "{number}.{lid}.{port}")?
            }
        }
        if let Place::Host { port: Some(port), .. } = self.place {
            write!(formatter, ":{port}")?;
        }
        if !self.name().is_empty() {
            formatter.write_str("/")?;
        }
        for &byte in self.name() {
            if byte.is_ascii_graphic() && !b"%?".contains(&byte) {
                write!(formatter, "{}", char::from(byte))?;
            } else {
                write!(formatter, "%{byte:02X}")?;
            }
        }
        if let Place::QueuePair { gid: Some(gid), .. } = self.place {
            write!(formatter, "?gid={gid}")?;
        }
        Ok(())
    }
}
