//! The skipstone and sstdump programs.
