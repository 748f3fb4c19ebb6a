//! Measures space against the false-positive rate. Nothing here depends on the machine.

use std::error::Error;
use std::path::Path;

use plotters::prelude::*;
use skipstone_filter::{Filter, Kind, Target, hash};

use crate::race::hashes;

/// Absent keys are asked for until this many pass, which gives a rate to within about 3%.
const FALSE_POSITIVES: usize = 1000;
const PLOTTED_KEYS: usize = 1_000_000;
const KINDS: [Kind; 2] = [Kind::Bloom, Kind::Ribbon];

fn bits_per_key(filter: &Filter) -> f64 {
    filter.size_bytes() as f64 * 8.0 / filter.keys() as f64
}

fn measured_rate(filter: &Filter) -> f64 {
    let passes = |number: &u64| filter.contains_hash(hash(&number.to_le_bytes()));
    let asked = (1..).filter(passes).nth(FALSE_POSITIVES - 1).expect("an endless range");
    FALSE_POSITIVES as f64 / asked as f64
}

/// Prints the size of filters from tiny to large, headers included.
pub fn print_sizes() -> Result<(), Box<dyn Error>> {
    println!("| keys | Bloom at 1% | Ribbon at 1% | saved | Ribbon at 2^-7 | over the bound |");
    println!("|---|---|---|---|---|---|");
    for keys in [100, 1_000, 1_500, 7_000, 20_000, 100_000, 1_000_000, 10_000_000] {
        let sets = (1_000_000 / keys).clamp(1, 100);
        let mean_bits = |kind, rate| -> Result<f64, Box<dyn Error>> {
            let mut sum = 0.0;
            for set in 0..sets {
                let stored = hashes(set * keys..(set + 1) * keys);
                sum += bits_per_key(&Filter::build(kind, stored, Target::Rate(rate))?);
            }
            Ok(sum / sets as f64)
        };
        let (bloom, ribbon) = (mean_bits(Kind::Bloom, 0.01)?, mean_bits(Kind::Ribbon, 0.01)?);
        let whole = mean_bits(Kind::Ribbon, 1.0 / 128.0)?;
        let (saved, over) = (100.0 * (1.0 - ribbon / bloom), 100.0 * (whole / 7.0 - 1.0));
        println!("| {keys} | {bloom:.2} | {ribbon:.3} | {saved:.1}% | {whole:.3} | {over:.2}% |");
    }
    Ok(())
}

/// Draws each kind's bits per key against its measured rate, beside the bound, as an SVG file.
pub fn plot(path: &Path) -> Result<(), Box<dyn Error>> {
    const LOWEST_RATE: f64 = 1e-5;
    let stored = hashes(0..PLOTTED_KEYS);
    let canvas = SVGBackend::new(path, (720, 440)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&canvas)
        .caption("Space against measured false positives, 1 million keys", ("sans-serif", 20))
        .margin(16)
        .x_label_area_size(44)
        .y_label_area_size(48)
        .build_cartesian_2d((LOWEST_RATE..1.0).log_scale(), 0.0..26.0)?;
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .label_style(("sans-serif", 15))
        .x_label_formatter(&|rate| format!("{}%", (rate * 1e5).round() / 1e3))
        .y_label_formatter(&|bits| format!("{bits:.0}"))
        .x_desc("false positives")
        .y_desc("bits per key")
        .draw()?;

    for (kind, colour) in KINDS.into_iter().zip([RGBColor(213, 94, 0), RGBColor(0, 114, 178)]) {
        let mut points = Vec::new();
        let budgets = (2..).map(|halves| f64::from(halves) / 2.0);
        for bits in budgets.take_while(|&bits| kind.rate_at(bits) > 1.1 * LOWEST_RATE) {
            let filter = Filter::build(kind, stored.clone(), Target::BitsPerKey(bits))?;
            points.push((measured_rate(&filter), bits_per_key(&filter)));
        }
        let dot = move |at| Circle::new(at, 3, colour.filled());
        chart
            .draw_series(points.into_iter().map(|at| Circle::new(at, 3, colour.filled())))?
            .label(format!("{kind:?}"))
            .legend(move |(x, y)| dot((x + 10, y)));
    }
    chart
        .draw_series(LineSeries::new([LOWEST_RATE, 1.0].map(|rate| (rate, -rate.log2())), BLACK))?
        .label("the bound, log2(1 / rate)")
        .legend(|(x, y)| PathElement::new([(x, y), (x + 20, y)], BLACK));
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperRight)
        .label_font(("sans-serif", 15))
        .background_style(WHITE)
        .border_style(BLACK)
        .draw()?;
    Ok(canvas.present()?)
}
