//! The launcher's choices, checked by running programs on the real loader.

use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::process::Command;
use std::time::{Duration, SystemTime};

use tempfile::TempDir;

use super::*;

/// Prints the number of the driver that it finds under the name in its argument, and the file that it has opened.
const OPENER: &str = r#"
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
int main(int count, char **arguments) {
    void *library = dlopen(arguments[1], RTLD_NOW);
    struct link_map *map;
    if (!library || dlinfo(library, RTLD_DI_LINKMAP, &map)) return 1;
    printf("%d %s", *(int *)dlsym(library, "driver_number"), map->l_name);
}"#;

struct Machine {
    root: TempDir,
}

impl Machine {
    /// Makes drivers 1 and 2, in the folders `1` and `2`.
    fn new() -> Machine {
        let machine =
            Machine { root: tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o700)).tempdir().unwrap() };
        for number in [1, 2] {
            let source = format!("int driver_number = {number};");
            machine.compile(&format!("{number}/{DRIVER}"), &source, &["-shared", "-Wl,-soname,libcuda.so.1"]);
        }
        machine
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().canonicalize().unwrap().join(name)
    }

    fn compile(&self, name: &str, source: &str, flags: &[&str]) -> PathBuf {
        let output = self.path(name);
        fs::create_dir_all(output.parent().unwrap()).unwrap();
        let file = self.path("source.c");
        fs::write(&file, source).unwrap();
        let mut compiler = Command::new("cc");
        assert!(
            compiler.arg("-fPIC").arg(file).args(flags).args(["-ldl", "-o"]).arg(&output).status().unwrap().success()
        );
        output
    }

    fn prepare(&self, command: Option<&Path>, library_path: impl AsRef<OsStr>) -> Result<Prepared, ShimError> {
        prepare(command.map(Path::as_os_str), library_path.as_ref(), &[self.path("")])
    }
}

/// Returns the number of the driver that the program gets, if it gets it through the shim.
fn driver_through_shim(program: &Path, name: &str, prepared: &Prepared) -> Option<String> {
    let output = Command::new(program).arg(name).env(PATH_VARIABLE, &prepared.library_path).output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    let (number, file) = printed.split_once(' ')?;
    Path::new(file).starts_with(&prepared.folder).then(|| number.to_owned())
}

#[test]
fn the_shim_goes_above_the_driver_that_the_command_would_have_found() {
    let machine = Machine::new();
    let plain = machine.compile("plain", OPENER, &[]);
    let with_runpath = machine.compile("bin/runpath", OPENER, &["-Wl,--enable-new-dtags,-rpath,$ORIGIN/../2"]);
    let link = machine.path("link");
    symlink(&with_runpath, &link).unwrap();
    let both = std::env::join_paths([machine.path("none"), machine.path("2"), machine.path("1")]).unwrap();
    let up_to_root = "../".repeat(std::env::current_dir().unwrap().iter().count());
    let relative = Path::new(&up_to_root).join(machine.path("1").strip_prefix("/").unwrap());

    for (program, library_path, expected) in [
        (&plain, both.as_os_str(), "2"),
        (&plain, relative.as_os_str(), "1"),
        (&with_runpath, machine.path("1").as_os_str(), "1"),
        (&with_runpath, "".as_ref(), "2"),
        (&link, "".as_ref(), "2"),
    ] {
        let prepared = machine.prepare(Some(program), library_path).unwrap();
        assert_eq!(driver_through_shim(program, DRIVER, &prepared).unwrap(), expected, "{program:?} {library_path:?}");
        assert!(!prepared.library_path.as_bytes().ends_with(b":") && prepared.driver.is_absolute());
    }

    let script = machine.path("script");
    fs::write(&script, format!("#!/usr/bin/env -S A=b {}\n", with_runpath.display())).unwrap();
    assert!(is_same_file(&machine.prepare(Some(&script), "").unwrap().driver, &machine.path("2").join(DRIVER)));
}

#[test]
fn a_nested_launch_has_one_shim_above_the_real_driver() {
    let machine = Machine::new();
    let outer = machine.prepare(None, machine.path("1")).unwrap();
    assert_eq!(machine.prepare(None, &outer.library_path).unwrap().library_path, outer.library_path);

    let changed = std::env::join_paths([&outer.folder, &machine.path("2")]).unwrap();
    let inner = machine.prepare(None, changed).unwrap();
    assert_eq!(inner.library_path, std::env::join_paths([&inner.folder, &machine.path("2")]).unwrap());
    assert_eq!(inner.driver, machine.path("2").join(DRIVER));
}

