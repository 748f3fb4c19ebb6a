//! Making requests. `object_store` is asynchronous and the store is not, so requests run on threads of
//! their own, and callers wait for them.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;

use crate::failure::Failure;
use crate::pieces::{Need, Piece, Pieces};

const SHORT_BODY_WAITS_MS: [u64; 3] = [100, 300, 900];
const MAX_THREADS: usize = 4;

/// Where a backup's objects are.
#[derive(Clone)]
pub struct Location {
    pub url: String,
    pub prefix: Path,
    pub connect: Arc<dyn Fn() -> object_store::Result<Arc<dyn ObjectStore>> + Send + Sync>,
}

/// What has been read from object storage. A request that was tried again counts once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// The requests that were started.
    pub requests: u64,
    /// The bytes that they asked for.
    pub bytes: u64,
}

pub struct Client {
    pub location: Location,
    pub traffic: Mutex<Traffic>,
    requests_in_flight: usize,
    /// `None` until the first request.
    connection: Mutex<Option<Arc<Connection>>>,
}

/// All that belongs to one process. A forked child has none of the threads, and makes its own.
pub struct Connection {
    process: u32,
    /// `None` only while it is dropped.
    runtime: Option<Runtime>,
    fetcher: Arc<Fetcher>,
    pieces: Mutex<Pieces>,
}

struct Fetcher {
    store: Arc<dyn ObjectStore>,
    permits: Semaphore,
    /// How many reads have run out of tries, and why the last did.
    failures: Mutex<(u64, Option<Failure>)>,
}

impl Client {
    pub fn new(location: Location, requests_in_flight: usize) -> Arc<Self> {
        let (traffic, connection) = Default::default();
        Arc::new(Self { location, traffic, requests_in_flight, connection })
    }

    pub fn path_of(&self, object: &str) -> Path {
        self.location.prefix.clone().join(object)
    }

    pub fn connection(&self) -> io::Result<Arc<Connection>> {
        let (mut current, process) = (self.connection.lock(), std::process::id());
        if let Some(connection) = current.as_ref().filter(|it| it.process == process) {
            return Ok(connection.clone());
        }
        let fetcher = Arc::new(Fetcher {
            store: (self.location.connect)()
                .map_err(|error| io::Error::other(format!("check the AWS_ variables: {error}")))?,
            permits: Semaphore::new(self.requests_in_flight),
            failures: Mutex::default(),
        });
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads((cores / 2).clamp(1, MAX_THREADS))
            .thread_name("skipstone-s3")
            .enable_all()
            .build()?;
        let connection =
            Connection { process, runtime: Some(runtime), fetcher, pieces: Mutex::default() };
        Ok(current.insert(Arc::new(connection)).clone())
    }

    /// Makes the requests of `work`, and waits for its result.
    pub fn run<T: Send + 'static, F: Future<Output = Result<T, Failure>> + Send + 'static>(
        &self,
        work: impl FnOnce(Arc<dyn ObjectStore>) -> F,
    ) -> io::Result<T> {
        let (connection, (sender, receiver)) = (self.connection()?, std::sync::mpsc::channel());
        let work = work(connection.fetcher.store.clone());
        connection.spawn(async move { drop(sender.send(work.await)) });
        Ok(receiver.recv().unwrap_or_else(|_| Err(abandoned()))?)
    }

    pub fn count_request(&self, bytes: u64) {
        let mut traffic = self.traffic.lock();
        (traffic.requests, traffic.bytes) = (traffic.requests + 1, traffic.bytes + bytes);
    }

    /// The pieces of `object` that make up `range`. Requests are started for those that are new.
    pub fn cover(
        &self,
        object: &Arc<str>,
        range: Range<u64>,
        need: Need,
    ) -> io::Result<Vec<Arc<Piece>>> {
        let connection = self.connection()?;
        let fetch = |piece: Arc<Piece>| {
            self.count_request(piece.range.end - piece.range.start);
            let (fetcher, path) = (connection.fetcher.clone(), self.path_of(object));
            let (failures_before, piece) = (fetcher.failures.lock().0, Answer(piece));
            connection.spawn(async move {
                let bytes = fetcher.fetch_in_turn(&path, &piece.0.range, failures_before).await;
                piece.give(bytes);
            });
        };
        Ok(connection.pieces().cover(object, range, need, fetch))
    }
}

impl Connection {
    pub fn pieces(&self) -> MutexGuard<'_, Pieces> {
        self.pieces.lock()
    }

    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.runtime.as_ref().expect("it is not being dropped").spawn(work);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let runtime = self.runtime.take().expect("it is dropped once");
        if self.process == std::process::id() {
            // A plain drop waits, which is forbidden if the caller is asynchronous itself.
            runtime.shutdown_background();
        } else {
            // The sockets are the parent's too, and its threads may have left their locks held.
            std::mem::forget((runtime, self.fetcher.clone()));
        }
    }
}

impl Fetcher {
    /// If another read runs out of tries while this one waits for its turn, it fails with that one.
    /// Otherwise a large batch would wait for a dead server many times over.
    async fn fetch_in_turn(
        &self,
        path: &Path,
        range: &Range<u64>,
        failures_before: u64,
    ) -> Result<Box<[u8]>, Failure> {
        let _turn = self.permits.acquire().await;
        if let (count, Some(failure)) = &*self.failures.lock()
            && *count > failures_before
        {
            return Err(failure.clone());
        }
        self.fetch(path, range).await.inspect_err(|failure| {
            if failure.kind != ErrorKind::NotFound {
                let mut failures = self.failures.lock();
                *failures = (failures.0 + 1, Some(failure.clone()));
            }
        })
    }

    async fn fetch(&self, path: &Path, range: &Range<u64>) -> Result<Box<[u8]>, Failure> {
        let bytes = until_whole(|| self.store.get_range(path, range.clone())).await?;
        if bytes.len() as u64 != range.end - range.start {
            return Err(Failure::other("the object is shorter than the table that was uploaded"));
        }
        // A copy, since the bytes may be a small part of a large buffer.
        Ok(bytes[..].into())
    }
}

/// Asks again if a body ends early though its connection is sound. `object_store` retries all else.
pub async fn until_whole<T, F: Future<Output = object_store::Result<T>>>(
    request: impl Fn() -> F,
) -> object_store::Result<T> {
    for wait_ms in SHORT_BODY_WAITS_MS {
        match request().await {
            Err(object_store::Error::Generic { store: "GetResult", .. }) => {
                tokio::time::sleep(Duration::from_millis(wait_ms)).await;
            }
            outcome => return outcome,
        }
    }
    request().await
}

/// Sees to it that a piece gets an answer, even if its request panics.
struct Answer(Arc<Piece>);

impl Answer {
    fn give(self, bytes: Result<Box<[u8]>, Failure>) {
        self.0.bytes.get_or_init(|| bytes);
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        self.0.bytes.get_or_init(|| Err(abandoned()));
    }
}

fn abandoned() -> Failure {
    Failure::other("the request ended with no answer")
}
