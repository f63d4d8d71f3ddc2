//! What each recipient is sent, and that none of it is another tenant's.

use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::hmac;

use super::smtp::Fault;
use super::*;
use crate::loopback::{Loopback, response};

const OF_VISION: [&str; 4] = ["vision", "trainer", "tuner", "26.00"];
const OF_SPEECH: [&str; 3] = ["speech", "listener", "17.50"];
const OF_ZEBRA: [&str; 2] = ["zebra", "93.00"];

#[track_caller]
fn assert_shows(text: &str, shown: &[&str], hidden: &[&str]) {
    let missing: Vec<_> = shown.iter().filter(|word| !text.contains(**word)).collect();
    let leaked: Vec<_> = hidden.iter().filter(|word| text.contains(**word)).collect();
    assert!(missing.is_empty() && leaked.is_empty(), "{missing:?} are missing, {leaked:?} have leaked: {text}");
}

#[test]
fn each_owner_is_mailed_their_own_statement_and_a_head_the_departments() {
    let (server, folder) = closed_october("");
    folder.run(SEND);
    let parts_for = |address| server.mails_to(address)[0].parts();

    let [text, page, sheet] = parts_for(VISION).try_into().unwrap();
    assert_eq!(page, folder.run("report --month 2025-10 --tenant vision --format html"));
    assert_eq!(sheet, folder.run("report --month 2025-10 --tenant vision --format csv"));
    let facts = ["Total: 26.00 USD for 13.00 GPU-hours", "Last month: 8.00 USD", "26.00 of 25.00 USD used, 1.00 over"];
    assert_shows(&text, &facts, &[]);
    assert_shows(&server.mails_to(VISION)[0].data, &["\"2025-10-vision.html\"", "\"2025-10-vision.csv\""], &[]);

    assert_shows(&parts_for(VISION).concat(), &OF_VISION, &[&OF_SPEECH[..], &OF_ZEBRA, &["43.50"]].concat());
    assert_shows(&parts_for(SPEECH).concat(), &OF_SPEECH, &[&OF_VISION[..], &OF_ZEBRA, &["43.50"]].concat());
    let of_department = [&OF_VISION[..], &OF_SPEECH, &["43.50 of 100.00 USD used"]].concat();
    assert_shows(&parts_for(HEAD).concat(), &of_department, &OF_ZEBRA);
}

#[test]
fn a_tenants_own_receivers_get_text_and_signed_json_only_if_they_opt_in() {
    let requests = Arc::new(Mutex::new(Vec::new()));
    let recorded = requests.clone();
    let hooks = Loopback::start(move |request| {
        recorded.lock().unwrap().push(request);
        response(200, &[], "")
    });
    let receiver = |name: &str, kind: &str, more: &str| {
        format!("[[receiver]]\nname = '{name}'\ntype = '{kind}'\nurl = '{}/{name}'\n{more}\n", hooks.url)
    };
    let receivers = [
        receiver("chat", "slack", "owner = 'vision'\nstatements = true"),
        receiver("hook", "webhook", "owner = 'speech'\nstatements = true\nsecret_file = 'secret'"),
        receiver("alerts-only", "slack", "owner = 'speech'"),
        receiver("operator", "slack", ""),
    ];
    let (_server, folder) = closed_october(&receivers.concat());
    let key = [7; 32];
    folder.write("secret", &format!("whsec_{}", STANDARD.encode(key)));
    folder.run(SEND);
    folder.run(SEND);

    let mut requests = requests.lock().unwrap().clone();
    requests.sort_by_key(|request| request.uri().to_string());
    let [chat, hook] = requests.try_into().unwrap();
    let chat: Value = serde_json::from_slice(chat.body()).unwrap();
    assert_shows(chat["text"].as_str().unwrap(), &OF_VISION, &[&OF_SPEECH[..], &OF_ZEBRA].concat());

    let text = std::str::from_utf8(hook.body()).unwrap();
    let header = |name: &str| hook.headers()[name].to_str().unwrap();
    let signed = format!("{}.{}.{text}", header("webhook-id"), header("webhook-timestamp"));
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), signed.as_bytes());
    assert_eq!(header("webhook-signature"), format!("v1,{}", STANDARD.encode(tag)));
    let body: Value = serde_json::from_str(text).unwrap();
    assert_eq!((&body["type"], &body["tenant"]), (&"statement.closed".into(), &"speech".into()));
    assert_eq!(body["data"], folder.json("report --month 2025-10 --tenant speech"));
}

#[test]
fn a_tenants_name_stays_text_in_the_subject_and_in_file_names() {
    let server = MailServer::start();
    let name = "../=?utf-8?q?x?= é\"";
    let folder = TestFolder::new(&config(&server, "").replace("'speech'", &format!("'{name}'")), usage());
    folder.run(&format!("{SEND} --allow-open --to {SPEECH}"));

    let mail = &server.mails()[0];
    let decode = |word: &str| STANDARD.decode(word.strip_prefix("=?utf-8?b?").unwrap().strip_suffix("?=").unwrap());
    let subject: Vec<u8> = mail.header("Subject").split(' ').flat_map(|word| decode(word).unwrap()).collect();
    assert_eq!(String::from_utf8(subject).unwrap(), format!("GPU statement for 2025-10 (open, not a bill): {name}"));
    let file_names: Vec<&str> = mail.data.lines().filter(|line| line.contains("filename")).collect();
    assert_eq!(file_names.len(), 2);
    for line in file_names {
        assert_shows(line, &["\"2025-10-_____utf-8_q_x_____."], &["../"]);
    }
}

#[test]
fn findings_are_mailed_once_to_each_address_although_another_fails_for_a_while() {
    let server = MailServer::start();
    let [busy, gone, steady] = ["busy@example.org", "gone@example.org", "steady@example.org"];
    let receivers = format!(
        "[fleet]\nexpected_nodes = ['absent']\n\
         [[receiver]]\nname = 'team'\ntype = 'mail'\nowner = 'vision'\n\
         [[receiver]]\nname = 'operators'\ntype = 'mail'\nkinds = ['node_missing']\nto = ['{busy}', '{gone}', '{steady}']"
    );
    let folder = TestFolder::new(&config(&server, &receivers), usage());
    server.set_fault(busy, Fault::Reply("451 Try again later"));
    server.set_fault(gone, Fault::Reply("550 No such user here"));
    let _aggregator = Background::serve(&folder);
    eventually("a retry", || folder.json("alerts")[0]["attempts"].as_u64() > Some(1));
    server.clear_faults();
    eventually("the last attempt", || folder.json("alerts")[0]["state"] == "given_up");

    assert_eq!([busy, gone, steady, VISION].map(|address| server.mails_to(address).len()), [1, 0, 1, 0]);
    assert_shows(folder.json("alerts")[0]["failure"].as_str().unwrap(), &[gone, "550"], &[]);
    let mail = &server.mails_to(steady)[0];
    assert_shows(&mail.header("Subject"), &["[FIRING] node_missing"], &[]);
    assert_shows(&mail.parts()[0], &["absent"], &[]);

    folder.assert_prints("alerts test team", "team (mail): delivered");
    assert_eq!(server.mails_to(VISION).len(), 2);
}
