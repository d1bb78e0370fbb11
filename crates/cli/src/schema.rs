//! `schema`: the columns of a message, as a tree or as JSON.

use std::fmt::Write;

use arrow_schema::{DataType, Field, FieldRef, TimeUnit};
use protolane::{Device, OnError};
use protolane_io::printable;
use serde_json::{Value, json};

use crate::args::ShowSchema;
use crate::{Outcome, print};

pub fn show(args: &ShowSchema) -> Outcome {
    let decoder = args.mapping.required_builder()?.device(Device::Cpu).build()?;
    let mut columns: Vec<Field> = decoder.fields().iter().map(|field| (**field).clone().with_nullable(true)).collect();
    if decoder.on_error() == OnError::Null {
        columns.push(Field::new("_malformed", DataType::Boolean, true));
    }
    if args.json {
        return print(&format!("{:#}\n", json!({ "columns": columns.iter().map(as_json).collect::<Vec<_>>() })));
    }
    let mut text = String::new();
    for column in &columns {
        as_tree(column, 0, &mut text);
    }
    print(&text)
}

fn children(data_type: &DataType) -> &[FieldRef] {
    match data_type {
        DataType::Struct(fields) => fields,
        DataType::List(element) => std::slice::from_ref(element),
        DataType::Map(entries, _) => children(entries.data_type()),
        _ => &[],
    }
}

/// The type's name, without its children.
fn name(data_type: &DataType) -> String {
    let unit = |unit: &TimeUnit| if *unit == TimeUnit::Nanosecond { "ns" } else { "us" };
    match data_type {
        DataType::Struct(_) => "struct".into(),
        DataType::List(_) => "list".into(),
        DataType::Map(..) => "map".into(),
        DataType::Boolean => "bool".into(),
        DataType::Timestamp(time_unit, _) => format!("timestamp[{}, UTC]", unit(time_unit)),
        DataType::Duration(time_unit) => format!("duration[{}]", unit(time_unit)),
        other => other.to_string().to_lowercase(),
    }
}

fn as_tree(field: &Field, depth: usize, text: &mut String) {
    let not_null = if field.is_nullable() { "" } else { " not null" };
    let _ = writeln!(text, "{}{}: {}{not_null}", "  ".repeat(depth), printable(field.name()), name(field.data_type()));
    for child in children(field.data_type()) {
        as_tree(child, depth + 1, text);
    }
}

fn as_json(field: &Field) -> Value {
    let mut object = json!({ "name": field.name(), "type": name(field.data_type()), "nullable": field.is_nullable() });
    if field.data_type().is_nested() {
        object["children"] = children(field.data_type()).iter().map(|child| as_json(child)).collect();
    }
    object
}
