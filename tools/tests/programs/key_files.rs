//! Key files as people save them give the same keys as a clean one, or an error that says why not.

use std::io::Write;

use clap::Parser;
use skipstone_tools::keyfile::{KeyFileArgs, KeyReader};
use skipstone_tools::output::describe;

/// SHA-1 of "a", "b" and "c". In the files below, `<a>` stands for the first, and `<A>` for its capitals.
const DIGESTS: [&str; 3] = [
    "86f7e437faa5a7fce15d1ddcb9eaeaea377667b8",
    "e9d71f5ee7c92d6dc9e92ffdad17b8bd49418f98",
    "84a516841ba77a5b4648de2cd0dfcb30ea46dbb4",
];

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    args: KeyFileArgs,
}

type Pairs = Vec<(Vec<u8>, Vec<u8>)>;

fn fill_in(template: &str) -> String {
    ["a", "b", "c"].iter().zip(DIGESTS).fold(template.to_owned(), |text, (name, digest)| {
        let mark = format!("<{name}>");
        text.replace(&mark, digest).replace(&mark.to_uppercase(), &digest.to_uppercase())
    })
}

fn read(name: &str, contents: &[u8], flags: &str) -> Result<Pairs, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, contents).unwrap();
    let args = Flags::parse_from(["test"].into_iter().chain(flags.split_whitespace())).args;
    let mut pairs = Pairs::new();
    let read = KeyReader::open(&[path], &args, None).and_then(|mut reader| {
        while let Some(row) = reader.next_row()? {
            pairs.push((row.key.to_vec(), row.value.to_vec()));
        }
        Ok(())
    });
    read.map(|()| pairs).map_err(|error| describe(&error))
}

#[track_caller]
fn assert_holds_the_digests(name: &str, contents: &[u8], flags: &str) {
    let pairs = read(name, contents, &format!("--keys hex {flags}"));
    let keys =
        pairs.map(|pairs| pairs.iter().map(|(key, _)| const_hex::encode(key)).collect::<Vec<_>>());
    assert_eq!(
        keys,
        Ok(DIGESTS.map(String::from).to_vec()),
        "{}",
        String::from_utf8_lossy(contents)
    );
}

#[test]
fn every_shape_gives_the_same_digests() {
    for (flags, template) in [
        ("", "<a>\n<b>\n<c>\n"),
        ("", "<a>\r<b>\r<c>\r"),
        ("", "<a>\r\r<b>\r\n<c>\r"),
        ("", "<a>\r\r\n<b>\r\r\n<c>\r\r\n"),
        ("--key-column 1", "<a>,x\r<b>,\"two\nlines\"\r<c>,z\r"),
        ("--key-column 1", "<a>,x\n<b>,\"two\rlines\"\n<c>,z\n"),
        ("--key-column 1", "<a>\r\tx\r\n<b>\r\ty\r\n<c>\r\tz"),
        ("--key-column sha1", "SHA1\nsize sha1\n1 <a>\n2 <b>\n3 <c>\n"),
        ("", "###\r\n; Nightly\r\n\r\n  <A>\t\r\n\r\n0x<b> \r\n\"<c>\"\r\n# 3 in all"),
        ("", "\u{feff}<a>\n\u{feff}<b>\n<c>"),
        ("", "Seen in March 2026\n\nsha1\n<a>\n<b>\nsha1\n<c>\n"),
        ("--key-column SHA-1", "sha1\n<a>\n<b>\n<c>\n"),
        ("--key-column 1", "<a>\n<b>\n<c>\n"),
        ("--key-column 1", "<A>:12\n<B>:7\n<C>:1"),
        ("--key-column 1", "<a>  x, y;z.txt\n\\<b>  a\\nb\n<c> *\"odd\n"),
        ("--key-column 1", "<a> # first\n<b>\n<c>\n"),
        ("--key-column 2", "name,sha1\n#1 hit.mp3,<a>\n\"two\nlines\",<b>\nx,<c>,extra\n"),
        ("--key-column 2", ";<a>;1\n;<b>;2\n; remark\n;<c>;3\n"),
        ("--key-column 2", "  12 <a>\n 345   <b>\n   6\t<c>\n"),
        (
            "--key-column sha1",
            "\"name\",\"SHA1\"\r\n\"x, \"\"y\"\"\",\"<A>\"\r\n\"\",\"<B>\"\r\nz,<C>\r\n",
        ),
        (
            "--key-column sha1",
            "# The sha1 feed\n#\n# \"at\",\"sha1\"\n\"1:2\", \"<a>\"\n\"3:4\", \"<b>\"\n\"5:6\", \"<c>\"\n# End",
        ),
        (
            "--key-column sha1",
            "sep=;\nSHA1;;\n;;\nFile; Sha1 ;kB\nx;<a>;1,5\n;;\ny;<b>;2,5\n;<c>;\n",
        ),
        ("--key-column sha1", "#|sha1\n1|<a>\n2|<b>\n#|sha1\n3|<c>\n"),
        ("", "<a>  x, y.txt\n\\<b>  a\\nb\n<c> *<c>.bin\n"),
        ("", "SHA1 (a b) = <a>\nSHA1 (c)= <b>\n#<a>\nsha1:<C>\n"),
        ("", "{\"id\": 7, \"sha1\": \"<a>\"}\n{\"sha1\":\"<b>\"}\n{\"sha1\":\"<c>\"}\n"),
        ("", "Name;SHA-1;;\n;;;\nx;<a>;;\ny;<b>;;\nz;<c>;;\n"),
        ("--key-column 2 --separator =", "x=<a>\ny=<b>\nz=<c>\n"),
    ] {
        assert_holds_the_digests("keys", fill_in(template).as_bytes(), flags);
    }
}

