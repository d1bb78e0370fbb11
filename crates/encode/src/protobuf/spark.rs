//! The bytes that Spark's `to_protobuf` gives. A row that is *unusual* becomes null, and Spark's own code encodes it.
//!
//! Those are the rows on which Spark fails, so that the error is its own, and the rare ones that it alters: it repairs
//! text, fills a required field that is null, and keeps the last member of a oneof.
//!
//! Spark has checked which of its types go with which fields, so columns are told apart only by their layout. Strings
//! come as binary values, since Spark's need not be UTF-8. Intervals come as timestamps, since both are written alike.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Int32Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{Array, ArrayRef, BinaryArray, Int32Array, Int64Array, LargeBinaryArray, StructArray};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_schema::{DataType, Fields, TimeUnit};
use protolane_codegen::{Backend, Program, Settings};
use protolane_plan::{Field, Kind, Plan, Pool, Shape, SparkVersion, Table};

use super::bind::Bound;
use super::{Code, Member, Presence, generate, write_messages};
use crate::column::{Flat, Threads};
use crate::{EncodeError, Result};

/// Encodes structs of one type as Spark does. Each call works on its own thread alone, as a Spark task should.
#[derive(Debug)]
pub struct SparkEncoder {
    columns: Fields,
    root: MessageRule,
    code: Code,
}

impl SparkEncoder {
    /// An error says why Spark must encode all rows itself.
    pub fn new(pool: &Pool, message: &str, version: SparkVersion, columns: Fields) -> Result<Self> {
        let usage = |error: protolane_plan::PlanError| EncodeError::Usage(error.to_string());
        version.check_pool(pool).map_err(usage)?;
        let plan = Plan::without_columns(pool, Some(message.into())).map_err(usage)?;
        let matcher = Matcher { plan: &plan, has_message_sets: pool.has_message_sets() };
        let (members, root) = matcher.message(&plan.tables[plan.root], &columns)?;
        let settings = Settings::new(Backend::Native);
        let (module, entry) = generate::module(&members, settings.limits.fields);
        Ok(Self { columns, root, code: Arc::new((Program::new(module, settings)?, entry)) })
    }

    /// The columns that it takes.
    pub fn columns(&self) -> &Fields {
        &self.columns
    }

    /// A message for each row, or a null if the row is null or unusual.
    pub fn encode(&self, rows: &StructArray) -> Result<LargeBinaryArray> {
        if *rows.fields() != self.columns {
            return Err(EncodeError::Usage("the columns are not those that the encoder was made for".into()));
        }
        let (bound, unusual) = self.root.bind(rows);
        let (offsets, bytes, _) = write_messages(&self.code, &bound, rows.len(), Threads::Own).into_parts();
        Ok(LargeBinaryArray::new(offsets, bytes, Some(NullBuffer::new(&valid(rows) & &!&unusual))))
    }
}

#[derive(Debug)]
struct MessageRule {
    /// In order of number.
    fields: Vec<FieldRule>,
    oneofs: usize,
}

#[derive(Debug)]
struct FieldRule {
    column: usize,
    is_list: bool,
    /// Whether a null is unusual.
    is_needed: bool,
    oneof: Option<usize>,
    value: ValueRule,
}

#[derive(Debug)]
enum ValueRule {
    Plain,
    Text,
    /// The low 32 bits of a long.
    Narrowed,
    Decimal,
    EnumName(HashMap<Box<[u8]>, i32, foldhash::fast::RandomState>),
    EnumNumber(HashSet<i32, foldhash::fast::RandomState>),
    /// Seconds and nanos, to the millisecond.
    Time,
    Wrapper(Box<ValueRule>),
    Message(MessageRule),
}

/// Matches columns to fields.
struct Matcher<'a> {
    plan: &'a Plan,
    has_message_sets: bool,
}

fn refusal(name: &str, why: &str) -> EncodeError {
    EncodeError::Usage(format!("`{name}` {why}"))
}

fn implicit_member(number: u32, kind: Kind) -> Member {
    Member { number, kind, presence: Presence::Implicit, members: None }
}

