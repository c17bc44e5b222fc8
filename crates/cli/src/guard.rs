//! `guard`. Agents take exit 2 for a denial and any other failure for leave, so every way to fail here is 2.

use std::io::{self, Read};

use prosecute_guard::{Denial, Role, check};
use prosecute_protocol::limits::MIB;
use prosecute_report::inert;

use crate::args::{GuardArgs, GuardRole};
use crate::output;

pub(crate) const DENIED: u8 = 2;
const CALL_BYTES_MAX: u64 = 64 * MIB as u64;

pub(crate) fn guard(arguments: &GuardArgs) -> u8 {
    let role = match arguments.role {
        GuardRole::Implementer => Role::Implementer,
        GuardRole::TestAuthor => Role::TestAuthor,
    };
    let mut call = Vec::new();
    let directory = io::stdin().take(CALL_BYTES_MAX).read_to_end(&mut call).and_then(|_| std::env::current_dir());
    match directory
        .map_err(|cause| Denial::Unreadable(cause.to_string()))
        .and_then(|directory| check(role, &call, &directory))
    {
        Ok(()) => 0,
        Err(denial) => {
            output::tell(inert(&denial.to_string()));
            DENIED
        }
    }
}
