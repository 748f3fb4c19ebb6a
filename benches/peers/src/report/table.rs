//! Medians, ratios and verdicts: as Markdown, and as progress lines while a case runs.

use itertools::Itertools;

use super::targets::targets;
use super::{count, scaled, three_digits};
use crate::os::PAGE_BYTES;
use crate::plan::{Contender, Peer, Row, State};
use crate::results::{CaseResult, Measure, Metric, Unit};

/// The peers whose ratios a line shows only if one of its targets names them.
const TARGET_PEERS: [Peer; 5] =
    [Peer::Best, Peer::WithoutIoUring, Peer::Device, Peer::LargeReadAhead, Peer::NoRangeFilter];

/// The peers that can have a ratio, in the order of the columns.
fn ratio_peers() -> impl Iterator<Item = Peer> {
    [Peer::BetterLsm, Peer::Lmdb].into_iter().chain(TARGET_PEERS)
}

/// One measure, seen from one of Skipstone's configurations.
struct Line<'a> {
    case: &'a CaseResult,
    measure: Measure,
    ours: Contender,
}

impl Line<'_> {
    fn unit(&self) -> Unit {
        self.measure.metric.describe().1
    }

    fn is_timing(&self) -> bool {
        self.unit() == Unit::Nanoseconds
    }

    fn label(&self) -> String {
        let Measure { row, state, metric } = self.measure;
        let parts = [
            if self.is_timing() || self.unit() == Unit::Pages { row.label() } else { "" },
            state.map_or("", State::label),
            metric.describe().0,
        ];
        let variant = self.ours.label().split_once(", ").map(|(_, name)| format!(" ({name})"));
        parts.iter().filter(|part| !part.is_empty()).join(", ") + &variant.unwrap_or_default()
    }

    fn median(&self, contender: Contender) -> Option<String> {
        let value = self.case.median(self.measure, contender)?;
        Some(match self.unit() {
            Unit::Nanoseconds => scaled(value, &[" ns", " µs", " ms", " s"]),
            Unit::Bytes => size(value),
            Unit::Pages => three_digits(value / PAGE_BYTES as f64),
            Unit::Plain => three_digits(value),
        })
    }

    fn best(&self, peer: Peer) -> Option<f64> {
        self.case.best(self.measure, peer.contenders())
    }

    fn ratio(&self, peer: Peer) -> Option<String> {
        let targets = targets(&self.case.name, self.ours, self.measure);
        let is_named = targets.iter().any(|target| target.peer() == Some(peer));
        let is_shown = self.is_timing() && (is_named || !TARGET_PEERS.contains(&peer));
        let ours = self.case.median(self.measure, self.ours).filter(|_| is_shown)?;
        Some(three_digits(self.best(peer)? / ours) + "×")
    }

    /// Each target's words, and whether it is met.
    fn verdicts(&self) -> Vec<(String, Option<bool>)> {
        let ours = self.case.median(self.measure, self.ours);
        let targets = targets(&self.case.name, self.ours, self.measure).into_iter();
        targets
            .map(|target| {
                (target.label(), ours.and_then(|ours| target.is_met(ours, |peer| self.best(peer))))
            })
            .collect()
    }
}

fn size(bytes: f64) -> String {
    scaled(bytes, &[" B", " kB", " MB", " GB"])
}

fn verdict(met: Option<bool>) -> &'static str {
    match met {
        Some(true) => "yes",
        Some(false) => "**no**",
        None => "not run",
    }
}

fn lines(case: &CaseResult) -> Vec<Line<'_>> {
    // Every load measures its memory and its writes, but the tables show them once.
    let sized = case.measures().any(|measure| measure.row == Row::Space);
    let shown = |&Measure { row, metric, .. }: &Measure| {
        !row.is_load()
            || metric == Metric::Time
            || (metric == Metric::BytesWritten && case.name.starts_with("load-"))
            || row == Row::Ingest
            || (row == Row::LoadBatches && sized)
    };
    let measures = case.measures().filter(shown).collect_vec();
    let all = Contender::OURS.into_iter().cartesian_product(measures);
    all.filter(|&(ours, measure)| {
        let ran = |ours| case.median(measure, ours).is_some();
        // Peers that ran without Skipstone still get their line.
        ran(ours) || (ours == Contender::Skipstone && !Contender::OURS.into_iter().any(ran))
    })
    .map(|(ours, measure)| Line { case, measure, ours })
    .collect()
}

/// Plain lines that give a row's figures so far.
pub fn progress(case: &CaseResult, row: Row, state: Option<State>) -> String {
    let describe = |line: &Line| {
        let others = case.contenders().into_iter().filter(|one| !Contender::OURS.contains(one));
        let medians = [line.ours].into_iter().chain(others).filter_map(|contender| {
            Some(format!("{} {}", contender.label(), line.median(contender)?))
        });
        let ratios = ratio_peers()
            .filter_map(|peer| Some(format!("{} {}", line.ratio(peer)?, peer.label())));
        let missed = line.verdicts().into_iter().filter(|(_, met)| *met == Some(false));
        let missed = missed.map(|(target, _)| format!("MISSES {target}"));
        format!("  {:<48} {}\n", line.label(), medians.chain(ratios).chain(missed).join(" | "))
    };
    let of_row = |line: &&Line| line.measure.row == row && line.measure.state == state;
    lines(case).iter().filter(of_row).map(describe).collect()
}

