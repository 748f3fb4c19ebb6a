//! One run of a command: its arguments, its key, its reply, and what replicas are told of it.

use std::ffi::{CString, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::slice;

use valkey_module::raw::{self, RedisModuleCtx, RedisModuleKey, RedisModuleString};

use super::{FILTER_TYPE, MUST_OBEY_CLIENT, allocator, limit};
use crate::commands::{COMMANDS, Command};
use crate::reply::{Refusal, Reply, WRONG_TYPE};
use crate::value::Value;

/// A command in progress. Only [`dispatch`] makes one, so its pointers are good while it lives.
pub struct Call<'a> {
    ctx: *mut RedisModuleCtx,
    command: &'a Command,
    /// The arguments, from the key on.
    argv: &'a [*mut RedisModuleString],
    /// Null if the command only reads, and the key is missing.
    key: *mut RedisModuleKey,
}

/// What the server calls for every command.
pub(super) unsafe extern "C" fn dispatch(
    ctx: *mut RedisModuleCtx,
    argv: *mut *mut RedisModuleString,
    argc: c_int,
) -> c_int {
    // SAFETY: the server passes `argc` strings, and keeps them unchanged until we return.
    let (argv, args) = unsafe {
        let argv = slice::from_raw_parts(argv, argc as usize);
        (argv, argv.iter().map(|&arg| bytes_of(arg)).collect::<Vec<_>>())
    };
    let command = COMMANDS.iter().find(|it| it.name.to_bytes().eq_ignore_ascii_case(args[0]));
    let outcome = match (command, args.get(2..)) {
        (Some(command), Some(args)) => {
            let mode =
                raw::REDISMODULE_READ | if command.writes { raw::REDISMODULE_WRITE } else { 0 };
            // SAFETY: the context and the key's name are this call's.
            let key = unsafe { api!(RedisModule_OpenKey)(ctx, argv[1], mode as c_int) };
            let mut call = Call { ctx, command, argv: &argv[1..], key };
            allocator::refusing_if(!call.is_replay(), || {
                // A bug of ours should cost one reply, and not the server.
                catch_unwind(AssertUnwindSafe(|| (command.run)(&mut call, args)))
                    .unwrap_or_else(|_| Err("ERR internal error in the Skipstone module".into()))
            })
        }
        _ => Err(Refusal::WrongArity),
    };
    // SAFETY: the context is this call's, and has had no reply.
    unsafe { send(ctx, outcome.unwrap_or_else(Reply::Refused)) };
    raw::Status::Ok as c_int
}

