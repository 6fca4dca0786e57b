//! An object's members in any order, each at most once.
//!
//! A model that is held to one order loses an optional argument as soon as it writes a later one.

use super::rules::Rules;

/// A rule's parameter has a bit for each member, and its conditions count to 63.
pub const MAX_UNORDERED: usize = 63;

#[derive(Default)]
pub struct Members {
    /// Each with its key, as part of a rule, and whether it is required.
    pub declared: Vec<(String, bool)>,
    /// Any number of these may come too, once the required ones have.
    pub extra: Option<String>,
}

impl Members {
    /// The part of a rule for all of them, with `separator` between any two.
    pub fn write(mut self, separator: &str, rules: &mut Rules) -> String {
        if !(2..=MAX_UNORDERED).contains(&(self.declared.len() + usize::from(self.extra.is_some())))
        {
            return self.in_order(separator, rules);
        }
        self.declared.sort_by_key(|(_, is_required)| !is_required);
        let total = self.declared.len();
        let required = self.declared.iter().filter(|(_, is_required)| *is_required).count();
        let is_whole =
            if required > 0 { format!("%if is_ones([0:{required}])") } else { String::new() };
        let (next, more) = (rules.reserve(), rules.reserve());
        let members = self.declared.iter().enumerate().map(|(bit, (member, _))| {
            format!("{member} {more}::set_bit({bit}) %if bit_clear({bit})")
        });
        let extra = self.extra.iter().map(|member| format!("{member} {more}::_ {is_whole}"));
        rules
            .define(&format!("{next}::_"), &members.chain(extra).collect::<Vec<_>>().join("\n | "));

        let has_room = match self.extra {
            Some(_) => String::new(),
            None => format!("%if bit_count_lt([0:{total}], {total})"),
        };
        let body = format!("\"\" {is_whole}\n | {separator} {next}::_ {has_room}");
        rules.define(&format!("{more}::_"), &body);
        if required > 0 { format!("{next}::0x0") } else { format!("({next}::0x0 | \"\")") }
    }

    /// Works back from the end, with one rule for when a member has been written and one for when
    /// none has.
    fn in_order(self, separator: &str, rules: &mut Rules) -> String {
        let (mut first, mut later) = match &self.extra {
            Some(extra) => {
                let later = rules.rule(&format!("({separator} {extra})*"));
                (rules.rule(&format!("\"\" | {extra} {later}")), later)
            }
            None => ("\"\"".to_owned(), "\"\"".to_owned()),
        };
        for (member, is_required) in self.declared.iter().rev() {
            let or =
                |without: &str| if *is_required { String::new() } else { format!(" | {without}") };
            first = rules.rule(&format!("{member} {later}{}", or(&first)));
            later = rules.rule(&format!("{separator} {member} {later}{}", or(&later)));
        }
        first
    }
}
