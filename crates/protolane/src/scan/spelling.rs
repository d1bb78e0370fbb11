//! Finds the columns that ProtoJSON spells by their protobuf type, which their Arrow type does not tell.

use std::collections::HashMap;

use protolane_io::Spelling;
use protolane_plan::{Kind, Plan, Store, Table};

/// How the decoded columns are spelled, at the top level or under the column `nest`.
pub(super) fn of_rows(plan: &Plan, nest: Option<&str>) -> Spelling {
    // Spark's columns are printed as Spark has them.
    if plan.json.java {
        return Spelling::Plain;
    }
    let columns = of_fields(plan, &plan.tables[plan.root]);
    match nest {
        Some(name) => Spelling::Fields(HashMap::from([(name.to_owned(), columns)])),
        None => columns,
    }
}

fn of_fields(plan: &Plan, table: &Table) -> Spelling {
    let mut fields = HashMap::new();
    for (_, field, column) in table.columns() {
        let spelling = match (column.store, field.enumeration, field.child) {
            (Store::EnumName, Some(id), _) if plan.enums[id].name == "google.protobuf.NullValue" => Spelling::Null,
            (Store::Message, _, Some(child)) if is_field_mask(&plan.tables[child]) => Spelling::FieldMask,
            (Store::Message, _, Some(child)) => of_fields(plan, &plan.tables[child]),
            _ => continue,
        };
        fields.insert(field.name.clone(), spelling);
    }
    Spelling::Fields(fields)
}

/// The well-known name counts only with the well-known field.
fn is_field_mask(table: &Table) -> bool {
    let [paths] = &table.fields[..] else { return false };
    table.name == "google.protobuf.FieldMask" && paths.repeated && paths.kind == Kind::String && paths.column.is_some()
}