#[test]
fn encoded_and_compressed_files_give_the_same_digests() {
    let text = fill_in("<a>\r\n<b>\r\n<c>\r\n");
    let utf16 = |order: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{text}").encode_utf16().flat_map(order).collect::<Vec<_>>()
    };
    assert_holds_the_digests("keys", &utf16(u16::to_le_bytes), "");
    assert_holds_the_digests("keys", &utf16(u16::to_be_bytes), "");
    assert_holds_the_digests("keys", &utf16(u16::to_le_bytes)[2..], "--encoding utf-16le");
    assert!(read("keys", &utf16(u16::to_le_bytes)[2..], "").unwrap_err().contains("NUL bytes"));

    let gzip = |part: &str| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(part.as_bytes()).unwrap();
        encoder.finish().unwrap()
    };
    let two_members = [gzip(&text[..50]), gzip(&text[50..])].concat();
    let zstd = zstd::encode_all(text.as_bytes(), 1).unwrap();
    for (name, whole) in [("keys.gz", two_members), ("misnamed.txt", zstd)] {
        assert_holds_the_digests(name, &whole, "");
        assert!(
            read(name, &whole[..whole.len() - 3], "--keys hex").is_err(),
            "{name} was cut short"
        );
    }
}

#[test]
fn only_the_columns_that_are_read_must_be_utf8() {
    let rows = DIGESTS.map(|digest| [digest.as_bytes(), b",caf\xe9\n"].concat()).concat();
    assert_holds_the_digests("keys", &rows, "--key-column 1");
    let error = read("keys", &rows, "--keys hex --value-column 2").unwrap_err();
    assert!(error.contains(r"line 1: the value: 'caf\xe9' is not UTF-8"), "{error}");
    let pairs = read("keys", &rows, "--keys hex --value-column 2 --encoding windows-1252").unwrap();
    assert_eq!(pairs[0].1, "café".as_bytes());
}

#[test]
fn whole_lines_are_keys_byte_for_byte() {
    let keys: [&[u8]; 6] = [b"#hash", b" two words ", b"\"q\"", b"x,y;z", b"caf\xe9", b"; "];
    let pairs = read("keys", &keys.join(&b"\r\n\r\n"[..]), "").unwrap();
    assert_eq!(pairs.iter().map(|(key, _)| &key[..]).collect::<Vec<_>>(), keys);
}

#[test]
fn text_tables_give_their_keys_and_values() {
    for (flags, contents) in [
        ("--key-column 1 --value-column 2", "# Hosts\n# host\thits\na.example\t1,5\n#b\t\n# End\n"),
        ("--key-column 1 --value-column 2", "a.example, \"1,5\"\n,\n#b,\n"),
        (
            "--key-column host --value-column HITS",
            "Hosts, by hits\n\nhits;host\n1,5;a.example\n;#b\n",
        ),
    ] {
        let expected =
            [("a.example", "1,5"), ("#b", "")].map(|(key, value)| (key.into(), value.into()));
        assert_eq!(read("keys", contents.as_bytes(), flags), Ok(expected.to_vec()), "{contents}");
    }
    let urls =
        read("keys", b"https://a.example/x\nhttps://b.example/y\n", "--key-column 1").unwrap();
    assert_eq!(urls[0].0, b"https://a.example/x");
    let names =
        read("keys", fill_in("<a>  two  words, here\n").as_bytes(), "--keys hex --value-column 2")
            .unwrap();
    assert_eq!(names[0].1, b"two  words, here");
}