impl Matcher<'_> {
    /// Spark may ignore case, and has made sure that only one field fits by its rule. It may not know extensions.
    fn find<'t>(&self, table: &'t Table, name: &str) -> Result<&'t Field> {
        let fitting = table.fields.iter().filter(|field| field.name.eq_ignore_ascii_case(name));
        let has_extension = fitting.clone().any(|field| field.extension.is_some());
        if has_extension && (self.has_message_sets || fitting.clone().count() > 1) {
            return Err(refusal(name, "may be an item of a MessageSet, or an extension with the name of a field"));
        }
        let best = fitting.min_by_key(|field| field.name != name);
        best.ok_or_else(|| refusal(name, &format!("is not a field of {}", table.name)))
    }

    fn message(&self, table: &Table, columns: &Fields) -> Result<(Vec<Member>, MessageRule)> {
        let is_entry = matches!(table.shape, Shape::Entry { .. });
        let (mut numbers, mut matched) = (HashSet::new(), Vec::new());
        for (column, own) in columns.iter().enumerate() {
            let field = self.find(table, own.name())?;
            if !numbers.insert(field.number) {
                return Err(refusal(&field.name, "has two columns"));
            }
            let (mut member, value) = self.value(field, self.item_type(field, own.data_type())?)?;
            member.presence = match field.kind {
                _ if field.packed => Presence::Packed,
                _ if field.repeated => Presence::List,
                _ if field.oneof.is_some() => Presence::Oneof,
                // Spark gives protobuf-java an array, which never equals the default of its own type for bytes.
                Kind::Bytes => Presence::Explicit,
                _ if field.implicit && !is_entry => Presence::Implicit,
                _ => Presence::Explicit,
            };
            let is_needed = field.required || is_entry;
            matched.push((member, FieldRule { column, is_list: field.repeated, is_needed, oneof: field.oneof, value }));
        }
        let is_lacking = |field: &&Field| (field.required || is_entry) && !numbers.contains(&field.number);
        if let Some(field) = table.fields.iter().find(is_lacking) {
            return Err(refusal(&field.name, "has no column"));
        }
        matched.sort_by_key(|(member, _)| member.number);
        let (members, fields) = matched.into_iter().unzip();
        Ok((members, MessageRule { fields, oneofs: table.oneofs.len() }))
    }

    fn item_type<'c>(&self, field: &Field, column: &'c DataType) -> Result<&'c DataType> {
        let is_map = field.child.is_some_and(|child| matches!(self.plan.tables[child].shape, Shape::Entry { .. }));
        match column {
            _ if !field.repeated => Ok(column),
            DataType::List(item) => Ok(item.data_type()),
            DataType::Map(entries, _) if is_map => Ok(entries.data_type()),
            _ => Err(refusal(&field.name, "is repeated, and its column is no list of its values")),
        }
    }

    fn value(&self, field: &Field, column: &DataType) -> Result<(Member, ValueRule)> {
        let unfit = || refusal(&field.name, "has a column that Spark writes in a way of its own");
        let (members, rule) = match (column, field.child, field.enumeration) {
            (DataType::Struct(columns), Some(child), _) => {
                let (members, rule) = self.message(&self.plan.tables[child], columns)?;
                (Some(members), ValueRule::Message(rule))
            }
            // Spark writes a `google.protobuf.Timestamp` or `Duration`, whatever the field's type is.
            (DataType::Timestamp(TimeUnit::Microsecond, _), Some(_), _) => {
                (Some(vec![implicit_member(1, Kind::Int64), implicit_member(2, Kind::Int32)]), ValueRule::Time)
            }
            (_, Some(child), _) => {
                let kind = wrapped_kind(&self.plan.tables[child].name).ok_or_else(unfit)?;
                let rule = scalar_rule(kind, column).ok_or_else(unfit)?;
                (Some(vec![implicit_member(1, kind)]), ValueRule::Wrapper(Box::new(rule)))
            }
            (DataType::Int32, _, Some(id)) => {
                (None, ValueRule::EnumNumber(self.plan.enums[id].values.iter().map(|value| value.0).collect()))
            }
            (DataType::Binary, _, Some(id)) => {
                // An alias of the default is written even where the default is left out, so it counts as unusual.
                let declared = self.plan.enums[id].declared.iter().enumerate();
                let usual = declared.filter(|(at, (number, _))| *at == 0 || *number != 0 || !field.implicit);
                (
                    None,
                    ValueRule::EnumName(usual.map(|(_, (number, name))| (name.as_bytes().into(), *number)).collect()),
                )
            }
            _ => (None, scalar_rule(field.kind, column).ok_or_else(unfit)?),
        };
        Ok((Member { number: field.number, kind: field.kind, presence: Presence::Explicit, members }, rule))
    }
}

fn wrapped_kind(message: &str) -> Option<Kind> {
    Some(match message.strip_prefix("google.protobuf.")? {
        "BoolValue" => Kind::Bool,
        "Int32Value" => Kind::Int32,
        "UInt32Value" => Kind::Uint32,
        "Int64Value" => Kind::Int64,
        "UInt64Value" => Kind::Uint64,
        "FloatValue" => Kind::Float,
        "DoubleValue" => Kind::Double,
        "StringValue" => Kind::String,
        "BytesValue" => Kind::Bytes,
        _ => return None,
    })
}

/// Generated code reads a value of the kind's width, so no other pair may pass.
fn scalar_rule(kind: Kind, column: &DataType) -> Option<ValueRule> {
    match (column, kind) {
        (DataType::Boolean, Kind::Bool)
        | (DataType::Int32, Kind::Int32 | Kind::Sint32 | Kind::Uint32 | Kind::Fixed32 | Kind::Sfixed32)
        | (DataType::Int64, Kind::Int64 | Kind::Sint64 | Kind::Uint64 | Kind::Fixed64 | Kind::Sfixed64)
        | (DataType::Float32, Kind::Float)
        | (DataType::Float64, Kind::Double)
        | (DataType::Binary, Kind::Bytes) => Some(ValueRule::Plain),
        (DataType::Binary, Kind::String) => Some(ValueRule::Text),
        (DataType::Int64, Kind::Uint32) => Some(ValueRule::Narrowed),
        (DataType::Decimal128(20, 0), Kind::Uint64) => Some(ValueRule::Decimal),
        _ => None,
    }
}

