//! Addresses as people type them.

use std::net::IpAddr;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use sheetbend::{Address, Scheme};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_place_and_name_survive_being_printed(
        scheme in prop::sample::select(&[Scheme::Udp, Scheme::Ud, Scheme::Rc][..]),
        (ip, port) in any::<(IpAddr, u16)>(),
        name in prop::collection::vec(any::<u8>(), 0..=64),
    ) {
        let address = Address::new(scheme, (ip, port).into()).with_name(&name).unwrap();
        let parsed: Address = address.to_string().parse().unwrap();
        prop_assert_eq!(parsed.socket_addr(), Some((ip.to_canonical(), port).into()));
        prop_assert_eq!((parsed.scheme(), parsed.name()), (scheme, &name[..]));
    }

    #[test]
    fn any_text_is_refused_or_means_the_same_when_printed(
        text in r"(udp|ud|RC)://(\[::1\]|[0-9]{1,3}\.[0-9]\.1|é|[a-c.:\[\]%]{0,4})(:[0-9]{0,6})?(/[a%/é 0-9?]{0,5})?(\?gid=::[0-9g])?",
    ) {
        if let Ok(address) = text.parse::<Address>() {
            prop_assert_eq!(address.to_string().parse(), Ok(address));
        }
    }
}

#[test]
fn each_form_is_read() {
    for (text, printed) in [
        (" UDP://host.example:7/a/b\r\n", "udp://host.example:7/a/b"),
        ("rc://10.0.0.1/", "rc://10.0.0.1"),
        ("udp://[fe80::1%2]:0/%00%3f", "udp://[fe80::1%2]:0/%00%3F"),
        ("ud://17.3.1/x?gid=fe80:0::9", "ud://17.3.1/x?gid=fe80::9"),
    ] {
        assert_eq!(text.parse::<Address>().unwrap().to_string(), printed);
    }
}

#[test]
fn each_mistake_is_named() {
    for (text, problem) in [
        ("host:7/x", "write it as udp://"),
        ("tcp://host:7/x", "udp, ud or rc"),
        ("udp://:7/x", "host is missing"),
        ("udp://::1:7/x", "in brackets"),
        ("udp://[::1:7/x", "] after"),
        ("udp://host:65536/x", "0 to 65535"),
        ("udp://host:+7/x", "0 to 65535"),
        ("udp://010.0.0.1:7/x", "leading zeros"),
        ("udp://1.2.3/x", "four parts"),
        ("ud://16777216.1.1/x", "24 bits"),
        ("ud://1.1.1/x?gid=nine", "?gid="),
        ("udp://host:7/50%", "%25"),
        (&format!("udp://host:7/{}", "n".repeat(65)), "64 bytes"),
    ] {
        let error = text.parse::<Address>().unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
}