impl Call<'_> {
    /// The key's filter, `None` if there is no key, and an error if it holds something else.
    pub fn value(&mut self) -> Result<Option<&mut Value>, Refusal> {
        // SAFETY: the key is open, or null, which counts as empty. A key of our type holds a boxed
        // `Value`, which nothing else touches during a command, and `&mut self` lends it only once.
        unsafe {
            if api!(RedisModule_KeyType)(self.key) == raw::REDISMODULE_KEYTYPE_EMPTY as c_int {
                return Ok(None);
            }
            if api!(RedisModule_ModuleTypeGetType)(self.key) != *FILTER_TYPE.raw_type.borrow() {
                return Err(WRONG_TYPE.into());
            }
            Ok(api!(RedisModule_ModuleTypeGetValue)(self.key).cast::<Value>().as_mut())
        }
    }

    /// Stores a filter under the key.
    pub fn set(&mut self, value: Value) {
        assert!(self.command.writes);
        let (kind, value) = (*FILTER_TYPE.raw_type.borrow(), Box::into_raw(Box::new(value)));
        // SAFETY: the key is open for writing, and the type's `free` takes back the box.
        unsafe { api!(RedisModule_ModuleTypeSetValue)(self.key, kind, value.cast()) };
    }

    /// Sends the command, less its last `dropped` arguments, to replicas and the append-only file.
    pub fn replicate_without_last(&self, dropped: usize) {
        let kept = &self.argv[..self.argv.len() - dropped];
        // SAFETY: the format `v` takes an array of strings and its length.
        unsafe {
            if dropped == 0 {
                api!(RedisModule_ReplicateVerbatim)(self.ctx);
            } else {
                let (name, format) = (self.command.name.as_ptr(), c"v".as_ptr());
                api!(RedisModule_Replicate)(self.ctx, name, format, kept.as_ptr(), kept.len());
            }
        }
    }

    /// How large a filter may become.
    pub fn max_filter_bytes(&self) -> usize {
        limit::max_filter_bytes(self.is_replay())
    }

    /// Whether the command comes from a primary, the append-only file or a slot's migration.
    fn is_replay(&self) -> bool {
        self.has_flag(raw::REDISMODULE_CTX_FLAGS_REPLICATED | raw::REDISMODULE_CTX_FLAGS_LOADING)
            // SAFETY: the context is this call's.
            || MUST_OBEY_CLIENT.get().is_some_and(|must_obey| unsafe { must_obey(self.ctx) } != 0)
    }

    pub fn is_resp3(&self) -> bool {
        self.has_flag(raw::REDISMODULE_CTX_FLAGS_RESP3)
    }

    fn has_flag(&self, any_of: u32) -> bool {
        // SAFETY: the context is this call's.
        unsafe { api!(RedisModule_GetContextFlags)(self.ctx) as u32 & any_of != 0 }
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        // SAFETY: the key is open or null, and nothing borrowed from it outlives `self`.
        unsafe { api!(RedisModule_CloseKey)(self.key) };
    }
}

/// # Safety
/// `string` must stay alive and unchanged for `'a`.
unsafe fn bytes_of<'a>(string: *mut RedisModuleString) -> &'a [u8] {
    let mut length = 0;
    // SAFETY: the server gives the string's own bytes, never null, and their number.
    unsafe {
        let start = api!(RedisModule_StringPtrLen)(string, &mut length);
        slice::from_raw_parts(start.cast(), length)
    }
}

/// # Safety
/// `ctx` must be that of a running command.
unsafe fn send(ctx: *mut RedisModuleCtx, reply: Reply) {
    // SAFETY: the server copies all bytes, and an array or map is followed by just its elements.
    unsafe {
        match reply {
            Reply::Ok => api!(RedisModule_ReplyWithSimpleString)(ctx, c"OK".as_ptr()),
            Reply::Null => api!(RedisModule_ReplyWithNull)(ctx),
            Reply::Integer(number) => {
                api!(RedisModule_ReplyWithLongLong)(ctx, number.try_into().unwrap_or(i64::MAX))
            }
            Reply::Bool(answer) => api!(RedisModule_ReplyWithBool)(ctx, answer.into()),
            Reply::Bytes(bytes) => {
                api!(RedisModule_ReplyWithStringBuffer)(ctx, bytes.as_ptr().cast(), bytes.len())
            }
            Reply::Array(elements) => {
                let status = api!(RedisModule_ReplyWithArray)(ctx, elements.len() as _);
                elements.into_iter().for_each(|element| send(ctx, element));
                status
            }
            Reply::Map(entries) => {
                let status = api!(RedisModule_ReplyWithMap)(ctx, entries.len() as _);
                for (name, value) in entries {
                    api!(RedisModule_ReplyWithSimpleString)(ctx, name.as_ptr());
                    send(ctx, value);
                }
                status
            }
            Reply::Refused(Refusal::WrongArity) => api!(RedisModule_WrongArity)(ctx),
            Reply::Refused(Refusal::Message(text)) => {
                let text = CString::new(text.as_bytes()).unwrap_or_else(|_| c"ERR".into());
                api!(RedisModule_ReplyWithError)(ctx, text.as_ptr())
            }
        };
    }
}
