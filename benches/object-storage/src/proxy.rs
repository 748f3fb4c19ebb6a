//! A proxy on 127.0.0.1 that delays each request, and counts them.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::{sleep, spawn};
use std::time::Duration;

const DELAY: Duration = Duration::from_millis(10);

pub static REQUESTS: AtomicU64 = AtomicU64::new(0);
/// What the server has sent, headers included.
pub static BYTES: AtomicU64 = AtomicU64::new(0);

/// Starts it before the server at `url`, and returns its own.
pub fn start(url: &str) -> io::Result<String> {
    let server = url.trim_start_matches("http://").to_owned();
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}", listener.local_addr()?);
    spawn(move || -> io::Result<()> {
        loop {
            let (client, server) = (listener.accept()?.0, TcpStream::connect(&server)?);
            let (from, to) = (client.try_clone()?, server.try_clone()?);
            spawn(move || pass_on(from, to, delay_if_a_request_starts));
            spawn(move || pass_on(server, client, count_bytes));
        }
    });
    Ok(url)
}

/// A client sends a request only after the last answer, so each starts a read of its own.
fn delay_if_a_request_starts(bytes: &[u8]) {
    if ["GET ", "HEAD ", "PUT ", "POST ", "DELETE "]
        .iter()
        .any(|it| bytes.starts_with(it.as_bytes()))
    {
        REQUESTS.fetch_add(1, Relaxed);
        sleep(DELAY);
    }
}

fn count_bytes(bytes: &[u8]) {
    BYTES.fetch_add(bytes.len() as u64, Relaxed);
}

fn pass_on(mut from: TcpStream, mut to: TcpStream, look: fn(&[u8])) -> io::Result<()> {
    to.set_nodelay(true)?;
    let mut buffer = vec![0; 256 << 10];
    while let Ok(len @ 1..) = from.read(&mut buffer) {
        look(&buffer[..len]);
        to.write_all(&buffer[..len])?;
    }
    to.shutdown(Shutdown::Write)
}
