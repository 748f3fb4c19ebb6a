//! The `BF.*` commands. Each gets the arguments that follow its key.
//!
//! A write passes on to replicas exactly the part of it that took effect.

use std::ffi::CStr;

use crate::dump;
use crate::options::{Options, is, number};
use crate::reply::{BAD_DATA, ITEM_EXISTS, NOT_FOUND, Refusal, Reply};
use crate::server::Call;
use crate::value::Value;

type Outcome = Result<Reply, Refusal>;

pub struct Command {
    pub name: &'static CStr,
    pub writes: bool,
    /// Whether its time is independent of the filter's size.
    pub is_fast: bool,
    pub run: fn(&mut Call, &[&[u8]]) -> Outcome,
}

pub static COMMANDS: [Command; 11] = [
    Command { name: c"bf.mexists", writes: false, is_fast: true, run: mexists },
    Command { name: c"bf.exists", writes: false, is_fast: true, run: exists },
    Command { name: c"bf.card", writes: false, is_fast: true, run: card },
    Command { name: c"bf.add", writes: true, is_fast: true, run: add },
    Command { name: c"bf.madd", writes: true, is_fast: true, run: madd },
    Command { name: c"bf.insert", writes: true, is_fast: true, run: insert },
    Command { name: c"bf.reserve", writes: true, is_fast: false, run: reserve },
    Command { name: c"bf.info", writes: false, is_fast: true, run: info },
    Command { name: c"bf.debug", writes: false, is_fast: true, run: debug },
    Command { name: c"bf.scandump", writes: false, is_fast: false, run: scandump },
    Command { name: c"bf.loadchunk", writes: true, is_fast: false, run: loadchunk },
];

fn require_arity(is_right: bool) -> Result<(), Refusal> {
    if is_right { Ok(()) } else { Err(Refusal::WrongArity) }
}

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
    require_arity(items.len() == 1)?;
    Ok(add_each(call, items, &Options::DEFAULT)?.remove(0))
}

fn madd(call: &mut Call, items: &[&[u8]]) -> Outcome {
    require_arity(!items.is_empty())?;
    add_each(call, items, &Options::DEFAULT).map(Reply::Array)
}

fn insert(call: &mut Call, args: &[&[u8]]) -> Outcome {
    require_arity(args.len() >= 2)?;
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
    require_arity(items.len() == 1)?;
    Ok(Reply::Bool(ask_each(call, items)?[0]))
}

fn mexists(call: &mut Call, items: &[&[u8]]) -> Outcome {
    require_arity(!items.is_empty())?;
    Ok(Reply::Array(ask_each(call, items)?.into_iter().map(Reply::Bool).collect()))
}

/// Clients expect "absent" from a key that is missing or of another type.
fn ask_each(call: &mut Call, items: &[&[u8]]) -> Result<Vec<bool>, Refusal> {
    match call.value() {
        Ok(Some(value)) => value.contains(items),
        _ => Ok(vec![false; items.len()]),
    }
}

fn card(call: &mut Call, args: &[&[u8]]) -> Outcome {
    require_arity(args.is_empty())?;
    let info = call.value()?.map(|value| value.info()).transpose()?;
    Ok(Reply::Integer(info.map_or(0, |info| info.items)))
}

fn info(call: &mut Call, args: &[&[u8]]) -> Outcome {
    require_arity(args.len() <= 1)?;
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

fn debug(call: &mut Call, args: &[&[u8]]) -> Outcome {
    require_arity(args.is_empty())?;
    let value = call.value()?.ok_or(NOT_FOUND)?;
    let lines = [format!("size:{}", value.info()?.items)].into_iter().chain(value.describe());
    Ok(Reply::Array(lines.map(|line| Reply::Bytes(line.into())).collect()))
}

fn scandump(call: &mut Call, args: &[&[u8]]) -> Outcome {
    let [iterator] = args else { return Err(Refusal::WrongArity) };
    let value = call.value()?.ok_or(NOT_FOUND)?;
    let iterator: i64 = number(iterator).ok_or("Second argument must be numeric")?;
    let image = value.settle()?;
    let (next, chunk) =
        dump::chunk_after(iterator as u64, &image, image.len() as u64).unwrap_or_default();
    Ok(Reply::Array(vec![Reply::Integer(next), Reply::Bytes(chunk)]))
}

fn loadchunk(call: &mut Call, args: &[&[u8]]) -> Outcome {
    let [iterator, chunk] = args else { return Err(Refusal::WrongArity) };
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
