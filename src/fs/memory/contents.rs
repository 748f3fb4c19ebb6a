//! The bytes of one file in memory: as they are now, and as far as they have been synced.

/// A power cut keeps or loses each sector of an unsynced write on its own.
const SECTOR_BYTES: usize = 512;

#[derive(Clone, Default)]
pub(super) struct Contents {
    pub current: Vec<u8>,
    pub durable: Vec<u8>,
    pub unsynced: Vec<Change>,
}

#[derive(Clone)]
pub(super) enum Change {
    Write(usize, Vec<u8>),
    SetLen(usize),
}

impl Change {
    pub fn apply(&self, bytes: &mut Vec<u8>) {
        match self {
            Self::SetLen(len) => bytes.resize(*len, 0),
            Self::Write(_, new) if new.is_empty() => {}
            Self::Write(at, new) => {
                bytes.resize(bytes.len().max(at + new.len()), 0);
                bytes[*at..at + new.len()].copy_from_slice(new);
            }
        }
    }
}

impl Contents {
    pub fn after_power_cut(&self, rng: &mut fastrand::Rng, share: f64, junk_share: f64) -> Vec<u8> {
        let mut bytes = self.durable.clone();
        for change in &self.unsynced {
            let Change::Write(start, written) = change else {
                (rng.f64() < share).then(|| change.apply(&mut bytes));
                continue;
            };
            let (first, rest) =
                written.split_at(written.len().min(SECTOR_BYTES - start % SECTOR_BYTES));
            let mut at = *start;
            for sector in [first].into_iter().chain(rest.chunks(SECTOR_BYTES)) {
                if rng.f64() < share {
                    Change::Write(at, sector.to_vec()).apply(&mut bytes);
                } else if rng.f64() < junk_share {
                    let pairs = bytes.iter_mut().skip(at).zip(sector);
                    pairs.filter(|(old, new)| *old != *new).for_each(|(old, _)| *old = rng.u8(..));
                }
                at += sector.len();
            }
        }
        bytes
    }
}
