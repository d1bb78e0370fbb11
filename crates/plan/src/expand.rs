//! Expands a root message into tables.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::{DataType, Field as ArrowField, Fields};

use crate::paths::{Paths, known_fields};
use crate::pool::{EnumType, FieldType, MessageType, short_name};
use crate::rules::{PastRecursion, Rules};
use crate::select::{EVERYTHING, Selection};
use crate::*;

/// The tables that build columns may take about this much memory. Fields that have no column count here too.
const MOST_TABLE_BYTES: usize = 256 << 20;

impl Plan {
    /// Plans the decoding of the message that `options` names.
    pub fn new(pool: &Pool, options: &Options) -> Result<Self, PlanError> {
        Self::expand(pool, options, true)
    }

    /// A plan with no columns, whose tables describe a message and all that it may hold, to any depth.
    pub fn without_columns(pool: &Pool, message: Option<String>) -> Result<Self, PlanError> {
        Self::expand(pool, &Options { message, ..Options::default() }, false)
    }

    fn expand(pool: &Pool, options: &Options, has_columns: bool) -> Result<Self, PlanError> {
        let rules = Rules::new(pool, options)?;
        let message = pool.find_root(options.message.as_deref())?;
        if pool.messages[message].is_message_set {
            return Err(PlanError::Schema("a MessageSet cannot be the root message".into()));
        }
        let paths = Paths::new(pool, &rules, message, options)?;
        let also = Selection::parse(&options.also)?;
        let mut builder = Builder { pool, rules: &rules, paths, also: &also, state: State::default() };
        let place = Place { level: 0, selection: &Selection::parse(&options.select)?, nullable: true };
        let root = if has_columns {
            builder.building_table(message, Shape::Struct, place)?
        } else {
            builder.validating_table(message)
        };
        builder.paths.finish()?;
        let mut types = HashMap::new();
        if rules.any_as_json {
            for (id, message) in pool.messages.iter().enumerate() {
                types.insert(message.name.clone(), builder.validating_table(id));
            }
        }
        builder.fill_validating_tables();
        let State { tables, enums, .. } = builder.state;
        let has_required_fields = tables.iter().flat_map(|table| &table.fields).any(|field| field.required);
        Ok(Self {
            columns: struct_fields(&tables[root]),
            tables,
            root,
            enums,
            header: header(pool, &pool.messages[message], options)?,
            on_error: rules.on_error.into(),
            failure_note: rules.failure_note,
            wire: WireRules { java_varints: rules.spark, java_text: rules.spark },
            json: JsonRules { java: rules.spark, enum_numbers: rules.enum_numbers, has_required_fields, types },
            max_recursion: rules.max_recursion,
        })
    }
}

fn header(pool: &Pool, root: &MessageType, options: &Options) -> Result<Header, PlanError> {
    match (options.envelope, options.confluent_indexes) {
        (Envelope::Confluent, counting) => Ok(Header::Confluent(ConfluentHeader::new(pool, root, counting))),
        (_, Some(_)) => Err(PlanError::Usage("`.confluent_indexes()` needs `.envelope(confluent)`".into())),
        // A scan takes Glue's envelope off before it decodes.
        (Envelope::None | Envelope::Glue, None) => Ok(Header::Fixed(0)),
        (Envelope::Skip(bytes), None) => Ok(Header::Fixed(bytes)),
    }
}

fn struct_fields(table: &Table) -> Fields {
    table.columns().map(|(_, _, column)| column.field.clone()).collect()
}

/// The type, store and table of one value of a field.
type Item = (DataType, Store, Option<TableId>);

/// Where in the column tree a value goes.
#[derive(Clone, Copy)]
struct Place<'a> {
    /// Its Arrow nesting level; the root's columns are at 1.
    level: u32,
    selection: &'a Selection,
    nullable: bool,
}

struct Builder<'a> {
    pool: &'a Pool,
    rules: &'a Rules,
    paths: Paths,
    /// What is built even if it is not selected, or is excluded.
    also: &'a Selection,
    state: State,
}

#[derive(Default)]
struct State {
    tables: Vec<Table>,
    enums: Vec<Enumeration>,
    enum_ids: HashMap<usize, usize>,
    validating: HashMap<usize, TableId>,
    /// Messages whose validating table has a place but no fields yet.
    unfilled: Vec<usize>,
    /// The messages being expanded, from the root down, and the names of the fields between them.
    path: Vec<usize>,
    path_names: Vec<String>,
    /// Where in `path` the innermost embedded message is. Recursion is counted from there.
    recursion_start: usize,
    leaves: usize,
    table_bytes: usize,
}

