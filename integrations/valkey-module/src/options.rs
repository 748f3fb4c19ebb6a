//! Reads the settings of a new filter from `BF.RESERVE` and `BF.INSERT`.
//!
//! The two word their errors differently, as they do in RedisBloom.

use std::ops::RangeInclusive;
use std::str::FromStr;

use skipstone_filter::ScalableBloom;

use crate::reply::Refusal;

const CAPACITIES: RangeInclusive<i64> = 1..=1 << 30;
const EXPANSIONS: RangeInclusive<i64> = 0..=32768;
const UNKNOWN_ARGUMENT: &str = "Unknown argument received";

pub struct Options {
    rate: f64,
    capacity: i64,
    expansion: Option<i64>,
    non_scaling: bool,
    /// Whether a missing filter is to be created.
    pub create: bool,
}

impl Options {
    pub const DEFAULT: Self =
        Self { rate: 0.01, capacity: 100, expansion: None, non_scaling: false, create: true };

    /// `rate capacity [EXPANSION n] [NONSCALING]`
    pub fn of_reserve(args: &[&[u8]]) -> Result<Self, Refusal> {
        let ([rate, capacity, flags @ ..], ..=5) = (args, args.len()) else {
            return Err(Refusal::WrongArity);
        };
        let rate = Some(number(rate).ok_or("ERR bad error rate")?)
            .filter(is_rate)
            .ok_or("ERR error rate must be in the range (0.000000, 1.000000)")?;
        let capacity = Some(number(capacity).ok_or("ERR bad capacity")?)
            .filter(|capacity| CAPACITIES.contains(capacity))
            .ok_or("ERR capacity must be in the range [1, 1073741824]")?;
        let mut options = Self { rate, capacity, ..Self::DEFAULT };
        let mut flags = flags.iter();
        while let Some(flag) = flags.next() {
            if is(flag, "NONSCALING") {
                options.non_scaling = true;
            } else if is(flag, "EXPANSION") {
                let expansion = flags.next().ok_or("ERR no expansion")?;
                options.expansion = Some(number(expansion).ok_or("ERR bad expansion")?);
            }
        }
        match options.expansion {
            Some(expansion) if options.non_scaling && expansion != 0 => {
                Err("Nonscaling filters cannot expand".into())
            }
            Some(expansion) if !EXPANSIONS.contains(&expansion) => {
                Err("ERR expansion must be in the range [0, 32768]".into())
            }
            _ => Ok(options),
        }
    }

    /// `[CAPACITY c] [ERROR r] [EXPANSION n] [NOCREATE] [NONSCALING] ITEMS item...`, and the number
    /// of items.
    pub fn of_insert(args: &[&[u8]]) -> Result<(Self, usize), Refusal> {
        let (mut options, mut args) = (Self::DEFAULT, args.iter());
        loop {
            let mut next = || args.next().ok_or(Refusal::WrongArity);
            let flag = next()?;
            if is(flag, "CAPACITY") {
                options.capacity = within(next()?, CAPACITIES).ok_or("Bad capacity")?;
            } else if is(flag, "ERROR") {
                options.rate = number(next()?).filter(is_rate).ok_or("Bad error rate")?;
            } else if is(flag, "EXPANSION") {
                options.expansion = Some(within(next()?, EXPANSIONS).ok_or("Bad expansion")?);
            } else if is(flag, "NOCREATE") {
                options.create = false;
            } else if is(flag, "NONSCALING") {
                options.non_scaling = true;
            } else if !is(flag, "ITEMS") {
                return Err(UNKNOWN_ARGUMENT.into());
            } else if args.len() == 0 {
                return Err(Refusal::WrongArity);
            } else {
                return Ok((options, args.len()));
            }
        }
    }

    /// An empty filter, unless it would take more than `max_bytes`.
    pub fn build(&self, max_bytes: usize) -> Result<ScalableBloom, Refusal> {
        let expansion = if self.non_scaling { 0 } else { self.expansion.unwrap_or(2) };
        let builder = ScalableBloom::builder(self.capacity as u64, self.rate);
        Ok(builder.expansion(expansion as u32).max_bytes(max_bytes).build()?)
    }
}

/// Whether `arg` is this word, in any letter case.
pub fn is(arg: &[u8], word: &str) -> bool {
    arg.eq_ignore_ascii_case(word.as_bytes())
}

pub fn number<N: FromStr>(arg: &[u8]) -> Option<N> {
    str::from_utf8(arg).ok()?.parse().ok()
}

fn within(arg: &[u8], range: RangeInclusive<i64>) -> Option<i64> {
    number(arg).filter(|number| range.contains(number))
}

fn is_rate(rate: &f64) -> bool {
    *rate > 0.0 && *rate < 1.0
}
