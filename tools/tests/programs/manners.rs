//! The programs as Unix tools: pipes, Ctrl-C, help and order.

use std::io::Write;
use std::process::Stdio;

use crate::support::Sandbox;

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let sandbox = Sandbox::new();
    sandbox.stdout("seq 100000 > keys && skipstone load store keys");
    for command in [
        "skipstone scan store",
        "skipstone check store keys",
        "sstdump scan store",
        "sstdump scan store --json",
    ] {
        let ran = sandbox.shell(&format!("({command}; echo status $? >&2) | head -n 1"));
        assert_eq!(String::from_utf8_lossy(&ran.stderr), "status 0\n", "{command}");
    }
}

#[test]
fn check_keeps_input_order_across_batches_and_partitions() {
    let sandbox = Sandbox::new();
    sandbox.stdout("seq 0 2 9000 | skipstone load store --partitions 5");
    assert_eq!(
        sandbox.stdout("seq 9000 -1 0 | skipstone check store"),
        sandbox.stdout("seq 9000 -2 0")
    );
    assert_eq!(
        sandbox.stdout("seq 9000 -1 0 | skipstone check store --absent"),
        sandbox.stdout("seq 8999 -2 0")
    );
}

#[test]
fn ctrl_c_during_a_load_leaves_things_as_they_were() {
    let sandbox = Sandbox::new();
    sandbox.stdout("seq 10 | skipstone load old");
    for store in ["old", "new"] {
        let mut command =
            sandbox.command(&format!("exec skipstone load {store} --replace --memory 1MiB"));
        let mut load = command.stdin(Stdio::piped()).spawn().unwrap();
        // This is far more than a pipe holds, so once it is written the load is well under way.
        let keys: String =
            (0..200_000).map(|key| format!("key{}\n", key * 7919 % 1_000_003)).collect();
        let mut input = load.stdin.take().unwrap();
        input.write_all(keys.as_bytes()).unwrap();
        assert_eq!(
            sandbox.stdout("skipstone scan old --count"),
            "10\n",
            "readers see the old list"
        );
        sandbox.stdout(&format!("kill -INT {}", load.id()));
        // A test runner in the background has SIGINT ignored, and its children inherit that.
        if sandbox.shell("kill -INT $$").status.success() {
            input.write_all(&[b'k'; 70_000]).unwrap();
            drop(input);
        }
        assert!(!load.wait().unwrap().success());
    }
    assert_eq!(
        sandbox.stdout("skipstone verify old > /dev/null && skipstone scan old --count"),
        "10\n"
    );
    assert!(!sandbox.path("new").exists());
}

#[test]
fn every_command_has_help_with_an_example_and_completes() {
    let sandbox = Sandbox::new();
    for program in ["skipstone", "sstdump"] {
        let help = sandbox.stdout(&format!("{program} --help"));
        let completions = sandbox.stdout(&format!("{program} completions bash"));
        let listed = help
            .lines()
            .skip_while(|line| *line != "Commands:")
            .skip(1)
            .take_while(|line| !line.is_empty());
        let commands: Vec<_> = listed
            .filter_map(|line| line[2..].split(' ').next())
            .filter(|name| !["", "help"].contains(name))
            .collect();
        assert!(commands.contains(&"verify"));
        for command in commands {
            assert!(
                sandbox.stdout(&format!("{program} {command} --help")).contains("Example"),
                "{command}"
            );
            assert!(completions.contains(command), "{command}");
        }
    }
}

#[test]
#[cfg(not(feature = "network"))]
fn an_address_says_how_to_get_the_network_clients() {
    for command in ["filter info redis://127.0.0.1:1/seen", "get s3://lists/seen key"] {
        let ran = Sandbox::new().shell(&format!("skipstone {command}"));
        assert_eq!(ran.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&ran.stderr).contains("--features network"));
    }
}

#[test]
fn the_folder_of_another_engine_is_refused_and_left_as_it_is() {
    let sandbox = Sandbox::new();
    sandbox.stdout("seq 9 | skipstone load own && skipstone export own parcel --slots 0-16383");
    for (engine, files) in [
        ("LevelDB", "CURRENT LOCK LOG MANIFEST-000002 000003.log 000005.ldb"),
        ("RocksDB", "CURRENT IDENTITY LOCK MANIFEST-000005 OPTIONS-000007 000004.log 000008.sst"),
        ("LMDB", "data.mdb lock.mdb"),
    ] {
        sandbox.stdout(&format!(
            "mkdir theirs; for file in {files}; do echo $file > theirs/$file; done"
        ));
        let listing = || sandbox.stdout("ls -A theirs; cat theirs/*");
        let before = listing();
        for command in ["load theirs", "put theirs k v", "import theirs parcel", "compact theirs"] {
            let ran = sandbox.shell(&format!("echo key | skipstone {command}"));
            let message = String::from_utf8_lossy(&ran.stderr);
            assert!(
                ran.status.code() == Some(2) && message.contains(engine),
                "{command}: {message}"
            );
            assert_eq!(listing(), before, "{command}");
        }
        sandbox.stdout("rm -r theirs");
    }
}