impl<'a> Builder<'a> {
    fn building_table(&mut self, message: usize, shape: Shape, place: Place) -> Result<TableId, PlanError> {
        if self.state.path.len() > MAX_DEPTH as usize {
            return Err(PlanError::Schema(format!(
                "messages nest more than {MAX_DEPTH} deep. Use `.select()` to decode less."
            )));
        }
        let MessageType { name, ambiguous_numbers, .. } = &self.pool.messages[message];
        if let Some(number) = ambiguous_numbers.first().filter(|_| self.rules.extensions) {
            return Err(PlanError::Schema(format!("{name} has several extensions with the number {number}")));
        }
        self.count_table(message)?;
        let known = known_fields(&self.pool.messages[message], self.rules);
        if self.rules.spark {
            spark::check_message(&self.pool.messages[message], shape, self.state.path.is_empty(), self.rules)?;
        }
        let may_keep_unknown = self.rules.keeps_unknown && shape == Shape::Struct;
        let names = || known.iter().map(|(_, name)| &**name).chain(may_keep_unknown.then_some(UNKNOWN_COLUMN));
        if let Some(stray) = place.selection.names().find(|&wanted| names().all(|name| name != wanted)) {
            let hint = near_matches(stray, names());
            let (path, owner) = (self.path_to(stray), &self.pool.messages[message].name);
            return Err(PlanError::Usage(format!("`.select({path})`: {owner} has no field `{stray}`.{hint}")));
        }
        self.state.path.push(message);
        let mut fields = Vec::with_capacity(known.len());
        for (declared, name) in known.iter().map(|(declared, name)| (*declared, &**name)) {
            // A map needs both halves of its entries.
            let selection = place.selection.under(name).or(matches!(shape, Shape::Entry { .. }).then_some(&EVERYTHING));
            self.state.path_names.push(name.to_owned());
            let selection = selection.filter(|_| !self.paths.is_excluded(&self.state.path_names));
            let selection = match self.also.at(&self.state.path_names) {
                Some(also) if also.is_everything() || selection.is_none() => Some(also),
                _ => selection,
            };
            let built = match selection {
                Some(selection) => self.built_field(declared, name, shape, Place { selection, ..place })?,
                None => None,
            };
            if built.is_none() && selection.is_some() && !place.selection.is_everything() {
                let path = self.state.path_names.join(".");
                return Err(PlanError::Usage(format!("`.select({path})`: Spark's schema leaves this field out")));
            }
            self.state.path_names.pop();
            let mut field = built.unwrap_or_else(|| self.unbuilt_field(declared, name));
            field.strict = self.rules.spark && self.state.path.len() == 1 && declared.extension.is_none();
            fields.push(field);
        }
        self.state.path.pop();
        let unknown = if may_keep_unknown { self.unknown_column(message, &fields, place.selection)? } else { None };
        let selects_unknown = unknown.is_some() && place.selection.names().any(|name| name == UNKNOWN_COLUMN);
        if fields.iter().all(|field| field.column.is_none()) && !selects_unknown {
            self.count_leaf()?;
            fields.extend(columns::placeholder(self.rules));
        }
        let unknown_index = unknown.is_some().then_some(fields.len());
        fields.extend(unknown);
        let table = Table { unknown: unknown_index, ..self.table(message, shape, fields) };
        self.state.tables.push(table);
        Ok(self.state.tables.len() - 1)
    }

    /// The column for the unknown fields of the message that is being expanded, unless it is excluded.
    fn unknown_column(
        &mut self,
        message: usize,
        fields: &[Field],
        selection: &Selection,
    ) -> Result<Option<Field>, PlanError> {
        if fields.iter().any(|field| field.name == UNKNOWN_COLUMN) {
            let name = &self.pool.messages[message].name;
            return Err(PlanError::Usage(format!(
                "`.unknown_fields(keep)` adds a column `{UNKNOWN_COLUMN}`, and {name} has a field of that name"
            )));
        }
        self.state.path_names.push(UNKNOWN_COLUMN.to_owned());
        self.refuse_paths_into_column(selection.under(UNKNOWN_COLUMN).unwrap_or(&EVERYTHING))?;
        let is_excluded = self.paths.is_excluded(&self.state.path_names);
        self.state.path_names.pop();
        if is_excluded {
            return Ok(None);
        }
        self.count_leaf()?;
        Ok(Some(columns::added(UNKNOWN_COLUMN, Kind::Bytes, None, self.rules)))
    }

