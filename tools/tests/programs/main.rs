//! Tests of the two programs and the key-file reader, one module a scenario.

mod key_files;
