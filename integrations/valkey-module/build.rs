//! Keeps the module's code in memory if the server unloads it after a failed start. The server keeps the
//! setting `skipstone.max-filter-bytes` even then, and that points into the code.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    }
}
