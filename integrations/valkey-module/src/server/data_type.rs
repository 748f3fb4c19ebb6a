//! The callbacks by which the server saves, loads, copies, measures and frees a filter.
//!
//! A snapshot holds the filter's full length and then its bytes, which are fewer only in the middle
//! of a dump's loading. `RESTORE` lets any client send one, so loading trusts nothing in it.
//!
//! Every `value` below is a boxed [`Value`], and every other pointer is good for that one call.

use std::ffi::{CString, c_char, c_int, c_longlong, c_void};
use std::panic::catch_unwind;
use std::{ptr, slice};

use valkey_module::native_types::ValkeyType;
use valkey_module::raw::{self, RedisModuleDigest, RedisModuleIO, RedisModuleString};

use super::{allocator, limit};
use crate::dump;
use crate::value::Value;

const ENCODING_VERSION: c_int = 1;

pub(super) static FILTER_TYPE: ValkeyType = ValkeyType::new(
    "skipstone",
    ENCODING_VERSION,
    raw::RedisModuleTypeMethods {
        version: raw::REDISMODULE_TYPE_METHOD_VERSION as u64,
        rdb_load: Some(load),
        rdb_save: Some(save),
        aof_rewrite: Some(rewrite),
        mem_usage: Some(memory_usage),
        digest: Some(digest),
        free: Some(free),
        copy: Some(copy),
        // SAFETY: the other fields are optional functions and a set of flags, for which zero is none.
        ..unsafe { std::mem::zeroed() }
    },
);

/// # Safety
/// `value` must be what the server passed to a callback that is still running.
unsafe fn borrow<'a>(value: *const c_void) -> &'a Value {
    // SAFETY: keys of this type hold nothing but a boxed `Value`.
    unsafe { &*value.cast() }
}

unsafe extern "C" fn save(io: *mut RedisModuleIO, value: *mut c_void) {
    // SAFETY: the pointers are this call's, and the server copies the bytes.
    unsafe {
        let (image, total_bytes) = borrow(value).image();
        api!(RedisModule_SaveUnsigned)(io, total_bytes);
        api!(RedisModule_SaveStringBuffer)(io, image.as_ptr().cast(), image.len());
    }
}

unsafe extern "C" fn load(io: *mut RedisModuleIO, version: c_int) -> *mut c_void {
    // SAFETY: `io` is this call's. A buffer that is not null has `length` bytes, and is ours to free.
    let loaded = unsafe {
        if version != ENCODING_VERSION {
            return refuse(io, "it needs a newer release of the module");
        }
        let (total_bytes, mut length) = (api!(RedisModule_LoadUnsigned)(io), 0);
        // The bytes may be compressed, so they are not even read if they are to be too many.
        if let Err(error) = dump::check_size(total_bytes, limit::max_filter_bytes(is_replay())) {
            return refuse(io, &format!("{error}; see skipstone.max-filter-bytes"));
        }
        let buffer = api!(RedisModule_LoadStringBuffer)(io, &mut length);
        if buffer.is_null() {
            return refuse(io, "it is cut short");
        }
        if length as u64 > total_bytes {
            api!(RedisModule_Free)(buffer.cast());
            return refuse(io, "it is longer than it says");
        }
        let bytes = slice::from_raw_parts(buffer.cast(), length);
        // As in a command, a bug of ours must not cost the server.
        let parse = || catch_unwind(|| Value::from_image(bytes, total_bytes));
        let loaded = allocator::refusing_if(!is_replay(), parse);
        api!(RedisModule_Free)(buffer.cast());
        loaded
    };
    let reason = match loaded {
        Ok(Ok(value)) => return Box::into_raw(Box::new(value)).cast(),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "internal error in the Skipstone module".to_owned(),
    };
    // SAFETY: `io` is this call's.
    unsafe { refuse(io, &reason) }
}

/// Whether a value comes from a snapshot, a log or a primary's stream, and not from a client's
/// `RESTORE` or `COPY`. The server does not say who sent it, so its state must tell.
fn is_replay() -> bool {
    let replaying = raw::REDISMODULE_CTX_FLAGS_LOADING
        | raw::REDISMODULE_CTX_FLAGS_ASYNC_LOADING
        | raw::REDISMODULE_CTX_FLAGS_SLAVE;
    // SAFETY: with no context, it gives the flags of the server alone.
    let flags = unsafe { api!(RedisModule_GetContextFlags)(ptr::null_mut()) } as u32;
    flags & replaying != 0
}

/// Logs why a filter was not loaded, and returns the null that tells the server so.
///
/// # Safety
/// `io` must be that of a running callback.
unsafe fn refuse(io: *mut RedisModuleIO, reason: &str) -> *mut c_void {
    let (level, format) = (c"warning", c"cannot load a filter: %s");
    let reason = CString::new(reason).unwrap_or_default();
    // SAFETY: the format takes one C string.
    unsafe { api!(RedisModule_LogIOError)(io, level.as_ptr(), format.as_ptr(), reason.as_ptr()) };
    ptr::null_mut()
}

/// Writes the commands that make the filter, for the append-only file and for slot migration.
unsafe extern "C" fn rewrite(
    io: *mut RedisModuleIO,
    key: *mut RedisModuleString,
    value: *mut c_void,
) {
    // SAFETY: `value` is this call's.
    let (image, total_bytes) = unsafe { borrow(value) }.image();
    let mut iterator = 0;
    while let Some((next, chunk)) = dump::chunk_after(iterator, &image, total_bytes) {
        iterator = next;
        let (name, format) = (c"BF.LOADCHUNK".as_ptr(), c"slb".as_ptr());
        let bytes = chunk.as_ptr().cast::<c_char>();
        // SAFETY: the format takes a string, a `long long`, and a buffer with its length.
        unsafe {
            api!(RedisModule_EmitAOF)(
                io,
                name,
                format,
                key,
                next as c_longlong,
                bytes,
                chunk.len(),
            );
        }
    }
}

unsafe extern "C" fn memory_usage(value: *const c_void) -> usize {
    // SAFETY: `value` is this call's.
    size_of::<Value>() + unsafe { borrow(value) }.size_bytes()
}

unsafe extern "C" fn digest(digest: *mut RedisModuleDigest, value: *mut c_void) {
    // SAFETY: the pointers are this call's, and the server only reads the bytes.
    unsafe {
        let (image, _) = borrow(value).image();
        api!(RedisModule_DigestAddStringBuffer)(digest, image.as_ptr().cast(), image.len());
        api!(RedisModule_DigestEndSequence)(digest);
    }
}

unsafe extern "C" fn copy(
    _from: *mut RedisModuleString,
    _to: *mut RedisModuleString,
    value: *const c_void,
) -> *mut c_void {
    // SAFETY: `value` is this call's.
    let value = unsafe { borrow(value) };
    let copy = allocator::refusing_if(!is_replay(), || value.try_clone());
    copy.map_or(ptr::null_mut(), |copy| Box::into_raw(Box::new(copy)).cast())
}

unsafe extern "C" fn free(value: *mut c_void) {
    // SAFETY: the server hands back a box of ours, once. It may do so on any thread, and a `Value`
    // is `Send`.
    drop(unsafe { Box::from_raw(value.cast::<Value>()) });
}
