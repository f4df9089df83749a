//! A short run of the fault runner.

use std::time::Duration;

use corelog_faults::{Fault, Options};

#[test]
fn nothing_acknowledged_is_lost_to_kills_pauses_or_files_that_are_damaged_deleted_or_rolled_back() {
    let mut options = Options::new(env!("CARGO_BIN_EXE_corelog"));
    (options.duration, options.seed) = (Duration::from_secs(15), 1);

    let report = corelog_faults::run(&options).unwrap_or_else(|failure| panic!("{failure}"));

    use Fault::*;
    let kinds = [Kill, KillAll, Pause, Restart, FlipStopped, FlipRunning, Wipe, CutFile, DeleteFile, RollBack];
    assert!(report.faults.keys().eq(&kinds) && report.overlaps > 0 && report.refusals > 0, "{report}");
}
