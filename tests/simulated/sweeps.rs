//! The fuzz targets' checks, on random choices.

use sheetbend_tests::{completions, intruder, schedule, sweep};

#[test]
fn any_schedule_of_calls_and_faults_keeps_the_promises() {
    sweep(1500, schedule::run);
}

#[test]
fn an_admitted_peer_can_harm_only_itself() {
    sweep(1500, intruder::run);
}

#[test]
fn any_order_of_completions_keeps_the_promises() {
    sweep(3000, completions::run);
}

#[test]
fn forged_completions_stay_within_the_stream() {
    sweep(3000, completions::run_forged);
}