#[test]
fn what_might_be_misread_is_refused_with_its_cause() {
    let long_key = "k".repeat(65_536);
    let three_kinds = ["c1".repeat(16), "c2".repeat(20), "c3".repeat(32)].join("\n");
    for (flags, template, cause) in [
        ("", "# Banner\n<a>\n<b>\n", "look like SHA-1 digests; say --keys hex"),
        ("--key-column 2", "x,<a>\ny,<b>\n", "look like SHA-1 digests"),
        ("", "<a>:1\n<b>:2\n", "hold digests; say --keys hex"),
        ("", "a\t1\nb\t2\n", "looks like a table"),
        ("", "name,age\n\"Lee, Ada\",3\n", "looks like a table"),
        ("", "Title\na|1\nb|2\nc|3\n", "looks like a table"),
        ("", &three_kinds, "digests; say --keys hex"),
        ("--keys hex", &three_kinds, "say --any-length"),
        ("--keys hex --key-column 1", "AA:BB:CC:FF,ada\n", "':' between its digits"),
        ("--keys hex --key-column 1", "86f7 e437 faa5\n", "spaces between its digits"),
        ("--keys hex --key-column 1", "<a>,1\n<b>,2\r<c>,3\n", "line 2: the file mixes CR and LF"),
        ("--keys hex --key-column 1", "<a>,1\r<b>,2\n<c>,3\r", "line 2: the file mixes CR and LF"),
        ("--keys hex", "<a>\n# Next\r<b>\n<c>\n", "line 2: the file mixes CR and LF"),
        ("", "a\rb\nc\rd\r", "line 2: the file mixes CR and LF"),
        ("", &long_key, "line 1: this key has 65536 bytes"),
        ("--keys hex", "<a>\n\n<b>g0\n", "character 41 is 'g'"),
        ("--keys hex", "<a>g0\n<b>\n<c>\n", "line 1"),
        ("--keys hex", "<a>\nnothing\n<c>\n", "line 2"),
        ("--keys hex", "<a>\n<b>0\n<c>\n", "odd number of hex digits"),
        (
            "--keys hex",
            "86f7\n<b>\n<c>\n",
            "line 1: this key has 4 hex digits, but the others have 40",
        ),
        ("--keys hex", "<a>,<b>\n", "more than one digest; if the file has columns"),
        ("--keys hex", "x,<a>\n#1 hit,<b>\n", "line 2: '#1 hit,"),
        ("", "SHA1 (x) = <a>\n", "hold digests; say --keys hex"),
        ("", "{\"name\": \"ada\"}\n", "JSON"),
        ("", "\"ada\"\n\"bob\"\n", "looks like a table"),
        ("", "     12 ada\n      3 bob\n", "looks like a table"),
        ("", "! Title\n||a.example^\n", "say --keys domain"),
        ("", "192.0.2.1\n192.0.2.64/26\n", "line 2: '192.0.2.64/26' is a CIDR block"),
        ("", "0123456789ABCDEF0123456789ABCDEF012:7\n", "5 digits of a digest are missing"),
        ("--keys hex", "0123456789ABCDEF0123456789ABCDEF012:7\n", "5 digits of a digest"),
        ("--key-column 2", " 9 red\n 8 dark red\n 7 blue\n", "line 2: the key may have spaces"),
        ("--key-column 2", " 9 red\n 8 \"red\"\n", "say --key-column 2-"),
        ("--key-column 1", "a\nb;2\nc\n", "line 2: this line may have ';' between columns"),
        ("--key-column 1", "host,hits\na,1\n", "may be a header; say --key-column 'host'"),
        ("--key-column pin", "pin\n12\npin,3\n", "line 3: this line may have ','"),
        ("--keys hex --value-column 2", "<a>:x\n<b>:y:z\n<c>:w\n", "say --value-column 2-"),
        ("--keys domain --key-column name", "name,n\na.example,1\nSum,1\n", "line 3: 'Sum' is not"),
        ("--keys domain --key-column 2", "::1 a.example b.example\n", "several names"),
        ("--keys domain", "a..example\nb.example\n", "line 1"),
        ("--keys domain", "a.example;b.example\n", "choose one with --key-column"),
        (
            "--keys domain",
            "||a.example^\nb.example##.banner\n",
            "line 2: 'b.example##.banner' is an",
        ),
        ("--keys domain", "@@||a.example^\n", "does not block a whole name"),
        ("--keys domain", "||a.example^$script\n", "does not block a whole name"),
        ("--keys domain", "||a.example/ads^\n", "is not a domain name"),
        ("--keys ip", "192.0.2.300\n192.0.2.1\n", "line 1"),
        ("--keys ip", "192.0.2.0 255.255.255.0\n", "is not an IP address"),
        ("--keys ip", "0.0.0.0 a.example\n", "is not an IP address"),
        ("--keys email --key-column 2", "Ada Lee ada@a.example\n", "'Lee' is not an e-mail"),
        ("", "PK\u{3}\u{4}....", "a zip archive"),
        ("", "BZh91AY&SY....", "bzip2 -dc FILE | skipstone"),
        ("--keys hex --key-column 2", "x,<a>\ny,\n", "line 2: the key's cell, column 2, is empty"),
        ("--keys hex --key-column 3", "x,<a>\n", "line 1: there is no column 3"),
        (
            "--keys hex --key-column 1",
            "<a>,\"open\n<b>,x\n<c>,\"y\"\n<a>,z\n<b>,z",
            "line 1: a quote is opened",
        ),
        ("--keys hex --key-column md5", "name,sha1\nx,<a>\n", "no header names a column 'md5'"),
        ("--keys hex --key-column h", "h,h\n<a>,<b>\n", "several columns are named 'h'"),
        (
            "--keys hex --key-column h",
            "<a>,1\nh,n\n<b>,2\n",
            "line 1: a row stands above the header",
        ),
        ("--key-column 2", "a,1\nb, c,2\nd,3\n", "line 2: 3 columns, where the table has 2"),
        ("--key-column 1", "Title\na,1\nb,2\n", "line 1: 1 column, where the table has 2"),
        ("--key-column 1", "a;1,5\nb;2,5\n", "say which with --separator"),
        ("--key-column 1", "# Staff\nAnn Lee\nBob Ray\n", "say --key-column 1- for the rest"),
        ("--keys hex", "x\t<a>\n#name\t<b>\n", "may be a comment or a row"),
        ("--keys hex", "x <a>\n#name <b>\n", "may be a comment or a row"),
        ("--keys email", "a@x.example ; b@x.example\n", "has more than one key"),
        ("--keys ip", "192.0.2.1 ; 192.0.2.2 ; seen\n", "has more than one key"),
        ("--keys domain --key-column 2", "0.0.0.0\ta.example\tb.example\n", "several names"),
        ("--keys domain", "0.0.0.0 a.example\n0.0.0.0 zip\n", "line 2: 'zip' is not"),
        ("--keys domain", "a.example\n[b.example]\n", "line 2: '[b.example]' is not"),
        ("--keys domain", "||zip^\n||a.example^\n", "line 1: 'zip' is not"),
        ("", "192.0.2.1 5\n192.0.2.2 8\n", "looks like a table"),
        ("", "a@x.example,Ann\n", "looks like a table"),
        ("", "{ \"a\": \"x\" }\n", "JSON"),
        ("", "*.a.example\n*.b.example\n", "the names start with '*.'"),
        ("", "<h1>Forbidden</h1>\n", "error page"),
        ("", "404: Not Found", "error page"),
    ] {
        let error = read("keys.txt", fill_in(template).as_bytes(), flags).unwrap_err();
        assert!(error.contains("keys.txt: ") && error.contains(cause), "{template:.80}: {error}");
    }
}

