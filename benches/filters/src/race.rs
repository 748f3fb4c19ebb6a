//! Times the entrants in interleaved rounds, so that a slow spell of the machine hits them alike.

use std::hint::black_box;
use std::time::Instant;

use skipstone_filter::{Bloom, Filter, Ribbon, Target, hash};

use crate::entrants::{Ask, Built, Entrant, count_true};

/// Builds are repeated until they have taken in about this many keys, within the number of rounds.
const KEYS_BUILT: usize = 30_000_000;

/// Every entrant aims at a rate of 1% or less, so one that passes this is answering wrongly.
const MAX_RATE: f64 = 0.03;

/// How much to measure.
#[derive(Clone, Copy)]
pub struct Plan {
    pub keys: usize,
    pub queries: usize,
    pub rounds: usize,
}

/// An entrant's results. Times are medians, in nanoseconds a key; pairs are absent, then present.
pub struct Row {
    pub name: &'static str,
    pub bits_per_key: f64,
    pub rate: f64,
    pub build: f64,
    pub one_by_one: [f64; 2],
    pub batched: Option<[f64; 2]>,
}

/// A 16-byte key.
fn key(number: usize) -> [u8; 16] {
    (number as u128).to_le_bytes()
}

/// The hashes of the keys with these numbers.
pub fn hashes(numbers: impl Iterator<Item = usize>) -> Vec<u64> {
    numbers.map(|number| hash(&key(number))).collect()
}

impl Plan {
    pub fn build_rounds(self) -> usize {
        (KEYS_BUILT / self.keys).clamp(1, self.rounds)
    }

    /// The numbers of the absent keys and of the present ones that are asked for.
    fn asked(self) -> [Vec<usize>; 2] {
        let absent = self.keys..self.keys + self.queries;
        [absent.collect(), (0..self.keys).cycle().take(self.queries).collect()]
    }

    /// Measures `entrants` on ready hashes.
    pub fn run(self, entrants: &[Entrant]) -> Vec<Row> {
        let stored = hashes(0..self.keys);
        let mut filters: Vec<Option<Built>> = entrants.iter().map(|_| None).collect();
        let builds = interleave(self.build_rounds(), entrants.len(), |index| {
            filters[index] = None;
            let (filter, time) = timed(self.keys, || entrants[index].1(&stored));
            filters[index] = Some(filter);
            [time]
        });
        let filters: Vec<Built> = filters.into_iter().flatten().collect();

        let [absent, present] = self.asked().map(|numbers| hashes(numbers.into_iter()));
        let mut false_positives = vec![0; filters.len()];
        let queries = interleave(self.rounds, filters.len(), |index| {
            let filter = &filters[index];
            // Untimed, this also takes the caches back from the entrant before.
            false_positives[index] = (filter.one_by_one)(&absent);
            let time = |ask: &Ask| {
                timed_queries(
                    entrants[index].0,
                    [&absent[..], &present[..]],
                    false_positives[index],
                    ask,
                )
            };
            let [a, b] = time(&filter.one_by_one);
            let [c, d] = filter.batched.as_ref().map_or([0.0; 2], time);
            [a, b, c, d]
        });

        let row = |(index, [a, b, c, d]): (usize, [f64; 4])| Row {
            name: entrants[index].0,
            bits_per_key: filters[index].bytes as f64 * 8.0 / self.keys as f64,
            rate: false_positives[index] as f64 / absent.len() as f64,
            build: builds[index][0],
            one_by_one: [a, b],
            batched: filters[index].batched.as_ref().map(|_| [c, d]),
        };
        queries.into_iter().enumerate().map(row).collect()
    }

    /// Measures our filters at 1% from 16-byte keys, with default settings and hashing included.
    pub fn run_on_byte_keys(self) -> Vec<Row> {
        let (stored, target) = (|| (0..self.keys).map(key), Target::Rate(0.01));
        let bloom = || Filter::Bloom(Bloom::from_keys(stored(), target).expect("a Bloom"));
        let ribbon = || Filter::Ribbon(Ribbon::from_keys(stored(), target).expect("a Ribbon"));
        let asked = self.asked().map(|numbers| numbers.into_iter().map(key).collect::<Vec<_>>());
        let row = |name, build: &dyn Fn() -> Filter| {
            let mut filter = None;
            let builds = interleave(self.build_rounds(), 1, |_| {
                [timed(self.keys, || filter = Some(build())).1]
            });
            let filter = filter.expect("at least one round");
            let one_by_one = |keys: &[_]| keys.iter().filter(|key| filter.contains(key)).count();
            let batched = |keys: &[_]| -> usize {
                keys.chunks(1024).map(|chunk| count_true(&filter.contains_many(chunk))).sum()
            };
            // Asking by ready hash shares no hashing loop with the ways that are timed.
            let false_positives =
                asked[0].iter().filter(|key| filter.contains_hash(hash(&key[..]))).count();
            let time = |ask: &dyn Fn(&[[u8; 16]]) -> usize| {
                let both =
                    |_| timed_queries(name, [&asked[0][..], &asked[1][..]], false_positives, ask);
                interleave(self.rounds, 1, both)[0]
            };
            Row {
                name,
                bits_per_key: filter.size_bytes() as f64 * 8.0 / self.keys as f64,
                rate: false_positives as f64 / self.queries as f64,
                build: builds[0][0],
                one_by_one: time(&one_by_one),
                batched: Some(time(&batched)),
            }
        };
        vec![row("Bloom, 1%, byte keys", &bloom), row("Ribbon, 1%, byte keys", &ribbon)]
    }
}

/// Times `ask` on absent keys and on present ones, and checks its answers: every present key is
/// found, and the absent ones give the `false_positives` counted before, at a believable rate.
fn timed_queries<K>(
    name: &str,
    [absent, present]: [&[K]; 2],
    false_positives: usize,
    ask: &dyn Fn(&[K]) -> usize,
) -> [f64; 2] {
    // The 10 allows for chance in a short run.
    let most = MAX_RATE * absent.len() as f64 + 10.0;
    assert!(false_positives as f64 <= most, "{name} gave {false_positives} false positives");
    [(absent, false_positives), (present, present.len())].map(|(keys, right)| {
        let (maybes, time) = timed(keys.len(), || ask(keys));
        assert_eq!(maybes, right, "{name} answered wrongly");
        time
    })
}

/// What `work` returns, and the nanoseconds that it took for each of `items`.
pub fn timed<T>(items: usize, work: impl FnOnce() -> T) -> (T, f64) {
    let start = Instant::now();
    let result = black_box(work());
    (result, start.elapsed().as_nanos() as f64 / items as f64)
}

/// Gives every entrant a turn in each round, and returns the medians of each one's figures.
pub fn interleave<const N: usize>(
    rounds: usize,
    entrants: usize,
    mut turn: impl FnMut(usize) -> [f64; N],
) -> Vec<[f64; N]> {
    let rounds: Vec<Vec<_>> = (0..rounds).map(|_| (0..entrants).map(&mut turn).collect()).collect();
    let median = |entrant: usize, figure: usize| {
        let mut figures: Vec<f64> = rounds.iter().map(|round| round[entrant][figure]).collect();
        figures.sort_by(f64::total_cmp);
        figures[figures.len() / 2]
    };
    (0..entrants).map(|entrant| std::array::from_fn(|figure| median(entrant, figure))).collect()
}
