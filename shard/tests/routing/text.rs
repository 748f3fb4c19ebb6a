//! Schemes from text, and their descriptions.

use skipstone_shard::{DigestForm, Node, Pin, Routing};

use crate::{assert_refused, parse};

#[test]
fn every_form_makes_its_scheme() {
    let rows = [(Pin::Tag("a:b=c".into()), 1), (Pin::Slots(5..=9), 2), (Pin::Slots(70..=70), 0)];
    let nodes = [Node::new("db:6379", 1), Node::new("b", 2), Node::new("c", 1)];
    for (text, expected) in [
        ("slots", Routing::slots(3)),
        (" Slots : 2048 ", Routing::slots_with_count(2048, 3)),
        ("table:{a:b=c}=1, 5-9 = 2,70=0", Routing::slots(3).unwrap().pinned(rows)),
        ("HASH", Routing::hash_modulo(3)),
        ("id", Routing::id_modulo(3)),
        ("id-be64", Routing::binary_id_modulo(3)),
        ("ranges:user:G, user:n", Routing::ranges(["user:G", "user:n"])),
        ("ranges-hex:4,C0ff", Routing::ranges([&[0x40][..], &[0xc0, 0xff]])),
        ("digest", Routing::ranges([[0x55, 0x55], [0xaa, 0xaa]])),
        ("digest-hex", Routing::ranges(["5555", "aaaa"])),
        ("digest-upper-hex", Routing::digest_ranges(DigestForm::UpperHex, 3)),
        ("ring", Routing::even_ring(3, 256)),
        ("ring:8", Routing::even_ring(3, 8)),
        ("ring:db:6379,b=2,c", Routing::ring(nodes.clone(), 256)),
        ("ring:8:db:6379,b=2,c", Routing::ring(nodes, 8)),
    ] {
        assert_eq!(parse(text, 3), expected.unwrap(), "{text}");
    }
}

#[test]
fn a_missing_count_is_the_least_that_fits() {
    for (text, count) in [("slots", 1), ("ranges:a,b", 3), ("ring:a,b", 2), ("table:{a}=4", 5)] {
        assert_eq!(parse(text, None).partitions(), count);
    }
}

#[test]
fn mistakes_are_named() {
    for (text, cause) in [
        ("", "expected slots"),
        ("slot\x1b", r#""slot\x1b""#),
        ("hash:3", "expected slots"),
        ("slots:many", r#""many" is not a valid slot count"#),
        ("ranges", "give the boundaries"),
        ("ranges:a", "makes 2 partitions, not 3"),
        ("ranges:9,10", r#""9" is followed by "10""#),
        ("ranges:a,,b", "1 to 1024 bytes, not 0"),
        ("ranges-hex:4g,80", r#""4g" is not hex"#),
        ("table:acme=1", "a tag goes in braces"),
        ("table:{acme}", "must be {TAG}=P"),
        ("table:{acme}=3", "no partition 3"),
        ("table:{a}=0,{a}=1", "pinned to two partitions"),
        ("table:9-5=0", "runs backwards"),
        ("table:64:64=0", "no slot 64"),
        ("ring:0", "at least 1 virtual node"),
        ("ring:a,b,a", r#"two nodes are named "a""#),
        ("ring:a,b,c=0", "cannot have weight 0"),
    ] {
        assert_refused(Routing::parse(text, 3), cause);
    }
}

#[test]
fn descriptions_are_short() {
    for (routing, description) in [
        (Routing::default(), "16384 hash slots, 1 partition"),
        (
            parse("table:64:{a}=0,1-2=1", 2),
            "64 hash slots, 2 pinned slots, 1 pinned tag, 2 partitions",
        ),
        (parse("id", 10).split(7).unwrap(), "ID modulo 10, 11 partitions"),
        (parse("digest", 16), "key ranges, 16 partitions"),
        (parse("ring", 4), "ring (256 virtual nodes), 4 partitions"),
    ] {
        assert_eq!(routing.to_string(), description);
    }
}
