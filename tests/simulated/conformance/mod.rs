//! The scenarios that every carrier must pass, on the simulated ones.

mod carriers;
mod turns;

use sheetbend_core::socket::Settings;
use sheetbend_sim::{Link, connect_streams};
use sheetbend_tests::conformance::{SCENARIOS, Sizes};
use sheetbend_tests::{scene, small};

use self::carriers::Frames;

/// The reference model's settings, the smallest, and a credit batch of a whole window.
const SETTINGS: [Settings; 3] =
    [Settings::new(16, 10, 4), Settings::new(16, 1, 1), Settings::new(50, 4, 4)];

fn sizes(settings: &Settings) -> Sizes {
    let buffer = settings.buffer_size as usize;
    Sizes { buffer, window: buffer * usize::from(settings.window) }
}

#[test]
fn strict_queue_pairs_pass_every_scenario() {
    for scenario in SCENARIOS {
        for (seed, settings) in (0..9).zip(SETTINGS.into_iter().cycle()) {
            println!("{}", scenario.name);
            connect_streams(seed, [settings; 2], |pair| {
                turns::play(pair, scenario, sizes(&settings), seed);
            });
        }
    }
}

#[test]
fn frames_on_a_hostile_network_pass_every_scenario() {
    for scenario in SCENARIOS {
        for (seed, settings) in (0..9).zip(SETTINGS.into_iter().cycle()) {
            println!("{}", scenario.name);
            let mut config = small();
            config.stream = settings;
            scene(seed, |s| {
                let (a, b) = s.pair(&config, Link::HOSTILE);
                let ends = s.connect(a, b).into();
                turns::play(&mut Frames { scene: s, ends }, scenario, sizes(&settings), seed);
                s.assert_idle(&[a, b]);
            });
        }
    }
}
