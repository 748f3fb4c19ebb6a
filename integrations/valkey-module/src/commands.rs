//! The `BF.*` commands. Each gets the arguments that follow its key, once the server has checked
//! that they are as many as its syntax needs.
//!
//! A write passes on to replicas exactly the part of it that took effect.

use std::ffi::CStr;

use crate::dump;
use crate::options::{Options, is, number};
use crate::reply::{BAD_DATA, ITEM_EXISTS, NOT_FOUND, Refusal, Reply};
use crate::server::Call;
use crate::syntax::{Argument, Kind};
use crate::value::Value;

type Outcome = Result<Reply, Refusal>;

pub struct Command {
    pub name: &'static CStr,
    pub summary: &'static CStr,
    pub complexity: &'static CStr,
    pub arguments: &'static [Argument],
    pub writes: bool,
    /// Whether its time is independent of the filter's size.
    pub is_fast: bool,
    pub run: fn(&mut Call, &[&[u8]]) -> Outcome,
}

const KEY: Argument = Argument::new(c"key", Kind::Key);
const ITEM: Argument = Argument::new(c"item", Kind::String);
const RATE: Argument = Argument::new(c"error_rate", Kind::Double);
const CAPACITY: Argument = Argument::new(c"capacity", Kind::Integer);
const EXPANSION: Argument =
    Argument::new(c"expansion", Kind::Integer).after(c"EXPANSION").optional();
const NON_SCALING: Argument = Argument::word(c"nonscaling", c"NONSCALING").optional();
const ITERATOR: Argument = Argument::new(c"iterator", Kind::Integer);
const FIGURE: Argument = Argument::new(c"figure", Kind::OneOf(&FIGURES)).optional();
const FIGURES: [Argument; 5] = [
    Argument::word(c"capacity", c"CAPACITY"),
    Argument::word(c"size", c"SIZE"),
    Argument::word(c"filters", c"FILTERS"),
    Argument::word(c"items", c"ITEMS"),
    Argument::word(c"expansion", c"EXPANSION"),
];

const PER_FILTER: &CStr = c"O(F), for F sub-filters";
const PER_ITEM: &CStr = c"O(N * F), for N items and F sub-filters";
const PER_BYTE: &CStr = c"O(B), for a filter of B bytes";

pub static COMMANDS: [Command; 11] = [
    Command {
        name: c"bf.mexists",
        summary: c"Says of each item whether it may be in a filter.",
        complexity: PER_ITEM,
        arguments: &[KEY, ITEM.repeated()],
        writes: false,
        is_fast: true,
        run: mexists,
    },
    Command {
        name: c"bf.exists",
        summary: c"Says whether an item may be in a filter.",
        complexity: PER_FILTER,
        arguments: &[KEY, ITEM],
        writes: false,
        is_fast: true,
        run: exists,
    },
    Command {
        name: c"bf.card",
        summary: c"Counts the items that a filter took as new.",
        complexity: PER_FILTER,
        arguments: &[KEY],
        writes: false,
        is_fast: true,
        run: card,
    },
    Command {
        name: c"bf.add",
        summary: c"Adds an item, and first makes the filter if it is missing.",
        complexity: PER_FILTER,
        arguments: &[KEY, ITEM],
        writes: true,
        is_fast: true,
        run: add,
    },
    Command {
        name: c"bf.madd",
        summary: c"Adds items, and first makes the filter if it is missing.",
        complexity: PER_ITEM,
        arguments: &[KEY, ITEM.repeated()],
        writes: true,
        is_fast: true,
        run: madd,
    },
    Command {
        name: c"bf.insert",
        summary: c"Adds items, and can first make the filter with the given settings.",
        complexity: PER_ITEM,
        arguments: &[
            KEY,
            CAPACITY.after(c"CAPACITY").optional(),
            RATE.after(c"ERROR").optional(),
            EXPANSION,
            Argument::word(c"nocreate", c"NOCREATE").optional(),
            NON_SCALING,
            Argument::word(c"items", c"ITEMS"),
            ITEM.repeated(),
        ],
        writes: true,
        is_fast: true,
        run: insert,
    },
    Command {
        name: c"bf.reserve",
        summary: c"Makes an empty filter.",
        complexity: PER_BYTE,
        arguments: &[KEY, RATE, CAPACITY, EXPANSION, NON_SCALING],
        writes: true,
        is_fast: false,
        run: reserve,
    },
    Command {
        name: c"bf.info",
        summary: c"Gives a filter's capacity, size, sub-filters, items and expansion.",
        complexity: PER_FILTER,
        arguments: &[KEY, FIGURE],
        writes: false,
        is_fast: true,
        run: info,
    },
    Command {
        name: c"bf.debug",
        summary: c"Describes each of a filter's sub-filters.",
        complexity: PER_FILTER,
        arguments: &[KEY],
        writes: false,
        is_fast: true,
        run: debug,
    },
    Command {
        name: c"bf.scandump",
        summary: c"Gives the next chunk of a filter's dump.",
        complexity: PER_BYTE,
        arguments: &[KEY, ITERATOR],
        writes: false,
        is_fast: false,
        run: scandump,
    },
    Command {
        name: c"bf.loadchunk",
        summary: c"Loads the next chunk of a dump, or a whole serialised filter.",
        complexity: PER_BYTE,
        arguments: &[KEY, ITERATOR, Argument::new(c"data", Kind::String)],
        writes: true,
        is_fast: false,
        run: loadchunk,
    },
];

