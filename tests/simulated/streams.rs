use sheetbend_sim::Link;
use sheetbend_tests::{scene, small};

#[test]
fn everything_arrives_once_and_in_order_on_a_hostile_network() {
    for seed in 0..200 {
        scene(seed, |s| {
            let (a, b) = s.pair(&small(), Link::HOSTILE);
            let ends = s.connect(a, b);
            let lengths = (s.random(0..300_000), s.random(0..300_000));
            s.exchange(ends, lengths);
            s.assert_idle(&[a, b]);
        });
    }
}
