//! The range filter: on byte keys of common shapes, over several runs, and beside `grafite`.

use std::error::Error;
use std::ops::Bound::Included;
use std::path::Path;

use fastrand::Rng;
use grafite::PairwiseIndependentHasher;
use skipstone_filter::RangeFilter;

use crate::key_sets::{Key, KeySet, RECIPES, Span, bounds, starting_with};
use crate::race::{Plan, interleave, timed};

const BITS_PER_KEY: u8 = 10;
/// Of every 31 keys, how many each run of a store holds.
const RUN_SHARES: [usize; 5] = [16, 8, 4, 2, 1];
/// The longest range of integers that is asked for.
const LONG_RANGE: u64 = 32;

/// Byte strings laid end to end, as a table's writer or a caller would have them at hand.
struct Packed {
    bytes: Vec<u8>,
    lens: Vec<u32>,
}

impl Packed {
    fn new(keys: &[Key]) -> Self {
        Self { bytes: keys.concat(), lens: keys.iter().map(|key| key.len() as u32).collect() }
    }

    fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.bytes[..];
        self.lens.iter().map(move |&len| rest.split_off(..len as usize).expect("a whole key"))
    }
}

fn build(keys: impl Iterator<Item: AsRef<[u8]>>) -> RangeFilter {
    let mut builder = RangeFilter::builder(BITS_PER_KEY.into()).expect("a valid size");
    keys.for_each(|key| builder.add(key.as_ref()).expect("sorted keys"));
    builder.finish().expect("a filter")
}

/// What `work` returns, and the median of the nanoseconds that it takes for each of `items`.
fn median<T>(plan: Plan, items: usize, work: impl Fn() -> T) -> (T, f64) {
    let mut result = None;
    let times = interleave(plan.rounds, 1, |_| [timed(items, || result = Some(work())).1]);
    (result.expect("at least one round"), times[0][0])
}

fn percent(maybes: usize, queries: usize) -> String {
    format!("{:.2}%", 100.0 * maybes as f64 / queries as f64)
}

/// Prints the rows whose names contain one of `shapes`, or all if there are none. `words` is a file
/// of one word a line, which adds a row.
pub fn run(plan: Plan, shapes: &[String], words: Option<&Path>) -> Result<(), Box<dyn Error>> {
    let is_wanted = |name: &str| shapes.is_empty() || shapes.iter().any(|it| name.contains(it));
    let words = words.map(read_words).transpose()?;
    println!("\n## Ranges over {} keys\n\nNanoseconds: medians of {}.\n", plan.keys, plan.rounds);
    println!(
        "| keys and query | bits per key | false positives | build | query \
         | 5 runs: false positives | in turn | staged |\n|---|---|---|---|---|---|---|---|"
    );
    for (name, make) in RECIPES.into_iter().filter(|(name, _)| is_wanted(name)) {
        print_set(plan, name, &make(plan.keys));
    }
    if let Some(set) = words {
        print_set(plan, &format!("{} words, an absent word as a prefix", set.keys.len()), &set);
    }
    if is_wanted("integers") { print_integers(plan) } else { Ok(()) }
}

/// Stores nine words in ten, and asks for the others.
fn read_words(path: &Path) -> Result<KeySet, String> {
    let text = std::fs::read_to_string(path)
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    let mut words: Vec<Key> = text.split_whitespace().map(Key::from).collect();
    Rng::with_seed(0).shuffle(&mut words);
    let absent = words.split_off(words.len() - words.len() / 10);
    Ok(KeySet::new(words, absent.into_iter().map(starting_with)))
}

