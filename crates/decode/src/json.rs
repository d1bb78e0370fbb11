//! `Struct`, `Value`, `ListValue` and `Any` as compact ProtoJSON, with declared field names.

use std::fmt::{Display, LowerExp, Write};

use base64::Engine;
use protolane_plan::{Field, Kind, Plan, Shape, Table, TableId};

use crate::reference::{Context, Message, Value};
use crate::wire::{unzigzag32, unzigzag64};
use crate::{Cause, Fault};

type Rendered = Result<(), Fault>;

/// The JSON text of the message in `bytes`, which lies `depth` levels below the root.
pub fn from_bytes(plan: &Plan, table: TableId, bytes: &[u8], depth: u32) -> Result<String, Fault> {
    render(plan, &Context::new(plan).read(table, bytes, depth)?)
}

/// What an `Any` holds is parsed apart from its row, so its depth counts from here.
pub fn render(plan: &Plan, message: &Message) -> Result<String, Fault> {
    let mut writer = Writer { plan, out: String::new() };
    writer.message(message, 0)?;
    Ok(writer.out)
}

/// The well-known types that are not written as an object of their fields.
#[derive(Clone, Copy)]
enum Special {
    Any,
    Timestamp,
    Duration,
    FieldMask,
    Value,
    /// Wrappers, `Struct` and `ListValue`. The field is never a single message, whose zero could hold itself.
    OnlyField,
}

fn special(table: &Table) -> Option<Special> {
    Some(match (table.name.strip_prefix("google.protobuf.")?, table.fields.len()) {
        ("Any", 2) => Special::Any,
        ("Timestamp", 2) => Special::Timestamp,
        ("Duration", 2) => Special::Duration,
        ("FieldMask", 1) => Special::FieldMask,
        ("Value", _) => Special::Value,
        (
            "Struct" | "ListValue" | "DoubleValue" | "FloatValue" | "Int64Value" | "UInt64Value" | "Int32Value"
            | "UInt32Value" | "BoolValue" | "StringValue" | "BytesValue",
            1,
        ) if table.fields[0].repeated || table.fields[0].child.is_none() => Special::OnlyField,
        _ => return None,
    })
}

struct Writer<'a> {
    plan: &'a Plan,
    out: String,
}

