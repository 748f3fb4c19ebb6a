//! The server's C interface, behind safe types: loading the module, one `call` of a command, the
//! `data_type` through which the server saves, copies and frees a filter, and the `allocator`.
//!
//! It needs the interface of Redis 7.0, and uses the few later additions only where they exist.
#![allow(unsafe_code)]

/// A function of the server's interface, which is a pointer that loading the module has filled in.
macro_rules! api {
    ($name:ident) => {{ valkey_module::raw::$name }.expect("the server is Redis 7.0 or later")};
}

mod allocator;
mod call;
mod data_type;
mod limit;
mod register;

use std::ffi::c_int;
use std::sync::OnceLock;

use valkey_module::{Context, Status, ValkeyString, raw};

use self::allocator::ServerAllocator;
pub use self::call::Call;
use self::data_type::FILTER_TYPE;

/// Valkey's test for a client that replays commands, which knows of slot migration.
static MUST_OBEY_CLIENT: OnceLock<ClientTest> = OnceLock::new();
type ClientTest = unsafe extern "C" fn(*mut raw::RedisModuleCtx) -> c_int;

mod entry {
    #![allow(missing_docs, clippy::undocumented_unsafe_blocks, reason = "in the macro's code")]

    use super::{FILTER_TYPE, ServerAllocator, start};

    // Clients look for RedisBloom's name. Its version 2.4.4 is the first with all these commands.
    valkey_module::valkey_module! {
        name: "bf",
        version: 20_404,
        allocator: (ServerAllocator, ServerAllocator),
        data_types: [FILTER_TYPE],
        init: start,
        commands: [],
    }
}

fn start(context: &Context, arguments: &[ValkeyString]) -> Status {
    if !arguments.is_empty() {
        context
            .log_warning("the module takes no arguments; set skipstone.max-filter-bytes instead");
        return Status::Err;
    }
    // Memory that the server does not hand out would escape `maxmemory`.
    skipstone_filter::memory::use_global_allocator();

    let mut options =
        raw::REDISMODULE_OPTIONS_HANDLE_IO_ERRORS | raw::REDISMODULE_OPTIONS_HANDLE_REPL_ASYNC_LOAD;
    let mut must_obey: Option<ClientTest> = None;
    // SAFETY: the server writes the named function's address, if it has one, and that is its type.
    unsafe {
        let name = c"ValkeyModule_MustObeyClient";
        api!(RedisModule_GetApi)(name.as_ptr(), (&raw mut must_obey).cast());
    }
    if let Some(must_obey) = must_obey {
        MUST_OBEY_CLIENT.get_or_init(|| must_obey);
        options |= raw::VALKEYMODULE_OPTIONS_HANDLE_ATOMIC_SLOT_MIGRATION;
    }
    // SAFETY: the context is the one that is loading the module.
    unsafe { api!(RedisModule_SetModuleOptions)(context.ctx, options as c_int) };

    // SAFETY: as above.
    if let Err(cause) = unsafe { register::commands(context.ctx) } {
        context.log_warning(cause);
        return Status::Err;
    }
    limit::register()
}
