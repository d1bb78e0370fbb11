//! Finds the INT96 times that lose digits when they are read as microseconds.

use arrow_schema::{DataType, TimeUnit};
use parquet::basic::Type;
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::Int96Type;
use parquet::errors::Result as ParquetResult;

use super::{Plan, Result, guarded};
use crate::annotation::{Site, map_fields};

impl Plan {
    /// The path of a selected column that has such a time in one of the plan's row groups. This reads its pages.
    pub fn truncated_int96_column(&self) -> Result<Option<String>> {
        let schema = self.file.footer.parquet_schema();
        let mut leaves: Vec<usize> = self.selection.host_leaves().collect();
        leaves.retain(|&leaf| schema.column(leaf).physical_type() == Type::INT96);
        // Spark's own times are microseconds.
        let is_from_spark = self.file.schema().metadata().contains_key("org.apache.spark.sql.parquet.row.metadata");
        if leaves.is_empty() || is_from_spark {
            return Ok(None);
        }
        map_fields(self.file.schema().fields(), &mut |site, field| {
            if matches!(field.data_type(), DataType::Timestamp(TimeUnit::Nanosecond, _)) {
                leaves.retain(|&leaf| site != Site::Leaf(leaf));
            }
            field
        });
        for group in self.row_groups() {
            for &leaf in &leaves {
                if guarded(|| self.has_nanoseconds(group, leaf))? {
                    return Ok(Some(schema.column(leaf).path().string()));
                }
            }
        }
        Ok(None)
    }

    fn has_nanoseconds(&self, group: usize, leaf: usize) -> ParquetResult<bool> {
        let pages = Box::new(self.file.whole.pages(self.file.metadata().row_group(group), leaf)?);
        let mut reader = ColumnReaderImpl::<Int96Type>::new(self.file.footer.parquet_schema().column(leaf), pages);
        loop {
            let mut times = Vec::new();
            if reader.read_records(1024, Some(&mut Vec::new()), Some(&mut Vec::new()), &mut times)?.2 == 0 {
                return Ok(false);
            }
            // Both may wrap around, and then do so alike.
            if times.iter().any(|time| time.to_nanos() != time.to_micros().wrapping_mul(1000)) {
                return Ok(true);
            }
        }
    }
}
