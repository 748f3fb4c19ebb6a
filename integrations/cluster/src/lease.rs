//! How a writer knows that a build is under way, and when one has been killed.
//!
//! From its first item to its end, a build keeps its generation listed in a hash that expires
//! unless it is renewed. While that hash exists, adds wait. A lease that runs out proves nothing,
//! since the build may only be slow, so a writer then [cancels](crate::catalog::Catalog::cancel) it.
//! A build that is still reading its input is not listed and cannot be cancelled. So a lease that has
//! gone is never renewed, and a build gives up if it lacks its own once it is listed.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use redis::cmd;

use crate::exchange::Request;
use crate::replicas::Confirm;
use crate::servers::Servers;
use crate::{Address, Error};

const LEASE_MS: u64 = 10_000;
const RENEW_EVERY: Duration = Duration::from_secs(2);

/// Once a script has written, it may add to a server at `maxmemory`. Hence the `HDEL`.
const HOLD: &str = "
    if redis.call('HDEL', KEYS[1], ARGV[1]) == 0 and ARGV[3] == 'renew' then return end
    redis.call('HSET', KEYS[1], ARGV[1], '')
    redis.call('PEXPIRE', KEYS[1], ARGV[2])";

/// The hash of one filter's leases.
#[derive(Clone)]
pub(crate) struct Leases {
    key: String,
}

/// A build's lease. A thread renews it until it is dropped.
pub(crate) struct Lease {
    stop: Sender<()>,
    renewer: Option<JoinHandle<()>>,
}

impl Leases {
    /// The hash tag puts them on the node that has the filter's layouts.
    pub fn new(name: &str, layout_key: &str) -> Self {
        Self { key: format!("{name}:leases:{{{layout_key}}}") }
    }

    pub fn take(
        &self,
        servers: &mut Servers,
        address: &Address,
        generation: &str,
    ) -> Result<Lease, Error> {
        // The thread tries again in any case, and must not hold up the end of a build.
        let mut own_servers = Servers::connect(&address.clone().with_patience(RENEW_EVERY))?;
        self.hold(servers, generation, "take")?;
        let (leases, generation) = (self.clone(), generation.to_owned());
        let (stop, stopped) = mpsc::channel();
        let renewer = thread::spawn(move || {
            // Failures are ignored: at worst the build is cancelled, or writers wait a little longer.
            while stopped.recv_timeout(RENEW_EVERY) == Err(RecvTimeoutError::Timeout) {
                let _renewed = leases.hold(&mut own_servers, &generation, "renew");
            }
            let _released = leases.release(&mut own_servers, &generation);
        });
        Ok(Lease { stop, renewer: Some(renewer) })
    }

    pub fn any_held(&self, servers: &mut Servers) -> Result<bool, Error> {
        let request = Request::new(&self.key, &[cmd("EXISTS").arg(&self.key)]);
        servers.run_one(request, Confirm::Primary).map(|(exists,)| exists)
    }

    pub fn release(&self, servers: &mut Servers, generation: &str) -> Result<(), Error> {
        let request = Request::new(&self.key, &[cmd("HDEL").arg((&self.key, generation))]);
        servers.run_one(request, Confirm::Primary)
    }

    pub fn is_held(&self, servers: &mut Servers, generation: &str) -> Result<bool, Error> {
        let request = Request::new(&self.key, &[cmd("HEXISTS").arg((&self.key, generation))]);
        servers.run_one(request, Confirm::Primary).map(|(exists,)| exists)
    }

    fn hold(&self, servers: &mut Servers, generation: &str, how: &str) -> Result<(), Error> {
        let arguments = (HOLD, 1, &self.key, generation, LEASE_MS, how);
        servers.run_one(Request::new(&self.key, &[cmd("EVAL").arg(arguments)]), Confirm::Primary)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let _told = self.stop.send(());
        let _ended = self.renewer.take().map(JoinHandle::join);
    }
}