fn print_set(plan: Plan, name: &str, set: &KeySet) {
    let keys = Packed::new(&set.keys);
    let (filter, build_time) = median(plan, set.keys.len(), || build(keys.iter()));
    assert!(keys.iter().all(|key| filter.may_contain_prefix(key)), "{name}: a key was ruled out");

    let (rng, mut runs) = (&mut Rng::with_seed(0), RUN_SHARES.map(|_| Vec::new()));
    let slots: Vec<_> = (0..runs.len()).flat_map(|run| vec![run; RUN_SHARES[run]]).collect();
    keys.iter().for_each(|key| runs[slots[rng.usize(..slots.len())]].push(key));
    let runs = runs.map(|keys| build(keys.into_iter()));

    // Copies lie in the order in which they are asked, so that only the filter misses the cache.
    let spans = set.empty.clone();
    let ask = |is_maybe: &dyn Fn(&Span) -> bool| {
        median(plan, spans.len(), || spans.iter().filter(|span| is_maybe(span)).count())
    };
    let ask_one = |filter: &RangeFilter, span: &Span| {
        let (low, high) = bounds(span);
        filter.may_contain_range(low, high)
    };
    let (_, query) = ask(&|span| ask_one(&filter, span));
    let (maybes, in_turn) = ask(&|span| runs.iter().filter(|run| ask_one(run, span)).count() > 0);
    let (staged_maybes, staged) = ask(&|span| {
        let (low, high) = bounds(span);
        let probes = runs.each_ref().map(|run| {
            let probe = run.locate(low, high);
            probe.prefetch();
            probe
        });
        probes.iter().filter(|probe| probe.may_contain()).count() > 0
    });
    assert_eq!(maybes, staged_maybes, "{name}: staging changed an answer");
    println!(
        "| {name} | {:.2} | {:.2}% | {build_time:.1} | {query:.0} | {} | {in_turn:.0} | {staged:.0} |",
        filter.size_bytes() as f64 * 8.0 / set.keys.len() as f64,
        100.0 * set.rate(&filter),
        percent(maybes, spans.len()),
    );
}

/// Both filters are given the same sorted, random 64-bit keys.
fn print_integers(plan: Plan) -> Result<(), Box<dyn Error>> {
    let rng = &mut Rng::with_seed(0);
    let mut draw = || rng.u64(..u64::MAX - 2048);
    let mut keys: Vec<_> = (0..plan.keys).map(|_| draw()).collect();
    keys.sort_unstable();
    let mut empty = |len: u64, start: &dyn Fn(u64) -> u64| -> Vec<[u64; 2]> {
        let is_empty = |&[low, high]: &[u64; 2]| {
            keys.get(keys.partition_point(|&key| key < low)).is_none_or(|&key| key > high)
        };
        let lows = (0..plan.queries).map(|_| start(draw()));
        lows.map(|low| [low, low + len - 1]).filter(is_empty).collect()
    };
    let beside = |random: u64| keys[(random >> 10) as usize % keys.len()] + 1 + random % 1024;
    let queries = [empty(1, &|low| low), empty(LONG_RANGE, &|low| low), empty(LONG_RANGE, &beside)];

    println!(
        "\n| filter | bits per key | build | one integer | {LONG_RANGE} integers \
         | {LONG_RANGE} integers, within 1,024 of a key |\n|---|---|---|---|---|---|"
    );
    let print = |name, bytes: usize, build_time: f64, ask: &dyn Fn([u64; 2]) -> bool| {
        assert!(keys.iter().all(|&key| ask([key, key])), "{name} ruled out a key");
        let cells = queries.each_ref().map(|ranges| {
            let count = || ranges.iter().filter(|&&range| ask(range)).count();
            let (maybes, time) = median(plan, ranges.len(), count);
            format!("{} in {time:.0}", percent(maybes, ranges.len()))
        });
        let bits = bytes as f64 * 8.0 / keys.len() as f64;
        println!("| {name} | {bits:.2} | {build_time:.1} | {} |", cells.join(" | "));
    };
    let (ours, time) = median(plan, keys.len(), || build(keys.iter().map(|key| key.to_be_bytes())));
    print("RangeFilter", ours.size_bytes(), time, &|range| {
        let [low, high] = range.map(u64::to_be_bytes);
        ours.may_contain_range(Included(&low), Included(&high))
    });
    let hasher =
        PairwiseIndependentHasher::new_with_space_budget(keys.len(), BITS_PER_KEY, LONG_RANGE)
            .map_err(|error| format!("grafite refused its parameters: {error:?}"))?;
    let (peer, time) =
        median(plan, keys.len(), || grafite::RangeFilter::new(keys.iter().copied(), hasher));
    print("grafite", peer.ef.heap_size(), time, &|[low, high]| peer.query(low..=high));
    Ok(())
}
