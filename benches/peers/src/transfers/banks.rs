//! Each engine's serializable transactions, tuned as in [`engines`](crate::engines).

use std::path::Path;

use anyhow::{Context, Result};
use fjall::config::{HashRatioPolicy, PinningPolicy};
use fjall::{OptimisticTxDatabase, OptimisticTxKeyspace, PersistMode, Readable};
use itertools::Itertools;
use redb::{ReadableDatabase, ReadableTable};
use skipstone::Durability;

use super::{Account, OPENING_BALANCE, account};
use crate::engines::lmdb::Lmdb;
use crate::engines::redb::{Redb, TABLE};
use crate::engines::{BATCH, Engine};
use crate::plan::{Contender, Setup};

/// A store of accounts.
pub trait Bank: Sync {
    /// Moves 1 from one account to another, and tries again after a conflict.
    fn transfer(&self, from: &Account, to: &Account) -> Result<()>;

    /// Every account's balance, by number.
    fn balances(&self) -> Result<Vec<i64>>;

    /// Waits for background work, so that it does not run in another engine's round.
    fn settle(&self) -> Result<()> {
        Ok(())
    }
}

pub fn balance(value: &[u8]) -> i64 {
    i64::from_le_bytes(value.try_into().expect("a balance has 8 bytes"))
}

/// The new values of two accounts that held these.
fn moved<V: AsRef<[u8]>>(from: Option<V>, to: Option<V>) -> Result<[[u8; 8]; 2]> {
    let (from, to) = from.zip(to).context("an account is missing")?;
    Ok([balance(from.as_ref()) - 1, balance(to.as_ref()) + 1].map(i64::to_le_bytes))
}

fn each_balance(accounts: u64, get: impl Fn(&Account) -> Result<Option<i64>>) -> Result<Vec<i64>> {
    (0..accounts).map(|number| get(&account(number))?.context("an account is missing")).collect()
}

/// Opens each engine, Skipstone first, with all accounts in its tables.
pub fn open_all(dir: &Path, setup: &Setup) -> Result<Vec<(&'static str, Box<dyn Bank>)>> {
    let accounts = (0..setup.entries).map(account).sorted().collect_vec();
    let folder = |name: &str| std::fs::create_dir(dir.join(name)).map(|()| dir.join(name));
    let opening = OPENING_BALANCE.to_le_bytes();
    let pairs = || accounts.iter().map(|account| (&account[..], &opening[..]));

    let durability = if setup.synced { Durability::Synced } else { Durability::Buffered };
    let db = skipstone::Db::builder(folder("skipstone")?).durability(durability).open()?;
    let keyspace = db.keyspace("accounts")?;
    keyspace.ingest(pairs())?;

    let fjall = FjallBank::open(&folder("fjall")?, setup)?;
    for some in accounts.chunks(BATCH) {
        let mut tx = fjall.db.write_tx()?.durability(Some(PersistMode::Buffer));
        some.iter().for_each(|account| tx.insert(&fjall.keyspace, account, opening));
        tx.commit()??;
    }
    fjall.keyspace.inner().rotate_memtable_and_wait()?;

    let lmdb = Lmdb::open(&folder("lmdb")?, Contender::Lmdb, setup)?;
    lmdb.write_batch(pairs())?;
    let redb = Redb::open(&folder("redb")?, Contender::Redb, setup)?;
    redb.write_batch(pairs())?;
    redb.write_out()?;
    let banks: Vec<(_, Box<dyn Bank>)> = vec![
        ("Skipstone", Box::new((db, keyspace, *setup))),
        #[cfg(feature = "rocksdb")]
        ("RocksDB", Box::new(rocks::RocksdbBank::open(&folder("rocksdb")?, setup, pairs())?)),
        ("fjall", Box::new(fjall)),
        ("LMDB", Box::new((lmdb, *setup))),
        ("redb", Box::new((redb, *setup))),
    ];
    // Reading every account fills the caches.
    banks.iter().try_for_each(|(_, bank)| bank.balances().map(drop))?;
    Ok(banks)
}

impl Bank for (skipstone::Db, skipstone::Keyspace, Setup) {
    fn transfer(&self, from: &Account, to: &Account) -> Result<()> {
        let (db, accounts, _) = self;
        db.transact(|tx| {
            let [paid, received] = moved(tx.get(accounts, from)?, tx.get(accounts, to)?)?;
            tx.insert(accounts, from, paid);
            tx.insert(accounts, to, received);
            Ok(())
        })
    }

    fn balances(&self) -> Result<Vec<i64>> {
        each_balance(self.2.entries, |account| Ok(self.1.get_with(account, balance)?))
    }

    fn settle(&self) -> Result<()> {
        Ok(self.0.wait_until_idle()?)
    }
}

struct FjallBank {
    keyspace: OptimisticTxKeyspace,
    db: OptimisticTxDatabase,
    setup: Setup,
}