fn reserve(call: &mut Call, args: &[&[u8]]) -> Outcome {
    let options = Options::of_reserve(args)?;
    if call.value()?.is_some() {
        return Err(ITEM_EXISTS.into());
    }
    call.set(Value::bloom(options.build(call.max_filter_bytes())?));
    call.replicate_without_last(0);
    Ok(Reply::Ok)
}

fn add(call: &mut Call, items: &[&[u8]]) -> Outcome {
    Ok(add_each(call, items, &Options::DEFAULT)?.remove(0))
}

fn madd(call: &mut Call, items: &[&[u8]]) -> Outcome {
    add_each(call, items, &Options::DEFAULT).map(Reply::Array)
}

fn insert(call: &mut Call, args: &[&[u8]]) -> Outcome {
    let (options, items) = Options::of_insert(args)?;
    add_each(call, &args[args.len() - items..], &options).map(Reply::Array)
}

/// Adds the command's last arguments, and stops at the first that is refused.
fn add_each(call: &mut Call, items: &[&[u8]], options: &Options) -> Result<Vec<Reply>, Refusal> {
    let max_bytes = call.max_filter_bytes();
    if call.value()?.is_none() && options.create {
        call.set(Value::bloom(options.build(max_bytes)?));
    }
    let filter = call.value()?.ok_or(NOT_FOUND)?.writable()?;
    filter.set_max_bytes(max_bytes);
    let (mut replies, mut taken, mut changed) = (Vec::with_capacity(items.len()), 0, false);
    // Asking first overlaps the cache misses that the inserts would meet one by one.
    for (item, is_present) in items.iter().zip(filter.contains_many(items)) {
        match if is_present { Ok(false) } else { filter.insert(item) } {
            Ok(is_new) => {
                replies.push(Reply::Bool(is_new));
                taken += 1;
                changed |= is_new;
            }
            Err(error) => {
                replies.push(Reply::Refused(error.into()));
                break;
            }
        }
    }
    if changed {
        call.replicate_without_last(items.len() - taken);
    }
    Ok(replies)
}

fn exists(call: &mut Call, items: &[&[u8]]) -> Outcome {
    Ok(Reply::Bool(ask_each(call, items)?[0]))
}

fn mexists(call: &mut Call, items: &[&[u8]]) -> Outcome {
    Ok(Reply::Array(ask_each(call, items)?.into_iter().map(Reply::Bool).collect()))
}

/// Clients expect "absent" from a key that is missing or of another type.
fn ask_each(call: &mut Call, items: &[&[u8]]) -> Result<Vec<bool>, Refusal> {
    match call.value() {
        Ok(Some(value)) => value.contains(items),
        _ => Ok(vec![false; items.len()]),
    }
}

fn card(call: &mut Call, _: &[&[u8]]) -> Outcome {
    let info = call.value()?.map(|value| value.info()).transpose()?;
    Ok(Reply::Integer(info.map_or(0, |info| info.items)))
}

fn info(call: &mut Call, args: &[&[u8]]) -> Outcome {
    if args.len() > 1 {
        return Err(Refusal::WrongArity);
    }
    let value = call.value()?.ok_or(NOT_FOUND)?;
    let info = value.info()?;
    let expansion = info.expansion.map_or(Reply::Null, |times| Reply::Integer(times.into()));
    let mut fields = [
        ("CAPACITY", c"Capacity", Reply::Integer(info.capacity)),
        ("SIZE", c"Size", Reply::Integer(value.size_bytes() as u64)),
        ("FILTERS", c"Number of filters", Reply::Integer(info.filters)),
        ("ITEMS", c"Number of items inserted", Reply::Integer(info.items)),
        ("EXPANSION", c"Expansion rate", expansion),
    ]
    .into_iter();
    let [wanted] = args else {
        return Ok(Reply::Map(fields.map(|(_, name, value)| (name, value)).collect()));
    };
    let (_, name, value) =
        fields.find(|(word, ..)| is(wanted, word)).ok_or("Invalid information value")?;
    Ok(if call.is_resp3() { Reply::Map(vec![(name, value)]) } else { Reply::Array(vec![value]) })
}

fn debug(call: &mut Call, _: &[&[u8]]) -> Outcome {
    let value = call.value()?.ok_or(NOT_FOUND)?;
    let lines = [format!("size:{}", value.info()?.items)].into_iter().chain(value.describe());
    Ok(Reply::Array(lines.map(|line| Reply::Bytes(line.into())).collect()))
}

fn scandump(call: &mut Call, args: &[&[u8]]) -> Outcome {
    let value = call.value()?.ok_or(NOT_FOUND)?;
    let iterator: i64 = number(args[0]).ok_or("Second argument must be numeric")?;
    let image = value.settle()?;
    let (next, chunk) =
        dump::chunk_after(iterator as u64, &image, image.len() as u64).unwrap_or_default();
    Ok(Reply::Array(vec![Reply::Integer(next), Reply::Bytes(chunk)]))
}

fn loadchunk(call: &mut Call, args: &[&[u8]]) -> Outcome {
    let (iterator, chunk) = (args[0], args[1]);
    let iterator: i64 = number(iterator).ok_or("ERR Second argument must be numeric")?;
    let max_bytes = call.max_filter_bytes();
    match (call.value()?, iterator) {
        (None, 1) => call.set(dump::begin(chunk, max_bytes)?),
        (None, _) => return Err(NOT_FOUND.into()),
        (Some(value), 2..) => {
            let end = iterator as u64 - 1;
            dump::check_size(end, max_bytes).map_err(|_| BAD_DATA)?;
            value.load(chunk, end)?;
        }
        (Some(_), _) => return Err(BAD_DATA.into()),
    }
    call.replicate_without_last(0);
    Ok(Reply::Ok)
}
