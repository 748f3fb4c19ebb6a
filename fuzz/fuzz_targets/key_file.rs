//! A key file, read under some choice of flags. Rows come in order, and each key is of its type.
#![no_main]

use clap::{Args, FromArgMatches};
use skipstone_fuzz::{choose, sample_each, scratch};
use skipstone_tools::key_type::KeyType;
use skipstone_tools::keyfile::{KeyFileArgs, KeyReader};

/// A small compressed file can hold any number of rows.
const MAX_ROWS: usize = 1000;

/// The flags, and a file that suits them.
const CASES: [(&str, &[u8]); 14] = [
    ("", b"\xef\xbb\xbfpassword\r\n 123456\r\n# kept\r\n"),
    ("", b"\xff\xfea\0\r\0b\0\r\0"),
    ("", b"\x1f\x8b\x08\0\0\0\0\0\0\x03\x4b\xe4\x4a\xe2\x02\0\x97\x2a\x57\x18\x04\0\0\0"),
    ("", b"\x28\xb5\x2f\xfd\x20\x04\x21\0\0a\nb\n"),
    ("--keys text --encoding shift_jis", b"\x83\x65\x83\x58\x83\x67\nplain\n"),
    (
        "--keys hex",
        b"Title\nd41d8cd98f00b204e9800998ecf8427e:3\n\"0x900150983CD24FB0D6963F7D28E17F72\"\n",
    ),
    (
        "--keys hex --value-column 2",
        b"d41d8cd98f00b204e9800998ecf8427e *a b\n\\900150983cd24fb0d6963f7d28e17f72  c\n",
    ),
    (
        "--keys hex --key-column md5 --value-column name",
        b"%%%% size,md5,name\n## x\n0,d41d8cd98f00b204e9800998ecf8427e,a,b\n",
    ),
    (
        "--keys domain",
        b"[Adblock]\n! x\n||a.example^\n0.0.0.0 b.example C.example # two\nd.example ; x\n",
    ),
    ("--keys ip", b"; Blocks\n10.0.0.0/8 ; wide\n\"2001:DB8::1\",,\n"),
    ("--keys ip --key-column 2", b"1\t192.0.2.7\tx\n2\t::1\ty\n"),
    ("--keys email", b"Ann Lee <Ann@mail.example>\na#b@c.example # x\n"),
    (
        "--key-column Key --value-column 3-",
        b"Report\n\nid,key,rest\n1, \"a,\"\"b\"\"\nc\",x,y\n2,d,z\n",
    ),
    ("--key-column 1 --value-column 2 --values hex", b"a|00ff\nb|01\n"),
];

skipstone_fuzz::target!(|| sample_each(&CASES, |case| case.1.into()), read);

fn read(input: &[u8]) -> Option<()> {
    let ((flags, _), bytes) = choose(&CASES, input);
    let command = KeyFileArgs::augment_args(clap::Command::new("fuzz").no_binary_name(true));
    let args = KeyFileArgs::from_arg_matches(&command.get_matches_from(flags.split_whitespace()));
    let path = scratch("keys");
    std::fs::write(&path, bytes).unwrap();
    let mut reader = KeyReader::open(&[path], &args.unwrap(), None).ok()?;
    let (format, mut last_line) = (reader.format()?, 1);
    for _ in 0..MAX_ROWS {
        let row = reader.next_row().ok()??;
        assert!(row.line_number >= last_line && format.check_key(row.key).is_ok());
        assert!(format.keys == KeyType::Hex || format.keys.accepts(row.key));
        last_line = row.line_number;
    }
    Some(())
}
