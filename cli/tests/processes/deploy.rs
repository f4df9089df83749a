//! What the package relies on: man pages, completions, and the reports to the service manager.

use std::fs;

use tempfile::TempDir;

use crate::process::{Process, corelog};

#[test]
fn every_listed_command_has_a_man_page_with_its_flags() {
    let folder = TempDir::new().unwrap();
    let pages = folder.path().join("man1");
    Process::start(corelog("manual").arg(&pages)).wait().ok();

    let page = |name: &str| fs::read_to_string(pages.join(name)).unwrap();
    assert!(page("corelog.1").contains("corelog\\-serve(1)"));
    assert!(page("corelog-serve.1").contains("\\-\\-data\\-dir"));
    assert!(page("corelog-topic-create.1").contains("\\-\\-server"));
    assert!(!pages.join("corelog-manual.1").exists());
}

#[test]
fn each_shell_gets_completions_for_the_flags_of_subcommands() {
    for shell in ["bash", "fish", "zsh"] {
        assert!(Process::start(corelog("completions").arg(shell)).wait().ok().contains("peer-listen"), "{shell}");
    }
    Process::start(&mut corelog("completions csh")).wait().fails(2, "bash");
}