#[test]
fn a_row_that_holds_the_only_columns_name_is_no_header() {
    for keys in [["letmein", "password 123", "pass word"], ["letmein", "password:1", "pass:word"]] {
        let contents = format!("password\n{}\n", keys.join("\n"));
        let pairs = read("keys", contents.as_bytes(), "--key-column password");
        assert_eq!(pairs, Ok(keys.map(|key| (key.into(), Vec::new())).to_vec()));
    }
}

#[test]
fn text_that_cannot_be_decoded_is_refused() {
    let lone_surrogate = [0xFEFF, 0x61, 0x0A, 0x62, 0xD800, 0x0A].map(u16::to_le_bytes).concat();
    for (contents, flags, place) in [
        (&lone_surrogate[..], "", "line 2: 'b"),
        (&b"a,\x81 x\n"[..], "--value-column 2 --encoding shift_jis", "line 1: the value"),
    ] {
        let error = read("keys", contents, flags).unwrap_err();
        assert!(error.contains(place) && error.contains("not valid in the file's"), "{error}");
    }
    // The same bytes are no fault in hex, in a column that is not read, or in a UTF-8 file.
    let pairs = read("keys", b"efbfbd,\x81 x\n", "--keys hex --key-column 1 --encoding shift_jis");
    assert_eq!(pairs.unwrap()[0].0, "\u{fffd}".as_bytes());
    assert_eq!(
        read("keys", "\u{feff}\u{fffd}".as_bytes(), "").unwrap()[0].0,
        "\u{fffd}".as_bytes()
    );
}

