//! Schema ids that a run with `{message}` has not found, and that stay unknown until its survey is committed.
//!
//! Each output passes over the rows of such an id, and the survey, which is committed last, has them as rejects. If the
//! run ended in between and the id were registered, the next run would take those rows for an output's that has
//! already passed them. So before any output is written, the ids are committed to the survey's output as a **hold**.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::offsets::Offsets;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Hold {
    pub ids: BTreeSet<String>,
    /// How far a stream's survey has read. A run of files has no offsets, and its hold ends with the next commit.
    pub until: Offsets,
}

/// Those that have not ended.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Holds(Vec<Hold>);

impl Holds {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The ids that are held for a run. A stream gives the `positions` of its own partitions, and a run of files none.
    pub fn ids_for(&self, positions: &Offsets) -> BTreeSet<String> {
        let mut ids = BTreeSet::new();
        for hold in &self.0 {
            let is_ours = |(topic, partition): (&str, i32)| positions.next(topic, partition).is_some();
            if hold.until.is_empty() || hold.until.ahead_of(positions).into_iter().any(is_ours) {
                ids.extend(hold.ids.iter().cloned());
            }
        }
        ids
    }

    /// Takes in a commit that leaves these `offsets`. A `new` hold has the ids of all that were held for its run.
    pub fn update(&mut self, new: Option<Hold>, offsets: &Offsets) {
        let reach_of_new = |topic: &str, partition: i32| new.as_ref()?.until.next(topic, partition);
        self.0.retain(|old| {
            let mut open = old.until.ahead_of(offsets).into_iter();
            open.any(|(topic, partition)| reach_of_new(topic, partition) < old.until.next(topic, partition))
        });
        self.0.extend(new);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn offsets(topic_id: &str, next: serde_json::Value) -> Offsets {
        serde_json::from_value(json!({ "orders": { "id": topic_id, "next": next } })).unwrap()
    }

    fn hold(id: &str, until: Offsets) -> Option<Hold> {
        Some(Hold { ids: [id.to_owned()].into(), until })
    }

    #[test]
    fn a_hold_lasts_until_its_partitions_have_passed_it() {
        let (mut holds, at) = (Holds::default(), |next| offsets("a", next));
        holds.update(hold("7", at(json!({ "0": 5, "1": 5 }))), &at(json!({ "0": 0, "1": 0 })));
        holds.update(None, &at(json!({ "0": 5, "1": 4, "2": 9 })));
        assert_eq!(holds.ids_for(&at(json!({ "1": 4 }))), ["7".to_owned()].into());
        assert!(holds.ids_for(&at(json!({ "0": 5, "2": 9 }))).is_empty());
        holds.update(None, &at(json!({ "0": 5, "1": 5 })));
        assert!(holds.is_empty());
    }

    #[test]
    fn a_hold_ends_with_one_that_reaches_as_far_and_with_its_topic() {
        let (mut holds, start) = (Holds::default(), offsets("a", json!({ "0": 0 })));
        for (end, count) in [(5, 1), (6, 1), (3, 2)] {
            holds.update(hold("7", offsets("a", json!({ "0": end }))), &start);
            assert_eq!(holds.0.len(), count);
        }
        holds.update(None, &offsets("b", json!({ "0": 0 })));
        assert!(holds.is_empty());
    }
}
