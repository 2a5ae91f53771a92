//! Holds the express paths to the general ones.

use std::hash::{DefaultHasher, Hash, Hasher};

use sheetbend_sim::{NodeId, Simulation};

/// Called after each step of a play, with the nodes to compare.
pub type Watch<'w> = &'w mut dyn FnMut(&mut Simulation<'_>, &[NodeId]);

/// Runs `play` with `Config::express` off and then on. At each step, the nodes' states, their
/// counters and the datagrams sent must be the same.
pub fn compare_paths(play: impl Fn(bool, Watch<'_>)) {
    let [general, express] = [false, true].map(|express| {
        let (mut steps, mut seen) = (Vec::new(), 0);
        play(express, &mut |sim, nodes| {
            sim.start_capture();
            let mut hasher = DefaultHasher::new();
            nodes.iter().for_each(|&node| sim[node].hash(&mut hasher));
            for datagram in &sim.captured()[seen..] {
                (datagram.sent_at, datagram.to, datagram.traffic_class).hash(&mut hasher);
                datagram.bytes.hash(&mut hasher);
            }
            seen = sim.captured().len();
            let counters: Vec<_> = nodes.iter().map(|&node| *sim[node].counters()).collect();
            steps.push((hasher.finish(), counters));
        });
        steps
    });
    assert!(!general.is_empty(), "the play watches no step");
    let differs = (0..general.len().max(express.len())).find(|&n| general.get(n) != express.get(n));
    assert_eq!(differs, None, "the step at which the paths differ");
}
