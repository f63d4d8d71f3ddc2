//! The forms in which rosters are exported, and what their cells mean.

use gpuledger_simulator::fuzz::fuzz;

use super::*;

const CLEAN: &str = "tenant,parent,cost_centre,account,owner,namespace\n\
    Zürich lab,research,0417,6100,lab@example.org,lab-*\n\
    speech,,4711,,,\n";
const MEANING: &str = "[[tenant]]\nname = 'Zürich lab'\nparent = 'research'\ncost_centre = '0417'\naccount = '6100'\n\
    owners = ['lab@example.org']\nmatch = [{ namespace = 'lab-*' }]\n\
    [[tenant]]\nname = 'speech'\ncost_centre = '4711'";

fn with_header(header: &str) -> String {
    format!("{header}\n{}", CLEAN.split_once('\n').unwrap().1)
}

#[test]
fn a_roster_reads_alike_however_it_was_saved() {
    for text in [
        CLEAN.to_owned(),
        CLEAN.trim_end().to_owned(),
        CLEAN.replace(',', ";").replace('\n', "\r\n"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', " | "),
        format!("\u{feff}sep=,\nTeam\n\n{}", CLEAN.replace('\n', "\n,,,,,\n\n")),
        format!("{CLEAN}# exported on Monday\n{}Total,,,,,\n", CLEAN.split_inclusive('\n').next().unwrap()),
        CLEAN.replace("0417", r#""=""0417""""#).replace("speech,,", "speech,N/A,'"),
        format!("{}\n(2 rows affected)\n", CLEAN.replacen('\n', "\n------,------,--,--,--,--\n", 1)),
        CLEAN.replace("ü", "u\u{308}").replace(" lab", "\u{a0}lab"),
        with_header("Team,Department,Cost Center,GL Account,Owner Email,Namespaces"),
        with_header("NAME,PARENT,COST-CENTRE,ACCOUNT,EMAIL,Kubernetes Namespace"),
    ] {
        assert_means(KEY, text, MEANING);
    }
    let utf16: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_means(KEY, utf16, MEANING);
}

#[test]
fn the_table_form_names_the_encoding_and_the_columns() {
    let text = with_header("Einheit,Bereich,Kostenstelle,account,owner,namespace,Parent,Cost Centre Owner")
        .replace("lab-*", "lab-*,other,finance");
    let (encoded, ..) = encoding_rs::WINDOWS_1252.encode(&text);
    assert_refused(KEY, &encoded, "line 2: the text is not valid UTF-8; save the file as UTF-8, or name its encoding");
    let config = "[roster]\nfile = 'teams.csv'\nencoding = 'windows-1252'\n\
        columns = { tenant = 'einheit', parent = 'Bereich', cost_centre = 'Kostenstelle' }";
    assert_means(config, &encoded, MEANING);
}

#[test]
fn columns_that_are_none_of_ours_are_ignored() {
    let roster = "Name,Team,Owner,Owner Email,Email,Cost Centre,Cost Centre Name,Unit,Controller,Start Date,Amount\n\
        Member 1,vision,The lead,lead@example.org,member@example.org,0417,Imaging,Physics,Finance,2019-03-01,12\n";
    assert_means(KEY, roster, "[[tenant]]\nname = 'vision'\ncost_centre = '0417'\nowners = ['lead@example.org']");
}

#[test]
fn a_workbook_is_read_as_the_spreadsheet_shows_it() {
    assert_refused(KEY, WORKBOOK, r#"the workbook has the sheets ["Teams", "Errors"]; name one"#);
    assert_means(
        "roster = { file = 'teams.csv', sheet = 'teams' }",
        WORKBOOK,
        "parent = [{ tenant = 'speech', parent = 'research', from = '2025-10-16' }]
         funding = [{ tenant = 'speech', cost_centre = '4711', from = '2025-10-16' }]
         discount = [{ tenant = 'speech', percent = '12.5%', from = '2025-10-16' }]
         [[tenant]]
         name = 'vision'
         parent = 'research'
         cost_centre = '0417'
         account = '6100'
         owners = ['vision-lead@example.org', 'vision-deputy@example.org']
         match = [{ uid = '2001' }, { imported_tenant = 'cv lab' }, { imported_tenant = 'cv' }]
         [[tenant]]
         name = 'speech'
         account = '06100'",
    );
    for cause in [
        r##"row 2: "#N/A" in the column "Cost Centre" is a spreadsheet's error"##,
        r##"row 3: "#UNCALCULATED!" in the column "Cost Centre" is a formula with no saved value"##,
        r#"row 4: "2025-10-11T00:00:00" in the column "Cost Centre" is what a spreadsheet made of a code"#,
    ] {
        assert_refused("roster = { file = 'teams.csv', sheet = 'Errors' }", WORKBOOK, cause);
    }
}

#[test]
fn each_kind_of_cell_has_its_usual_spellings() {
    let owners = "owners = ['a@example.org', 'b@example.org']";
    let shares = "[[funding]]\ntenant = 't'\nshares = { '0417' = 60, '4712' = 40 }";
    for (header, cells, keys) in [
        ("owners", "a@example.org; b@example.org", owners),
        ("owners", r#""""Lead, Vision"" <a@example.org>, Deputy <b@example.org>""#, owners),
        ("Owner 1,Owner 2,Owner 3", "a@example.org,mailto:b@example.org,A@example.org", owners),
        ("cost_centre", "0417=60; 4712=40", shares),
        ("cost_centre", "\"0417 (60%), 4712 (40%)\"", shares),
        ("cost_centre", "\"Research, Vision\"", "cost_centre = 'Research, Vision'"),
        ("cost_centre,Cost Center", "DE:0417,DE:0417", "cost_centre = 'DE:0417'"),
        ("Discount %,Budget", "\"12,5\",\"$20,000\"", "discount = '12.5%'\nbudget = '20000'"),
        ("discount,budget", "15 %,\"1.234,50 USD\"", "discount = '15%'\nbudget = '1234.5'"),
        (
            "Priority,GPU Quota,fair_share",
            "Best effort,1.5,2",
            "priority = 'best-effort'\ngpu_quota = 1.5\nfair_share = 2",
        ),
        ("account", r#""x"" # line 9 \ y""#, r#"account = 'x" # line 9 \ y'"#),
    ] {
        assert_means(KEY, format!("tenant,{header}\nt,{cells}\n"), &format!("[[tenant]]\nname = 't'\n{keys}"));
    }
}

#[test]
fn a_point_groups_the_thousands_of_euros() {
    let expected = "currency = 'EUR'\ntenant = [{ name = 't', budget = '20000' }]";
    assert_means(&format!("{KEY}currency = 'EUR'"), "tenant;budget\nt;20.000 €\n", expected);
}

#[test]
fn patterns_are_alternatives_unless_they_only_narrow_others_down() {
    for (header, cells, rules) in [
        (
            "namespace,slurm_account",
            "a-*; b,cv",
            "{ namespace = 'a-*' }, { namespace = 'b' }, { slurm_account = 'cv' }",
        ),
        ("user,cluster", "a b,east", "{ user = 'a', cluster = 'east' }, { user = 'b', cluster = 'east' }"),
        ("namespace,labels,uid", "a,app=web,7", "{ namespace = 'a', labels = { app = 'web' } }, { uid = '7' }"),
        ("slurm_account,slurm_qos", "cv,low", "{ slurm_account = 'cv', slurm_qos = 'low' }"),
        ("slurm_partition,unit", "gpu,a.service", "{ slurm_partition = 'gpu' }, { unit = 'a.service' }"),
        ("namespace_labels", "example.com/team=t", "{ namespace_labels = { 'example.com/team' = 't' } }"),
        ("namespace,cluster", ",*", "{ cluster = '*' }"),
        ("match", "\"user=a,b; namespace:c\"", "{ namespace = 'c' }, { user = 'a' }, { user = 'b' }"),
        ("match", "\"[{ user = 'a', unit = 'b' }, { uid = 7 }]\"", "{ user = 'a', unit = 'b' }, { uid = 7 }"),
    ] {
        let expected = format!("[[tenant]]\nname = 't'\nmatch = [{rules}]");
        assert_means(KEY, format!("tenant,{header}\nt,{cells}\n"), &expected);
    }
}

#[test]
fn a_row_for_each_member_makes_one_tenant() {
    assert_means(
        KEY,
        "team,cost centre,user\nvision,0417,a\nspeech,,b\nvision,,c\nvision,0417,a\n",
        "tenant = [{ name = 'vision', cost_centre = '0417', match = [{ user = 'a' }, { user = 'c' }] },\n\
         { name = 'speech', match = [{ user = 'b' }] }]",
    );
}

#[test]
fn a_tenant_in_both_files_is_merged_and_moves_up_only_for_a_match_of_its_own() {
    let written = "[[tenant]]\nname = 'all'\npriority = 'protected'\ncost_center = '1'\ndiscount = '5.0%'\n\
        owners = ['a@example.org']\n[[tenant]]\nname = 'ops'\nmatch = [{ user = 'root' }]";
    assert_means(
        &format!("{KEY}{written}"),
        "tenant,cost_centre,discount,namespace,owner\n\
         prod,,,v-prod,\nall,1,5%,v-*,a@example.org b@example.org\nops,2,,ops,\n",
        "[[tenant]]\nname = 'ops'\ncost_centre = '2'\nmatch = [{ user = 'root' }, { namespace = 'ops' }]\n\
         [[tenant]]\nname = 'prod'\nmatch = [{ namespace = 'v-prod' }]\n\
         [[tenant]]\nname = 'all'\npriority = 'protected'\ncost_center = '1'\ndiscount = '5.0%'\n\
         owners = ['a@example.org', 'b@example.org']\nmatch = [{ namespace = 'v-*' }]",
    );
    assert_means(&format!("{KEY}tenant = []"), CLEAN, MEANING);
}

#[test]
fn the_manuals_example_is_what_it_says() {
    let page = include_str!("../../../../docs/reference/roster.md");
    let block = |start: &str, number: usize| page.split(start).nth(number).unwrap().split("```").next().unwrap();
    assert_means(block("```toml\n", 1), block("```csv\n", 1), block("```toml\n", 2));
    assert!(load(KEY, block("```csv\n", 2)).unwrap().contains("[[funding]]"));
}

#[test]
fn a_fuzzed_roster_is_refused_or_freezes_as_a_valid_configuration() {
    let dated = "Team;Department;Cost Centre;Discount;Budget;From;Until;Match;Owner\r\n\
        a;x;1=60|2=40;5%;1.000,50;;16.10.2025;user=a,b;A <a@example.org>\r\n\
        a;y;3;;;2025-10-16;9999-12-31;{ uid = 7 };\r\n";
    fuzz(&[CLEAN, dated], 600, |bytes| {
        load(KEY, bytes).is_ok_and(|terms| Config::parse(&terms).map(|_| true).unwrap())
    });
}

#[test]
fn a_split_may_have_a_row_for_each_cost_centre() {
    let in_one_cell = load(KEY, "tenant,cost_centre,from\na,0417,\na,4711=60; 4712=40,2025-10-16\nb,9,\n");
    assert!(in_one_cell.is_ok());
    for (header, [whole, first, second]) in [("Share", ["", "60", "40"]), ("Share %", ["100%", "60%", "40 %"])] {
        let rows = format!("a,0417,,{whole}\na,4711,2025-10-16,{first}\nb,9,,{whole}\na,4712,2025-10-16,{second}\n");
        assert_eq!(load(KEY, format!("tenant,cost_centre,from,{header}\n{rows}")), in_one_cell);
    }
    assert_means(KEY, "tenant,Share\na,parent\n", "[[tenant]]\nname = 'a'");
}

#[test]
fn a_department_that_names_itself_has_no_parent() {
    let expected = "[[tenant]]\nname = 'research'\n[[tenant]]\nname = 'a'\nparent = 'research'";
    assert_means(KEY, "Team,Department\nresearch,research\na,research\n", expected);
}
