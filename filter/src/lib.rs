//! Fast Bloom and Ribbon filters.
