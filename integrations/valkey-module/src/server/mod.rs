//! The server's C interface, behind safe types: loading the module, one `call` of a command, and
//! the `data_type` through which the server saves, copies and frees a filter.
//!
//! It needs the interface of Redis 7.0, and uses the few later additions only where they exist.
#![allow(unsafe_code)]

/// A function of the server's interface, which is a pointer that loading the module has filled in.
macro_rules! api {
    ($name:ident) => {{ valkey_module::raw::$name }.expect("the server is Redis 7.0 or later")};
}

mod call;
mod data_type;

use std::ffi::{CString, c_int};
use std::sync::OnceLock;
use std::sync::atomic::AtomicI64;

use valkey_module::alloc::ValkeyAlloc;
use valkey_module::configuration::ConfigurationFlags;
use valkey_module::{Context, Status, ValkeyString, raw};

pub use self::call::Call;
use self::data_type::FILTER_TYPE;
use crate::commands::{COMMANDS, Command};

const DEFAULT_MAX_FILTER_BYTES: i64 = 256 << 20;

/// The setting `skipstone.max-filter-bytes`.
static MAX_FILTER_BYTES: AtomicI64 = AtomicI64::new(DEFAULT_MAX_FILTER_BYTES);

/// Valkey's test for a client that replays commands, which knows of slot migration.
static MUST_OBEY_CLIENT: OnceLock<ClientTest> = OnceLock::new();
type ClientTest = unsafe extern "C" fn(*mut raw::RedisModuleCtx) -> c_int;

mod entry {
    #![allow(missing_docs, clippy::undocumented_unsafe_blocks, reason = "in the macro's code")]

    use super::{
        ConfigurationFlags, DEFAULT_MAX_FILTER_BYTES, FILTER_TYPE, MAX_FILTER_BYTES, ValkeyAlloc,
        start,
    };

    valkey_module::valkey_module! {
        name: "skipstone",
        version: 1,
        allocator: (ValkeyAlloc, ValkeyAlloc),
        data_types: [FILTER_TYPE],
        init: start,
        commands: [],
        configurations: [
            i64: [[
                "max-filter-bytes", &MAX_FILTER_BYTES, DEFAULT_MAX_FILTER_BYTES, 1024, i64::MAX,
                ConfigurationFlags::MEMORY, None
            ]],
            string: [],
            bool: [],
            enum: [],
            module_args_as_configuration: false,
        ]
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

    if COMMANDS.iter().all(|command| register(context, command)) {
        return Status::Ok;
    }
    context.log_warning("another module already provides the BF.* commands");
    Status::Err
}

/// The crate's own way to register a command would copy or count a reference to every argument.
fn register(context: &Context, command: &Command) -> bool {
    let (flags, category) =
        if command.writes { ("write deny-oom", "write") } else { ("readonly", "read") };
    let speed = if command.is_fast { " fast" } else { "" };
    let [flags, categories] = [flags, category]
        .map(|words| CString::new(format!("{words}{speed}")).expect("words without NUL"));
    let (ctx, name) = (context.ctx, command.name.as_ptr());
    // SAFETY: the context is loading the module, and the server copies the strings. The command is
    // looked up only once it exists.
    unsafe {
        let create = api!(RedisModule_CreateCommand);
        if create(ctx, name, Some(call::dispatch), flags.as_ptr(), 1, 1, 1) != Status::Ok as c_int {
            return false;
        }
        if let Some(set_categories) = { raw::RedisModule_SetCommandACLCategories } {
            set_categories(api!(RedisModule_GetCommand)(ctx, name), categories.as_ptr());
        }
    }
    true
}
