//! Numbers on the command line, as people write them.

/// A false-positive rate: `0.01`, `1e-2` or `1%`.
pub fn rate(text: &str) -> Result<f64, &'static str> {
    let (number, scale) = text.strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
    let rate = number.trim().parse::<f64>().map(|number| number / scale);
    rate.ok()
        .filter(|&rate| rate > 0.0 && rate < 1.0)
        .ok_or("give a rate between 0 and 1, such as 0.01 or 1%")
}

/// A number of things: `1000000`, `1_000_000`, `1e6` or `1M`.
pub fn count(text: &str) -> Result<u64, &'static str> {
    let scale = |unit: &str| match unit {
        "" => Some(1e0),
        "k" => Some(1e3),
        "m" => Some(1e6),
        "g" | "b" => Some(1e9),
        _ => None,
    };
    scaled(text, scale).ok_or("give a number, such as 50000 or 1.5M")
}

/// A number of bytes: `4096`, `512MiB` or `2GB`. A bare `K`, `M`, `G` or `T` is a power of 1024.
pub fn bytes(text: &str) -> Result<u64, &'static str> {
    let scale = |unit: &str| {
        if matches!(unit, "" | "b") {
            return Some(1.0);
        }
        let power = 1 + "kmgt".find(unit.get(..1)?)? as i32;
        match &unit[1..] {
            "" | "i" | "ib" => Some(1024_f64.powi(power)),
            "b" => Some(1000_f64.powi(power)),
            _ => None,
        }
    };
    scaled(text, scale).ok_or("give a size, such as 512MiB or 2GB")
}

fn scaled(text: &str, scale: impl Fn(&str) -> Option<f64>) -> Option<u64> {
    let text = text.trim().replace('_', "").to_ascii_lowercase();
    let number = text.trim_end_matches(|character: char| character.is_ascii_alphabetic());
    let value = number.trim().parse::<f64>().ok()? * scale(&text[number.len()..])?;
    (0.0..u64::MAX as f64).contains(&value).then_some(value.round() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_scale_their_numbers() {
        assert_eq!(["0.01", "1e-2", "1%"].map(rate), [Ok(0.01); 3]);
        assert!(["0", "1", "NaN", "-1%"].map(rate).iter().all(Result::is_err));
        assert_eq!(["1500000", "1_500_000", "1.5e6", "1.5M"].map(count), [Ok(1_500_000); 4]);
        assert_eq!(["2048", "2k", "2 KiB", "2.048kB"].map(bytes), [Ok(2048); 4]);
        assert!(["", "-1", "1x", "1e30"].map(bytes).iter().all(Result::is_err));
    }
}