impl Writer<'_> {
    fn write(&mut self, text: impl Display) {
        let _ = write!(self.out, "{text}");
    }

    /// Writes a comma, unless this is the first item of an object or array.
    fn separate(&mut self) {
        if !self.out.ends_with(['{', '[']) {
            self.write(',');
        }
    }

    fn message(&mut self, message: &Message, depth: u32) -> Rendered {
        let table = &self.plan.tables[message.table];
        match special(table) {
            Some(Special::Any) => self.any(message, depth)?,
            Some(kind @ (Special::Timestamp | Special::Duration)) => {
                let seconds = message.number(0) as i64;
                let nanos = message.number(1) as i32;
                let text = if matches!(kind, Special::Timestamp) {
                    timestamp(seconds, nanos)
                } else {
                    duration(seconds, nanos)
                };
                self.string(&text.ok_or(Fault::at(0, Cause::TimeRange { seconds, nanos }))?);
            }
            Some(Special::FieldMask) => self.write(serde_json::Value::from(field_mask(message, self.plan.json.java))),
            Some(Special::Value) => match message.fields.keys().next() {
                Some(&index)
                    if self.plan.json.java
                        && table.fields[index].kind == Kind::Double
                        && !f64::from_bits(message.number(index)).is_finite() =>
                {
                    return Err(Fault::at(0, Cause::NotFinite));
                }
                Some(&index) => self.field(message, index, depth)?,
                None => self.write("null"),
            },
            Some(Special::OnlyField) => self.field(message, 0, depth)?,
            None => {
                self.write('{');
                self.members(message, depth)?;
                self.write('}');
            }
        }
        Ok(())
    }

    fn any(&mut self, any: &Message, depth: u32) -> Rendered {
        let url = String::from_utf8_lossy(any.bytes(0));
        self.write('{');
        if !url.is_empty() || !any.bytes(1).is_empty() {
            let table = url.trim_end_matches('/').rsplit_once('/').and_then(|(_, name)| self.plan.json.types.get(name));
            let table = *table.ok_or_else(|| Fault::at(0, Cause::UnknownAny(url.to_string())))?;
            let packed = Context::new(self.plan).read(table, any.bytes(1), depth + 1)?;
            self.write("\"@type\":");
            self.string(&url);
            if special(&self.plan.tables[table]).is_some() {
                self.write(",\"value\":");
                self.message(&packed, depth + 1)?;
            } else {
                self.members(&packed, depth + 1)?;
            }
        }
        self.write('}');
        Ok(())
    }

    fn members(&mut self, message: &Message, depth: u32) -> Rendered {
        let table = &self.plan.tables[message.table];
        for &index in &table.by_number {
            let field = &table.fields[index];
            let is_absent = message.get(index).is_none_or(|value| field.implicit && is_zero(field, value));
            // An entry shows its zeros too, unless one is an entry, which could go on for ever.
            let shows_zero = is_entry(table) && !field.child.is_some_and(|child| is_entry(&self.plan.tables[child]));
            // Spark gives its printer no extensions.
            if (is_absent && !shows_zero) || (self.plan.json.java && field.extension.is_some()) {
                continue;
            }
            self.separate();
            match &field.extension {
                Some(name) => self.string(&format!("[{name}]")),
                None => self.string(&field.name),
            }
            self.write(':');
            self.field(message, index, depth).map_err(|fault| fault.under(&field.name))?;
        }
        Ok(())
    }

    /// Writes a field's value, list or map, whether or not it is present.
    fn field(&mut self, message: &Message, index: usize, depth: u32) -> Rendered {
        let field = &self.plan.tables[message.table].fields[index];
        if !field.repeated {
            return self.value(field, message.get(index).unwrap_or(&self.zero(field)), depth);
        }
        let is_map = field.child.is_some_and(|child| is_entry(&self.plan.tables[child]));
        self.write(if is_map { '{' } else { '[' });
        for value in message.fields.get(&index).into_iter().flatten() {
            self.separate();
            match value {
                Value::Message(entry) if is_map => self.entry(entry, depth + 1)?,
                _ => self.value(field, value, depth)?,
            }
        }
        self.write(if is_map { '}' } else { ']' });
        Ok(())
    }

    fn entry(&mut self, entry: &Message, depth: u32) -> Rendered {
        let key_at = self.out.len();
        self.field(entry, 0, depth)?;
        if !self.out.ends_with('"') {
            self.out.insert(key_at, '"');
            self.write('"');
        }
        self.write(':');
        self.field(entry, 1, depth)
    }

    fn zero(&self, field: &Field) -> Value {
        match field.child {
            Some(table) => Value::Message(Message::new(table, 0)),
            None if field.kind.is_packable() => Value::Number(0),
            None => Value::Bytes(Vec::new()),
        }
    }

    fn value(&mut self, field: &Field, value: &Value, depth: u32) -> Rendered {
        match value {
            Value::Message(message) => self.message(message, depth + 1)?,
            Value::Bytes(text) if field.kind == Kind::String => self.string(&String::from_utf8_lossy(text)),
            Value::Bytes(bytes) => self.write(format_args!("\"{}\"", base64::prelude::BASE64_STANDARD.encode(bytes))),
            Value::Number(raw) => self.number(field, *raw),
        }
        Ok(())
    }

    fn number(&mut self, field: &Field, raw: u64) {
        match (field.kind, field.enumeration.map(|id| &self.plan.enums[id])) {
            (_, Some(names)) if names.name == "google.protobuf.NullValue" => self.write("null"),
            (_, Some(names)) => match names.find(raw as i32).filter(|_| !self.plan.json.enum_numbers) {
                Some(at) => self.string(&names.values[at].1),
                None => self.write(raw as i32),
            },
            (Kind::Bool, _) => self.write(raw != 0),
            (Kind::Float, _) => self.float(f32::from_bits(raw as u32)),
            (Kind::Double, _) => self.float(f64::from_bits(raw)),
            (Kind::Int32 | Kind::Sfixed32, _) => self.write(raw as i32),
            (Kind::Sint32, _) => self.write(unzigzag32(raw)),
            (Kind::Uint32 | Kind::Fixed32, _) => self.write(raw as u32),
            (Kind::Int64 | Kind::Sfixed64, _) => self.write(format_args!("\"{}\"", raw as i64)),
            (Kind::Sint64, _) => self.write(format_args!("\"{}\"", unzigzag64(raw))),
            _ => self.write(format_args!("\"{raw}\"")),
        }
    }

    fn float(&mut self, value: impl Into<f64> + Display + LowerExp + Copy) {
        let wide: f64 = value.into();
        let with_point = |digits: &str| if digits.contains('.') { digits.to_owned() } else { format!("{digits}.0") };
        let plain = if self.plan.json.java { 1e-3..1e7 } else { 1e-6..1e16 };
        if wide.is_nan() {
            self.write("\"NaN\"");
        } else if wide.is_infinite() {
            self.write(if wide < 0.0 { "\"-Infinity\"" } else { "\"Infinity\"" });
        } else if wide == 0.0 || plain.contains(&wide.abs()) {
            // Readers take `-0` for an integer, and lose its sign.
            let is_negative_zero = wide == 0.0 && wide.is_sign_negative();
            if self.plan.json.java || is_negative_zero {
                self.write(with_point(&value.to_string()));
            } else {
                self.write(value);
            }
        } else if self.plan.json.java {
            // Java writes at least two digits, and picks the closest two.
            let shortest = format!("{value:e}");
            let text = if shortest.contains('.') { shortest } else { format!("{value:.1e}") };
            self.write(text.replace('e', "E"));
        } else {
            self.write(format_args!("{value:e}"));
        }
    }

    fn string(&mut self, text: &str) {
        for character in serde_json::Value::from(text).to_string().chars() {
            match character {
                // Java's printer makes its text safe to embed in HTML.
                '<' | '>' | '&' | '=' | '\'' | '\u{2028}' | '\u{2029}' if self.plan.json.java => {
                    self.write(format_args!("\\u{:04x}", u32::from(character)));
                }
                _ => self.out.push(character),
            }
        }
    }
}