#[test]
fn hex_keys_that_are_not_digests_may_differ_in_length() {
    assert_eq!(read("keys", b"00\n0x\nffee\n", "--keys hex").unwrap().len(), 3);
    assert_eq!(
        read("keys", fill_in("<a>\n<b>\n00\n").as_bytes(), "--keys hex --any-length")
            .unwrap()
            .len(),
        3
    );
}

#[test]
fn typed_lists_give_their_keys_in_one_spelling() {
    let domains = "a.example b.example c.example";
    for (flags, contents, expected) in [
        ("--keys domain", "Blocked names\nA.example.\n\"b.example\"\nc.example ; new\n", domains),
        (
            "--keys domain",
            "::1 localhost ip6-localhost\nfe80::1%lo0 localhost\n0.0.0.0 0.0.0.0\n\
             0.0.0.0\ta.example b.example#two\n#0.0.0.0\tgone.example\n127.0.0.1 c.example ## end\n",
            domains,
        ),
        ("--keys domain", "[Adblock]\n! a, b\n||a.example^\n||b.example^$all\nc.example", domains),
        (
            "--keys domain --key-column 2",
            "#1 x.example\n1 a.example\n2 b.example\n3 c.example",
            domains,
        ),
        ("--keys ip", "; Top\n10.0.0.0/8 ; x\n::FFFF:a00:1#y\n0:0::1\n", "10.0.0.0/8 10.0.0.1 ::1"),
        ("--keys ip --key-column 2", "seen,address\n1:2,::1\n3:4,10.0.0.1\n", "::1 10.0.0.1"),
        ("--keys email", "\u{200b}A@b.example\u{a0}\nC <c@d.example>\n", "a@b.example c@d.example"),
        (
            "--key-column mail",
            "who\tmail\tnote\nA B\ta@b.example\nC D\tc@d.example\n",
            "a@b.example c@d.example",
        ),
        ("--key-column 1-", "# Staff\nAnn Lee\nBob Ray\n", "Ann Lee Bob Ray"),
        ("--key-column word", "word\nabc\nword\n", "abc word"),
        ("--keys domain", "127.0.1.1 laptop\n0.0.0.0 a.example\n", "a.example"),
        ("--key-column 2-", "  9 \"a\"\n 10 b c\n", "\"a\" b c"),
        ("--key-column 1 --separator ;", "a\nb;2\nc\n", "a b c"),
    ] {
        let pairs = read("keys", contents.as_bytes(), flags).unwrap();
        let keys: Vec<_> = pairs.iter().map(|(key, _)| str::from_utf8(key).unwrap()).collect();
        assert_eq!(keys.join(" "), expected, "{contents}");
    }
}

#[test]
fn values_with_separators_in_them_are_whole() {
    for (flags, template, values) in [
        (
            "--key-column sha1 --value-column filename",
            "%%%% HASHDEEP-1.0\n%%%% size,sha1,filename\n## $\n1,<a>,x, y\n2,<b>,\"z\n",
            ["x, y", "\"z"],
        ),
        ("--value-column 2-", "<a>:x:y\n<b>: z\n", ["x:y", " z"]),
        ("--value-column 3", "<a>:1:x\n<a>:1:x\n<b>:*:y:73\n", ["x", "y"]),
    ] {
        let mut pairs =
            read("keys", fill_in(template).as_bytes(), &format!("--keys hex {flags}")).unwrap();
        pairs.dedup();
        assert_eq!(Vec::from_iter(pairs.iter().map(|it| &it.1[..])), values.map(str::as_bytes));
    }
}

#[test]
fn long_files_and_lines_are_read_whole_up_to_the_limit() {
    let lines: Vec<_> = (1..3000).map(|number| "x".repeat(1 + number % 701)).collect();
    let pairs = read("keys", lines.join("\r\n").as_bytes(), "").unwrap();
    assert!(pairs.iter().map(|(key, _)| &key[..]).eq(lines.iter().map(String::as_bytes)));

    let row = |bytes| format!("k\t{}\n", "v".repeat(bytes));
    assert_eq!(
        read("keys", row(1 << 20).as_bytes(), "--value-column 2").unwrap()[0].1.len(),
        1 << 20
    );
    let error = read("keys", (row(1) + &row(17 << 20)).as_bytes(), "--value-column 2").unwrap_err();
    assert!(error.ends_with("line 2: longer than the limit of 16 MiB"), "{error}");
}
