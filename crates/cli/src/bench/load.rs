//! The records that are measured.

use arrow_array::builder::LargeBinaryBuilder;
use arrow_array::cast::AsArray;
use arrow_array::types::UInt8Type;
use arrow_array::{Array, LargeBinaryArray, ListViewArray};
use bytes::Bytes;
use protolane_cuda::Stream;
use protolane_io::{
    Head, HeapBlocks, InputOptions, Limits, Origin, Progress, ReadSettings, RecordSplits, Step, StopFlag, find_inputs,
};

use crate::args::Bench;
use crate::{BAD_DATA, Failure, Outcome};

const CHUNK_BYTES: usize = 16 << 20;

fn is_enough(args: &Bench, rows: usize, bytes: usize) -> bool {
    match args.rows {
        Some(wanted) => rows >= wanted,
        None => bytes >= args.size,
    }
}

/// The inputs' records, repeated or cut to the size or count asked for.
pub fn records(args: &Bench) -> Outcome<LargeBinaryArray> {
    let chunks = read_enough(args)?;
    let each_record = chunks.iter().flat_map(|chunk| {
        let values = chunk.values().as_primitive::<UInt8Type>().values();
        chunk.offsets().iter().zip(chunk.sizes()).map(|(&start, &size)| &values[start as usize..][..size as usize])
    });
    if each_record.clone().all(<[u8]>::is_empty) {
        return Err(Failure::new(BAD_DATA, "the input has no bytes to measure"));
    }
    let mut repeated = LargeBinaryBuilder::new();
    for (count, record) in each_record.cycle().enumerate() {
        if is_enough(args, count, repeated.values_slice().len()) {
            break;
        }
        repeated.append_value(record);
    }
    Ok(repeated.finish())
}

/// A copy whose bytes are in pinned memory.
pub fn pinned(records: &LargeBinaryArray, ordinal: usize) -> Outcome<LargeBinaryArray> {
    let len = records.values().len();
    let stream = Stream::open(ordinal).map_err(|error| Failure::new(BAD_DATA, &error.to_string()))?;
    let Some(mut block) = stream.pinned_block(len, usize::MAX) else {
        return Err(Failure::new(BAD_DATA, &format!("cannot pin {len} bytes of host memory: try a smaller --size")));
    };
    block.as_mut()[..len].copy_from_slice(records.values());
    Ok(LargeBinaryArray::new(records.offsets().clone(), Bytes::from_owner(block).slice(..len).into(), None))
}

fn read_enough(args: &Bench) -> Outcome<Vec<ListViewArray>> {
    let settings = ReadSettings {
        options: InputOptions { framing: args.framing, ..InputOptions::default() },
        validate: Box::new(|_: &Head| Ok(())),
        is_message: Box::new(|_: &[u8]| false),
        limits: Limits { record: 1 << 30, memory: None },
        progress: Progress::default(),
        stop: StopFlag::default(),
    };
    let (mut splits, blocks) = (RecordSplits::new(find_inputs(&args.inputs)?.files, settings), HeapBlocks::new(1));
    let (mut chunks, mut rows, mut bytes) = (Vec::new(), 0, 0);
    while let Some(mut split) = splits.next_split(CHUNK_BYTES)? {
        loop {
            let chunk = match split.reader.read(&blocks, CHUNK_BYTES)? {
                Step::Chunk(records) | Step::Last(records) => {
                    if let Some((index, cause)) = records.provenance.damaged.first() {
                        let Origin { head, row, .. } = records.provenance.locate(*index);
                        return Err(Failure::new(BAD_DATA, &format!("{}: row {row}: {cause}", head.name)));
                    }
                    records.rows
                }
                Step::Again | Step::Wait(_) => continue,
                Step::End => break,
            };
            rows += chunk.len();
            bytes += chunk.sizes().iter().map(|&size| size as usize).sum::<usize>();
            chunks.push(chunk);
            if is_enough(args, rows, bytes) {
                return Ok(chunks);
            }
        }
    }
    Ok(chunks)
}
