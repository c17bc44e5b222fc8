//! `guard`: checks a coding agent's tool call. The agent treats exit code 2 as a denial and any other code as
//! permission, so every failure here exits 2.

use std::io::{self, Read};

use prosecute_client::Console;
use prosecute_guard::{Denial, Role, check};
use prosecute_protocol::limits::MIB;

use crate::args::{GuardArgs, GuardRole};
use crate::terminal::TERMINAL;

pub(crate) const DENIED: u8 = 2;
const CALL_BYTES_MAX: u64 = 64 * MIB as u64;

pub(super) fn guard(arguments: &GuardArgs) -> u8 {
    let role = match arguments.role {
        GuardRole::Implementer => Role::Implementer,
        GuardRole::TestAuthor => Role::TestAuthor,
    };
    match check_call_on_stdin(role) {
        Ok(()) => 0,
        Err(denial) => {
            TERMINAL.tell(&denial.to_string());
            DENIED
        }
    }
}

fn check_call_on_stdin(role: Role) -> Result<(), Denial> {
    let unreadable = |cause: io::Error| Denial::Unreadable(cause.to_string());
    let mut call = Vec::new();
    io::stdin()
        .take(CALL_BYTES_MAX)
        .read_to_end(&mut call)
        .map_err(unreadable)?;
    check(role, &call, &std::env::current_dir().map_err(unreadable)?)
}
