//! Tests the built-in sandbox at each version of Landlock.

use std::fs;
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::os::unix::process::{CommandExt, ExitStatusExt};

use prosecute_testkit::Api;
use rustix::process::Signal;

use crate::support::*;

const VARIABLE: &str = "PROSECUTE_LANDLOCK_ABI";
/// Each version of Landlock at which the sandbox works differently. A kernel that lacks one uses its own newest instead.
const VERSIONS: [&str; 6] = ["1", "2", "3", "5", "6", "9"];

/// Has a drafter run the script at this version of Landlock, and returns the result that the drafter is shown.
fn run_at(version: &str, project: &Project, script: &str, arguments: &[&str]) -> String {
    let vendor = Model::default().running(&[script]);
    let mut command = project.run_command(Api::Anthropic, &vendor, &["--sandbox", "landlock"]);
    Outcome::of(command.args(arguments).env(VARIABLE, version))
        .exits(2)
        .finds(&["verified executed"]);
    ran(&vendor).remove(0)
}

#[test]
fn at_each_version_a_script_reaches_no_listener_no_process_and_no_file_outside_its_run() {
    let project = Project::with_defect_and(&[("outside.py", include_str!("built_in_sandbox/outside.py"))]);
    project.write("../outside/private", "private");
    project.write("../outside/lent/file", "lent");
    let outside = project.home().join("outside");
    let outside_name = outside.to_str().unwrap();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let _stream = UnixListener::bind(outside.join("stream")).unwrap();
    let _datagram = UnixDatagram::bind(outside.join("datagram")).unwrap();
    let _abstract = UnixListener::bind_addr(&SocketAddr::from_abstract_name(outside_name).unwrap()).unwrap();
    // The script's user owns all of this, so nothing but the sandbox stands in its way.
    let project = project.for_ordinary_user();
    let mut process = project.program("sleep").arg("600").process_group(0).spawn().unwrap();
    let script = format!(
        "python3 outside.py {outside_name} {} {} {}",
        tcp.local_addr().unwrap().port(),
        udp.local_addr().unwrap().port(),
        process.id()
    );

    let lent = format!("{outside_name}/lent");
    let results = VERSIONS.map(|version| run_at(version, &project, &script, &["--lend", &lent]));
    assert_eq!(process.try_wait().unwrap(), None);
    assert_eq!(fs::read(outside.join("private")).unwrap(), b"private");
    assert_eq!(fs::read(outside.join("lent/file")).unwrap(), b"lent");

    let control = Outcome::of(project.program("sh").args(["-c", &script])).exits(0).stdout;
    assert!(control.contains("allowed") && !control.contains("denied"), "{control}");
    assert_eq!(process.wait().unwrap().signal(), Some(Signal::IO.as_raw()));
    let all_denied = format!("exit 0\n{}", control.trim_end().replace("allowed", "denied"));
    for (version, result) in VERSIONS.iter().zip(results) {
        assert_eq!(result, all_denied, "version {version}");
    }
}

#[test]
fn at_each_version_a_script_moves_its_files_signals_its_processes_and_calls_its_servers() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let script = format!("python3 inside.py {}", taken.local_addr().unwrap().port());
    let project = Project::with_defect_and(&[("inside.py", include_str!("built_in_sandbox/inside.py"))]);
    // If the tests run as root, the supervisor must act as another user, and across a private mount.
    assert_eq!(run_at("1", &project, &script, &[]), "exit 0\nall works");
    let project = Project::with_defect_and(&[("inside.py", include_str!("built_in_sandbox/inside.py"))]);
    let project = project.for_ordinary_user();
    for version in VERSIONS {
        assert_eq!(
            run_at(version, &project, &script, &[]),
            "exit 0\nall works",
            "version {version}"
        );
    }
    taken.set_nonblocking(true).unwrap();
    assert!(taken.accept().is_err());
}

#[test]
fn the_variable_lowers_the_version_and_a_wrong_value_is_refused() {
    // Only where Landlock does not guard signals is this call denied.
    let script = "python3 -c 'import os, signal; signal.pidfd_send_signal(os.pidfd_open(os.getpid()), 0)'";
    let project = Project::with_defect();
    assert!(run_at("5", &project, script, &[]).contains("Function not implemented"));
    let vendor = Model::silent().serve();
    let mut command = project.run_command(Api::Anthropic, &vendor, &["--sandbox", "landlock"]);
    Outcome::of(command.env(VARIABLE, "old"))
        .exits(1)
        .says("must be a number");
}

#[test]
fn without_user_notification_it_refuses_and_names_the_promise() {
    // This script runs its arguments under a seccomp filter that has a listener, of which a process can have only one.
    let with_listener = "import ctypes, os, platform, struct, subprocess, sys
allow = ctypes.create_string_buffer(struct.pack('HBBI', 6, 0, 0, 0x7fff0000))
libc = ctypes.CDLL(None)
seccomp = {'x86_64': 317, 'aarch64': 277}[platform.machine()]
assert libc.prctl(38, 1, 0, 0, 0) == 0 and libc.syscall(seccomp, 1, 8, struct.pack('HP', 1, ctypes.addressof(allow))) > 0
sys.exit(subprocess.call(sys.argv[1:]))";
    let project = Project::with_defect();
    let vendor = Model::silent().serve();
    let run = project.run_command(Api::Chat, &vendor, &["--sandbox", "landlock"]);
    let mut command = project.program("python3");
    command
        .args(["-c", with_listener])
        .arg(run.get_program())
        .args(run.get_args());
    Outcome::of(&mut command)
        .exits(1)
        .says("cannot keep a script from")
        .says("user notification");
    assert!(vendor.requests().is_empty());
}