fn valid(array: &dyn Array) -> BooleanBuffer {
    array.nulls().map_or_else(|| BooleanBuffer::new_set(array.len()), |nulls| nulls.inner().clone())
}

fn leaf(array: &dyn Array) -> Bound {
    Bound { list: None, items: Flat::new(array).0, children: Vec::new() }
}

// Each `bind` gives the arrays for the generated code, and marks the unusual values. A null's mark means nothing.

impl MessageRule {
    fn bind(&self, messages: &StructArray) -> (Vec<Bound>, BooleanBuffer) {
        let mut unusual = BooleanBuffer::new_unset(messages.len());
        let mut chosen = vec![unusual.clone(); self.oneofs];
        let mut bound = Vec::with_capacity(self.fields.len());
        for field in &self.fields {
            let column = messages.column(field.column);
            let (arrays, marked) = if field.is_list { field.value.bind_list(column) } else { field.value.bind(column) };
            let is_set = valid(column);
            unusual = &unusual | &(&marked & &is_set);
            if field.is_needed {
                unusual = &unusual | &!&is_set;
            }
            if let Some(oneof) = field.oneof {
                unusual = &unusual | &(&is_set & &chosen[oneof]);
                chosen[oneof] = &chosen[oneof] | &is_set;
            }
            bound.push(arrays);
        }
        (bound, unusual)
    }
}

impl ValueRule {
    fn bind_list(&self, lists: &ArrayRef) -> (Bound, BooleanBuffer) {
        let (list, items) = Flat::new(lists);
        let items = items.expect("a list or a map has items");
        let (bound, marked) = self.bind(&items);
        let marked = &marked | &!&valid(&items);
        let unusual = if marked.count_set_bits() == 0 {
            BooleanBuffer::new_unset(lists.len())
        } else {
            BooleanBuffer::collect_bool(lists.len(), |at| list.inner(&(at..at + 1)).any(|item| marked.value(item)))
        };
        (Bound { list: Some(list), ..bound }, unusual)
    }

    fn bind(&self, column: &ArrayRef) -> (Bound, BooleanBuffer) {
        let (count, none) = (column.len(), BooleanBuffer::new_unset(column.len()));
        let message_of =
            |children| Bound { children, ..leaf(&StructArray::new_empty_fields(count, column.nulls().cloned())) };
        match self {
            Self::Plain => (leaf(column), none),
            Self::Text => (leaf(column), invalid_text(column.as_binary())),
            Self::Narrowed => {
                (leaf(&column.as_primitive::<Int64Type>().unary::<_, Int32Type>(|long| long as i32)), none)
            }
            Self::Decimal => {
                let decimals = column.as_primitive::<Decimal128Type>();
                let too_large = BooleanBuffer::collect_bool(count, |at| i64::try_from(decimals.value(at)).is_err());
                (leaf(&decimals.unary::<_, Int64Type>(|decimal| decimal as i64)), too_large)
            }
            Self::EnumName(known) => {
                let (names, mut numbers) = (column.as_binary::<i32>(), vec![0; count]);
                let unlisted = BooleanBuffer::collect_bool(count, |at| {
                    let Some(&number) = known.get(names.value(at)) else { return true };
                    numbers[at] = number;
                    false
                });
                (leaf(&Int32Array::new(numbers.into(), column.nulls().cloned())), unlisted)
            }
            Self::EnumNumber(known) => {
                let numbers = column.as_primitive::<Int32Type>();
                (leaf(column), BooleanBuffer::collect_bool(count, |at| !known.contains(&numbers.value(at))))
            }
            Self::Time => {
                let millis: Int64Array =
                    column.as_primitive::<TimestampMicrosecondType>().unary(|micros| micros.div_euclid(1000));
                let seconds: Int64Array = millis.unary(|millis| millis / 1000);
                let nanos: Int32Array = millis.unary(|millis| (millis % 1000 * 1_000_000) as i32);
                (message_of(vec![leaf(&seconds), leaf(&nanos)]), none)
            }
            Self::Wrapper(value) => {
                let (bound, unusual) = value.bind(column);
                (message_of(vec![bound]), unusual)
            }
            Self::Message(message) => {
                let (children, unusual) = message.bind(column.as_struct());
                (message_of(children), unusual)
            }
        }
    }
}

fn invalid_text(texts: &BinaryArray) -> BooleanBuffer {
    let splits_no_character = |all: &str| texts.offsets().iter().all(|&start| all.is_char_boundary(start as usize));
    if simdutf8::basic::from_utf8(texts.values()).is_ok_and(splits_no_character) {
        return BooleanBuffer::new_unset(texts.len());
    }
    BooleanBuffer::collect_bool(texts.len(), |at| simdutf8::basic::from_utf8(texts.value(at)).is_err())
}
