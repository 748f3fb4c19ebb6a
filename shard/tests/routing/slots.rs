//! Slots agree with Redis Cluster, and tags put keys where they are wanted.

use skipstone_shard::{Error, Routing, SLOT_COUNT, hash_tag, same_slot, slot, tag_for_slot};

use crate::{assert_refused, parse, route};

/// What a server answered to `CLUSTER KEYSLOT`.
const TEXT_KEYS: &[(&str, u16)] = &[
    ("", 0),
    ("123456789", 12739),
    ("user:101", 13437),
    ("user:102", 1054),
    ("user:8f3a", 1775),
    ("BF:{0}", 13907),
    ("BF:{1}", 9842),
    ("BF:{shard0}:filter", 14398),
    ("{shard0}", 14398),
    ("shard0", 14398),
    ("a{}b", 13694),
    ("{{a}}", 10276),
    ("{a}{b}", 15495),
    ("ключ{é}", 10180),
];

/// The same for binary keys, in hex.
const BINARY_KEYS: &[(&str, u16)] = &[
    ("52", 15031),
    ("a7f2", 2996),
    ("370d9e26271365", 7690),
    ("50a4a3a6d07f5c0c332f8b12083fd2", 11494),
    ("2b902f8911e81818f8c99d5d5d983195", 4017),
    ("7504d90e945de2e8f54ee781cc75f63609", 6637),
    ("5aa300165a67036f9b540d6b8f0be21124179c3dd9f73817ce6e118d4aad6c", 6350),
    ("b6dd210faf94acd3cf92c190237cb11f5d108cf25930263938b370a1b5769fa0", 7157),
    ("f1483f95a90d9df2f130d60fcf04bd93f50ae69514da8c659ce2b10cccdaebf938", 13848),
    (
        "b0d7ec0b3e97818ecb96c4dbadbe172296d5234a42b24c6ba4e6ed24ec636a8ac0a1271e58662792\
         38aaf84e58056d8f2fa8edd094ba97ae8b15442ee2db611a",
        4314,
    ),
    (
        "91bfe39469733a9247d58fa3c55018300372555fd235f11829fb388c22e44cb637f01210c3707a90\
         b405420fb169779edfb5b9342405157f54b12eae62d11e887eb0766d1877f8c6eff26b5010af3177\
         d161e79587a766ec30e4037458a9905cad87bd4c",
        4880,
    ),
    (
        "77e2983f27745ccb9a31052e944cf1b220eaa2c7fb1b7d3e3f73f414af6e0d935520dd4c21477386\
         06f2bf7ec70209e0cd05ee5720edbcba3acce672084ab649fcbce49b38bdecface4abd12108f391e\
         bc070e83e8180a6bd4f43a2afffcd3c12ef890575575e826e2cbeaee82af2c7d696cf46b977c090a\
         f4e146f6d03110ab86efde139eeabac37a0dde8ef2d3b1925e1302ca57501fe0ca9a7fd1ccc15150\
         424212578fe0feb17b4aa559cd9f28984b14267f1b037494dd1c01cc6adfc974d1729a11fe2008d7\
         37e8f517d69ed6f181bd1a4529825e79455971b21ae105aab2d6a3100b08880f0f422dbb36fb94b3\
         cb6d424f813caaa5b348f493893bfe",
        407,
    ),
];

#[test]
fn slots_equal_a_real_servers() {
    let text = TEXT_KEYS.iter().map(|&(key, slot)| (key.into(), slot));
    let binary = BINARY_KEYS.iter().map(|&(key, slot)| (const_hex::decode(key).unwrap(), slot));
    let (default, small) = (parse("slots", 3), parse("slots:2048", 3));
    for (key, expected) in text.chain(binary) {
        assert_eq!(slot(&key), expected, "{}", key.escape_ascii());
        assert_eq!(default.slot_of(&key), Some(expected));
        assert_eq!(small.slot_of(&key), Some(expected % 2048));
    }
}

