//! The setting `skipstone.max-filter-bytes`.

use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::{AtomicI64, Ordering};

use valkey_module::configuration::{ConfigurationFlags, register_i64_configuration};
use valkey_module::{Context, Status, raw};

const DEFAULT_BYTES: i64 = 256 << 20;
const LEAST_BYTES: i64 = 1024;

static MAX_FILTER_BYTES: AtomicI64 = AtomicI64::new(DEFAULT_BYTES);

/// How large a filter may become. What is replayed has no limit, because it has already been
/// accepted, and to refuse it here would lose its items.
pub(super) fn max_filter_bytes(is_replay: bool) -> usize {
    let limit = usize::try_from(MAX_FILTER_BYTES.load(Ordering::Relaxed));
    limit.ok().filter(|_| !is_replay).unwrap_or(usize::MAX)
}

/// Adds the setting, with any value that the server was started with. It cannot be taken back, so
/// this must be the last step of loading.
///
/// The server puts a module's name before its settings, and `bf` is also the name of other modules,
/// whose settings differ. So this one is made in a context of its own, named `skipstone`.
pub(super) fn register() -> Status {
    // SAFETY: a context for no client belongs to no module until it is named. The server keeps that
    // name for the setting, which does not refer to the context.
    unsafe {
        let ctx = api!(RedisModule_GetThreadSafeContext)(ptr::null_mut());
        let interface = raw::REDISMODULE_APIVER_1 as _;
        api!(RedisModule_SetModuleAttribs)(ctx, c"skipstone".as_ptr(), 1, interface);
        register_i64_configuration(
            &Context::new(ctx),
            "max-filter-bytes",
            &MAX_FILTER_BYTES,
            DEFAULT_BYTES,
            LEAST_BYTES,
            i64::MAX,
            ConfigurationFlags::MEMORY,
            None,
            None,
        );
        let loaded = api!(RedisModule_LoadConfigs)(ctx);
        api!(RedisModule_FreeThreadSafeContext)(ctx);
        if loaded == Status::Ok as c_int { Status::Ok } else { Status::Err }
    }
}
