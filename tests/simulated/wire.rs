//! The bytes of an exchange, written out by hand, so that no host's byte order can hide in them.

use sheetbend_core::Duration;
use sheetbend_sim::Link;
use sheetbend_tests::{name, scene, small};

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Compares with hexadecimal digits, of which a dot matches any.
#[track_caller]
fn assert_starts(bytes: &[u8], expected: &str) {
    let (actual, expected) = (hex(bytes), expected.replace(' ', ""));
    let is_alike =
        actual.chars().zip(expected.chars()).all(|(it, digit)| digit == '.' || it == digit);
    assert!(is_alike && actual.len() >= expected.len(), "{actual} is not\n{expected}");
}

#[test]
fn every_integer_is_big_endian_at_a_fixed_offset() {
    let mut config = small();
    config.alias = 0x0102_0304_0506_0708;
    scene(1, |s| {
        let (a, b) = s.pair(&config, Link::DATACENTRE);
        s.start_capture();
        let (peer, _) = s.join(a, b);
        let hello = "01015342 0000 0400 0000000000000000 ................ 00000000........ \
                     ................ 0102030405060708 0000 0004";
        assert_starts(&s.captured()[0].bytes, hello);

        s.pass(Duration::from_millis(1));
        s.post(a, peer, 0x1122_3344_5566_7788, b"hi");
        s.pass(Duration::from_micros(1));
        let message = "28 00 .... 00000000........ ffffffc0 ffffffc0 ffe0 ffdf 00000000 00000000 \
                       01 00 0002 1122334455667788 6869";
        assert_starts(&s.captured().last().unwrap().bytes, message);

        s.attempt(a, b, "to", |it| {
            (it.magic, it.own_name) = (0x0a0b_0c0d, name("from"));
            (it.proposal.attributes.max_transfer, it.proposal.attributes.qos) = (0x0102, 0xb8);
        });
        s.pass(Duration::from_micros(1));
        let request = &s.captured().last().unwrap().bytes;
        assert_starts(request, "22 01 .... 00000000........ ffffffc1 ffffffc0 ffe1 ffdf");
        assert_starts(&request[32..], "00000000 000003e0 0010 0004 00000102 02 b8 00 00");
        assert_starts(&request[84..], "0a0b0c0d 00 02 746f 00");
        assert_starts(&request[154..], "04 66726f6d 00");
    });
}
