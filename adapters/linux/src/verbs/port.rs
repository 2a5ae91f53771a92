//! Chooses a device, a port and a GID.

use std::net::IpAddr;

use super::device::{Port, list_ports};
use crate::base::device::{DeviceChoice, Link, PortInfo};
use crate::base::error::Error;
use crate::base::remedy;

/// This host's best entry.
pub(crate) fn find(local: Option<IpAddr>, choice: &DeviceChoice) -> Result<Port, Error> {
    let ports = list_ports()?;
    let port = choose(&ports, local, choice).ok_or_else(|| explain_none(&ports))?;
    tracing::debug!(?port, "chose an RDMA port");
    Ok(port.clone())
}

/// Every entry, and why none would be chosen if that is so.
pub(crate) fn describe(
    local: Option<IpAddr>,
    choice: &DeviceChoice,
) -> (Vec<PortInfo>, Option<Error>) {
    let ports = match list_ports() {
        Ok(ports) => ports,
        Err(error) => return (Vec::new(), Some(error)),
    };
    let chosen = choose(&ports, local, choice);
    let describe = |it: &Port| {
        let Port { number: port, is_active, gid_index, gid, link, lid, mtu, .. } = *it;
        let (device, is_chosen) = (it.device.clone(), chosen == Some(it));
        PortInfo { device, port, is_active, link, lid, mtu, gid_index, gid, is_chosen }
    };
    (ports.iter().map(describe).collect(), chosen.is_none().then(|| explain_none(&ports)))
}

fn explain_none(ports: &[Port]) -> Error {
    let name = |it: &Port| format!("{} port {} GID {}", it.device, it.number, it.gid_index);
    let usable: Vec<_> = ports.iter().filter(|it| it.is_usable()).map(name).collect();
    Error::Rdma(if !usable.is_empty() {
        format!("no active RDMA port is the one asked for; this host has {}", usable.join(", "))
    } else if ports.iter().any(|it| it.is_active) {
        format!("no RDMA port has a GID; {}", remedy::ADDRESS)
    } else {
        format!("no RDMA port is active; {}", remedy::LINK)
    })
}

/// The best entry for traffic from `local`, among those that the overrides allow.
fn choose<'p>(ports: &'p [Port], local: Option<IpAddr>, choice: &DeviceChoice) -> Option<&'p Port> {
    let allowed = ports.iter().filter(|port| {
        port.is_usable()
            && choice.name.as_ref().is_none_or(|name| *name == port.device)
            && choice.port.is_none_or(|number| number == port.number)
            && choice.gid_index.is_none_or(|index| index == port.gid_index)
    });
    // The handshake may run on a management network, so an entry for its address is not required.
    allowed.min_by_key(|port| {
        let ip = port.gid.to_canonical();
        let is_routable = port.link == Link::InfiniBand || !port.gid.is_unicast_link_local();
        (
            Some(ip) != local.map(|it| it.to_canonical()),
            port.link == Link::RoceV1,
            !is_routable,
            port.link != Link::InfiniBand,
            ip.is_ipv6()
                != local.is_some_and(|it| it.to_canonical().is_ipv6() && !it.is_unspecified()),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// RoCE tables list each address twice, version 1 first.
    fn table(device: &str, addresses: &[&str]) -> Vec<Port> {
        let entries = addresses.iter().flat_map(|gid| [(gid, Link::RoceV1), (gid, Link::RoceV2)]);
        let port = |((gid, link), gid_index): ((&&str, _), _)| Port {
            device: device.into(),
            number: 1,
            is_active: true,
            gid_index,
            gid: gid.parse().unwrap(),
            link,
            lid: 0,
            mtu: 1024,
            max_message: 1 << 30,
        };
        entries.zip(0..).map(port).collect()
    }

    fn chosen(ports: &[Port], local: &str, choice: &DeviceChoice) -> Option<(String, u8)> {
        choose(ports, local.parse().ok(), choice).map(|port| (port.device.clone(), port.gid_index))
    }

    #[test]
    fn the_roce_v2_entry_for_the_local_address_wins() {
        let ports = [
            table("a", &["fe80::1", "::ffff:10.0.0.1"]),
            table("b", &["fe80::2", "::ffff:10.0.0.2", "fd00::2"]),
        ]
        .concat();
        let automatic = DeviceChoice::default();
        assert_eq!(chosen(&ports, "10.0.0.1", &automatic), Some(("a".into(), 3)));
        assert_eq!(chosen(&ports, "10.0.0.2", &automatic), Some(("b".into(), 3)));
        assert_eq!(chosen(&ports, "fd00::2", &automatic), Some(("b".into(), 5)));
    }

    #[test]
    fn without_a_match_a_routable_entry_beats_a_link_local_one() {
        for address in ["::ffff:10.0.0.1", "fd00::1"] {
            for local in ["127.0.0.1", "::", ""] {
                let ports = table("a", &["fe80::1", address]);
                assert_eq!(chosen(&ports, local, &DeviceChoice::default()), Some(("a".into(), 3)));
            }
        }
    }

    #[test]
    fn overrides_are_obeyed_or_nothing_is_chosen() {
        let ports = [table("a", &["::ffff:10.0.0.1"]), table("b", &["::ffff:10.0.0.2"])].concat();
        let choice =
            DeviceChoice { name: Some("b".into()), gid_index: Some(0), ..DeviceChoice::default() };
        assert_eq!(chosen(&ports, "10.0.0.1", &choice), Some(("b".into(), 0)));
        assert_eq!(chosen(&ports, "10.0.0.1", &DeviceChoice { port: Some(2), ..choice }), None);
    }
}