#[test]
fn the_unversioned_name_reaches_the_shim_only_where_it_names_the_driver() {
    let machine = Machine::new();
    let program = machine.compile("plain", OPENER, &[]);
    let library_path = std::env::join_paths([machine.path("1"), machine.path("2")]).unwrap();
    for (folder, expected) in [("2", None), ("1", Some("1"))] {
        symlink(DRIVER, machine.path(folder).join(UNVERSIONED_DRIVER)).unwrap();
        let prepared = machine.prepare(Some(&program), &library_path).unwrap();
        assert_eq!(driver_through_shim(&program, UNVERSIONED_DRIVER, &prepared).as_deref(), expected);
    }
}

#[test]
fn a_command_that_could_not_use_the_shim_goes_without() {
    let machine = Machine::new();
    let with_rpath = machine.compile("rpath", OPENER, &["-Wl,--disable-new-dtags,-rpath,$ORIGIN/2"]);
    let error = machine.prepare(Some(&with_rpath), machine.path("1")).unwrap_err();
    assert!(matches!(&error, ShimError::Bypassed(driver) if driver.starts_with(machine.path("2"))), "{error}");

    fs::rename(machine.path("1"), machine.path("stubs")).unwrap();
    assert!(matches!(machine.prepare(None, machine.path("stubs")), Err(ShimError::Stub(_))));

    // Through the alias, this driver would look for its part in the shim's folder.
    let part = machine.compile("3/libpart.so", "int part;", &["-shared", "-Wl,-soname,libpart.so"]);
    let flags = ["-shared", "-Wl,-rpath,$ORIGIN/../3", part.to_str().unwrap()];
    machine.compile("4/libcuda.so.1", "extern int part; int *driver_number = &part;", &flags);
    let error = machine.prepare(None, machine.path("4")).unwrap_err();
    assert!(error.to_string().contains("libpart.so => not found"), "{error}");
}

#[test]
fn a_folder_that_others_could_change_is_passed_over() {
    let machine = Machine::new();
    let bases = ["missing", "a:b", "open", "linked", "good"].map(|name| machine.path(name));
    for base in &bases[1..] {
        fs::create_dir(base).unwrap();
        fs::set_permissions(base, PermissionsExt::from_mode(0o1777)).unwrap();
    }
    let user_folder = format!("{FOLDER_PREFIX}{}", nix::unistd::geteuid());
    fs::create_dir(bases[2].join(&user_folder)).unwrap();
    fs::set_permissions(bases[2].join(&user_folder), PermissionsExt::from_mode(0o777)).unwrap();
    symlink(machine.path("2"), bases[3].join(&user_folder)).unwrap();

    let library_path = machine.path("1").into_os_string();
    assert!(prepare(None, &library_path, &bases).unwrap().folder.starts_with(&bases[4]));
    let error = prepare(None, &library_path, &bases[..4]).unwrap_err();
    assert!(matches!(&error, ShimError::CannotLoad(causes) if causes.len() == 4), "{error}");
}

#[test]
fn launches_at_once_mend_a_damaged_folder_whose_entries_no_cleaner_takes_for_old() {
    let machine = Machine::new();
    let program = machine.compile("plain", OPENER, &[]);
    let folder = machine.prepare(None, machine.path("1")).unwrap().folder;
    fs::remove_file(folder.join(DRIVER_ALIAS)).unwrap();
    let complaint = Loader::new(None).unwrap().complaint(&folder.join(DRIVER), folder.as_os_str()).unwrap();
    assert!(complaint.unwrap().contains(DRIVER_ALIAS));
    fs::remove_file(folder.join(DRIVER)).unwrap();
    fs::write(folder.join(DRIVER), "").unwrap();

    let launch = || driver_through_shim(&program, DRIVER, &machine.prepare(None, machine.path("1")).unwrap());
    std::thread::scope(|scope| {
        for thread in [(); 4].map(|()| scope.spawn(launch)) {
            assert_eq!(thread.join().unwrap().unwrap(), "1");
        }
    });
    let next_year = SystemTime::now() + Duration::from_secs(365 * 86_400);
    let entries: Vec<_> = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().metadata().unwrap()).collect();
    assert_eq!(entries.len(), 2);
    assert!(entries.iter().all(|entry| entry.modified().unwrap() > next_year && entry.mode() & 0o555 == 0o555));
}