#[test]
fn every_key_length_agrees_with_a_bitwise_crc() {
    let step = |crc: u16, _| crc << 1 ^ if crc >> 15 == 1 { 0x1021 } else { 0 };
    let mut rng = fastrand::Rng::with_seed(1);
    let whole_crc = parse("slots:65536", 1);
    for length in (0..100).cycle().take(5_000) {
        let key: Vec<u8> = (0..length).map(|_| rng.u8(..)).collect();
        let hashed = hash_tag(&key).unwrap_or(&key);
        let crc = hashed.iter().fold(0, |crc, &b| (0..8).fold(crc ^ u16::from(b) << 8, step));
        assert_eq!(whole_crc.slot_of(&key), Some(crc));
    }
}

#[test]
fn a_tag_is_found_at_every_offset() {
    for (before, after) in (0..40).flat_map(|before| (0..40).map(move |after| (before, after))) {
        assert_eq!(slot(format!("{}{{0}}{}", "x".repeat(before), "y".repeat(after))), 13907);
    }
}

#[test]
fn only_the_first_braces_make_a_tag() {
    for (key, tag) in [("a{b}c", "b"), ("{{a}}", "{a"), ("{a}{b}", "a"), ("}{a}", "a")] {
        assert_eq!(hash_tag(key.as_bytes()), Some(tag.as_bytes()));
    }
    for key in ["", "a", "{", "{a", "a}", "}a{", "{}", "{}{a}"] {
        assert_eq!(hash_tag(key.as_bytes()), None, "{key}");
    }
}

#[test]
fn a_found_tag_lands_in_its_slot() {
    for wanted in (0..SLOT_COUNT as u16).step_by(381) {
        assert_eq!(slot(format!("a{{{}}}b", tag_for_slot(wanted).unwrap())), wanted);
    }
    let small = parse("slots:100", 2);
    assert_eq!(small.slot_of(small.tag_for_slot(99).unwrap().as_bytes()), Some(99));
    assert_refused(small.tag_for_slot(100), "no slot 100");
    assert_refused(tag_for_slot(16384), "0 to 16383");
}

#[test]
fn the_rarest_slot_has_a_tag() {
    let routing = parse("slots:65536", 1);
    let mut unseen: std::collections::HashSet<u16> = (0..=u16::MAX).collect();
    let mut tags = (0u32..).map(|n| n.to_string());
    let last = tags.find(|tag| {
        unseen.remove(&routing.slot_of(tag.as_bytes()).unwrap());
        unseen.is_empty()
    });
    let last = last.unwrap();
    assert_eq!(routing.tag_for_slot(routing.slot_of(last.as_bytes()).unwrap()), Ok(last));
}

#[test]
fn a_found_tag_lands_in_its_partition() {
    for routing in [parse("slots", 100), parse("ring", 9), parse("table:{0}=3,{1}=2", 4)] {
        for partition in 0..routing.partitions() {
            let tag = routing.tag_for_partition(partition).unwrap();
            assert_eq!(route(&routing, format!("x{{{tag}}}y")), partition);
        }
    }
    assert_refused(parse("slots", 2).tag_for_partition(2), "no partition 2");
    assert_refused(parse("hash", 2).tag_for_partition(1), "honour hash tags");
    assert_refused(parse("table:0-16383=0", 2).tag_for_partition(1), "has no slots");
}

#[test]
fn keys_in_different_slots_are_named() {
    assert_eq!(same_slot(["shard0", "BF:{shard0}:filter"]), Ok(Some(14398)));
    assert_eq!(same_slot([""; 0]), Ok(None));
    let keys = ["user:101", "{user:101}.a", "user:102"];
    let expected =
        Error::CrossSlot { keys: [keys[0].into(), keys[2].into()], slots: [13437, 1054] };
    assert_eq!(same_slot(keys), Err(expected));
    assert_eq!(parse("slots:1", 1).same_slot(keys), Ok(Some(0)));
    assert_refused(Routing::hash_modulo(2).unwrap().same_slot(keys), "needs hash slots");
}
