//! Tells the server of each command: its arity, its key, its documentation and its ACL categories.
//!
//! The server then refuses a wrong number of arguments before a transaction runs, and knows which
//! commands a user who may only read a key can send.

use std::ffi::{CStr, CString, c_int};
use std::{mem, ptr};

use valkey_module::Status;
use valkey_module::raw::{self, RedisModuleCommand, RedisModuleCommandArg, RedisModuleCtx};

use super::call;
use crate::commands::{COMMANDS, Command};
use crate::syntax::{Argument, Kind, arity};

const OK: c_int = Status::Ok as c_int;

/// Registers every command, or says why not. The crate's own way to do so would copy or count a
/// reference to every argument of every call.
///
/// # Safety
/// `ctx` must be the context that is loading the module.
pub(super) unsafe fn commands(ctx: *mut RedisModuleCtx) -> Result<(), &'static str> {
    // SAFETY: the server copies the strings, and a command is looked up only once it exists.
    unsafe {
        // Modules can use categories from Redis 7.2, and add their own from Redis 7.4 or Valkey 8.
        let has_bloom_category = { raw::RedisModule_AddACLCategory }
            .is_some_and(|add_category| add_category(ctx, c"bloom".as_ptr()) == OK);
        for command in &COMMANDS {
            let (flags, category) =
                if command.writes { ("write deny-oom", "write") } else { ("readonly", "read") };
            let speed = if command.is_fast { " fast" } else { "" };
            let bloom = if has_bloom_category { " bloom" } else { "" };
            let [flags, categories] = [[flags, speed, ""], [category, speed, bloom]]
                .map(|words| CString::new(words.concat()).expect("words without NUL"));

            let (name, create) = (command.name.as_ptr(), api!(RedisModule_CreateCommand));
            if create(ctx, name, Some(call::dispatch), flags.as_ptr(), 1, 1, 1) != OK {
                return Err("another module already provides the BF.* commands");
            }
            let handle = api!(RedisModule_GetCommand)(ctx, name);
            let is_categorised = { raw::RedisModule_SetCommandACLCategories }
                .is_none_or(|set_categories| set_categories(handle, categories.as_ptr()) == OK);
            if !is_categorised || describe(handle, command) != OK {
                return Err("the server refused the description of a BF.* command");
            }
        }
    }
    Ok(())
}

/// # Safety
/// `handle` must be that of a command of this module.
unsafe fn describe(handle: *mut RedisModuleCommand, command: &Command) -> c_int {
    let version = raw::RedisModuleCommandInfoVersion {
        version: 1,
        sizeof_historyentry: size_of::<raw::RedisModuleCommandHistoryEntry>(),
        sizeof_keyspec: size_of::<raw::RedisModuleCommandKeySpec>(),
        sizeof_arg: size_of::<RedisModuleCommandArg>(),
    };
    let key_use = if command.writes {
        raw::REDISMODULE_CMD_KEY_RW | raw::REDISMODULE_CMD_KEY_INSERT
    } else {
        raw::REDISMODULE_CMD_KEY_RO | raw::REDISMODULE_CMD_KEY_ACCESS
    };
    // SAFETY: a key spec of zeros ends the list.
    let mut keys: [raw::RedisModuleCommandKeySpec; 2] = unsafe { mem::zeroed() };
    keys[0].flags = key_use.into();
    keys[0].begin_search_type = raw::RedisModuleKeySpecBeginSearchType_REDISMODULE_KSPEC_BS_INDEX;
    keys[0].bs.index.pos = 1;

    let mut lists = Vec::new();
    let info = raw::RedisModuleCommandInfo {
        version: &version,
        summary: command.summary.as_ptr(),
        complexity: command.complexity.as_ptr(),
        since: ptr::null(),
        history: ptr::null_mut(),
        tips: ptr::null(),
        arity: arity(command.arguments),
        key_specs: keys.as_mut_ptr(),
        args: list_of(command.arguments, &mut lists),
    };
    // SAFETY: all that `info` points to is alive, and the server copies it.
    unsafe { api!(RedisModule_SetCommandInfo)(handle, &info) }
}

/// The arguments as the server takes them, in memory that `lists` keeps.
fn list_of(
    arguments: &[Argument],
    lists: &mut Vec<Vec<RedisModuleCommandArg>>,
) -> *mut RedisModuleCommandArg {
    // SAFETY: its fields are numbers and pointers. With all of them zero, it ends a list.
    let end: RedisModuleCommandArg = unsafe { mem::zeroed() };
    let convert = |argument: &Argument| {
        let mut subargs = ptr::null_mut();
        let type_ = match argument.kind {
            Kind::Key => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_KEY,
            Kind::String => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_STRING,
            Kind::Integer => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_INTEGER,
            Kind::Double => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_DOUBLE,
            Kind::Token => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_PURE_TOKEN,
            Kind::OneOf(choices) => {
                subargs = list_of(choices, lists);
                raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_ONEOF
            }
        };
        let optional = if argument.is_optional { raw::REDISMODULE_CMD_ARG_OPTIONAL } else { 0 };
        let multiple = if argument.repeats { raw::REDISMODULE_CMD_ARG_MULTIPLE } else { 0 };
        RedisModuleCommandArg {
            name: argument.name.as_ptr(),
            type_,
            key_spec_index: if matches!(argument.kind, Kind::Key) { 0 } else { -1 },
            token: argument.token.map_or(ptr::null(), CStr::as_ptr),
            flags: (optional | multiple) as c_int,
            subargs,
            ..end
        }
    };
    let list = arguments.iter().map(convert).chain([end]).collect();
    lists.push_mut(list).as_mut_ptr()
}