fn is_entry(table: &Table) -> bool {
    matches!(table.shape, Shape::Entry { .. })
}

fn is_zero(field: &Field, value: &Value) -> bool {
    match (value, field.kind) {
        (Value::Number(raw), Kind::Int32 | Kind::Uint32 | Kind::Sint32 | Kind::Enum) => *raw as u32 == 0,
        (Value::Number(raw), _) => *raw == 0,
        (Value::Bytes(bytes), _) => bytes.is_empty(),
        (Value::Message(_), _) => false,
    }
}

fn timestamp(seconds: i64, nanos: i32) -> Option<String> {
    const YEARS_1_TO_9999: std::ops::RangeInclusive<i64> = -62_135_596_800..=253_402_300_799;
    let nanos =
        u32::try_from(nanos).ok().filter(|&nanos| nanos < 1_000_000_000 && YEARS_1_TO_9999.contains(&seconds))?;
    Some(chrono::DateTime::from_timestamp(seconds, nanos)?.to_rfc3339_opts(chrono::SecondsFormat::AutoSi, true))
}

fn duration(seconds: i64, nanos: i32) -> Option<String> {
    const TEN_THOUSAND_YEARS: u64 = 315_576_000_000;
    let whole = seconds.unsigned_abs();
    let part = nanos.unsigned_abs();
    if whole > TEN_THOUSAND_YEARS || part >= 1_000_000_000 || seconds.signum() * i64::from(nanos.signum()) < 0 {
        return None;
    }
    let sign = if seconds < 0 || nanos < 0 { "-" } else { "" };
    let fraction = format!(".{part:09}");
    Some(format!("{sign}{whole}{}s", fraction.trim_end_matches("000").trim_end_matches('.')))
}

/// The paths in lower camel case, joined by commas. Java also lowers the letters that were capitals.
fn field_mask(mask: &Message, java: bool) -> String {
    let camel_case = |path: &Value| {
        let Value::Bytes(path) = path else { return None };
        let path = String::from_utf8_lossy(&if java { path.to_ascii_lowercase() } else { path.clone() }).into_owned();
        let mut words = path.split('_');
        let mut text = words.next().filter(|_| !path.is_empty())?.to_owned();
        for word in words {
            let mut letters = word.chars();
            if let Some(first) = letters.next() {
                text.push(first.to_ascii_uppercase());
                text.extend(letters);
            }
        }
        Some(text)
    };
    mask.fields.values().flatten().filter_map(camel_case).collect::<Vec<_>>().join(",")
}