/// A Markdown table of `lines`, without the columns that would be empty.
fn table(heading: &str, case: &CaseResult, lines: &[Line]) -> String {
    let column = |head: &str, cell: &dyn Fn(&Line) -> Option<String>| {
        let cells = lines.iter().map(|line| cell(line).unwrap_or_default());
        [head.to_owned()].into_iter().chain(cells).collect_vec()
    };
    let mut columns = vec![
        column(heading, &|line| Some(line.label())),
        column("Skipstone", &|line| line.median(line.ours)),
    ];
    for peer in case.contenders().into_iter().filter(|one| !Contender::OURS.contains(one)) {
        columns.push(column(peer.label(), &|line| line.median(peer)));
    }
    for peer in ratio_peers() {
        columns.push(column(&format!("over {}", peer.label()), &|line| line.ratio(peer)));
    }
    columns.push(column("target", &|line| Some(line.verdicts().iter().map(|v| &v.0).join(", "))));
    columns
        .push(column("met", &|line| Some(line.verdicts().iter().map(|v| verdict(v.1)).join(", "))));
    columns.retain(|column| column[1..].iter().any(|cell| !cell.is_empty()));
    if columns.is_empty() {
        return String::new();
    }
    let row = |index: usize| format!("| {} |\n", columns.iter().map(|c| &c[index]).join(" | "));
    let rule = format!("|---|{}\n", "--:|".repeat(columns.len() - 1));
    format!("\n{}{rule}{}", row(0), (1..=lines.len()).map(row).join(""))
}

/// One case's heading and tables.
pub fn section(case: &CaseResult) -> String {
    let (timings, sizes): (Vec<_>, Vec<_>) = lines(case).into_iter().partition(Line::is_timing);
    let (pages, sizes): (Vec<_>, Vec<_>) =
        sizes.into_iter().partition(|line| line.unit() == Unit::Pages);
    let memory = |what, bytes: Option<f64>| {
        bytes.map_or(String::new(), |bytes| format!(", {} {what}", size(bytes)))
    };
    format!(
        "### {}, {} entries{}{} (`{}`)\n{}{}{}",
        case.title,
        count(case.setup.entries),
        memory("free", case.setup.free_memory_bytes.map(|bytes| bytes as f64)),
        memory("budget", case.setup.budget_bytes.map(|bytes| bytes as f64)),
        case.name,
        table("work", case, &timings),
        table("4 KiB pages from the disk", case, &pages),
        table("memory and space", case, &sizes),
    )
}

/// All the cases, beneath a summary that says where they ran.
pub fn document(results: &[CaseResult]) -> String {
    let lines = results.iter().flat_map(lines);
    let verdicts = lines.flat_map(|line| line.verdicts()).map(|(_, met)| met).counts();
    let [met, missed, not_run] =
        [Some(true), Some(false), None].map(|verdict| verdicts.get(&verdict).unwrap_or(&0));
    format!(
        "Machine: {}.\nVersions: {}.\n\n\
         Each figure is a median. A ratio is the peer's time, in its best configuration, over \
         Skipstone's.\nTargets: {met} met, {missed} missed, {not_run} not run.\n\n{}",
        results.iter().map(|case| &case.machine).unique().join("; "),
        results.iter().map(|case| &case.versions).unique().join("; "),
        results.iter().map(section).join("\n"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan;

    fn absent_gets(rounds: &[(Contender, f64)]) -> String {
        let mut case = CaseResult::new(&plan::cases()[0], 0.1);
        for &(contender, time) in rounds {
            case.record(Row::GetAbsent, Some(State::Loaded), contender, vec![(Metric::Time, time)]);
        }
        section(&case).lines().last().unwrap().into()
    }

    #[test]
    fn a_ratio_is_of_medians_against_the_best_configuration() {
        use Contender::*;
        let ours = [(Skipstone, 900.0), (Skipstone, 100.0), (Skipstone, 200.0)];
        let peers = [(RocksdbCache, 800.0), (RocksdbMmap, 600.0), (Fjall, 999.9), (Lmdb, 1190.0)];
        assert_eq!(
            absent_gets(&[&ours[..], &peers].concat()),
            "| get, absent key, as loaded | 200 ns | 800 ns | 600 ns | 1.00 µs | 1.19 µs \
             | 3.00× | 5.95× | 3× better LSM, 6× LMDB | yes, **no** |"
        );
    }

    #[test]
    fn a_cold_batch_is_held_to_the_device_and_to_both_kinds_of_peer() {
        use Contender::*;
        let cold = plan::cases().into_iter().find(|case| case.name == "cold").unwrap();
        let mut case = CaseResult::new(&cold, 0.1);
        for (contender, time) in
            [(Skipstone, 10.0), (Device, 7.0), (RocksdbAsync, 20.0), (ParityDb, 49.0)]
        {
            case.record(Row::ColdMultiGet64, None, contender, vec![(Metric::Time, time)]);
        }
        case.record(Row::ColdGet, None, Skipstone, vec![(Metric::BytesRead, 8192.0)]);
        let text = section(&case);
        assert!(text.contains("| 2.00× | 4.90× | 0.700× | within 1.4× device, "), "{text}");
        assert!(text.contains("| **no**, yes, **no** |"), "{text}");
        assert!(text.contains("pages read | 2.00 | ≤ 1.0 | **no** |"), "{text}");
    }

    #[test]
    fn a_target_is_not_met_when_its_peer_did_not_run() {
        assert!(absent_gets(&[(Contender::Skipstone, 1.0)]).ends_with("| not run, not run |"));
    }
}
