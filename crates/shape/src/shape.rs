//! Checks the steps against the decoder's columns, and settles the columns of the result.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::new_empty_array;
use arrow_schema::{DataType, Fields, TimeUnit};
use protolane_parquet::Column;

use crate::cast::{Cast, CastStep, Misfit};
use crate::features::Features;
use crate::filter::Filter;
use crate::path::{Found, Hop, Path, item_of, type_name};
use crate::pivot::Pivot;
use crate::projection::Projection;
use crate::rows::{Records, ShapedRows};
use crate::steps::ExplodeStep;
use crate::{Result, ShapeError, Steps, columns, refusal};

/// Where the shaped columns go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// They have the types that the user asked for.
    Arrow,
    /// Timestamps in seconds are in milliseconds at once, as the file will have them.
    Parquet,
    /// Timestamps in seconds and milliseconds are in microseconds at once. One that does not fit makes a bad row.
    Iceberg,
}

/// The columns that the steps start from.
#[derive(Clone, Debug)]
pub struct Inputs {
    /// Those that the decoder builds.
    pub built: Fields,
    /// The part of those that the user has selected. The rest are for the filter alone.
    pub shown: Fields,
    /// Those of [`Records`].
    pub of_records: Fields,
    /// The most leaves that pivots may leave the message with.
    pub most_leaves: usize,
}

/// The steps that keep a row for each record.
#[derive(Debug, Default)]
pub(crate) struct Conversion {
    features: Option<Features>,
    casts: Vec<CastStep>,
    pivots: Vec<Pivot>,
}

fn no_messages(fields: &Fields) -> Column {
    Column::Host(new_empty_array(&DataType::Struct(fields.clone())))
}

impl Conversion {
    /// Plans as far as the steps have their keys. Gives the result for no records too.
    pub fn new(steps: &Steps, fields: &Fields, target: Target) -> Result<(Self, Column)> {
        let (mut planned, mut messages) = (Self::default(), no_messages(fields));
        if let Some(choice) = &steps.features {
            if choice.found.is_none() {
                return Ok((planned, messages));
            }
            let features = Features::new(choice, &steps.filtered_paths(), columns::data_type(&messages))?;
            messages = features.apply(&messages, 0)?;
            planned.features = Some(features);
            let built: Fields = columns::children(&messages).into_iter().map(|(field, _)| field).collect();
            steps.check_selected(&built, |path| choice.has_found(path))?;
        }
        for (path, cast) in &steps.casts {
            let cast = match (*cast, target) {
                (Cast::Timestamp(TimeUnit::Second), Target::Parquet) => Cast::SecondsAsMillis,
                (Cast::Timestamp(unit), Target::Iceberg) if unit < TimeUnit::Microsecond => Cast::AsMicros(unit),
                (cast, _) => cast,
            };
            let step = CastStep::new(path, cast, columns::data_type(&messages))?;
            messages = step.apply(&messages, &mut BTreeMap::new())?;
            planned.casts.push(step);
        }
        if let Some(explode) = &steps.explode {
            exploded_hops(explode, columns::data_type(&messages))?;
            if let Some(pivot) = steps.pivots.iter().find(|pivot| explode.path.0.starts_with(&pivot.path.0)) {
                let why = format!("`.{}({})` comes first, and leaves no list there", explode.option(), explode.path);
                return Err(refusal("pivot", &pivot.path, why));
            }
        }
        for step in &steps.pivots {
            let Some(keys) = &step.keys else { break };
            let pivot = Pivot::new(&step.path, keys, step.has_rest, columns::data_type(&messages))?;
            messages = pivot.apply(&messages, 0)?;
            planned.pivots.push(pivot);
        }
        Ok((planned, messages))
    }

    pub fn apply(
        &self,
        mut messages: Column,
        most_bytes: usize,
        misfits: &mut BTreeMap<usize, Misfit>,
    ) -> Result<Column> {
        if let Some(features) = &self.features {
            messages = features.apply(&messages, most_bytes)?;
        }
        for cast in &self.casts {
            messages = cast.apply(&messages, misfits)?;
        }
        for pivot in &self.pivots {
            messages = pivot.apply(&messages, most_bytes)?;
        }
        Ok(messages)
    }
}

/// The hops to the elements of the last list.
fn exploded_hops(step: &ExplodeStep, messages: &DataType) -> Result<Vec<Hop>> {
    let (path, refused) = (&step.path, |why: String| refusal(step.option(), &step.path, why));
    let Found { mut hops, field } = path.find(messages).map_err(refused)?;
    if item_of(field.data_type()).is_none() {
        let is_list = |own: &Path| own.find(messages).is_ok_and(|found| item_of(found.field.data_type()).is_some());
        let outer = (1..path.0.len()).rev().map(|names| path.prefix(names)).find(is_list);
        let hint = outer.map(|outer| format!(" Did you mean {outer}?")).unwrap_or_default();
        return Err(refused(format!("{path} is {}, not a list or a map.{hint}", type_name(field.data_type()))));
    }
    hops.push(Hop::Items);
    Ok(hops)
}

/// The hops along as much of an exploded path as there is in `messages`.
fn hops_along(path: &Path, messages: &DataType) -> Vec<Hop> {
    let longest = (1..=path.0.len()).rev().find_map(|names| path.prefix(names).find(messages).ok());
    let Some(Found { mut hops, field }) = longest else { return Vec::new() };
    hops.extend(item_of(field.data_type()).map(|_| Hop::Items));
    hops
}

