//! The filters that are measured, each built and asked in the fastest way that its crate offers.

use skipstone_filter::{Bloom, Effort, Kernel, Ribbon, RibbonBuilder, Target};
use xorf::Filter as _;

/// The rate that `xorf`'s BinaryFuse8 has, and so the one at which Ribbons are compared.
const EIGHT_BITS: Target = Target::Rate(1.0 / 256.0);
const TEN_BITS_PER_KEY: Target = Target::BitsPerKey(10.0);
/// The hashes in one batched call.
const BATCH: usize = 1024;

pub const BLOOM: &str = "Bloom";
pub const BLOOM_PORTABLE: &str = "Bloom, portable";
pub const FASTBLOOM: &str = "fastbloom";
pub const SBBF: &str = "sbbf-rs-safe";
pub const RIBBON: &str = "Ribbon";
pub const RIBBON_PORTABLE: &str = "Ribbon, portable";
pub const RIBBON_ONE_PERCENT: &str = "Ribbon, 1%";
pub const PLEAT: &str = "pleat, standard";
pub const XORF: &str = "xorf";

/// Counts the "maybe" answers for some hashes.
pub type Ask = Box<dyn Fn(&[u64]) -> usize>;

/// A built filter.
pub struct Built {
    pub bytes: usize,
    pub one_by_one: Ask,
    pub batched: Option<Ask>,
}

/// A name, and how to build the filter from ready hashes.
pub type Entrant = (&'static str, fn(&[u64]) -> Built);

pub const ENTRANTS: &[Entrant] = &[
    (BLOOM, |hashes| bloom(hashes, Kernel::best())),
    (BLOOM_PORTABLE, |hashes| bloom(hashes, Kernel::PORTABLE)),
    ("Bloom, counting distinct keys", |hashes| {
        built_bloom(Bloom::from_hashes(hashes.to_vec(), TEN_BITS_PER_KEY).expect("a Bloom"))
    }),
    (FASTBLOOM, fastbloom),
    (SBBF, sbbf),
    (RIBBON, |hashes| ribbon(hashes, Ribbon::builder(EIGHT_BITS).threads(1))),
    (RIBBON_PORTABLE, |hashes| {
        ribbon(hashes, Ribbon::builder(EIGHT_BITS).threads(1).kernel(Kernel::PORTABLE))
    }),
    ("Ribbon, fast effort", |hashes| {
        ribbon(hashes, Ribbon::builder(EIGHT_BITS).threads(1).effort(Effort::Fast))
    }),
    (RIBBON_ONE_PERCENT, |hashes| ribbon(hashes, Ribbon::builder(Target::Rate(0.01)))),
    (PLEAT, |hashes| {
        let filter = pleat::filter::StdRibbon::<8>::from_keys_pleated(hashes).expect("a Ribbon");
        built(filter.size_bytes(), filter, |f, hash| f.contains(hash), Some(pleat_standard_batch))
    }),
    ("pleat, homogeneous", |hashes| {
        let filter = pleat::filter::Ribbon::<8>::from_keys_pleated(hashes);
        built(
            filter.size_bytes(),
            filter,
            |f, hash| f.contains(hash),
            Some(pleat_homogeneous_batch),
        )
    }),
    (XORF, |hashes| {
        let filter = xorf::BinaryFuse8::try_from(hashes).expect("distinct hashes");
        built(filter.len(), filter, |f, hash| f.contains(&hash), None)
    }),
];

/// A filter's own batched query.
type Batch<F> = fn(&F, &[u64]) -> Vec<bool>;

fn built<F: 'static>(
    bytes: usize,
    filter: F,
    contains: impl Fn(&F, u64) -> bool + 'static,
    batch: Option<Batch<F>>,
) -> Built {
    let filter = std::rc::Rc::new(filter);
    let batched = batch.map(|batch| {
        let filter = filter.clone();
        Box::new(move |hashes: &[u64]| {
            hashes.chunks(BATCH).map(|chunk| count_true(&batch(&filter, chunk))).sum()
        }) as Ask
    });
    let one_by_one =
        Box::new(move |hashes: &[u64]| hashes.iter().filter(|&&h| contains(&filter, h)).count());
    Built { bytes, one_by_one, batched }
}

/// Counts up to 65,535 answers, in narrow lanes so that counting adds next to nothing.
pub fn count_true(answers: &[bool]) -> usize {
    answers.iter().map(|&answer| u16::from(answer)).sum::<u16>().into()
}

/// Like the other Bloom filters here, it is told the number of keys.
fn bloom(hashes: &[u64], kernel: Kernel) -> Built {
    let filter = Bloom::with_capacity(hashes.len() as u64, TEN_BITS_PER_KEY).expect("a Bloom");
    let mut filter = filter.with_kernel(kernel);
    filter.insert_hashes(hashes);
    built_bloom(filter)
}

fn built_bloom(filter: Bloom) -> Built {
    built(filter.size_bytes(), filter, Bloom::contains_hash, Some(Bloom::contains_hashes))
}

fn ribbon(hashes: &[u64], builder: RibbonBuilder) -> Built {
    let filter = builder.build_from_hashes(hashes.iter().copied()).expect("a Ribbon");
    built(filter.size_bytes(), filter, Ribbon::contains_hash, Some(Ribbon::contains_hashes))
}

fn fastbloom(hashes: &[u64]) -> Built {
    let mut filter = fastbloom::BloomFilter::with_false_pos(0.01).expected_items(hashes.len());
    for &hash in hashes {
        filter.insert_hash(hash);
    }
    built(filter.num_bits() / 8, filter, |filter, hash| filter.contains_hash(hash), None)
}

/// It takes whole bits per key, and 11 is the least that reaches 1%.
fn sbbf(hashes: &[u64]) -> Built {
    let mut filter = sbbf_rs_safe::Filter::new(11, hashes.len());
    for &hash in hashes {
        filter.insert_hash(hash);
    }
    built(filter.as_bytes().len(), filter, |filter, hash| filter.contains_hash(hash), None)
}

fn pleat_standard_batch(filter: &pleat::filter::StdRibbon<8>, hashes: &[u64]) -> Vec<bool> {
    let mut answers = vec![false; hashes.len()];
    filter.contains_batch(hashes, &mut answers);
    answers
}

fn pleat_homogeneous_batch(filter: &pleat::filter::Ribbon<8>, hashes: &[u64]) -> Vec<bool> {
    let mut answers = vec![false; hashes.len()];
    filter.contains_batch(hashes, &mut answers);
    answers
}
