//! What the package relies on: man pages, completions, and the reports to the service manager.

use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::net::UnixDatagram;
use std::sync::mpsc::{self, Receiver};
use std::{fs, thread};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::cluster::{free_ports, serve};
use crate::process::{Process, corelog, wait_until};

/// A node, and what it has told its service manager.
struct Supervised {
    node: Process,
    lines: Receiver<String>,
    told: Vec<String>,
}

impl Supervised {
    /// Starts one of two founders.
    fn start(folder: &TempDir, first_port: u16, id: u16) -> Self {
        let path = folder.path().join(format!("notify-{id}"));
        let (socket, (sender, lines)) = (UnixDatagram::bind(&path).unwrap(), mpsc::channel());
        thread::spawn(move || {
            let mut buffer = [0; 1024];
            while let Ok(length) = socket.recv(&mut buffer) {
                let message = String::from_utf8_lossy(&buffer[..length]);
                message.lines().for_each(|line| _ = sender.send(line.to_owned()));
                if message.contains("STOPPING=1") {
                    break;
                }
            }
        });
        let mut command = serve(first_port + (id - 1) * 10, folder.path().join(id.to_string()));
        command.arg(format!("--node-id={id}"));
        command.arg(format!("--bootstrap=1=127.0.0.1:{},2=127.0.0.1:{}", first_port + 1, first_port + 11));
        command.env("NOTIFY_SOCKET", path).env("WATCHDOG_USEC", "400000").env_remove("WATCHDOG_PID");
        Self { node: Process::start(&mut command), lines, told: Vec::new() }
    }

    /// Waits for a line that comes after those of the last wait.
    #[track_caller]
    fn hear(&mut self, start: &str) {
        wait_until(&format!("the node says {start}"), || {
            self.lines.try_iter().inspect(|line| self.told.push(line.clone())).any(|line| line.starts_with(start))
        });
    }
}

#[test]
fn founders_that_are_started_one_after_another_each_report_ready() {
    let (folder, first_port) = (TempDir::new().unwrap(), free_ports());
    let mut first = Supervised::start(&folder, first_port, 1);
    first.hear("READY=1");
    first.hear("WATCHDOG=1");
    assert!(first.told.iter().any(|line| line.starts_with("STATUS=Waiting for the other nodes")), "{:?}", first.told);

    let mut second = Supervised::start(&folder, first_port, 2);
    second.hear("READY=1");
    first.hear("STATUS=Serving");
    first.hear("WATCHDOG=1");
    first.hear("WATCHDOG=1");

    second.node.signal(Signal::TERM);
    second.hear("STOPPING=1");
    second.node.wait().ok();
    first.hear("STATUS=Not serving");
}

#[test]
fn a_node_that_cannot_bind_its_port_never_reports_ready() {
    let (folder, first_port) = (TempDir::new().unwrap(), free_ports());
    let _taken = TcpListener::bind((Ipv4Addr::LOCALHOST, first_port)).unwrap();
    let mut failing = Supervised::start(&folder, first_port, 1);

    failing.hear("STOPPING=1");

    assert!(!failing.told.contains(&"READY=1".to_owned()), "{:?}", failing.told);
    failing.node.wait().fails(1, "--listen");
}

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

#[test]
fn the_unit_restarts_a_node_unless_a_restart_cannot_help() {
    let unit = include_str!("../../../deploy/corelog.service");
    let listed = unit.lines().find_map(|line| line.strip_prefix("RestartPreventExitStatus=")).unwrap_or_default();
    let (folder, port) = (TempDir::new().unwrap(), free_ports());
    let (data, config) = (folder.path().join("data"), folder.path().join("node.toml"));
    let stays_down = |settings: &str| {
        fs::write(&config, settings).unwrap();
        let mut command = serve(port, data.clone());
        let code = Process::start(command.arg("--config").arg(&config)).wait().code.unwrap();
        listed.split(' ').any(|listed| listed == code.to_string())
    };

    let _taken = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).unwrap();
    assert!(!stays_down(""), "a port may come free");
    assert!(stays_down("advertize = 'one:7400'"));
    assert!(stays_down("node_id = 2"), "the directory is node 1's");
    fs::write(data.join("identity"), "damaged").unwrap();
    assert!(stays_down(""));
}