    /// Refuses any path that goes on below the current field, which is one column.
    fn refuse_paths_into_column(&self, selection: &Selection) -> Result<(), PlanError> {
        let also = self.also.at(&self.state.path_names).and_then(|also| also.names().next());
        let (option, inner) = match (also, selection.names().next(), self.paths.excluded_below(&self.state.path_names))
        {
            (Some(inner), ..) => ("where", inner),
            (_, Some(inner), _) => ("select", inner),
            (.., Some(inner)) => ("exclude", inner),
            _ => return Ok(()),
        };
        let path = self.state.path_names.join(".");
        Err(PlanError::Usage(format!(
            "`.{option}({path}.{inner})`: {path} is one column, with no fields to choose from"
        )))
    }

    fn table(&self, message: usize, shape: Shape, fields: Vec<Field>) -> Table {
        let message = &self.pool.messages[message];
        let mut oneofs = vec![Vec::new(); message.oneofs];
        for (index, field) in fields.iter().enumerate() {
            if let Some(oneof) = field.oneof {
                oneofs[oneof].push(index);
            }
        }
        let mut by_number: Vec<usize> = (0..fields.len()).filter(|&index| fields[index].number != 0).collect();
        by_number.sort_by_key(|&index| fields[index].number);
        Table { name: message.name.clone(), fields, shape, oneofs, by_number, unknown: None }
    }

    /// A field with its column, or `None` when the dialect gives it no column. `place` is that of its message.
    fn built_field(
        &mut self,
        declared: &FieldType,
        name: &str,
        owner: Shape,
        place: Place,
    ) -> Result<Option<Field>, PlanError> {
        let in_entry = matches!(owner, Shape::Entry { .. });
        let level = place.level + 1 + u32::from(declared.repeated);
        let item_place = Place { level, nullable: !in_entry && !declared.repeated, ..place };
        let embedded = if owner == Shape::Wrapper { None } else { self.paths.take_embedded(&self.state.path_names) };
        let built = match (declared.kind, embedded) {
            (_, Some(message)) => Some(self.embedded_item(message, item_place)?),
            (Kind::Message | Kind::Group, _) => self.message_item(declared.target, declared.repeated, item_place)?,
            (kind, _) => {
                let (item, store) = columns::scalar(kind, owner, self.rules);
                Some((item, store, None))
            }
        };
        let Some((item, store, child)) = built else { return Ok(None) };
        if store != Store::Message {
            self.count_leaf()?;
        }
        let is_map = child.is_some_and(|child| matches!(self.state.tables[child].shape, Shape::Entry { .. }));
        if !matches!(item, DataType::Struct(_)) {
            self.refuse_paths_into_column(place.selection)?;
        }
        let data_type = if declared.repeated {
            columns::repeated_type(item.clone(), is_map && !self.rules.maps_as_lists)
        } else {
            item.clone()
        };
        let nullable = !(in_entry || self.rules.spark && declared.required);
        let zero_is_null = match owner {
            Shape::Struct => declared.implicit && self.rules.implicit_zero_is_null,
            Shape::Wrapper => place.nullable && self.rules.wrapped_zero_is_null,
            _ => false,
        };
        let mut default = if zero_is_null || declared.repeated { None } else { self.default(declared, owner) };
        // Decoders parse only the input, and no declared default.
        if embedded.is_some() {
            default = default.filter(Constant::is_zero);
        }
        let zero_is_null = zero_is_null && embedded.is_none();
        let column =
            Column { field: Arc::new(ArrowField::new(name, data_type, nullable)), item, store, default, zero_is_null };
        Ok(Some(Field { child, column: Some(column), ..self.parsed_field(declared, name) }))
    }

    fn default(&self, declared: &FieldType, owner: Shape) -> Option<Constant> {
        let zero = || Constant::zero(declared.kind, self.enum_of(declared));
        if owner != Shape::Struct || declared.implicit {
            return Some(declared.default.clone().unwrap_or_else(zero));
        }
        if matches!(declared.kind, Kind::Message | Kind::Group) || (declared.oneof.is_some() && !self.rules.spark) {
            return None;
        }
        match self.rules.defaults {
            Defaults::Declared => declared.default.clone(),
            Defaults::None => None,
            Defaults::All => Some(declared.default.clone().unwrap_or_else(zero)),
        }
    }

