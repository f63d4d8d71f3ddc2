//! Sends statements to aiosmtpd, over TLS and with a password, and reads them with Python's parser of mail.

use std::fs;
use std::process::Command;

use gpuledger_tests::{Daemon, list_tree, run};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::gpuledger;

const PASSWORD: &str = "correct hörse battery";
const SEND: &str = "send --month 2025-10";
/// Each team's name, its job, its GPU-hours, and what those cost at 2.37.
const TEAMS: [(&str, &str, u32, &str); 4] = [
    ("vision", "resnet-sweep", 411, "974.07"),
    ("speech", "asr-finetune", 523, "1239.51"),
    ("Größe & <Söhne>", "größen-lauf", 637, "1509.69"),
    ("=?utf-8?q?odd?=", "odd-job", 749, "1775.13"),
];

/// Starts the mail server in a folder that has a closed month. The first two teams are a department.
fn start(tls: &str) -> (Daemon, TempDir) {
    let folder = TempDir::new().unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    write("password", &format!("{PASSWORD}\n"));
    let mut python = Command::new("python3");
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/real/smtp_server.py")).args([tls, "0"]).current_dir(folder.path());
    let server = Daemon::start_announced(&mut python, "listening on ");

    let mut config = format!(
        "[mail]\nserver = '{}'\ntls = '{tls}'\nca_file = 'ca.pem'\nuser = 'gpuledger'\npassword_file = 'password'\n\
         sender = 'Abrechnung für GPUs, IT <billing@example.org>'\nreply_to = 'help@example.org'\n\
         [[rate]]\nper_gpu_hour = '2.37'\n[[tenant]]\nname = 'research'\nowners = ['head@example.org']\n",
        server.address.replace("127.0.0.1", "localhost")
    );
    let mut jobs = "tenant,workload,start,end,gpus,model\n".to_owned();
    for (number, (name, job, hours, _)) in TEAMS.into_iter().enumerate() {
        let parent = if number < 2 { "parent = 'research'" } else { "" };
        config += &format!("[[tenant]]\nname = '{name}'\nmatch = [{{ imported_tenant = 'team-{number}' }}]\n");
        config += &format!("owners = ['lead-{number}@example.org']\n{parent}\n");
        jobs += &format!("team-{number},{job},2025-10-03 08:00,2025-10-03 09:00,{hours},H100\n");
    }
    write("c.toml", &config);
    write("jobs.csv", &jobs);
    for command in ["import jobs.csv", "close --month 2025-10"] {
        run(&mut gpuledger(&folder, command)).succeeded();
    }
    (server, folder)
}

fn mails(folder: &TempDir) -> Vec<Value> {
    let files = list_tree(&folder.path().join("mails")).into_iter().skip(1);
    files.map(|path| serde_json::from_slice(&fs::read(path).unwrap()).unwrap()).collect()
}

#[test]
fn a_real_mail_server_receives_each_teams_statement_once_and_with_nothing_of_anothers() {
    for tls in ["starttls", "implicit"] {
        let (_server, folder) = start(tls);
        for _ in 0..2 {
            run(&mut gpuledger(&folder, SEND)).succeeded();
        }
        let mails = mails(&folder);
        assert_eq!(mails.len(), TEAMS.len() + 1);

        let teams = (0..TEAMS.len()).map(|number| (format!("lead-{number}"), TEAMS[number].0, number..number + 1));
        for (user, tenant, visible) in teams.chain([("head".to_owned(), "research", 0..2)]) {
            let mail = mails.iter().find(|mail| mail["recipients"] == json!([format!("{user}@example.org")])).unwrap();
            assert_eq!(mail["headers"]["Subject"], format!("GPU statement for 2025-10: {tenant}"));
            assert_eq!(mail["headers"]["From"], "\"Abrechnung für GPUs, IT\" <billing@example.org>");
            assert_eq!(mail["headers"]["Reply-To"], "help@example.org");
            assert_eq!(mail["parts"].as_object().unwrap().len(), 3);

            let everything = mail.to_string();
            for (number, (name, job, _, cost)) in TEAMS.into_iter().enumerate() {
                let shown = [name, job, cost].map(|word| everything.contains(word));
                assert_eq!(shown, [visible.contains(&number); 3], "{name} in the mail to {user}: {everything}");
            }
        }
    }
}

#[test]
fn nothing_is_sent_to_a_server_that_cannot_be_verified_or_without_the_right_password() {
    let (_server, folder) = start("starttls");
    let path = folder.path().join("c.toml");
    let config = fs::read_to_string(&path).unwrap();
    let from_variable = config.replace("password_file = 'password'", "password_env = 'SMTP_PASSWORD'");
    for (faulty, cause) in [
        (config.replace("ca_file = 'ca.pem'", ""), "UnknownIssuer"),
        (config.replace("localhost", "127.0.0.1"), "not valid for name"),
        (config.replace("'starttls'\nca_file = 'ca.pem'", "'none'"), "cannot sign in"),
        (config.replace("user = 'gpuledger'\npassword_file = 'password'", ""), "530"),
        (from_variable, "535"),
    ] {
        fs::write(&path, faulty).unwrap();
        let output = run(gpuledger(&folder, SEND).env("SMTP_PASSWORD", "a wrong guess"));
        assert!(!output.success && output.stdout.contains(cause), "{cause}: {output:#?}");
        assert!(output.stderr.contains("0 failed, 5 waiting"), "{output:#?}");
        assert!(!["battery", "guess"].iter().any(|word| format!("{output:?}").contains(word)), "{output:#?}");
    }
    assert_eq!(mails(&folder).len(), 0);
    run(gpuledger(&folder, SEND).env("SMTP_PASSWORD", PASSWORD)).succeeded();
    assert_eq!(mails(&folder).len(), 5);
}
