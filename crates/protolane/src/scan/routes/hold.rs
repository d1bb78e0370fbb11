//! Keeps the rows of unknown schemas rejects, until their survey is committed. [`crate::holds`] says why.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::{Arc, Mutex, OnceLock};

use protolane_decode::envelope::SchemaId;
use protolane_io::Origin;
use protolane_pipeline::lock;

use super::router::Census;
use super::{Routes, SURVEY, make_parent};
use crate::dataset::{Ledger, names_in_ledger};
use crate::holds::{Hold, MOST_HELD_INPUTS};
use crate::scan::{Round, Scan, ScanBuilder};
use crate::{Output, Result};

/// The rows of a routed run whose schemas are unknown, or were so to an earlier run.
#[derive(Default)]
pub(crate) struct UnknownRows {
    /// Their inputs have the names that this run gives them.
    held: OnceLock<Vec<Hold>>,
    met: Mutex<Met>,
}

/// What the survey has found.
#[derive(Default)]
struct Met {
    ids: BTreeSet<SchemaId>,
    inputs: HashSet<Arc<str>>,
    /// For each topic and partition, the offset after the last such row.
    ends: BTreeMap<(Arc<str>, i32), i64>,
}

impl UnknownRows {
    fn holds_of(&self, id: SchemaId) -> impl Iterator<Item = &Hold> {
        self.held.get().into_iter().flatten().filter(move |hold| hold.ids.contains(&id.to_string()))
    }

    /// Whether an earlier run has held any rows with this id.
    pub fn has_held(&self, id: SchemaId) -> bool {
        self.holds_of(id).next().is_some()
    }

    pub fn is_held(&self, id: SchemaId, row: &Origin) -> bool {
        self.holds_of(id).any(|hold| match &row.head.partition {
            Some((topic, partition)) => hold.until.next(topic, *partition) > Some(row.row as i64),
            None => hold.has_all_inputs || hold.inputs.contains_key(&*row.head.name),
        })
    }

    /// For a row whose id the registry does not have.
    pub fn note(&self, id: SchemaId, row: &Origin) {
        let mut met = lock(&self.met);
        met.ids.insert(id);
        if let Some(partition) = &row.head.partition {
            let end = met.ends.entry(partition.clone()).or_default();
            *end = (row.row as i64 + 1).max(*end);
        } else {
            met.inputs.insert(row.head.name.clone());
        }
    }
}

impl Routes {
    /// For a `survey` that is about to read its rows.
    pub(super) fn keep_earlier_holds(&self, survey: &Scan) -> Result<()> {
        let Some(stored) = survey.lineage.stored_holds().filter(|holds| !holds.is_empty()) else { return Ok(()) };
        let (names, mut holds) = (names_in_ledger(&survey.lineage.inputs)?, stored.0.clone());
        for hold in &mut holds {
            let in_ledger = std::mem::take(&mut hold.inputs);
            for (input, name) in &names {
                if let Some(version) = in_ledger.get(name).filter(|&held| input.version.as_ref() == Some(held)) {
                    hold.inputs.insert(input.name(), version.clone());
                }
            }
        }
        self.survey.router.unknown_rows.held.get_or_init(|| holds);
        Ok(())
    }

    /// `None` if the `survey` has met no unknown id that is not held already.
    fn new_hold(&self, survey: &Scan) -> Result<Option<Hold>> {
        let met = lock(&self.survey.router.unknown_rows.met);
        if met.ids.is_empty() {
            return Ok(None);
        }
        let mut hold = Hold { ids: met.ids.iter().map(SchemaId::to_string).collect(), ..Hold::default() };
        hold.has_all_inputs = met.inputs.len() > MOST_HELD_INPUTS;
        for (input, name) in names_in_ledger(&survey.lineage.inputs)? {
            if !hold.has_all_inputs && met.inputs.contains(input.name().as_str()) {
                hold.inputs.insert(name, input.version.clone().unwrap_or_default());
            }
        }
        let positions = survey.lineage.positions();
        for ((topic, partition), &end) in &met.ends {
            let offsets = hold.until.0.entry(topic.to_string()).or_default();
            offsets.id = positions.id(topic).map(String::from);
            offsets.next.insert(*partition, end);
        }
        let is_stored = survey.lineage.stored_holds().is_some_and(|stored| stored.cover(&hold));
        Ok((!is_stored).then_some(hold))
    }

    /// For a `survey` that has read its rows, and whose outputs come next.
    pub(super) fn commit_hold(&self, survey: &mut Scan, round: Option<Round>, output: &Output) -> Result<()> {
        let Some(hold) = self.new_hold(survey)? else { return Ok(()) };

        // The commit has no rows, and consumes nothing.
        let round = round.map(|round| Round { advance: Default::default(), ..round });
        let output = output.for_message(SURVEY);
        let mut empty = ScanBuilder { rejects: None, round, ..self.survey()? }.open_for(&output)?;
        empty.lineage.inputs.clear();
        empty.lineage.hold = Some(hold);
        empty.give_census(&Census::new())?;
        make_parent(&output.path)?;
        empty.write_output(&output)?;

        if let Some(appending) = &mut survey.lineage.appending {
            let ledger = Ledger::read(output.place()?)?;
            // If another run has committed too, the survey must find that it has been overtaken.
            if ledger.state.contents.commits == appending.ledger.state.contents.commits + 1 {
                appending.ledger = ledger;
            }
        }
        Ok(())
    }
}