/// A type with the names that the result shows before it is exploded.
fn shown_names(steps: &Steps, inputs: &Inputs, converted: &Column) -> Result<DataType> {
    if let Some(choice) = &steps.features {
        let shown = columns::children(converted).into_iter().filter(|(field, _)| choice.shows(field.name()));
        return Ok(DataType::Struct(shown.map(|(field, _)| field).collect()));
    }
    let mut shown = no_messages(&inputs.shown);
    for step in &steps.pivots {
        if step.path.find(columns::data_type(&shown)).is_ok() {
            shown = Pivot::new(&step.path, step.known_keys(), step.has_rest, columns::data_type(&shown))?
                .apply(&shown, 0)?;
        }
    }
    Ok(columns::data_type(&shown).clone())
}

/// Steps that fit a decoder's columns. One serves any number of threads.
#[derive(Debug)]
pub struct Shape {
    conversion: Arc<Conversion>,
    /// To the elements of the last exploded list; empty if there is none.
    pub(crate) exploded: Vec<Hop>,
    pub(crate) is_outer: bool,
    pub(crate) filter: Option<Filter>,
    pub(crate) projection: Arc<Projection>,
    /// As `exploded`, after the projection.
    pub(crate) shown_exploded: Vec<Hop>,
    pub(crate) allows_dictionaries: bool,
    fields: Fields,
}

impl Shape {
    /// Every step must have its keys.
    pub fn new(steps: &Steps, inputs: &Inputs, target: Target) -> Result<Self> {
        let (conversion, converted) = Conversion::new(steps, &inputs.built, target)?;
        let messages = columns::data_type(&converted);
        let has_keys = steps.features.is_some() || !steps.pivots.is_empty();
        if has_keys && count_leaves(messages) > inputs.most_leaves {
            return Err(ShapeError::Usage(format!(
                "the keys make more than {} columns. Name fewer keys, or choose fields of their values with `.select()`.",
                inputs.most_leaves
            )));
        }
        let projection = Projection::new(messages, &shown_names(steps, inputs, &converted)?);
        let (mut exploded, mut shown_exploded) = (Vec::new(), Vec::new());
        if let Some(step) = &steps.explode {
            exploded = exploded_hops(step, messages)?;
            shown_exploded = hops_along(&step.path, columns::data_type(&projection.apply(converted.clone())?));
        }
        let filter = match &steps.condition {
            Some(condition) => Some(Filter::new(condition, messages, &inputs.of_records, &exploded)?),
            None => None,
        };
        let mut shape = Self {
            conversion: Arc::new(conversion),
            exploded,
            is_outer: steps.explode.as_ref().is_some_and(|step| step.is_outer),
            filter,
            projection: Arc::new(projection),
            shown_exploded,
            allows_dictionaries: false,
            fields: Fields::empty(),
        };
        let no_records = Records { columns: no_messages(&inputs.of_records).into_children(), messages: Vec::new() };
        let (_, no_rows) = shape.rows(converted, no_records)?.next_table(&shape, 0, 0, None)?;
        shape.fields = columns::children(&no_rows).into_iter().map(|(field, _)| field).collect();
        Ok(shape)
    }

    /// The same steps, for the CPU's Parquet encoder: text that repeats may come as a dictionary.
    pub fn with_dictionaries(self) -> Self {
        Self { allows_dictionaries: true, ..self }
    }

    /// The fields of a shaped message.
    pub fn fields(&self) -> &Fields {
        &self.fields
    }

    /// Whether a record may give no row or several, even when it is good.
    pub fn changes_rows(&self) -> bool {
        !self.exploded.is_empty() || self.filter.is_some()
    }

    /// The steps that make a row of its record alone. `None` if a record may give several.
    pub fn of_each_row(&self) -> Option<RowShape> {
        let (conversion, projection) = (self.conversion.clone(), self.projection.clone());
        self.exploded.is_empty().then_some(RowShape { conversion, projection })
    }

    /// Casts and pivots a struct of decoded messages. Gives the rows that hold a value which does not fit, too.
    ///
    /// It is [too large](ShapeError::TooLarge) if a pivot's fields would take more than `most_bytes`.
    pub fn convert(&self, messages: Column, most_bytes: usize) -> Result<(Column, BTreeMap<usize, Misfit>)> {
        let mut misfits = BTreeMap::new();
        Ok((self.conversion.apply(messages, most_bytes, &mut misfits)?, misfits))
    }

    /// Starts on the rows that `records` give. Their messages have been [converted](Self::convert).
    pub fn rows(&self, messages: Column, records: Records) -> Result<ShapedRows> {
        ShapedRows::new(self, messages, records)
    }
}

/// The steps of a [`Shape`], for records that are known to fit its casts and to pass its filter.
#[derive(Debug)]
pub struct RowShape {
    conversion: Arc<Conversion>,
    projection: Arc<Projection>,
}

impl RowShape {
    /// Shapes a struct of decoded messages. `most_bytes` is as for [`Shape::convert`].
    pub fn apply(&self, messages: Column, most_bytes: usize) -> Result<Column> {
        self.projection.apply(self.conversion.apply(messages, most_bytes, &mut BTreeMap::new())?)
    }
}

fn count_leaves(data_type: &DataType) -> usize {
    match data_type {
        DataType::Struct(fields) => fields.iter().map(|field| count_leaves(field.data_type())).sum(),
        other => item_of(other).map_or(1, |item| count_leaves(item.data_type())),
    }
}
