//! The binary that holds all fuzz targets. The variable `FUZZ_TARGET` selects the target to run.
#![cfg_attr(fuzzing, no_main)]

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| match std::env::var("FUZZ_TARGET").as_deref() {
    Ok("patches") => prosecute_repo::fuzzing::patches(bytes),
    Ok("documents") => prosecute_repo::fuzzing::documents(bytes),
    Ok("replies") => prosecute_worker::fuzz_replies(bytes),
    Ok("commands") => prosecute_guard::fuzz_commands(bytes),
    _ => panic!("the targets are patches, documents, replies and commands"),
});

#[cfg(not(fuzzing))]
fn main() -> std::process::ExitCode {
    eprintln!("This needs a build with coverage, which scripts/fuzz makes.");
    std::process::ExitCode::FAILURE
}
