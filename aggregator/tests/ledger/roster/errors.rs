//! Rosters that are refused, each with the row at fault.

use super::*;

#[test]
fn a_bad_roster_is_refused_with_its_row() {
    for (roster, cause) in [
        ("", "teams.csv: it is empty"),
        ("tenant,parent\n", "teams.csv: it has no tenants"),
        ("tenant,parent,cost_centre\na,x,1\nb,x", "teams.csv, line 3: the file ends in the middle of this row"),
        ("tenant,parent\na,\"x\nb,y\n", "line 2: a quote opens here"),
        ("tenant,parent\na,x,y\n", r#"line 2: "y" is beyond the header's 2 columns"#),
        ("Org,cost_centre\nteam-1,1\n", r#"line 1: there is no column for the tenant"#),
        ("tenant,cost_centre\n\n,1\n", "line 3: the row has no tenant"),
        ("tenant,Cost Cetnre\na,1\n", r#"line 1: the column "Cost Cetnre" looks like `cost_centre`"#),
        ("tenant,SAP Cost Center\na,1\n", "looks like `cost_centre`"),
        ("tenant,discount,Effective Date\na,5%,2025-10-16\n", "looks like `from`"),
        ("tenant,discount,End Date\na,5%,2025-10-16\n", "looks like `until`"),
        ("tenant,discount,Discount From\na,5%,2025-10-16\n", "give the discount a row of its own"),
        ("tenant,cost_centre,Secondary Cost Centre\na,1,2\n", "write a split in the cost centre"),
        ("tenant,cost_centre,Cost Split\na,1,1=60; 2=40\n", "write a split in the cost centre"),
        ("tenant,namespace,namspace\na,x,y\n", "looks like `namespace`"),
        (
            "tenant,Cost Centre,cost_center\na,1,1\nb,1,2\n",
            r#"line 3: the columns "Cost Centre" and "cost_center" both"#,
        ),
        ("tenant,team\na,b\n", "both give `tenant`"),
        ("tenant,cost_centre\na,1\na,2\n", r#"line 3: `cost_centre` of "a" is "2" here, and "1" on line 2"#),
        (
            "tenant,parent\nresearch,\na,Research\n",
            r#"line 3: "Research" differs only in case from "research" on line 2"#,
        ),
        ("tenant,cost_centre\na,4711; 4712\n", "has several codes"),
        ("tenant,cost_centre\na,4711 60% / 4712 40%\n", "as in 4711=60; 4712=40"),
        ("tenant,cost_centre\na,4711=60 4712=40\n", "as in 4711=60; 4712=40"),
        ("tenant,cost_centre\na,4711:60/4712:40\n", "as in 4711=60; 4712=40"),
        ("tenant,cost_centre,Weighting\na,1,60%\na,2,40%\n", "or write a split in one cell"),
        ("tenant,cost_centre,Share\na,1,60%\na,2,30%\n", "line 2: the shares of \"a\" in the rows with these dates"),
        ("tenant,cost_centre,Share\na,1,60\n", "add up to 60%, not 100%"),
        ("tenant,cost_centre,Share\na,1,60\na,,40\n", "line 3: a row with a share needs exactly one cost centre"),
        ("tenant,cost_centre,Share\na,1,60\na,1,40\n", "line 3: \"a\" has another share for \"1\""),
        ("tenant,cost_centre\na,4.71E+11\n", "is what a spreadsheet made of a code"),
        ("tenant,cost_centre\na,1=60%; 2=30%\n", "add up to 90%"),
        ("tenant,discount\na,0.15\n", "could be a fraction or a percentage"),
        ("tenant,Discount %\na,0.15\n", "could be a fraction or a percentage"),
        ("tenant,budget\na,500.000\n", "is ambiguous"),
        ("tenant,gpu_quota\na,1.125\n", "is ambiguous"),
        ("tenant,budget\na,€100\n", "not a sum of USD"),
        ("tenant,owner\na,lead.example.org\n", r#"has "lead.example.org", which is no mail address"#),
        ("tenant,namespace,cluster\na,,east\n", "would match all of that cluster"),
        ("tenant,match\na,vision-*\n", "is not of a form such as namespace="),
        ("tenant,cost_centre\n#a,1\n", "could be a comment or a tenant"),
        ("tenant,cost_centre\na,1\nTotal,1\n", "line 3: \"Total\" begins a row that could be a total or a tenant"),
        // The following are found only once the rows are a part of the configuration.
        ("tenant,parent\nx,\na,b\nb,a\n", r#"teams.csv, line 3: the parents of "a" form a cycle"#),
        ("tenant,owner\na,a@example.org\nb,b@@example.org\n", "teams.csv, line 3: "),
        ("tenant,priority\na,normal\nb,high\n", "teams.csv, line 3: unknown name `high`"),
        ("tenant,user\na,x\nb,y\na,[z\n", r#"teams.csv, line 4: "[z" is not a pattern"#),
        ("tenant,uid\na,root\n", r#"teams.csv, line 2: the match { uid = "root" } of "a" can never apply"#),
        (
            "tenant,user\na,x*\nb,xy\n",
            "line 3: the match { user = \"xy\" } of \"b\" can never apply: the match on line 2 of teams.csv",
        ),
        ("tenant,user\na,x*\nb,xy\n", "Move its row up"),
    ] {
        assert_refused(KEY, roster, cause);
    }
}

#[test]
fn a_contradiction_with_the_configuration_names_both_places() {
    let roster = "tenant,cost_centre,user,discount,from\nx,,,,\nv,0417,a,,\nv,,,5%,2025-10-01\n";
    for (written, cause) in [
        (
            "[[tenant]]\nname = 'v'\ncost_center = '417'",
            r#"teams.csv, line 3: `cost_center` of "v" is "0417" here, and '417' on line 4 of the configuration"#,
        ),
        (
            "[[tenant]]\nname = 'V'",
            r#"line 3: "v" differs only in case from the tenant on line 3 of the configuration"#,
        ),
        ("[[tenant]]\nname = 'w'\nmatch = [{ user = '*' }]", "the match on line 4 of the configuration comes first"),
        (
            "[[discount]]\ntenant = 'v'\npercent = '9%'",
            r#"teams.csv, line 4: this [[discount]] for "v" overlaps the one on line 2 of the configuration"#,
        ),
        ("[[tenant]]\nname = 'v'\npriority = 'high'", "c.toml: line 4: unknown name `high`"),
        ("[[discount]]\ntenant = 'w'\npercent = '9%'", "c.toml: line 2: this [[discount]] is for \"w\""),
    ] {
        assert_refused(&format!("{KEY}{written}"), roster, cause);
    }
}

#[test]
fn a_bad_key_is_refused_with_its_line() {
    for (key, cause) in [
        ("'absent.csv'", "c.toml: line 2: cannot read the roster"),
        ("7", "line 2: invalid type: integer `7`, expected a path"),
        ("{ file = 'teams.csv', shet = 'a' }", "line 2: unknown key `shet`"),
        ("{ file = 'teams.csv', encoding = 'ansii' }", "line 2: \"ansii\" is no encoding"),
        ("{ file = 'teams.csv', sheet = 'a' }", "a sheet is named, and this is a text file"),
        (
            "{ file = 'teams.csv', columns = { Org = 'tenant' } }",
            "line 2 of the configuration has the unknown key `Org`",
        ),
        ("{ file = 'teams.csv', columns = { parent = 'Org' } }", "there is no column \"Org\" for `parent`"),
    ] {
        assert_refused(&format!("\nroster = {key}"), "tenant\na\n", cause);
    }
}

#[test]
fn a_roster_past_a_limit_is_refused() {
    let users: String = (0..150).map(|number| format!("u{number} ")).collect();
    for (roster, cause) in [
        ("\n".repeat((8 << 20) + 1), "over the limit of 8 MiB"),
        (format!("tenant\n{}", "a\n".repeat(10_001)), "over the limit of 10000 rows"),
        (format!("tenant{}\na\n", ",x".repeat(1_000)), "over the limit of 1000 columns"),
        (format!("tenant,user,cluster\na,{users},{users}\n"), "over the limit of 20000 tenant rules"),
    ] {
        assert_refused(KEY, roster, cause);
    }
}
