//! What a process's maps and environment show of the shim.

use std::fs;

use crate::collect::process::Proc;
use crate::collect::shim::ProcessState::{Bypassed, LauncherFailed, NoShim, NotConnected, Unknown};
use crate::collect::shim::coverage::inspect;

#[test]
fn the_mapped_libraries_and_the_environment_say_why_a_process_is_not_connected() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("7");
    fs::create_dir_all(folder.join("root/opt/mounted")).unwrap();
    std::os::unix::fs::symlink("/nowhere", folder.join("root/opt/mounted/libgpuledger-driver.so.1")).unwrap();
    let proc = Proc::new(root.path().into());
    assert_eq!(inspect(&proc, 7).state, Unknown);

    let driver = "/usr/lib/x86_64-linux-gnu/libcuda.so.575.57.08";
    let meant = "GPULEDGER_SHIM_SOCKET=/run/shim.sock\0";
    let cases: [(&[&str], &str, _); 8] = [
        (&[driver], "HOME=/\0", NoShim),
        (&["/src/gpuledger/target/libcuda.so.1"], "HOME=/\0", NoShim),
        (&["/opt/driver.so", "[heap]"], meant, Bypassed),
        (&[driver], meant, Bypassed),
        (&[driver], "GPULEDGER_LAUNCH_PROBLEM=cannot_load\0", LauncherFailed),
        (&["/my tmp/gpuledger-shim-1000/0123/libcuda.so.1", driver], meant, NotConnected),
        (&["/tmp/gpuledger-shim-0/0123/libcuda.so.1 (deleted)", driver], "", NotConnected),
        (&["/opt/mounted/libcuda.so.1", driver], meant, NotConnected),
    ];
    for (files, environment, expected) in cases {
        let line = |file| format!("7f0e4c000000-7f0e4c166000 r-xp 00000000 fe:01 1835 {:20}{file}\n", "");
        fs::write(folder.join("maps"), files.iter().map(line).collect::<String>()).unwrap();
        fs::write(folder.join("environ"), environment).unwrap();
        assert_eq!(inspect(&proc, 7).state, expected, "{files:?} with {environment:?}");
    }
}
