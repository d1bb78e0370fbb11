//! Parquet's intervals have months, days and milliseconds. Unless an Arrow schema says that only some of those are used,
//! the `parquet` crate drops the months. So they are read as their twelve bytes, as pyarrow reads them.

use std::sync::Arc;

use parquet::arrow::ARROW_SCHEMA_META_KEY;
use parquet::basic::ConvertedType;
use parquet::errors::Result;
use parquet::file::metadata::{FileMetaData, ParquetMetaData};
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

pub fn with_raw_intervals(metadata: ParquetMetaData) -> Result<ParquetMetaData> {
    let old = metadata.file_metadata();
    let has_arrow_schema = old.key_value_metadata().into_iter().flatten().any(|pair| pair.key == ARROW_SCHEMA_META_KEY);
    if has_arrow_schema
        || old.schema_descr().columns().iter().all(|leaf| leaf.converted_type() != ConvertedType::INTERVAL)
    {
        return Ok(metadata);
    }
    let schema = Arc::new(SchemaDescriptor::new(without_intervals(&old.schema_descr().root_schema_ptr())?));
    let writer = old.created_by().map(Into::into);
    let pairs = old.key_value_metadata().cloned();
    let new = FileMetaData::new(old.version(), old.num_rows(), writer, pairs, schema, old.column_orders().cloned());
    Ok(ParquetMetaData::new(new, metadata.row_groups().to_vec()))
}

fn without_intervals(field: &TypePtr) -> Result<TypePtr> {
    Ok(Arc::new(match &**field {
        Type::GroupType { basic_info, fields } => Type::GroupType {
            basic_info: basic_info.clone(),
            fields: fields.iter().map(without_intervals).collect::<Result<_>>()?,
        },
        Type::PrimitiveType { basic_info, physical_type, type_length, .. }
            if basic_info.converted_type() == ConvertedType::INTERVAL =>
        {
            Type::primitive_type_builder(field.name(), *physical_type)
                .with_repetition(basic_info.repetition())
                .with_length(*type_length)
                .build()?
        }
        _ => return Ok(field.clone()),
    }))
}
