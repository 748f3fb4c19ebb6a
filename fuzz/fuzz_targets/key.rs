//! One key, parsed as each type, and the format that the programs keep in a keyspace's metadata.
//! The spelling that is stored must parse as itself, or what `scan` prints would not load again.
#![no_main]

use std::net::IpAddr;

use skipstone_tools::format::KeyFormat;
use skipstone_tools::key_type::KeyType::{Domain, Email, Hex, Ip};
use skipstone_tools::key_type::Lengths;

const SAMPLES_OF_KEYS: [&str; 12] = [
    "0xDA39a3ee5e6b4b0d3255bfef95601890afd80709",
    "\u{200b}ADS.Example.\u{a0}",
    "Bu\u{308}cher。xn--bcher-kva.example",
    "192.0.2.7",
    "192.0.2.0/24",
    "2001:0DB8:0:0:0:0:0:0001",
    "2001:db8::/32",
    "::ffff:192.0.2.0/120",
    "mailto:A.B+C@Mail.Example",
    "ZOE\u{308}@bücher.example",
    "İΣ\u{37a}\u{1fed}\u{212a}ß@b.example",
    "skf1i-\0\0\x00\x18\x40",
];

skipstone_fuzz::target!(|| SAMPLES_OF_KEYS.map(Vec::from).into(), read);

fn read(text: &[u8]) -> Option<()> {
    let (mut key, mut again) = (Vec::new(), Vec::new());
    for kind in [Hex, Domain, Ip, Email] {
        if kind.parse(text, &mut key).is_ok() {
            let printed = if kind == Hex { kind.show(&key).into_bytes() } else { key.clone() };
            kind.parse(&printed, &mut again).expect("a stored key parses");
            assert_eq!(kind.show(&again), kind.show(&key));
            Lengths::default().note(kind, &key);
        }
    }
    if let Some(address) = str::from_utf8(text).ok().and_then(|text| text.parse::<IpAddr>().ok()) {
        Ip.parse(text, &mut key).expect("the standard library takes it");
        assert_eq!(key, address.to_canonical().to_string().as_bytes());
    }
    let format = KeyFormat::from_metadata(text)?;
    assert_eq!(KeyFormat::from_metadata(&format.to_metadata()), Some(format));
    Some(())
}
