//! What a client concludes from another client's values.

use sheetbend_core::impi::{ClientError, JobTable, Label, MAX_PROCESSES, Version};

use super::support::*;

fn beside(changes: &[(u32, Option<&[i32]>)]) -> Result<JobTable<Vec<u8>>, ClientError> {
    conclude(&replies(changes).concat())
}

fn failure(label: u32, theirs: &[i32]) -> ClientError {
    beside(&[(label, Some(theirs))]).unwrap_err()
}

#[test]
fn each_limit_is_its_own_minimum() {
    let table = beside(&[
        (0x1300, Some(&[-1])),
        (0x1400, Some(&[32_767])),
        (0x2300, Some(&[12])),
        (0x2400, Some(&[15])),
    ]);
    let job = table.unwrap().parameters();
    assert_eq!((job.data_len, job.max_tag, job.ack_mark, job.high_water), (65_536, 32_767, 10, 15));
}

#[test]
fn minus_one_agrees_with_the_default_spelled_out() {
    let job = beside(&[(0x1500, Some(&[1024])), (0x1600, Some(&[4]))]).unwrap().parameters();
    assert_eq!((job.coll_xsize, job.coll_max_linear), (1024, 4));
}

#[test]
fn a_disagreement_names_the_label_the_client_and_both_values() {
    let differs =
        |label, ours, theirs| ClientError::Disagreement { label, client: 1, ours, theirs };
    assert_eq!(failure(0x1500, &[2048]), differs(Label::CollXsize, 1024, 2048));
    assert_eq!(failure(0x1600, &[0]), differs(Label::CollMaxLinear, 4, 0));
}

#[test]
fn optional_labels_are_taken_from_those_who_sent_them() {
    let absent =
        [0x1000, 0x1300, 0x1400, 0x1500, 0x1600, 0x2300, 0x2400].map(|label| (label, None));
    let table = beside(&absent).unwrap();
    assert_eq!(table.parameters(), beside(&[]).unwrap().parameters());
    assert_eq!(table.version_with(1), Some(Version::BASE));
}

#[test]
fn a_label_that_the_table_needs_may_not_be_left_out() {
    for number in [0x1100, 0x1200, 0x2000, 0x2100, 0x2200, 0x3000, 0x3100] {
        let error = beside(&[(number, None)]).unwrap_err();
        assert!(matches!(error, ClientError::Missing { client: 1, .. }), "{number:x}: {error}");
    }
}

#[test]
fn a_mask_must_hold_this_client_and_nobody_outside_the_job() {
    let with_mask = |mask| conclude(&[welcome(2), reply(0x1000, mask, &[0; 8])].concat()).err();
    let label = Label::Versions;
    assert_eq!(with_mask(0b010), Some(ClientError::Missing { label, client: 0 }));
    assert_eq!(with_mask(0b111), Some(ClientError::UnknownContributor { label, client: 2 }));
}

#[test]
fn a_label_of_the_wrong_size_is_an_error() {
    let sized = |label, len, expected| ClientError::LabelLength { label, len, expected };
    assert_eq!(failure(0x1000, &[]), sized(Label::Versions, 8, 16));
    assert_eq!(failure(0x1400, &[]), sized(Label::MaxTag, 4, 8));
    assert_eq!(failure(0x2100, &[1, 2]), sized(Label::HostPort, 12, 8));
    assert_eq!(failure(0x3100, &[77]), sized(Label::ProcessId, 12, 16));
}

#[test]
fn every_range_is_enforced() {
    for (number, label, bad) in [
        (0x1100, Label::HostCount, 0),
        (0x1100, Label::HostCount, -1),
        (0x1200, Label::ProcessCount, 0),
        (0x1200, Label::ProcessCount, i32::MAX),
        (0x1300, Label::DataLen, 0),
        (0x1400, Label::MaxTag, 32_766),
        (0x1400, Label::MaxTag, -1),
        (0x1500, Label::CollXsize, -2),
        (0x1600, Label::CollMaxLinear, i32::MIN),
        (0x2100, Label::HostPort, 0),
        (0x2100, Label::HostPort, 65_536),
        (0x2200, Label::HostProcessCount, -1),
        (0x2300, Label::AckMark, 0),
        (0x2400, Label::HighWater, 9),
    ] {
        let ClientError::OutOfRange { label: found, client, value, .. } = failure(number, &[bad])
        else {
            panic!("{label} = {bad}: {}", failure(number, &[bad]));
        };
        assert_eq!((found, client, value), (label, 1, bad.into()));
    }
}

#[test]
fn counts_must_add_up_and_stay_within_the_limit() {
    let (label, limit) = (Label::ProcessCount, MAX_PROCESSES);
    assert_eq!(failure(0x2200, &[2]), ClientError::ProcessCounts(1));
    assert_eq!(
        failure(0x1200, &[limit as i32]),
        ClientError::JobTooLarge { label, total: limit + 1, limit }
    );
}

#[test]
fn versions_are_split_by_client_with_major_before_minor() {
    let table = beside(&[(0x1000, Some(&[0, 0, 0, 1, 2, 0]))]).unwrap();
    let listed = |rank| table.versions(rank).map(|v| (v.major, v.minor)).collect::<Vec<_>>();
    assert_eq!(listed(0), [(0, 0)]);
    assert_eq!(listed(1), [(0, 0), (0, 1), (2, 0)]);
    assert_eq!(listed(2), []);
    assert_eq!(table.version_with(1), Some(Version::BASE));
}

#[test]
fn a_version_list_must_open_with_zero_rise_and_be_short() {
    let long: Vec<i32> = (0..17).flat_map(|minor| [0, minor]).collect();
    for list in [&[0, 1][..], &[0, 0, 1, 0, 0, 5], &[0, 0, 0, 0], &[0, 0, 1], &long] {
        assert_eq!(failure(0x1000, list), ClientError::Versions, "{list:?}");
    }
}

#[test]
fn a_mapped_address_reads_as_ipv4_but_keeps_its_bytes() {
    let mapped = [0, 0, 0xffff, 0x0a00_0002];
    let table = beside(&[(0x2000, Some(&mapped)), (0x3000, Some(&mapped))]).unwrap();
    assert_eq!(table.host(1).unwrap().address.ip(), address(2).ip());
    assert_eq!(table.process(1).unwrap().address.0[..], words(&mapped));
}
