//! `check` on input that comes slowly, as from `tail -f`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use crate::support::Sandbox;

/// A command whose input stays open.
struct Running {
    child: Child,
    lines: Receiver<String>,
}

impl Running {
    fn start(sandbox: &Sandbox, command: &str) -> Self {
        let mut command = sandbox.command(&format!("exec {command} 2>&1"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (output, (sender, lines)) = (BufReader::new(child.stdout.take().unwrap()), channel());
        std::thread::spawn(move || output.lines().try_for_each(|line| sender.send(line.unwrap())));
        Self { child, lines }
    }

    fn send(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// The time limit only keeps a command that waits for more input from hanging the test.
    fn answer(&mut self, text: &str) -> String {
        self.send(text);
        self.lines.recv_timeout(Duration::from_secs(60)).unwrap()
    }

    /// Closes the input, and gives the exit status and the rest of the output.
    fn finish(mut self) -> (Option<i32>, String) {
        (self.child.wait().unwrap().code(), self.lines.iter().collect())
    }
}

#[test]
fn a_hit_is_printed_while_the_input_pauses() {
    let sandbox = Sandbox::new();
    sandbox.stdout(
        "seq 5 > keys && skipstone load store keys && skipstone filter build f keys --rate 1e-9",
    );
    for command in ["skipstone check store", "skipstone filter check f"] {
        let mut check = Running::start(&sandbox, command);
        assert_eq!(check.answer("1\n"), "1");
        // Neither an empty line nor half of one holds back the hit before it.
        assert_eq!(check.answer("7\n2\n\n3"), "2");
        assert_eq!(check.answer("3\n4\n"), "4");
        assert_eq!(check.finish(), (Some(0), String::new()));
    }
}

#[test]
fn a_slow_table_is_read_as_its_file_is_or_refused() {
    let sandbox = Sandbox::new();
    sandbox.stdout("echo b | skipstone load store");
    let mut check = Running::start(&sandbox, "skipstone check store --key-column name");
    for line in ["Weekly report\n", "kind,name\n"] {
        check.send(line);
        std::thread::sleep(Duration::from_millis(100));
    }
    assert_eq!(check.answer("x,b\n"), "x,b");
    assert_eq!(check.finish().0, Some(0));

    let mut check = Running::start(&sandbox, "skipstone check store");
    assert_eq!(check.answer("b\n"), "b");
    check.send("b,1\nb,2\nb,3\n");
    let (status, message) = check.finish();
    assert!(status == Some(2) && message.contains("looks like a table"), "{message}");
}

#[test]
fn a_filter_that_is_overwritten_under_a_check_keeps_its_answers() {
    let sandbox = Sandbox::new();
    sandbox.stdout("seq 50000 | skipstone filter build old --rate 1e-9");
    sandbox.stdout("echo new | skipstone filter build new");
    let mut check = Running::start(&sandbox, "skipstone filter check old");
    assert_eq!(check.answer("1\n"), "1");
    sandbox.stdout("cp new old");
    assert_eq!(check.answer("new\n50000\n"), "50000");
    assert_eq!(check.finish(), (Some(0), String::new()));
}
