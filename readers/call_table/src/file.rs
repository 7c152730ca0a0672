//! Encodes batches as the row groups of a Parquet file.

use crate::batch::{Batch, Values};
use crate::columns::{self, COLUMNS, Type};
use bytes::Bytes;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::column::writer::{ColumnCloseResult, ColumnWriter, get_column_writer};
use parquet::data_type::ByteArray;
use parquet::errors::Result;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::ColumnDescPtr;
use rayon::prelude::*;
use std::io::{self, Write};
use std::sync::Arc;

/// Gives the number of rows.
pub fn write(batches: impl IntoIterator<Item = Batch>, out: impl Write + Send) -> io::Result<u64> {
    let (schema, properties) = (parse_message_type(&columns::schema())?, properties());
    let mut file = SerializedFileWriter::new(out, schema.into(), properties.clone())?;
    let descriptions = file.schema_descr().columns().to_vec();
    let mut total = 0;
    for Batch { rows, columns, .. } in batches {
        let chunks = (columns.into_par_iter().zip(&descriptions))
            .map(|(values, description)| encode(values, rows, description, &properties));
        let mut group = file.next_row_group()?;
        for (bytes, chunk) in chunks.collect::<Result<Vec<_>>>()? {
            group.append_column(&bytes, chunk)?;
        }
        group.close()?;
        total += u64::from(rows);
    }
    file.close()?;
    Ok(total)
}

fn properties() -> Arc<WriterProperties> {
    // An index of pages would stay in memory until the end, and finding the least text is slow.
    let mut all = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_offset_index_disabled(true)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_dictionary_enabled(false);
    for &(name, of) in COLUMNS {
        all = match of {
            Type::Name => all.set_column_dictionary_enabled(name.into(), true),
            Type::Integer | Type::Time => all
                .set_column_encoding(name.into(), Encoding::DELTA_BINARY_PACKED)
                .set_column_statistics_enabled(name.into(), EnabledStatistics::Chunk),
            Type::Text | Type::Boolean => all,
        };
    }
    Arc::new(all.build())
}

/// One column of a row group, in memory.
fn encode(
    values: Values,
    rows: u32,
    description: &ColumnDescPtr,
    properties: &Arc<WriterProperties>,
) -> Result<(Bytes, ColumnCloseResult)> {
    let mut is_present = vec![0; rows as usize];
    (values.rows.iter()).for_each(|&row| is_present[row as usize] = 1);
    let (numbers, levels) = (&values.numbers, Some(&is_present[..]));
    let mut out = TrackedWrite::new(Vec::new());
    let pages = Box::new(SerializedPageWriter::new(&mut out));
    let mut writer = get_column_writer(description.clone(), properties.clone(), pages);
    match &mut writer {
        ColumnWriter::Int64ColumnWriter(writer) => writer.write_batch(numbers, levels, None),
        ColumnWriter::BoolColumnWriter(writer) => {
            let booleans: Vec<_> = numbers.iter().map(|&number| number != 0).collect();
            writer.write_batch(&booleans, levels, None)
        }
        ColumnWriter::ByteArrayColumnWriter(writer) => {
            writer.write_batch(&texts(values.text.into(), numbers), levels, None)
        }
        _ => unreachable!("the schema has no other type"),
    }?;
    let chunk = writer.close()?;
    Ok((out.into_inner()?.into(), chunk))
}

/// Cuts a column's text at these ends, without copying it.
fn texts(all: Bytes, ends: &[i64]) -> Vec<ByteArray> {
    let mut start = 0;
    let cut = |&end: &i64| {
        let start = std::mem::replace(&mut start, end as usize);
        all.slice(start..end as usize).into()
    };
    ends.iter().map(cut).collect()
}
