//! Running the binary, with a deadline on every wait.

use std::fs;
use std::io::Write;
use std::ops::Range;
use std::process::{ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::Value;
use tempfile::NamedTempFile;

const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `probe` finds something.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    eventually(what, || done().then_some(()));
}

/// The binary with the words of `line` as its arguments, and none of the developer's own settings.
pub fn corelog(line: &str) -> Command {
    let mut command = corelog_launcher::command(env!("CARGO_BIN_EXE_corelog"));
    command.args(line.split_whitespace());
    command
}

/// A running command whose output goes to files. It is killed when dropped.
pub struct Process {
    pub child: corelog_launcher::Process,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        Self::spawn(command, None)
    }

    pub fn start_into(command: &mut Command, output: impl Into<Stdio>) -> Self {
        Self::spawn(command, Some(output.into()))
    }

    fn spawn(command: &mut Command, output: Option<Stdio>) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdout(output.unwrap_or_else(|| stdout.reopen().unwrap().into()));
        let child = command.stdin(Stdio::piped()).stderr(stderr.reopen().unwrap()).spawn().unwrap();
        Self { child: corelog_launcher::Process(child), stdout, stderr }
    }

    pub fn input(&mut self) -> ChildStdin {
        self.child.0.stdin.take().unwrap()
    }

    /// The whole lines printed so far.
    pub fn lines(&self) -> Vec<String> {
        whole_lines(&fs::read(&self.stdout).unwrap())
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into_owned()
    }

    pub fn signal(&self, signal: Signal) {
        self.child.signal(signal).unwrap();
    }

    #[track_caller]
    pub fn stop(self, signal: Signal) -> Ended {
        self.signal(signal);
        self.wait()
    }

    #[track_caller]
    pub fn feed(mut self, bytes: impl Into<Vec<u8>>) -> Ended {
        let (mut input, bytes) = (self.input(), bytes.into());
        // A command that refuses its input closes the pipe early.
        thread::spawn(move || input.write_all(&bytes).is_ok());
        self.wait()
    }

    #[track_caller]
    pub fn wait(mut self) -> Ended {
        drop(self.child.0.stdin.take());
        let status = eventually("the command ends", || self.child.0.try_wait().unwrap());
        Ended { code: status.code(), stdout: fs::read(&self.stdout).unwrap(), stderr: self.log() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if thread::panicking() && !self.log().is_empty() {
            eprintln!("--- standard error of process {}\n{}", self.child.0.id(), self.log());
        }
    }
}

pub fn whole_lines(bytes: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(bytes);
    text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')).map(str::to_owned).collect()
}

/// What a command left behind.
#[must_use]
pub struct Ended {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Ended {
    /// The output of a command that must have succeeded.
    #[track_caller]
    pub fn bytes(self) -> Vec<u8> {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn ok(self) -> String {
        String::from_utf8(self.bytes()).unwrap()
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_slice(&self.bytes()).unwrap()
    }

    #[track_caller]
    pub fn json_lines(self) -> Vec<Value> {
        self.ok().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn fails(&self, code: i32, cause: &str) {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        assert!(self.stderr.contains(cause), "no {cause:?} in: {}", self.stderr);
    }
}

/// Numbered lines that trickle into a command.
pub struct Feeder {
    running: mpsc::Sender<()>,
    thread: JoinHandle<u64>,
}

impl Feeder {
    /// After each `pause`, writes the text that `lines` makes of the next `count` numbers.
    pub fn start(
        mut input: ChildStdin,
        pause: Duration,
        count: u64,
        lines: impl Fn(Range<u64>) -> String + Send + 'static,
    ) -> Self {
        let (running, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            let mut sent = 0;
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                input.write_all(lines(sent..sent + count).as_bytes()).expect("the command has not ended");
                sent += count;
            }
            sent
        });
        Self { running, thread }
    }

    /// Closes the input, and tells how many lines were written.
    pub fn stop(self) -> u64 {
        drop(self.running);
        self.thread.join().unwrap()
    }
}
