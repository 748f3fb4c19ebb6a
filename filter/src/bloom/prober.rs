//! Testing and setting a key's bits, one key at a time or in a batch with prefetching.
//!
//! Nearly every filter has one line a key. Queries have a path for that case with no loop.

use std::mem;

use super::layout::{Layout, Probe};
use crate::kernel::{Kernel, Line, Sectors};
use crate::memory::prefetch;

/// In a batch, a key's lines are prefetched this many keys before they are read.
const LOOKAHEAD: usize = 32;

/// Finds a key's bits in a filter. Each method takes the filter's `lines`, where line 0 is the
/// header.
#[derive(Clone, Copy)]
pub(super) struct Prober {
    pub kernel: Kernel,
    pub layout: Layout,
    sectors: &'static Sectors,
}

impl Prober {
    pub fn new(layout: Layout) -> Self {
        Self { kernel: Kernel::best(), layout, sectors: Sectors::of(layout.probes) }
    }

    /// [`has`](Self::has) for a filter with one line a key.
    #[inline(always)]
    pub fn has_in_one_line(&self, kernel: Kernel, lines: &[Line], hash: u64) -> bool {
        Self { kernel, ..*self }.has_probe(lines, self.layout.probe(hash, 0))
    }

    #[inline(always)]
    fn has_probe(&self, lines: &[Line], probe: Probe) -> bool {
        self.kernel.has_bits(&lines[probe.line], probe.seed, self.sectors)
    }

    /// Whether all the key's bits are set.
    #[inline(never)]
    pub fn has(&self, lines: &[Line], hash: u64) -> bool {
        self.layout.probes_of(hash).all(|probe| self.has_probe(lines, probe))
    }

    /// Sets the key's bits, and returns whether they were all set already.
    #[inline]
    pub fn set(&self, lines: &mut [Line], hash: u64) -> bool {
        self.layout.probes_of(hash).fold(true, |all, probe| all & self.set_probe(lines, probe))
    }

    #[inline(always)]
    fn set_probe(&self, lines: &mut [Line], probe: Probe) -> bool {
        self.kernel.set_bits(&mut lines[probe.line], probe.seed, self.sectors)
    }

    #[inline(always)]
    pub fn prefetch(&self, lines: &[Line], hash: u64) {
        if self.layout.lines_per_key == 1 {
            prefetch_line(lines, self.layout.probe(hash, 0));
        } else {
            self.prefetch_many_lines(lines, hash);
        }
    }

    #[inline(never)]
    fn prefetch_many_lines(&self, lines: &[Line], hash: u64) {
        self.layout.probes_of(hash).for_each(|probe| prefetch_line(lines, probe));
    }

    /// [`has`](Self::has) for each hash.
    pub fn has_each(self, lines: &[Line], hashes: &[u64], answers: &mut [bool]) {
        self.for_each(
            lines,
            hashes,
            answers,
            #[inline(always)]
            |prober, lines, probe| prober.has_probe(lines, probe),
        );
    }

    /// [`set`](Self::set) for each hash.
    pub fn set_each(self, lines: &mut [Line], hashes: &[u64], answers: &mut [bool]) {
        self.for_each(
            lines,
            hashes,
            answers,
            #[inline(always)]
            |prober, lines, probe| prober.set_probe(lines, probe),
        );
    }

    /// Answers, for each hash, whether `visit` gave `true` for all its probes.
    ///
    /// Each probe is computed and prefetched early, and waits in a ring buffer until its turn. This
    /// also helps inserts: some CPUs delay every load until the addresses of earlier stores are
    /// known, and an address from the buffer is known at once, with no multiplication to wait for.
    #[inline(always)]
    fn for_each<L: AsRef<[Line]>>(
        self,
        mut lines: L,
        hashes: &[u64],
        answers: &mut [bool],
        visit: impl Fn(&Self, &mut L, Probe) -> bool,
    ) {
        answers.fill(true);
        self.kernel.run(
            #[inline(always)]
            move |kernel| {
                let (prober, layout) = (Self { kernel, ..self }, self.layout);
                let (first, later) = hashes.split_at(hashes.len().min(LOOKAHEAD));
                let (earlier, last) = answers.split_at_mut(later.len());
                for round in 0..layout.lines_per_key {
                    let mut ring = [Probe::default(); LOOKAHEAD];
                    for (probe, &hash) in ring.iter_mut().zip(first) {
                        *probe = layout.probe(hash, round);
                        prefetch_line(lines.as_ref(), *probe);
                    }
                    for (index, (&hash, answer)) in later.iter().zip(&mut *earlier).enumerate() {
                        let ahead = layout.probe(hash, round);
                        prefetch_line(lines.as_ref(), ahead);
                        let probe = mem::replace(&mut ring[index % LOOKAHEAD], ahead);
                        *answer &= visit(&prober, &mut lines, probe);
                    }
                    for (index, answer) in (later.len()..).zip(&mut *last) {
                        *answer &= visit(&prober, &mut lines, ring[index % LOOKAHEAD]);
                    }
                }
            },
        );
    }
}

#[inline(always)]
fn prefetch_line(lines: &[Line], probe: Probe) {
    prefetch(lines.as_ptr().wrapping_add(probe.line));
}
