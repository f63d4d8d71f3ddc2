//! Tests what is said of the jobs that keep an MPS limit, and the commands that restart them.

use super::*;

/// Caps `speech`, restarts its client under the cap, and waits until the exporter lists the job.
fn limit_the_job(node: &mut MpsNode) {
    cap(node, &["--restart"]);
    assert_eq!(node.complete_restart()[0].percent, 30.0);
    node.wait_for_status("the limited job", |status| status["limited_jobs"][0]["threads_percent"] == 30);
    node.wait_for_clients();
}

#[test]
fn a_release_names_the_job_that_keeps_its_limit_and_the_command_that_frees_it() {
    let node = MpsNode::new(false, DEFAULT_PIPE, "enforce");
    let check = node.rig.write_script("check", r#"[ ! -e "$0.refuses" ]"#);
    node.rig.set_config("control", &format!("restart_check = {check:?}"));
    let (mut node, exporter) = start_both_tenants(node);
    cap(&node, &[]);
    assert!(node.control(&["release", "speech"]).succeeded().contains("No running job has an MPS limit"));

    limit_the_job(&mut node);
    assert!(node.control(&["restart"]).succeeded().contains("Nothing was restarted"));
    let command = format!("`gpuledger-exporter control restart --state-dir {}`", node.rig.path("state").display());
    let offers_restart = |text: String| text.contains("30% of the threads") && text.contains(&command);
    assert!(offers_restart(node.control(&["release", "speech"]).succeeded()));

    exporter.stop();
    assert!(offers_restart(node.control(&["restore"]).succeeded()));
    node.control(&["restore", "--restart"]).failed_with(&["no job was restarted", "not running"]);
    let _exporter = node.rig.start_exporter("state", None);
    node.wait_for_clients();

    std::fs::write(node.rig.path("check.refuses"), "").unwrap();
    let refused = node.control(&["restart", "speech"]);
    assert!(!refused.success && refused.stdout.contains("was not restarted"), "{refused:?}");
    assert!(node.mps.with(|state| !state.terminated.contains(&node.clients[0].pid)));

    std::fs::remove_file(node.rig.path("check.refuses")).unwrap();
    assert!(node.control(&["restart"]).succeeded().contains("was restarted"));
    assert_eq!(node.complete_restart(), [Limits::NONE]);
    assert_eq!(node.wait_for_clients()["limited_jobs"], json!([]));
}

#[test]
fn a_restore_frees_a_job_of_its_namespaces_limit_and_leaves_it_the_operators() {
    let mut node = MpsNode::new(true, DEFAULT_PIPE, "enforce");
    let operators_limits = in_own_namespace(&mut node);
    let (mut node, _exporter) = start_both_tenants(node);
    limit_the_job(&mut node);
    node.control(&["restore", "--restart"]).succeeded();
    assert_eq!(node.complete_restart(), [operators_limits]);
    assert_eq!(node.wait_for_clients()["limited_jobs"], json!([]));
}

#[test]
fn a_job_that_is_not_restartable_is_named_and_left_running_and_a_jobs_own_limit_is_not_ours() {
    let mut node = MpsNode::new(false, DEFAULT_PIPE, "enforce");
    node.rig.replace_in_config("restartable = true", "");
    let variables = [("CUDA_MPS_PIPE_DIRECTORY", &*node.pipe_directory), (THREADS_VARIABLE, "25")];
    let own_limit = node.rig.spawn_through(&[], "speech", &variables);
    node.attach(own_limit);
    let (mut node, _exporter) = start_both_tenants(node);
    cap(&node, &[]);
    let percent = node.start_aggressor().percent;
    let jobs = node.wait_for_clients()["limited_jobs"].clone();
    assert_eq!((jobs.as_array().unwrap().len(), jobs[0]["threads_percent"].as_f64()), (1, Some(percent)));

    let text = node.control(&["release", "speech", "--restart"]).succeeded();
    assert!(text.contains("not restartable keeps its limit") && !text.contains("To restart"), "{text}");
    assert!(node.restart_requests().is_empty() && changes(&node).is_empty());
}

#[test]
fn a_pause_arrives_between_batches_and_the_statement_has_the_limit_for_as_long_as_the_job_did() {
    let mut node = MpsNode::new(false, DEFAULT_PIPE, "enforce");
    node.rig.replace_in_config("flush = '1s'", "flush = '1h'");
    node.start_victim();
    let aggregator = node.rig.start_aggregator();
    let exporter = node.rig.start_exporter("state", Some(&aggregator.url()));
    node.start_aggressor();
    node.wait_for_clients();
    limit_the_job(&mut node);
    let gpuledger = |node: &MpsNode, arguments: &[&str]| run(&mut node.rig.gpuledger(arguments));
    eventually("the report", || {
        gpuledger(&node, &["control"]).succeeded().contains("30% of the threads").then_some(())
    });

    let text = gpuledger(&node, &["control", "pause"]).succeeded();
    assert!(text.contains("30% of the threads") && text.contains("`gpuledger control pause --restart`"), "{text}");
    node.wait_for_status("the pause", |status| status["state"] == "paused" && status["caps"] == json!([]));
    let speech = |node: &MpsNode| {
        gpuledger(node, &["report", "--tenant", "speech", "--format", "json"]).json()["tenants"][0].clone()
    };
    let tenant = eventually("the release", || Some(speech(&node)).filter(|tenant| tenant["throttles"][1].is_object()));
    let release = &tenant["throttles"][1];
    assert_eq!(json!([release["step"], release["applied"]]), json!(["release", false]));
    assert_eq!(json!([tenant["limits"][0]["threads_percent"], tenant["limits"][0]["end"]]), json!([30, null]));

    gpuledger(&node, &["control", "pause", "--restart"]).succeeded();
    assert_eq!(node.complete_restart(), [Limits::NONE]);
    let limits =
        eventually("its end", || Some(speech(&node)["limits"].clone()).filter(|all| all[0]["end"].is_string()));
    assert!(limits[0]["end"].as_str() > release["end"].as_str() && limits[1].is_null(), "{limits}");
    assert!(gpuledger(&node, &["control"]).succeeded().contains("No node reports a running job"));
    for format in ["table", "html"] {
        let page = gpuledger(&node, &["report", "--tenant", "speech", "--format", format]).succeeded();
        assert!(page.contains("30% of the threads") && page.contains("30% to 100%, for new jobs only"), "{page}");
    }
    exporter.stop();
    assert_eq!(node.restart_requests().len(), 2);
}
