//! Holds the stand-in to what users have reported of the real daemon.

use super::*;

const A40: &str = "GPU-29ffee3e-bee4-e341-917a-fe7e43e977af";

/// The replies are those that a user reported of an A40 under NVIDIA's DRA driver 0.5.0.
#[test]
fn it_answers_byte_for_byte_as_a_real_daemon_did() {
    let mut state = State::new(false, 248_675);
    state.devices.insert(A40.into());
    for (pid, linux_namespace) in [(248_633, 4_026_533_424), (248_725, 4_026_533_492)] {
        state.clients.push(Client {
            pid,
            namespace: DEFAULT.into(),
            device: A40.into(),
            linux_namespace,
            command: "python".into(),
            limits: Limits::NONE,
        });
    }
    let ps = "PID       ID        SERVER         DEVICE                    NAMESPACE      COMMAND        ATTRIBUTES     \n\
              248633    1         248675         GPU-29ffee3e-bee4-e341    4026533424     python                        \n\
              248725    2         248675         GPU-29ffee3e-bee4-e341    4026533492     python                        \n";
    for (command, reply) in [
        (format!("set_default_device_pinned_mem_limit {A40} 8192M"), ""),
        (format!("set_device_pinned_mem_limit 248675 {A40} 8192M"), ""),
        ("get_server_list".into(), "248675\n"),
        (format!("get_default_device_pinned_mem_limit {A40}"), "8G\n"),
        (format!("get_device_pinned_mem_limit 248675 {A40}"), "8G\n"),
        ("get_active_thread_percentage 248675".into(), "100.0\n"),
        ("get_default_active_thread_percentage".into(), "100.0\n"),
        ("ps".into(), ps),
        ("get_client_list 248675".into(), "248633\n248725\n"),
    ] {
        assert_eq!(state.answer(&command, true).as_deref(), Ok(reply), "{command}");
    }
}

#[test]
fn a_servers_limit_reaches_only_later_clients_and_a_default_limit_reaches_none() {
    let pipe = std::env::temp_dir().join(format!("gpuledger-mps-stand-in-{}", std::process::id()));
    let daemon = Daemon::start(&pipe, false, 7);
    for (pid, command) in
        [(1, "set_default_active_thread_percentage 10"), (2, "set_active_thread_percentage 7 25"), (3, "ps")]
    {
        daemon.attach(pid, A40, |_| None);
        daemon.with(|state| state.answer(command, true)).unwrap();
    }
    daemon.attach(4, A40, |name| name.ends_with("PERCENTAGE").then(|| "80".into()));
    let percents: Vec<f64> = daemon.with(|state| state.clients.iter().map(|client| client.limits.percent).collect());
    fs::remove_dir_all(pipe).unwrap();
    assert_eq!(percents, [100.0, 100.0, 25.0, 25.0]);
}
