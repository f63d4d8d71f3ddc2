//! Each recipient gets its statement once, whatever fails and however often the command is run.

use super::smtp::Fault;
use super::*;

fn expected(head: &str, speech: &str, vision: &str) -> Vec<String> {
    vec![format!("{HEAD} {head}"), format!("{SPEECH} {speech}"), format!("{VISION} {vision}")]
}

fn counts(server: &MailServer) -> [usize; 3] {
    [HEAD, SPEECH, VISION].map(|address| server.mails_to(address).len())
}

fn audited(folder: &TestFolder) -> Vec<String> {
    let entries = folder.json("audit");
    let describe = |entry: &Value| {
        let words = [&entry["action"], &entry["detail"]["to"], &entry["outcome"]];
        words.into_iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" ")
    };
    entries.as_array().unwrap().iter().map(describe).collect()
}

#[test]
fn a_dry_run_stores_nothing_and_a_second_run_sends_only_to_a_new_owner() {
    let (server, folder) = closed_october("");
    let listed = folder.run(&format!("{SEND} --dry-run"));
    let rows: Vec<String> = listed.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for row in [&format!("research 43.50 mail {HEAD} would send"), "zebra 93.00"] {
        assert!(rows.iter().any(|line| line == row), "{listed}");
    }
    assert_eq!((server.connections(), audited(&folder).len()), (0, 0));
    assert!(folder.open_ledger().statement_messages("2025-10".parse().unwrap()).unwrap().is_empty());

    assert_eq!(outcomes(&folder, ""), (true, expected("sent", "sent", "sent")));
    let deliveries = [HEAD, SPEECH, VISION].map(|address| format!("deliver_statement {address} done"));
    assert_eq!(audited(&folder), [&["send done".to_owned()], &deliveries[..]].concat());

    // An address in other capitals is the same owner.
    let owners = "'Vision-Lead@example.org', 'vision-deputy@example.org'";
    folder.write("c.toml", &config(&server, "").replace(&format!("'{VISION}'"), owners));
    let mut second = expected("already_sent", "already_sent", "already_sent");
    second.push("vision-deputy@example.org sent".to_owned());
    assert_eq!(outcomes(&folder, ""), (true, second));
    assert_eq!((counts(&server), server.mails().len()), ([1; 3], 4));

    assert_eq!(outcomes(&folder, &format!("--again --to {SPEECH}")), (true, vec![format!("{SPEECH} sent")]));
    let copies = server.mails_to(SPEECH);
    assert_ne!(copies[0].header("Message-ID"), copies[1].header("Message-ID"));
}

#[test]
fn a_refused_address_holds_up_no_other_and_is_tried_again_by_the_next_run() {
    let (server, folder) = closed_october("");
    server.set_fault(HEAD, Fault::Reply("550 No such user here"));
    server.set_fault(SPEECH, Fault::Reply("450 Mailbox busy"));
    assert_eq!(outcomes(&folder, ""), (false, expected("failed", "waiting", "sent")));
    assert!(audited(&folder)[1].contains("failed: ") && audited(&folder)[1].contains("No such user here"));

    server.clear_faults();
    assert_eq!(outcomes(&folder, ""), (true, expected("sent", "sent", "already_sent")));
    assert_eq!(counts(&server), [1; 3]);
}

#[test]
fn a_crash_repeats_only_the_mail_that_was_not_confirmed_and_under_the_same_id() {
    let (server, folder) = closed_october("");
    server.set_fault(SPEECH, Fault::Silence);
    let command = Background::start(&folder, SEND);
    eventually("the second mail", || counts(&server) == [1, 1, 0]);
    drop(command);

    server.clear_faults();
    assert_eq!(outcomes(&folder, ""), (true, expected("already_sent", "sent", "sent")));
    let copies = server.mails_to(SPEECH);
    assert_eq!((counts(&server), copies[0].header("Message-ID")), ([1, 2, 1], copies[1].header("Message-ID")));
}

#[test]
fn commands_that_run_at_once_send_each_statement_once_with_or_without_a_server() {
    for is_served in [false, true] {
        let (server, folder) = closed_october("");
        let _aggregator = is_served.then(|| Background::serve(&folder));
        for mut command in [SEND; 3].map(|arguments| Background::start(&folder, arguments)) {
            assert!(command.0.wait().unwrap().success());
        }
        assert_eq!(counts(&server), [1; 3]);
    }
}

