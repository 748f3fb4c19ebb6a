//! A module that gives Valkey and Redis the `BF.*` commands, on Skipstone's filters.
//!
//! Arguments, replies and errors are RedisBloom's, so its clients work unchanged. `commands` holds
//! each command's `syntax` and its function, over the `value` that a key holds. `server` alone
//! touches the server's C interface. Nothing is random, so a replica that repeats the commands gets
//! the same bytes.

mod commands;
mod dump;
mod options;
mod reply;
mod server;
mod syntax;
mod value;