    /// One value of a `bytes` field that holds the message `target`.
    fn embedded_item(&mut self, target: usize, place: Place) -> Result<Item, PlanError> {
        let outer_start = std::mem::replace(&mut self.state.recursion_start, self.state.path.len());
        let item = self.message_item(target, false, place)?;
        self.state.recursion_start = outer_start;
        let why = match item {
            Some(item @ (_, _, Some(_))) => return Ok(item),
            Some(_) if self.pool.messages[target].is_message_set => "is a MessageSet, which stays bytes",
            Some(_) => "would nest too deep for Arrow there",
            None => "has no columns in Spark's schema",
        };
        let (path, name) = (self.state.path_names.join("."), &self.pool.messages[target].name);
        Err(PlanError::Usage(format!("`.{}({path})`: {name} {why}", paths::CAST)))
    }

    /// One value of a field whose type is the message `target`.
    fn message_item(&mut self, target: usize, is_repeated: bool, place: Place) -> Result<Option<Item>, PlanError> {
        let message = &self.pool.messages[target];
        let shape = match columns::shape(message, self.rules) {
            Shape::Entry { .. } if !is_repeated => Shape::Struct,
            shape => shape,
        };
        let wire_bytes = Ok(Some((DataType::Binary, Store::Wire, None)));
        if shape == Shape::Json {
            return Ok(Some((DataType::Utf8, Store::Json, Some(self.validating_table(target)))));
        }
        if shape == Shape::Struct {
            let too_deep = place.level + self.levels_below(message) > MAX_ARROW_LEVELS;
            if !self.rules.spark && (too_deep || message.is_message_set) {
                return wire_bytes;
            }
            let outer_messages = &self.state.path[self.state.recursion_start..];
            let occurrences = outer_messages.iter().filter(|&&outer| outer == target).count();
            match self.rules.past_recursion {
                _ if occurrences < self.rules.max_recursion as usize => {}
                PastRecursion::KeepBytes => return wire_bytes,
                PastRecursion::Drop => return Ok(None),
                PastRecursion::Refuse => return Err(self.recursion_refused(message)),
            }
        }
        let selection =
            if matches!(shape, Shape::Struct | Shape::Entry { .. }) { place.selection } else { &EVERYTHING };
        if matches!(shape, Shape::Time(_) | Shape::Wrapper) {
            self.refuse_paths_into_column(place.selection)?;
        }
        let id = self.building_table(target, shape, Place { selection, ..place })?;
        let fields = struct_fields(&self.state.tables[id]);
        let item = match shape {
            Shape::Time(rule) => columns::time_type(message, rule),
            Shape::Wrapper => fields[0].data_type().clone(),
            Shape::Entry { .. } if fields.len() < 2 => return Ok(None),
            _ if fields.is_empty() => return Ok(None),
            _ => DataType::Struct(fields),
        };
        Ok(Some((item, Store::Message, Some(id))))
    }

    /// The Arrow levels that a message's own fields take, with all messages among them cut.
    fn levels_below(&self, message: &MessageType) -> u32 {
        let is_map = |field: &FieldType| field.kind == Kind::Message && self.pool.messages[field.target].is_map_entry;
        message.fields.iter().map(|field| 1 + u32::from(field.repeated) + u32::from(is_map(field))).max().unwrap_or(1)
    }

    fn recursion_refused(&self, message: &MessageType) -> PlanError {
        let (path, name, option) = (self.state.path_names.join("."), &message.name, spark::MAX_DEPTH);
        PlanError::Usage(format!("{name} is recursive, at {path}. Allow it with `.option({option}=N)`, from 1 to 10."))
    }

    fn count_leaf(&mut self) -> Result<(), PlanError> {
        self.state.leaves += 1;
        if self.state.leaves > MAX_COLUMNS {
            return Err(PlanError::Schema(format!(
                "the schema has more than {MAX_COLUMNS} columns after expanding recursion. Choose the ones that you \
                 need with `.select()`, or allow less recursion."
            )));
        }
        let most = budget::most_columns(self.pool.memory_limit);
        if self.state.leaves > most {
            return Err(PlanError::Schema(format!(
                "the schema has more than the {most} columns that `.memory_limit()` has room for. Raise that, choose \
                 the ones that you need with `.select()`, or allow less recursion."
            )));
        }
        Ok(())
    }