#[test]
fn a_server_goes_on_after_a_restart_with_what_waits_but_not_for_an_owner_who_has_left() {
    let (server, folder) = closed_october("");
    for address in [HEAD, SPEECH] {
        server.set_fault(address, Fault::Reply("451 Try again later"));
    }
    let aggregator = Background::serve(&folder);
    assert_eq!(outcomes(&folder, ""), (false, expected("waiting", "waiting", "sent")));
    drop(aggregator);

    server.clear_faults();
    folder.write("c.toml", &config(&server, "").replace(HEAD, "next-head@example.org"));
    let _aggregator = Background::serve(&folder);
    eventually("both outcomes", || audited(&folder).len() == 4);
    assert_eq!((counts(&server), server.mails().len()), ([0, 1, 1], 2));
}

#[test]
fn a_restored_ledger_remembers_what_was_sent() {
    let (server, folder) = closed_october("");
    folder.run(SEND);
    let elsewhere = tempfile::tempdir().unwrap();
    let archive = elsewhere.path().join("archive");
    folder.run(&format!("archive write :: {}", archive.display()));
    let restored = |arguments: &[&str]| {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_gpuledger"));
        command.args(arguments).arg("--data").arg(elsewhere.path().join("data"));
        let output = command.arg("--config").arg(folder.path("c.toml")).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    };
    restored(&["restore", archive.to_str().unwrap()]);
    restored(&["send", "--month", "2025-10"]);
    assert_eq!(counts(&server), [1; 3]);
}

#[test]
fn an_open_month_is_refused_unless_it_is_asked_for_and_then_does_not_count_as_the_bill() {
    let server = MailServer::start();
    let folder = TestFolder::new(&config(&server, ""), usage());
    folder.assert_fails(SEND, "gpuledger close --month 2025-10");
    folder.assert_fails(&format!("{SEND} --allow-open --tenant visoin"), "no tenant \"visoin\"");
    folder.assert_fails(&format!("{SEND} --allow-open --tenant zebra"), "nobody to send to");
    assert_eq!(server.connections(), 0);

    folder.run(&format!("{SEND} --allow-open --tenant vision"));
    folder.run("close --month 2025-10");
    folder.run(&format!("{SEND} --tenant vision"));
    let subjects: Vec<String> = server.mails().iter().map(|mail| mail.header("Subject")).collect();
    assert_eq!(subjects, ["GPU statement for 2025-10 (open, not a bill): vision", "GPU statement for 2025-10: vision"]);

    folder.write("c.toml", TERMS);
    folder.assert_fails(SEND, "no [mail] table");
}

#[test]
fn a_server_without_tls_gets_no_mail_by_default_and_is_asked_once() {
    let (server, folder) = closed_october("");
    folder.write("c.toml", &config(&server, "").replace("tls = 'none'", ""));
    assert_eq!(outcomes(&folder, ""), (false, expected("waiting", "waiting", "waiting")));
    assert_eq!((server.mails().len(), server.connections()), (0, 1));
}

#[test]
fn a_department_without_a_head_is_listed_as_having_no_recipient() {
    let (server, folder) = closed_october("");
    folder.write("c.toml", &config(&server, "").replace(&format!("owners = ['{HEAD}']"), ""));
    let expected = serde_json::json!([{"tenant": "research", "cost": "43.50"}, {"tenant": "zebra", "cost": "93.00"}]);
    assert_eq!(folder.json(&format!("{SEND} --dry-run"))["no_recipient"], expected);
    folder.assert_fails(&format!("{SEND} --tenant research"), "nobody to send to");
}

#[test]
fn the_figures_of_an_open_month_that_still_wait_are_not_sent_after_its_bill() {
    let server = MailServer::start();
    let folder = TestFolder::new(&config(&server, ""), usage());
    server.set_fault(VISION, Fault::Reply("451 Try again later"));
    folder.assert_fails(&format!("{SEND} --allow-open --tenant vision"), "1 waiting");

    server.clear_faults();
    folder.run("close --month 2025-10");
    folder.run(&format!("{SEND} --tenant vision"));
    let _aggregator = Background::serve(&folder);
    eventually("the outcome", || audited(&folder).iter().any(|entry| entry.contains("has been closed since")));
    let subjects: Vec<String> = server.mails().iter().map(|mail| mail.header("Subject")).collect();
    assert_eq!(subjects, ["GPU statement for 2025-10: vision"]);
}

#[test]
fn mail_that_waits_for_the_server_is_tried_again_all_at_once() {
    let (server, folder) = closed_october("");
    // The stand-in has no TLS.
    folder.write("c.toml", &config(&server, "").replace("tls = 'none'", "").replace("50ms", "1m"));
    assert_eq!(outcomes(&folder, ""), (false, expected("waiting", "waiting", "waiting")));
    assert_eq!(server.connections(), 1);

    let messages = folder.open_ledger().statement_messages("2025-10".parse().unwrap()).unwrap();
    assert!(messages.iter().all(|message| message.not_before == messages[0].not_before));
}
