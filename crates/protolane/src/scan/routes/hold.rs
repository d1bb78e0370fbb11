//! Keeps the ids that a survey has not found unknown, until it is committed. [`crate::holds`] says why.

use super::router::Census;
use super::{Routes, SURVEY, make_parent};
use crate::dataset::Ledger;
use crate::holds::Hold;
use crate::scan::{Round, Scan, ScanBuilder};
use crate::{Output, Result};

impl Routes {
    /// For a `survey` that is about to read its rows.
    pub(super) fn keep_earlier_holds(&self, survey: &Scan) {
        if let Some(holds) = survey.lineage.stored_holds() {
            self.survey.router.hold(holds.ids_for(&survey.lineage.positions()));
        }
    }

    /// For a `survey` that has read its rows, and whose outputs come next. Says whether it has made a commit.
    pub(super) fn commit_hold(&self, survey: &mut Scan, round: Option<Round>, output: &Output) -> Result<bool> {
        let Some(ids) = self.survey.router.ids_to_hold() else { return Ok(false) };
        let mut until = survey.lineage.positions();
        until.0.values_mut().for_each(|topic| topic.last.clear());

        // It has no rows, and consumes nothing.
        let round = round.map(|round| Round { advance: Default::default(), ..round });
        let output = output.for_message(SURVEY);
        let mut empty = ScanBuilder { rejects: None, round, ..self.survey()? }.open_for(&output)?;
        empty.lineage.inputs.clear();
        empty.lineage.hold = Some(Hold { ids, until });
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
        Ok(true)
    }
}
