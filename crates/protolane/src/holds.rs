//! Rows whose schema ids a run with `{message}` has not found, and that stay rejects until its survey is committed.
//!
//! Each output passes over such rows, and the survey, which is committed last, has them as rejects. If the run ended in
//! between and an id were registered, the next run would take its rows for those of an output that is already past them.
//! So before any output is written, their ids and places are committed to the survey's output as a **hold**.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::offsets::Offsets;

/// A table has its holds in each snapshot's summary, so a hold names no more inputs than this.
pub(crate) const MOST_HELD_INPUTS: usize = 256;

/// The rows that have one of the `ids`, and are in one of the `inputs` or come before the offsets in `until`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Hold {
    pub ids: BTreeSet<String>,
    /// Each with its version.
    pub inputs: BTreeMap<String, String>,
    /// Whether there were too many to name. It is then for all inputs, and ends with the next commit of rows.
    pub has_all_inputs: bool,
    pub until: Offsets,
}

impl Hold {
    fn covers(&self, other: &Self) -> bool {
        let has_input = |(name, version): (&String, &String)| self.inputs.get(name) == Some(version);
        self.ids.is_superset(&other.ids)
            && (self.has_all_inputs || !other.has_all_inputs && other.inputs.iter().all(has_input))
            && other.until.ahead_of(&self.until).is_empty()
    }
}

/// Those that have not ended.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Holds(pub Vec<Hold>);

impl Holds {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn cover(&self, new: &Hold) -> bool {
        self.0.iter().any(|hold| hold.covers(new))
    }

    /// Takes in a commit that leaves these `offsets`, and says by `is_consumed` which inputs it adds.
    pub fn update(&mut self, new: Option<Hold>, offsets: &Offsets, is_consumed: impl Fn(&str) -> bool) {
        for hold in &mut self.0 {
            hold.inputs.retain(|input, _| !is_consumed(input));
        }
        match new {
            Some(new) => {
                self.0.retain(|hold| !new.covers(hold));
                self.0.push(new);
            }
            None => self.0.retain(|hold| !hold.inputs.is_empty() || !hold.until.ahead_of(offsets).is_empty()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn offsets(topic_id: &str, next: serde_json::Value) -> Offsets {
        serde_json::from_value(json!({ "orders": { "id": topic_id, "next": next } })).unwrap()
    }

    fn hold(until: Offsets) -> Option<Hold> {
        Some(Hold { ids: ["7".to_owned()].into(), until, ..Hold::default() })
    }

    #[test]
    fn a_hold_lasts_until_all_its_partitions_have_passed_it() {
        let (mut holds, at) = (Holds::default(), |next| offsets("a", next));
        holds.update(hold(at(json!({ "0": 5, "1": 5 }))), &at(json!({ "0": 0, "1": 0 })), |_| false);
        holds.update(None, &at(json!({ "0": 5, "1": 4, "2": 9 })), |_| false);
        assert!(!holds.is_empty());
        holds.update(None, &at(json!({ "0": 5, "1": 5 })), |_| false);
        assert!(holds.is_empty());
    }

    #[test]
    fn a_hold_ends_with_one_that_covers_it_and_with_its_topic() {
        let (mut holds, start) = (Holds::default(), offsets("a", json!({ "0": 0 })));
        for (end, count) in [(5, 1), (6, 1), (3, 2)] {
            holds.update(hold(offsets("a", json!({ "0": end }))), &start, |_| false);
            assert_eq!(holds.0.len(), count);
        }
        holds.update(None, &offsets("b", json!({ "0": 0 })), |_| false);
        assert!(holds.is_empty());
    }
}