impl FjallBank {
    fn open(dir: &Path, setup: &Setup) -> Result<Self> {
        let db =
            OptimisticTxDatabase::builder(dir).cache_size(setup.cache_bytes() as u64).open()?;
        let keyspace = db.keyspace("accounts", || {
            fjall::KeyspaceCreateOptions::default()
                .max_memtable_size(Setup::MEMTABLE_BYTES as u64)
                .data_block_hash_ratio_policy(HashRatioPolicy::all(1.33))
                .filter_block_pinning_policy(PinningPolicy::all(true))
                .index_block_pinning_policy(PinningPolicy::all(true))
        })?;
        Ok(Self { keyspace, db, setup: *setup })
    }
}

impl Bank for FjallBank {
    fn transfer(&self, from: &Account, to: &Account) -> Result<()> {
        let persist = if self.setup.synced { PersistMode::SyncData } else { PersistMode::Buffer };
        loop {
            let mut tx = self.db.write_tx()?.durability(Some(persist));
            let [paid, received] =
                moved(tx.get(&self.keyspace, from)?, tx.get(&self.keyspace, to)?)?;
            tx.insert(&self.keyspace, from, paid);
            tx.insert(&self.keyspace, to, received);
            if tx.commit()?.is_ok() {
                return Ok(());
            }
        }
    }

    fn balances(&self) -> Result<Vec<i64>> {
        each_balance(self.setup.entries, |account| {
            Ok(self.keyspace.get(account)?.as_deref().map(balance))
        })
    }
}

impl Bank for (Lmdb, Setup) {
    fn transfer(&self, from: &Account, to: &Account) -> Result<()> {
        let Lmdb { table, env } = &self.0;
        let mut txn = env.write_txn()?;
        let [paid, received] = moved(table.get(&txn, from)?, table.get(&txn, to)?)?;
        table.put(&mut txn, from, &paid)?;
        table.put(&mut txn, to, &received)?;
        Ok(txn.commit()?)
    }

    fn balances(&self) -> Result<Vec<i64>> {
        let txn = self.0.env.read_txn()?;
        each_balance(self.1.entries, |account| Ok(self.0.table.get(&txn, account)?.map(balance)))
    }
}

impl Bank for (Redb, Setup) {
    fn transfer(&self, from: &Account, to: &Account) -> Result<()> {
        let mut txn = self.0.0.begin_write()?;
        if !self.1.synced {
            txn.set_durability(redb::Durability::None)?;
        }
        let mut table = txn.open_table(TABLE)?;
        let get = |account: &Account| {
            table.get(&account[..]).map(|found| found.map(|it| balance(it.value()).to_le_bytes()))
        };
        let [paid, received] = moved(get(from)?, get(to)?)?;
        table.insert(&from[..], &paid[..])?;
        table.insert(&to[..], &received[..])?;
        drop(table);
        Ok(txn.commit()?)
    }

    fn balances(&self) -> Result<Vec<i64>> {
        let table = self.0.0.begin_read()?.open_table(TABLE)?;
        each_balance(self.1.entries, |account| {
            Ok(table.get(&account[..])?.map(|it| balance(it.value())))
        })
    }
}

#[cfg(feature = "rocksdb")]
mod rocks {
    use rocksdb::{
        ErrorKind, OptimisticTransactionDB, OptimisticTransactionOptions,
        WriteBatchWithTransaction, WriteOptions,
    };

    use super::{Account, Bank, Contender, Path, Result, Setup, balance, each_balance, moved};
    use crate::engines::Pair;
    use crate::engines::rocksdb::{options, stop_counting};

    pub struct RocksdbBank {
        db: OptimisticTransactionDB,
        // Made once: the calls without options allocate a set each time.
        read: rocksdb::ReadOptions,
        write: WriteOptions,
        transaction: OptimisticTransactionOptions,
        accounts: u64,
    }

    impl RocksdbBank {
        pub fn open<'a>(
            dir: &Path,
            setup: &Setup,
            pairs: impl Iterator<Item = Pair<'a>>,
        ) -> Result<Self> {
            let db = OptimisticTransactionDB::open(&options(Contender::RocksdbCache, setup)?, dir)?;
            let mut batch = WriteBatchWithTransaction::<true>::default();
            pairs.for_each(|(key, value)| batch.put(key, value));
            db.write(batch).and_then(|()| db.flush())?;
            let mut write = WriteOptions::default();
            write.set_sync(setup.synced);
            let (read, transaction) = Default::default();
            Ok(Self { db, read, write, transaction, accounts: setup.entries })
        }
    }

    impl Bank for RocksdbBank {
        fn transfer(&self, from: &Account, to: &Account) -> Result<()> {
            stop_counting();
            loop {
                let tx = self.db.transaction_opt(&self.write, &self.transaction);
                let get = |account| tx.get_pinned_for_update_opt(account, true, &self.read);
                let [paid, received] = moved(get(from)?, get(to)?)?;
                tx.put(from, paid).and_then(|()| tx.put(to, received))?;
                match tx.commit() {
                    Err(error) if matches!(error.kind(), ErrorKind::Busy | ErrorKind::TryAgain) => {
                    }
                    committed => return Ok(committed?),
                }
            }
        }

        fn balances(&self) -> Result<Vec<i64>> {
            each_balance(self.accounts, |account| {
                Ok(self.db.get_pinned(account)?.as_deref().map(balance))
            })
        }
    }
}
