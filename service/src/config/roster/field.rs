//! The facts that a roster's columns can give, and the headers by which each is recognised.

use gpuledger_model::workload::{Attribute, Tag};
use strum::{IntoStaticStr, VariantArray, VariantNames};

use crate::tabular::cell::fold;

/// What a column gives. A field has the name of the configuration's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Field {
    Tenant,
    Parent,
    CostCentre,
    /// The part of the tenant's charges that the row's cost centre pays.
    Share,
    Account,
    Discount,
    Budget,
    Priority,
    TrustDomain,
    Guarantee,
    GpuQuota,
    FairShare,
    Owners,
    From,
    Until,
    /// The day before `until`.
    LastDay,
    Match,
    Attribute(Attribute),
    Tags(Tag),
}

/// The keys of a tenant that have one value.
pub(super) const TENANT_KEYS: [Field; 10] = [
    Field::Parent,
    Field::CostCentre,
    Field::Account,
    Field::Discount,
    Field::Budget,
    Field::Priority,
    Field::TrustDomain,
    Field::Guarantee,
    Field::GpuQuota,
    Field::FairShare,
];

impl Field {
    pub fn all() -> impl Iterator<Item = Field> {
        let others = [Field::Share, Field::Owners, Field::From, Field::Until, Field::LastDay, Field::Match];
        let attributes = Attribute::VARIANTS.iter().filter_map(|name| name.parse().ok()).map(Field::Attribute);
        let tags = Tag::VARIANTS.iter().copied().map(Field::Tags);
        [Field::Tenant].into_iter().chain(TENANT_KEYS).chain(others).chain(attributes).chain(tags)
    }

    pub fn key(self) -> &'static str {
        match self {
            Field::Attribute(attribute) => attribute.key(),
            Field::Tags(tag) => tag.table(),
            other => other.into(),
        }
    }

    pub fn is_rule(self) -> bool {
        matches!(self, Field::Match | Field::Attribute(_) | Field::Tags(_))
    }

    /// Returns the headers that mean this field, folded.
    pub fn spellings(self) -> Vec<String> {
        let others = match self {
            Field::Tenant => "team tenantname teamname name",
            Field::Parent => "department dept parenttenant parentteam parentdepartment parentname departmentname",
            Field::CostCentre => {
                "costcenter costctr costcentrecode costcentercode costcentreid costcenterid costcentreno costcenterno \
                 costcentrenumber costcenternumber"
            }
            Field::Account => {
                "glaccount glacct glcode accountcode accountno accountnumber expenseaccount ledgeraccount \
                 generalledgeraccount"
            }
            Field::Share => "sharepercent costshare fundingshare fundingpercent allocationpercent splitpercent",
            Field::Discount => "discountpercent",
            Field::Budget => "monthlybudget",
            Field::Owners => {
                "owner owneremail ownersemail ownermail owneraddress ownersaddress owneremailaddress contactemail \
                 email mail emailaddress"
            }
            Field::From => "validfrom effectivefrom",
            Field::LastDay => "validto effectiveto validthrough",
            Field::Attribute(Attribute::Namespace) => "kubernetesnamespace k8snamespace",
            Field::Attribute(Attribute::User) => "username unixuser",
            Field::Attribute(Attribute::Uid) => "unixuid",
            Field::Attribute(Attribute::Unit) => "systemdunit",
            Field::Attribute(Attribute::Controller) => "podcontroller",
            _ => "",
        };
        others.split_whitespace().map(str::to_owned).chain([fold(self.key())]).collect()
    }

    /// Returns whether a header that has one of the spellings is nevertheless about something else. In an HR or a
    /// finance system, a "Unit" is a part of the organisation and a "Controller" is a person.
    pub fn is_false_friend(self, header: &str) -> bool {
        let is_ambiguous = matches!(self, Field::Attribute(Attribute::Unit | Attribute::Controller));
        is_ambiguous && header != self.key() && fold(header).starts_with(self.key())
    }

    /// Returns whether a folded header means this field only where no other does. Beside "Team", a "Name" is a person's
    /// or a description, and beside "Owner", an "Email" is a member's.
    pub fn is_second_choice(self, folded: &str) -> bool {
        match self {
            Field::Tenant | Field::Parent => folded.ends_with("name"),
            Field::Owners => !folded.contains("owner"),
            _ => false,
        }
    }

    /// Returns whether a folded header could be one of this field's with a typing mistake.
    pub fn is_mistyped_as(self, folded: &str) -> bool {
        let is_near = |spelling: &String| match spelling.len() {
            ..=4 => false,
            5..=8 => strsim::osa_distance(spelling, folded) <= 1,
            _ => strsim::osa_distance(spelling, folded) <= 2,
        };
        folded.len() <= MAX_MISTYPED_BYTES && self.spellings().iter().any(is_near)
    }

    /// Returns whether a folded header is plainly about this field, although it is none of its spellings.
    pub fn is_mentioned_by(self, folded: &str) -> bool {
        let words: &[&str] = match self {
            Field::Parent => &["parent"],
            Field::CostCentre => &["costcent", "costcode"],
            Field::Discount => &["discount"],
            Field::Attribute(Attribute::Namespace) => &["namespace"],
            Field::Attribute(Attribute::SlurmAccount) => &["slurm"],
            Field::From => {
                return ["form", "start", "startdate", "begin", "since", "fromdate", "effectivedate", "effdt"]
                    .contains(&folded);
            }
            Field::Until => {
                return ["to", "end", "enddate", "todate", "validuntil", "effectiveuntil"].contains(&folded);
            }
            _ => &[],
        };
        words.iter().any(|word| folded.contains(word))
    }
}

/// A longer header is near no spelling.
const MAX_MISTYPED_BYTES: usize = 32;
