//! The Arrow types of a file's columns, where the `parquet` crate's own choice would lose something.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema, TimeUnit};
use parquet::arrow::ARROW_SCHEMA_META_KEY;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::{ConvertedType, Type as PhysicalType};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{FileMetaData, ParquetMetaData};
use parquet::schema::types::Type;

use crate::annotation::{self, INTERVAL, Site, map_fields, map_types, notes_of};

pub fn with_arrow_types(metadata: ParquetMetaData) -> Result<ArrowReaderMetadata> {
    let stored = metadata.file_metadata().schema_descr_ptr();
    let mut notes = notes_of(&stored)?;
    let (mut inferred, has_arrow_schema) = infer(Arc::new(metadata))?;
    if notes.values().any(|note| note == INTERVAL) {
        inferred = with_raw_intervals(&inferred, has_arrow_schema, &mut notes)?;
    }
    drop_notes_of_old_lists(stored.root_schema(), &mut 0, &mut notes);
    let has_int96 =
        !has_arrow_schema && stored.columns().iter().any(|leaf| leaf.physical_type() == PhysicalType::INT96);
    if notes.is_empty() && !has_int96 {
        return Ok(inferred);
    }
    let fields = map_fields(inferred.schema().fields(), &mut |site, mut field| {
        // In nanoseconds, only the years 1677 to 2262 fit. An Arrow schema knows what the writer had.
        if has_int96 && matches!(site, Site::Leaf(leaf) if stored.column(leaf).physical_type() == PhysicalType::INT96) {
            field.set_data_type(DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())));
        }
        match notes.get(&site) {
            Some(note) => with_note(field, note),
            None => field,
        }
    });
    let schema = Arc::new(Schema::new_with_metadata(fields, inferred.schema().metadata().clone()));
    ArrowReaderMetadata::try_new(inferred.metadata().clone(), ArrowReaderOptions::new().with_schema(schema))
}

/// The crate takes no metadata for the items of a list in the old form of two levels.
fn drop_notes_of_old_lists(group: &Type, next_leaf: &mut usize, notes: &mut HashMap<Site, String>) {
    let is_list = group.get_basic_info().converted_type() == ConvertedType::LIST;
    for child in group.get_fields() {
        if child.is_group() {
            drop_notes_of_old_lists(child, next_leaf, notes);
            continue;
        }
        if is_list {
            notes.remove(&Site::Leaf(*next_leaf));
        }
        *next_leaf += 1;
    }
}

fn with_note(mut field: Field, note: &str) -> Field {
    let is_said_already =
        matches!((note, field.extension_type_name()), ("JSON", Some("arrow.json")) | ("UUID", Some("arrow.uuid")));
    if !is_said_already {
        field.metadata_mut().insert(annotation::KEY.to_owned(), note.to_owned());
    }
    field
}

/// The crate's own types, and whether an Arrow schema in the file chose them. One that is of other columns is passed
/// over: tools that drop or add columns copy it unchanged. So is one too deep for the crate, which writes such.
fn infer(metadata: Arc<ParquetMetaData>) -> Result<(ArrowReaderMetadata, bool)> {
    let mut pairs = metadata.file_metadata().key_value_metadata().into_iter().flatten();
    let has_arrow_schema = pairs.any(|pair| pair.key == ARROW_SCHEMA_META_KEY);
    match ArrowReaderMetadata::try_new(metadata.clone(), ArrowReaderOptions::new()) {
        Ok(inferred) => Ok((inferred, has_arrow_schema)),
        Err(ParquetError::ArrowError(cause))
            if cause.starts_with("incompatible arrow schema") || cause.ends_with("DepthLimitReached") =>
        {
            Ok((
                ArrowReaderMetadata::try_new(metadata, ArrowReaderOptions::new().with_skip_arrow_metadata(true))?,
                false,
            ))
        }
        Err(error) => Err(error),
    }
}

/// Parquet's intervals have months, days and milliseconds. Unless an Arrow schema says that only some of those are used,
/// the crate drops the months. So they are read as their twelve bytes, as pyarrow reads them. The others need no note.
fn with_raw_intervals(
    inferred: &ArrowReaderMetadata,
    has_arrow_schema: bool,
    notes: &mut HashMap<Site, String>,
) -> Result<ArrowReaderMetadata> {
    let mut raw = HashSet::new();
    map_fields(inferred.schema().fields(), &mut |site, field| {
        if notes.get(&site).is_some_and(|note| note == INTERVAL) {
            if !has_arrow_schema || field.metadata().contains_key(annotation::KEY) {
                raw.insert(site);
            } else {
                notes.remove(&site);
            }
        }
        field
    });
    if raw.is_empty() {
        return Ok(inferred.clone());
    }
    let old = inferred.metadata().file_metadata();
    let schema = map_types(old.schema_descr(), &mut |site, node| {
        if !raw.contains(&site) {
            return Ok(None);
        }
        let bytes = Type::primitive_type_builder(node.name(), PhysicalType::FIXED_LEN_BYTE_ARRAY).with_length(12);
        Ok(Some(bytes.with_repetition(node.get_basic_info().repetition()).build()?))
    })?;
    let (writer, pairs) = (old.created_by().map(Into::into), old.key_value_metadata().cloned());
    let new =
        FileMetaData::new(old.version(), old.num_rows(), writer, pairs, schema.into(), old.column_orders().cloned());
    let metadata = ParquetMetaData::new(new, inferred.metadata().row_groups().to_vec());
    Ok(infer(Arc::new(metadata))?.0)
}