    /// Each place where a message occurs has its own copy of the message's fields, with their names and defaults.
    fn count_table(&mut self, message: usize) -> Result<(), PlanError> {
        let message = &self.pool.messages[message];
        let field_bytes = |field: &FieldType| {
            let default = if let Some(Constant::Bytes(bytes)) = &field.default { bytes.len() } else { 0 };
            size_of::<Field>() + 2 * field.name.len() + field.extension.as_ref().map_or(0, String::len) + default
        };
        self.state.table_bytes += size_of::<Table>()
            + message.name.len()
            + message.oneofs * size_of::<Vec<usize>>()
            + message.fields.iter().map(field_bytes).sum::<usize>();
        if self.state.table_bytes > budget::for_tables(self.pool.memory_limit).min(MOST_TABLE_BYTES) {
            let room = if self.state.table_bytes > MOST_TABLE_BYTES {
                format!("{} MiB", MOST_TABLE_BYTES >> 20)
            } else {
                "an 8th of `.memory_limit()`".to_owned()
            };
            return Err(PlanError::Schema(format!(
                "the schema takes more than {room} after expanding recursion. Choose the columns that you need with \
                 `.select()`, or allow less recursion."
            )));
        }
        Ok(())
    }

    fn path_to(&self, name: &str) -> String {
        self.state.path_names.iter().map(String::as_str).chain([name]).collect::<Vec<_>>().join(".")
    }

    /// Spark parses whole rows, so it validates what it does not build.
    fn unbuilt_field(&mut self, declared: &FieldType, name: &str) -> Field {
        if self.rules.spark {
            return self.validated_field(declared, name);
        }
        let field = self.parsed_field(declared, name);
        // An unlisted number must not displace another member of a oneof, so those are still looked up.
        let closed = field.closed && field.oneof.is_some();
        Field { required: false, inspected: false, text: Text::Unchecked, closed, ..field }
    }

    fn validated_field(&mut self, declared: &FieldType, name: &str) -> Field {
        let is_message = matches!(declared.kind, Kind::Message | Kind::Group);
        Field { child: is_message.then(|| self.validating_table(declared.target)), ..self.parsed_field(declared, name) }
    }

    fn validating_table(&mut self, message: usize) -> TableId {
        if let Some(&id) = self.state.validating.get(&message) {
            return id;
        }
        let empty = self.table(message, Shape::Struct, Vec::new());
        self.state.validating.insert(message, self.state.tables.len());
        self.state.tables.push(empty);
        self.state.unfilled.push(message);
        self.state.tables.len() - 1
    }

    fn fill_validating_tables(&mut self) {
        while let Some(message) = self.state.unfilled.pop() {
            let known = known_fields(&self.pool.messages[message], self.rules).into_iter();
            let fields = known.map(|(declared, name)| self.validated_field(declared, &name)).collect();
            let table = self.table(message, columns::shape(&self.pool.messages[message], self.rules), fields);
            self.state.tables[self.state.validating[&message]] = table;
        }
    }

    /// The rules for parsing a field, with no child and no column.
    fn parsed_field(&mut self, declared: &FieldType, name: &str) -> Field {
        let spark = self.rules.spark;
        let enumeration = self.enum_of(declared);
        Field {
            name: name.to_owned(),
            number: declared.number,
            kind: declared.kind,
            repeated: declared.repeated,
            packed: declared.packed,
            required: declared.required,
            implicit: declared.implicit,
            strict: false,
            inspected: true,
            extension: declared.extension.clone(),
            oneof: declared.oneof,
            text: match declared.kind {
                Kind::String if declared.verify_utf8 || (spark && declared.java_verify_utf8) => Text::Verify,
                Kind::String => Text::Repair,
                _ => Text::Unchecked,
            },
            enumeration: enumeration.map(|_| self.enumeration(declared.target)),
            closed: enumeration.is_some_and(|values| values.closed || (spark && declared.java_closed_enum)),
            child: None,
            column: None,
        }
    }

    fn enum_of(&self, declared: &FieldType) -> Option<&'a EnumType> {
        (declared.kind == Kind::Enum).then(|| &self.pool.enums[declared.target])
    }

    fn enumeration(&mut self, id: usize) -> usize {
        let (declared, spark, enums) = (&self.pool.enums[id], self.rules.spark, &mut self.state.enums);
        *self.state.enum_ids.entry(id).or_insert_with(|| {
            let mut values = declared.values.clone();
            values.sort_by_key(|value| value.0);
            values.dedup_by_key(|value| value.0);
            let unlisted_prefix =
                if spark { format!("UNKNOWN_ENUM_VALUE_{}_", short_name(&declared.name)) } else { String::new() };
            enums.push(Enumeration {
                name: declared.name.clone(),
                values,
                declared: declared.values.clone(),
                unlisted_prefix,
            });
            enums.len() - 1
        })
    }
}
